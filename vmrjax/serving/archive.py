"""The library that is served. It is indexed in the background if need be, and follows its folder as that changes."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from vmrjax._support.errors import Stopped, UserError, file_errors, first_line
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.features.folder import SET_ASIDE
from vmrjax.data.features.listing import list_videos, read_records, recorded_files
from vmrjax.data.features.records import record_path
from vmrjax.data.library import Library
from vmrjax.data.transcripts import Transcripts
from vmrjax.data.video_ids import NameIndex
from vmrjax.serving.media import speech_of
from vmrjax.video.encoders.extract import extract
from vmrjax.video.encoders.outcome import Progress

# Where the library of a folder of videos goes, within that folder.
OWN_FOLDER = "vmrjax-library"
# The folder is looked at no more often than this, and for no more than this share of the time.
_LEAST_SECONDS_BETWEEN_LOOKS, _SHARE_OF_TIME = 1.0, 0.05
_SECONDS_TO_STOP = 10

_log = logging.getLogger(__name__)


def id_of(video: EncodedVideo) -> str:
    """Returns a video's name in addresses, which no path can be spelled with."""
    return hashlib.sha256((video.record.video_sha256 if video.record else video.name).encode()).hexdigest()[:16]


def about(video: EncodedVideo) -> dict[str, Any]:
    """Returns what the page knows of a video."""
    known = {"id": id_of(video), "name": video.name, "duration": video.duration}
    return known | {"status": video.status(), "streams": list(video.streams)}


class Shelf:
    """One version of the library, with its videos by id and by their content's SHA-256."""

    def __init__(self, library: Library, folder: Path) -> None:
        self.library, self._folder = library, folder
        self.by_id = {id_of(video): video for video in library.videos}
        self.by_digest = {video.record.video_sha256: video for video in library.videos if video.record}

    def video(self, id: object) -> EncodedVideo:
        if not (video := self.by_id.get(str(id))):
            raise HTTPException(404, "That video is not in the library.")
        return video

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """`streams` counts the videos that have each. `words` changes with any transcript."""
        videos = self.library.videos
        streams = collections.Counter(name for video in videos for name in video.streams)
        words = hashlib.sha256("".join(speech.digest for speech in map(speech_of, videos) if speech).encode())
        return {"videos": len(videos), "hours": self.library.hours, "streams": streams, "words": words.hexdigest()}

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """By name, with those of copies, and of videos that `extract` has set aside."""
        folders = (folder for folder in (self._folder / SET_ASIDE, self._folder) if folder.is_dir())
        return {record.video: record.video_sha256 for one in folders for record in read_records(one)[0].values()}

    @functools.cached_property
    def digests_loosely(self) -> NameIndex[str]:
        return NameIndex(self.digests.items())


@dataclasses.dataclass
class Indexing:
    is_running: bool = False
    progress: Progress | None = None
    # The reason for each video or file of subtitles that could not be read.
    failed: list[str] = dataclasses.field(default_factory=list)
    # The files of sound alone that have no subtitles, and so are not in the library.
    without_words: list[str] = dataclasses.field(default_factory=list)
    error: str = ""


class Archive:
    def __init__(
        self, place: Path, out: Path | None, open_library: Callable[[Path], Library], **extraction: Any
    ) -> None:
        """`place` is a library, or videos, whose library goes to `out`. `extraction` is for `extract`."""
        place = place.resolve()
        with file_errors(place, "open the folder"):
            if place.is_file():
                raise UserError(
                    f"{place}: this is a file. Name a folder of videos, or one that `vmrjax extract` wrote."
                )
            own = out.resolve() if out else place / OWN_FOLDER
            recorded = [path.relative_to(place).parts for path in recorded_files(place)]
        is_library = not out and any(OWN_FOLDER not in parts for parts in recorded)
        inner = {parts[: parts.index(OWN_FOLDER)] for parts in recorded if OWN_FOLDER in parts and not is_library}
        # Those of folders within this one that were served before, by what their videos' names begin with here.
        self.inner_libraries = {"/".join(parts) + "/": place.joinpath(*parts, OWN_FOLDER) for parts in inner if parts}
        if not is_library:
            list_videos(place, with_sound=True)
        elif flags := [f"--{name}" for name in ("transcribe", "language", "whisper") if extraction.get(name)]:
            raise UserError(
                f"{place} is a library, and serve only reads those. Give {' and '.join(flags)} to "
                f"`vmrjax extract --videos=DIR --out={place}`. The page follows what that does."
            )
        self.name, self.folder = place.name, place if is_library else own
        self._videos, self._open_library = None if is_library else place, open_library
        self._extraction: dict[str, Any] = extraction
        self.indexing, self.error = Indexing(is_running=not is_library), ""
        self.shelf = Shelf(Library(()), self.folder)
        self._stamps: object = None
        self._stopping, self._looking = threading.Event(), threading.Lock()
        self._look()

    def digest_named(self, name: str) -> str:
        """Returns the SHA-256 of the video that a table calls so, or '' if there is none or a doubt."""
        shelf = self.shelf
        # While videos are still coming, one of them may have the very name.
        if name in shelf.digests or self.indexing.is_running:
            return shelf.digests.get(name, "")
        return found.pop() if len(found := set(shelf.digests_loosely.find(name))) == 1 else ""

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        jobs = [self._follow, *([self._index] if self._videos else [])]
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            for thread in threads:
                thread.join(_SECONDS_TO_STOP)

    def _index(self) -> None:
        def note(progress: Progress) -> None:
            if self._stopping.is_set():
                raise Stopped(signal.SIGTERM)
            self.indexing.progress = progress

        assert self._videos is not None
        try:
            with contextlib.suppress(Stopped):
                done = extract(self._videos, self.folder, progress=note, **self._extraction)
                self.indexing.failed = list(done.failed.values())
                self.indexing.without_words = list(map(str, done.without_words))
                self._look()
        except Exception as error:
            self.indexing.error = str(error) if isinstance(error, UserError) else first_line(error)
            _log.warning("%s", self.indexing.error)
        finally:
            self.indexing.is_running = False

    def _follow(self) -> None:
        spent = 0.0
        while not self._stopping.wait(max(_LEAST_SECONDS_BETWEEN_LOOKS, spent / _SHARE_OF_TIME)):
            started = time.thread_time()
            try:
                self._look()
            except UserError as error:
                # What was open goes on being searched.
                self.error = str(error)
            spent = time.thread_time() - started

    def _look(self) -> None:
        """Opens the library again if any of its records or transcripts has changed."""
        with self._looking, file_errors(self.folder, "open the library"):
            paths = recorded_files(self.folder) if self.folder.exists() else []
            times = [os.lstat(record_path(path)).st_mtime_ns for path in paths]
            stamps = paths, times, Transcripts(self.folder).version
            if stamps != self._stamps:
                self.shelf = Shelf(self._open_library(self.folder) if paths else Library(()), self.folder)
            self._stamps, self.error = stamps, ""
