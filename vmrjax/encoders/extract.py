"""`extract`: a folder of videos becomes a library, which is a folder of features with the same layout.

A video is its content. Features are never overwritten with another video's, and never deleted.
"""

import collections
import contextlib
import dataclasses
import errno
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from vmrjax.encoders.choice import Encoders
from vmrjax.encoders.encoding import DEFAULT_RATE, Extracted, Extractor, Progress, is_outdated
from vmrjax.encoders.files import check_takes_pictures
from vmrjax.features.index import Index
from vmrjax.features.listing import list_videos, read_records
from vmrjax.features.records import (
    SUFFIX,
    Origin,
    Record,
    content_digest,
    read_verified,
    record_path,
    write_recorded,
)
from vmrjax.support.errors import UserError, file_errors, first_few
from vmrjax.support.files import making_folder, unused_path
from vmrjax.support.progress import track

_SET_ASIDE = ".removed"
_DISK_TAKES_NOTHING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)

_log = logging.getLogger(__name__)


class _Unnamed(str):
    """An encoder's name that can be told from the same name given by a caller."""


# The encoder of a new library. One that exists keeps its own.
UNNAMED_ENCODER = _Unnamed("siglip")


class Extraction(NamedTuple):
    """What `extract` did with each video, by its name within the folder."""

    written: list[str]
    # Those that were done before.
    skipped: list[str]
    # Those that could not be encoded, each with the reason.
    failed: dict[str, str]
    # Those that have left the folder. Their features are moved to `.removed`.
    removed: list[str]


def extract(
    videos: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    encoder: str = UNNAMED_ENCODER,
    rate: float = DEFAULT_RATE,
    keep: bool = False,
    exact: bool | None = None,
    index: int = 0,
    count: int = 1,
    progress: Callable[[Progress], object] | None = None,
) -> Extraction:
    """Writes the features of each video in a folder or its subfolders, or of one video, that `out` lacks.

    With `exact`, every frame is encoded, and not only key frames. Unless `encoder` or `exact` is given, a library that
    exists is extended as it was made. With `keep`, videos that have left the folder or were replaced stay in it.
    Of `count` machines that share `out`, this is number `index`. `progress` is called as the encoding goes on.
    """
    if not 0 <= index < count:
        raise UserError(f"--index={index}: with --count={count}, expected 0 to {count - 1}.")

    def is_ours(name: str) -> bool:
        return zlib.crc32(os.fsencode(Path(name).name)) % count == index

    place, out = Path(videos).expanduser().resolve(), Path(out).expanduser()
    found = list_videos(place, names_the_rest=True)
    done = Extraction([], [], {}, [])
    with contextlib.ExitStack() as stack:
        with file_errors(out, "write the features", "Choose another --out."):
            stack.enter_context(making_folder(out))
        records, _ = read_records(out)
        made_by = next((record.origin for record in records.values()), None)
        encoders = Encoders(encoder, None if encoder is UNNAMED_ENCODER else encoder)
        check_takes_pictures(encoders.name_for(made_by))
        is_exact = bool(made_by and made_by.is_exact) if exact is None else exact
        extractor = Extractor(encoders.of(made_by, may_download=True), rate, is_exact)
        library = _Library(out, records, extractor.origin, list(found))
        found = {name: video for name, video in found.items() if is_ours(name)}
        digests = {}
        for name, video in track(list(found.items()), "Checking videos", "videos"):
            with _noting_failure(done, name):
                digests[video] = content_digest(video)
        library.follow_moves(place, digests)
        if not keep:
            done.removed.extend(library.set_aside_missing(place, digests, is_ours))
        waiting = {}
        for name, video in track(list(found.items()), "Checking features", "videos"):
            with _noting_failure(done, name):
                if video not in digests:
                    continue
                if library.holds(video, digests[video]):
                    done.skipped.append(name)
                elif known := library.features_of(video, digests[video]):
                    library.add(name, video, known)
                    done.written.append(name)
                else:
                    library.target(name, video, digests[video])
                    waiting[video] = name
        for video, outcome in extractor.each(list(waiting), progress):
            with _noting_failure(done, waiting[video]):
                if isinstance(outcome, UserError):
                    raise outcome
                library.add(waiting[video], video, outcome)
                done.written.append(waiting[video])
        Index(out, read_records(out)[0])
    return done


@contextlib.contextmanager
def _noting_failure(done: Extraction, name: str) -> Iterator[None]:
    """Records one video's failure and lets the others go on, unless the disk can take none of them."""
    try:
        yield
    except UserError as error:
        if getattr(error.__cause__, "errno", None) in _DISK_TAKES_NOTHING:
            raise
        done.failed[name] = str(error)
        _log.warning("%s", error)


