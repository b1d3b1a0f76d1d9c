"""The training loop, the same for every model: train, save, validate, and pick up again wherever it was cut off."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from vmrjax.kernels.sharding import replicate
from vmrjax.storage.checkpoints import Saved, Score
from vmrjax.storage.logs import Callback, RunLogs
from vmrjax.storage.workdir import Workdir
from vmrjax.support.errors import Stopped, UserError
from vmrjax.support.progress import progress_bar
from vmrjax.support.stopping import stopping_later
from vmrjax.training import hosts
from vmrjax.training.job import Job
from vmrjax.training.mesh import describe
from vmrjax.training.step import Params, State
from vmrjax.training.trainer import Pace, Trainer

_TRACED_STEPS = 5

_log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        job: Job,
        mesh: Mesh,
        workdir: Workdir,
        validate: Callable[[Params], dict[str, float]],
        callback: Callback | None = None,
    ) -> None:
        self._job, self._mesh, self._workdir, self._validate = job, mesh, workdir, validate
        self._schedule = job.schedule
        self._checkpoints = workdir.checkpoints
        self._logs = RunLogs(workdir.path, hosts.is_first(), callback)
        self._saved = 0
        self._pace_when_logged = self._pace_when_told = Pace()

    def run(self, first_weights: Callable[[Params], Params], profile: bool = False) -> None:
        """Trains from the latest checkpoint, or else from `first_weights` of fresh ones, to the last step."""
        state = self._open(first_weights)
        if self._goes_on():
            _log.info("%s", self._job.feed.describe())
            with (
                self._job.loading(self._saved, self._mesh) as batches,
                progress_bar(self._schedule.steps, "Training", "steps", initial=self._saved) as bar,
            ):
                trainer = Trainer(self._job, self._mesh, state, self._saved, batches)
                del state
                while self._goes_on():
                    self._train_and_save(trainer, bar, profile)
                    profile = False
                    if self._schedule.validates(trainer.done):
                        self._score(trainer.state, trainer.pace)
        if self._saved < self._schedule.steps:
            _log.info("Stopped early: %d validation(s) brought no gain", self._job.settings.train.patience)
        self._logs.draw()

    def _goes_on(self) -> bool:
        """Returns whether to train on. Only checkpoints decide, so a resumed run stops where an unbroken one does."""
        patience = self._job.settings.train.patience
        if self._saved >= self._schedule.steps or not (patience and self._schedule.validates(self._saved)):
            return self._saved < self._schedule.steps
        best = hosts.on_first(self._checkpoints.best_step)
        return self._saved - best < patience * self._schedule.validate_every

    def _open(self, first_weights: Callable[[Params], Params]) -> State:
        saved = hosts.on_first(self._checkpoints.latest)
        if saved:
            structure: Any = jax.tree.structure(jax.eval_shape(self._job.optimiser.init, saved.params))
            state = State(np.int32(saved.step), saved.params, structure.unflatten(saved.optimiser))  # type: ignore[arg-type]
            self._saved = saved.step
        else:
            state = self._job.initial_state()
            state = state._replace(params=first_weights(state.params))
        state = replicate(state, self._mesh)
        size = sum(array.size for array in jax.tree.leaves(state.params))
        _log.info(
            "%s %s parameters in %s on %s, from step %d to %d",
            *("Resuming" if saved else "Training", f"{size:,}", self._job.model.precision, describe(self._mesh)),
            *(self._saved, self._schedule.steps),
        )
        scored = hosts.on_first(self._drop_stale_scores)
        is_unscored = self._schedule.validates(self._saved) and self._saved not in scored
        last_scored = self._saved - 1 if is_unscored else self._saved
        self._logs.rewind(
            lambda step: step <= self._saved and self._schedule.logs(step),
            lambda step: step <= last_scored and self._schedule.validates(step),
        )
        if is_unscored:
            self._score(state, Pace())
        return state

    def _drop_stale_scores(self) -> list[int]:
        """Returns the scored steps. A lengthened run drops its former last step's score, to end as an unbroken one."""
        for step in self._checkpoints.scores():
            if not self._schedule.validates(step):
                self._checkpoints.set_score(step, None)
        self._checkpoints.prune()
        return list(self._checkpoints.scores())

    def _train_and_save(self, trainer: Trainer, bar: tqdm, profile: bool) -> None:
        until = self._schedule.next_save(trainer.done)
        with stopping_later() as request:

            def train(last: int) -> None:
                for step, losses in trainer.run(last, request):
                    self._log_step(step, losses, trainer, bar)

            if profile:
                # The step that compiles is left out, unless it is the only one.
                train(min(trainer.done + 1, until - 1))
                with self._trace():
                    train(min(trainer.done + _TRACED_STEPS, until))
            train(until)
            self._save(trainer.state, trainer.done)
            if signal := int(hosts.highest_of_hosts(request.signal, self._mesh)):
                raise Stopped(signal, self._saved)
        if request.signal:
            raise Stopped(request.signal)

    def _log_step(self, step: int, losses: dict[str, float], trainer: Trainer, bar: tqdm) -> None:
        if spoilt := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise self._diverged(step, f"the loss ({', '.join(spoilt)})")
        if self._schedule.logs(step):
            seconds = round(time.perf_counter() - trainer.first_step_time, 3)
            pace = trainer.pace.since(self._pace_when_logged)
            self._pace_when_logged = trainer.pace
            self._logs.add("train", {"step": step, "loss": losses["loss"], **losses, "seconds": seconds})
            speed = {name: round(getattr(pace, name), 2) for name in ("queries_per_second", "input_wait_percent")}
            self._logs.add("speed", {"step": step, **speed})
        bar.set_postfix_str(
            f"loss {losses['loss']:.4f}, {trainer.pace.queries_per_second:,.1f} queries/s", refresh=False
        )
        bar.update()

    def _save(self, state: State, step: int) -> None:
        params, optimiser = jax.device_get((state.params, jax.tree.leaves(state.optimiser)))
        # A last update can spoil the state after a finite loss.
        if not all(np.isfinite(array).all() for array in jax.tree.leaves((params, optimiser))):
            raise self._diverged(step, "a weight or its optimiser's state")
        self._logs.sync()
        hosts.on_first(self._checkpoints.save, Saved(step, params, optimiser))
        self._saved = step

    def _score(self, state: State, pace: Pace) -> None:
        step = self._saved
        names = self._job.settings.train.select_by
        metrics = self._validate(state.params)
        self._logs.add("validation", {"step": step, **metrics})
        self._logs.sync()
        score = Score(sum(metrics[name] for name in names), is_regular=step % self._schedule.validate_every == 0)
        hosts.on_first(self._checkpoints.set_score, step, score)
        recent = pace.since(self._pace_when_told)
        self._pace_when_told = pace
        speed = f" ({recent.queries_per_second:,.1f} queries/s, {recent.input_wait_percent:.1f}% waiting for input)"
        figures = ", ".join(f"{name} {metrics[name]:.2f}" for name in names)
        _log.info("Step %d: %s%s", step, figures, speed if recent.queries else "")
        self._logs.draw_now_and_then()

    @contextlib.contextmanager
    def _trace(self) -> Iterator[None]:
        folder = self._workdir.path / "profile"
        with jax.profiler.trace(folder, create_perfetto_trace=True) if hosts.is_first() else contextlib.nullcontext():
            yield
        _log.info("A trace is in %s", folder)

    def _diverged(self, step: int, what: str) -> UserError:
        kept = f"The last good checkpoint, of step {self._saved}, is kept." if self._saved else "Nothing was saved yet."
        return UserError(
            f"Training stopped at step {step}: {what} is not finite. {kept} "
            "Try a lower --config.train.learning_rate, or --config.train.clip_norm=1, in a new work directory."
        )
