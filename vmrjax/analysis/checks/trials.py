"""Small models on the devices, each held to the plain form of the same step on the CPU."""

import functools
import operator
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float

from vmrjax._support.compilation import UNOPTIMISED, compile_tuned
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax.config.loading import build_model, preset
from vmrjax.config.settings import Settings
from vmrjax.data.generated import like_charades
from vmrjax.models.base.model import Model, Params
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.ops.kernels.forms import forms_for
from vmrjax.storage.checkpoints import Checkpoints, Saved
from vmrjax.training.job import Job
from vmrjax.training.mesh import placed
from vmrjax.training.step import Losses, State, gradients_of, initial_state

DATASET = "charades_sta"
# Each is applied to the models that have it.
_SMALL: dict[str, float] = {"model.width": 32, "model.clips": 8, "model.layers": 2, "model.text_layers": 1}
_SMALL |= {"model.feed_forward": 64, "model.encoder_layers": 1, "model.clip_seconds": 0.0}
_VIDEOS, _FEATURE_WIDTH, _ROWS_PER_SECOND = 24, 32, 0.5
_LEAST_BATCH = 8
# A gradient that should be zero is all rounding, so an array counts as at least this share of the whole.
_LEAST_SHARE = 0.02
# Two programs at once could leave the devices waiting for each other in different collectives.
_DEVICES = threading.Lock()


class Errors(NamedTuple):
    """Relative errors: of the loss, and of the gradient of the array of weights that is furthest off."""

    loss: float
    gradient: float
    weights: str = ""


LIMITS = {"float32": Errors(1e-4, 0.01), "tf32": Errors(0.01, 0.2), "bfloat16": Errors(0.02, 0.4)}


def generated_job(settings: Settings, videos: int, feature_width: int, rows_per_second: float) -> Job:
    examples, vocabulary = like_charades(settings.data, videos, feature_width, rows_per_second)
    model = build_model(settings, vocabulary)
    assert isinstance(model, Model)
    return Job(settings, model, examples, vocabulary, PadShapes.of(examples, vocabulary))


def whole_batch(least: int) -> int:
    """Returns the first batch size from `least` on that divides among the devices."""
    return least + -least % jax.device_count()


class Trial:
    """One model, with one set of weights and one batch for every way of computing its step."""

    def __init__(self, model: str) -> None:
        self._preset = preset(f"{DATASET}:{model}")
        # On a CPU, optimising the machine code would be most of the check's time.
        self._tuning = UNOPTIMISED if jax.default_backend() == "cpu" else None
        plain = self._job({"model.precision": "float32", "model.convolution": "plain"})
        with jax.default_device(jax.devices("cpu")[0]), forms_for("cpu"):
            start = functools.partial(initial_state, plain.model, optax.identity(), 0)
            self._state: State = _once(jax.jit(start), plain.feed.sample(1), tuning=UNOPTIMISED)
            compute = jax.jit(functools.partial(gradients_of, plain.model, seed=0))
            self._gradients, self._losses = _once(compute, self._state, next(plain.batches()), tuning=UNOPTIMISED)

    def under_jit(self, precision: str, optimised: bool = False) -> Errors:
        """Runs the step as `train` does: over all devices, with the batch made on them."""
        job, mesh = self._job({"model.precision": precision}), make_mesh()
        with job.loading(0, mesh) as batches:
            batch = placed(next(batches)[0], mesh)
        compute = jax.jit(functools.partial(gradients_of, job.model, seed=0))
        tuning = None if optimised else self._tuning
        return self._errors(*_once(compute, replicate(self._state, mesh), batch, tuning=tuning))

    def under_pmap(self, precision: str) -> Errors:
        job, devices = self._job({"model.precision": precision}), jax.device_count()
        compute = jax.pmap(functools.partial(gradients_of, job.model, seed=0, axis="devices"), "devices")
        copies = jax.tree.map(lambda array: np.stack([array] * devices), self._state)
        batch = next(job.batches(devices=devices, resident=job.feed.is_resident))
        found = _once(compute, copies, batch, tuning=self._tuning)
        each = [self._errors(*jax.tree.map(operator.itemgetter(at), found)) for at in range(devices)]
        return max(each, key=lambda errors: errors.gradient + errors.loss)

    def after_a_restore(self) -> Errors:
        """Takes weights and gradients from the devices to a checkpoint and back. They must not change at all."""
        mesh, saved = make_mesh(), (self._state.params, jax.tree.leaves(self._gradients))
        with tempfile.TemporaryDirectory() as folder:
            Checkpoints(Path(folder)).save(Saved(1, *jax.device_get(replicate(saved, mesh))))
            restored = Checkpoints(Path(folder)).latest()
            assert restored
            found = jax.device_get(replicate((restored.params, list(restored.optimiser)), mesh))
        return Errors(0.0, *_furthest(found, saved))

    def _job(self, settings: Mapping[str, Any]) -> Job:
        known = {name: value for name, value in (_SMALL | dict(settings)).items() if name in self._preset.flat()}
        small = self._preset.overridden(known | {"train.batch_size": whole_batch(_LEAST_BATCH), "train.workers": 0})
        return generated_job(small, _VIDEOS, _FEATURE_WIDTH, _ROWS_PER_SECOND)

    def _errors(self, gradients: Params, losses: Losses) -> Errors:
        loss = _furthest(losses["loss"], self._losses["loss"])[0]
        return Errors(loss, *_furthest(gradients, self._gradients))


def _once(mapped: Any, *arguments: Any, tuning: dict[str, Any] | None) -> Any:
    """Compiles beside the other trials, and runs alone."""
    compiled = compile_tuned(mapped.lower(*arguments), tuning)
    with _DEVICES:
        return jax.device_get(compiled(*arguments))


def _furthest(found: Any, expected: Any) -> tuple[float, str]:
    """Returns the largest relative error of any array, and its name. What is not finite is infinitely far off."""
    least = _LEAST_SHARE * np.linalg.norm([np.linalg.norm(array) for array in jax.tree.leaves(expected)])

    def error(one: Float[np.ndarray, "*shape"], right: Float[np.ndarray, "*shape"]) -> float:
        relative = np.linalg.norm(one - right) / max(np.linalg.norm(right), least)
        return float(relative) if np.isfinite(relative) else np.inf

    path, largest = max(jax.tree.leaves_with_path(jax.tree.map(error, found, expected)), key=lambda pair: pair[1])
    return largest, jax.tree_util.keystr(path, simple=True, separator="/")
