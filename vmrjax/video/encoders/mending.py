"""Finds what features from before format 5 lack, and which of their rows need not be encoded again."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vmrjax._support.memo import remembered
from vmrjax.data.features.records import Record
from vmrjax.ops.resampling import Features, to_float32
from vmrjax.storage.migrations.key_frames import former_stretches
from vmrjax.video.dates import stated_time
from vmrjax.video.encoders.key_frames import Shown, Stretch, Vector, filled, most_typical, stretch_of
from vmrjax.video.frames import is_corrected

# As a share of a row's length. It is twice what rounding to float16 can account for.
_TOLERANCE = 2e-3


def is_outdated(video: Path, record: Record) -> bool:
    """Returns whether today's features of the video, or their record, could differ from these."""
    return record.format < 5 and (
        not record.origin.is_exact or was_decoded_wrongly(video, record) or bool(stated_time(video))
    )


def was_decoded_wrongly(video: Path, record: Record) -> bool:
    def found() -> dict[str, np.ndarray]:
        return {"is_corrected": np.array(is_corrected(video))}

    return record.format < 5 and bool(remembered("corrected", [video.absolute()], (), found)["is_corrected"])


def first_key_frame(pictures: Iterable[Shown]) -> Shown:
    """Returns the first picture that the former rule encoded."""
    held = next(former_stretches(pictures))
    return held[most_typical(held)]


def with_stored_vectors(pictures: Iterable[Shown], stored: Features) -> Iterator[Shown]:
    """Gives the former rule's key frames their vectors.

    Another machine may decode a little differently, and so have chosen other frames. Vectors are therefore taken only
    for as long as the rows between them come out as they are stored.
    """

    def rows_at(first: int, count: int) -> Features:
        return to_float32(stored.take(range(first, first + count), axis=0, mode="clip"))

    # Filling in looks one stretch ahead.
    waiting: collections.deque[tuple[list[Shown], int]] = collections.deque()

    def encoded() -> Iterator[tuple[Stretch, Vector]]:
        for held in former_stretches(pictures):
            key = most_typical(held)
            waiting.append((held, key))
            yield stretch_of(held, key, held[key]), rows_at(held[key].first_row, 1)[0]

    is_as_stored = True
    for rows in filled(encoded()):
        held, key = waiting.popleft()
        errors = np.linalg.norm(rows - rows_at(held[0].first_row, len(rows)), axis=1)
        is_as_stored &= bool((errors <= _TOLERANCE * np.linalg.norm(rows, axis=1)).all())
        if is_as_stored:
            held[key] = held[key]._replace(vector=rows_at(held[key].first_row, 1)[0])
        yield from held
