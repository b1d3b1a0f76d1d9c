"""A blind baseline that reads the sentence: what Blind-TAN learns, in one linear solve."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from jaxtyping import Float

from vmrjax._support.ranges import Count, Positive
from vmrjax.models.base.prior import Fitted, Prior, as_bytes, from_bytes
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.grid import Grid, shared_grid
from vmrjax.ops.nms import nms
from vmrjax.ops.spans import Moment, iou

_NMS_IOU = 0.45
_QUERIES_AT_ONCE = 2048


@dataclasses.dataclass(frozen=True)
class WordPrior(Prior):
    """Blind: the place that the sentence's words make likeliest. Needs no features or word vectors.

    It is a ridge regression from the bag of words to each proposal's chance of being right.
    """

    clips: Count = 30  # The clips of its grid. Thirty fit DiDeMo's six segments too.
    most_words: Count = 2000  # How many of the commonest words it reads.
    least_uses: Count = 3  # Rarer words are ignored.
    penalty: Positive = 50.0  # The penalty of its ridge regression.

    @property
    def _grid(self) -> Grid:
        return shared_grid(self.clips)

    def best_iou(self, example: Example) -> float:
        return float(self._grid.overlaps(example.video.duration, example.spans).max())

    def fit(self, examples: Sequence[Example]) -> Fitted:
        uses = collections.Counter(word for example in examples for word in words_of(example.sentence))
        words = [word for word, count in uses.most_common(self.most_words) if count >= self.least_uses]
        bags = _bags(examples, words)
        # The first column is the intercept, which is not shrunk.
        penalty = self.penalty * np.diag(np.arange(bags.shape[1]) > 0)
        targets = sum(bags[rows].T @ _soft_hits(self._overlaps(examples[rows])) for rows in _chunks(examples))
        weights = scipy.linalg.solve((bags.T @ bags).toarray() + penalty, targets, assume_a="pos")
        return {"words": as_bytes(words), "weights": weights.astype(np.float32)}

    def predict(self, fitted: Fitted, examples: Sequence[Example], count: int) -> list[list[Moment]]:
        answers = []
        for some, scores in self._scores(fitted, examples):
            edges, kept = nms(scores, self._grid.edges, _NMS_IOU, count)
            durations = np.array([example.video.duration for example in some])
            # A regression can leave the range of a chance, and a score below 0 would stand for no answer.
            moments = np.dstack([edges / self.clips * durations[:, None, None], np.clip(kept, 0, 1)])
            answers += [
                list(map(Moment._make, row[np.isfinite(left)].tolist()))
                for row, left in zip(moments, kept, strict=True)
            ]
        return answers

    def expected(self, fitted: Fitted, examples: Sequence[Example]) -> Float[np.ndarray, " queries"]:
        """Returns how strongly each example's true place is expected: the score of the nearest proposal."""
        return np.concatenate(
            [
                scores[np.arange(len(some)), self._overlaps(some).argmax(axis=1)]
                for some, scores in self._scores(fitted, examples)
            ]
        )

    def _scores(
        self, fitted: Fitted, examples: Sequence[Example]
    ) -> Iterator[tuple[Sequence[Example], Float[np.ndarray, "queries proposals"]]]:
        """Yields a few of the examples at a time, with the score of every proposal."""
        bags = _bags(examples, from_bytes(fitted["words"]))
        for rows in _chunks(examples):
            yield examples[rows], bags[rows] @ np.asarray(fitted["weights"])

    def _overlaps(self, examples: Sequence[Example]) -> Float[np.ndarray, "queries proposals"]:
        """Returns each proposal's IoU with each example's first true span."""
        places = np.clip([np.divide(example.spans[0], example.video.duration) for example in examples], 0, 1)
        return iou(places[:, None], self._grid.spans(1.0))


@functools.lru_cache(maxsize=2**17)
def words_of(sentence: str) -> tuple[str, ...]:
    """Returns each word of the sentence once."""
    return tuple(dict.fromkeys(re.findall(r"\w+", sentence.casefold())))


def _bags(examples: Sequence[Example], words: Sequence[str]) -> "scipy.sparse.csr_array":
    columns = {word: column for column, word in enumerate(words, 1)}
    rows = [[0, *filter(None, map(columns.get, words_of(example.sentence)))] for example in examples]
    ends = np.cumsum([0, *map(len, rows)])
    ones = np.ones(ends[-1], np.float32)
    return scipy.sparse.csr_array((ones, list(itertools.chain(*rows)), ends), (len(rows), len(words) + 1))


def _chunks(examples: Sequence[Example]) -> list[slice]:
    return [slice(first, first + _QUERIES_AT_ONCE) for first in range(0, len(examples), _QUERIES_AT_ONCE)]


def _soft_hits(overlaps: Float[np.ndarray, "queries proposals"]) -> Float[np.ndarray, "queries proposals"]:
    """Returns a hit at an IoU of 0.5, smoothed: it rises from 0 at an IoU of 0.3 to 1 at 0.7."""
    return np.clip((overlaps - 0.3) / 0.4, 0, 1)
