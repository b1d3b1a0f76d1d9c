"""Where a convolution over the map of proposals reads and writes."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Int


@dataclasses.dataclass(frozen=True, eq=False)
class Footprint:
    """Where on the map a layer's inputs lie, all else being zero, and where its outputs are wanted."""

    given: Int[np.ndarray, "given 2"]
    wanted: Int[np.ndarray, "wanted 2"]
    kernel: int

    @functools.cached_property
    def reversed(self) -> "Footprint":
        """Returns the footprint of the backward pass."""
        return Footprint(self.wanted, self.given, self.kernel)

    @functools.cached_property
    def neighbours(self) -> Int[np.ndarray, "wanted taps"]:
        """Returns the input that each tap of the kernel reads. An absent one has the index one past the last."""
        return look_up(self.given, self.wanted[:, None] + square(self.kernel) - self.kernel // 2)


def square(side: int) -> Int[np.ndarray, "positions 2"]:
    return np.indices((side, side)).reshape(2, -1).T


def look_up(cells: Int[np.ndarray, "cells 2"], positions: Int[np.ndarray, "*shape 2"]) -> Int[np.ndarray, "*shape"]:
    """Returns each position's index among the cells, or their count if it is none of them."""
    low = min(cells.min(), positions.min())
    high = max(cells.max(), positions.max())
    table = np.full((high - low + 1, high - low + 1), len(cells), np.int32)
    table[cells[:, 0] - low, cells[:, 1] - low] = np.arange(len(cells))
    return table[positions[..., 0] - low, positions[..., 1] - low]
