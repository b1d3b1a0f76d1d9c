"""Data that stays on the device gives the batches that the host would make."""

import pickle
import signal
import sys

import chex
import jax
import numpy as np
import pytest
from processes import ended, started
from tiny import SENTENCES, TinyModel, assert_same_run, example, read_lines

import vmrjax
from vmrjax import extend
from vmrjax.config.settings import Settings
from vmrjax.methods.shift import Shift
from vmrjax.models.base import registry
from vmrjax.models.cmi import Cmi
from vmrjax.models.inputs.examples import Example
from vmrjax.models.inputs.windows import Windows
from vmrjax.ops.spans import iou
from vmrjax.training import feed
from vmrjax.training.job import Job

ROWS = (1, 3, 8, 15, 16, 17, 33, 100, 700)


def job_of(name, overrides=None, window=None, absent=()):
    random = np.random.default_rng(0)
    examples = [
        example(SENTENCES[at % 4], tuple(np.sort(random.uniform(0, rows, 2))), rows, str(rows), rows)
        for at, rows in enumerate(ROWS * 2)
    ]
    examples += [Example(one.video, "door", (*one.spans, (0.0, 0.5))) for one in examples[2:5]]
    positions = {"model.max_positions": 16, "data.max_words": 16} if name.startswith(("robust", "vslnet")) else {}
    tiny = TinyModel(name, {"train.batch_size": 6, "train.steps": 8} | positions | (overrides or {}), examples)
    windows = Windows(window, 0.5) if window else None
    pad_shapes = tiny.pad_shapes._replace(rows=min(tiny.pad_shapes.rows, window or tiny.pad_shapes.rows))
    return Job(Settings.of(tiny.config), tiny.model, examples, tiny.vocabulary, pad_shapes, windows, absent)


@pytest.mark.parametrize(
    ("name", "overrides", "window"),
    [
        ("tcn+dcm", {"dcm.negatives": "dataset"}, None),
        ("tan+dfm+shift", {"shift.footage": 0.5}, None),
        ("cmi+dfm", {}, 40),
        ("vslnet+dfm", {}, None),
        ("vslnet+shift", {}, None),
        ("blind_tan+shift", {}, None),
        ("robust", {"shift.share": 1}, None),
        ("robust", {"shift.footage": 0.5}, 40),
    ],
)
def test_the_step_makes_the_batch_that_the_host_would(name, overrides, window):
    absent = [Example(example(rows=rows, name=str(rows), seed=rows).video, "a window", ()) for rows in (33, 50)]
    job = job_of(name, overrides, window, absent)
    whole = jax.jit(lambda batch: batch.whole(job.model.backbone.label))
    pairs = list(zip(job.batches(resident=True), job.batches(), strict=True))
    assert len(pairs) == 8
    for small, expected in pairs:
        chex.assert_trees_all_close(whole(small), expected, rtol=0, atol=2e-5)
        assert all(isinstance(array, jax.Array) for array in jax.tree.leaves(small.tables))
        assert small.tables.rows is pairs[0][0].tables.rows
        assert sum(array.nbytes for array in jax.tree.leaves(small.pointers)) < 1500


def test_only_the_rows_that_the_model_reads_are_kept_unless_videos_are_cut():
    kept = [len(next(job_of(name).batches(resident=True)).tables.rows) for name in ("cmi", "cmi+shift", "blind_tan")]
    assert kept == [sum(min(rows, 16) for rows in ROWS), sum(ROWS), 0]


def test_vslnets_label_is_the_earliest_best_run_of_clips_on_host_and_device():
    backbone, random = TinyModel("vslnet").model.backbone, np.random.default_rng(0)
    rows = random.integers(1, 60, 300)
    # Halves of a clip make ties.
    spans = np.sort(random.integers(0, 2 * rows[:, None, None], (300, 2, 2)), axis=2) / 2 + [0, 0.5]
    expected = []
    for own, count in zip(spans, rows, strict=True):
        runs = np.stack(np.triu_indices(count), axis=1)
        found = iou((runs + np.array([0, 1]))[:, None], own).max(axis=1)
        first, last = runs[np.argmax(found > found.max() - 1e-12)]
        margin, index = round(0.1 * (last - first + 1)), np.arange(64)
        expected.append((first, last, (index >= first - margin) & (index <= min(last + margin, count - 1))))
    for label in (backbone.label, jax.jit(backbone.label, static_argnums=2)):
        found = label(spans / rows[:, None, None], rows, 64)
        for name, values in zip(("start", "end", "highlight"), zip(*expected, strict=True), strict=True):
            np.testing.assert_array_equal(found[name], values)


