"""Prototypes of the sentences that recur, alone and behind a network. The footage is generated."""

import dataclasses
import json

import numpy as np
import pytest
from tiny import TinyModel, example, read_lines, small_config

import vmrjax
from vmrjax._support.errors import UserError
from vmrjax._support.sharding import make_mesh
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.inference.predictor import Predictor
from vmrjax.inference.prototypes import Prototypes
from vmrjax.inference.with_prototypes import WithPrototypes
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.inputs.windows import Windows
from vmrjax.ops.spans import Moment

STEPS, SECONDS = ("chop", "stir", "pour", "fry"), 12
LOOKS = dict(zip((*STEPS, "nothing"), np.eye(5, 16), strict=True))
PLACES = np.array([(first, first + SECONDS) for first in range(0, 5 * SECONDS, SECONDS)], float)


def video_of(looks, name="new", noise=0.1, seed=0):
    rows = np.repeat(looks, SECONDS, axis=0) + 1
    rows = (rows + np.random.default_rng(seed).normal(0, noise, rows.shape)).astype(np.float32)
    return Video(name, float(len(rows)), len(rows), lambda: rows)


def labelled(count, steps=STEPS, noise=0.1):
    """Each video shows every step once, and a stretch of nothing, in an order of its own."""
    examples = []
    for seed in range(count):
        order = np.random.default_rng(seed).permutation([*STEPS, "nothing"]).tolist()
        video = video_of([LOOKS[step] for step in order], f"video{seed}", noise, seed)
        examples += [Example(video, step, (tuple(PLACES[order.index(step)].tolist()),)) for step in steps]
    return examples


@pytest.fixture(scope="module")
def prototypes():
    return Prototypes.fit(labelled(4))


def test_only_a_sentence_of_several_videos_has_one_however_it_is_typed():
    first, second = labelled(2, ["chop"])
    once = [first, first, dataclasses.replace(second, sentence="stir")]
    assert Prototypes.fit(once) is None
    fitted = Prototypes.fit([*once, dataclasses.replace(second, sentence=" Chop. ")])
    assert (fitted.class_of("CHOP"), fitted.class_of("stir")) == (0, None)
    assert not fitted.logits(first.video, "stir", PLACES).any()
    np.testing.assert_allclose([*fitted.shares[0], *fitted.seconds], [0.2, 0.8, SECONDS], rtol=1e-6)


def test_the_evidence_moves_with_the_footage_and_knows_no_place(prototypes):
    looks = np.array([LOOKS[step] for step in ("stir", "chop", "nothing", "fry", "pour")])
    found = prototypes.logits(video_of(looks, noise=0), "chop", PLACES)
    assert (found > 0).tolist() == [False, True, False, False, False]
    moved = prototypes.logits(video_of(np.roll(looks, 2, axis=0), noise=0), "chop", PLACES)
    np.testing.assert_allclose(moved, np.roll(found, 2), atol=1e-4)


def test_footage_that_a_rival_explains_is_left_to_it(prototypes):
    """The first stretch looks more like chopping than the second does, but it is the stirring."""
    chop, others = LOOKS["chop"], [LOOKS[step] for step in ("nothing", "fry", "pour")]
    video = video_of([chop + LOOKS["stir"], 0.6 * chop, *others], noise=0.01)
    assert prototypes.logits(video, "chop", PLACES).argmax() == 1
    assert Prototypes.fit(labelled(4, ["chop"])).logits(video, "chop", PLACES).argmax() == 0


def test_a_sentence_without_rivals_claims_no_more_than_a_few_of_its_lengths():
    video = video_of([LOOKS["nothing"]] * 40)
    seconds = np.stack([np.arange(480), np.arange(1, 481)], axis=1)
    claimed = (Prototypes.fit(labelled(4, ["chop"])).logits(video, "chop", seconds) > 0).sum()
    assert claimed == pytest.approx(2.5 * SECONDS, abs=2)


@pytest.mark.parametrize("rows", [1, 7, 500])
def test_a_still_video_gives_no_evidence(prototypes, rows):
    still = np.tile(np.random.default_rng(0).normal(size=16).astype(np.float32), (rows, 1))
    assert not prototypes.logits(Video("still", 61.3, rows, lambda: still), "chop", PLACES).any()


class Unsure(Predictor):
    """It leans towards the first stretch of whatever it is shown."""

    def predict(self, examples, description=""):
        return [
            [Moment(*place, 0.3 - place[0] / 1000) for place in PLACES.tolist() if place[1] <= one.video.duration]
            for one in examples
        ]


