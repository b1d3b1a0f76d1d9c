"""A researcher's day: a callback, a look at validation alone, and a choice by it."""

import json
import os
import subprocess
import sys

import pytest
from tiny import TinyFiles, code_block, read_lines

import vmrjax

RATES = (1e-6, 1e-2)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    root = tmp_path_factory.mktemp("tuned")
    files, heard, results = TinyFiles(root), [], {}
    for rate in RATES:
        heard.clear()
        config = files.config("blind_tan", {"train.learning_rate": rate, "train.epochs": 3})
        results[rate] = vmrjax.train(config, root / "runs" / str(rate), callback=lambda *both: heard.append(both))
    vmrjax.train(files.config("freq_prior"), root / "runs" / "prior")
    return root / "runs", heard, results


def best_validation(workdir):
    step = json.loads((workdir / "metrics.json").read_text())["test_iid"]["step"]
    return next(line for line in read_lines(workdir / "validation.jsonl") if line["step"] == step)


def test_the_callback_hears_every_logged_line_in_order_and_then_the_tests(tuned):
    runs, heard, results = tuned
    for kind, name in (("train", "loss"), ("validation", "mIoU")):
        lines = [(line[name], line["step"]) for line in read_lines(runs / "0.01" / f"{kind}.jsonl")]
        assert [(found[f"{kind}/{name}"], step) for found, step in heard if f"{kind}/{name}" in found] == lines
    assert [step for _, step in heard] == sorted(step for _, step in heard)
    assert heard[-1][0]["test_ood/mIoU"] == results[1e-2]["test_ood"]["mIoU"]


def test_a_report_on_validation_has_the_checkpoints_figures_and_no_test_split(tuned, tmp_path):
    document = vmrjax.report(tuned[0], tmp_path, splits=["val"], metrics=["mIoU"], examples=0)
    means = [one["mean"] for one in document.facts["figures"] if one["system"].startswith("blind_tan")]
    assert sorted(means) == pytest.approx(sorted(best_validation(tuned[0] / str(rate))["mIoU"] for rate in RATES))
    assert "test_" not in (tmp_path / "tables.md").read_text() + "".join(
        one.caption for one in document.pictures.values()
    )
    assert "val" not in {one["split"] for one in vmrjax.report(tuned[0], figures=False).facts["figures"]}


def test_the_choice_follows_validation(tuned):
    runs, _, results = tuned
    on_val = {rate: best_validation(runs / str(rate))["mIoU"] for rate in RATES}
    assert len(set(on_val.values())) == 2
    best, facts = max(on_val, key=on_val.get), vmrjax.report(runs, metrics=["mIoU"], choose=True, figures=False).facts
    assert [one["settings"] for one in facts["choices"] if one["chosen"]] == [f"train.learning_rate={best}"]
    shown = {one["split"]: one["mean"] for one in facts["figures"] if one["system"] == "blind_tan"}
    assert shown == pytest.approx({split: found["mIoU"] for split, found in results[best].items()})


def test_a_run_that_stored_no_answers_on_validation_is_asked_again(tuned):
    workdir = tuned[0] / "0.01"
    stored = workdir / "predictions" / "val.jsonl"
    kept = stored.rename(workdir / "aside")
    (found,) = vmrjax.report(workdir, splits=["val"], metrics=["mIoU"], figures=False).facts["figures"]
    kept.rename(stored)
    assert found["mean"] == pytest.approx(best_validation(workdir)["mIoU"])


@pytest.mark.slow
def test_the_documented_lines_log_to_weights_and_biases_offline(tmp_path):
    script = code_block("docs/how-to/train-on-a-benchmark.md", "wandb.init")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {f"WANDB_{kind}DIR": str(tmp_path) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | offline, check=True)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(name in log.read_bytes() for name in (b"train/loss", b"validation/mIoU", b"test_ood/mIoU"))
