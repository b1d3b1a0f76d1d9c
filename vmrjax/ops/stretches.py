"""Finds moments by thresholds on the frame-text cosine: `model.rule=thresholds` of zero-shot search."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Curve = Float[np.ndarray, " rows"]

# How many stretches are grown, unless more answers are asked for.
GROWN = 50
_REFINEMENTS = 3


class Thresholds(NamedTuple):
    # A row belongs to a moment if it lies within this fraction of the way from the inside's level to the outside's,
    share: float = 0.3
    # or within this much cosine of the inside's, where the whole video looks alike.
    least_drop: float = 0.015
    # The outside counts as no lower than this below the inside, or a half-related scene would be taken in.
    most_drop: float = 0.04


class Stretch(NamedTuple):
    first: int
    stop: int
    # The mean cosine inside, which means the same in any video.
    score: float


def peaks(curve: Float[np.ndarray, "rows *more"]) -> Float[np.ndarray, "rows *more"]:
    """Returns each row smoothed with its neighbours, so that one odd frame does not lead."""
    padded = np.concatenate([curve[:1], curve, curve[-1:]])
    return (padded[:-2] + 2 * curve + padded[2:]) / 4


def grow(curve: Curve, seed: int, free: range, thresholds: Thresholds) -> Stretch:
    """Returns the stretch around `seed`, within `free`, whose rows stand out most from the rest of the video.

    Given a threshold between the inside's level and the outside's, that is the stretch with the largest sum above it.
    The two levels are then measured again.
    """
    total = float(curve.sum(dtype=np.float64))
    before = curve[free.start : seed][::-1]
    after = curve[seed + 1 : free.stop]
    inside = float(peaks(curve[max(seed - 1, 0) : seed + 2])[min(seed, 1)])
    outside = total / len(curve)
    for _ in range(_REFINEMENTS):
        drop = min(max(thresholds.share * (inside - outside), thresholds.least_drop), thresholds.most_drop)
        first = seed - _best_length(before, inside - drop)
        stop = seed + 1 + _best_length(after, inside - drop)
        inside = float(curve[first:stop].mean(dtype=np.float64))
        rows = stop - first
        outside = (total - inside * rows) / (len(curve) - rows) if rows < len(curve) else inside
    return Stretch(first, stop, inside)


def find_stretches(curves: list[Curve], count: int, thresholds: Thresholds = Thresholds()) -> list[tuple[int, Stretch]]:  # noqa: B008
    """Returns up to `count` disjoint stretches, grown from the highest peaks, each with its curve's index."""
    heights = [peaks(curve) for curve in curves]
    tops = np.array([height.max() for height in heights])
    found: list[tuple[int, Stretch]] = []
    while len(found) < count and tops.max() > -np.inf:
        index = int(tops.argmax())
        height = heights[index]
        seed = int(height.argmax())
        taken = np.flatnonzero(height == -np.inf)
        free = range(taken[taken < seed].max(initial=-1) + 1, taken[taken > seed].min(initial=len(height)))
        stretch = grow(curves[index], seed, free, thresholds)
        found.append((index, stretch))
        height[stretch.first : stretch.stop] = -np.inf
        tops[index] = height.max()
    return sorted(found, key=lambda both: -both[1].score)


def seconds_at(row: int, *, rows: int, duration: float, rate: float | None) -> float:
    """Returns the second at which a row starts. The last row stretches or shrinks to the end of the video."""
    if row >= rows:
        return duration
    return min(row / rate, duration) if rate else row * duration / rows


def _best_length(rows: Curve, threshold: float) -> int:
    return int(np.concatenate([[0], np.cumsum(rows - threshold, dtype=np.float64)]).argmax())
