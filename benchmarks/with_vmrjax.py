"""vmrjax as a contender, on one device, through the same step, loop and predictor as `vmrjax train`."""

import contextlib
import functools
import itertools
import pickle
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.cases import Case, generate
from benchmarks.handover import inputs_of, settings_of, weights_of
from benchmarks.kernels import slowest_kernels
from vmrjax._support.compilation import Compiled, compile_tuned, seconds_compiling
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax.config.loading import build_model
from vmrjax.data.batches import make_batch
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import Batch, PadShapes, Pool
from vmrjax.models.inputs.examples import Example
from vmrjax.training.job import Job
from vmrjax.training.mesh import shard_batch
from vmrjax.training.trainer import Trainer

_ANSWERS = 5


class Machine:
    def describe(self) -> tuple[str, int]:
        """Returns the platform and an accelerator's memory. A process of its own asks, and so lets go of the card."""
        return jax.default_backend(), (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0)

    def close(self) -> None:
        jax.clear_caches()


class WithVmrjax:
    def __init__(self, case: Case, overrides: dict[str, Any]) -> None:
        if case.cpu_batch and jax.default_backend() == "cpu":
            overrides = {"train.batch_size": case.cpu_batch} | overrides
        if not (is_loaded := case.is_loaded(jax.default_backend())):
            overrides = overrides | {"train.loader": "stream"}
        self._case, self._settings = case, case.settings_with(overrides)
        self._steps = case.steps_of_a_turn(jax.default_backend())
        self._examples, self._vocabulary = generate(case, self._settings)
        self._model, self._mesh = build_model(self._settings, self._vocabulary), make_mesh(jax.devices()[:1])
        pad_shapes = PadShapes.of(self._examples, self._vocabulary)
        self._job = Job(self._settings, self._model, self._examples, self._vocabulary, pad_shapes)
        state = replicate(self._job.initial_state(), self._mesh)
        self._loader, self._compiling_weights = contextlib.ExitStack(), seconds_compiling()
        if case.scored:
            self._params, size = state.params, self._settings.evaluation.batch_size
            compiled = CompiledNetwork(self._model, self._mesh, _ANSWERS)
            self._network = Network(compiled, self._params, lambda _: self._vocabulary, pad_shapes, size)
            return
        place = functools.partial(shard_batch, mesh=self._mesh)
        if is_loaded:
            batches = self._loader.enter_context(self._job.loading(0, self._mesh))
        else:
            batches = itertools.cycle([[place(self._batch(examples))] for examples in self._draws()])
        self._trainer = Trainer(self._job, self._mesh, state, 0, batches)

    def describe(self) -> dict[str, Any]:
        return {
            "software": f"jax {jax.__version__}",
            "platform": jax.default_backend(),
            "device": jax.devices()[0].device_kind,
            "precision": self._model.precision,
            "queries": self._case.scored or self._settings.train.batch_size,
            "steps": self._steps,
        }

    def run(self) -> None:
        if self._case.scored:
            self._network.predict(self._examples)
        else:
            list(self._trainer.run(self._trainer.done + self._steps, StopRequest()))

    def warm_up(self) -> float:
        """Returns the seconds that it waited for compiled code."""
        self.run()
        return seconds_compiling() - self._compiling_weights

    def slowest_kernels(self) -> dict[str, float]:
        owner = self._network.compiled if self._case.scored else self._trainer.step
        parts = (part for part in vars(owner).values() if isinstance(part, Compiled))
        return slowest_kernels(self.run, [text for part in parts for text in part.programs()])

    def device_memory(self) -> int | None:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    def close(self) -> None:
        self._loader.close()

    def hand_over(self, path: Path) -> np.ndarray:
        """Writes the baseline's weights and batches. Returns what it must find for the first."""
        settings, draws = settings_of(self._settings, self._model), self._draws()
        settings["model"]["precision"] = self._model.precision
        params = self._params if self._case.scored else self._trainer.state.params
        batches = [self._batch(examples) for examples in draws]
        inputs = [
            inputs_of(self._model, batch, [example.video for example in examples])
            for batch, examples in zip(batches, draws, strict=True)
        ]
        if self._case.scored:
            inputs = [_each_video_once(*both) for both in zip(inputs, draws, strict=True)]
        path.write_bytes(pickle.dumps((settings, weights_of(params), inputs)))
        if self._case.scored:
            return self._best_spans(draws[0])
        objective = jax.jit(lambda params, batch: self._model.run(params, Model.objective, batch))
        outcome = compile_tuned(objective.lower(params, batches[0]), None)(params, batches[0])
        return np.asarray(outcome.loss + outcome.estimator_loss)

    def _draws(self) -> list[list[Example]]:
        if self._case.scored:
            size = self._settings.evaluation.batch_size
            return [self._examples[first : first + size] for first in range(0, len(self._examples), size)]
        random, size = np.random.default_rng(0), self._settings.train.batch_size
        drawn = [random.choice(len(self._examples), size, replace=False) for _ in range(self._case.batches)]
        return [[self._examples[index] for index in indices] for indices in drawn]

    def _batch(self, examples: list[Example]) -> Batch:
        pool, random = Pool(self._examples), np.random.default_rng(0)
        return make_batch(self._model, examples, random, pool, self._vocabulary, self._job.pad_shapes)

    def _best_spans(self, examples: list[Example]) -> np.ndarray:
        """In clips."""
        best = np.array([moments[0][:2] for moments in self._network.predict(examples)])
        durations = np.array([[example.video.duration] for example in examples])
        return np.round(best / durations * self._model.backbone.clips)


def _each_video_once(inputs: dict[str, np.ndarray], examples: list[Example]) -> dict[str, np.ndarray]:
    """The baseline too encodes a video only once for the queries of a batch."""
    _, first, index = np.unique([example.video.name for example in examples], return_index=True, return_inverse=True)
    return inputs | {"rows": inputs["rows"][first], "video_index": index}
