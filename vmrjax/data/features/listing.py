"""Lists the videos in a folder, and the features that `extract` wrote into one."""

import collections
import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from vmrjax._support.errors import MachineError, NewerFormatError, UserError, file_errors, first_few
from vmrjax.data.features.records import SUFFIX, Record, read_record
from vmrjax.data.features.selection import Selection
from vmrjax.data.video_ids import has_video_extension

SOUND_SUFFIXES = (
    *(".aac", ".aif", ".aiff", ".flac", ".m4a", ".m4b", ".mka"),
    *(".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma"),
)
SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# That of a file of features without rows.
_EMPTY_BYTES = 128

_log = logging.getLogger(__name__)


class Listing:
    """What is in a folder and its subfolders, in order, or the one file that `place` is.

    Hidden files are left out, since macOS leaves a `._NAME` beside each copy.
    """

    def __init__(self, place: Path, selection: Selection | None = None) -> None:
        self._place, self._selection = place, selection or Selection()
        self.files: list[str] = []
        self.passed_over: list[Path] = []
        self.unreadable: list[Path] = []
        if place.is_dir():
            self._walk(place, frozenset())
        else:
            place.stat()

    def videos(self, with_sound: bool = False) -> dict[str, Path]:
        """Returns the videos by their names within the folder, and raises if there is none."""
        if not self._place.is_dir():
            return {self._place.name: self._place}
        files = (file for file in self.files if has_video_extension(file) or (with_sound and is_named_as_sound(file)))
        if found := {self.name_of(Path(file)): Path(file) for file in files}:
            return found
        only_others = f", only other files ({self.other_kinds()})" if self.other_kinds() else ""
        skipped = first_few(list(map(self.name_of, self.passed_over + self.unreadable)))
        raise UserError(
            f"{self._place}: no videos there{only_others}. Their names end in .mp4, .mov, .mkv, .webm, .avi or the "
            f"like.{f' These were passed over: {skipped}.' if skipped else ''}"
        )

    def other_kinds(self, *known: str) -> str:
        """Counts the files that are neither videos nor features, and end in none of those suffixes."""
        known += (".npy", SUFFIX)
        others = (file for file in self.files if not has_video_extension(file) and not file.lower().endswith(known))
        kinds = collections.Counter(Path(file).suffix.lower() or "without an extension" for file in others)
        return first_few([f"{count:,} {kind}" for kind, count in kinds.most_common()], 20)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self._place).as_posix()

    def _walk(self, folder: Path, above: frozenset[Path]) -> None:
        above |= {folder.resolve()}
        with os.scandir(folder) as entries:
            shown = sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)
        for entry in shown:
            # An entry knows its kind without asking the disk, but fails on a loop of links.
            is_folder = (Path(entry) if entry.is_symlink() else entry).is_dir()
            if (is_folder or self._selection.exclude) and self._selection.passes_over(Path(entry)):
                self.passed_over.append(Path(entry))
            elif not is_folder:
                self.files.append(entry.path)
            elif not os.access(path := Path(entry), os.R_OK | os.X_OK):
                self.unreadable.append(path)
            elif path.resolve() not in above:
                self._walk(path, above)


def is_named_as_sound(name: str) -> bool:
    return name.lower().endswith(SOUND_SUFFIXES)


def is_of_sound(features: Path) -> bool:
    """Returns whether this is the empty file that stands for a file of sound alone."""
    with contextlib.suppress(OSError, UserError):
        record = read_record(features) if features.stat().st_size <= _EMPTY_BYTES else None
        return bool(record and not record.has_pictures)
    return False


def list_videos(place: Path, with_sound: bool = False) -> dict[str, Path]:
    with file_errors(place, "open the videos"):
        listing = Listing(place)
    for folder in listing.unreadable:
        _log.warning("%s may not be read, so whatever is in it is left out", folder)
    return listing.videos(with_sound)


def recorded_files(folder: Path) -> list[Path]:
    files = dict.fromkeys(_library_files(Listing(folder)))
    return [Path(name) for name in files if name.endswith(".npy") and name.removesuffix(".npy") + SUFFIX in files]


def read_records(folder: Path) -> tuple[dict[Path, Record], list[Path]]:
    """Returns each file's record, and the files that are missing or whose records are damaged."""
    with file_errors(folder, "open the features"):
        listing = Listing(folder)
    if listing.unreadable:
        raise MachineError(f"{listing.unreadable[0]} may not be read. Allow it, or move it out of the library.")
    records, damaged, files = {}, [], dict.fromkeys(_library_files(listing))
    for name in (file.removesuffix(SUFFIX) + ".npy" for file in files if file.endswith(SUFFIX)):
        try:
            if name not in files:
                damaged.append(Path(name))
            elif record := read_record(Path(name)):
                records[Path(name)] = record
        except (MachineError, NewerFormatError):
            raise
        except UserError:
            damaged.append(Path(name))
    return records, damaged


def _library_files(listing: Listing) -> Iterator[str]:
    """Yields a library's files. A folder such as `#snapshot` counts only if it was made for videos of that name.

    Libraries from before format 4 can have those. Any other is the NAS's own, and holds copies of the library.
    """
    yield from listing.files
    for folder in listing.passed_over:
        record = None
        with contextlib.suppress(OSError, UserError):
            if first := next(folder.rglob(f"[!.]*{SUFFIX}"), None):
                record = read_record(Path(str(first).removesuffix(SUFFIX) + ".npy"))
        if record and record.video.startswith(f"{listing.name_of(folder)}/"):
            yield from map(str, sorted(folder.rglob("[!.]*")))
