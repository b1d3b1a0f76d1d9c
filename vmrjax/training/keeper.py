"""Holds the best state in memory, and writes checkpoints in the background when they are due."""

import math

import jax
import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.storage.checkpoints import Checkpoints, Saved, Score
from vmrjax.storage.logs import RunLogs
from vmrjax.training.step import State


class Keeper:
    """Checkpoints are written in the order of their steps, so the best so far is on disk before any later one is."""

    def __init__(self, checkpoints: Checkpoints, logs: RunLogs) -> None:
        self._checkpoints, self._logs = checkpoints, logs
        self._unsaved_best: tuple[Saved, Score] | None = None
        self._saved_step = self._best_step = 0
        self._best_value = -math.inf

    def resume(self, step: int) -> int:
        """Takes note of what is on disk. Returns the best step."""
        self._saved_step = step
        if scores := self._checkpoints.scores():
            self._best_step = self._checkpoints.best_step()
            self._best_value = scores[self._best_step].value
        return self._best_step

    def rank(self, step: int, state: State, score: Score) -> int:
        """Holds the state if it is the best so far. Returns the best step."""
        if score.value > self._best_value:
            # A longer run would not have validated an irregular step, and so would need the best of the others.
            if not score.is_regular:
                self._write_best()
            self._unsaved_best = self._on_host(step, state), score
            self._best_step, self._best_value = step, score.value
        return self._best_step

    def save(self, step: int, state: State, score: Score | None = None) -> None:
        self._write_best()
        if step > self._saved_step:
            self._write(self._on_host(step, state), score)

    def save_one(self, step: int, state: State, score: Score | None) -> None:
        """Writes only the best if that is not on disk. It is nearly as recent, and a run can resume from it too."""
        if self._unsaved_best:
            self._write_best()
        else:
            self.save(step, state, score)

    def finish(self) -> int:
        """Writes the best, waits for the disk, and returns the latest step there."""
        self._write_best()
        self._checkpoints.wait()
        return self._saved_step

    def diverged(self, step: int, what: str) -> UserError:
        saved = self.finish()
        kept = f"The last good checkpoint, of step {saved}, is kept." if saved else "Nothing was saved yet."
        return UserError(
            f"Training stopped at step {step}: {what} is not finite. {kept} "
            "Try a lower --config.train.learning_rate, or --config.train.clip_norm=1, in a new work directory."
        )

    def _on_host(self, step: int, state: State) -> Saved:
        params, optimiser = jax.device_get((state.params, jax.tree.leaves(state.optimiser)))
        # A last update can spoil the state after a finite loss.
        if not all(np.isfinite(array).all() for array in jax.tree.leaves((params, optimiser))):
            raise self.diverged(step, "a weight or its optimiser's state")
        return Saved(step, params, optimiser)

    def _write_best(self) -> None:
        best, self._unsaved_best = self._unsaved_best, None
        if best:
            self._write(*best)

    def _write(self, saved: Saved, score: Score | None) -> None:
        self._logs.sync()
        self._checkpoints.start_saving(saved, score)
        self._saved_step = saved.step
