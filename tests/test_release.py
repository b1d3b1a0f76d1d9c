"""What commit 7ea7849 stored still opens and gives its answers."""

import json
import re
import shutil

import jax
import numpy as np
import pytest
from tiny import ROOT, contents, read_lines

import vmrjax
from vmrjax.config.loading import build_model, preset, with_defaults
from vmrjax.config.overrides import flatten
from vmrjax.config.settings import Settings
from vmrjax.inference.record import RunRecord
from vmrjax.inference.similarity import Similarity
from vmrjax.models.robust import Robust
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.storage.exports import read_model
from vmrjax.storage.migrations.robust import RobustByThresholds, whiten
from vmrjax.storage.migrations.runs import FORMAT, record_of
from vmrjax.training.setup import settled

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
ANSWERS, PRESETS = (json.loads((FIXTURES / f"{name}.json").read_text()) for name in ("answers", "presets"))
DATA = {"data.annotations": "labels.csv", "data.features": "library", "data.encoder": "encoder"}
# The folder in which they were made.
MADE_IN = b"/srv/format_1/stored"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "stored.tar.xz", tmp_path / "stored")
    # As on their user's machine, the paths that they hold lead to the data.
    for path in (*tmp_path.rglob("config.json"), *tmp_path.rglob("*.vmrjax.json")):
        path.write_bytes(path.read_bytes().replace(MADE_IN, bytes(tmp_path / "stored")))
    monkeypatch.chdir(tmp_path / "stored")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "stored" / "prepared"))
    return tmp_path / "stored"


def config_of(run):
    return vmrjax.load_config(*ANSWERS["configs"][run])


def figures(results):
    """Intervals are left out: those of a few videos were too narrow. The blind guess is newer."""
    flat = flatten(results)
    return {name: value for name, value in flat.items() if ".intervals." not in name and ".blind." not in name}


def ties_by_start(moments):
    """Scores that differ in their last bit come in either order, in version 0.1 too, depending on XLA's options."""
    ranks = np.cumsum([0, *(np.abs(np.diff([score for *_, score in moments])) > 1e-7)])
    return [moment for _, moment in sorted(zip(ranks, map(tuple, moments), strict=True))]


def slow_but(quick, names):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("model", slow_but(("", "robust_export", "kept_zero_shot"), ANSWERS["searches"]))
def test_a_model_and_a_library_give_their_answers(stored, model, monkeypatch):
    if not model:
        # Nothing stores the search without a model, so it has today's rule and key frames unless told otherwise.
        former = ZeroShot(rule="thresholds")
        monkeypatch.setattr(
            "vmrjax.inference.searching.Similarity", lambda vector_of, **_: Similarity(vector_of, model=former)
        )
    retriever = vmrjax.load(model or None, encoder="encoder", exact=not model)
    library = retriever.open_library("library")
    for query, expected in ANSWERS["searches"][model].items():
        moments, matches = retriever.search("videos/v3.mp4", query), retriever.search_library(library, query)
        np.testing.assert_allclose(ties_by_start(moments), ties_by_start(expected["moments"]), atol=1e-3)
        assert moments.presence == pytest.approx(expected["presence"], abs=1e-2)
        # Where scores are equal but for rounding, the order of the videos is not defined.
        np.testing.assert_allclose(
            [match.score for match in matches], [one[3] for one in expected["library"]], atol=1e-3
        )
        if expected["library"][0][3] - expected["library"][1][3] > 1e-3:
            assert [matches[0].video.name, *matches[0][1:3]] == pytest.approx(expected["library"][0][:3])


@pytest.mark.parametrize("run", slow_but(("robust_unrecorded",), sorted(ANSWERS["configs"].keys() - {"unfinished"})))
def test_a_finished_run_keeps_its_splits_and_its_figures(stored, run):
    expected, before = json.loads((stored / run / "metrics.json").read_text()), contents(stored / run / "checkpoints")
    assert vmrjax.train(config_of(run), run) == expected
    assert contents(stored / run / "checkpoints") == before
    # It is in today's format now.
    assert vmrjax.train(config_of(run), run) == expected
    assert figures(vmrjax.evaluate(run)) == pytest.approx(figures(expected), abs=0.05)


