"""Cuts a moment out of a video. It is encoded afresh, since a plain copy could start only at a key frame."""

import heapq
import itertools
import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer
from av.packet import Packet
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorTrc
from av.video.stream import VideoStream

from vmrjax._support.errors import UserError, file_errors
from vmrjax.video.colour import UNSPECIFIED, matrix_for
from vmrjax.video.containers import CLOCK_STEP, Media, Opened, open_media
from vmrjax.video.ffmpeg_io import raise_if_out_of_memory
from vmrjax.video.frames import frames_between
from vmrjax.video.sounds import sound_between

# A frame at any usual rate lasts a whole number of these ticks.
_TICK_RATE = 120_000
# Below this rate, moving a cut to the nearest frame would be noticed.
_FLUID_RATE = 20
_SAMPLE_RATE = 48_000
_PREVIEW_SIDE = 360
# The layouts that every decoder of AAC knows, by their channels.
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "7.1", 8: "7.1"}
_BITS_A_CHANNEL = 96_000
_TRACK_TAGS = ("language", "title")

_log = logging.getLogger(__name__)


def cut_clip(video: Path, start: float, end: float, out: Path, is_preview: bool = False) -> None:
    """Writes that part of the file to `out`, upright, as an mp4 with H.264 pictures and every track of sound in AAC.

    A preview is small and quick to make, and has only the default track. A failure can leave a part of the file.
    """
    with file_errors(out, "write the clip"):
        # Some of FFmpeg's errors are OSErrors too, and must not be blamed on the disk.
        try:
            with open_media(video) as media, out.open("wb") as file, av.open(file, "w", format="mp4") as clip:
                if isinstance(media, Opened) and not is_preview:
                    start, end = _on_frames(media, start, end)
                _write(media, start, end, clip, is_preview)
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            raise UserError(f"{video}: cannot cut {start:.1f} to {end:.1f} s out of it: {error.strerror}.") from None
        if not out.stat().st_size:
            raise UserError(f"{video}: nothing can be read from {start:.1f} to {end:.1f} s. Copy or export it again.")


def _write(media: Media, start: float, end: float, clip: OutputContainer, is_preview: bool) -> None:
    tracks = [_add_pictures(media, start, end, clip, is_preview)] if isinstance(media, Opened) else []
    sounds = media.sounds[:1] if is_preview else media.sounds
    tracks += [_add_sound(media, track, start, end, clip, is_preview) for track in sounds]
    if not is_preview and (lost := len(media.container.streams.audio) - len(sounds)):
        _log.warning("%s: PyAV has no decoder for %d track(s) of its sound, so the clip lacks them", media.path, lost)
    for packet in heapq.merge(*tracks, key=lambda packet: (packet.dts or 0) * (packet.time_base or 0)):
        clip.mux(packet)


def _on_frames(opened: Opened, start: float, end: float) -> tuple[float, float]:
    """Moves the cuts to where a timeline has them. With parts of frames, a clip would have no constant frame rate."""
    if (rate := float(opened.frame_rate)) < _FLUID_RATE:
        return start, end
    first, (_, phase) = round(start * rate), opened.lead
    return phase + first / rate, phase + max(round(end * rate), first + 1) / rate


def _add_pictures(
    opened: Opened, start: float, end: float, clip: OutputContainer, is_preview: bool
) -> Iterator[Packet]:
    quality = {"crf": "24", "preset": "ultrafast"} if is_preview else {"crf": "20", "preset": "veryfast"}
    # An mp4's length is counted in decoding times, which lag by whole still stretches if frames are reordered.
    stream = clip.add_stream("libx264", opened.frame_rate, quality | {"bf": "0"})
    stream.time_base = stream.codec_context.time_base = Fraction(1, _TICK_RATE)
    return _encode_pictures(stream, _frames(opened, start, end, _PREVIEW_SIDE if is_preview else None))


