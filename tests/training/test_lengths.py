"""A run starts with one length, and takes up others at steps that its data and settings decide."""

import concurrent.futures
import itertools
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from tiny import SENTENCES, TinyModel, example

from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax.config.loading import build_model, preset
from vmrjax.config.settings import Settings
from vmrjax.data.generated import like_charades
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.ops.kernels.forms import forms_for
from vmrjax.training import lengths, step
from vmrjax.training.job import Job
from vmrjax.training.trainer import Trainer


@pytest.fixture
def job_of(monkeypatch):
    """Makes jobs on ragged videos, for which a compilation takes five steps."""
    rows = np.random.default_rng(0).lognormal(3, 0.5, 300).astype(int) + 1
    examples = [example(SENTENCES[at % 4], (0, 1), int(count), str(at)) for at, count in enumerate(rows)]

    def job_of(settings):
        tiny = TinyModel("vslnet", {"train.batch_size": 4} | settings, examples)
        monkeypatch.setattr(lengths, "_WORK_OF_A_COMPILATION", 5 * 4 * rows.max() * tiny.model.backbone.width**2)
        return Job(Settings.of(tiny.config), tiny.model, examples, tiny.vocabulary, tiny.pad_shapes)

    return job_of


@pytest.mark.parametrize("model", ["vslnet", "moment_detr"])
def test_at_its_papers_size_a_run_has_one_length_for_dozens_of_steps_and_ends_with_little_padding(model):
    settings = preset(f"charades_sta:{model}")
    examples, vocabulary = like_charades(settings.data, 1000, 4, 1)
    job = Job(settings, build_model(settings, vocabulary), examples, vocabulary, PadShapes.of(examples, vocabulary))
    (_, first), (second_step, _), *_ = job.feed.stages.items()
    assert first.cost(examples, settings.train.batch_size) == 1
    assert 24 < second_step < 300
    assert job.pad_shapes.cost(examples, settings.train.batch_size) < 0.6
    assert len(job.pad_shapes.fewer_rows) <= 3


def test_an_accelerator_keeps_one_length_so_that_its_calls_hold_several_steps():
    settings = preset("charades_sta:vslnet")
    examples, vocabulary = like_charades(settings.data, 400, 4, 1)
    planned = build_model(settings).backbone, settings.train, examples, PadShapes.of(examples, vocabulary)
    assert len(lengths.plan_stages(*planned)) > 1
    with forms_for("gpu"):
        assert lengths.plan_stages(*planned) == {0: planned[-1]}


def test_a_batchs_length_is_the_same_in_a_shorter_run_a_resumed_one_and_from_either_loader(job_of):
    job = job_of({"train.steps": 200})
    padded = [batch.videos["mask"].shape[1] for batch in job.batches()]
    second_step = list(job.feed.stages)[1]
    assert set(padded[:second_step]) == {job.pad_shapes.rows}
    assert set(padded) == {*job.pad_shapes.fewer_rows, job.pad_shapes.rows} > {job.pad_shapes.rows}
    assert [batch.layout.rows for batch in job.batches(7, resident=True)] == padded[7:]
    assert [batch.layout.rows for batch in job_of({"train.steps": 30}).batches(resident=True)] == padded[:30]


@pytest.mark.parametrize("settings", [{}, {"train.loader": "stream"}, {"train.accumulate": 2}])
def test_only_the_first_length_is_compiled_by_the_thread_that_takes_the_steps(job_of, monkeypatch, settings):
    traced = set()

    def gradients_of(model, state, batch, *_):
        rows = batch.layout.rows if hasattr(batch, "layout") else batch.videos["mask"].shape[1]
        traced.add((rows, threading.current_thread() is threading.main_thread()))
        return state.params, {"loss": jnp.float32(rows)}

    # The steps wait for the background here, so that neither can be the first to meet a length by chance.
    shutdown = concurrent.futures.ThreadPoolExecutor.shutdown
    monkeypatch.setattr(concurrent.futures.ThreadPoolExecutor, "shutdown", lambda pool, *_, **__: shutdown(pool))
    monkeypatch.setattr(step, "gradients_of", gradients_of)
    last_step = list(job_of(settings).feed.stages)[3]
    job, mesh, params = job_of(settings | {"train.steps": last_step}), make_mesh(), {"weight": np.ones(2, np.float32)}
    state = replicate(step.State(np.int32(0), params, job.optimiser.init(params)), mesh)
    with job.loading(0, mesh) as batches:
        taken = list(Trainer(job, mesh, state, 0, batches).run(job.steps, StopRequest(), job.schedule))
    assert len(job.pad_shapes.fewer_rows) == 2
    assert traced == {(job.pad_shapes.rows, True), *zip(job.pad_shapes.fewer_rows, itertools.repeat(False))}
    assert {one.losses["loss"] for one in taken} >= {job.pad_shapes.rows, *job.pad_shapes.fewer_rows}
