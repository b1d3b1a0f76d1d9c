"""Takes out of a library what has left its folder, was replaced, is passed over or is damaged."""

import collections
import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from vmrjax._support.errors import first_few
from vmrjax.data.features.folder import SET_ASIDE, LibraryFolder
from vmrjax.data.features.records import Content, Record
from vmrjax.data.features.selection import Selection, is_in_system_folder

_GONE, _REPLACED, _PASSED_OVER = "are no longer there", "were replaced by others of the same name", "are passed over"

_log = logging.getLogger(__name__)


def leaving(
    records: Mapping[Path, Record],
    place: Path,
    contents: Mapping[Path, Content],
    selection: Selection,
    prune: bool,
    sound_tracks: Collection[Path],
) -> dict[Path, str]:
    """Returns the features that are to leave the library, each with the reason. `contents` is what is there now."""
    digests = {video: content.digest for video, content in contents.items()}
    fates = _mistaken(records, contents) if selection.keep and not prune else _missing(records, place, digests, prune)
    return fates | {
        path: _PASSED_OVER
        for path, record in records.items()
        if record.path in sound_tracks or _is_passed_over(record, place, selection)
    }


def _is_passed_over(record: Record, place: Path, selection: Selection) -> bool:
    below = [path for path in (record.path, *record.path.parents) if path != place and path.is_relative_to(place)]
    return is_in_system_folder(record.video) or any(map(selection.passes_over, below))


def _mistaken(records: Mapping[Path, Record], contents: Mapping[Path, Content]) -> dict[Path, str]:
    """Returns the features whose record has the stamp of the file that is there now, but the hash of another."""
    return {
        path: _REPLACED
        for path, record in records.items()
        if (now := contents.get(record.path)) and now.stamp == record.video_stamp and now.digest != record.video_sha256
    }


def _missing(records: Mapping[Path, Record], place: Path, digests: Mapping[Path, str], prune: bool) -> dict[Path, str]:
    """Returns the features of videos that have left the folder or were replaced, each with which of the two."""
    missing, unmounted, present = {}, [], set(digests.values())
    for path, record in records.items():
        has_moved = record.video_sha256 in present
        if digests.get(record.path, record.video_sha256) != record.video_sha256:
            missing[path] = _REPLACED
        elif record.path in digests or not (has_moved or record.path.is_relative_to(place)) or not record.is_missing():
            continue
        elif has_moved or prune or not record.may_be_unmounted():
            missing[path] = _GONE
        else:
            unmounted.append(record.video)
    if unmounted:
        _log.warning(
            "The folders of these videos are empty or missing, as if a card were not mounted, so they stay in the "
            "library. If they were deleted, --prune takes them out: %s",
            first_few(unmounted),
        )
    return missing


def set_aside(library: LibraryFolder, fates: Mapping[Path, str], out: Path) -> list[str]:
    """Returns the names that the library no longer has."""
    names = collections.defaultdict(list)
    for path, fate in fates.items():
        name = library.records[path].video
        if library.set_aside(path):
            names[fate].append(name)
    for fate, own in names.items():
        advice = "" if fate == _PASSED_OVER else " (--keep leaves them in the library)"
        _log.warning(
            "These videos %s, so their features are set aside in %s%s: %s",
            fate,
            out / SET_ASIDE,
            advice,
            first_few(own),
        )
    return names[_GONE] + names[_PASSED_OVER]


def tidy(library: LibraryFolder, out: Path) -> None:
    if damaged := library.set_aside_damaged():
        _log.warning(
            "These are damaged, and are set aside in %s. Extract the folders of their videos again: %s",
            *(out / SET_ASIDE, first_few(list(map(str, damaged)))),
        )
    if doubled := library.set_aside_doubles():
        _log.info("These videos were in the library twice, and now are once: %s", first_few(doubled))
