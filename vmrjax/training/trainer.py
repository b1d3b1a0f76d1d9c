"""Keeps the devices busy: batches are made ahead, and losses are read late, so the host never waits for a new step."""

import collections
import concurrent.futures
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vmrjax._support.compilation import Compiled, seconds_compiling
from vmrjax._support.memory import memory_errors
from vmrjax._support.stopping import StopRequest
from vmrjax.data.resident import ResidentBatch
from vmrjax.training.hosts import highest_of_hosts
from vmrjax.training.job import Job
from vmrjax.training.mesh import placed
from vmrjax.training.schedule import Schedule
from vmrjax.training.step import AnyBatch, Losses, State, Step

_CALLS_IN_FLIGHT = 2
_SECONDS_BETWEEN_SAVES = 60
_LEAST_SECONDS = 1e-9


class Pace(NamedTuple):
    """Totals over steps alone: compiling, validating and saving are left out."""

    queries: int = 0
    seconds: float = 0.0
    seconds_without_input: float = 0.0

    def since(self, earlier: "Pace") -> "Pace":
        return Pace._make(now - then for now, then in zip(self, earlier, strict=True))

    @property
    def queries_per_second(self) -> float:
        return self.queries / max(self.seconds, _LEAST_SECONDS)

    @property
    def input_wait_percent(self) -> float:
        return 100 * self.seconds_without_input / max(self.seconds, _LEAST_SECONDS)


class Taken(NamedTuple):
    """A step that the devices have finished."""

    step: int
    losses: dict[str, float]
    pace: Pace
    # Since this process's first step.
    seconds: float
    # A copy of the state after it, which later steps leave alone, if it is to be validated or saved.
    snapshot: State | None = None
    is_time_to_save: bool = False


class _Started(NamedTuple):
    """One call to the devices. Each loss has a row for each of its steps, or is a scalar if there is one."""

    steps: range
    losses: Losses
    # The signal that any host had received by then, or 0.
    signal: jax.Array | int
    snapshot: State | None
    is_time_to_save: bool


