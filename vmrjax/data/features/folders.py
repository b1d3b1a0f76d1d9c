"""`extract`: a folder of videos becomes a folder of features with the same layout."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vmrjax.data.features.extractor import DEFAULT_RATE, Extractor, content_digest
from vmrjax.data.features.records import SUFFIX, Origin, Record, read_record, read_whole, record_path, write_recorded
from vmrjax.data.video_ids import has_video_extension
from vmrjax.errors import NewerFormatError, UserError, file_errors, first_few
from vmrjax.progress import track

_SET_ASIDE = ".removed"

_log = logging.getLogger(__name__)


class Extraction(NamedTuple):
    """Videos by their names within the folder."""

    written: list[str]
    # Those that were done before.
    skipped: list[str]
    # Each with the reason.
    failed: dict[str, str]
    # Those that have left the folder. Their features are moved to `.removed`.
    removed: list[str]


def extract(
    videos: str | os.PathLike[str], out: str | os.PathLike[str], *, encoder: str = "siglip", rate: float = DEFAULT_RATE
) -> Extraction:
    """Writes the features of each video in a folder or its subfolders, or of one video, that `out` lacks."""
    from vmrjax.video.encoder import Encoder

    place, out = Path(videos).expanduser().resolve(), Path(out).expanduser()
    found = list_videos(place)
    with file_errors(out, "write the features", "Choose another --out."):
        out.mkdir(parents=True, exist_ok=True)
    extractor, folder = Extractor(Encoder(encoder, may_download=True), rate), place if place.is_dir() else place.parent
    before = _records(out, extractor.origin)
    removed = _set_aside(out, before, folder, found) if place.is_dir() else []
    targets = _targets(out, found, before)
    done = Extraction([], [], {}, removed)
    for name, video in track(list(found.items()), "Checking features", "videos"):
        try:
            if _is_done(targets[name], video, folder):
                done.skipped.append(name)
        except UserError as error:
            done.failed[name] = str(error)
    waiting = {found[name]: name for name in sorted(found.keys() - {*done.skipped, *done.failed})}
    for video, outcome in extractor.each(list(waiting)):
        name = waiting[video]
        if isinstance(outcome, UserError):
            done.failed[name] = str(outcome)
            _log.warning("%s", outcome)
        else:
            write_recorded(targets[name], outcome[0], dataclasses.replace(outcome[1], folder=str(folder), video=name))
            done.written.append(name)
    return done


def list_videos(place: Path) -> dict[str, Path]:
    with file_errors(place, "open the videos"):
        if not place.is_dir():
            place.stat()
            return {place.name: place}
        found = {path.relative_to(place).as_posix(): path for path in walk(place) if has_video_extension(path.name)}
    if not found:
        raise UserError(f"{place}: no videos there. Their names end in .mp4, .mov, .mkv, .webm, .avi or the like.")
    return found


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Files, in order, but no hidden ones: macOS leaves a `._NAME` beside each copy."""
    above |= {folder.resolve()}
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above and os.access(path, os.R_OK):
            yield from walk(path, above)


def recorded_files(folder: Path) -> list[Path]:
    files = set(walk(folder))
    return sorted(path for path in files if path.suffix == ".npy" and record_path(path) in files)


def _records(out: Path, origin: Origin) -> dict[Path, Record]:
    records: dict[Path, Record] = {}
    for path in recorded_files(out):
        try:
            record = read_record(path)
        except NewerFormatError:
            raise
        except UserError:
            continue
        if record and not record.origin.agrees_with(origin):
            raise UserError(
                f"{path} was made by {record.origin}, and these would be by {origin}. "
                "Choose another --out, or pass that --encoder and --rate."
            )
        records |= {path: record} if record else {}
    return records


def _set_aside(out: Path, records: dict[Path, Record], folder: Path, videos: dict[str, Path]) -> list[str]:
    gone = [path for path, record in records.items() if record.folder == str(folder) and record.video not in videos]
    for path in gone:
        aside = out / _SET_ASIDE / path.relative_to(out)
        with file_errors(path, "set these features aside"):
            aside.parent.mkdir(parents=True, exist_ok=True)
            path.replace(aside)
            record_path(path).replace(record_path(aside))
    names = [records.pop(path).video for path in gone]
    if names:
        _log.info("No longer among the videos, so moved to %s: %s", out / _SET_ASIDE, first_few(names))
    return names


def _targets(out: Path, videos: dict[str, Path], before: dict[Path, Record]) -> dict[str, Path]:
    """`a.mp4` gives `a.npy`, or `a.mp4.npy` if there is an `a.mov` too. What has a file keeps it."""
    kept = {record.video: path for path, record in before.items()}
    stems = collections.Counter(str(Path(name).with_suffix("")).lower() for name in {*videos, *kept})

    def target(name: str) -> Path:
        stem = str(Path(name).with_suffix(""))
        return out / f"{stem if stems[stem.lower()] == 1 else name}.npy"

    return {name: kept.get(name) or target(name) for name in videos}


def _is_done(target: Path, video: Path, folder: Path) -> bool:
    if target.exists() and not record_path(target).exists():
        raise UserError(f"{target} has no {SUFFIX}, so it is not ours to overwrite. Move it, or choose another --out.")
    if not (whole := read_whole(target)):
        return False
    rows, record = whole
    is_same, other = record.video_sha256 == content_digest(video), Path(record.folder, record.video)
    if record.folder != str(folder):
        if not is_same and other.exists():
            raise UserError(f"{target} holds the features of {other}. Rename {video}, or choose another --out.")
        if is_same:
            with contextlib.suppress(UserError):
                write_recorded(target, rows, dataclasses.replace(record, folder=str(folder)))
    return is_same
