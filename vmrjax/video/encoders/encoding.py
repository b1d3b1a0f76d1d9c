"""Encodes video files into features. They are cached by content, so a video is encoded once whatever it is called."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vmrjax._support.errors import MachineError, UserError, damage_errors
from vmrjax._support.files import home_folder
from vmrjax._support.machine import usable_cores
from vmrjax._support.memo import remembered
from vmrjax._support.progress import track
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
from vmrjax.video.containers import open_video
from vmrjax.video.dates import stated_time
from vmrjax.video.encoders import mending
from vmrjax.video.encoders.batching import Encode, SharedBatches
from vmrjax.video.encoders.key_frames import described
from vmrjax.video.encoders.outcome import Meter, Progress, Told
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
        self, videos: Sequence[Path], told: Told = None, stored: Stored = lambda _: ()
    ) -> Iterator[tuple[Path, Extracted | UserError]]:
        """Yields each video with its features or its error, starting with those that are in the cache.

        Outdated features, in the cache or `stored`, are mended: only the frames that they lack are encoded.
        """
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
        meter = Meter("encoding", waiting, told, len(videos) - len(waiting))
        estimate = _Estimate(f"{self._rate_flag}={self.origin.rate / 2:g}")

        def outcome(video: Path) -> tuple[Path, Extracted | UserError]:
            def advance(seconds: float) -> None:
                meter.advance(video, seconds)
                estimate.add(seconds, meter.progress)

            try:
                return video, self._encode_steady(video, stored, advance)
            except UserError as error:
                return video, error

        threads = ThreadPoolExecutor(self._decoders)
        try:
            for video, result in (threads.map if self._decoders > 1 else map)(outcome, waiting):
                yield video, result
                meter.finish(video)
        finally:
            meter.close()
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
        for path in self._cache_paths(digest):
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
        return self._cache_paths(digest)[0]

    def _cache_paths(self, digest: str) -> tuple[Path, Path]:
        """Returns today's file and that from before format 5, which comes first for the runs that began with it."""
        _, fingerprint, rate, is_exact = self.origin
        folder = home_folder() / "features" / f"{fingerprint}-{rate!r}{'' if is_exact else '-key'}"
        own, former = folder / "5" / f"{digest}.npy", folder / f"{digest}.npy"
        return (former, own) if not self._mends and former.exists() else (own, former)


@contextlib.contextmanager
def _blaming(video: Path) -> Iterator[None]:
    """Turns any failure into an error that names this video, so that the others can go on."""
    try:
        with damage_errors(video, lambda cause: f"{video}: cannot be decoded ({cause})."):
            yield
    except MemoryError as error:
        raise MachineError(f"{video}: out of memory while encoding it. Free some memory, and try again.") from error


class _Estimate:
    """Logs one early estimate. The first batch loads and compiles, so timing starts after it."""

    def __init__(self, half_rate: str) -> None:
        """`half_rate` is the flag that halves the work."""
        self._half_rate, self._started, self._seconds = half_rate, 0.0, 0.0
        # The thread that takes it logs the estimate.
        self._once = threading.Lock()

    def add(self, seconds: float, progress: Progress) -> None:
        if not self._started:
            self._started = time.monotonic()
            return
        self._seconds += seconds
        spent = time.monotonic() - self._started
        if progress.seconds and spent >= _SECONDS_BEFORE_AN_ESTIMATE and self._once.acquire(blocking=False):
            left = (progress.seconds - progress.seconds_done) * spent / self._seconds
            advice = f". {self._half_rate} takes about half as long, and misses more short moments"
            _log.info(
                "Encoding %s of video will take about %s more%s",
                *(_duration_text(progress.seconds), _duration_text(left), advice * (left > _SECONDS_WORTH_SAVING)),
            )


def _duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
