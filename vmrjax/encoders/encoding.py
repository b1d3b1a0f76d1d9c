"""Encodes video files into features. They are cached by content, so a video is encoded once whatever it is called.

PyAV and JAX are imported only once a video is opened, since reading prepared features needs neither.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from vmrjax.encoders.batching import Encode, SharedBatches
from vmrjax.encoders.key_frames import Rule, Stretch, Vector, filled, stretches
from vmrjax.features.arrays import Features
from vmrjax.features.records import Origin, Record, content_digest, digest_of, read_verified, write_recorded
from vmrjax.support.errors import MachineError, UserError, first_line, is_out_of_memory, system_refusal
from vmrjax.support.files import home_folder
from vmrjax.support.machine import usable_cores
from vmrjax.support.progress import progress_bar, track

if TYPE_CHECKING:
    from vmrjax.encoders.encoder import Encoder
    from vmrjax.video.frames import Decoder, Picture

DEFAULT_RATE, LEAST_RATE, MOST_RATE = 1.0, 0.01, 4.0
_SECONDS_BEFORE_AN_ESTIMATE = 5
_SECONDS_WORTH_SAVING = 120
_MOST_DECODERS = 16
# Unless the features are to be exact, the decoder scales larger pictures down to this, which is quicker.
_SHORTEST_SIDE = 448

Extracted = tuple[Features, Record]

_log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """How far the videos that had to be encoded are."""

    videos_done: int
    videos: int
    seconds_done: float
    seconds: float


class Extractor:
    def __init__(self, encoder: "Encoder", rate: float, is_exact: bool, rate_flag: str = "--rate") -> None:
        if not LEAST_RATE <= rate <= MOST_RATE:
            raise UserError(f"{rate_flag}={rate:g}: expected {LEAST_RATE:g} to {MOST_RATE:g} frames a second.")
        encoder.check_takes_pictures()
        self._encoder, self._rate_flag = encoder, rate_flag
        self.origin = Origin(encoder.name, encoder.fingerprint, float(rate), is_exact)
        # On a CPU the encoder takes every core. An accelerator would wait for a single video to be decoded.
        self._decoders = min(max(usable_cores() // 2, 2), _MOST_DECODERS) if encoder.is_on_accelerator else 1
        self._encode_pictures: Encode = functools.partial(encoder.encode_pictures, is_exact=is_exact)
        if self._decoders > 1:
            self._encode_pictures = SharedBatches(self._encode_pictures, encoder.batch_size)

    def one(self, video: Path) -> Extracted:
        ((_, outcome),) = self.each([video])
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def each(
        self, videos: Sequence[Path], told: Callable[[Progress], object] | None = None
    ) -> Iterator[tuple[Path, Extracted | UserError]]:
        """Yields each video with its features or its error, starting with those that are in the cache."""
        from vmrjax.video.containers import open_video

        waiting = {}
        for video in track(videos, "Checking videos", "videos"):
            try:
                with _blaming(video), open_video(video) as opened:
                    seconds = opened.likely_seconds
                digest = content_digest(video)
                cached = self._cached(video, digest)
            except UserError as error:
                yield video, error
                continue
            if cached:
                yield video, cached
            else:
                waiting[video] = digest, seconds
        total = round(sum(seconds for _, seconds in waiting.values()))
        with progress_bar(total or None, "Encoding", "s of video", unit_scale=True) as bar:
            meter = _Meter(bar, self._rate_flag, self.origin.rate, Progress(0, len(waiting), 0, total), told)

            def outcome(video: Path) -> tuple[Path, Extracted | UserError]:
                digest, _ = waiting[video]
                try:
                    # A copy of it may have been done meanwhile.
                    with _blaming(video):
                        return video, self._cached(video, digest) or self._encode(video, digest, meter.advance)
                except UserError as error:
                    return video, error

            threads = ThreadPoolExecutor(self._decoders)
            try:
                for done in (threads.map if self._decoders > 1 else map)(outcome, waiting):
                    yield done
                    meter.advance(0, videos=1)
            finally:
                meter.is_cancelled = True
                threads.shutdown(cancel_futures=True)

    def _cached(self, video: Path, digest: str) -> Extracted | None:
        """Returns the cached features, or None if there are none or the cache cannot be read."""
        with contextlib.suppress(MachineError):
            if found := read_verified(self.cache_path(digest)):
                rows, record = found
                if not is_outdated(record, video):
                    return rows, dataclasses.replace(record, origin=self.origin).at(video, video.name)
        return None

    def _encode(self, video: Path, digest: str, advance: Callable[[float], None]) -> Extracted:
        rows, duration = encode_file(video, self._encoder, self._encode_pictures, self.origin, advance)
        record = Record(self.origin, duration, "", "", digest, digest_of(rows))
        with contextlib.suppress(UserError):
            write_recorded(self.cache_path(digest), rows, record)
        return rows, record.at(video, video.name)

    def cache_path(self, digest: str) -> Path:
        _, fingerprint, rate, is_exact = self.origin
        return home_folder() / "features" / f"{fingerprint}-{rate!r}{'' if is_exact else '-key'}" / f"{digest}.npy"


def encode_file(
    path: Path, encoder: "Encoder", encode: Encode, origin: Origin, advance: Callable[[float], None]
) -> tuple[Features, float]:
    """Returns a video's float16 rows and its duration. `advance` is told the seconds of each batch that is done."""
    from vmrjax.video.containers import open_video
    from vmrjax.video.frames import Decoder

    with open_video(path) as opened:
        decoder = Decoder(opened, shortest_side=None if origin.is_exact else _SHORTEST_SIDE)
        if not origin.is_exact:
            decoder.pass_over_unreferenced(origin.rate)
        pictures = distinct_pictures(decoder, encoder, origin.rate)
        grouped = stretches(pictures, None if origin.is_exact else Rule())

        def next_batch() -> list[Stretch]:
            return list(itertools.islice(grouped, encoder.batch_size))

        def encoded() -> Iterator[tuple[Stretch, Vector]]:
            coming = thread.submit(next_batch)
            while batch := coming.result():
                coming = thread.submit(next_batch)
                yield from zip(batch, encode([stretch.key_frame for stretch in batch]), strict=True)
                advance(sum(sum(stretch.rows) for stretch in batch) / origin.rate)

        # The next batch is decoded while this one is encoded.
        with contextlib.closing(pictures), ThreadPoolExecutor(1) as thread:
            parts = [rows.astype(np.float16) for rows in filled(encoded())]
    return np.concatenate(parts), round(decoder.seconds, 6)


