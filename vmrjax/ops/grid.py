"""The proposals of a video of N clips, held packed: the empty triangle of their map has no place."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vmrjax.ops.spans import Span, iou

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Shaped

# In a sparse grid, lengths up to 16 clips start anywhere; each doubling beyond that halves the starts.
_DENSE_LENGTHS = 16


class Level(NamedTuple):
    """The proposals of one length. Each joins `window` of the level before it, taken at every `step`."""

    length: int
    stride: int
    window: int
    step: int


@dataclasses.dataclass(frozen=True)
class Grid:
    """Proposal (i, j) spans clips i to j, both included. Proposals are ordered by length, then by start."""

    clips: int
    sparse: bool = False

    @functools.cached_property
    def levels(self) -> tuple[Level, ...]:
        levels = [Level(length=1, stride=1, window=1, step=1)]
        while True:
            length, stride = levels[-1].length, levels[-1].stride
            if self.sparse and length == _DENSE_LENGTHS * stride:
                level = Level(length + 2 * stride, 2 * stride, window=3, step=2)
            else:
                level = Level(length + stride, stride, window=2, step=1)
            if level.length > self.clips:
                return tuple(levels)
            levels.append(level)

    @functools.cached_property
    def indices(self) -> Int[np.ndarray, "proposals 2"]:
        """Returns the first and the last clip of each proposal."""
        return np.array(
            [
                (start, start + level.length - 1)
                for level in self.levels
                for start in range(0, self.clips - level.length + 1, level.stride)
            ],
            np.int32,
        )

    @functools.cached_property
    def edges(self) -> Int[np.ndarray, "proposals 2"]:
        """Returns each proposal as a span, measured in clips."""
        return self.indices + np.array([0, 1], np.int32)

    def __len__(self) -> int:
        return len(self.indices)

    def spans(self, duration: float) -> Float[np.ndarray, "proposals 2"]:
        return self.edges * duration / self.clips

    def overlaps(self, duration: float, spans: Sequence[Span]) -> Float[np.ndarray, " proposals"]:
        """Returns each proposal's best IoU with any of the spans."""
        return iou(self.spans(duration)[:, None], np.array(spans)).max(axis=1)

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "n n"]:
        """Returns the places of the square map that hold a proposal."""
        return self._places >= 0

    @functools.cached_property
    def _places(self) -> Int[np.ndarray, "n n"]:
        places = np.full((self.clips, self.clips), -1, np.int32)
        places[*self.indices.T] = np.arange(len(self))
        return places

    def unpack(self, values: Shaped[Any, "*batch proposals"], fill: float = 0) -> Shaped[Any, "*batch n n"]:
        """Returns the square map, indexed by first and last clip. Takes NumPy or JAX."""
        xp = values.__array_namespace__()
        return xp.where(self.mask, values[..., self._places], xp.asarray(fill, values.dtype))

    def pack(self, square: Shaped[Any, "*batch n n"]) -> Shaped[Any, "*batch proposals"]:
        """Returns the proposals' entries of a square map."""
        return square[..., *self.indices.T]

    def build_proposals(
        self, clips: Float[Any, "batch clips width"], join: Callable[[int, list[Any]], Any]
    ) -> Float[Any, "batch proposals width"]:
        """Makes each level from the one before, by `join(level index, the window's members)`. Takes NumPy or JAX."""
        levels = [clips]
        for index, level in enumerate(self.levels):
            below = levels[-1]
            starts = below.shape[1] - level.window + 1
            levels.append(join(index, [below[:, shift : shift + starts : level.step] for shift in range(level.window)]))
        return clips.__array_namespace__().concat(levels[1:], axis=1)

    def max_pool(self, clips: Float[Any, "batch clips width"]) -> Float[Any, "batch proposals width"]:
        """Returns the channel-wise maximum over each proposal's clips."""
        maximum = clips.__array_namespace__().maximum
        return self.build_proposals(clips, lambda _, members: functools.reduce(maximum, members))


def clip_count(duration: float, clips: int, clip_seconds: float) -> int:
    """Returns `clips`, or as many as fill the video if a clip has a fixed length."""
    return max(1, round(duration / clip_seconds)) if clip_seconds else clips


# This returns the same object each time, so that its proposals and any plans cached on it are worked out once.
shared_grid = functools.cache(Grid)
