"""What `test_scale.py` runs in a process that has four devices."""

import gc

import chex
import jax
import numpy as np
from tiny import SENTENCES, TinyModel, example

from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax.config.settings import Settings
from vmrjax.training.job import Job
from vmrjax.training.step import State
from vmrjax.training.trainer import Trainer

STEPS = 10
# Each further layer is split as the one before, and would only take longer to compile.
SHALLOW = {"tcn": {"model.layers": 2}, "tan": {"model.layers": 2}, "detr": {"model.decoder_layers": 1}}


def start():
    jax.config.update("jax_num_cpu_devices", 4)
    gc.set_threshold(50_000)


def on_mesh(job, first, devices):
    mesh = make_mesh(jax.devices()[:devices])
    with job.loading(0, mesh) as batches:
        trainer = Trainer(job, mesh, replicate(first, mesh), 0, batches)
        return [taken.losses for taken in trainer.run(STEPS, StopRequest())], jax.device_get(trainer.state)


def under_pmap(job, first, resident):
    step = jax.pmap(lambda state, batch: job.step(state, batch, "devices"), axis_name="devices")
    state, found = jax.tree.map(lambda array: np.stack([array] * 4), first), []
    for batch in job.batches(devices=4, resident=resident):
        state, losses = step(state, batch)
        found.append({name: float(np.asarray(value)[0]) for name, value in losses.items()})
    return found, jax.tree.map(lambda array: np.asarray(array)[3], state)


def compare(name, with_pmap):
    """Returns the numbers of steps and of devices."""
    jax.config.update("jax_enable_x64", False)
    examples = [example(SENTENCES[at % 4], (at % 5, at % 5 + 3.5), 9 + at, f"video{at}", at) for at in range(24)]
    overrides = {"train.steps": STEPS, "train.batch_size": 8, "train.learning_rate": 1e-3}
    tiny = TinyModel(name, overrides | next((own for kind, own in SHALLOW.items() if kind in name), {}), examples)
    job = Job(tiny.config, tiny.model, examples, tiny.vocabulary, tiny.pad_shapes)
    # The one device's batches are made on the host, and the four devices' mostly in the step.
    streamed = Job(
        Settings.of(tiny.config).overridden({"train.loader": "stream"}),
        tiny.model,
        examples,
        tiny.vocabulary,
        tiny.pad_shapes,
    )
    first = jax.device_get(State(np.int32(0), tiny.params, job.optimiser.init(tiny.params)))
    if with_pmap:
        # In float32, Adam turns the rounding of a gradient that should be zero into a step of full size.
        jax.config.update("jax_enable_x64", True)
        first = jax.tree.map(lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array, first)
    (alone, _), (together, state) = on_mesh(streamed, first, 1), on_mesh(streamed if name == "cmi" else job, first, 4)
    chex.assert_trees_all_close(together, alone, rtol=1e-3, atol=1e-6)
    if with_pmap:
        mapped, mapped_state = under_pmap(job, first, resident=name != "cmi+dfm")
        chex.assert_trees_all_close(mapped, together, rtol=1e-3, atol=1e-6)
        # Adam's moments are the gradients, whose scale its update would hide.
        for tree in ("params", "optimiser"):
            start, expected, found = (ravel(getattr(one, tree)) for one in (first, state, mapped_state))
            assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected - start)
    return len(alone), jax.device_count()


def ravel(tree):
    return np.concatenate([array.ravel() for array in jax.tree.leaves(tree) if array.dtype.kind == "f"])
