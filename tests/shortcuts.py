"""Cheaper ways to a finished run, for tests of what is done with one."""

import functools
import json
import math
import os
import sys

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from processes import run

from vmrjax.training import step
from vmrjax.training.job import Job

_OFFLINE_DEMO = (
    "import os, sys\n"
    "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(9))\n"
    "from vmrjax.cli.main import main\n"
    "main(['demo'])"
)


def _random_like(weights):
    """Scaled as an initialiser would, so that scores neither saturate nor all come out the same."""
    random = np.random.default_rng(0)

    def draw(path, array):
        spread = math.prod(array.shape[:-1]) ** -0.5 if array.ndim > 1 else 0.05
        return np.asarray(random.normal(1 if path[-1].key == "scale" else 0, spread, array.shape), array.dtype)

    return jax.tree.map_with_path(draw, weights)


def start_from_numpy_weights(monkeypatch):
    """The initialisers are only traced. Compiling a generator for each array takes longer than a tiny run."""

    def initial_state(job):
        shapes = jax.eval_shape(functools.partial(step.initial_state, job.model, job.optimiser, 0), job.feed.sample(1))
        state = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)
        return state._replace(params=_random_like(state.params))

    monkeypatch.setattr(Job, "initial_state", initial_state)


def train_at_random(monkeypatch):
    """Training then moves every weight, but compiles neither the initialisers nor a backward pass."""

    def gradients_of(model, state, *_, **__):
        return _random_like(state.params), {"loss": jnp.zeros(())}

    start_from_numpy_weights(monkeypatch)
    monkeypatch.setattr(step, "gradients_of", gradients_of)


def finished_demo(tmp_path_factory):
    """Runs `vmrjax demo`, with no connection, once for all workers. Returns its folder, output and messages."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "demo"
    folder.mkdir(exist_ok=True)
    with filelock.FileLock(folder / "lock"):
        if not (printed := folder / "printed.json").exists():
            finished = run(sys.executable, "-c", _OFFLINE_DEMO, cwd=folder, TFDS_DATA_DIR=str(folder / "tfds"))
            printed.write_text(json.dumps([finished.stdout, finished.stderr]))
    return folder / "vmrjax-demo", *json.loads(printed.read_text())
