"""Changes a library's files. Features are never overwritten with another video's, and never deleted.

Several processes may share a library. Each change is made under its lock, after a look at the file that it concerns.
"""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import filelock

from vmrjax._support.errors import MachineError, NewerFormatError, UserError, file_errors
from vmrjax._support.files import unused_path
from vmrjax.data.features.listing import is_named_as_sound, read_records
from vmrjax.data.features.records import SUFFIX, Origin, Record, read_record, read_verified, record_path, write_recorded
from vmrjax.data.features.selection import is_in_system_folder
from vmrjax.ops.resampling import Features

SET_ASIDE = ".removed"
_LOCK = ".lock"


class LibraryFolder:
    def __init__(self, out: Path, origin: Origin | None, coming: Iterable[str]) -> None:
        """`coming` are the names of the videos that may be added. If all are sound alone, there is no `origin`."""
        self._out, self._origin = out, origin
        self._lock = filelock.FileLock(out / _LOCK)
        self.records: dict[Path, Record] = {}
        self._by_content: dict[str, list[Path]] = collections.defaultdict(list)
        self._by_video: dict[Path, list[Path]] = collections.defaultdict(list)
        self._names: collections.Counter[str] = collections.Counter()
        self._read_all()
        self._stems = collections.Counter(_stem(name).lower() for name in {*coming, *self._names})
        self._aside: dict[str, list[Path]] = collections.defaultdict(list)
        for path, record in (read_records(out / SET_ASIDE)[0] if (out / SET_ASIDE).is_dir() else {}).items():
            if self._fits(record):
                self._aside[record.video_sha256].append(path)

    def own_file(self, video: Path, digest: str) -> Path | None:
        return next((path for path in self._by_video[video] if self.records[path].video_sha256 == digest), None)

    def records_of(self, digest: str) -> list[Record]:
        return [self.records[path] for path in self._by_content[digest]]

    def features_of(self, digest: str) -> Iterator[tuple[Features, Record]]:
        """Yields the features of a video's copies, and its own from before it was renamed or set aside."""
        found = filter(None, map(read_verified, self._by_content[digest] + self._aside[digest]))
        return (one for one in found if one[1].video_sha256 == digest)

    def follow_moves(self, place: Path, digests: Mapping[Path, str]) -> None:
        """Points a record at its video, if that has the same name in a folder that has moved or was copied."""
        for video, digest in digests.items():
            if self.own_file(video, digest):
                continue
            for path in self._by_content[digest]:
                record = self.records[path]
                parts = Path(record.video).parts
                if video.parts[-len(parts) :] != parts or digests.get(record.path) == digest:
                    continue
                if place / record.video != video and not record.is_missing():
                    continue
                with self._locked():
                    if not self._look_again(path) and (whole := read_verified(path)):
                        self._write(path, whole[0], record.at(video, record.video))
                break

    def target(self, name: str, video: Path, digest: str) -> tuple[Path, str]:
        """Returns the file for a video's features, and its name in the library.

        `a.mp4` gives `a.npy`, or `a.mp4.npy` if there is an `a.mov` too. If another video has the name, this one gets
        its folder in front.
        """
        if path := self.own_file(video, digest):
            return path, self.records[path].video
        longer = ("/".join(video.parts[-count:]) for count in range(len(Path(name).parts), len(video.parts)))
        name = next((other for other in longer if not self._names[other] and _is_listed(other)), name)
        path = self._out / f"{_stem(name) if self._stems[_stem(name).lower()] <= 1 else name}.npy"
        with file_errors(path, "write the features"):
            if path.exists() and not record_path(path).exists():
                raise UserError(
                    f"{path} has no {SUFFIX}, so it is not ours to overwrite. Move it, or choose another --out."
                )
        return path, name

    def add(self, name: str, video: Path, rows: Features, record: Record, keep: bool) -> None:
        """Stores a video's features. Unless they are to be kept, those of one that it has replaced make way."""
        with self._locked():
            if not self.records:
                # Another process may have begun the library, with other settings.
                self._read_all()
            while True:
                for former in () if keep else list(self._by_video[video]):
                    if self.records[former].video_sha256 != record.video_sha256 and self.records[former].was_replaced():
                        self.set_aside(former)
                path, own_name = self.target(name, video, record.video_sha256)
                if not self._look_again(path):
                    break
            if path.exists() and path != self.own_file(video, record.video_sha256):
                if read_verified(path):
                    path = unused_path(path)
                else:
                    self.set_aside(path)
            self._write(path, rows, record.at(video, own_name))

    def set_aside(self, path: Path) -> bool:
        """Moves features out of the library, and returns whether it did: another process may have changed them."""
        with self._locked(), file_errors(path, "set these features aside"):
            if self._look_again(path):
                return False
            aside = unused_path(self._out / SET_ASIDE / path.relative_to(self._out))
            aside.parent.mkdir(parents=True, exist_ok=True)
            for source, target in ((path, aside), (record_path(path), record_path(aside))):
                if source.exists():
                    source.replace(target)
            if record := self.records.get(path):
                self._aside[record.video_sha256].append(aside)
            self._note(path, None)
        return True

    def set_aside_doubles(self) -> list[str]:
        """Leaves one file for each video that has several, and returns the names of those videos."""
        doubled = []
        for video in [video for video, paths in self._by_video.items() if len(paths) > 1]:
            with self._locked():
                for path in list(self._by_video[video]):
                    self._look_again(path)
                # A whole file stays rather than a damaged one, and `a.npy` rather than `a-2.npy`.
                paths = sorted(self._by_video[video], key=lambda path: (not read_verified(path), len(str(path)), path))
                firsts: dict[str, Path] = {}
                for path in paths:
                    record = self.records[path]
                    if firsts.setdefault(record.video_sha256, path) != path and self.set_aside(path):
                        doubled.append(record.video)
        return doubled

    def set_aside_damaged(self) -> list[Path]:
        """Reads the library again, and takes out the features that are missing or whose record cannot be read."""
        return [path for path in self._read_all() if self.set_aside(path)]

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with file_errors(self._out, "write the features", "Choose another --out."):
            self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    def _read_all(self) -> list[Path]:
        records, damaged = read_records(self._out)
        for path in list(self.records | records):
            self._note(path, records.get(path))
        return damaged

    def _look_again(self, path: Path) -> bool:
        """Returns whether another process has changed this file, and takes note of what it did."""
        try:
            record = read_record(path) if path.exists() else None
        except (MachineError, NewerFormatError):
            raise
        except UserError:
            record = None
        is_changed = record != self.records.get(path)
        self._note(path, record)
        return is_changed

    def _write(self, path: Path, rows: Features, record: Record) -> None:
        write_recorded(path, rows, record)
        self._note(path, record)

    def _fits(self, record: Record) -> bool:
        return not (self._origin and record.has_pictures) or record.origin.agrees_with(self._origin)

    def _note(self, path: Path, record: Record | None) -> None:
        if record == self.records.get(path):
            return
        if record and not self._fits(record):
            raise OtherOriginError(
                f"{path} was made by {record.origin}, and these would be by {self._origin}. "
                "Choose another --out, or leave out --encoder, --rate and --exact."
            )
        if former := self.records.pop(path, None):
            self._by_content[former.video_sha256].remove(path)
            self._by_video[former.path].remove(path)
            self._names[former.video] -= 1
        if record:
            self.records[path] = record
            self._by_content[record.video_sha256].append(path)
            self._by_video[record.path].append(path)
            self._names[record.video] += 1


class OtherOriginError(UserError):
    """The library was made with other settings, so no video can be added."""


def _is_listed(name: str) -> bool:
    return not name.startswith(".") and not is_in_system_folder(name)


def _stem(name: str) -> str:
    """Sound keeps its extension, so that it never takes the name of the video that it was recorded with."""
    return name if is_named_as_sound(name) else str(Path(name).with_suffix(""))
