"""The frames of a video, by presentation time, one at a time."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.packet import Packet
from jaxtyping import UInt8

from vmrjax.errors import UserError
from vmrjax.video.containers import Opened, check_length, check_size, open_video

Picture = UInt8[np.ndarray, "height width 3"]

# A stream that was cut out of a broadcast starts with a few frames that cannot be decoded.
_TOLERATED_SECONDS = 1.0
_WIDEST_PIXEL = 4
_TICK = 1e-6

_log = logging.getLogger(__name__)


class Decoder:
    def __init__(self, opened: Opened, start: float = 0) -> None:
        """With `start`, it seeks to about there. In a file without an index, that can be too late, or past the end."""
        self._opened, self._path = opened, opened.path
        self.has_sought = start > 0 and seek(opened, start)
        self._matrix: np.ndarray | None = None
        # Where the latest picture or sound that has been read ends.
        self.seconds = 0.0

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Each with the second at which it appears. At the end, it raises if the file was not whole."""
        opened, count, lasts = self._opened, 0, 0.0
        lost: list[float] = []
        usual = float(1 / (opened.stream.guessed_rate or 25))
        shown = -usual
        for packet in self._packets():
            try:
                frames = opened.stream.decode(packet)
            except av.FFmpegError:
                frames, lost = [], [*lost, max(shown, 0)]
                if len(lost) * usual > _TOLERATED_SECONDS:
                    raise self._damaged(lost[0]) from None
            for frame in frames:
                check_size(self._path, frame.width, frame.height)
                ticks, unit = frame.best_effort_timestamp, float(opened.stream.time_base or 0)
                shown = shown + usual if ticks is None else ticks * unit - opened.origin
                lasts = (frame.duration or 0) * unit or usual
                self._reach(shown)
                self._matrix = _display_matrix(frame) if self._matrix is None else self._matrix
                count += 1
                yield shown, frame
        # Where frames are reordered, their durations can be each other's.
        stated = opened.stated_seconds
        self._reach(min(shown + lasts, stated) if stated > shown else shown + lasts)
        self._check_whole(count, lost)

    def picture(self, frame: av.VideoFrame) -> Picture:
        """As a player shows it: upright, and with square pixels."""
        ratio = float(self._opened.stream.sample_aspect_ratio or 1)
        width = max(1, round(frame.width * min(max(ratio, 1 / _WIDEST_PIXEL), _WIDEST_PIXEL)))
        pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        assert self._matrix is not None
        (a, b), (c, d) = self._matrix
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], np.uint8)

    def _packets(self) -> Iterator[Packet]:
        opened = self._opened
        try:
            for packet in opened.container.demux():
                if packet.stream is opened.stream:
                    yield packet
                elif packet.stream.type in ("audio", "subtitle") and packet.pts is not None and packet.time_base:
                    self._reach(float((packet.pts + (packet.duration or 0)) * packet.time_base) - opened.origin)
        except (av.FFmpegError, OSError):
            raise self._damaged(self.seconds) from None

    def _reach(self, seconds: float) -> None:
        check_length(self._path, seconds)
        self.seconds = max(self.seconds, seconds)

    def _check_whole(self, count: int, lost: list[float]) -> None:
        stated = self._opened.stated_seconds
        if not count and self.has_sought:
            return
        if not count:
            raise UserError(f"{self._path}: no frame can be decoded. The video is damaged, encrypted, or over 8K.")
        # Some formats count their duration from timestamp 0, and others from the first frame.
        if self.seconds + max(self._opened.origin, 0) < stated - min(_TOLERATED_SECONDS, 0.1 + stated / 10):
            raise UserError(
                f"{self._path}: the video is truncated: it ends after {self.seconds:.1f} of its {stated:.1f} seconds. "
                "Copy or export it again."
            )
        if lost:
            _log.warning("%s: %d damaged frame(s) near %.1f s were passed over", self._path, len(lost), lost[0])

    def _damaged(self, second: float) -> UserError:
        return UserError(f"{self._path}: the video is damaged near {second:.1f} s. Copy or export it again.")


def sample(decoder: Decoder, rate: float) -> Iterator[tuple[Picture, int]]:
    """Row k is the picture on screen at (k + ½)/rate. Yields each picture once, with the rows that it fills."""
    done, shown = 0, None

    def rows_before(second: float) -> int:
        return math.ceil((second - _TICK) * rate - 0.5)

    for second, frame in decoder.frames():
        if shown is not None and rows_before(second) > done:
            yield decoder.picture(shown), rows_before(second) - done
            done = rows_before(second)
        shown = frame
    if shown is not None and (rows := max(rows_before(decoder.seconds), 1)) > done:
        yield decoder.picture(shown), rows - done


def pictures_at(path: Path, seconds: Sequence[float]) -> list[Picture]:
    return [next(pictures_between(path, second, second))[1] for second in seconds]


def pictures_between(path: Path, start: float, end: float) -> Iterator[tuple[float, Picture]]:
    """The picture on screen at `start`, and those that follow it before `end`."""
    for lead in (0, 30, math.inf):
        with open_video(path) as opened:
            decoder, shown = Decoder(opened, start - lead), None
            for second, frame in decoder.frames():
                if second > start + _TICK and shown is None and decoder.has_sought:
                    break
                if second > start + _TICK and shown is not None:
                    yield shown[0], decoder.picture(shown[1])
                    if second >= end - _TICK:
                        return
                shown = (start if shown is None else max(second, start), frame)
            if shown is not None:
                yield shown[0], decoder.picture(shown[1])
                return


def seek(opened: Opened, second: float) -> bool:
    """To the key frame before that second, if the file allows it."""
    try:
        opened.container.seek(round((second + opened.origin) * av.time_base))
    except av.FFmpegError:
        return False
    return True


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Turns a row (x, y) of the stored picture into the shown one's. Phones store turns and mirrorings here."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(float)
