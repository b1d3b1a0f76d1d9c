"""Training on queries that are labelled as absent."""

import dataclasses
import logging

import jax
import numpy as np
import pytest
from tiny import TinyModel, example

from vmrjax.config.settings import Settings
from vmrjax.data.batches import make_batch
from vmrjax.methods.negatives import draw_labelled
from vmrjax.models.inputs.batches import Draft, Pool
from vmrjax.models.inputs.windows import Windows
from vmrjax.training.job import Job


def absent(sentence, name, rows=14):
    return dataclasses.replace(example(sentence, rows=rows, name=name, seed=rows), spans=())


# One is about a video with moments. The other's video has none, and both it and its sentence are the longest of all.
ABSENT = [absent("the window", "video14"), absent("a door slowly opens a door slowly", "empty", rows=40)]


def job_of(tiny, absent=ABSENT, windows=None):
    settings = Settings.of(tiny.config).overridden({"train.batch_size": 4, "train.steps": 4})
    return Job(settings, tiny.model, tiny.examples, tiny.vocabulary, tiny.pad_shapes, windows, absent)


@pytest.mark.parametrize("windows", [None, Windows(6, 0.5)])
@pytest.mark.parametrize("name", ["robust", "tcn+dfm+negatives"])
def test_batches_keep_their_shapes_and_depend_on_the_step_alone(name, windows):
    job = job_of(TinyModel(name), windows=windows)
    batches = list(job.batches())
    assert all(jax.tree.map(np.shape, batch) == jax.tree.map(np.shape, batches[0]) for batch in batches)
    jax.tree.map(np.testing.assert_array_equal, list(job.batches(first=2)), batches[2:])
    last = batches[0].drawn["negatives"]["absent_rows"][-1]
    assert (batches[0].video_index[last], np.count_nonzero(batches[0].tokens.ids[last])) == (4, 7)


def test_the_loss_is_that_of_each_labelled_pair_with_no_right_moment():
    tiny = TinyModel("tcn+negatives")
    job = job_of(tiny)
    batch = next(job.batches())
    outcome, drawn = tiny.outcome(batch), batch.drawn["negatives"]
    assert sorted(drawn["absent_weights"]) == [0, 0, 0, 1, 1]
    as_examples = [dataclasses.replace(one, spans=((0, 1),)) for one in ABSENT]
    plain = make_batch(
        tiny.model, as_examples, np.random.default_rng(0), Pool(as_examples), tiny.vocabulary, job.pad_shapes
    )
    logits = tiny.outcome(plain).outputs[""]
    np.testing.assert_allclose(outcome.outputs["absent"][drawn["absent_weights"] > 0], logits, atol=1e-5)
    assert outcome.terms["bce_absent"] == pytest.approx(np.logaddexp(0, logits).mean(axis=1).sum() / 4, rel=1e-5)
    assert outcome.loss == pytest.approx(sum(outcome.terms.values()))


def test_an_epoch_counts_a_rare_label_once():
    examples = [example(name="a")] * 4 + [example(name="b")] * 4
    pool, random = Pool(examples, absent=[absent("a cat", "a"), absent("a cow", "c")]), np.random.default_rng(0)
    counted = {}
    for first in range(0, 8, 2):
        drawn = draw_labelled(draft := Draft(pool, examples[first : first + 2], random), random)
        for row, weight in zip(drawn["absent_rows"], drawn["absent_weights"], strict=True):
            pair = (draft.videos[draft.video_index[row]].name, draft.queries[row].sentence)
            counted[pair] = counted.get(pair, 0) + weight
    assert {pair: total for pair, total in counted.items() if total} == {("a", "a cat"): 1, ("c", "a cow"): 1}


def test_without_them_a_batch_has_nothing_more():
    batch = next(job_of(TinyModel("tcn+negatives"), ()).batches())
    assert (set(batch.drawn["negatives"]), len(batch.video_index)) == ({"video_index", "found"}, 4)


@pytest.mark.parametrize(("name", "is_advised"), [("tcn+dcm", True), ("vslnet", False)])
def test_another_model_says_that_it_leaves_them_unused(caplog, name, is_advised):
    tiny = TinyModel(name)
    with caplog.at_level(logging.INFO, "vmrjax"):
        given, plain = job_of(tiny), job_of(tiny, ())
    (line,) = caplog.messages
    assert (f"{name} leaves the 2 absent queries unused" in line, "+negatives" in line) == (True, is_advised)
    jax.tree.map(np.testing.assert_array_equal, next(given.batches()), next(plain.batches()))