def test_an_unfinished_run_ends_as_it_would_have(stored):
    assert read_lines(stored / "unfinished" / "train.jsonl")[-1]["step"] == 12
    assert {path.name for path in (stored / "unfinished" / "checkpoints").iterdir()} == {"4", "8"}
    results = vmrjax.train(config_of("unfinished"), "unfinished")
    losses = [line["loss"] for line in read_lines(stored / "unfinished" / "train.jsonl")]
    assert losses == pytest.approx(ANSWERS["unbroken"]["losses"], rel=1e-3)
    assert figures(results) == pytest.approx(figures(ANSWERS["unbroken"]["metrics"]), abs=0.05)
    assert vmrjax.train(config_of("unfinished"), "unfinished") == results


FIRST_FORMAT_WITH = {
    "model.variety": 4,
    **dict.fromkeys(
        ("model.feature_scale", "model.contrastive_weight", "model.presence_weight", "train.later_bonus"), 5
    ),
    "train.prototypes": 6,
    "model.offset_weight": 7,
    "model.sharpening": 9,
}


def stored_in(format, settings, since_removed=()):
    config = flatten(settings.as_stored()) | dict(since_removed)
    # Zero-shot search had a setting of that name before robust did.
    first = FIRST_FORMAT_WITH | ({"model.by_shots": 10} if settings.model.backbone == "robust" else {})
    config = {name: value for name, value in config.items() if first.get(name, 1) <= format}
    return record_of({"format": format, "fingerprints": {}, "run": RunRecord(settings, {}, 5).stored_facts()}, config)


def test_only_a_stored_run_without_cues_has_the_earlier_architecture(stored):
    def backbone(settings):
        return type(build_model(settings).backbone)

    without_cues = preset("custom:robust").overridden({"model.cues": False, "data.shared_space": "yes"})
    assert backbone(without_cues) is backbone(stored_in(FORMAT, without_cues).settings) is Robust
    released = stored_in(1, without_cues)
    assert backbone(released.settings) is backbone(read_model("robust").run.settings) is RobustByThresholds
    # Its command resumes it. Without its flag, it is another run.
    assert with_defaults(without_cues, released.kept_defaults) == released.settings
    assert with_defaults(without_cues.overridden({"model.cues": True}), released.kept_defaults) != released.settings
    assert with_defaults(preset("custom:robust"), released.kept_defaults).of_parts["model.cues"]


@pytest.mark.parametrize(("dataset", "format"), [("charades_cd", 3), ("charades_cd", 4), ("custom", 3), ("custom", 4)])
def test_a_stored_robust_keeps_the_defaults_of_its_time_and_its_command_resumes_it(dataset, format):
    today = preset(f"{dataset}:robust")
    former = {"model.cues": True, "model.variety": False, "model.zero_shot_weight": 0.5, "model.dropout": 0.5}
    if dataset != "custom":
        former |= {"model.layers": 2, "train.learning_rate": 3e-3, "train.weight_decay": 0.05}
        former |= {"model.width": 64, "model.members": 3, "model.max_positions": 48, "train.epochs": 10}
        former |= {"model.zero_shot_weight": 0.25} if format == 4 else {}
    run = stored_in(format, today.overridden(former), {"model.whiten": "no"} if format == 4 else {})
    backbone = build_model(run.settings).backbone
    assert (type(backbone), backbone.variety, backbone.cues, backbone.width) == (Robust, False, True, 64)
    assert (backbone.feature_scale, backbone.contrastive_weight, backbone.presence_weight) == (1, 0, 0)
    assert (backbone.dropout, backbone.offset_weight) == (0.5, 0)
    assert former.items() <= run.settings.flat().items()
    assert (run.settings.train.later_bonus, run.settings.train.prototypes, run.uses_prototypes) == (0, False, False)
    assert with_defaults(today, run.kept_defaults) == run.settings != today


@pytest.mark.parametrize(
    ("format", "former", "sharpening"),
    [(8, {"model.width": 64, "train.epochs": 10}, 0), (9, {"train.epochs": 24}, 0.65)],
)
def test_a_stored_robust_reads_its_features_as_it_did_and_its_command_resumes_it(format, former, sharpening):
    today = preset("charades_cd:robust")
    run = stored_in(format, today.overridden(former | {"model.members": 3, "model.max_positions": 48}))
    backbone = build_model(run.settings).backbone
    assert (backbone.sharpening, backbone.by_shots, build_model(today).backbone.by_shots) == (sharpening, False, True)
    assert with_defaults(today, run.kept_defaults) == run.settings


