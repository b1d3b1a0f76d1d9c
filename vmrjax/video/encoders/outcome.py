"""What `extract` reports, as it goes and at the end, and which failures let it go on."""

import contextlib
import errno
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError
from vmrjax._support.progress import progress_bar
from vmrjax.data.features.folder import OtherOriginError

_DISK_TAKES_NOTHING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_UNITS = {"encoding": "s of video", "transcribing": "s of sound"}

_log = logging.getLogger(__name__)


class ModelError(UserError):
    """Whisper cannot be had, so no video can be transcribed."""


class Progress(NamedTuple):
    """How far the work is. All videos count, whatever becomes of them, but only the seconds that need encoding."""

    videos_done: int
    videos: int
    seconds_done: float
    seconds: float
    # Or "transcribing", which comes after it and counts anew.
    stage: str = "encoding"


Told = Callable[[Progress], object] | None


class Meter:
    """Follows one stage through videos of these lengths, of which `done` others need no work. Threads may share it."""

    def __init__(self, stage: str, lengths: Mapping[Path, float], told: Told = None, done: int = 0) -> None:
        self.progress = Progress(done, done + len(lengths), 0, total := sum(lengths.values()), stage)
        self._left, self._told = dict(lengths), told or (lambda _: None)
        self._lock, self._is_closed = threading.Lock(), False
        self._told(self.progress)
        self._bar = progress_bar(round(total) or None, stage.capitalize(), _UNITS[stage], unit_scale=True)

    def advance(self, video: Path, seconds: float) -> None:
        """Raises once the meter is closed, which ends the threads that are still at work."""
        if self._is_closed:
            raise CancelledError
        self._count(video, seconds)

    def finish(self, video: Path) -> None:
        """Counts what is left of the video too: all of it, if it failed at once or was a copy."""
        self._count(video, self._left[video], finished=1)

    def close(self) -> None:
        self._is_closed = True
        self._bar.close()

    def _count(self, video: Path, seconds: float, finished: int = 0) -> None:
        with self._lock:
            counted, before = min(seconds, self._left[video]), self.progress
            self._left[video] -= counted
            self.progress = before._replace(
                videos_done=before.videos_done + finished,
                seconds_done=min(before.seconds_done + counted, before.seconds),
            )
            self._bar.update(min(counted, self._bar.total - self._bar.n) if self._bar.total else seconds)
            self._told(self.progress)


class Extraction(NamedTuple):
    """What `extract` did with each video, by its name within the folder."""

    written: list[str]
    # Those that were done before.
    skipped: list[str]
    # Those that could not be encoded, and folders and subtitles that could not be read, each with the reason.
    failed: dict[str, str]
    # Those that have left the folder, or are now passed over. Their features are moved to `.removed`.
    removed: list[str]
    # Those whose words were added, changed or taken out.
    new_words: list[str]
    # Files of sound alone that are left out, since there is nothing to search in them.
    without_words: list[str]


@contextlib.contextmanager
def noting_failure(done: Extraction, name: str) -> Iterator[None]:
    """Records one video's failure and lets the others go on, unless the library can take none of them."""
    try:
        yield
    except UserError as error:
        if isinstance(error, OtherOriginError | ModelError):
            raise
        if getattr(error.__cause__, "errno", None) in _DISK_TAKES_NOTHING:
            raise
        done.failed[name] = str(error)
        _log.warning("%s", error)
