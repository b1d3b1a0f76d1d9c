"""Scores predictions against annotations, from files or lists."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, check_known, first_few
from vmrjax._support.text_files import read_json
from vmrjax.analysis.scoring.predictions import Prediction, pair, read_predictions
from vmrjax.analysis.scoring.sources import Scored, source_of
from vmrjax.config.settings import Settings, conventions_for
from vmrjax.data.annotations.odd_times import check_answer_times, check_label_times
from vmrjax.data.annotations.queries import clip_queries, clipped_spans
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.splitting import with_one_id_a_video
from vmrjax.data.video_ids import first_spellings
from vmrjax.metrics.highlights import highlight_metrics
from vmrjax.metrics.protocols import compute_metrics, drops
from vmrjax.metrics.rejection import Replies, rejection_metrics
from vmrjax.ops.queries import Query

_log = logging.getLogger(__name__)


def score(
    annotations: Scored,
    predictions: Scored,
    overrides: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    missing_are_misses: bool = False,
) -> dict[str, Any]:
    """Returns the metrics of any system's predictions, which are never clipped.

    Each is a file, a list of its rows, or for each query in order a span or a list of spans, in seconds.
    Overrides are those of a config, such as `{"evaluation.labels": "as_written"}`. The protocol follows the
    annotations' format unless it is overridden.
    """
    overrides = overrides or {}
    settings = Settings().overridden(overrides)
    labels, answers = source_of(annotations, "annotations", "spans"), source_of(predictions, "predictions", "pred")
    file = read_annotations(labels.place, settings.data, labels.text)
    conventions = conventions_for(file.protocol, overrides)
    queries = _in_split(file.queries, split, labels.place)
    queries = with_one_id_a_video(queries, first_spellings(query.video for query in queries))
    check_label_times(labels.place, queries, is_trusted=bool(settings.data.time_unit))

    is_clipped = conventions.labels == "clipped"
    is_scored = [query.is_absent or bool(clipped_spans(query)) or not is_clipped for query in queries]
    given = read_predictions(answers.place, answers.text)
    is_in_order = labels.is_plain or answers.is_plain
    if is_in_order and len(given) != len(queries):
        raise UserError(
            f"Plain spans pair in order, but there are {len(queries):,} queries and {len(given):,} answers."
        )
    paired: Sequence[Prediction | None] = given if is_in_order else pair(queries, is_scored, given)
    scored = list(itertools.compress(zip(queries, paired, strict=True), is_scored))
    if not scored:
        raise UserError(f"{labels.place}: every span is empty, so there is nothing to score.")
    missing = [query for query, found in scored if not found]
    if missing and not missing_are_misses:
        examples = first_few([f"{query.video}: {query.sentence!r:.60}" for query in missing], 3)
        how = ' An absent query needs one too; "moments": [] rejects it.' * any(one.is_absent for one in missing)
        raise UserError(
            f"{answers.place}: no prediction for {len(missing):,} of the {len(scored):,} queries of {file.name}: "
            f"{examples}. Add them, or pass --missing=miss to count each as a miss.{how}"
        )
    present, absent = (_replies([found for one, found in scored if one.is_absent == kind]) for kind in (False, True))
    queries = [query for query in queries if not query.is_absent]
    queries, clipped, dropped = clip_queries(queries) if is_clipped else (queries, 0, 0)
    truths, durations = [query.spans for query in queries], [query.duration for query in queries if query.duration]
    if lacking := len(queries) - len(durations):
        _log.warning(
            "%s: %s queries have no duration, so they are not clipped and there is no dR", file.name, f"{lacking:,}"
        )
    metrics: dict[str, float] = {"n": 0}
    if queries:
        if not durations:
            conventions = dataclasses.replace(conventions, labels="as_written")
        moments = [found or [] for found in present.answers]
        check_answer_times(answers.place, queries, moments)
        metrics = compute_metrics(moments, truths, None if lacking else durations, conventions)
    presences = [found.presence for _, found in scored if found and found.moments]
    if absent.answers and 0 < (unsure := presences.count(None)) < len(presences):
        _log.warning(
            "%s: %s prediction(s) have moments but no presence, and count as kept", answers.place, f"{unsure:,}"
        )
    metrics |= _highlights(answers.place, [one for one in scored if not one[0].is_absent], missing_are_misses)
    counts = {"annotations": file.name, "clipped": clipped, "dropped": dropped, "missing": len(missing)}
    counts["unanswered"] = sum(moments == [] for moments in present.answers)
    return metrics | rejection_metrics(present, truths, absent, conventions) | counts | conventions.named()


def drops_from(iid: str, found: Mapping[str, Any]) -> dict[str, float]:
    """Returns how far these metrics fall below those that `vmrjax score --json` wrote to the file `iid`."""
    before = read_json(Path(iid))
    if not isinstance(before, dict) or not isinstance(before.get("mIoU"), float):
        raise UserError(f"{iid}: this is not the output of `vmrjax score --json`.")
    return drops({name: value for name, value in before.items() if isinstance(value, float)}, found)


def _in_split(queries: list[Query], split: str | None, place: object) -> list[Query]:
    known = list(dict.fromkeys(query.split for query in queries if query.split))
    if split == "all":
        return queries
    if split is None:
        if len(known) > 1 and "train" in known:
            raise UserError(
                f"{place} has the splits {', '.join(known)}, and one figure would mix training queries with the rest. "
                f"Choose with --split={next(name for name in reversed(known) if name != 'train')}, or pass --split=all."
            )
        if len(known) > 1:
            _log.warning("%s has the splits %s, and all are scored. --split chooses one", place, ", ".join(known))
        return queries
    if not known:
        raise UserError(f"{place}: no split '{split}'. It has no split column.")
    check_known(split, known, f"{place}: no split '{split}'")
    return [query for query in queries if query.split == split]


def _highlights(
    place: object, scored: Sequence[tuple[Query, Prediction | None]], missing_are_misses: bool
) -> dict[str, float]:
    """Returns the figures of highlight detection, if the predictions have saliency and the labels grades."""
    saliency = [found.saliency if found else () for _, found in scored]
    if not any(saliency):
        return {}
    if not all(query.highlights and query.duration for query, _ in scored):
        _log.warning("%s: the saliency is not scored, since not every label has grades and a duration", place)
        return {}
    if (lacking := saliency.count(None)) and not missing_are_misses:
        raise UserError(
            f"{place}: {lacking:,} prediction(s) have no 'pred_saliency_scores', though others do. "
            "Add them, or pass --missing=miss to count them as zeros."
        )
    return highlight_metrics([query for query, _ in scored], [own or () for own in saliency])


def _replies(predictions: Sequence[Prediction | None]) -> Replies:
    answers = [found.moments if found else None for found in predictions]
    return Replies(answers, [found.presence if found else None for found in predictions])