def test_a_stored_robust_in_a_shared_space_on_custom_stays_unsharpened_and_its_command_resumes_it():
    today = preset("custom").overridden({"data.text_features": "sentences.npz", "data.shared_space": "yes"})
    run = stored_in(9, settled(today.overridden({"model.sharpening": 0.0, "model.offset_weight": 0.0})))
    backbone = build_model(run.settings).backbone
    assert (backbone.sharpening, backbone.offset_weight, backbone.by_shots) == (0, 0, False)
    assert settled(with_defaults(today, run.kept_defaults)) == run.settings != settled(today)


@pytest.mark.parametrize(
    ("setting", "is_shared", "is_whitened"),
    [("yes", False, True), ("auto", True, True), ("auto", False, False), ("no", True, False)],
)
def test_a_robust_that_was_stored_whitened_stays_so_and_its_command_resumes_it(setting, is_shared, is_whitened):
    today = preset("charades_cd:robust").overridden({"data.shared_space": "yes"})
    run = stored_in(7, today, {"model.whiten": setting})
    assert with_defaults(today, run.kept_defaults) == run.settings
    backbone, random = build_model(run.settings).backbone.clone(shared_space=is_shared), np.random.default_rng(0)
    # One direction holds nearly all of the change, which is the hardest case for the iteration.
    video = (random.normal(size=(75, 1)) * random.normal(size=16) + random.normal(0, 0.1, (75, 16))).astype("f")
    expected = (video - video.mean(axis=0)) / video.var(axis=0).mean() ** 0.5
    if is_whitened:
        expected = np.linalg.solve(expected @ expected.T / 16 + np.eye(75), expected)
    found, _ = backbone.apply({}, np.pad(video, ((0, 5), (0, 0)))[None], np.arange(80)[None] < 75, method="_changes")
    np.testing.assert_allclose(found[0, :75], expected / expected.std(), atol=1e-3)


def test_a_few_shot_that_was_fitted_without_courses_still_finds_what_it_was_taught():
    today = preset("custom:few_shot")
    run = stored_in(7, today, {})
    assert with_defaults(today, run.kept_defaults) == run.settings
    sentence, look, other = np.eye(3, 8, dtype=np.float32)
    fitted = {"sentences": sentence[None], "looks": look[None], "lengths": np.zeros(1), "longer": np.zeros(())}
    rows = 5 + np.random.default_rng(0).normal(0, 0.1, (60, 8)).astype(np.float32)
    rows[10:18] += 2 * other
    rows[40:48] += 2 * look
    model = build_model(run.settings).given(fitted)
    assert model.find([vmrjax.EncodedVideo("", 60, rows)], sentence, 1)[0][1:3] == (40, 48)


@pytest.mark.parametrize("steps", [1, 7, 75])
def test_whitening_solves_its_equation_whatever_the_padding(steps):
    random = np.random.default_rng(0)
    # One direction holds nearly all of the change, which is the hardest case for the iteration.
    video = random.normal(size=(steps, 1)) * random.normal(size=16) + random.normal(0, 0.1, (steps, 16))
    changes = (video / np.sqrt(np.mean(video**2))).astype(np.float32)
    expected = np.linalg.solve(changes @ changes.T / 16 + np.eye(steps), changes)
    found = jax.jit(whiten)(np.pad(changes, ((0, 5), (0, 0)))[None])[0]
    np.testing.assert_allclose(found, np.pad(expected / np.sqrt(np.mean(expected**2)), ((0, 5), (0, 0))), atol=1e-3)
    assert not jax.jit(whiten)(np.zeros_like(found[None])).any()


def test_prepared_data_is_used_as_it_is(stored):
    before = contents(stored / "prepared")
    dataset = vmrjax.prepare(vmrjax.load_config("custom:tcn", DATA | {"data.hold_out": "by_rank"}))
    assert dataset.tfds_name == ANSWERS["prepared"]["tfds_name"]
    for name, videos in ANSWERS["prepared"]["videos"].items():
        assert sorted({example.video.name for example in dataset.splits[name].examples}) == videos
    assert contents(stored / "prepared") == before


