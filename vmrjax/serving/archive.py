"""The library that is served. It is indexed in the background if need be, and follows its folder as that changes."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from vmrjax.data.encoded import EncodedVideo
from vmrjax.encoders.encoding import Progress
from vmrjax.encoders.extract import UNNAMED_ENCODER, extract
from vmrjax.features.listing import list_videos, recorded_files
from vmrjax.features.records import record_path
from vmrjax.search.library import Library
from vmrjax.support.errors import Stopped, UserError, file_errors, first_line
from vmrjax.video.ids import NameIndex

# Where the library of a folder of videos goes, within that folder.
OWN_FOLDER = "vmrjax-library"
# The folder is looked at no more often than this, and for no more than this share of the time.
_LEAST_SECONDS_BETWEEN_LOOKS, _SHARE_OF_TIME = 1.0, 0.05
_SECONDS_TO_STOP = 10

_log = logging.getLogger(__name__)


def id_of(video: EncodedVideo) -> str:
    """Returns a video's name in addresses, which no path can be spelled with."""
    return hashlib.sha256((video.record.video_sha256 if video.record else video.name).encode()).hexdigest()[:16]


class Shelf:
    """One version of the library, with its videos by id and by name."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.by_id = {id_of(video): video for video in library.videos}
        self._by_name = NameIndex((video.name, video) for video in library.videos)

    def named(self, name: str) -> EncodedVideo | None:
        return next(iter(self._by_name.find(name)), None)


@dataclasses.dataclass
class Indexing:
    is_running: bool = False
    progress: Progress | None = None
    # The reason for each video that could not be read.
    failed: list[str] = dataclasses.field(default_factory=list)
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
            is_library = not out and any(not path.is_relative_to(own) for path in recorded_files(place))
        if not is_library:
            list_videos(place)
        self.name, self.folder = place.name, place if is_library else own
        self._videos, self._open_library = None if is_library else place, open_library
        self._extraction: dict[str, Any] = extraction | {"encoder": extraction["encoder"] or UNNAMED_ENCODER}
        self.indexing, self.shelf, self.error = Indexing(is_running=not is_library), Shelf(Library(())), ""
        self._stamps: list[tuple[Path, int]] = []
        self._stopping, self._looking = threading.Event(), threading.Lock()
        self._look()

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
        """Opens the library again if any of its records has changed."""
        with self._looking, file_errors(self.folder, "open the library"):
            paths = recorded_files(self.folder) if self.folder.exists() else []
            stamps = [(path, os.lstat(record_path(path)).st_mtime_ns) for path in paths]
            if stamps != self._stamps:
                self.shelf = Shelf(self._open_library(self.folder) if paths else Library(()))
            self._stamps, self.error = stamps, ""
