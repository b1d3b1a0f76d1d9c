"""Opens an extracted folder as a `Library`, through its index if it is large."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cachetools
import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import MachineError, NewerFormatError, UserError, first_few
from vmrjax._support.progress import track
from vmrjax.data.encoded import PICTURES, EncodedVideo, Stream
from vmrjax.data.features.listing import list_videos, read_records
from vmrjax.data.features.records import Record, read_verified, record_path
from vmrjax.data.features.selection import is_in_system_folder
from vmrjax.data.library import Library
from vmrjax.data.video_ids import NameIndex
from vmrjax.ops.evidence import Cues
from vmrjax.ops.resampling import Features
from vmrjax.video.index import Index

IF_MOVED = "If a library's videos have moved, name their new folder in --videos; if not, repeat `vmrjax extract`"

# What is kept of the indexed videos that were last searched. A day of video fits.
_KEPT_BYTES = 2**29
_READERS = 2

_log = logging.getLogger(__name__)


class _OnDisk(Stream):
    """An indexed video's pictures. They are read when they are needed, and kept only for a while."""

    def __init__(self, file: Path, record: Record) -> None:
        self.file, self._record, self.origin = file, record, record.origin

    @property
    def features(self) -> Features:
        return _load(self.file, self._record).features

    @property
    def directions(self) -> Features:
        return _load(self.file, self._record).directions

    @property
    def cues(self) -> Cues:
        return _load(self.file, self._record).cues


# The directions take twice the features' bytes.
@cachetools.cached(cachetools.LRUCache(_KEPT_BYTES, lambda rows: 3 * rows.features.nbytes), lock=threading.Lock())
def _load(file: Path, record: Record) -> Stream:
    whole = read_verified(file)
    if not whole or whole[1].features_sha256 != record.features_sha256:
        raise UserError(f"{file} is damaged, or has changed since the library was opened. Repeat `vmrjax extract`.")
    return Stream(whole[0], record.origin)


@dataclasses.dataclass(frozen=True, eq=False)
class IndexedLibrary(Library):
    """A library of ten hours or more."""

    index: Index = dataclasses.field(repr=False, kw_only=True)

    @functools.cached_property
    def in_memory(self) -> list[EncodedVideo]:
        return [video for video in self.videos if not isinstance(video.streams[PICTURES], _OnDisk)]

    def candidates(self, vector: Callable[[], Float[np.ndarray, " width"]], count: int) -> Sequence[EncodedVideo]:
        """Returns those in memory, and the `count` that the index picks."""
        best = self.index.best_videos(vector(), count)
        picked = [video for digest in best for video in self._by_features.get(digest, ())]
        with ThreadPoolExecutor(_READERS) as threads:
            chosen = {*filter(None, threads.map(self._if_readable, picked)), *self.in_memory}
        return [video for video in self.videos if video in chosen] or self.videos[:1]

    @functools.cached_property
    def _by_features(self) -> dict[str, list[EncodedVideo]]:
        found: dict[str, list[EncodedVideo]] = {}
        for video in self.videos:
            found.setdefault(video.record.features_sha256 if video.record else "", []).append(video)
        return found

    def _if_readable(self, video: EncodedVideo) -> EncodedVideo | None:
        if not isinstance(pictures := video.streams[PICTURES], _OnDisk):
            return video
        try:
            video.cues  # noqa: B018  (made here, beside the other readers)
        except (MachineError, NewerFormatError):
            raise
        except UserError as error:
            # Without its record, the video has just left the library.
            if pictures.file not in self.damaged and record_path(pictures.file).exists():
                self.damaged.add(pictures.file)
                _log.warning("%s Until then, %s is not searched", error, video.name)
            return None
        self.damaged.discard(pictures.file)
        return video


def file_of(video: EncodedVideo) -> Path:
    if not video.path or not video.is_at_hand():
        raise UserError(f"The file of {video.name} has moved or was replaced. {IF_MOVED}.")
    return video.path


def read_library(folder: Path, moved_to: Path | None = None, exact: bool = False) -> Library:
    """Opens a folder, taking each video once whatever its names. `moved_to` is the folder where the videos are now."""
    records, damaged = read_records(folder)
    _check_alike(folder, list(records.values()))
    index = None if exact else Index(folder, records)
    files = NameIndex((str(path), path) for path in list_videos(moved_to.resolve()).values()) if moved_to else None
    by_content: dict[str, EncodedVideo] = {}
    copies, passed_over = [], []
    for path, record in track(list(records.items()), "Loading", "videos"):
        if is_in_system_folder(record.video):
            passed_over.append(record.video)
            continue
        located = _moved(record, files) if files else record
        if index and record.features_sha256 in index.covered:
            pictures: Stream = _OnDisk(path, record)
        elif (whole := read_verified(path)) and whole[1].features_sha256 == record.features_sha256:
            pictures = Stream(whole[0], record.origin)
        else:
            damaged.append(path)
            continue
        video = EncodedVideo(record.video, record.duration, {PICTURES: pictures}, path=located.path, record=located)
        first = by_content.setdefault(record.video_sha256, video)
        if first is not video:
            copies.append(f"{video.name} is {first.name}")
            if not first.is_at_hand() and video.is_at_hand():
                by_content[record.video_sha256] = video
    if copies:
        _log.info("Copies of one video are searched once: %s", first_few(copies, 3))
    if passed_over:
        _log.info("Videos in the system's own folders are not searched: %s", first_few(passed_over, 3))
    if damaged:
        shown = first_few(list(map(str, damaged)))
        _log.warning("These are damaged, and are not searched; repeat `vmrjax extract`: %s", shown)
    if not by_content:
        raise UserError(f"{folder}: nothing extracted there. Run `vmrjax extract --videos=DIR --out=DIR` first.")
    found = tuple(by_content.values()), set(damaged)
    return IndexedLibrary(*found, index=index) if index and index.covered else Library(*found)


def _check_alike(folder: Path, records: Sequence[Record]) -> None:
    for record in records:
        if record.origin.fingerprint != records[0].origin.fingerprint:
            raise UserError(
                f"{folder}: {record.video} was encoded by {record.origin}, but {records[0].video} by "
                f"{records[0].origin}. Their scores do not compare. Extract all with one encoder."
            )
    if len(rates := {record.origin.rate for record in records}) > 1:
        shown = " and ".join(f"{rate:g}" for rate in sorted(rates))
        _log.warning("%s mixes features at %s frames a second, whose scores compare only roughly", folder, shown)


def _moved(record: Record, files: NameIndex[Path]) -> Record:
    """Points the record at the only file with the video's name, or else at the one with its content."""
    named = [path for path in files.find(Path(record.video).name) if path.name == Path(record.video).name]
    there = (dataclasses.replace(record, folder=str(path.parent), video=path.name) for path in named)
    return next((moved for moved in there if len(named) == 1 or not moved.was_replaced()), record)
