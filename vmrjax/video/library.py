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
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo, Stream
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.listing import list_videos, read_records
from vmrjax.data.features.records import Record, read_verified, record_path
from vmrjax.data.features.selection import is_in_system_folder
from vmrjax.data.library import Library
from vmrjax.data.transcripts import Speech, Transcripts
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

    def __init__(self, file: Path, record: Record, bias: Float[np.ndarray, " rows"]) -> None:
        self.file, self._record, self.origin, self._bias = file, record, record.origin, bias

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
        return [video for video in self.having(PICTURES) if not isinstance(video.streams[PICTURES], _OnDisk)]

    def candidates(
        self, vector: Callable[[], Float[np.ndarray, " width"]], count: int, by_bank: bool = False
    ) -> Sequence[EncodedVideo]:
        """Returns those in memory, and the `count` that the index picks."""
        chosen, among = set(self.in_memory), set(self._by_features)
        with ThreadPoolExecutor(_READERS) as threads:
            # Others take the places of those that turn out to be damaged.
            while among and (lacking := count + len(self.in_memory) - len(chosen)) > 0:
                among -= set(best := self.index.best_videos(vector(), lacking, among, by_bank))
                picked = [video for digest in best for video in self._by_features[digest]]
                chosen.update(filter(None, threads.map(self._if_readable, picked)))
        return [video for video in self.videos if video in chosen] or self.having(PICTURES)[:1]

    @functools.cached_property
    def _by_features(self) -> dict[str, list[EncodedVideo]]:
        """The indexed videos, by their features' hashes."""
        found: dict[str, list[EncodedVideo]] = {}
        for video in self.videos:
            if video.record and isinstance(video.streams.get(PICTURES), _OnDisk):
                found.setdefault(video.record.features_sha256, []).append(video)
        return found

    def _if_readable(self, video: EncodedVideo) -> EncodedVideo | None:
        pictures = video.streams[PICTURES]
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


def read_library(
    folder: Path, moved_to: Path | None = None, exact: bool = False, encoders: Encoders | None = None
) -> Library:
    """Opens a folder, taking each video once whatever its names. `moved_to` is the folder where the videos are now."""
    records, damaged = read_records(folder)
    _check_alike(folder, [record for record in records.values() if record.has_pictures])
    index, transcripts = None if exact else Index(folder, records, (encoders or Encoders("")).bank), Transcripts(folder)
    moved = list_videos(moved_to.resolve(), with_sound=True) if moved_to else {}
    files = NameIndex((str(path), path) for path in moved.values()) if moved_to else None
    by_content: dict[str, EncodedVideo] = {}
    copies, notes, passed_over = [], [], []
    for path, record in track(list(records.items()), "Loading", "videos"):
        if is_in_system_folder(record.video):
            passed_over.append(record.video)
            continue
        located = _moved(record, files) if files else record
        speech = transcripts.speech(record.video_sha256)
        streams: dict[str, Stream | Speech] = {SPEECH: speech} if speech else {}
        if index and record.features_sha256 in index.covered:
            streams = {PICTURES: _OnDisk(path, record, index.covered[record.features_sha256]), **streams}
        elif record.has_pictures:
            if (whole := read_verified(path)) and whole[1].features_sha256 == record.features_sha256:
                streams = {PICTURES: Stream(whole[0], record.origin), **streams}
            else:
                damaged.append(path)
        if not streams:
            continue
        video = EncodedVideo(record.video, record.duration, streams, path=located.path, record=located)
        first = by_content.setdefault(record.video_sha256, video)
        if first is not video:
            notes.append(f"{video.name} is {first.name}")
            if len(streams) > len(first.streams) or (not first.is_at_hand() and video.is_at_hand()):
                by_content[record.video_sha256], video = video, first
            copies.append(video)
    if copies:
        _log.info("Copies of one video are searched once: %s", first_few(notes, 3))
    if old := [record.video for record in records.values() if record.format < 5 and not record.origin.is_exact]:
        _log.info(
            "An earlier version may have missed slides and small changes in these. Repeat `vmrjax extract` to mend "
            "them: %s",
            first_few(old, 3),
        )
    if passed_over:
        _log.info("Videos in the system's own folders are not searched: %s", first_few(passed_over, 3))
    if damaged:
        shown = first_few(list(map(str, damaged)))
        _log.warning("These are damaged, and are not searched; repeat `vmrjax extract`: %s", shown)
    if not by_content:
        raise UserError(f"{folder}: nothing extracted there. Run `vmrjax extract --videos=DIR --out=DIR` first.")
    found = tuple(by_content.values()), set(damaged), tuple(copies)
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
