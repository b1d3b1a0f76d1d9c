"""Decodes the frames of a video one at a time, in the order in which they are shown."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.packet import Packet
from jaxtyping import UInt8

from vmrjax._support.errors import UserError
from vmrjax.video import colour, filters
from vmrjax.video.containers import Media, Opened, check_length, check_size, open_video
from vmrjax.video.ffmpeg_io import kind_of, raise_if_out_of_memory

Picture = UInt8[np.ndarray, "height width 3"]

# A stream that was cut out of a broadcast starts with a few frames that cannot be decoded.
_TOLERATED_SECONDS = 1.0
# No decoder holds back this many frames. One can pass over a joined recording in another codec without an error.
_MOST_WAITING = 50
_WIDEST_PIXEL = 4
_TICK = 1e-6
_UNEVENNESS, _FRAMES_IN_A_ROW = 0.002, 20
# A seek can land too late, so each further try starts this many seconds earlier.
_SEEK_LEADS = (0, 30, math.inf)
_DISPLAY_MATRIX_BYTES = 3 * 3 * 4

_log = logging.getLogger(__name__)


class Decoder:
    def __init__(self, opened: Opened, start: float = 0, shortest_side: int | None = None) -> None:
        """Seeks to about `start`. In a file without an index, that can land too late, or past the end.

        Pictures that are larger than `shortest_side` are scaled down to it.
        """
        self._opened, self._path, self._shortest_side = opened, opened.path, shortest_side
        self.has_sought = start > 0 and seek(opened, start)
        self._start = start
        self._upright: filters.Upright | None = None
        # Where the latest picture or sound that has been read ends.
        self.seconds = 0.0

    def pass_over_unreferenced(self, rate: float) -> None:
        """Leaves undecoded the frames that no others build on, if `rate` rows a second can do with a neighbour.

        With an uneven frame rate, such a frame might stay on screen for long.
        """
        opened, stream = self._opened, self._opened.stream
        is_even = stream.average_rate and abs(stream.average_rate / opened.frame_rate - 1) < _UNEVENNESS
        if kind_of(opened.container) == "mov" and is_even and opened.frame_rate >= _FRAMES_IN_A_ROW * rate:
            stream.codec_context.skip_frame = "NONREF"

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yields each frame with the second at which it appears. Raises at the end if the file was not whole."""
        try:
            yield from filters.deinterlaced(self.frames_as_stored())
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            raise self._damaged(self.seconds) from None

    def frames_as_stored(self) -> Iterator[tuple[float, av.VideoFrame]]:
        opened, count, lasts = self._opened, 0, 0.0
        lost: list[float] = []
        usual = float(1 / opened.frame_rate)
        shown, timestamps = -usual, _Timestamps()
        packets = self._packets()
        if self._start > 0 and not self.has_sought:
            packets = _from_key_frame(packets, self._start + opened.origin)
        waiting = 0
        # An mp4 that goes back was found to repeat fragments, as it was opened.
        must_advance = not self._start and kind_of(opened.container) != "mov"
        for packet in packets:
            try:
                frames = opened.stream.decode(packet)
            except (av.FFmpegError, ValueError) as error:
                raise_if_out_of_memory(error)
                frames = []
                lost.append(max(shown, 0))
                if len(lost) * usual > _TOLERATED_SECONDS:
                    raise self._damaged(lost[0]) from None
            waiting = 0 if frames else waiting + 1
            if waiting == _MOST_WAITING and opened.joined_seconds and not self._start:
                raise self._damaged(max(shown, 0))
            for frame in frames:
                check_size(self._path, frame.width, frame.height)
                unit = float(opened.stream.time_base or 0)
                before, ticks = shown, timestamps.of(frame)
                shown = before + usual if ticks is None else ticks * unit - opened.origin
                if count and shown < before - max(_TOLERATED_SECONDS, 4 * usual) and must_advance:
                    raise UserError(
                        f"{self._path}: its clock goes back at {before:.1f} s, so later pictures have no time of their "
                        "own. Use the separate recordings, or export it again from a video editor."
                    )
                lasts = (frame.duration or 0) * unit or usual
                self._advance_to(shown)
                if self._upright is None:
                    self._upright = filters.Upright(_display_matrix(frame))
                count += 1
                yield shown, frame
        # Where frames are reordered, their durations can be each other's.
        stated = opened.stated_seconds
        self._advance_to(min(shown + lasts, stated) if stated > shown else shown + lasts)
        self._check_whole(count, lost)

    def picture(self, frame: av.VideoFrame) -> Picture:
        return np.ascontiguousarray(self.as_shown(frame, "rgb24").to_ndarray(), np.uint8)

    def as_shown(self, frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
        """Returns the frame as a player shows it on an ordinary screen: upright, and with square pixels."""
        ratio = float(self._opened.stream.sample_aspect_ratio or 1)
        width = max(1, round(frame.width * min(max(ratio, 1 / _WIDEST_PIXEL), _WIDEST_PIXEL)))
        scale = min((self._shortest_side or math.inf) / min(width, frame.height), 1)
        width, height, filtering = round(scale * width), round(scale * frame.height), "AREA" if scale < 1 else None
        assert self._upright is not None
        try:
            return self._upright(colour.converted(frame, pixel_format, width, height, filtering))
        except (av.FFmpegError, ValueError) as error:
            raise_if_out_of_memory(error)
            raise UserError(f"{self._path}: its colours cannot be turned into RGB. Convert it to H.264.") from None

    def _packets(self) -> Iterator[Packet]:
        opened = self._opened
        for packet in opened.packets():
            if packet.stream is opened.stream:
                yield packet
            elif packet.pts is not None and packet.time_base:
                self._advance_to(float((packet.pts + (packet.duration or 0)) * packet.time_base) - opened.origin)

    def _advance_to(self, seconds: float) -> None:
        check_length(self._path, seconds)
        self.seconds = max(self.seconds, seconds)

    def _check_whole(self, count: int, lost: list[float]) -> None:
        stated, joined = self._opened.stated_seconds, self._opened.joined_seconds
        if not count and self.has_sought:
            return
        if joined and (not count or (lost and self.seconds < joined - _TOLERATED_SECONDS)):
            raise self._damaged(self.seconds if count else 0)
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
        if self._opened.joined_seconds:
            return UserError(
                f"{self._path}: the file holds several recordings, and the one near {second:.1f} s is damaged or in "
                "another codec. Use the separate recordings, or join them in a video editor."
            )
        return UserError(f"{self._path}: the video is damaged near {second:.1f} s. Copy or export it again.")


class _Timestamps:
    """Trusts presentation or decoding times, whichever are less often out of order. AVI has only the latter."""

    def __init__(self) -> None:
        self._latest, self._disorder = [-math.inf, -math.inf], [0, 0]

    def of(self, frame: av.VideoFrame) -> int | None:
        shown, decoded = frame.pts, frame.dts
        for kind, (own, other) in enumerate([(shown, decoded), (decoded, shown)]):
            if own is not None:
                self._disorder[kind] += own <= self._latest[kind]
                self._latest[kind] = own
            elif other is not None:
                self._latest[kind] = other
        return shown if decoded is None or (shown is not None and self._disorder[0] <= self._disorder[1]) else decoded


def _from_key_frame(packets: Iterator[Packet], timestamp: float) -> Iterator[Packet]:
    """Stands in for seeking. It starts a key frame early, since frames after a join may need lost ones."""
    earlier: list[Packet] = []
    latest: list[Packet] = []
    for packet in packets:
        is_past = packet.pts is not None and packet.pts * (packet.time_base or 0) > timestamp
        if packet.is_keyframe and not is_past:
            earlier, latest = latest, []
        latest.append(packet)
        if is_past:
            break
    yield from (*earlier, *latest)
    yield from packets


def sample(decoder: Decoder, rate: float) -> Iterator[tuple[Picture, int]]:
    """Yields each picture once, with the number of rows that it fills. Row k is what is on screen at (k + ½)/rate."""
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


def is_corrected(path: Path) -> bool:
    """Returns whether the video is interlaced, or has colours that a plain conversion to RGB gets wrong."""
    with open_video(path) as opened:
        _, frame = next(Decoder(opened).frames_as_stored())
        return frame.interlaced_frame or colour.is_corrected(frame)


def pictures_at(path: Path, seconds: Sequence[float], shortest_side: int | None = None) -> list[Picture]:
    frames = (next(frames_between(path, second, second, "rgb24", shortest_side))[1] for second in seconds)
    return [np.ascontiguousarray(frame.to_ndarray(), np.uint8) for frame in frames]


def frames_between(
    path: Path, start: float, end: float, pixel_format: str, shortest_side: int | None = None
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yields the frame on screen at `start` and those that follow before `end`, as shown, each with its second."""
    for lead in _SEEK_LEADS:
        with open_video(path) as opened:
            decoder, shown = Decoder(opened, start - lead, shortest_side), None
            for second, frame in decoder.frames():
                is_past = second > start + _TICK
                if is_past and shown is None and decoder.has_sought:
                    break
                if is_past and shown is not None:
                    yield shown[0], decoder.as_shown(shown[1], pixel_format)
                    if second >= end - _TICK:
                        return
                shown = (start if shown is None else max(second, start), frame)
            if shown is not None:
                yield shown[0], decoder.as_shown(shown[1], pixel_format)
                return


def seek(opened: Media, second: float) -> bool:
    """Seeks to the key frame before that second, and returns whether the file allowed it."""
    # After seeking in an Ogg file, FFmpeg's timestamps can be hours out.
    if opened.joined_seconds is not None or kind_of(opened.container) == "ogg":
        return False
    try:
        opened.container.seek(round((second + opened.origin) * av.time_base))
    except av.FFmpegError as error:
        raise_if_out_of_memory(error)
        return False
    return True


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Returns the matrix from a stored point (x, y) to the shown one. Phones store rotation and mirroring in it."""
    try:
        stored = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:
        # PyAV 18.0 gives no side data if it lacks a name for one kind, as in a stereo video. It still gives the turn.
        cosine, sine = math.cos(math.radians(frame.rotation)), math.sin(math.radians(frame.rotation))
        return np.array([[cosine, -sine], [sine, cosine]])
    numbers = b"" if stored is None else bytes(stored)
    if len(numbers) < _DISPLAY_MATRIX_BYTES:
        return np.eye(2)
    return np.frombuffer(numbers, np.int32, 9).reshape(3, 3)[:2, :2].astype(float)
