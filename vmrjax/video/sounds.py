"""Decodes a track of sound, on the clock of the pictures."""

import math
from collections.abc import Iterator

import av
import numpy as np
from av.audio.stream import AudioStream
from jaxtyping import Float32

from vmrjax.video.containers import Media
from vmrjax.video.ffmpeg_io import raise_if_out_of_memory
from vmrjax.video.frames import seek

Samples = Float32[np.ndarray, "channels samples"]

# Sound that is this many seconds out of step with its timestamps is put back in step.
_SLIP = 0.05
# A decoder needs the packets before the first that is wanted.
_RUN_UP = 1


def sound_between(
    media: Media, track: AudioStream, start: float, end: float, rate: int, layout: str
) -> Iterator[Samples]:
    """Yields the sound, with silence in its gaps, so that what follows stays with its pictures. It may end early."""
    wanted, done = math.inf if end == math.inf else round((end - start) * rate), 0
    for second, samples in _resampled(media, track, start, rate, layout):
        at = done if second is None else round((second - start) * rate)
        if done and abs(at - done) <= _SLIP * rate:
            at = done
        while (gap := min(at, wanted) - done) > 0:
            yield np.zeros((len(samples), count := int(min(gap, rate))), np.float32)
            done += count
        if count := int(max(min(at + samples.shape[1], wanted) - done, 0)):
            yield np.ascontiguousarray(samples[:, done - at :][:, :count])
            done += count
        if done == wanted:
            return


def _resampled(
    media: Media, track: AudioStream, start: float, rate: int, layout: str
) -> Iterator[tuple[float | None, Samples]]:
    resampler, source_form = av.AudioResampler(), None
    for frame in _frames_from(media, track, start - _RUN_UP):
        if (form := (frame.format.name, frame.layout.name, frame.rate)) != source_form:
            # Channels that are mixed down could otherwise add up to more than full scale.
            resampler = av.AudioResampler("fltp", layout, rate, options={"rematrix_maxval": "1"})
            source_form = form
        for made in resampler.resample(frame):
            yield None if made.time is None else made.time - media.origin, np.asarray(made.to_ndarray(), np.float32)


def _frames_from(media: Media, track: AudioStream, start: float) -> Iterator[av.AudioFrame]:
    if start > 0:
        seek(media, start)
    for packet in media.packets():
        if packet.stream is not track:
            continue
        ends = None if packet.pts is None else (packet.pts + (packet.duration or 0)) * (packet.time_base or 0)
        if ends is None or ends - media.origin > start:
            try:
                yield from track.decode(packet)
            except (av.FFmpegError, ValueError) as error:
                # A recording can stop in the middle of a packet. Silence takes its place.
                raise_if_out_of_memory(error)
