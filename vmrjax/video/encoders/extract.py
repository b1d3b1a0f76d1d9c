"""`extract`: a folder of videos becomes a library, which is a folder of features with the same layout.

What needs the extra `video` is imported late, so that the plain install can name `vmrjax.extract`.
"""

import contextlib
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vmrjax._support.errors import UserError, file_errors, first_few
from vmrjax._support.extras import require
from vmrjax._support.files import making_folder
from vmrjax._support.progress import track
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.folder import LibraryFolder
from vmrjax.data.features.listing import SOUND_SUFFIXES, SUBTITLE_SUFFIXES, Listing, read_records
from vmrjax.data.features.records import Content, content_of, read_verified
from vmrjax.data.features.selection import Selection, matches
from vmrjax.video.encoders.files import check_takes_pictures
from vmrjax.video.encoders.outcome import Extraction, Progress, noting_failure
from vmrjax.video.encoders.upkeep import leaving, set_aside, tidy
from vmrjax.video.index import Index

if TYPE_CHECKING:
    from vmrjax.video.encoders.encoding import Extractor
    from vmrjax.video.speech.sources import Neighbours

# `serve` keeps these in any library that lies among the videos, or wherever --labels says.
_LABEL_SUFFIXES = (".csv", ".sqlite", ".sqlite-journal")

_log = logging.getLogger(__name__)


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
    transcribe: bool | None = None,
    language: str | None = None,
    whisper: str | None = None,
    index: int = 0,
    count: int = 1,
    progress: Callable[[Progress], object] | None = None,
) -> Extraction:
    """Writes the features and the words of each video in a folder or its subfolders, or of one video, that `out` lacks.

    A setting that is None is the library's own, and for a new one SigLIP, at one frame a second, on key frames.
    With `exact`, every frame is encoded. `exclude` has names or patterns of files and folders to pass over.
    With `keep`, videos that have left the folder or were replaced stay in the library. With `prune` none of them does,
    nor those that seem to be on an unmounted card.
    With `transcribe`, the model `whisper` writes down what is said in videos that have no subtitles. `language` is
    that of the speech, or of the subtitles to take where there are several.
    Of `count` machines that share `out`, this is number `index`. `progress` is called as the work goes on.
    """
    require("video")
    from vmrjax.video.speech.keeping import Keeper, is_sound
    from vmrjax.video.speech.words import Words, with_speech_settings

    if not 0 <= index < count:
        raise UserError(f"--index={index}: with --count={count}, expected 0 to {count - 1}.")
    if keep and prune:
        raise UserError("--keep leaves missing videos in the library, and --prune takes them out. Give only one.")

    def is_ours(name: str) -> bool:
        return zlib.crc32(os.fsencode(Path(name).name)) % count == index

    place, out = Path(videos).expanduser().resolve(), Path(out).expanduser()
    selection = with_speech_settings(Selection.of(out).changed(exclude, keep=keep), transcribe, language, whisper)
    keep, words = selection.keep and not prune, Words(selection)
    done = Extraction([], [], {}, [], [], [])
    found, sound_tracks = _list(place, out, selection, words.neighbours, done, is_exclusion_new=exclude is not None)
    with contextlib.ExitStack() as stack:
        with file_errors(out, "write the features", "Choose another --out."):
            stack.enter_context(making_folder(out))
        # Podcasts need no encoder.
        extractor = None if all(map(is_sound, found.values())) else _extractor_for(out, encoder, rate, exact)
        library = LibraryFolder(out, extractor.origin if extractor else None, found)
        speech = Keeper(out, library, words, keep, done)
        selection.save(out)
        found = {name: video for name, video in found.items() if is_ours(name)}
        contents, sounds = {}, {}
        for name, video in track(list(found.items()), "Checking videos", "videos"):
            with speech.noting_failure(name, video):
                contents[video] = content_of(video)
                if is_sound(video):
                    sounds[name] = video
        library.follow_moves(place, {video: content.digest for video, content in contents.items()})
        ours = {path: record for path, record in library.records.items() if is_ours(record.video)}
        done.removed.extend(set_aside(library, leaving(ours, place, contents, selection, prune, sound_tracks), out))
        waiting: dict[Path, str] = {}

        def tell(encoding: Progress) -> None:
            if progress:
                progress(encoding._replace(videos_done=settled + encoding.videos_done, videos=len(found)))

        settled = 0
        for name, video in track(list(found.items()), "Checking features", "videos"):
            with speech.noting_failure(name, video):
                if content := contents.get(video):
                    if (
                        extractor
                        and name not in sounds
                        and not _reuse(library, extractor, name, video, content, keep, done)
                    ):
                        library.target(name, video, content.digest)
                        waiting[video] = name
                    else:
                        speech.take_subtitles(name, video, content)
            settled += video not in waiting
            tell(Progress(0, 0, 0, 0))
        speech.settle_sounds({name: (sound, contents[sound]) for name, sound in sounds.items()})
        for video, outcome in extractor.each(list(waiting), tell, library.features_of) if extractor else ():
            with noting_failure(done, waiting[video]):
                if isinstance(outcome, UserError):
                    raise outcome
                library.add(waiting[video], video, *outcome, keep)
                done.written.append(waiting[video])
                speech.take_subtitles(waiting[video], video, content_of(video))
        speech.transcribe(progress)
        tidy(library, out)
        speech.finish(len(found))
        Index(out, library.records, Encoders("", encoder).bank)
    return done


