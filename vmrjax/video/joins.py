"""Puts recordings that were joined byte to byte on one clock, and refuses those that FFmpeg would pass over."""

import collections
import dataclasses
import io
import math
import re
import zlib
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.packet import Packet

from vmrjax._support.errors import UserError
from vmrjax.video.ffmpeg_io import VideoFile, demux, kind_of, open_container, raise_if_out_of_memory

# These have no header, and FFmpeg's command too takes a gap of over 10 s in them for a jump of the clock.
_BROADCASTS = ("mpegts", "mpeg")
_LONGEST_GAP = 10.0
_LONGEST_OVERLAP = 0.5
# How many seconds apart the pictures and the sound at one place in a file can be.
_INTERLEAVING = 2.0
_SEARCHED_BYTES = 16 << 20
_HEADERS = {
    "mov": rb"ftyp.{8,256}moov",
    "matroska": rb"\x1aE\xdf\xa3.{1,40}(matroska|webm)",
    "flv": rb"FLV\x01.\0\0\0\x09\0{4}",
    "ogg": rb"OggS\0\x02\0{8}",
    "asf": rb"0&\xb2u\x8ef\xcf\x11\xa6\xd9\0\xaa\0b\xcel",
    "mxf": rb"\x06\x0e\+4\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02",
}
_MATROSKA_SEGMENT = b"\x18S\x80g"
# In place of an mp4 box's size, this says that the size follows the name, in 64 bits.
_LARGE_BOX = b"\0\0\0\1"


@dataclasses.dataclass
class _Track:
    """One stream's progress. `offset` is added to its timestamps, and the other seconds are on the joint clock."""

    offset: float
    end: float
    latest: float = -math.inf
    # Where it had got to when it last jumped, if the pictures have not jumped since.
    jumped_from: float | None = None


class Clock:
    """Moves the timestamps after a jump, so that each recording follows on from the one before.

    The pictures set the offset, and sound keeps in step by taking theirs. Sound that jumps alone just runs on.
    """

    def __init__(self, container: InputContainer) -> None:
        self._closes_gaps = kind_of(container) in _BROADCASTS
        self._guesses_times = kind_of(container) == "mpeg"
        self._origin = self._reached = (container.start_time or 0) / av.time_base
        self._pictures = _Track(0.0, self._origin)
        self._others: dict[int, _Track] = {}

    @property
    def seconds(self) -> float:
        return self._reached - self._origin

    def adjust(self, packet: Packet) -> bool:
        """Moves a packet onto the clock and returns whether it jumped. Packets come in order, with one video stream."""
        stamps = [stamp for stamp in (packet.dts, packet.pts) if stamp is not None]
        if not stamps or not packet.time_base:
            return False
        unit, track = float(packet.time_base), self._pictures
        decoded, shown = stamps[0] * unit, stamps[-1] * unit
        if self._guesses_times and not 0 <= shown - decoded < _LONGEST_GAP:
            # FFmpeg gives the last frame before a join the time of the first after it.
            packet.pts = stamps[0] + (packet.duration or 0)
            shown = packet.pts * unit
        if packet.stream.type != "video":
            track = self._others.setdefault(packet.stream.index, _Track(track.offset, self._reached))
        before = track.offset
        if track is not self._pictures:
            self._follow(track, decoded)
        elif not self._fits(track, decoded + track.offset):
            self._join(shown)
        track.latest = decoded + track.offset
        track.end = max(track.end, shown + track.offset + (packet.duration or 0) * unit)
        self._reached = max(self._reached, track.end)
        if packet.dts is not None:
            packet.dts += round(track.offset / unit)
        if packet.pts is not None:
            packet.pts += round(track.offset / unit)
        return track.offset != before

    def _fits(self, track: _Track, second: float) -> bool:
        is_ahead = self._closes_gaps and second > self._reached + _LONGEST_GAP
        return second >= track.latest - _LONGEST_OVERLAP and not is_ahead

    def _join(self, shown: float) -> None:
        pictures, others = self._pictures, self._others.values()
        sound_end = max((one.end if one.jumped_from is None else one.jumped_from for one in others), default=-math.inf)
        pictures.offset = (sound_end if sound_end > pictures.end + _LONGEST_OVERLAP / 2 else pictures.end) - shown
        for track in others:
            if track.jumped_from is not None:
                track.offset, track.jumped_from = pictures.offset, None

    def _follow(self, track: _Track, second: float) -> None:
        own, theirs = second + track.offset, second + self._pictures.offset
        # After a silent stretch, a track's own timestamps may not show that there was a join.
        was_away = own < self._reached - _INTERLEAVING < theirs < self._reached + _INTERLEAVING
        if self._fits(track, own) and not was_away:
            return
        if self._fits(track, theirs):
            track.offset = self._pictures.offset
        else:
            track.offset, track.jumped_from = track.end - second, track.end


