"""Videos that are made of stretches of stored ones. A device that holds those can cut and join them itself."""

import dataclasses
from typing import NamedTuple

import numpy as np

from vmrjax.models.inputs.examples import Video
from vmrjax.ops.resampling import Features


class Piece(NamedTuple):
    """Rows of a stored video. Past its last row, they go on from its first."""

    source: Video
    first: int
    rows: int

    def read(self) -> Features:
        features, stop = self.source.read(), self.first + self.rows
        if stop <= len(features):
            return features[self.first : stop]
        return features[np.arange(self.first, stop) % len(features)]


@dataclasses.dataclass(frozen=True, eq=False)
class Splice:
    """A `Video.read` that tells where its rows come from. `origin` is the stored video that it stands in for."""

    origin: Video
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, video: Video) -> "Splice":
        return video.read if isinstance(video.read, Splice) else cls(video, (Piece(video, 0, video.rows),))

    def __call__(self) -> Features:
        parts = [piece.read() for piece in self.pieces]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def between(self, first: int, stop: int) -> tuple[Piece, ...]:
        found, passed = [], 0
        for source, start, rows in self.pieces:
            low, high = max(first - passed, 0), min(stop - passed, rows)
            if low < high:
                found.append(Piece(source, start + low, high - low))
            passed += rows
        return tuple(found)
