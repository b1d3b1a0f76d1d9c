"""Encodes video files into features. They are cached by content, so a video is encoded once whatever it is called.

PyAV and JAX are imported only once a video is opened, so that the plain install can name `vmrjax.extract`.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from vmrjax._support.errors import MachineError, UserError, first_line, is_out_of_memory, system_refusal
from vmrjax._support.files import home_folder
from vmrjax._support.machine import usable_cores
from vmrjax._support.memo import remembered
from vmrjax._support.progress import progress_bar, track
from vmrjax.data.features.records import (
    ChangingError,
    Content,
    Origin,
    Record,
    content_of,
    digest_of,
    read_verified,
    write_recorded,
)
from vmrjax.ops.resampling import Features, to_float32, unit_rows
from vmrjax.video.encoders import mending
from vmrjax.video.encoders.batching import Encode, SharedBatches
from vmrjax.video.encoders.key_frames import (
    described,
)
from vmrjax.video.encoders.rows import decoder_for, distinct_pictures, encode_file

if TYPE_CHECKING:
    from vmrjax.video.encoders.encoder import Encoder

LEAST_RATE, MOST_RATE = 0.01, 4.0
_SECONDS_BEFORE_AN_ESTIMATE = 5
_SECONDS_WORTH_SAVING = 120
_MOST_DECODERS = 16
# How often a video that changes while it is encoded is begun.
_TRIES = 2
# Stored features are another video's if their length or their first key frame is further off than this.
_SLACK_SECONDS, _LEAST_COSINE = 0.5, 0.95

Extracted = tuple[Features, Record]
# Takes a video's hash, and gives the features that a library holds under it.
Stored = Callable[[str], Iterable[Extracted]]

_log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """How far the work is. All videos count, whatever becomes of them, but only the seconds that need encoding."""

    videos_done: int
    videos: int
    seconds_done: float
    seconds: float
    # Or "transcribing", which comes after it and counts anew.
    stage: str = "encoding"


class Extractor:
    def __init__(
        self, encoder: "Encoder", rate: float, is_exact: bool, rate_flag: str = "--rate", mends: bool = True
    ) -> None:
        """Unless it `mends` them, outdated features in the cache are taken as they are."""
        if not LEAST_RATE <= rate <= MOST_RATE:
            raise UserError(f"{rate_flag}={rate:g}: expected {LEAST_RATE:g} to {MOST_RATE:g} frames a second.")
        encoder.check_takes_pictures()
        self._encoder, self._rate_flag, self._mends = encoder, rate_flag, mends
        self.origin = Origin(encoder.name, encoder.fingerprint, float(rate), is_exact)
        # On a CPU the encoder takes every core. An accelerator would wait for a single video to be decoded.
        self._decoders = min(max(usable_cores() // 2, 2), _MOST_DECODERS) if encoder.is_on_accelerator else 1
        self._encode_pictures: Encode = functools.partial(encoder.encode_pictures, is_exact=is_exact)
        if self._decoders > 1:
            self._encode_pictures = SharedBatches(self._encode_pictures, encoder.batch_size)
        # Pairs of a video's hash and of features that are not its own. The cache often repeats a library's.
        self._refuted: set[tuple[str, str]] = set()

    def one(self, video: Path) -> Extracted:
        ((_, outcome),) = self.each([video])
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def each(
        self, videos: Sequence[Path], told: Callable[[Progress], object] | None = None, stored: Stored = lambda _: ()
    ) -> Iterator[tuple[Path, Extracted | UserError]]:
        """Yields each video with its features or its error, starting with those that are in the cache.

        Outdated features, in the cache or `stored`, are mended: only the frames that they lack are encoded.
        """
        from vmrjax.video.containers import open_video

        waiting, outdated = {}, 0
        for video in track(videos, "Checking videos", "videos"):
            try:
                with _blaming(video), open_video(video) as opened:
                    seconds = opened.likely_seconds
                    opened.warn_of_other_pictures()
                cached = self._cached(video, content := content_of(video))
                outdated += not cached and any(stored(content.digest))
            except UserError as error:
                yield video, error
                continue
            if cached:
                yield video, cached
            else:
                waiting[video] = seconds
        if outdated:
            _log.info("An earlier version extracted %d of these videos. What it missed is now encoded", outdated)
        total = sum(waiting.values())
        with progress_bar(round(total) or None, "Encoding", "s of video", unit_scale=True) as bar:
            start = Progress(len(videos) - len(waiting), len(videos), 0, total)
            meter = _Meter(bar, self._rate_flag, self.origin.rate, start, told, dict(waiting))
            meter.tell()

            def outcome(video: Path) -> tuple[Path, Extracted | UserError]:
                try:
                    return video, self._encode_steady(video, stored, functools.partial(meter.advance, video))
                except UserError as error:
                    return video, error

            threads = ThreadPoolExecutor(self._decoders)
            try:
                for video, result in (threads.map if self._decoders > 1 else map)(outcome, waiting):
                    yield video, result
                    meter.finish(video)
            finally:
                meter.is_cancelled = True
                threads.shutdown(cancel_futures=True)

    def are_of(self, video: Path, rows: Features, record: Record) -> bool:
        """Returns whether features that are stored under this video's hash are its own, and need no mending."""
        with _blaming(video):
            is_outdated = self._mends and mending.is_outdated(video, record)
            return not is_outdated and self._were_made_from(video, rows, record)

    def _were_made_from(self, video: Path, rows: Features, record: Record) -> bool:
        """Returns whether the features were rightly made from this video.

        Those from before format 4 are tried, since they may be of a video that overwrote this one while it waited.
        """
        pair = record.video_sha256, record.features_sha256
        if record.format >= 4:
            return True
        if pair in self._refuted:
            return False

        def tried() -> dict[str, np.ndarray]:
            return {"is_true": np.array(self._resemble(video, rows, record))}

        question = (*pair, record.duration, record.format)
        if not record.fits_size(video) or not remembered("tried", [video.absolute()], question, tried)["is_true"]:
            self._refuted.add(pair)
            return False
        return content_of(video).digest == record.video_sha256

    def _resemble(self, video: Path, rows: Features, record: Record) -> bool:
        from vmrjax.video.containers import open_video

        with open_video(video) as opened:
            # Format 1 could get joined recordings wrong.
            if record.format == 1 and opened.joined_seconds is not None:
                return False
            if opened.likely_seconds and abs(opened.likely_seconds - record.duration) > _SLACK_SECONDS:
                return False
            decoder = decoder_for(opened, self.origin.is_exact, self.origin.rate)
            with contextlib.closing(distinct_pictures(decoder, self._encoder, self.origin.rate)) as pictures:
                first = mending.first_key_frame(
                    described(itertools.islice(pictures, 1 if self.origin.is_exact else None))
                )
        if (at := first.first_row) >= len(rows):
            return False
        stored, made = unit_rows(np.stack([to_float32(rows[at : at + 1])[0], *self._encode_pictures([first.picture])]))
        return bool(stored @ made >= _LEAST_COSINE)

    def _in_cache(self, digest: str) -> Iterator[Extracted]:
        """Yields the cached features, unless there are none or the cache cannot be read."""
        for path in dict.fromkeys([self.cache_path(digest), *self._cache_paths(digest)]):
            with contextlib.suppress(MachineError):
                if (found := read_verified(path)) and found[1].video_sha256 == digest:
                    yield found

    def _cached(self, video: Path, content: Content) -> Extracted | None:
        for rows, record in self._in_cache(content.digest):
            if self.are_of(video, rows, record):
                return rows, dataclasses.replace(record, origin=self.origin).of(content).at(video, video.name)
        return None

    def _encode(
        self, video: Path, former: Iterable[Extracted], advance: Callable[[float], None]
    ) -> tuple[Features, float]:
        for rows, record in former:
            if not mending.was_decoded_wrongly(video, record) and self._were_made_from(video, rows, record):
                if self.origin.is_exact or record.format >= 5:
                    return rows, record.duration
                return encode_file(video, self._encoder, self._encode_pictures, self.origin, advance, rows)
        return encode_file(video, self._encoder, self._encode_pictures, self.origin, advance)

    def _encode_steady(self, video: Path, stored: Stored, advance: Callable[[float], None]) -> Extracted:
        """Hashes the video before and after it is decoded, and stores nothing unless it stayed as it was."""
        from vmrjax.video.dates import stated_time

        for _ in range(_TRIES):
            content = content_of(video)
            # A copy of it may have been done meanwhile.
            if cached := self._cached(video, content):
                return cached
            try:
                with _blaming(video):
                    former = itertools.chain(stored(content.digest), self._in_cache(content.digest))
                    rows, duration = self._encode(video, former, advance)
                    recorded = stated_time(video)
            except UserError:
                if content_of(video) == content:
                    raise
                continue
            if content_of(video) == content:
                record = Record(self.origin, duration, "", "", content.digest, digest_of(rows), recorded=recorded)
                with contextlib.suppress(UserError):
                    write_recorded(self.cache_path(content.digest), rows, record)
                return rows, record.of(content).at(video, video.name)
        raise ChangingError(video)

    def cache_path(self, digest: str) -> Path:
        own, former = self._cache_paths(digest)
        return former if not self._mends and former.exists() else own

    def _cache_paths(self, digest: str) -> tuple[Path, Path]:
        """Returns today's file, and that from before format 5, which is kept for the runs that began with it."""
        _, fingerprint, rate, is_exact = self.origin
        folder = home_folder() / "features" / f"{fingerprint}-{rate!r}{'' if is_exact else '-key'}"
        return folder / "5" / f"{digest}.npy", folder / f"{digest}.npy"


