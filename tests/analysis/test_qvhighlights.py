"""A DETR on files in Lighthouse's layout: tokens, highlights, the submission, export, import and report."""

import argparse
import json
import shutil
import sys
import types
import zipfile

import jax
import numpy as np
import pytest
from shortcuts import train_at_random
from tiny import read_lines, small_config
from videos import write_clip

import vmrjax
from vmrjax.metrics.highlights import METRICS, saliency_of
from vmrjax.storage.exports import read_model
from vmrjax.video.encoders.encoder import Encoder

pytestmark = pytest.mark.slow

SIZES = {"train": 348, "val": 12, "test": 5}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The moment's clips lean towards one of two directions, which the query's second token names."""
    root, random, qid = tmp_path_factory.mktemp("lighthouse"), np.random.default_rng(0), 0
    for folder in ("labels", "clip", "slowfast", "clip_text"):
        (root / folder).mkdir()
    for split, count in SIZES.items():
        records = []
        for qid in range(qid + 1, qid + 1 + count):  # noqa: B020
            first, kind = int(random.integers(12)), qid % 2
            rows, tokens = 0.3 * random.normal(size=(16, 12)), 0.1 * random.normal(size=(3 + qid % 3, 10))
            rows[first : first + 4, kind] += 3
            tokens[1, kind] += 3
            np.savez(root / "clip" / f"v{qid}.npz", features=rows[:, :8].astype(np.float32))
            np.savez(root / "slowfast" / f"v{qid}.npz", features=rows[:, 8:].astype(np.float32))
            np.savez(root / "clip_text" / f"qid{qid}.npz", last_hidden_state=tokens, pooler_output=np.ones(7))
            labels = {"relevant_windows": [[2 * first, 2 * first + 8]], "saliency_scores": [[4, 3, 4]] * 4}
            labels |= {"relevant_clip_ids": list(range(first, first + 4))}
            record = {"qid": qid, "query": f"Thing {qid}.", "vid": f"v{qid}", "duration": 32}
            records.append(record | (labels if split != "test" else {}))
        (root / "labels" / f"highlight_{split}_release.jsonl").write_text("\n".join(map(json.dumps, records)))
    return root


def places(root):
    found = {"data.annotations": root / "labels", "data.features": f"{root}/clip,{root}/slowfast"}
    return found | {"data.text_features": root / "clip_text"}


@pytest.fixture(scope="module")
def run(files):
    training = {"train.steps": 220, "train.batch_size": 16, "train.learning_rate": 3e-3}
    small = {"model.width": 16, "model.input_dropout": 0.0, "model.decoder_layers": 1}
    config = small_config("qvhighlights:moment_detr", places(files) | training | small)
    return files / "run", vmrjax.train(config, files / "run")


def test_a_run_learns_highlights_and_its_submission_scores_as_the_run_does(files, run):
    workdir, results = run
    assert results["test"]["HL-min-VeryGood-Hit1"] > 75
    assert not results["test_ood1"].keys() & set(METRICS)
    labels = files / "labels" / "highlight_val_release.jsonl"
    for answers in (workdir / "submission" / "hl_val_submission.jsonl", workdir / "predictions" / "test.jsonl"):
        scored = vmrjax.score(labels, answers)
        assert all(scored[name] == pytest.approx(results["test"][name]) for name in (*METRICS, "MR-full-mAP"))
    hidden = read_lines(workdir / "submission" / "hl_test_submission.jsonl")
    assert [line["qid"] for line in hidden] == [361, 362, 363, 364, 365]
    assert {(len(line["pred_relevant_windows"]), len(line["pred_saliency_scores"])) for line in hidden} == {(10, 16)}
    assert all(time % 2 == 0 for line in hidden for window in line["pred_relevant_windows"] for time in window[:2])
    with zipfile.ZipFile(workdir / "submission" / "hl_submission.zip") as archive:
        assert archive.namelist() == ["hl_val_submission.jsonl", "hl_test_submission.jsonl"]


def test_the_tokens_are_read_as_they_are_and_an_export_answers_alike(files, run, tmp_path):
    workdir, results = run
    export = vmrjax.export(workdir, tmp_path / "export", stablehlo=True)
    tokens = read_model(export).vocabulary.encode(["thing 4."], 6, 1)
    stored = np.load(files / "clip_text" / "qid4.npz")["last_hidden_state"]
    np.testing.assert_array_equal(tokens.vectors[0], np.pad(stored, ((0, 2), (0, 0))).astype(np.float32))
    found = vmrjax.evaluate(export, places(files), tmp_path / "out")
    assert all(found["test"][name] == pytest.approx(results["test"][name]) for name in (*METRICS, "mIoU"))
    assert (tmp_path / "out" / "submission" / "hl_submission.zip").exists()
    assert jax.export.deserialize(bytearray((export / "model.stablehlo").read_bytes())).out_avals[0].shape[1] == 5


def test_a_report_has_the_highlights_of_runs_and_of_other_systems(run):
    workdir, results = run
    other = {"other": workdir / "submission" / "hl_val_submission.jsonl"}
    figures = vmrjax.report(workdir, predictions=other, figures=False).facts["figures"]
    found = [one["mean"] for one in figures if one["metric"] == "HL-min-VeryGood-mAP"]
    assert found == pytest.approx([results["test"]["HL-min-VeryGood-mAP"]] * 2)


def test_without_the_hidden_videos_features_only_the_submission_is_lost(files, tmp_path, caplog, monkeypatch):
    train_at_random(monkeypatch)
    own = shutil.copytree(files, tmp_path / "own", ignore=shutil.ignore_patterns("run"))
    (own / "clip" / "v363.npz").rename(tmp_path / "v363.npz")
    overrides = {name: place for name, place in places(own).items() if name != "data.text_features"}
    config = vmrjax.load_config("qvhighlights:cmi", overrides | {"data.words": "learned", "model.width": 8})
    config.train.steps, config.model.clips, config.model.text_layers = 1, 5, 1
    assert set(METRICS) <= vmrjax.train(config, tmp_path / "run")["test"].keys()
    assert "no features for 1 of its videos: v363" in caplog.text
    (tmp_path / "v363.npz").rename(own / "clip" / "v363.npz")
    vmrjax.evaluate(tmp_path / "run", out=tmp_path / "out")
    assert len(read_lines(tmp_path / "out" / "submission" / "hl_test_submission.jsonl")) == 5


def test_a_model_without_a_head_for_saliency_scores_clips_by_its_answers_ranks():
    assert saliency_of([(2, 6, -0.1), (4, 8.5, -0.2)], 11) == [0, 1, 1, 0.5, 0]


@pytest.mark.parametrize("name", ["moment_detr", "qd_detr"])
def test_a_lighthouse_checkpoint_is_imported_and_reads_its_folders(reference, files, tmp_path, monkeypatch, name):
    torch = pytest.importorskip("torch")
    arrays = np.load(reference / "goldens" / "detr" / f"{name}.npz")
    weights = {key[8:]: torch.tensor(arrays[key]) for key in arrays if key.startswith("weights/")}
    easydict = types.ModuleType("easydict")
    easydict.EasyDict = type("EasyDict", (dict,), {"__module__": "easydict"})
    monkeypatch.setitem(sys.modules, "easydict", easydict)
    options = {
        "model_name": name,
        "nheads": 2,
        "clip_length": 2,
        "max_v_l": 60,
        "max_q_l": 32,
        "v_feat_dirs": ["../features/clip_features", "../features/slowfast_features"],
    }

    def save(**more):
        stated = options | more | {"device": torch.device("cpu")}
        opt = easydict.EasyDict(stated) if name == "qd_detr" else argparse.Namespace(**stated)
        vars(opt).update(stated)
        optimiser = torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))])
        rest = {"optimizer": optimiser.state_dict(), "epoch": 3}
        rest["lr_scheduler"] = torch.optim.lr_scheduler.StepLR(optimiser, 40).state_dict()
        torch.save({"model": weights, "opt": opt, **rest}, tmp_path / "best.ckpt")
        return tmp_path / "best.ckpt"

    export = vmrjax.import_checkpoint(save(), tmp_path / "export", dataset="qvhighlights")
    own = read_model(export).run.settings.of_parts
    assert (own["model.heads"], own["model.max_clips"], own["model.streams"]) == (2, 60, 2)
    swapped = places(files) | {"data.features": f"{files}/slowfast,{files}/clip"}
    found = vmrjax.evaluate(export, places(files))
    assert set(METRICS) <= found["test"].keys()
    assert vmrjax.evaluate(export, swapped) == found
    with pytest.raises(vmrjax.UserError, match=r"Name theirs in --config\.data\.text_features"):
        vmrjax.evaluate(export, {key: place for key, place in places(files).items() if "text" not in key})
    for more, cause in (({"a_feat_dim": 2048}, "audio"), ({"model_name": "cg_detr"}, "checkpoint of cg_detr")):
        with pytest.raises(vmrjax.UserError, match=cause):
            vmrjax.import_checkpoint(save(**more), tmp_path / "other", dataset="qvhighlights")


def test_an_encoder_gives_the_tokens_of_a_new_sentence(files, tmp_path, monkeypatch):
    train_at_random(monkeypatch)
    encoder = Encoder(str(write_clip(tmp_path / "clip")))
    (tmp_path / "text").mkdir()
    for qid in range(1, 1 + sum(SIZES.values())):
        np.savez(tmp_path / "text" / f"qid{qid}.npz", last_hidden_state=encoder.encode_tokens(f"Thing {qid}."))
    overrides = places(files) | {"data.text_features": tmp_path / "text", "model.decoder_layers": 1}
    vmrjax.train(small_config("qvhighlights:moment_detr", overrides | {"train.steps": 1}), tmp_path / "run")
    video = vmrjax.EncodedVideo("new", 32, np.random.default_rng(0).normal(size=(16, 12)).astype(np.float32))
    saved = read_model(tmp_path / "run")
    without = saved._replace(vocabulary=saved.vocabulary.only(saved.vocabulary.words[:3]))
    with pytest.raises(vmrjax.UserError, match="name the encoder"):
        vmrjax.Retriever(without, None, None).search(video, "Thing 77.")
    encoded = vmrjax.Retriever(without, str(tmp_path / "clip"), None).search(video, "Thing 77.")
    np.testing.assert_allclose(encoded, vmrjax.load(tmp_path / "run").search(video, "Thing 77."), atol=1e-3)
