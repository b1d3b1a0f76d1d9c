"""Opens a video or a file of sound alone, and refuses at once what cannot be used."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.packet import Packet
from av.stream import Disposition
from av.video.stream import VideoStream

from vmrjax._support.errors import UserError, file_errors
from vmrjax.video import joins
from vmrjax.video.ffmpeg_io import MOST_PIXELS, VideoFile, demux, kind_of, open_container, raise_if_out_of_memory

MOST_SECONDS = 24 * 3600
# Matroska rounds its timestamps to this many seconds.
CLOCK_STEP = 1e-3

_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"<?xml", b"<MPD", b"[playlist]", b"v=0")
# The durations of other formats are estimates.
_WITH_STATED_DURATION = ("mov", "matroska", "avi")
_ASSUMED_FRAME_RATE = Fraction(25)
# An album's cover and the pictures of chapters are video streams too.
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Media:
    """An open file, with or without pictures."""

    path: Path
    container: InputContainer
    file: VideoFile
    # The pictures that are searched.
    stream: VideoStream | None = None
    # The measured length of a file whose clock jumps, in which neither the header nor seeking can be trusted.
    joined_seconds: float | None = None

    @property
    def origin(self) -> float:
        """The timestamp that a player shows as 0:00."""
        return (self.container.start_time or 0) / av.time_base

    @property
    def likely_seconds(self) -> float:
        """The duration as far as it is known without decoding, or 0 if it is not known."""
        return self.joined_seconds or (self.container.duration or 0) / av.time_base

    @property
    def sounds(self) -> list[AudioStream]:
        """The tracks of sound that can be decoded, with the default first."""
        tracks = [one for one in self.container.streams.audio if one.codec_context]
        return sorted(tracks, key=lambda one: not one.disposition & Disposition.default)

    @property
    def timecode(self) -> str:
        """The camera's timecode of the first frame, as the file states it, or empty."""
        owners = [self.stream or self.container, self.container, *self.container.streams]
        tags = (text for owner in owners for name, text in owner.metadata.items() if name.lower() == "timecode")
        return next(tags, "").strip()

    def packets(self) -> Iterator[Packet]:
        """Yields the packets of the pictures, the sound and the subtitles, all on one clock."""
        clock = None if self.joined_seconds is None else joins.Clock(self.container)
        for packet in demux(self.container):
            if packet.stream is self.stream or packet.stream.type in ("audio", "subtitle"):
                self.file.check()
                if clock:
                    clock.adjust(packet)
                yield packet
        self.file.check()


