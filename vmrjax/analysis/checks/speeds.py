"""How many queries a second the step takes, and how many the loader gives, at a paper's sizes."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax

from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax.analysis.checks.trials import DATASET, generated_job, whole_batch
from vmrjax.config.loading import preset
from vmrjax.training.trainer import Pace, Trainer

# I3D's size.
_VIDEOS, _FEATURE_WIDTH, _ROWS_PER_SECOND = 100, 1024, 4
_SECONDS_OF_STEPS, _SECONDS_OF_A_LOADER = 1.5, 0.5


class Speed(NamedTuple):
    """Queries a second. The loaders run alone in one thread, and the features come from memory."""

    model: str
    precision: str
    batch_size: int
    step: float
    resident_loader: float | None
    streaming_loader: float


def measure_speed(model: str) -> Speed:
    settings = preset(f"{DATASET}:{model}")
    size = whole_batch(settings.train.batch_size)
    settings = settings.overridden({"train.batch_size": size, "train.steps": 10**9, "train.workers": 0})
    job, mesh = generated_job(settings, _VIDEOS, _FEATURE_WIDTH, _ROWS_PER_SECOND), make_mesh()
    with job.loading(0, mesh) as batches:
        trainer = Trainer(job, mesh, replicate(job.initial_state(), mesh), 0, batches)
        list(trainer.run(1, StopRequest()))
        # A CPU has next to nothing to warm up, so a first step that takes seconds is all that is needed.
        is_enough = jax.default_backend() == "cpu" and trainer.pace.seconds >= _SECONDS_OF_STEPS
        warm = Pace() if is_enough else trainer.pace
        while trainer.pace.since(warm).seconds < _SECONDS_OF_STEPS:
            list(trainer.run(2 * trainer.done, StopRequest()))
    resident = size * _a_second(job.batches(resident=True).__next__) if job.feed.is_resident else None
    step, streaming = trainer.pace.since(warm).queries_per_second, size * _a_second(job.batches().__next__)
    return Speed(model, job.model.precision, size, step, resident, streaming)


def _a_second(call: Callable[[], object]) -> float:
    call()
    calls, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS_OF_A_LOADER:
        call()
        calls += 1
    return calls / seconds
