"""Cuts a moment out of a video. It is encoded afresh, since a plain copy could start only at a key frame."""

import itertools
import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from vmrjax._support.errors import UserError, file_errors
from vmrjax._support.files import partial_path
from vmrjax.video.containers import Opened, open_video
from vmrjax.video.ffmpeg_io import raise_if_out_of_memory
from vmrjax.video.frames import pictures_between, seek

_TICK_RATE = 90_000
_SAMPLE_RATE = 48_000
_PREVIEW_SIDE = 360
# Sound that is this many seconds out of step with its timestamps is put back in step.
_SLIP = 0.05

_log = logging.getLogger(__name__)


def cut_clip(video: Path, start: float, end: float, out: Path, is_preview: bool = False) -> None:
    """Writes that part of the video to `out`, upright, as an mp4 with H.264 pictures and AAC sound.

    A preview is small, and quick to make.
    """
    partial = partial_path(out)
    try:
        with file_errors(out, "write the clip"):
            _write(video, start, end, partial, is_preview)
            partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)


def _write(video: Path, start: float, end: float, out: Path, is_preview: bool) -> None:
    # Some of FFmpeg's errors are OSErrors too, and must not be blamed on the disk.
    try:
        with open_video(video) as opened, out.open("wb") as file, av.open(file, "w", format="mp4") as clip:
            _encode(opened, start, end, clip, is_preview)
    except av.FFmpegError as error:
        raise_if_out_of_memory(error)
        raise UserError(f"{video}: cannot cut {start:.1f} to {end:.1f} s out of it: {error.strerror}.") from None


def _encode(opened: Opened, start: float, end: float, clip: av.container.OutputContainer, is_preview: bool) -> None:
    quality = {"crf": "24", "preset": "ultrafast"} if is_preview else {"crf": "20", "preset": "veryfast"}
    # An mp4's length is counted in decoding times, which lag by whole still stretches if frames are reordered.
    pictures = clip.add_stream("libx264", opened.frame_rate, quality | {"bf": "0"})
    pictures.time_base = pictures.codec_context.time_base = Fraction(1, _TICK_RATE)
    has_sound = any(stream.codec_context for stream in opened.container.streams.audio)
    sound = clip.add_stream("aac", _SAMPLE_RATE, layout="stereo") if has_sound else None
    durations: dict[int | None, int] = {}

    def write(frame: av.VideoFrame | None) -> None:
        for packet in pictures.encode(frame):
            packet.duration = durations.pop(packet.pts)
            clip.mux(packet)

    for frame, duration in _frames_between(opened.path, start, end, _PREVIEW_SIDE if is_preview else None):
        if not pictures.codec_context.is_open:
            # H.264's usual colour format needs even sides.
            pictures.height, pictures.width = (max(2, side - side % 2) for side in (frame.height, frame.width))
        durations[frame.pts] = duration
        write(frame)
    write(None)
    if sound:
        position = 0
        for samples in _sound_between(opened, start, end):
            samples.pts, samples.time_base = position, Fraction(1, _SAMPLE_RATE)
            position += samples.samples
            clip.mux(sound.encode(samples))
        clip.mux(sound.encode())
        silent_from = start + position / _SAMPLE_RATE
        if opened.joined_seconds and silent_from < min(end, opened.joined_seconds) - 1:
            _log.warning("%s: no sound can be read after %.1f s, so the clip lacks it", opened.path, silent_from)


def _frames_between(
    path: Path, start: float, end: float, shortest_side: int | None
) -> Iterator[tuple[av.VideoFrame, int]]:
    """Yields each frame and its duration in ticks. A still one is repeated each second, so every player shows it."""
    done = 0
    timed = itertools.chain(pictures_between(path, start, end, shortest_side), [(end, None)])
    for (_, picture), (following, _) in itertools.pairwise(timed):
        assert picture is not None
        until = max(round((following - start) * _TICK_RATE), 1)
        while done < until:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = done, Fraction(1, _TICK_RATE)
            duration = _TICK_RATE if until - done > 1.5 * _TICK_RATE else until - done
            done += duration
            yield frame, duration


def _sound_between(opened: Opened, start: float, end: float) -> Iterator[av.AudioFrame]:
    """Yields the sound, with silence wherever the video has none, so that what follows stays with its pictures."""
    resampler, source_form = av.AudioResampler(), None
    reached = start
    for frame in _sound_from(opened, start):
        second = reached if frame.time is None else frame.time - opened.origin
        if second >= end:
            return
        if second < max(start, reached - _SLIP):
            continue
        while second - reached > _SLIP:
            count = round(min(second - reached, 1) * _SAMPLE_RATE)
            silence = av.AudioFrame.from_ndarray(np.zeros((2, count), np.float32), "fltp", "stereo")
            silence.rate = _SAMPLE_RATE
            reached += count / _SAMPLE_RATE
            yield silence
        if (form := (frame.format.name, frame.layout.name, frame.rate)) != source_form:
            resampler, source_form = av.AudioResampler("fltp", "stereo", _SAMPLE_RATE), form
        frame.pts = None
        for samples in resampler.resample(frame):
            reached += samples.samples / _SAMPLE_RATE
            yield samples


def _sound_from(opened: Opened, start: float) -> Iterator[av.AudioFrame]:
    stream = next(one for one in opened.container.streams.audio if one.codec_context)
    if start > 1:
        seek(opened, start - 1)
    for packet in opened.packets():
        if packet.stream is not stream:
            continue
        ends = None if packet.pts is None else (packet.pts + (packet.duration or 0)) * (packet.time_base or 0)
        if ends is None or ends - opened.origin > start - 1:
            try:
                yield from stream.decode(packet)
            except (av.FFmpegError, ValueError) as error:
                # A recording can stop in the middle of a packet. Silence takes its place.
                raise_if_out_of_memory(error)