def _encode_pictures(stream: VideoStream, frames: Iterator[tuple[av.VideoFrame, int, int]]) -> Iterator[Packet]:
    encoder = stream.codec_context
    durations: dict[int | None, int] = {}

    def encoded(frame: av.VideoFrame | None) -> Iterator[Packet]:
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts)
            yield packet

    for frame, tick, duration in frames:
        if not encoder.is_open:
            # H.264's usual colour format needs even sides.
            encoder.height, encoder.width = (max(2, side - side % 2) for side in (frame.height, frame.width))
            matrix = matrix_for(frame)
            encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
            encoder.color_trc = _stated(frame.color_trc, ColorTrc.BT709)
            encoder.color_primaries = _stated(frame.color_primaries, ColorPrimaries.BT709)
        # A later recording in the same file may have another size and matrix.
        frame = frame.reformat(encoder.width, encoder.height, dst_colorspace=matrix)
        frame.pts, frame.time_base, frame.pict_type = tick, Fraction(1, _TICK_RATE), 0
        durations[tick] = duration
        yield from encoded(frame)
    yield from encoded(None)


def _stated(code: int, usual: int) -> int:
    """0 and 3 are reserved, and some cameras write them."""
    return usual if code in (0, UNSPECIFIED, 3) else code


def _frames(
    opened: Opened, start: float, end: float, shortest_side: int | None
) -> Iterator[tuple[av.VideoFrame, int, int]]:
    """Yields each frame, its tick and its duration. A still one is repeated each second, so every player shows it."""
    done, rate = 0, float(opened.frame_rate)
    timed = itertools.chain(frames_between(opened.path, start, end, "yuv420p", shortest_side), [(end, None)])
    for (_, frame), (following, after) in itertools.pairwise(timed):
        assert frame is not None
        seconds = following - start
        even = round(seconds * rate) / rate
        until = max(round((even if abs(even - seconds) <= CLOCK_STEP else seconds) * _TICK_RATE), int(after is None))
        while done < until:
            duration = _TICK_RATE if until - done > 1.5 * _TICK_RATE else until - done
            yield frame, done, duration
            done += duration


def _add_sound(
    media: Media, track: AudioStream, start: float, end: float, clip: OutputContainer, is_preview: bool
) -> Iterator[Packet]:
    # A broadcast may not have told its layout yet.
    channels = 2 if is_preview else track.channels or 2
    # Channels without places are a recorder's separate microphones. As surround, one would be filtered to its bass.
    is_split = channels > max(_LAYOUTS) or (channels > 2 and track.layout.name.endswith("channels"))
    layout = track.layout.name if is_split else _LAYOUTS[channels]
    streams = []
    for _ in range(channels if is_split else 1):
        stream = clip.add_stream("aac", _SAMPLE_RATE, layout="mono" if is_split else layout)
        stream.bit_rate = _BITS_A_CHANNEL * stream.layout.nb_channels
        stream.disposition = track.disposition & ~Disposition.default
        stream.metadata.update({name: track.metadata[name] for name in _TRACK_TAGS if name in track.metadata})
        streams.append(stream)
    if track is media.sounds[0]:
        streams[0].disposition |= Disposition.default
    return _encode_sound(media.path, track.index, start, end, layout, streams)


def _encode_sound(
    path: Path, index: int, start: float, end: float, layout: str, streams: list[AudioStream]
) -> Iterator[Packet]:
    position = 0
    with open_media(path) as media:
        track = next(one for one in media.sounds if one.index == index)
        for samples in sound_between(media, track, start, end, _SAMPLE_RATE, layout):
            for stream, own in zip(streams, samples.reshape(len(streams), -1, samples.shape[1]), strict=True):
                frame = av.AudioFrame.from_ndarray(own, "fltp", stream.layout.name)
                frame.rate, frame.pts, frame.time_base = _SAMPLE_RATE, position, Fraction(1, _SAMPLE_RATE)
                yield from stream.encode(frame)
            position += samples.shape[1]
        for stream in streams:
            yield from stream.encode()
        silent_from = start + position / _SAMPLE_RATE
        if media.joined_seconds and silent_from < min(end, media.joined_seconds) - 1:
            _log.warning("%s: no sound can be read after %.1f s, so the clip lacks it", path, silent_from)
