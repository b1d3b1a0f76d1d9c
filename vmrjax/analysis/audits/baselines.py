"""The blind baselines: what the location priors, and one that also reads the sentence, score on a split."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vmrjax.analysis.outcomes import best_spans, durations_of, per_query_metrics, videos_of
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import Spans, compute_metrics, recall_name
from vmrjax.metrics.uncertainty import Difference, compare
from vmrjax.models.inputs.examples import Example
from vmrjax.models.word_prior import WordPrior
from vmrjax.ops.queries import Query
from vmrjax.ops.spans import iou
from vmrjax.training.evaluation.blind_guess import PRIORS, WORD_PRIOR, fit_blind

# A query has 100 if its moment is found, and 0 if not.
Hits = Float[np.ndarray, " queries"]

IOU = 0.5
# A difference counts only if its whole interval lies above this many points. A blind network can beat our priors by
# a point or two, and that is not watching.
ALLOWANCE = 2.0
# One that does not count, but whose interval reaches this high, is left open: there are too few videos to tell.
WORTH_HAVING = 10.0

_FOLDS = 5


def hits_of(queries: Sequence[Query], answers: Spans, conventions: Conventions) -> Hits:
    """Returns whether each query's best answer is right at `IOU`, whatever thresholds the conventions list."""
    if conventions.protocol == "didemo":
        conventions = dataclasses.replace(conventions, ranks=(1,), thresholds=(IOU,))
        return per_query_metrics(queries, [moments[:1] for moments in answers], conventions)[recall_name(1, IOU)]
    # Elsewhere any true span will do. An audit asks this dozens of times, so no other metric is worked out.
    owners = np.repeat(np.arange(len(queries)), [len(query.spans) for query in queries])
    overlaps = iou(best_spans(answers)[owners], np.array([span for query in queries for span in query.spans]))
    return 100.0 * (np.bincount(owners, conventions.hits(overlaps, IOU), len(queries)) > 0)


class Guesses(NamedTuple):
    # By the prior's name.
    answers: dict[str, Spans]
    # For each query, how strongly `word_prior` expected its true place.
    expected: Float[np.ndarray, " queries"]

    def take(self, rows: Sequence[int]) -> "Guesses":
        answers: dict[str, Spans] = {name: [found[row] for row in rows] for name, found in self.answers.items()}
        return Guesses(answers, self.expected[rows])


Guesser = Callable[[Sequence[Query]], Guesses]


@dataclasses.dataclass(frozen=True, eq=False)
class BlindBaselines:
    """One split, with the priors' guesses for it."""

    split: str
    queries: Sequence[Query]
    conventions: Conventions
    guesses: Guesses

    def hits(self, answers: Spans, queries: Sequence[Query] | None = None) -> Hits:
        """Returns the hits of the best answers. `queries`, if given, are variants of this split's."""
        return hits_of(queries or self.queries, answers, self.conventions)

    def metrics(self, answers: Spans) -> dict[str, float]:
        truths = [query.spans for query in self.queries]
        return compute_metrics(answers, truths, durations_of(self.queries)[:, 0].tolist(), self.conventions)

    def part(self, name: str, rows: list[int]) -> "BlindBaselines":
        return BlindBaselines(name, [self.queries[row] for row in rows], self.conventions, self.guesses.take(rows))

    def difference(self, first: Hits, second: Hits, rows: Int[np.ndarray, " rows"] | slice = slice(None)) -> Difference:
        return compare(first[None, rows], second[None, rows], np.array(videos_of(self.queries), object)[rows].tolist())

    @functools.cached_property
    def best_prior(self) -> tuple[str, Hits]:
        """Returns the prior that is best on this very split, and its hits. That errs towards a smaller margin."""
        found = ((name, self.hits(answers)) for name, answers in self.guesses.answers.items())
        return max(found, key=lambda both: both[1].mean())


def fit_priors(
    train: Sequence[Query] | None, protocol: str, count: int, names: Sequence[str] = tuple(PRIORS)
) -> Guesser:
    """Returns a function that gives each prior's `count` best answers. Without `train`, the priors are cross-fitted."""
    if train is None:
        return functools.partial(_cross_fitted, lambda others: fit_priors(others, protocol, count, names))
    priors = fit_blind(list(map(Example.without_features, train)), protocol, count, names)
    reader = priors[WORD_PRIOR]

    def guess(queries: Sequence[Query]) -> Guesses:
        assert isinstance(reader.prior, WordPrior)
        asked = list(map(Example.without_features, queries))
        answers: dict[str, Spans] = {name: prior.predict(asked) for name, prior in priors.items()}
        return Guesses(answers, reader.prior.expected(reader.params, asked))

    return guess


def _cross_fitted(fit: Callable[[Sequence[Query]], Guesser], queries: Sequence[Query]) -> Guesses:
    """Returns the guesses for each fold of the videos, from priors that are fitted on the other folds."""
    videos = sorted({query.video for query in queries}, key=lambda video: hashlib.sha256(video.encode()).digest())
    fold_of = {video: place % _FOLDS for place, video in enumerate(videos)}
    folds = []
    for fold in sorted(set(fold_of.values())):
        guess = fit([query for query in queries if fold_of[query.video] != fold])
        folds.append(guess([query for query in queries if fold_of[query.video] == fold]))
    joined = Guesses(
        {name: [moments for fold in folds for moments in fold.answers[name]] for name in folds[0].answers},
        np.concatenate([fold.expected for fold in folds]),
    )
    by_fold = np.argsort([fold_of[query.video] for query in queries], kind="stable")
    return joined.take(np.argsort(by_fold).tolist())