def losses(workdir):
    return [line["loss"] for line in read_lines(workdir / "train.jsonl")]


def test_both_ways_train_alike_and_the_choice_follows_the_room(files, tmp_path, cli, monkeypatch):
    def train(name, *flags):
        finished = cli(*files.command(tmp_path / name, *flags, model="cmi+shift"))
        assert finished.status == 0, finished.err
        return finished.err

    assert "stays on the device" in train("resident", "--config.train.steps_per_call=3")
    monkeypatch.setattr(feed, "room_for_data", lambda: 1000)
    assert "streams through threads" in train("streamed")
    np.testing.assert_allclose(losses(tmp_path / "resident"), losses(tmp_path / "streamed"), rtol=1e-4)
    # A checkpoint after every fourth step groups the steps otherwise.
    asked = ["--config.train.loader=resident", "--config.train.steps_per_call=3", "--config.train.checkpoint_every=4"]
    assert "stays on the device" in train("regrouped", *asked, "--config.train.steps=5")
    train("regrouped", *asked)
    assert_same_run(tmp_path / "regrouped", tmp_path / "resident")
    assert "from step 10" in train("resident", "--config.train.loader=stream", "--config.train.steps=11")


class Brighter(Cmi):
    def prepare_video(self, video, pad_shapes):
        arrays = super().prepare_video(video, pad_shapes)
        return arrays | {"rows": 2 * arrays["rows"]}


class Reversing(Shift):
    def draw(self, draft, random):
        return {}


@pytest.mark.parametrize(
    ("model", "hook"), [("brighter", "Brighter.prepare_video"), ("cmi+reversing", "Reversing.draw")]
)
def test_a_plugin_with_hooks_on_the_host_streams(files, monkeypatch, model, hook):
    monkeypatch.setattr(registry, "_REGISTERED", {kind: {} for kind in registry._REGISTERED})
    extend.register("brighter", Brighter)
    extend.register("reversing", Reversing)
    job = vmrjax.make_job(files.config(model))
    assert not job.feed.is_resident
    assert hook in job.feed.describe()
    assert np.linalg.norm(next(job.batches()).videos["rows"][0, 0]) == pytest.approx(
        2 if model == "brighter" else 1, abs=0.5
    )
    with pytest.raises(vmrjax.UserError, match=f"{hook} must run on the host. Use batches"):
        next(job.batches(resident=True))
    with pytest.raises(vmrjax.UserError, match="loader=stream"):
        vmrjax.make_job(files.config(model, {"train.loader": "resident"}))


def test_a_users_own_jit_takes_either_kind_of_batch():
    job = job_of("cmi+shift")
    step, state = jax.jit(job.step), job.initial_state()
    small, whole = (step(state, next(job.batches(3, resident=resident)))[1] for resident in (True, False))
    chex.assert_trees_all_close(small, whole, rtol=1e-5)


WITH_WORKERS = """
import os, pickle, signal, sys, multiprocessing
import chex, vmrjax
from vmrjax import extend

class Mine(extend.Method):
    def draw(self, draft, random):
        return {"number": random.random(1)}

print("started", flush=True)
extend.register("mine", Mine)
settings = pickle.loads(bytes.fromhex(sys.argv[1]))
configs = (vmrjax.load_config("charades_cd:robust+mine", settings | {"train.workers": count}) for count in (0, 2))
alone, spread = map(vmrjax.make_job, configs)
chex.assert_trees_all_equal(list(alone.batches(3)), list(spread.batches(3)))
next(batches := spread.batches())
print(len(multiprocessing.active_children()), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_workers_give_the_same_batches_run_no_script_again_and_die_with_their_trainer(files, tmp_path):
    (tmp_path / "script.py").write_text(WITH_WORKERS)
    with started(sys.executable, tmp_path / "script.py", pickle.dumps(files.settings("robust")).hex()) as process:
        # The workers hold its output open for as long as they live.
        status, printed, messages = ended(process)
    assert (status, printed) == (-signal.SIGKILL, "started\n2\n"), messages
