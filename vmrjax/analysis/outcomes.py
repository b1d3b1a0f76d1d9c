"""Scores each query, gives spans as arrays, and finds the splits that a file of predictions answers."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, file_errors
from vmrjax.analysis.scoring.predictions import Prediction, pair
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import Spans, query_metrics, recall_name
from vmrjax.ops.queries import Query

PerQuery = dict[str, Float[np.ndarray, " queries"]]

_UNANSWERED = Prediction(None, None, None, moments=[])


def per_query_metrics(queries: Sequence[Query], answers: Spans, conventions: Conventions) -> PerQuery:
    truths = [query.spans for query in queries]
    return query_metrics(answers, truths, durations_of(queries)[:, 0].tolist(), conventions)


def known_metrics(conventions: Conventions) -> list[str]:
    """Returns the metrics that have a value for each query, which intervals and tests need."""
    return list(per_query_metrics([Query("", "", ((0, 5),), 30)], [[(0, 5, 1)]], conventions))


def headline_recalls(conventions: Conventions) -> list[str]:
    """Returns the names of the recalls that a table shows by default: the first rank at the two highest IoUs."""
    return [recall_name(conventions.ranks[0], threshold) for threshold in conventions.thresholds[-2:]]


def videos_of(queries: Sequence[Query]) -> list[str]:
    return [query.video for query in queries]


def count_videos(queries: Sequence[Query]) -> int:
    return len(set(videos_of(queries)))


def rows_by_word(queries: Sequence[Query], words_of: Callable[[str], Iterable[str]]) -> dict[str, list[int]]:
    """Returns the rows of the queries that use each word."""
    rows = collections.defaultdict(list)
    for row, query in enumerate(queries):
        for word in dict.fromkeys(words_of(query.sentence)):
            rows[word].append(row)
    return rows


def best_spans(answers: Spans) -> Float[np.ndarray, "queries 2"]:
    """Returns each query's best span in seconds, or the empty span if it has no answer."""
    return np.array([moments[0][:2] if moments else (0, 0) for moments in answers], float)


def durations_of(queries: Sequence[Query]) -> Float[np.ndarray, "queries 1"]:
    return np.array([[query.duration] for query in queries], float)


def relative_spans(queries: Sequence[Query]) -> Float[np.ndarray, "queries 2"]:
    """Returns each query's first true span as fractions of its video."""
    return np.clip(np.array([query.spans[0] for query in queries]) / durations_of(queries), 0, 1)


def histogram(places: Float[np.ndarray, "moments 2"], bins: int) -> Float[np.ndarray, "starts ends"]:
    """Returns the fraction of the moments that falls into each bin."""
    return np.histogramdd(np.clip(places, 0, 1), bins, [(0, 1)] * 2)[0] / len(places)


def prediction_files(place: Path) -> list[Path]:
    """Returns the file itself, or the JSON files of a folder."""
    with file_errors(place, "read the predictions"):
        if not place.is_dir():
            return [place]
        files = sorted(path for path in place.iterdir() if path.suffix.startswith(".json"))
    if not files:
        raise UserError(f"{place}: no .jsonl or .json files there.")
    return files


def predictions_by_split(
    path: Path, predictions: Sequence[Prediction], splits: Mapping[str, Sequence[Query]], missing_are_misses: bool
) -> dict[str, list[Prediction]]:
    """Returns the predictions for each split that the file covers, or with `missing_are_misses` covers best."""
    # An inserted split has the sentences of another, so only a file with its name answers it.
    inserted = next((name for name in INSERTED_SPLITS if name in path.stem), None)
    names = [name for name in splits if name == inserted or not (inserted or name in INSERTED_SPLITS)]
    paired = {name: pair(splits[name], [True] * len(splits[name]), predictions, warns=False) for name in names}
    shares = {name: sum(map(bool, found)) / len(found) for name, found in paired.items()}
    best = max(shares, key=shares.__getitem__, default="")
    if not shares.get(best):
        raise UserError(
            f"{path}: these predictions answer no query of {', '.join(paired) or 'any split'}. "
            "They pair by video and sentence. Check that they belong to these annotations."
        )
    if shares[best] < 1 and not missing_are_misses:
        absent = sum(found is None for found in paired[best])
        raise UserError(
            f"{path}: no prediction for {absent:,} of the {len(paired[best]):,} queries of {best}. "
            "Add them, or pass --missing=miss to count each as a miss."
        )
    covered = [name for name in paired if shares[name] == shares[best]]
    return {name: [found or _UNANSWERED for found in paired[name]] for name in covered}