@dataclasses.dataclass(frozen=True)
class Opened(Media):
    """An open video."""

    stream: VideoStream

    @property
    def frame_rate(self) -> Fraction:
        return self.stream.guessed_rate or _ASSUMED_FRAME_RATE

    @property
    def lead(self) -> tuple[int, float]:
        """How long the sound runs before the pictures begin: in whole frames, and the seconds that remain."""
        seconds = max(float((self.stream.start_time or 0) * (self.stream.time_base or 0)) - self.origin, 0)
        frames = int((seconds + CLOCK_STEP) * self.frame_rate)
        return frames, max(seconds - frames / self.frame_rate, 0)

    @property
    def stated_seconds(self) -> float:
        """The duration that the header promises. It is 0 if there is none, as in a recording that was never closed."""
        kind = kind_of(self.container)
        if kind == "avi" and self.stream.time_base:
            # FFmpeg scales the duration of a truncated AVI down to what is there.
            return float(self.stream.frames * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base if kind in _WITH_STATED_DURATION else 0

    def warn_of_other_pictures(self) -> None:
        if others := [one.index for one in _moving_pictures(self.container) if one is not self.stream]:
            _log.warning(
                "%s: only one of its %d video tracks is searched, and track %s is left out. To search it, copy it to "
                "a file of its own: ffmpeg -i VIDEO -map 0:%d -map '0:a?' -c copy other.mkv",
                *(self.path, len(others) + 1, ", ".join(map(str, others)), others[0]),
            )


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[Opened]:
    with open_media(path) as opened:
        if not isinstance(opened, Opened):
            raise UserError(f"{path}: the file holds only sound, and this needs pictures.")
        yield opened


@contextlib.contextmanager
def open_media(path: Path) -> Iterator[Media]:
    with _open_file(path) as file:
        opening = file.read_at(0, 4096).lstrip(b"\xef\xbb\xbf \r\n")
        if not opening:
            raise UserError(f"{path}: the file is empty.")
        if opening.startswith(_PLAYLISTS):
            raise UserError(f"{path}: this is a playlist, and the files it names are never opened. Name a video.")
        try:
            container = open_container(file)
        except (av.FFmpegError, OSError, ValueError) as error:
            raise_if_out_of_memory(error)
            raise UserError(f"{path}: {_why_unreadable(opening)}") from None
        with container:
            yield _checked(file, container)


@contextlib.contextmanager
def _open_file(path: Path) -> Iterator[VideoFile]:
    with file_errors(path, "open the video"):
        if ":/" in str(path) and not path.exists():
            raise UserError(f"{path}: vmrjax opens no addresses. Download the video, and name the file.")
        if path.exists() and not path.is_file():
            raise UserError(f"{path}: this is not a file.")
        handle = path.open("rb")
    with handle:
        file = VideoFile(path, handle)
        try:
            yield file
        except (UserError, av.FFmpegError):
            # After a failed read, whatever else seemed wrong is only its consequence.
            file.check()
            raise


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UserError(f"{path}: frames of {width}×{height} are over the limit of {MOST_PIXELS:,} pixels (8K).")


def check_length(path: Path, seconds: float) -> None:
    if seconds > MOST_SECONDS:
        raise UserError(
            f"{path}: {seconds / 3600:,.1f} hours are over the limit of {MOST_SECONDS // 3600}. Split the video."
        )


def _moving_pictures(container: InputContainer) -> list[VideoStream]:
    return [one for one in container.streams.video if not one.disposition & _STILLS]


def _checked(file: VideoFile, container: InputContainer) -> Media:
    path = file.path
    if not (streams := _moving_pictures(container)):
        sound = Media(path, container, file)
        if not any(track.rate for track in sound.sounds):
            raise UserError(f"{path}: the file holds neither pictures nor sound that can be decoded.")
        check_length(path, sound.likely_seconds)
        return sound
    best = container.streams.best("video")
    stream = next((one for one in streams if one is best), streams[0])
    decoder = stream.codec_context
    if decoder is None:
        raise UserError(f"{path}: PyAV has no decoder for this video's codec. Convert it to H.264.")
    check_size(path, decoder.width, decoder.height)
    # FFmpeg forgets a size that is over the limit. A broadcast's may just not have come up yet.
    if not decoder.width and kind_of(container) in _WITH_STATED_DURATION:
        raise UserError(f"{path}: its frames are over the limit of {MOST_PIXELS:,} pixels (8K), or of no known size.")
    joined = None
    if joins.needs_measuring(file, kind_of(container)):
        with file_errors(path, "read the video"):
            status = path.stat()
        joined = _joined_seconds(path, stream.index, (status.st_ino, status.st_size, status.st_ctime_ns))
    file.check()
    opened = Opened(path, container, file, stream, joined)
    check_length(path, joined or opened.likely_seconds - max(opened.origin, 0))
    decoder.options = {"max_pixels": str(MOST_PIXELS)}
    decoder.thread_type = "AUTO"
    return opened


@functools.lru_cache(1024)
def _joined_seconds(path: Path, stream: int, version: tuple[int, ...]) -> float | None:
    """Returns the length if the clock jumps. It is cached for each version, since every thumbnail reopens the file."""
    with _open_file(path) as file:
        seconds, has_jumped = joins.measure(file, stream)
    check_length(path, seconds)
    return seconds if has_jumped else None


def _why_unreadable(opening: bytes) -> str:
    if opening.startswith((b"ID3", b"fLaC", b"\xff\xfb", b"\xff\xf1", b"\xff\xf3")) or opening[8:12] == b"WAVE":
        return "the sound is truncated or damaged. Copy or export it again."
    if b"ftyp" in opening[:12] or opening.startswith((b"\x1aE\xdf\xa3", b"RIFF")):
        return "the video is truncated or damaged: its index cannot be read. Copy or export it again."
    return "this is not a video in a format that vmrjax reads, such as mp4, mov, mkv, webm or avi."
