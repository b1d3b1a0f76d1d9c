"""Videos that are searched as one."""

import contextlib
import dataclasses
import datetime
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, first_few
from vmrjax.data.encoded import PICTURES, EncodedVideo
from vmrjax.data.features.records import Origin
from vmrjax.data.transcripts import Source

Day = str | datetime.date | None
Folder = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Library:
    """Videos that are searched as one. `Retriever.open_library` gives it."""

    videos: tuple[EncodedVideo, ...] = dataclasses.field(repr=False)
    # Files of features that cannot be searched. An indexed one is added once a query comes upon it.
    damaged: set[Path] = dataclasses.field(default_factory=set, repr=False)
    # The same videos under their other names. One stands in if only it passes `narrowed`.
    copies: tuple[EncodedVideo, ...] = dataclasses.field(default=(), repr=False)
    # How many videos `narrowed` left out for having no date.
    undated: int = 0

    @property
    def hours(self) -> float:
        return sum(video.duration for video in self.videos) / 3600

    @property
    def streams(self) -> dict[str, Origin | Source | None]:
        """The origin of each stream that any of the videos has, by its name."""
        first = {name: stream for video in reversed(self.videos) for name, stream in video.streams.items()}
        return {name: stream.origin for name, stream in first.items()}

    @functools.cached_property
    def folders(self) -> list[str]:
        """The folders and subfolders that hold the library's videos."""
        inner = {video.name.rpartition("/")[0] for video in (*self.videos, *self.copies)}
        return sorted({str(one) for name in inner for one in PurePosixPath(name, "_").parents if one.name})

    @property
    def in_memory(self) -> Sequence[EncodedVideo]:
        return self.having(PICTURES)

    def having(self, stream: str) -> list[EncodedVideo]:
        return [video for video in self.videos if stream in video.streams]

    def candidates(
        self, vector: Callable[[], Float[np.ndarray, " width"]], count: int, by_bank: bool = False
    ) -> Sequence[EncodedVideo]:
        """Returns the videos whose pictures hold the best `count` moments. Only an index asks for the vector."""
        return self.in_memory

    def narrowed(self, folder: Folder = None, after: Day = None, before: Day = None) -> Self:
        """Returns the videos in a folder or below it that were recorded from the day `after`, up to the day `before`.

        The first day counts and the last does not. With either, videos that have no date are left out.
        """
        days = read_days(after, before)
        if not folder and not days:
            return self
        videos = self._within(os.fspath(folder)) if folder else [*self.videos, *self.copies]
        passing = [one for one in videos if one.date and days[0] <= one.date < days[1]] if days else videos
        kept: dict[object, EncodedVideo] = {}
        for video in passing:
            kept.setdefault(_content(video), video)
        undated = {_content(video) for video in videos if days and not video.date} - kept.keys()
        return dataclasses.replace(self, videos=tuple(kept.values()), copies=(), undated=len(undated))

    def _within(self, folder: str) -> list[EncodedVideo]:
        """`folder` is what the videos' names begin with, or else a path to where their files are."""
        videos, name = [*self.videos, *self.copies], _plain(folder).strip("/")
        if name == "." or (found := [video for video in videos if _plain(video.name).startswith(f"{name}/")]):
            return videos if name == "." else found
        with contextlib.suppress(ValueError, RuntimeError, OSError):
            path = Path(folder).expanduser()
            places = tuple(f"{_plain(str(one))}/" for one in (path.absolute(), path.resolve()))
            found = [video for video in videos if video.path and _plain(str(video.path)).startswith(places)]
        if not found:
            # Those that differ only in case, or lie deeper, are the likeliest to be meant.
            known = sorted(self.folders, key=lambda one: name.casefold() not in one.casefold())
            choice = f"Its folders are {first_few(known)}." if known else "It has no folders."
            raise UserError(f"folder={folder:.200}: the library has no video there. {choice}")
        return found


def read_days(after: Day, before: Day) -> tuple[datetime.date, datetime.date] | None:
    """Returns the first day that counts and the first that does not, or None if neither is given."""
    if not after and not before:
        return None
    first, stop = _day("after", after or datetime.date.min), _day("before", before or datetime.date.max)
    if first >= stop:
        raise UserError(f"after={first} and before={stop} leave no day. For a single day, end on the next one.")
    return first, stop


def _day(name: str, given: str | datetime.date) -> datetime.date:
    """A month or a year stands for its first day."""
    if isinstance(given, datetime.date):
        return datetime.date(given.year, given.month, given.day)
    if parts := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?))?(?:[-/.](\d\d?))?", str(given).strip()):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, parts.groups("1")))
    raise UserError(f"{name}={given!s:.40}: expected a date with its year first, as in 2024-05-31, 2024-05 or 2024.")


def _content(video: EncodedVideo) -> object:
    return video.record.video_sha256 if video.record else video


def _plain(path: str) -> str:
    """macOS stores an accent apart from its letter, and a keyboard does not."""
    return unicodedata.normalize("NFC", PurePosixPath(path.replace("\\", "/")).as_posix())
