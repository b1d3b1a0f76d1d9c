"""The training loop, the same for every model."""

import collections
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict
from tqdm import tqdm

from vmrjax.data.batches import Batch, training_batches
from vmrjax.data.examples import Example
from vmrjax.debias.model import Model
from vmrjax.errors import UserError
from vmrjax.progress import progress_bar
from vmrjax.training.checkpoints import Checkpoints
from vmrjax.training.mesh import replicated, shard_rows
from vmrjax.training.step import Losses, Params, State, initial_state, make_optimiser, make_step
from vmrjax.training.workdir import StepLog, Workdir

# Losses are read this many steps late, so that the host never waits for the step that it has just started.
_STEPS_IN_FLIGHT = 2

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """When things happen, with steps counted from 1."""

    steps: int
    validate_every: int

    @classmethod
    def of(cls, train: ConfigDict, examples: int) -> "Schedule":
        per_epoch = math.ceil(examples / train.batch_size)
        return cls(train.steps or train.epochs * per_epoch, math.ceil(per_epoch / train.validations_per_epoch))

    def validates(self, step: int) -> bool:
        return step % self.validate_every == 0 or step == self.steps


def run_loop(
    model: Model,
    examples: Sequence[Example],
    make_batch: Callable[[Sequence[Example], np.random.Generator], Batch],
    validate: Callable[[Params], dict[str, float]],
    *,
    config: ConfigDict,
    mesh: Mesh,
    workdir: Workdir,
    checkpoints: Checkpoints,
) -> None:
    """Trains from the latest checkpoint, if there is one, to the last step."""
    train, schedule = config.train, Schedule.of(config.train, len(examples))
    done = checkpoints.latest_step or 0
    if done >= schedule.steps:
        return
    optimiser = make_optimiser(train, schedule.steps)
    sample = make_batch(examples[:1], np.random.default_rng(0))
    initialise = jax.jit(functools.partial(initial_state, model, optimiser, config.seed))
    state = checkpoints.restore(done, initialise.eval_shape(sample)) if done else initialise(sample)
    state = jax.device_put(state, replicated(mesh))
    size = sum(array.size for array in jax.tree.leaves(state.params))
    devices = f"{mesh.size} {mesh.devices.flat[0].device_kind} device(s)"
    _log.info(
        "%s %s parameters on %s, from step %d to %d",
        "Resuming" if done else "Training",
        f"{size:,}",
        devices,
        done,
        schedule.steps,
    )
    workdir.train_log.rewind(done)
    workdir.validation_log.rewind(done)

    advance = make_step(model, optimiser, config.seed, mesh)
    steps = range(done, schedule.steps)
    with (
        training_batches(examples, make_batch, batch_size=train.batch_size, seed=config.seed, steps=steps) as batches,
        progress_bar(schedule.steps, "Training", "steps", initial=done) as bar,
    ):
        watcher = _LossWatcher(
            workdir.train_log, bar, checkpoints, lambda step: step % train.log_every == 0 or step in (1, schedule.steps)
        )
        for step, batch in enumerate(batches, done + 1):
            state, losses = advance(state, shard_rows(batch, mesh))
            watcher.add(step, losses)
            if schedule.validates(step) or step % train.checkpoint_every == 0:
                watcher.confirm(step, state)
                score = None
                if schedule.validates(step):
                    metrics = validate(state.params)
                    workdir.validation_log.append({"step": step, **metrics})
                    _log.info("Step %d: %s", step, ", ".join(f"{name} {metrics[name]:.2f}" for name in train.select_by))
                    score = sum(metrics[name] for name in train.select_by)
                checkpoints.save(state, score)


class _LossWatcher:
    """Logs the losses, and stops the run at the first that is not finite."""

    def __init__(self, log: StepLog, bar: tqdm, checkpoints: Checkpoints, is_logged: Callable[[int], bool]) -> None:
        self._log, self._bar, self._checkpoints, self._is_logged = log, bar, checkpoints, is_logged
        self._waiting: collections.deque[tuple[int, Losses]] = collections.deque()
        self._started: float | None = None

    def add(self, step: int, losses: Losses) -> None:
        # The first call returns once the step is compiled, which is when the clock should start.
        self._started = self._started or time.perf_counter()
        self._waiting.append((step, losses))
        self._read(leave=_STEPS_IN_FLIGHT)

    def confirm(self, step: int, state: State) -> None:
        """Makes sure that the state is fit to be saved: a last update can spoil it after a finite loss."""
        self._read(leave=0)
        if not _all_finite(state):
            raise self._diverged(step, "a weight or its optimiser's state")

    def _read(self, leave: int) -> None:
        while len(self._waiting) > leave:
            step, on_device = self._waiting.popleft()
            losses = {name: float(value) for name, value in jax.device_get(on_device).items()}
            if spoilt := [name for name, value in losses.items() if not math.isfinite(value)]:
                raise self._diverged(step, f"the loss ({', '.join(spoilt)})")
            if self._is_logged(step):
                seconds = round(time.perf_counter() - (self._started or 0), 3)
                self._log.append({"step": step, "loss": losses["loss"], **losses, "seconds": seconds})
            self._bar.set_postfix_str(f"loss {losses['loss']:.4f}", refresh=False)
            self._bar.update()

    def _diverged(self, step: int, what: str) -> UserError:
        latest = self._checkpoints.latest_step
        kept = f"The last good checkpoint, of step {latest}, is kept." if latest else "No checkpoint was saved yet."
        return UserError(
            f"Training stopped at step {step}: {what} is not finite. {kept} "
            "Try a lower --config.train.learning_rate, or --config.train.clip_norm=1, in a new work directory."
        )


@jax.jit
def _all_finite(state: State) -> jax.Array:
    return jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(state)]).all()
