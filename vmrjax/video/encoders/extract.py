"""`extract`: a folder of videos becomes a library, which is a folder of features with the same layout."""

import collections
import contextlib
import errno
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError, file_errors, first_few
from vmrjax._support.extras import require
from vmrjax._support.files import making_folder
from vmrjax._support.progress import track
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoders import Encoders, Encoders
from vmrjax.data.features.folder import SET_ASIDE, LibraryFolder, OtherOriginError
from vmrjax.data.features.listing import Listing, read_records
from vmrjax.data.features.records import Content, Record, content_of, read_verified
from vmrjax.data.features.selection import Selection, is_in_system_folder, matches
from vmrjax.video.encoders.encoding import Extractor, Progress
from vmrjax.video.encoders.files import check_takes_pictures
from vmrjax.video.index import Index

_DISK_TAKES_NOTHING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_GONE, _REPLACED, _PASSED_OVER = "are no longer there", "were replaced by others of the same name", "are passed over"

_log = logging.getLogger(__name__)


class Extraction(NamedTuple):
    """What `extract` did with each video, by its name within the folder."""

    written: list[str]
    # Those that were done before.
    skipped: list[str]
    # Those that could not be encoded, and folders that could not be read, each with the reason.
    failed: dict[str, str]
    # Those that have left the folder, or are now passed over. Their features are moved to `.removed`.
    removed: list[str]


def extract(
    videos: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    encoder: str | None = None,
    rate: float | None = None,
    exact: bool | None = None,
    exclude: str | Sequence[str] | None = None,
    keep: bool | None = None,
    prune: bool = False,
    index: int = 0,
    count: int = 1,
    progress: Callable[[Progress], object] | None = None,
) -> Extraction:
    """Writes the features of each video in a folder or its subfolders, or of one video, that `out` lacks.

    A setting that is None is the library's own, and for a new one SigLIP, at one frame a second, on key frames.
    With `exact`, every frame is encoded. `exclude` has names or patterns of files and folders to pass over.
    With `keep`, videos that have left the folder or were replaced stay in the library. With `prune` none of them does,
    nor those that seem to be on an unmounted card.
    Of `count` machines that share `out`, this is number `index`. `progress` is called as the work goes on.
    """
    require("video")
    if not 0 <= index < count:
        raise UserError(f"--index={index}: with --count={count}, expected 0 to {count - 1}.")
    if keep and prune:
        raise UserError("--keep leaves missing videos in the library, and --prune takes them out. Give only one.")

    def is_ours(name: str) -> bool:
        return zlib.crc32(os.fsencode(Path(name).name)) % count == index

    place, out = Path(videos).expanduser().resolve(), Path(out).expanduser()
    selection = Selection.of(out).changed(exclude, keep)
    keep = selection.keep and not prune
    done = Extraction([], [], {}, [])
    found = _list(place, selection, done, is_exclusion_new=exclude is not None)
    with contextlib.ExitStack() as stack:
        with file_errors(out, "write the features", "Choose another --out."):
            stack.enter_context(making_folder(out))
        extractor = _extractor_for(out, encoder, rate, exact)
        library = LibraryFolder(out, extractor.origin, found)
        selection.save(out)
        found = {name: video for name, video in found.items() if is_ours(name)}
        contents = {}
        for name, video in track(list(found.items()), "Checking videos", "videos"):
            with _noting_failure(done, name):
                contents[video] = content_of(video)
        digests = {video: content.digest for video, content in contents.items()}
        library.follow_moves(place, digests)
        ours = {path: record for path, record in library.records.items() if is_ours(record.video)}
        leaving = _mistaken(ours, contents) if keep else _missing(ours, place, digests, prune)
        leaving |= {path: _PASSED_OVER for path, record in ours.items() if _is_passed_over(record, place, selection)}
        done.removed.extend(_set_aside(library, leaving, out))
        waiting: dict[Path, str] = {}

        def tell(encoding: Progress) -> None:
            if progress:
                progress(encoding._replace(videos_done=settled + encoding.videos_done, videos=len(found)))

        settled = 0
        for name, video in track(list(found.items()), "Checking features", "videos"):
            with _noting_failure(done, name):
                if video in contents and not _reuse(library, extractor, name, video, contents[video], keep, done):
                    library.target(name, video, digests[video])
                    waiting[video] = name
            settled += video not in waiting
            tell(Progress(0, 0, 0, 0))
        for video, outcome in extractor.each(list(waiting), tell, library.features_of):
            with _noting_failure(done, waiting[video]):
                if isinstance(outcome, UserError):
                    raise outcome
                library.add(waiting[video], video, *outcome, keep)
                done.written.append(waiting[video])
        _tidy(library, out)
        Index(out, library.records, Encoders("", encoder).bank)
    return done