class _Library:
    """The folder of features, and what its records say."""

    def __init__(self, out: Path, records: dict[Path, Record], origin: Origin, coming: list[str]) -> None:
        self._out, self._records = out, records
        for path, record in self._records.items():
            if not record.origin.agrees_with(origin):
                raise UserError(
                    f"{path} was made by {record.origin}, and these would be by {origin}. "
                    "Choose another --out, or pass that --encoder and --rate, and leave out --exact."
                )
        aside = read_records(out / _SET_ASIDE)[0] if (out / _SET_ASIDE).is_dir() else {}
        self._by_content: dict[str, list[Path]] = collections.defaultdict(list)
        for path, record in (self._records | aside).items():
            if record.origin.agrees_with(origin):
                self._by_content[record.video_sha256].append(path)
        self._names = collections.Counter(record.video for record in self._records.values())
        self._stems = collections.Counter(_stem(name).lower() for name in {*coming, *self._names})

    def follow_moves(self, place: Path, digests: dict[Path, str]) -> None:
        """Points a record at its video, if that has the same name in a folder that has moved or was copied."""
        for video, digest in digests.items():
            if self._own_file(video, digest):
                continue
            for path in self._files_with(digest):
                record = self._records[path]
                parts = Path(record.video).parts
                if video.parts[-len(parts) :] != parts or digests.get(record.path) == digest:
                    continue
                if place / record.video != video and not _is_gone(record.path):
                    continue
                self._records[path] = record = dataclasses.replace(record, folder=str(video.parents[len(parts) - 1]))
                if whole := read_verified(path):
                    write_recorded(path, whole[0], record)
                break

    def set_aside_missing(self, place: Path, digests: dict[Path, str], is_ours: Callable[[str], bool]) -> list[str]:
        """Moves aside the features of videos that have left the folder or were replaced. Returns the former's names."""
        gone, replaced = [], []
        present = set(digests.values())
        for path, record in list(self._records.items()):
            if digests.get(record.path, record.video_sha256) != record.video_sha256:
                replaced.append(record.video)
            elif not is_ours(record.video):
                continue
            elif (record.video_sha256 in present or _was_in(place, record)) and _is_gone(record.path):
                gone.append(record.video)
            else:
                continue
            self._set_aside(path)
        for names, fate in ((gone, "are no longer there"), (replaced, "were replaced by others of the same name")):
            if names:
                _log.warning(
                    "These videos %s, so their features are set aside in %s (--keep leaves them in the library): %s",
                    *(fate, self._out / _SET_ASIDE, first_few(names)),
                )
        return gone

    def holds(self, video: Path, digest: str) -> bool:
        path = self._own_file(video, digest)
        return bool(path and (whole := read_verified(path)) and not is_outdated(whole[1], video))

    def features_of(self, video: Path, digest: str) -> Extracted | None:
        """Returns the features of a copy, or of the same video before it was renamed or set aside."""
        found = filter(None, map(read_verified, self._by_content[digest]))
        return next((one for one in found if one[1].video_sha256 == digest and not is_outdated(one[1], video)), None)

    def target(self, name: str, video: Path, digest: str) -> tuple[Path, str]:
        """Returns the file for a video's features, and its name in the library.

        `a.mp4` gives `a.npy`, or `a.mp4.npy` if there is an `a.mov` too. If another video has the name, this one gets
        its folder in front.
        """
        if path := self._own_file(video, digest):
            return path, self._records[path].video
        longer = ("/".join(video.parts[-count:]) for count in range(len(Path(name).parts), len(video.parts)))
        name = next((other for other in longer if not self._names[other] and not other.startswith(".")), name)
        path = self._out / f"{_stem(name) if self._stems[_stem(name).lower()] <= 1 else name}.npy"
        with file_errors(path, "write the features"):
            if path.exists() and not record_path(path).exists():
                raise UserError(
                    f"{path} has no {SUFFIX}, so it is not ours to overwrite. Move it, or choose another --out."
                )
        return path, name

    def add(self, name: str, video: Path, extracted: Extracted) -> None:
        rows, record = extracted
        path, name = self.target(name, video, record.video_sha256)
        if path.exists() and path != self._own_file(video, record.video_sha256):
            # These are another video's, written by another process perhaps, or their record cannot be read.
            if read_verified(path):
                path = unused_path(path)
            else:
                self._set_aside(path)
        record = record.at(video, name)
        write_recorded(path, rows, record)
        self._records[path] = record
        self._by_content[record.video_sha256].append(path)
        self._names[name] += 1

    def _files_with(self, digest: str) -> list[Path]:
        paths = self._by_content[digest]
        return [path for path in paths if path in self._records and self._records[path].video_sha256 == digest]

    def _own_file(self, video: Path, digest: str) -> Path | None:
        return next((path for path in self._files_with(digest) if self._records[path].path == video), None)

    def _set_aside(self, path: Path) -> None:
        aside = unused_path(self._out / _SET_ASIDE / path.relative_to(self._out))
        with file_errors(path, "set these features aside"):
            aside.parent.mkdir(parents=True, exist_ok=True)
            path.replace(aside)
            record_path(path).replace(record_path(aside))
        if record := self._records.pop(path, None):
            self._by_content[record.video_sha256].append(aside)
            self._names[record.video] -= 1


def _was_in(place: Path, record: Record) -> bool:
    """Returns whether the video lay in this folder. One on a card that was ejected from below it does not count."""
    if not place.is_dir() or not record.path.is_relative_to(place):
        return False
    return record.folder == str(place) or (record.path.parent.is_dir() and any(record.path.parent.iterdir()))


def _is_gone(video: Path) -> bool:
    """Returns whether the file no longer exists. One that cannot be reached just now is not gone."""
    try:
        video.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _stem(name: str) -> str:
    return str(Path(name).with_suffix(""))
