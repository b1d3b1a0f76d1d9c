"""Where a run's time went, as its devices saw it: what the host does while they take steps costs nothing."""

import contextlib
import time
from collections.abc import Iterator
from typing import TypeVar

from vmrjax._support.compilation import seconds_compiling

Item = TypeVar("Item")

_PHASES = ("starting", "compiling", "steps", "validation", "saving", "waiting", "scoring")


class Stopwatch:
    """The phases add up to the time since `started`, which is a reading of `time.perf_counter`."""

    def __init__(self, started: float | None = None) -> None:
        now = time.perf_counter()
        self._started = now if started is None else started
        self._seconds = dict.fromkeys(_PHASES, 0.0) | {"starting": now - self._started}
        # The seconds of stepping so far, and since when it goes on. They are one value, since two threads read them.
        self._stepping: tuple[float, float | None] = (0.0, None)
        self._compiling_steps = 0.0

    @contextlib.contextmanager
    def spent_on(self, phase: str) -> Iterator[None]:
        """Counts the seconds in which no step was under way."""
        idle, compiling = self._idle_clock(), seconds_compiling()
        try:
            yield
        finally:
            seconds = self._idle_clock() - idle
            compiling = min(seconds, seconds_compiling() - compiling)
            self._seconds["compiling"] += compiling
            self._seconds[phase] += seconds - compiling

    def stepping(self, steps: Iterator[Item]) -> Iterator[Item]:
        """Counts the seconds that the items take to come, in whichever thread asks for them."""
        while True:
            total, since, compiling = self._stepping[0], time.perf_counter(), seconds_compiling()
            self._stepping = total, since
            item = next(steps, None)
            self._stepping = total + time.perf_counter() - since, None
            self._compiling_steps += seconds_compiling() - compiling
            if item is None:
                return
            yield item

    def note_waiting_for_input(self, seconds: float) -> None:
        self._seconds["steps"] -= seconds

    def seconds(self) -> dict[str, float]:
        """Waiting is all that is left: for input, for the logs and for the plot."""
        seconds = dict(self._seconds)
        seconds["steps"] += self._stepping[0] - self._compiling_steps
        seconds["compiling"] += self._compiling_steps
        seconds["waiting"] = time.perf_counter() - self._started - sum(seconds.values())
        return {phase: round(max(value, 0.0), 2) for phase, value in seconds.items()}

    def _idle_clock(self) -> float:
        total, since = self._stepping
        return (time.perf_counter() if since is None else since) - total


def describe_time(seconds: dict[str, float]) -> str:
    phases = ", ".join(f"{phase} {value:,.1f}" for phase, value in seconds.items())
    return f"The run took {sum(seconds.values()):,.1f} s: {phases}"
