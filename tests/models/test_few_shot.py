"""What `few_shot` learns from right and wrong answers, and what it leaves as it was."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

import vmrjax
from vmrjax.models.few_shot import FewShot
from vmrjax.models.inputs.examples import Example
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.spans import iou
from vmrjax.storage.exports import read_model

WIDTH = 32
# The first sentence shows along an axis that its own vector knows nothing of.
SENTENCES, LOOK = dict(zip(("jargon", "other"), np.eye(WIDTH, dtype=np.float32), strict=False)), 2


def labelled(random, seconds=8, strength=8.0):
    rows = 5 + lfilter([1], [1, -0.8], random.normal(size=(90, WIDTH)), axis=0)[20:]
    start = int(random.integers(len(rows) - seconds))
    rows[start : start + seconds, LOOK] += strength
    return vmrjax.EncodedVideo("", len(rows), rows.astype(np.float32)), (start, start + seconds)


def taught(right, wrong=()):
    examples = ([Example(video.as_video(), "jargon", (span,)) for video, span in own] for own in (right, wrong))
    return FewShot().given(FewShot().fit_on(*examples, SENTENCES.get))


def answer(model, video, sentence="jargon"):
    return model.find([video], SENTENCES[sentence], 1)[0][1:3]


def recall(model, queries):
    return np.mean([iou(answer(model, video), span) > 0.5 for video, span in queries])


def test_a_dozen_labels_teach_a_sentence_and_leave_the_others_alone():
    random = np.random.default_rng(0)
    model, unseen = taught([labelled(random) for _ in range(12)]), [labelled(random) for _ in range(30)]
    assert recall(model, unseen) > 0.7 > 0.3 > recall(ZeroShot(), unseen)
    assert all(answer(model, video, "other") == answer(ZeroShot(), video, "other") for video, _ in unseen)


def test_it_learns_how_long_moments_last_for_every_sentence():
    random = np.random.default_rng(0)
    model = taught([labelled(random, seconds=25, strength=0) for _ in range(20)])
    lengths = [np.diff(answer(model, labelled(random)[0], "other")) for _ in range(20)]
    assert 18 < np.median(lengths) < 30


def test_it_learns_which_way_a_moment_runs():
    random = np.random.default_rng(0)

    def both_ways():
        """The moment rises through the video's mean, and its double falls, so that the two look alike."""
        rows, (own, double) = 5 + random.normal(0, 0.5, (70, WIDTH)), random.permutation([12, 44])
        rows[own : own + 8, LOOK] += np.linspace(-6, 6, 8)
        rows[double : double + 8, LOOK] += np.linspace(6, -6, 8)
        return vmrjax.EncodedVideo("", len(rows), rows.astype(np.float32)), (own, own + 8)

    model, unseen = taught([both_ways() for _ in range(12)]), [both_ways() for _ in range(40)]
    assert recall(model, unseen) > 0.9
    without = model.given(model.fitted | {"courses": 0 * model.fitted["courses"]})
    assert recall(without, unseen) < 0.6


def test_other_footage_in_the_video_does_not_shift_the_balance_of_labels_and_sentence():
    random = np.random.default_rng(0)
    model, (video, _) = taught([labelled(random) for _ in range(12)]), labelled(random)
    longer = vmrjax.EncodedVideo("", 80, np.vstack([video.features, random.normal(size=(10, WIDTH))]).astype("f"))
    alone, beside = (model.curve(one, SENTENCES["jargon"])[:70] for one in (video, longer))
    assert np.corrcoef(alone, beside)[0, 1] == pytest.approx(1)


def test_a_wrong_answer_sinks():
    random = np.random.default_rng(0)
    right, videos = [labelled(random, strength=0)], [labelled(random, strength=0)[0] for _ in range(20)]

    def repeated(learns):
        first = [(video, answer(taught(right), video)) for video in videos]
        return np.mean([iou(answer(taught(right, [one] * learns), one[0]), one[1]) > 0.5 for one in first])

    assert repeated(False) == 1
    assert repeated(True) < 0.5


def test_videos_rank_as_they_did_and_as_high():
    random = np.random.default_rng(0)
    model, videos = taught([labelled(random) for _ in range(12)]), [labelled(random)[0] for _ in range(10)]
    biases = [random.normal(0, 0.01, 70) for _ in videos]
    own, plain = (one.find(videos, SENTENCES["jargon"], 10, biases, per_video=1) for one in (model, ZeroShot()))
    assert [place.video for place in own] == [place.video for place in plain]
    # To the bit, or videos that tie would change places.
    assert [place.height for place in own] == [place.height for place in plain]
    assert [place.first for place in own] != [place.first for place in plain]


def test_a_run_reads_wrong_answers_outside_its_test_videos_and_its_export_answers_alike(cli, tmp_path):
    random, rows = np.random.default_rng(0), ["video,start,end,sentence,duration,split"]
    (tmp_path / "features").mkdir()
    for index in range(32):
        video, (start, end) = labelled(random)
        np.save(tmp_path / "features" / f"v{index}.npy", video.features)
        rows.append(f"v{index},{start},{end},jargon,70,{'train' if index < 12 else 'test'}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    (tmp_path / "wrong.csv").write_text("video,start,end,sentence,duration\nv0,1,9,other,70\nv31,1,9,jargon,70")
    np.savez(tmp_path / "text.npz", sentences=list(SENTENCES), vectors=list(SENTENCES.values()))
    places = {"annotations": "labels.csv", "wrong_answers": "wrong.csv", "features": "features"}
    flags = [f"--config.data.{name}={tmp_path / to}" for name, to in (places | {"text_features": "text.npz"}).items()]
    command = ["train", "--config=custom:few_shot", f"--workdir={tmp_path / 'run'}", *flags]
    assert cli(*command).status == 0
    test = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    assert test["R@1,IoU=0.5"] > 70 > 30 > test["zero_shot"]["R@1,IoU=0.5"]
    assert not (tmp_path / "run" / "predictions" / "val.jsonl").exists()
    exported = vmrjax.export(tmp_path / "run", tmp_path / "export")
    assert str(tmp_path) not in (exported / "export.json").read_text()
    fitted = read_model(exported).params
    assert fitted["sentences"].argmax(axis=1).tolist() == [0] * 12 + [1]
    retriever, scored = vmrjax.load(exported), (tmp_path / "run" / "predictions" / "test.jsonl").read_text()
    found = retriever.search(tmp_path / "features" / "v31.npy", "jargon", seconds_per_row=1)
    np.testing.assert_allclose(found[0], json.loads(scored.splitlines()[-1])["moments"][0], atol=1e-3)
    (tmp_path / "wrong.csv").write_text("video,start,end,sentence,duration\nv1,1,9,other,70")
    assert cli(*command).refused("wrong answers")
    assert cli("train", "--config=custom", f"--workdir={tmp_path / 'other'}", *flags).refused("only few_shot")