def distinct_pictures(decoder: "Decoder", encoder: "Encoder", rate: float) -> Generator[tuple["Picture", int]]:
    """Yields resized pictures and their rows. One that stays exactly as it is, as a slide does, is yielded once."""
    from vmrjax.video.frames import sample

    resized = ((encoder.resized(picture), rows) for picture, rows in sample(decoder, rate))
    for _, run in itertools.groupby(resized, lambda both: both[0].tobytes()):
        yield functools.reduce(lambda first, more: (first[0], first[1] + more[1]), run)


def is_outdated(record: Record, video: Path) -> bool:
    """Returns whether version 0.1 made these features from joined recordings, which it could get wrong."""
    from vmrjax.video.containers import open_video

    if record.format > 1:
        return False
    with open_video(video) as opened:
        return opened.joined_seconds is not None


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
    is_cancelled: bool = False
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    started: float = 0.0
    seconds: float = 0.0
    is_told: bool = False

    def advance(self, seconds: float, videos: int = 0) -> None:
        if self.is_cancelled:
            raise CancelledError
        with self.lock:
            videos_done, _, seconds_done, _ = self.progress
            self.progress = self.progress._replace(
                videos_done=videos_done + videos, seconds_done=seconds_done + seconds
            )
            if seconds:
                self._show(seconds)
            if self.told:
                self.told(self.progress)

    def _show(self, seconds: float) -> None:
        self.bar.update(min(seconds, self.bar.total - self.bar.n) if self.bar.total else seconds)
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
