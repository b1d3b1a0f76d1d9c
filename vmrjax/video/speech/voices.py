"""Cuts sound into the windows that Whisper takes, at pauses, and leaves out what has no voice in it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from faster_whisper.vad import get_vad_model
from jaxtyping import Float32

from vmrjax.video.encoders.runtime import onnx_runtime

Sound = Float32[np.ndarray, " samples"]

RATE = 16_000
# Silero's detector gives the probability of a voice for each step of 32 ms. Whisper takes 30 s.
_STEP = 512
_WINDOW = 30 * RATE // _STEP
# A voice must be this likely on average for so many steps. So many more are kept around it.
_LIKELY, _SHORTEST, _MARGIN = 0.6, 8, 16
# A window ends at a pause among its last steps.
_PAUSE_WITHIN = 125


class Window(NamedTuple):
    start: float
    sound: Sound

    def halves(self) -> tuple["Window", "Window"]:
        first = len(self.sound) // _STEP // 2 - _PAUSE_WITHIN // 2
        cut = _STEP * (first + _quietest(self.sound[_STEP * first :][: _STEP * _PAUSE_WITHIN]))
        return Window(self.start, self.sound[:cut]), Window(self.start + cut / RATE, self.sound[cut:])


def voiced_windows(blocks: Iterable[Sound]) -> Iterator[Window]:
    """Holds no more than one window at a time, however long the sound is."""
    # The detector would import it with its telemetry on.
    onnx_runtime()
    coming, held, done = iter(blocks), np.zeros(0, np.float32), 0
    while len(held := _filled(held, coming)):
        steps = min(-(-len(held) // _STEP), _WINDOW)
        sound = np.pad(held, (0, _STEP))[: steps * _STEP]
        is_last = len(held) <= len(sound)
        # The detector writes into its input.
        voiced = np.flatnonzero(_smoothed(get_vad_model()(sound.copy()).ravel()) > _LIKELY)
        if not len(voiced):
            used = steps if is_last else steps - _MARGIN
        elif voiced[0] > 2 * _MARGIN and not is_last:
            used = voiced[0] - _MARGIN
        else:
            first, used = max(voiced[0] - _MARGIN, 0), min(voiced[-1] + _MARGIN, steps)
            if used == steps and not is_last:
                used += _quietest(sound[-_PAUSE_WITHIN * _STEP :]) - _PAUSE_WITHIN
            yield Window(float((done + first) * _STEP / RATE), sound[first * _STEP : used * _STEP])
        held, done = held[used * _STEP :], done + used


def _filled(held: Sound, coming: Iterator[Sound]) -> Sound:
    """Returns more than a window of sound, unless it ends before."""
    parts, count = [held], len(held)
    while count <= _WINDOW * _STEP and (block := next(coming, None)) is not None:
        parts.append(block)
        count += len(block)
    return np.concatenate(parts)


def _smoothed(steps: Float32[np.ndarray, " steps"]) -> Float32[np.ndarray, " steps"]:
    return np.convolve(steps, np.full(_SHORTEST, 1 / _SHORTEST))[_SHORTEST // 2 :][: len(steps)]


def _quietest(sound: Sound) -> int:
    """Returns the step in the middle of the deepest pause."""
    loudness = _smoothed(np.square(sound).reshape(-1, _STEP).mean(axis=1))
    return _SHORTEST + int(np.argmin(loudness[_SHORTEST:-_SHORTEST]))