class Trainer:
    def __init__(self, job: Job, mesh: Mesh, state: State, done: int, batches: Iterator[list[AnyBatch]]) -> None:
        self.state, self.done, self._mesh, self._batches = state, done, mesh, batches
        self.pace = Pace()
        self._train, self._steps_per_call = job.settings.train, job.feed.steps_per_call
        self.step = Step(job.model, job.optimiser, job.settings.seed, mesh, self._train.deterministic)
        self._started: collections.deque[_Started] = collections.deque()
        self._waiting: list[ResidentBatch] = []
        self._copy = Compiled(_copy_of_state)
        self._first_step_time = self._last_save_time = self._clock = self._waited = 0.0
        self._is_stopped = False
        self._feed, self._prepared_stage = job.feed, 0

    def run(self, until: int, request: StopRequest, schedule: Schedule | None = None) -> Iterator[Taken]:
        """Yields each step, with the snapshots of any schedule. A signal ends it, at the same step on every host."""
        size, microbatches = self._train.batch_size, self._train.accumulate
        advice = f"Lower --config.train.batch_size, or keep it and pass --config.train.accumulate={2 * microbatches}."
        if jax.default_backend() != "cpu" and self._train.loader != "stream":
            advice += " If the data stays on the device, --config.train.loader=stream frees its room."
        is_alone = jax.process_count() == 1
        self._clock = self._now()
        with memory_errors(f"training with a batch size of {size}", advice):
            while self.done < until and not self._is_stopped:
                self._start(min(until, schedule.next_snapshot(self.done)) if schedule else until, request, schedule)
                if len(self._started) > _CALLS_IN_FLIGHT:
                    self._is_stopped = bool(self._started[0].signal)
                    yield from self._finish_oldest()
                self._is_stopped |= is_alone and bool(request.signal)
            while self._started:
                yield from self._finish_oldest()

    def _start(self, until: int, request: StopRequest, schedule: Schedule | None) -> None:
        batches, stacked = self._next_input(until - self.done)
        self.state, losses = self.step(self.state, *batches, steps=stacked)
        steps = range(self.done + 1, self.done + 1 + (stacked or 1))
        self.done, now = steps[-1], time.perf_counter()
        if not self._first_step_time:
            self._first_step_time = self._last_save_time = now
        snapshot, is_time_to_save = None, False
        if schedule:
            self._prepare_next_stage(batches[0], schedule.steps)
            if is_time_to_save := not schedule.save_every and now - self._last_save_time >= _SECONDS_BETWEEN_SAVES:
                self._last_save_time = now
            if is_time_to_save or schedule.validates(self.done) or schedule.saves(self.done):
                # Of one device's arrays, since hosts that go by their own clocks can run no program together.
                snapshot = self._copy(jax.tree.map(lambda array: array.addressable_data(0), self.state))
        signal = highest_of_hosts(request.signal, self._mesh)
        self._started.append(_Started(steps, losses, signal, snapshot, is_time_to_save))

    def _prepare_next_stage(self, like: AnyBatch, last_step: int) -> None:
        """Compiles the next length in the background. Steps that need it sooner wait, and meet any fault themselves."""
        first = min((first for first in self._feed.stages if self.done <= first < last_step), default=0)
        # Several hosts must start their programs in the same order, which two threads would not.
        if first <= self._prepared_stage or jax.process_count() > 1:
            return
        self._prepared_stage = first
        state = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=one.sharding), self.state)

        def prepare() -> None:
            with self._feed.preview(first, self._mesh, like) as previewed:
                for batches in previewed:
                    if self._steps_per_call > 1:
                        self.step.prepare(state, self._in_one_call(batches), steps=1)
                    else:
                        self.step.prepare(state, *(placed(batch, self._mesh) for batch in batches))

        thread = concurrent.futures.ThreadPoolExecutor(1, "compiling")
        thread.submit(prepare)
        thread.shutdown(wait=False)

    def _next_input(self, most: int) -> tuple[list[AnyBatch], int]:
        """Returns one step's microbatches and 0, or one batch of stacked pointers and how many steps it holds."""
        asked = time.perf_counter()
        if self._steps_per_call > 1:
            found = self._stacked(min(most, self._steps_per_call))
        else:
            found = [placed(batch, self._mesh) for batch in next(self._batches)], 0
        # Time is lost only if the devices ran out of work meanwhile. All of the wait then counts.
        if not self._started or self._started[-1].losses["loss"].is_ready():  # type: ignore[attr-defined]
            self._waited += time.perf_counter() - asked
        return found

    def _stacked(self, most: int) -> tuple[list[AnyBatch], int]:
        while len(self._waiting) < most:
            self._waiting += next(self._batches)  # type: ignore[arg-type]
        first = self._waiting[0]
        alike = list(itertools.takewhile(lambda one: one.layout == first.layout, self._waiting[:most]))
        del self._waiting[: len(alike)]
        return [self._in_one_call(alike)], len(alike)

    def _in_one_call(self, alike: list[ResidentBatch]) -> AnyBatch:
        padded = alike + alike[:1] * (self._steps_per_call - len(alike))
        pointers = jax.tree.map(lambda *arrays: np.array(arrays), *(one.pointers for one in padded))
        return placed(dataclasses.replace(alike[0], pointers=pointers), self._mesh, axis=1)

    def _finish_oldest(self) -> Iterator[Taken]:
        steps, on_device, _, snapshot, is_time_to_save = self._started.popleft()
        losses = {name: values.ravel().tolist() for name, values in jax.device_get(on_device).items()}
        before, self._clock = self._clock, self._now()
        each, elapsed = (self._clock - before) / len(steps), time.perf_counter() - self._first_step_time
        for row, step in enumerate(steps):
            queries, seconds, waited = self.pace
            waited += (self._waited - waited) / len(steps[row:])
            self.pace = Pace(queries + self._train.batch_size, seconds + each, waited)
            taken = Taken(step, {name: values[row] for name, values in losses.items()}, self.pace, elapsed)
            yield taken._replace(snapshot=snapshot, is_time_to_save=is_time_to_save) if step == steps[-1] else taken
        if snapshot:
            # The caller may have held the steps up to deal with it.
            self._clock = self._now()

    def _now(self) -> float:
        return time.perf_counter() - seconds_compiling()


def _copy_of_state(state: State) -> State:
    return jax.tree.map(jnp.copy, state)
