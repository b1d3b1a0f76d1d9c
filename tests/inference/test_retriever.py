"""A stored run, and the scorer, on arrays and lists."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import ROOT

import vmrjax
from vmrjax.data.encoded import Stream
from vmrjax.data.features.records import Origin

STORED = ROOT / "tests" / "fixtures" / "format_1"
SENTENCES = ["opens the door", "a person eats a sandwich"]
ROWS = np.random.default_rng(0).normal(size=(30, 32)).astype(np.float32)


@pytest.fixture(scope="module")
def run():
    return vmrjax.load(STORED / "export")


def test_the_module_and_the_score_map_give_the_answers_of_search(run):
    found = np.array(run.search(jnp.asarray(ROWS), SENTENCES, 3, duration=15))
    inputs = np.stack([ROWS, ROWS]), np.ones((2, 30), bool), *run.encode_words(SENTENCES)
    spans, scores = jax.jit(lambda *inputs: run.module.apply(run.variables, *inputs, method="predict", k=3))(*inputs)
    np.testing.assert_allclose(15 * spans, found[..., :2], atol=1e-4)
    np.testing.assert_allclose(scores, found[..., 2], atol=1e-5)
    assert not np.allclose(*found[..., 2], atol=1e-5)

    scores = run.score_map(ROWS, SENTENCES[0])
    first, last = np.unravel_index(np.nanargmax(scores), scores.shape)
    np.testing.assert_allclose([15 * first / 16, 15 * (last + 1) / 16, scores[first, last]], found[0, 0], atol=1e-4)
    assert np.isnan(scores[np.tril_indices(16, -1)]).all()


def test_an_array_lasts_as_long_as_it_is_told_to_or_as_the_runs_rows(run):
    times = {}, {"seconds_per_row": 0.5}, {"duration": 12}
    assert [run.encode_video(ROWS, **own).duration for own in times] == [30, 15, 12]


@pytest.mark.parametrize(
    ("video", "query", "times", "fault"),
    [
        (ROWS[:, :5], "a", {}, "width 5"),
        (ROWS[0], "a", {}, r"shape \(rows, width\)"),
        (ROWS * np.nan, "a", {}, "not finite"),
        ([[1, 2], [3]], "a", {}, "differ in width"),
        (None, "a", {}, "not numbers"),
        (ROWS, ["a", 3], {}, "not a sentence"),
        (ROWS, "a", {"duration": 0}, "above 0"),
        (ROWS, "a", {"duration": 3, "seconds_per_row": 1}, "not both"),
    ],
)
def test_what_cannot_be_searched_is_refused(run, video, query, times, fault):
    with pytest.raises(vmrjax.UserError, match=fault):
        run.search(video, query, **times)


def test_without_a_network_there_is_no_module(files, tmp_path):
    vmrjax.train(files.config("predict_all"), tmp_path / "run")
    for own in (vmrjax.load(), vmrjax.load(tmp_path / "run")):
        for ask in (lambda one: one.module, lambda one: one.variables, lambda one: one.score_map(ROWS, "a")):
            with pytest.raises(vmrjax.UserError, match="has no network"):
                ask(own)


def test_each_stream_has_its_own_origin():
    seen, heard = Origin("siglip", "1", 1.0), Origin("other", "2", 0.1)
    silent = vmrjax.EncodedVideo("a", 30, ROWS, seen)
    spoken = vmrjax.EncodedVideo("b", 30, {**silent.streams, "speech": Stream(ROWS[:3], heard)})
    assert (spoken.features is ROWS, spoken.origin) == (True, seen)
    assert vmrjax.Library((silent, spoken)).streams == {"pictures": seen, "speech": heard}


def test_lists_score_as_the_files_that_would_hold_them(tmp_path):
    spans, answers = [(2, 8), (10, 20), (5, 9)], [[(2, 8, 0.9), (0, 1, 0.1)], [(10, 14, 0.5)], [(20, 25, 0.5)]]
    names = [{"video": "a", "sentence": sentence} for sentence in ("one", "two", "three")]
    labels = [name | {"start": start, "end": end} for name, (start, end) in zip(names, spans, strict=True)]
    rows = [name | {"moments": own} for name, own in zip(names, answers, strict=True)]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    (tmp_path / "answers.json").write_text(json.dumps(rows))
    expected = vmrjax.score(tmp_path / "labels.json", tmp_path / "answers.json") | {"annotations": ""}
    assert expected["mIoU"] == pytest.approx(100 * 1.4 / 3)
    for given in (
        (labels, rows[::-1]),
        (tmp_path / "labels.json", answers),
        (spans, rows),
        (np.array(spans), jnp.array([own[0][:2] for own in answers])),
    ):
        assert vmrjax.score(*given) | {"annotations": ""} == expected
    for given, fault in (
        ((spans, answers[:2]), "3 queries and 2 answers"),
        ((3, answers), "annotations: expected a file"),
        ((spans, [object()] * 3), "predictions: expected a file"),
        ((spans, [1, 2, 3]), "record 1"),
        (([], []), "no queries"),
    ):
        with pytest.raises(vmrjax.UserError, match=fault):
            vmrjax.score(*given)
