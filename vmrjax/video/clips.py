"""Cuts a moment out of a video. It is encoded afresh, since a plain copy could start only at a key frame."""

import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av

from vmrjax.errors import UserError, file_errors
from vmrjax.video.containers import Opened, open_video
from vmrjax.video.frames import pictures_between, seek

_TICKS, _SAMPLES = 90_000, 48_000


def cut_clip(video: Path, start: float, end: float, out: Path) -> None:
    """H.264 with AAC sound in an mp4, upright."""
    partial = out.with_name(f".{out.name}.{os.getpid()}.partial")
    try:
        with file_errors(out, "write the clip"):
            with (
                open_video(video) as opened,
                partial.open("wb") as file,
                av.open(file, "w", format="mp4") as clip,
            ):
                _encode(opened, start, end, clip)
            partial.replace(out)
    except av.FFmpegError as error:
        raise UserError(f"{video}: cannot cut {start:.1f} to {end:.1f} s out of it: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def _encode(opened: Opened, start: float, end: float, clip: av.container.OutputContainer) -> None:
    rate = opened.stream.guessed_rate or Fraction(25)
    pictures = clip.add_stream("libx264", rate, {"crf": "20", "preset": "veryfast"})
    pictures.time_base = pictures.codec_context.time_base = Fraction(1, _TICKS)
    has_sound = any(stream.codec_context for stream in opened.container.streams.audio)
    sound = clip.add_stream("aac", _SAMPLES, layout="stereo") if has_sound else None
    frame, latest = None, -1

    def show(frame: av.VideoFrame, second: float) -> None:
        nonlocal latest
        if (ticks := round((second - start) * _TICKS)) > latest:
            frame.pts, frame.time_base, latest = ticks, Fraction(1, _TICKS), ticks
            clip.mux(pictures.encode(frame))

    for second, picture in pictures_between(opened.path, start, end):
        if frame is None:
            # H.264's usual colour format needs even sides.
            pictures.height, pictures.width = (max(2, side - side % 2) for side in picture.shape[:2])
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        show(frame, second)
    if frame is not None and (end - start) - latest / _TICKS > 2 / rate:
        # A screen recording can hold one frame for the rest of the moment.
        show(frame, end - 1 / rate)
    clip.mux(pictures.encode())
    if sound:
        for samples in _sound_between(opened, start, end):
            clip.mux(sound.encode(samples))
        clip.mux(sound.encode())


def _sound_between(opened: Opened, start: float, end: float) -> Iterator[av.AudioFrame]:
    seek(opened, max(start - 1, 0))
    resampler, position = av.AudioResampler("fltp", "stereo", _SAMPLES), None
    for frame in opened.container.decode(next(one for one in opened.container.streams.audio if one.codec_context)):
        second = (frame.time or 0) - opened.origin
        if second >= end:
            return
        if second >= start:
            position = round((second - start) * _SAMPLES) if position is None else position
            frame.pts = None
            for samples in resampler.resample(frame):
                samples.pts, samples.time_base = position, Fraction(1, _SAMPLES)
                position += samples.samples
                yield samples