def test_a_library_is_extended_without_encoding_it_again(stored):
    before = contents(stored / "library")
    done = vmrjax.extract("videos", "library", encoder="encoder")
    assert (done.written, len(done.skipped), done.removed) == ([], 20, [])
    assert contents(stored / "library") == before


def test_a_sweep_is_finished_and_a_further_seed_joins_its_table(stored):
    swept = vmrjax.sweep("sweep.toml", "sweep")
    assert (len(swept.finished_before), swept.trained) == (4, [])
    found = vmrjax.report("sweep", "sweep/report", figures=False).facts["figures"]
    for one, expected in zip(found, ANSWERS["report"], strict=True):
        kept = ("system", "split", "metric", "mean", "difference", "queries")
        assert [one[name] for name in kept] == pytest.approx([expected[name] for name in kept])
    assert len(vmrjax.sweep("sweep.toml", "sweep", seeds=[1], rows=["kde_prior"]).trained) == 1
    found = vmrjax.report("sweep", figures=False).facts["figures"]
    assert {(one["table"], one["seeds"]) for one in found if one["system"] == "kde_prior"} == {("custom", 2)}


def test_its_output_folders_can_be_written_again(stored):
    (stored / "audit" / "figures" / "mine.png").write_text("mine")
    vmrjax.audit("labels.csv", "audit", overrides={"evaluation.thresholds": (0.1, 0.5)})
    assert "IoU=0.1" in (stored / "audit" / "audit.json").read_text()
    assert (stored / "audit" / "figures" / "mine.png").read_text() == "mine"
    vmrjax.evaluate("sweep/custom/kde_prior/seed-0", out="evaluated")
    assert json.loads((stored / "evaluated" / "metrics.json").read_text())["test"]["chosen_on"] is None


def test_on_custom_a_tie_goes_to_the_later_checkpoint_but_not_in_a_stored_run():
    today = preset("custom:tcn")
    run = stored_in(4, today)
    assert run.settings.train.later_bonus == 0 < today.train.later_bonus < preset("custom:robust").train.later_bonus
    assert with_defaults(today, run.kept_defaults) == run.settings


@pytest.mark.parametrize("format", [2, 7])
def test_on_custom_dcm_starts_as_its_backbone_but_a_stored_run_stays_the_papers(format):
    today, papers = preset("custom:cmi+dcm"), preset("charades_cd:cmi+dcm")
    names = ("dcm.identity_start", "dcm.detach_location", "dcm.frobenius_weight")
    assert [[one.of_parts[name] for name in names] for one in (today, papers)] == [
        [True, True, 0],
        [False, False, 1e-5],
    ]
    run = stored_in(format, today.overridden({name: papers.of_parts[name] for name in names}))
    assert with_defaults(today, run.kept_defaults) == run.settings != today


def test_every_preset_keeps_its_settings_but_for_the_changes_named_here():
    changed = set()
    for name, own in PRESETS["presets"].items():
        found = flatten(Settings.of(vmrjax.load_config(name)).as_stored())
        for setting, value in (PRESETS["base"][""] | own).items():
            if found[setting] != value:
                changed.add((re.search(r"dfm|robust|$", name)[0], setting, value, found[setting]))
    # A stored run keeps the earlier value of each, through `storage/migrations`.
    assert changed == {
        *((model, "train.checkpoint_every", 500, None) for model in ("", "dfm", "robust")),
        ("", "dcm.frobenius_weight", 1e-5, 0.0),
        ("dfm", "data.words", "glove.840B", "glove.6B"),
        ("robust", "train.epochs", 4, 10),
        ("robust", "train.epochs", 4, 16),
        ("robust", "model.width", 64, 128),
        ("robust", "model.max_positions", 48, 64),
        ("robust", "shift.share", 1.0, 0.5),
        ("robust", "model.layers", 2, 3),
        *(("robust", "model.dropout", 0.5, today) for today in (None, 0.75)),
        ("robust", "train.learning_rate", 3e-3, 5e-3),
        ("robust", "train.weight_decay", 0.05, 0.5),
        ("robust", "data.windows_per_query", 6, 3),
    }
