"""How values run across a span: their mean, their trend from its start to its end, and their bend."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Profile(NamedTuple):
    """The means of a span's values times Legendre's first three polynomials, each at unit variance over the span.

    A constant thus has no trend and no bend, and a straight line no bend.
    """

    mean: Float[np.ndarray, "spans width"]
    trend: Float[np.ndarray, "spans width"]
    bend: Float[np.ndarray, "spans width"]


class Profiles:
    """Gives any span's `Profile` from running sums, at a cost that does not grow with its length."""

    def __init__(self, values: Float[np.ndarray, "rows width"]) -> None:
        powers = (np.arange(len(values)) + 0.5) ** np.arange(3)[:, None]
        self._sums = np.pad(np.cumsum(powers[..., None] * values, axis=1), ((0, 0), (1, 0), (0, 0)))

    def of(self, edges: Int[np.ndarray, "spans 2"]) -> Profile:
        firsts, stops = edges.T
        middles, lengths = ((firsts + stops) / 2)[:, None], (stops - firsts)[:, None]
        mean, by_time, by_square = (self._sums[:, stops] - self._sums[:, firsts]) / lengths
        trend = (by_time - middles * mean) / lengths
        bend = (by_square - 2 * middles * by_time + middles**2 * mean) / lengths**2 - mean * (1 - lengths**-2.0) / 12
        return Profile(mean, 12**0.5 * trend, 180**0.5 * bend)
