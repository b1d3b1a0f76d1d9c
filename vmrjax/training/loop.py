"""The training loop, the same for every model: train, validate, save, and pick up again wherever it was cut off."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from vmrjax._support.errors import Stopped
from vmrjax._support.progress import progress_bar
from vmrjax._support.sharding import replicate
from vmrjax._support.stopping import StopRequest, stopping_at_once, stopping_later
from vmrjax.storage.checkpoints import Score
from vmrjax.storage.logs import Callback, RunLogs
from vmrjax.storage.workdir import Workdir
from vmrjax.training import hosts
from vmrjax.training.ahead import running_ahead
from vmrjax.training.job import Job
from vmrjax.training.keeper import Keeper
from vmrjax.training.mesh import describe
from vmrjax.training.step import Params, State
from vmrjax.training.stopwatch import Stopwatch
from vmrjax.training.trainer import Pace, Taken, Trainer

_TRACED_STEPS = 5

_log = logging.getLogger(__name__)


class Loop:
    """It deals with the steps in their order, while later ones are being taken. So no result depends on timing."""

    def __init__(
        self,
        job: Job,
        mesh: Mesh,
        workdir: Workdir,
        validate: Callable[[Params], dict[str, float]],
        stopwatch: Stopwatch,
        callback: Callback | None = None,
    ) -> None:
        self._job, self._mesh, self._workdir, self._validate = job, mesh, workdir, validate
        self._schedule, self._checkpoints, self._spent_on = job.schedule, workdir.checkpoints, stopwatch.spent_on
        self._stopwatch = stopwatch
        self._logs = RunLogs(workdir.path, hosts.is_first(), callback)
        self._keeper = Keeper(self._checkpoints, self._logs)
        self._step = self._best_step = 0
        self._pace_when_logged = self._pace_when_told = Pace()

    def run(self, first_weights: Callable[[Params], Params], profile: bool = False) -> None:
        """Trains from the latest checkpoint, or else from `first_weights` of fresh ones, to the last step."""
        with contextlib.ExitStack() as loading:
            with self._spent_on("starting"):
                state = self._open(first_weights)
                if goes_on := self._goes_on():
                    _log.info("%s", self._job.feed.describe())
                    if later := [first for first in self._job.feed.stages if self._step < first < self._job.steps]:
                        _log.info("Steps get quicker after step %d, when batches start to be padded less", later[0])
                    batches = loading.enter_context(self._job.loading(self._step, self._mesh))
            if goes_on:
                trainer = Trainer(self._job, self._mesh, state, self._step, batches)
                del state
                self._train(trainer, profile)
        if self._step < self._schedule.steps:
            _log.info("Stopped early: %d validation(s) brought no gain", self._job.settings.train.patience)
        with self._spent_on("scoring"):
            self._logs.draw()

    def _goes_on(self) -> bool:
        patience = self._job.settings.train.patience
        if self._step >= self._schedule.steps or not (patience and self._schedule.validates(self._step)):
            return self._step < self._schedule.steps
        return self._step - self._best_step < patience * self._schedule.validate_every

    def _open(self, first_weights: Callable[[Params], Params]) -> State:
        saved = hosts.on_first(self._checkpoints.latest)
        if saved:
            structure: Any = jax.tree.structure(jax.eval_shape(self._job.optimiser.init, saved.params))
            state = State(np.int32(saved.step), saved.params, structure.unflatten(saved.optimiser))  # type: ignore[arg-type]
            self._step = saved.step
        else:
            state = self._job.initial_state()
            state = state._replace(params=first_weights(state.params))
        state = replicate(state, self._mesh)
        size = sum(array.size for array in jax.tree.leaves(state.params))
        _log.info(
            "%s %s parameters in %s on %s, from step %d to %d",
            *("Resuming" if saved else "Training", f"{size:,}", self._job.model.precision, describe(self._mesh)),
            *(self._step, self._schedule.steps),
        )
        scored = hosts.on_first(self._drop_stale_scores)
        is_unscored = self._schedule.validates(self._step) and self._step not in scored
        last_scored = self._step - 1 if is_unscored else self._step
        self._logs.rewind(
            lambda step: step <= self._step and self._schedule.logs(step),
            lambda step: step <= last_scored and self._schedule.validates(step),
        )
        if is_unscored:
            score = self._scored(self._validate(state.params), Pace())
            self._logs.sync()
            hosts.on_first(self._checkpoints.set_score, self._step, score)
        self._best_step = hosts.on_first(self._keeper.resume, self._step)
        return state

    def _drop_stale_scores(self) -> list[int]:
        """Returns the scored steps. A lengthened run drops its former last step's score, to end as an unbroken one."""
        for step in self._checkpoints.scores():
            if not self._schedule.validates(step):
                self._checkpoints.set_score(step, None)
        return list(self._checkpoints.scores())

    def _train(self, trainer: Trainer, profile: bool) -> None:
        with stopping_later() as request:
            try:
                self._follow(trainer, request, profile)
            except Exception:
                # If a save has failed too, its error says which step is whole.
                self._keeper.finish()
                raise
            with self._spent_on("saving"):
                saved = hosts.on_first(self._keeper.finish)
            if signal := int(hosts.highest_of_hosts(request.signal, self._mesh)):
                raise Stopped(signal, saved)
        if request.signal:
            raise Stopped(request.signal)
        self._stopwatch.note_waiting_for_input(trainer.pace.seconds_without_input)

    def _follow(self, trainer: Trainer, request: StopRequest, profile: bool) -> None:
        steps = self._stopwatch.stepping(self._steps(trainer, request, profile))
        with (
            # Several hosts must start their programs in the same order, which two threads would not.
            running_ahead(steps) if jax.process_count() == 1 else contextlib.nullcontext(steps) as steps,
            progress_bar(self._schedule.steps, "Training", "steps", initial=self._step) as bar,
        ):
            for taken in steps:
                self._step = taken.step
                self._log_step(taken, bar)
                if taken.snapshot and not self._deal_with(taken.snapshot, taken, request):
                    return
        # A signal ended the steps.
        hosts.on_first(self._keeper.save, self._step, trainer.state)

    def _steps(self, trainer: Trainer, request: StopRequest, profile: bool) -> Iterator[Taken]:
        def until(last: int) -> Iterator[Taken]:
            return trainer.run(min(last, self._schedule.steps), request, self._schedule)

        if profile:
            # The step that compiles is left out, unless it is the only one.
            yield from until(min(trainer.done + 1, self._schedule.steps - 1))
            folder = self._workdir.path / "profile"
            with (
                jax.profiler.trace(folder, create_perfetto_trace=True) if hosts.is_first() else contextlib.nullcontext()
            ):
                yield from until(trainer.done + _TRACED_STEPS)
            _log.info("A trace is in %s", folder)
        yield from until(self._schedule.steps)

    def _log_step(self, taken: Taken, bar: tqdm) -> None:
        step, losses = taken.step, taken.losses
        if spoilt := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise hosts.on_first(self._keeper.diverged, step, f"the loss ({', '.join(spoilt)})")
        if self._schedule.logs(step):
            pace = taken.pace.since(self._pace_when_logged)
            self._pace_when_logged = taken.pace
            self._logs.add(
                "train", {"step": step, "loss": losses["loss"], **losses, "seconds": round(taken.seconds, 3)}
            )
            speed = {name: round(getattr(pace, name), 2) for name in ("queries_per_second", "input_wait_percent")}
            self._logs.add("speed", {"step": step, **speed})
        bar.set_postfix_str(f"loss {losses['loss']:.4f}, {taken.pace.queries_per_second:,.1f} queries/s", refresh=False)
        bar.update()

    def _deal_with(self, state: State, taken: Taken, request: StopRequest) -> bool:
        """Validates and saves the state after a step, as far as these are due. Returns whether to train on."""
        step, score, validates = self._step, None, self._schedule.validates(self._step)
        if validates and (metrics := self._validate_unless_stopped(state.params, request)):
            score = self._scored(metrics, taken.pace)
        with self._spent_on("saving"):
            if score:
                self._best_step = hosts.on_first(self._keeper.rank, step, state, score)
            # A run that resumes from an unscored step begins by validating it.
            goes_on = self._goes_on() and not (validates and score is None)
            if self._schedule.saves(step) or not goes_on:
                hosts.on_first(self._keeper.save, step, state, score)
            elif taken.is_time_to_save and hosts.is_first():
                self._keeper.save_one(step, state, score)
        if goes_on:
            self._logs.draw_now_and_then()
        return goes_on

    def _validate_unless_stopped(self, params: Params, request: StopRequest) -> dict[str, float] | None:
        # One of several hosts cannot break off alone.
        breaking_off = stopping_at_once() if jax.process_count() == 1 else contextlib.nullcontext()
        try:
            with self._spent_on("validation"), breaking_off:
                return None if hosts.highest_of_hosts(request.signal, self._mesh) else self._validate(params)
        except Stopped as stop:
            request.signal = stop.signal
            return None

    def _scored(self, metrics: dict[str, float], pace: Pace) -> Score:
        step, train = self._step, self._job.settings.train
        self._logs.add("validation", {"step": step, **metrics})
        recent = pace.since(self._pace_when_told)
        self._pace_when_told = pace
        speed = f" ({recent.queries_per_second:,.1f} queries/s, {recent.input_wait_percent:.1f}% waiting for input)"
        figures = ", ".join(f"{name} {metrics[name]:.2f}" for name in train.select_by)
        _log.info("Step %d: %s%s", step, figures, speed if recent.queries else "")
        bonus = 0 if train.patience else train.later_bonus * step / self._schedule.validate_every
        merit = sum(metrics[name] for name in train.select_by) + bonus
        return Score(merit, is_regular=step % self._schedule.validate_every == 0)
