"""Times in the wrong unit, and whatever else would make a figure say more than it does."""

import json
import shutil
from types import SimpleNamespace

import pytest
from shortcuts import train_at_random

import vmrjax
from vmrjax.analysis.reports.results import differing
from vmrjax.analysis.reports.runs import Run
from vmrjax.config.loading import preset

SPANS = [(5.0 * index, 5.0 * index + 6) for index in range(12)]


def write_labels(path, scale=1, duration=",70"):
    rows = [f"v{at},{start * scale},{end * scale},opens{duration}" for at, (start, end) in enumerate(SPANS)]
    header = "video,start,end,sentence,duration" if duration else "video,start,end,sentence"
    path.write_text("\n".join([header, *rows]))
    return path


def write_answers(path, scale=1, count=None):
    lines = [
        {"video": f"v{at}", "sentence": "opens", "moments": [[start * scale, end * scale]]}
        for at, (start, end) in enumerate(SPANS[:count])
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize(
    ("scale", "unit"), [(1000, "milliseconds"), (25, "frames"), (1 / 60, "minutes"), (1 / 70, "shares of the video")]
)
def test_times_that_fit_badly_are_refused_with_the_likely_unit(cli, tmp_path, scale, unit):
    good, odd = write_labels(tmp_path / "good.csv"), write_labels(tmp_path / "odd.csv", scale)
    right, wrong = write_answers(tmp_path / "right.jsonl"), write_answers(tmp_path / "wrong.jsonl", scale)
    train = [
        "train",
        "--config=custom:predict_all",
        f"--workdir={tmp_path / 'run'}",
        f"--config.data.annotations={odd}",
    ]
    shown = cli("inspect", f"--annotations={odd}")
    assert (shown.status, f"Are the times in {unit}" in shown.err) == (0, True)
    for command in (["score", f"--annotations={odd}", f"--predictions={wrong}"], train):
        assert cli(*command).refused(f"Are the times in {unit}", "time_unit=seconds")
    assert vmrjax.score(odd, wrong, {"data.time_unit": "seconds", "evaluation.labels": "as_written"})["mIoU"] == 100
    for command in ("score", "report"):
        assert cli(command, f"--annotations={good}", f"--predictions={wrong}").refused(f"Are the answers in {unit}")
        assert cli(command, f"--annotations={good}", f"--predictions={right}").err == ""


def test_answers_in_milliseconds_show_even_without_durations(cli, tmp_path):
    labels, answers = write_labels(tmp_path / "a.csv", duration=""), write_answers(tmp_path / "a.jsonl", 1000)
    assert "Are the answers in milliseconds" in cli("score", f"--annotations={labels}", f"--predictions={answers}").err


def test_a_report_says_what_was_skipped_or_not_answered(cli, files, tmp_path):
    (files.features / "test_ood3.npy").unlink()
    places = {"data.annotations": files.annotations, "data.features": files.features, "data.missing": "skip"}
    vmrjax.train(vmrjax.load_config("charades_cd:predict_all", places), tmp_path / "run")
    report = vmrjax.report(tmp_path / "run", figures=False)
    assert "skipped for lack of features, and count in no figure: 4 of test_ood." in str(report)
    assert {one["skipped"] for one in report.facts["figures"] if one["split"] == "test_ood"} == {4}
    some = [
        f"--annotations={write_labels(tmp_path / 'a.csv')}",
        f"--predictions={write_answers(tmp_path / 'some.jsonl', 1, 9)}",
    ]
    assert (
        "Queries that some did not answer, and which count as misses: 3 of all"
        in cli("report", *some, "--missing=miss").out
    )


@pytest.mark.parametrize(
    ("model", "flags"),
    [("blind_tan", {}), ("blind_tan", {"data.window_seconds": 20}), ("kde_prior", {"data.window_seconds": 20})],
)
def test_a_blind_model_sees_the_whole_video(tmp_path, model, flags, monkeypatch):
    train_at_random(monkeypatch)
    labels = write_labels(tmp_path / "a.csv", duration=",3000")
    small = {"model.width": 8, "model.layers": 1, "train.steps": 1} if model == "blind_tan" else {}
    vmrjax.train(vmrjax.load_config(f"custom:{model}", {"data.annotations": labels} | small | flags), tmp_path / "run")
    assert json.loads((tmp_path / "run" / "config.json").read_text())["run"]["window_seconds"] is None


def test_a_method_changes_no_setting_of_its_backbones_data():
    for backbone in ("tcn", "tan", "vslnet"):
        alone = vmrjax.load_config(f"charades_cd:{backbone}").data
        assert all(vmrjax.load_config(f"charades_cd:{backbone}+{one}").data == alone for one in ("dcm", "dfm", "shift"))


def test_a_report_names_all_else_that_differs_and_a_run_refuses_other_words(files, tmp_path, monkeypatch):
    train_at_random(monkeypatch)
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    (tmp_path / "home" / "glove.840B").mkdir(parents=True)
    larger = shutil.copy(files.words, tmp_path / "home" / "glove.840B" / "glove.840B.300d.txt")
    larger.write_text(larger.read_text().replace("door ", "gate "))
    vmrjax.train(files.config("cmi", {"train.steps": 1}), tmp_path / "runs" / "a")
    before = {"data.words": "glove.840B", "train.steps": 2}
    vmrjax.train(files.config("cmi+dfm", before), tmp_path / "runs" / "b")
    folder = tmp_path / "home" / "glove.6B"
    folder.mkdir()
    shutil.copy(files.words, folder / "glove.6B.300d.txt")
    with pytest.raises(vmrjax.UserError, match="words: the content differs"):
        vmrjax.train(files.config("cmi+dfm", before | {"data.words": "glove.6B"}), tmp_path / "runs" / "b")
    text = str(vmrjax.report(tmp_path / "runs", figures=False))
    assert (
        "cmi+dfm and cmi also differ in train.steps (2 against 1); data.words (glove.840B against vectors.txt)." in text
    )


def test_an_estimators_limit_is_a_difference_only_between_models_with_methods():
    def choices(model, overrides):
        record = SimpleNamespace(fingerprints={}, window_seconds=0, precision="float32")
        return Run.choices.func(SimpleNamespace(settings=preset(f"toy:{model}").overridden(overrides), record=record))

    by_hand = choices("cmi+dfm", {"train.estimator_limit": 0.1})
    assert "train.estimator_limit" in differing(by_hand, choices("cmi+dcm", {}))
    assert "train.estimator_limit" not in differing(by_hand, choices("cmi", {}))
