"""Measures what the annotations alone give away, and finds their faults."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmrjax.analysis.audits.baselines import ALLOWANCE, WORTH_HAVING, BlindBaselines, fit_priors
from vmrjax.analysis.labels import Labels
from vmrjax.analysis.outcomes import count_videos, histogram, relative_spans, rows_by_word
from vmrjax.data.annotations.queries import clipped_spans
from vmrjax.metrics.uncertainty import Difference
from vmrjax.models.word_prior import words_of
from vmrjax.ops.queries import Query
from vmrjax.training.evaluation.blind_guess import WORD_PRIOR

# A moment is early or late if it reaches into this fraction of its video.
_EDGE = 0.1
_WORDS_SHOWN = 8
_LEAST_USES, _LEAST_SHARE = 10, 0.004
# Of a thousand words that say nothing, hardly one gets this far from the mean.
_STANDARD_ERRORS = 4.0
_ROUNDING_ERROR = 1e-9
_LOCATION_BINS = 5
_CHANCE_DRAWS = 20
_SPANS_SHOWN = 3


class Bias(NamedTuple):
    # `biased`, `unbiased` or `unclear`.
    verdict: str
    split: str
    prior: str
    blind: float
    # What guessing would score if moments of these lengths lay anywhere.
    if_scattered: float
    excess: Difference


class TellingWord(NamedTuple):
    word: str
    queries: int
    # Means, in percent of the video.
    start: float
    end: float


class SplitFacts(NamedTuple):
    file: str
    videos: int
    # In percent.
    median_length: float
    starting_early: float
    ending_late: float
    # The share of moments that would have to move for the split to lie as the first does, and that share by chance.
    distance: float
    distance_by_chance: float
    clipped: int
    dropped: int
    repeated: int


def bias_of(baselines: BlindBaselines, train: Sequence[Query] | None) -> Bias:
    """Returns how much more the priors score than they would if the moments lay anywhere."""
    anywhere = _scattered(baselines.queries, seed=0)
    scattered_train = train and _scattered(train, seed=1)
    guess = fit_priors(scattered_train, baselines.conventions.protocol, 1, ("predict_all", WORD_PRIOR))
    by_chance = max((baselines.hits(found, anywhere) for found in guess(anywhere).answers.values()), key=np.mean)
    prior, hits = baselines.best_prior
    excess = baselines.difference(hits, by_chance)
    verdict = "biased" if excess.low > ALLOWANCE else "unbiased" if excess.high < WORTH_HAVING else "unclear"
    return Bias(verdict, baselines.split, prior, float(hits.mean()), float(by_chance.mean()), excess)


def _scattered(queries: Sequence[Query], seed: int) -> list[Query]:
    """Returns the same sentences and lengths, with the moments anywhere in their videos."""
    moved = []
    for query, share in zip(queries, np.random.default_rng(seed).random(len(queries)).tolist(), strict=True):
        first, last = min(start for start, _ in query.spans), max(end for _, end in query.spans)
        shift = share * ((query.duration or last) - (last - first)) - first
        spans = tuple((start + shift, end + shift) for start, end in query.spans)
        moved.append(dataclasses.replace(query, spans=spans))
    return moved


def telling_words(queries: Sequence[Query]) -> list[TellingWord]:
    """Returns the words whose moments lie furthest from the mean, beyond doubt. A video's queries count as one."""
    places = relative_spans(queries)
    usual, spread = places.mean(axis=0), places.std(axis=0)
    found = []
    for word, rows in rows_by_word(queries, words_of).items():
        if len(rows) >= max(_LEAST_USES, _LEAST_SHARE * len(queries)):
            mean = places[rows].mean(axis=0)
            videos = len({queries[row].video for row in rows})
            if (np.abs(mean - usual) * math.sqrt(videos) > _STANDARD_ERRORS * spread + _ROUNDING_ERROR).any():
                found.append((np.linalg.norm(mean - usual), TellingWord(word, len(rows), *(100 * mean).tolist())))
    return [word for _, word in sorted(found, reverse=True)[:_WORDS_SHOWN]]


def split_facts(labels: Labels) -> dict[str, SplitFacts]:
    first = histogram(relative_spans(next(iter(labels.splits.values()))), _LOCATION_BINS).ravel()
    facts: dict[str, SplitFacts] = {}
    for split, queries in labels.splits.items():
        places, written = relative_spans(queries), labels.as_written[split]
        drawn = np.random.default_rng(0).multinomial(len(queries), first, _CHANCE_DRAWS) / len(queries)
        facts[split] = SplitFacts(
            file=labels.files[split],
            videos=count_videos(written),
            median_length=100 * float(np.median(np.diff(places))),
            starting_early=100 * float((places[:, 0] < _EDGE).mean()),
            ending_late=100 * float((places[:, 1] > 1 - _EDGE).mean()),
            # Half the L1 distance between two histograms, in percent.
            distance=50 * float(np.abs(histogram(places, _LOCATION_BINS).ravel() - first).sum()) if facts else math.nan,
            distance_by_chance=50 * float(np.abs(drawn - first).sum(axis=1).mean()) if facts else math.nan,
            clipped=sum(clipped_spans(query) not in ((), query.spans) for query in written),
            dropped=sum(not clipped_spans(query) for query in written),
            repeated=len(written) - len({(query.video, query.sentence, query.spans) for query in written}),
        )
    return facts


def worst_spans(labels: Labels) -> list[tuple[str, Query]]:
    """Returns a few bad spans with their splits: the empty ones, then those that run furthest past their video."""
    bad = [
        (split, query)
        for split, queries in labels.as_written.items()
        for query in queries
        if clipped_spans(query) != query.spans
    ]
    bad.sort(key=lambda both: (bool(clipped_spans(both[1])), (both[1].duration or 0) - both[1].spans[0][1]))
    return bad[:_SPANS_SHOWN]
