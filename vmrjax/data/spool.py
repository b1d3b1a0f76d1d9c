"""Where records wait while TFDS prepares a split.

TFDS's own shuffler holds a gigabyte in memory, and beyond that spills to disk through TensorFlow, which we do without.
Our records come in their final order, so one temporary file serves.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from tensorflow_datasets.core import shuffle


class Spool:
    """The part of `shuffle.Shuffler` that TFDS's writer uses."""

    def __init__(self, dirpath: os.PathLike[str], **_shuffling: Any) -> None:
        self._file = tempfile.TemporaryFile(dir=dirpath)  # noqa: SIM115
        self._sizes: list[int] = []

    @property
    def num_examples(self) -> int:
        return len(self._sizes)

    @property
    def bucket_lengths(self) -> list[int]:
        return [self.num_examples]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    def add(self, key: int, data: bytes) -> None:
        self._sizes.append(self._file.write(data))

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with self._file as file:
            file.seek(0)
            for index, size in enumerate(self._sizes):
                yield index, file.read(size)


@contextlib.contextmanager
def spooling() -> Iterator[None]:
    original, shuffle.Shuffler = shuffle.Shuffler, Spool
    try:
        yield
    finally:
        shuffle.Shuffler = original