def _list(
    place: Path, out: Path, selection: Selection, neighbours: "Neighbours", done: Extraction, is_exclusion_new: bool
) -> tuple[dict[str, Path], set[Path]]:
    """Returns the videos by their names, and their separate sound tracks. It says what is left out."""
    with file_errors(place, "open the videos"):
        listing = Listing(place, selection)
    found = listing.videos(with_sound=True)
    if kinds := listing.other_kinds(*SOUND_SUFFIXES, *SUBTITLE_SUFFIXES, *_LABEL_SUFFIXES):
        _log.info("Files that are not named as videos are left out (%s). To try one, name it in --videos", kinds)
    taken = {str(one.place) for video in found.values() for one in neighbours.subtitles(video)}
    if strays := [file for file in listing.files if file.lower().endswith(SUBTITLE_SUFFIXES) and file not in taken]:
        names = first_few([listing.name_of(Path(file)) for file in strays])
        _log.warning("These subtitles are not read. For talk.mp4, name them talk.srt or talk.en.srt: %s", names)
    tracks = [name for name, file in found.items() if file != place and neighbours.is_sound_track(file)]
    if tracks:
        _log.info("These are taken for the sound of the videos of the same name, and left out: %s", first_few(tracks))
    sound_tracks = {found.pop(name) for name in tracks}
    if listing.passed_over:
        names = first_few(list(map(listing.name_of, listing.passed_over)), 10)
        _log.info("These are the system's own folders, or are excluded, and so are passed over: %s", names)
    for pattern in selection.exclude if is_exclusion_new else ():
        if not any(matches(path, pattern) for path in listing.passed_over):
            _log.warning("--exclude=%s matches nothing in %s. Give the flag once for each pattern", pattern, place)
    for folder in listing.unreadable:
        done.failed[listing.name_of(folder)] = f"{folder} may not be read. Allow it, or name it in --exclude."
    return found, sound_tracks


def _extractor_for(out: Path, encoder: str | None, rate: float | None, exact: bool | None) -> "Extractor":
    from vmrjax.video.encoders.encoding import Extractor

    made_by = next((record.origin for record in read_records(out)[0].values() if record.has_pictures), None)
    encoders = Encoders(DataSettings.encoder, encoder)
    check_takes_pictures(encoders.name_for(made_by))
    own_rate, is_exact = (made_by.rate, made_by.is_exact) if made_by else (DataSettings.frames_per_second, False)
    return Extractor(
        encoders.of(made_by, may_download=True),
        own_rate if rate is None else rate,
        is_exact if exact is None else exact,
    )


def _reuse(
    library: LibraryFolder,
    extractor: "Extractor",
    name: str,
    video: Path,
    content: Content,
    keep: bool,
    done: Extraction,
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
