"""Orbax checkpoints: the latest two, and the best on validation."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jax.sharding import Mesh
from orbax.checkpoint import checkpoint_managers as policies

from vmrjax.errors import UserError, file_errors
from vmrjax.training.mesh import replicated
from vmrjax.training.step import Params, State


class Checkpoints:
    """Weights and optimiser are separate items, so that scoring reads only the weights."""

    def __init__(self, folder: Path, mesh: Mesh, *, read_only: bool = False) -> None:
        self._folder, self._sharding = folder.resolve(), replicated(mesh)
        best = policies.BestN(get_metric_fn=_rank, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=_rank,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=not read_only,
            create=not read_only,
        )
        handlers = {item: ocp.StandardCheckpointHandler() for item in ("params", "optimiser")}
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    @property
    def best_step(self) -> int | None:
        return self._manager.best_step()

    def save(self, state: State, score: float | None) -> None:
        step = int(state.step)
        trees = {"params": state.params, "optimiser": state.optimiser}
        items = ocp.args.Composite(**{name: ocp.args.StandardSave(tree) for name, tree in trees.items() if tree})
        with file_errors(self._folder, "save a checkpoint"):
            self._manager.save(step, args=items, metrics=None if score is None else {"score": score, "step": step})

    def restore(self, step: int, like: State) -> State:
        with self._reading(step):
            items = self._restore(step, params=like.params, optimiser=like.optimiser)
        return State(jax.device_put(jax.numpy.int32(step), self._sharding), items["params"], items["optimiser"])

    def restore_params(self, step: int) -> Params:
        with self._reading(step):
            return self._restore(step, params=self._manager.item_metadata(step)["params"].tree)["params"]

    def close(self) -> None:
        self._manager.close()

    def _restore(self, step: int, **likes: Any) -> Any:
        # Naming the sharding lets a run be opened on other devices than it was saved on.
        targets = jax.tree.map(
            lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=self._sharding), likes
        )
        items = ocp.args.Composite(**{name: ocp.args.StandardRestore(target) for name, target in targets.items()})
        return self._manager.restore(step, args=items)

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
            raise UserError(
                f"{self._folder / str(step)}: cannot read this checkpoint ({cause}). "
                "Restore it from a copy, or delete that folder to fall back on an earlier one."
            ) from error


def _rank(metrics: dict[str, float]) -> tuple[float, float]:
    """Of equally good checkpoints, the earliest wins."""
    return metrics["score"], -metrics["step"]