@pytest.mark.parametrize("window", [24, 100])
def test_they_choose_among_the_spans_of_all_windows_and_the_best_score_stays_the_networks(prototypes, window):
    video = video_of([LOOKS[step] for step in ("stir", "nothing", "fry", "chop", "pour")])
    weighed = WithPrototypes(Unsure(), Windows(window), 0.5, 5, prototypes=prototypes, decoding="expected_iou")
    (moments,) = weighed.predict([Example(video, "chop", ())])
    assert moments[0] == pytest.approx((36, 48, 0.3))
    assert sorted(moment[:2] for moment in moments) == list(map(tuple, PLACES))
    encoded = EncodedVideo(video.name, video.duration, video.read(), None)
    assert [match[1:] for match in weighed.search([encoded], "chop", 5)] == moments
    assert 36 <= weighed.timeline(encoded, "chop").argmax() / 2000 * video.duration + 0.1 < 48


@pytest.mark.parametrize("decoding", ["likeliest", "expected_iou"])
def test_a_sentence_without_one_gets_the_networks_own_answers(prototypes, decoding):
    tiny, asked = TinyModel("robust"), [example(rows=rows, name=str(rows), seed=rows) for rows in (3, 40)]
    model = tiny.model.clone(decoding=decoding)
    plain, candidates = (
        Network(compiled, tiny.params, lambda _: tiny.vocabulary, tiny.pad_shapes, 4)
        for compiled in (CompiledNetwork(model, make_mesh(), 5, as_candidates=every) for every in (False, True))
    )
    weighed = WithPrototypes(candidates, Windows(99), 0.5, 5, 99, prototypes=prototypes, decoding=decoding)
    for found, expected in zip(weighed.predict(asked), plain.predict(asked), strict=True):
        assert len(found) == len(expected)
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
        if decoding == "likeliest":
            np.testing.assert_allclose(found, expected, rtol=1e-4)


def config_of(folder, misleads=False):
    """The network reads only the first word, which all share. To mislead, each label of `val` names the next step."""
    (folder / "features").mkdir(exist_ok=True)
    rows = ["video,start,end,sentence,duration,split"]
    for index, one in enumerate(labelled(12)):
        split = ("train", "val", "test")[index // len(STEPS) % 3]
        sentence = STEPS[(index + 1) % len(STEPS)] if misleads and split == "val" else one.sentence
        rows.append(f"{one.video.name},{one.spans[0][0]},{one.spans[0][1]},now {sentence},{one.video.duration},{split}")
        np.save(folder / "features" / f"{one.video.name}.npy", one.video.read())
    (folder / "labels.csv").write_text("\n".join(rows))
    data = {"data.annotations": folder / "labels.csv", "data.features": folder / "features"}
    return small_config("custom", data | {"train.steps": 24, "data.max_words": 1, "data.insert_seconds": ()})


def test_a_run_answers_with_them_wherever_it_is_opened(tmp_path):
    config, run = config_of(tmp_path), tmp_path / "run"
    results = vmrjax.train(config, run)
    assert results["test"]["R@1,IoU=0.5"] > 90
    export = vmrjax.export(run, tmp_path / "export")
    assert b"chop" not in (export / "prototypes.npz").read_bytes().replace(b"\0", b"")
    line = read_lines(run / "predictions" / "test.jsonl")[0]
    features = np.load(tmp_path / "features" / f"{line['video']}.npy")
    found = vmrjax.load(export).search(features, line["sentence"])
    np.testing.assert_allclose([*found[0], found.presence], [*line["moments"][0], line["presence"]], atol=1e-3)

    (run / "prototypes.npz").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"prototypes\.npz: cannot read it .* Repeat the train command without that"):
        vmrjax.evaluate(run)
    (run / "prototypes.npz").unlink()
    assert vmrjax.train(config, run) == results == vmrjax.evaluate(run)


def test_a_run_does_without_them_unless_validation_gains(tmp_path):
    assert vmrjax.train(config_of(tmp_path, misleads=True), tmp_path / "run")["test"]["R@1,IoU=0.5"] < 50
    assert not json.loads((tmp_path / "run" / "config.json").read_text())["run"]["uses_prototypes"]
    assert not (vmrjax.export(tmp_path / "run", tmp_path / "export") / "prototypes.npz").exists()


@pytest.mark.parametrize("model", ["moment_detr", "blind_tan", "word_prior"])
def test_a_model_that_they_cannot_weigh_is_refused_before_it_trains(model, tmp_path):
    with pytest.raises(UserError, match=rf"train\.prototypes: {model} is no network that scores every span"):
        vmrjax.train(vmrjax.load_config(f"toy:{model}", {"train.prototypes": True}), tmp_path)
