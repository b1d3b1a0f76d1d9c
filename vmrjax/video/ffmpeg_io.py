"""Hands FFmpeg one open file, so that it can read nothing else, and keeps the system's errors apart from the file's."""

import contextlib
import errno
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import av
import numpy as np
from av.container import InputContainer
from av.packet import Packet

from vmrjax._support.errors import file_errors

MOST_PIXELS = 8192 * 4352
# More than an index, a packet or a frame within the limits takes.
_LARGEST_ALLOCATION = 1 << 28

# Formats that hold their own frames. Playlists, manifests and image sequences name other files, and are left out.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,dv,mxf,gif,mp3,wav,w64,flac,aac,aiff,caf,ac3,eac3,amr"
# Before its version 19, PyAV refuses a file whose tags are not UTF-8, unless told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}


class VideoFile:
    """An open file that keeps a failed read for `check`, since FFmpeg would take it for damage or for the end."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self.path, self.name, self._file = path, str(path), file
        self._failure: OSError | None = None

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except OSError as error:
            self._failure = error
            return b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except OSError as error:
            # A damaged index can point to a place that no file has.
            if error.errno != errno.EINVAL:
                self._failure = error
            return -1

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def read_at(self, offset: int, size: int) -> bytes:
        """Returns those bytes and leaves the position as it was, since FFmpeg counts on it."""
        before = self.tell()
        content = self.read(size) if self.seek(offset) >= 0 else b""
        self.seek(before)
        return content

    def check(self) -> None:
        if self._failure:
            with file_errors(self.path, "read the video"):
                raise self._failure


def open_container(file: VideoFile | io.BytesIO, kind: str | None = None) -> InputContainer:
    # With no protocol allowed, and no way to open files, even a format on the list can follow no reference.
    guards = {"format_whitelist": _FORMATS, "protocol_whitelist": "none", "max_pixels": str(MOST_PIXELS)}
    with _absurd_sizes_as_damage():
        container: InputContainer = av.open(file, "r", kind, options=guards, io_open=_refuse_to_open, **_ANY_TAGS)
    return container


def kind_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def demux(container: InputContainer) -> Iterator[Packet]:
    try:
        with _absurd_sizes_as_damage():
            yield from container.demux()
    except IndexError:
        # PyAV ends so, after every packet, if a stream came up that the start of the file did not announce.
        return


def raise_if_out_of_memory(error: Exception) -> None:
    """Raises if memory is short. PyAV's MemoryError is an FFmpegError, and a starved decoder may blame its input."""
    if isinstance(error, MemoryError):
        raise error
    _reserve_memory()


@contextlib.contextmanager
def _absurd_sizes_as_damage() -> Iterator[None]:
    """Reports damage where an index claims gigabytes, which FFmpeg would report as a lack of memory."""
    try:
        yield
    except av.error.MemoryError:
        _reserve_memory()
        raise av.InvalidDataError(errno.EINVAL, "its index is damaged") from None


def _reserve_memory() -> None:
    """Raises a MemoryError if there is little to spare. The pages are never touched."""
    np.empty(_LARGEST_ALLOCATION, np.uint8)


def _refuse_to_open(name: str, *_: object) -> NoReturn:
    raise PermissionError(name)