def _list(place: Path, selection: Selection, done: Extraction, is_exclusion_new: bool) -> dict[str, Path]:
    """Returns the videos by their names, and says what is left out."""
    with file_errors(place, "open the videos"):
        listing = Listing(place, selection)
    found = listing.videos()
    if kinds := listing.other_kinds():
        _log.info("Files that are not named as videos are left out (%s). To try one, name it in --videos", kinds)
    if listing.passed_over:
        names = first_few(list(map(listing.name_of, listing.passed_over)), 10)
        _log.info("These are the system's own folders, or are excluded, and so are passed over: %s", names)
    for pattern in selection.exclude if is_exclusion_new else ():
        if not any(matches(path, pattern) for path in listing.passed_over):
            _log.warning("--exclude=%s matches nothing in %s. Give the flag once for each pattern", pattern, place)
    for folder in listing.unreadable:
        done.failed[listing.name_of(folder)] = f"{folder} may not be read. Allow it, or name it in --exclude."
    return found


def _extractor_for(out: Path, encoder: str | None, rate: float | None, exact: bool | None) -> Extractor:
    made_by = next((record.origin for record in read_records(out)[0].values()), None)
    encoders = Encoders(DataSettings.encoder, encoder)
    check_takes_pictures(encoders.name_for(made_by))
    own_rate, is_exact = (made_by.rate, made_by.is_exact) if made_by else (DataSettings.frames_per_second, False)
    return Extractor(
        encoders.of(made_by, may_download=True),
        own_rate if rate is None else rate,
        is_exact if exact is None else exact,
    )


def _reuse(
    library: LibraryFolder, extractor: Extractor, name: str, video: Path, content: Content, keep: bool, done: Extraction
) -> bool:
    """Returns whether the library has the video's features, or could take them from another of its files."""
    own = library.own_file(video, content.digest)
    if own and (whole := read_verified(own)) and extractor.are_of(video, *whole):
        done.skipped.append(name)
        return True
    for rows, record in library.features_of(content.digest):
        if extractor.are_of(video, rows, record):
            library.add(name, video, rows, record.of(content), keep)
            done.written.append(name)
            return True
    return False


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


def _set_aside(library: LibraryFolder, fates: Mapping[Path, str], out: Path) -> list[str]:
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


def _tidy(library: LibraryFolder, out: Path) -> None:
    if damaged := library.set_aside_damaged():
        _log.warning(
            "These are damaged, and are set aside in %s. Extract the folders of their videos again: %s",
            *(out / SET_ASIDE, first_few(list(map(str, damaged)))),
        )
    if doubled := library.set_aside_doubles():
        _log.info("These videos were in the library twice, and now are once: %s", first_few(doubled))


@contextlib.contextmanager
def _noting_failure(done: Extraction, name: str) -> Iterator[None]:
    """Records one video's failure and lets the others go on, unless the library can take none of them."""
    try:
        yield
    except UserError as error:
        if isinstance(error, OtherOriginError) or getattr(error.__cause__, "errno", None) in _DISK_TAKES_NOTHING:
            raise
        done.failed[name] = str(error)
        _log.warning("%s", error)