@contextlib.contextmanager
def _blaming(video: Path) -> Iterator[None]:
    """Turns any failure into an error that names this video, so that the others can go on."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise MachineError(f"{video}: out of memory while encoding it. Free some memory, and try again.") from error
        if refusal := system_refusal(error):
            raise MachineError(f"{video}: cannot read it just now: {refusal}. Try again.") from error
        raise UserError(f"{video}: cannot be decoded ({type(error).__name__}: {first_line(error)}).") from error


@dataclasses.dataclass
class _Meter:
    """Moves the bar, and logs one early estimate. The first batch loads and compiles, so timing starts after it."""

    bar: tqdm
    rate_flag: str
    rate: float
    progress: Progress
    told: Callable[[Progress], object] | None
    # The seconds of each video that are still to come.
    left: dict[Path, float]
    is_cancelled: bool = False
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    started: float = 0.0
    seconds: float = 0.0
    is_told: bool = False

    def advance(self, video: Path, seconds: float) -> None:
        if self.is_cancelled:
            raise CancelledError
        with self.lock:
            self._count(video, seconds)
            self._estimate(seconds)
            self.tell()

    def finish(self, video: Path) -> None:
        """Counts what is left of the video too: all of it, if it failed at once or was a copy."""
        with self.lock:
            self._count(video, self.left[video])
            self.progress = self.progress._replace(videos_done=self.progress.videos_done + 1)
            self.tell()

    def tell(self) -> None:
        if self.told:
            self.told(self.progress)

    def _count(self, video: Path, seconds: float) -> None:
        counted = min(seconds, self.left[video])
        self.left[video] -= counted
        self.progress = self.progress._replace(
            seconds_done=min(self.progress.seconds_done + counted, self.progress.seconds)
        )
        self.bar.update(min(counted, self.bar.total - self.bar.n) if self.bar.total else seconds)

    def _estimate(self, seconds: float) -> None:
        if not self.started:
            self.started = time.monotonic()
            return
        self.seconds += seconds
        spent = time.monotonic() - self.started
        if self.is_told or not self.bar.total or spent < _SECONDS_BEFORE_AN_ESTIMATE:
            return
        self.is_told = True
        left = (self.bar.total - self.bar.n) * spent / self.seconds
        message = f"Encoding {_duration_text(self.bar.total)} of video will take about {_duration_text(left)} more"
        if left > _SECONDS_WORTH_SAVING:
            message += f". {self.rate_flag}={self.rate / 2:g} takes about half as long, and misses more short moments"
        _log.info("%s", message)


def _duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