def needs_measuring(file: VideoFile, kind: str) -> bool:
    """Returns whether the file must be read through to find joins. Raises if its header already shows one."""
    if kind == "mov":
        counts = collections.Counter(name for name, _, _ in boxes(file))
        if counts[b"ftyp"] > 1 and counts[b"moov"] > 1:
            raise _cannot_join(file)
        # Each fragment states its own time.
        return b"moof" in counts
    if kind == "matroska" and (end := _end_of_segment(file)):
        _check_between(file, kind, end, end + 64)
        return False
    return kind in _BROADCASTS or kind in _HEADERS


def measure(file: VideoFile, stream: int) -> tuple[float, bool]:
    """Reads the file through without decoding, and returns its seconds and whether its clock jumps."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    with open_container(file) as container:
        kind, clock = kind_of(container), Clock(container)
        has_jumped = False
        position = latest = None
        key_frames: set[tuple[int | None, int]] = set()
        try:
            for packet in demux(container):
                is_picture = packet.stream.index == stream
                if not is_picture and packet.stream.type not in ("audio", "subtitle"):
                    continue
                is_repeat = False
                if kind == "mov" and is_picture and packet.is_keyframe:
                    key_frame = packet.dts, zlib.crc32(bytes(packet))
                    is_repeat = key_frame in key_frames
                    key_frames.add(key_frame)
                jumps = clock.adjust(packet)
                if kind == "mov" and is_picture and jumps and not is_repeat:
                    raise _cannot_join(file)
                has_jumped |= jumps
                if kind in _BROADCASTS and not is_picture:
                    continue
                if is_picture:
                    # In an MXF file, the clock stands still from a join on.
                    jumps |= kind == "mxf" and packet.pts == latest
                    latest = packet.pts
                if jumps or (position is None and kind in _BROADCASTS):
                    _check_between(file, kind, position or 0, packet.pos or 0)
                position = position if packet.pos is None else packet.pos
        except av.FFmpegError as error:
            # If this is damage and no join, decoding will say where.
            raise_if_out_of_memory(error)
        if position is not None:
            _check_between(file, kind, position, size)
    file.check()
    if has_jumped and kind == "mov":
        # These fragments were sent twice, and are passed over as a player does.
        return 0, False
    return clock.seconds, has_jumped


def _check_between(file: VideoFile, kind: str, start: int, end: int) -> None:
    """Refuses the file if another recording begins in these bytes, from which no picture was read."""
    content = file.read_at(start, min(max(end - start, 0), _SEARCHED_BYTES))
    if kind in _BROADCASTS:
        # Without its first byte, the picture that was read last does not count again.
        has_another = _holds_pictures(content[1:], kind)
    else:
        has_another = bool(re.search(_HEADERS[kind], content, re.DOTALL))
    if has_another:
        raise _cannot_join(file)


def _holds_pictures(content: bytes, kind: str) -> bool:
    """Returns whether the bytes hold more video than another channel of the same broadcast could run ahead by."""
    seconds: dict[int, float] = collections.defaultdict(float)
    try:
        with open_container(io.BytesIO(content), kind) as container:
            for packet in demux(container):
                if packet.stream.type == "video" and packet.time_base:
                    seconds[packet.stream.index] += float((packet.duration or 0) * packet.time_base)
    except (av.FFmpegError, ValueError) as error:
        raise_if_out_of_memory(error)
    return max(seconds.values(), default=0) > 1


def boxes(file: VideoFile) -> Iterator[tuple[bytes, int, int]]:
    """Yields the name, place and size of an mp4's outermost boxes."""
    position = 0
    while len(head := file.read_at(position, 16)) == 16:
        size = int.from_bytes(head[8:] if head[:4] == _LARGE_BOX else head[:4])
        yield head[4:8], position, size
        if not 8 <= size < 1 << 48:
            return
        position += size


def _end_of_segment(file: VideoFile) -> int | None:
    """Returns the byte at which a Matroska file says that it ends, or None if it was written live."""
    before, found, after = file.read_at(0, 256).partition(_MATROSKA_SEGMENT)
    if not after:
        return None
    # The first set bit tells the number's width in bytes. If every bit after it is set, the size is unknown.
    width = 9 - after[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(after[:width]) & unknown
    return len(before + found) + width + size if 0 < size < unknown else None


def _cannot_join(file: VideoFile) -> UserError:
    return UserError(
        f"{file.path}: the file holds several recordings, one after another, that cannot be read as one video. "
        "Use the separate recordings, or join them in a video editor."
    )
