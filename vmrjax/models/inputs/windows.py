"""Windows of a long video, for moments that are too short for a grid over the whole of it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.inputs.splices import Splice
from vmrjax.ops.resampling import Features

Item = TypeVar("Item")

# Without features, windows start on tenths of a second.
_ROWS_WITHOUT_FEATURES_PER_SECOND = 10


def pick(items: Sequence[Item], random: np.random.Generator) -> Item:
    """Draws as `random.choice` does, in a fifth of its time. With one item, neither uses up a number."""
    return items[int(random.integers(len(items)))] if len(items) > 1 else items[0]


def seen_in(example: Example, window: Video) -> Example:
    """Returns the example in the window's time. Its spans may lie partly or wholly outside."""
    if window is example.video:
        return example
    shift = window.offset - example.video.offset
    return Example(window, example.sentence, tuple((start - shift, end - shift) for start, end in example.spans))


@dataclasses.dataclass(frozen=True)
class Windows:
    seconds: float
    # The share of training windows that are placed without regard to the moment, and so mostly lack it.
    blind_share: float = 0.0

    def covering(self, video: Video) -> list[Video]:
        """Returns windows that overlap by half, so that a moment of up to half a window is whole in one."""
        rows, length = self._rows(video)
        firsts = np.linspace(0, rows - length, math.ceil(2 * (rows - length) / length) + 1).round()
        # All of them share one reading of the features, which is let go when another video is read.
        shared = dataclasses.replace(video, read=lambda: _latest_read(video.read))
        return [self._crop(shared, int(first)) for first in np.unique(firsts)]

    def first(self, video: Video) -> Video:
        """Returns the video's first window, which is as long as all of its others."""
        return self._crop(video, 0)

    def around(self, video: Video, second: float) -> Video:
        rows, length = self._rows(video)
        first = round(min(max(second * rows / video.duration - length / 2, 0), rows - length))
        return self._crop(video, first)

    def draw(self, example: Example, random: np.random.Generator) -> Video:
        """Returns a random window for training, with the moment anywhere in it."""
        video = example.video
        rows, length = self._rows(video)
        low, high = 0.0, float(rows - length)
        if random.random() >= self.blind_share:
            start, end = (edge * rows / video.duration for edge in pick(example.spans, random))
            low, high = (min(max(first, 0), high) for first in sorted([end - length, start]))
        return self._crop(video, round(low + (high - low) * random.random()))

    def _rows(self, video: Video) -> tuple[int, int]:
        """Returns the number of rows in the video, and in one window."""
        rows = video.rows or max(1, round(video.duration * _ROWS_WITHOUT_FEATURES_PER_SECOND))
        return rows, min(rows, max(1, round(self.seconds * rows / video.duration)))

    def _crop(self, video: Video, first: int) -> Video:
        rows, length = self._rows(video)
        duration, offset, whole = length * video.duration / rows, first * video.duration / rows, Splice.of(video)
        read = Splice(whole.origin, whole.between(first, first + length) or whole.pieces)
        return Video(video.name, duration, length if video.rows else 0, read, offset)


@functools.lru_cache(maxsize=1)
def _latest_read(read: Callable[[], Features]) -> Features:
    return read()
