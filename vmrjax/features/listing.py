"""Lists the videos in a folder, and the features that `extract` wrote into one."""

import collections
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from vmrjax.features.records import SUFFIX, Record, read_record
from vmrjax.support.errors import MachineError, NewerFormatError, UserError, file_errors, first_few
from vmrjax.video.ids import has_video_extension

_log = logging.getLogger(__name__)


def list_videos(place: Path, *, names_the_rest: bool = False) -> dict[str, Path]:
    """Returns the videos in a folder and its subfolders by their names within it, or the one video that `place` is."""
    with file_errors(place, "open the videos"):
        if not place.is_dir():
            place.stat()
            return {place.name: place}
        files = list(map(Path, _walk(place)))
    found = {path.relative_to(place).as_posix(): path for path in files if has_video_extension(path.name)}
    others = (path for path in files if not has_video_extension(path.name) and not path.name.endswith((".npy", SUFFIX)))
    kinds = collections.Counter(path.suffix.lower() or "without an extension" for path in others)
    rest = first_few([f"{count:,} {kind}" for kind, count in kinds.most_common()], 20)
    if not found:
        only_others = f", only other files ({rest})" if rest else ""
        raise UserError(
            f"{place}: no videos there{only_others}. Their names end in .mp4, .mov, .mkv, .webm, .avi or the like."
        )
    if rest and names_the_rest:
        _log.info("Files that are not named as videos are left out (%s). To try one, name it in --videos", rest)
    return found


def recorded_files(folder: Path) -> list[Path]:
    files = dict.fromkeys(_walk(folder))
    return [Path(name) for name in files if name.endswith(".npy") and name.removesuffix(".npy") + SUFFIX in files]


def read_records(folder: Path) -> tuple[dict[Path, Record], list[Path]]:
    """Returns each file's record, and the files whose records are damaged."""
    records, damaged = {}, []
    with file_errors(folder, "open the features"):
        paths = recorded_files(folder)
    for path in paths:
        try:
            if record := read_record(path):
                records[path] = record
        except (MachineError, NewerFormatError):
            raise
        except UserError:
            damaged.append(path)
    return records, damaged


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yields the files in order. Hidden ones are left out, since macOS leaves a `._NAME` beside each copy."""
    above |= {folder.resolve()}
    with os.scandir(folder) as entries:
        shown = sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)
    for entry in shown:
        # An entry knows its kind without asking the disk, but fails on a loop of links.
        if not (Path(entry) if entry.is_symlink() else entry).is_dir():
            yield entry.path
        elif not os.access(path := Path(entry), os.R_OK | os.X_OK):
            _log.warning("%s may not be read, so whatever is in it is left out", path)
        elif path.resolve() not in above:
            yield from _walk(path, above)
