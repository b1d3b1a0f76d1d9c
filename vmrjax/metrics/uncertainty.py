"""Intervals and tests. A video's queries rise and fall together, so the video is the unit, and not the query."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

Values = Float[np.ndarray, "seeds queries"]

_TAIL = 0.025
_RESAMPLES = 2000
# A sample shows its own spread only with this many videos, and this many videos' worth of both hits and misses.
_ENOUGH_VIDEOS, _ENOUGH_OF_EACH = 20, 5
# The same for a difference: the videos on which the two sides differ.
_ENOUGH_DIFFERING = 10
_DRAWS_AT_ONCE = 2**21
# Anything smaller is the rounding of floats.
_NEGLIGIBLE = 1e-9


class Estimate(NamedTuple):
    """A mean, its standard deviation over seeds (NaN for one seed), and its 95% interval over videos."""

    mean: float
    spread: float
    low: float
    high: float


class Difference(NamedTuple):
    """A difference with its 95% interval and two-sided p, which are NaN for a single video."""

    value: float
    low: float
    high: float
    p: float
    # False if a side has one seed. The test then says nothing of what another training would give.
    covers_seeds: bool


def estimate(values: Values, videos: Sequence[str]) -> Estimate:
    """Returns the mean of percentages, with a bootstrap interval over videos, widened as Hesterberg (2014) advises.

    Resampling knows only the videos that it is given. Where those are few, or all agree, the interval also takes in
    Clopper and Pearson's, with each video as one trial.
    """
    spread = float(values.mean(axis=1).std(ddof=1)) if len(values) > 1 else math.nan
    sums, counts = _by_video(values.mean(axis=0), videos)
    mean = float(values.mean())
    if len(sums) < 2:
        return Estimate(mean, spread, math.nan, math.nan)
    if np.ptp(sums / counts) < _NEGLIGIBLE:
        return Estimate(mean, spread, *_binomial_interval(mean, len(sums)))
    critical = math.sqrt(len(sums) / (len(sums) - 1)) * scipy.stats.t.isf(_TAIL, len(sums) - 1)
    low, high = scipy.stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=_RESAMPLES,
        batch=max(1, _DRAWS_AT_ONCE // len(sums)),
        confidence_level=1 - max(2 * scipy.stats.norm.sf(critical), 1 / _RESAMPLES),
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    if len(sums) < _ENOUGH_VIDEOS or min(mean, 100 - mean) / 100 * len(sums) < _ENOUGH_OF_EACH:
        exact_low, exact_high = _binomial_interval(mean, len(sums))
        low, high = min(low, exact_low), max(high, exact_high)
    return Estimate(mean, spread, float(low), float(high))


def _binomial_interval(percent: float, trials: int) -> tuple[float, float]:
    hits, misses = trials * percent / 100, trials * (100 - percent) / 100
    low = scipy.stats.beta.ppf(_TAIL, hits, misses + 1) if hits > _NEGLIGIBLE else 0
    high = scipy.stats.beta.isf(_TAIL, hits + 1, misses) if misses > _NEGLIGIBLE else 1
    return 100 * float(low), 100 * float(high)


def compare(first: Values, second: Values, videos: Sequence[str]) -> Difference:
    """Returns `first` − `second`, paired by query, and tests it against other videos and other seeds at once.

    The variances from videos and from seeds are added, as in Welch's test. That counts the noise in both twice, so the
    test errs towards caution.
    """
    sums, counts = _by_video(first.mean(axis=0) - second.mean(axis=0), videos)
    value = float(sums.sum() / counts.sum())
    covers_seeds = min(len(first), len(second)) > 1
    if len(sums) < 2:
        return Difference(value, math.nan, math.nan, math.nan, covers_seeds)
    # Each source is a sample whose mean is in doubt. The videos' is that of a ratio, linearised.
    samples = [(sums - value * counts) / counts.mean(), *(side.mean(axis=1) for side in (first, second))]
    sources = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    variance = sum(part for part, _ in sources)
    margin, p = 0.0, 0.0
    if variance > 1e-18:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in sources)
        margin = float(scipy.stats.t.isf(_TAIL, freedom) * math.sqrt(variance))
        p = float(2 * scipy.stats.t.sf(abs(value) / math.sqrt(variance), freedom))
    low, high = value - margin, value + margin
    differing = int(np.count_nonzero(np.abs(sums) > _NEGLIGIBLE))
    if differing < _ENOUGH_DIFFERING or not margin:
        # A sample of this size can miss this share of all videos, and those may favour either side outright.
        unseen = 1 - _TAIL ** (1 / len(sums))
        low = max(min(low, value - unseen * (100 + value)), -100.0)
        high = min(max(high, value + unseen * (100 - value)), 100.0)
        # No p is smaller than the chance that all of these videos fall to one side.
        p = max(p, min(2.0 ** (1 - differing), 1.0))
    return Difference(value, low, high, p, covers_seeds)


def _by_video(
    values: Float[np.ndarray, " queries"], videos: Sequence[str]
) -> tuple[Float[np.ndarray, " videos"], Float[np.ndarray, " videos"]]:
    index = np.unique(np.array(list(videos), object), return_inverse=True)[1]
    return np.bincount(index, values), np.bincount(index).astype(float)
