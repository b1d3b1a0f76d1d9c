import json
import math
import os

import numpy as np
import pytest
from shortcuts import start_from_numpy_weights
from tiny import ROOT, SENTENCES, assert_same_run, contents, read_lines, small_settings

import vmrjax
from vmrjax._support.errors import Stopped
from vmrjax.analysis.sweeps.file import read_sweep
from vmrjax.analysis.sweeps.plan import make_plan
from vmrjax.config.presets import sweep_files
from vmrjax.data.annotations.benchmarks import LAYOUTS
from vmrjax.storage.workdir import Workdir
from vmrjax.training import train

DATA = """
dataset = "charades_cd"
seeds = [0, 1]
[settings]
data.annotations = "data/annotations"
data.features = "data/features"
"""
WITH_NETWORK = f"""{DATA}data.words = "data/vectors.txt"
model = {{ width = 8, clips = 8, rows = 16, text_layers = 1 }}
train = {{ batch_size = 4, epochs = 2, learning_rate = 1e-2, log_every = 1 }}
evaluation.batch_size = 4
"""


@pytest.fixture
def write(files, tmp_path):
    def written(text):
        (tmp_path / "sweep.toml").write_text(text)
        return [f"--config={tmp_path / 'sweep.toml'}", f"--workdir={tmp_path / 'runs'}"]

    return written


def names(folders, root):
    return sorted(os.path.relpath(folder, root / "runs" / "charades_cd") for folder in folders)


def test_it_goes_on_past_a_failure_resumes_a_broken_run_and_skips_the_finished(
    write, files, tmp_path, cli, monkeypatch
):
    flags = write(f'models = ["cmi"]{WITH_NETWORK}[rows.wild]\nmodel = "cmi"\nsettings.train.learning_rate = 1e30')
    validate = train._validate

    def interrupted(*_):
        monkeypatch.setattr(train, "_validate", validate)
        raise Stopped(15)

    monkeypatch.setattr(train, "_validate", interrupted)
    assert cli("sweep", *flags).status == 143
    finished = cli("sweep", *flags)
    assert "Resuming" in finished.err
    assert (finished.status, "2 trained, 0 finished before, 2 failed" in finished.out) == (2, True)
    assert "2 run(s) failed, and are left out" in finished.out
    runs = tmp_path / "runs" / "charades_cd"
    assert "is not finite" in (runs / "wild" / "seed-1" / "failed.txt").read_text()
    assert (tmp_path / "runs" / "report" / "figures" / "length.png").exists()
    vmrjax.train(files.config(), tmp_path / "alone")
    assert_same_run(runs / "cmi" / "seed-0", tmp_path / "alone")

    before = contents(runs / "cmi")
    files.features.rename(tmp_path / "away")
    files.features.mkdir()
    again = json.loads(cli("sweep", *flags, "--rows=cmi", "--noreport", "--json").out)
    assert names(again["finished_before"], tmp_path) == ["cmi/seed-0", "cmi/seed-1"]
    assert contents(runs / "cmi") == before


def test_shares_of_an_array_cover_the_grid_once_and_leave_a_run_that_is_in_use(write, tmp_path):
    write(f'models = ["predict_all", "kde_prior"]{DATA}[grid]\nmodel.draws = [5, 9]')
    with Workdir(tmp_path / "runs" / "charades_cd" / "predict_all" / "seed-1").locked():
        shares = [vmrjax.sweep(tmp_path / "sweep.toml", tmp_path / "runs", index=index, count=4) for index in range(4)]
    assert [len(share.trained) for share in shares] == [2, 1, 1, 1]
    assert names(shares[1].busy, tmp_path) == ["predict_all/seed-1"]
    drawn = [f"kde_prior_model.draws={draws}/seed-{seed}" for draws in (5, 9) for seed in (0, 1)]
    assert names([folder for share in shares for folder in share.trained], tmp_path) == [*drawn, "predict_all/seed-0"]
    stored = json.loads((tmp_path / "runs" / "charades_cd" / drawn[3] / "config.json").read_text())
    assert (stored["seed"], stored["model"]["draws"]) == (1, 9)


def test_a_dry_run_writes_nothing_and_counts_what_is_left(write, tmp_path, cli):
    flags = write(f'models = ["cmi"]{WITH_NETWORK}')
    found = json.loads(cli("sweep", *flags, "--dry_run", "--json", "--config.train.steps=1000000", "--seeds=1,2,3").out)
    (timing,) = found["timings"].values()
    assert (timing["runs"], timing["steps"]) == (3, 1_000_000)
    assert found["hours"] == pytest.approx(3 * timing["seconds"] / 3600)
    assert timing["seconds"] > 1_000_000 * timing["seconds_a_step"] > 0
    assert "hours on this machine, for 2 run(s)" in cli("sweep", *flags, "--dry_run").out
    assert not (tmp_path / "runs").exists()


def test_patience_stops_a_run_and_a_repeat_does_not_take_it_further(files, tmp_path):
    config = files.config(overrides={"train.epochs": 30, "train.patience": 2})
    results = vmrjax.train(config, tmp_path / "run")
    validated = [line["step"] for line in read_lines(tmp_path / "run" / "validation.jsonl")]
    assert validated[-3] == results["test_iid"]["step"]
    assert len(validated) < 30
    (tmp_path / "run" / "metrics.json").unlink()
    assert vmrjax.train(config, tmp_path / "run") == results
    assert read_lines(tmp_path / "run" / "train.jsonl")[-1]["step"] == validated[-1]


@pytest.mark.parametrize(
    ("text", "flags", "phrases"),
    [
        ("models = [tcn]", [], ["sweep.toml", "not valid TOML", "line 1"]),
        ('modles = ["tcn"]', [], ["sweep.toml", "Did you mean 'models'"]),
        ('models = ["tcn"]', [], ["names no dataset"]),
        ('dataset = "toy"', [], ["nothing to run"]),
        ('dataset = "toy"\nmodels = "tcn"', [], ["models must be a list"]),
        ('dataset = "toy"\nmodels = ["tnc"]', [], ["row 'tnc'", "Did you mean 'tcn'"]),
        ('dataset = "toy"\nmodels = ["vslnet+dcm"]', [], ["row 'vslnet+dcm'", "does not fit"]),
        ('dataset = "toy"\nmodels = ["tcn"]\nseeds = [1, 1]', [], ["different whole numbers"]),
        ('dataset = "toy"\nmodels = ["tcn"]\nsettings.dcm.heads = 2', [], ["dcm.heads: no model of the sweep"]),
        ('dataset = "toy"\nmodels = ["tcn"]\ngrid.train.epochs = [1, 0]', [], ["train.epochs=0"]),
        ('dataset = "toy"\nmodels = ["tcn"]\nmetrics = ["miou"]', [], ["'miou' is not among the metrics"]),
        ('dataset = "toy"\nrows.tcn.against = "cmi"', [], ["names no other row"]),
        ('dataset = "toy"\nrows.tcn.published.toy.test = [1]', [], ["for each of the column's 0 metrics"]),
        ('dataset = "toy"\nrows."a b".model = "tcn"\nrows.a_b.model = "cmi"', [], ["share the folder"]),
        ('dataset = "toy"\nmodels = ["tcn"]', ["--seeds=a"], ["--seeds"]),
        ('dataset = "toy"\nmodels = ["tcn"]', ["--index=2", "--count=2"], ["below --count=2"]),
        ('dataset = "toy"\nmodels = ["tcn"]', ["--features=i3d=x"], ["the sweep has no 'i3d'"]),
        ("", ["--config=dcm_table2"], ["No column", "--features=charades_i3d=PATH"]),
        ("", ["--config=dcm_tabel2"], ["Did you mean 'dcm_table2'"]),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(write, tmp_path, cli, text, flags, phrases):
    assert cli("sweep", *write(text), *flags).refused(*phrases)
    assert not (tmp_path / "runs").exists()


def test_only_the_columns_with_features_are_planned():
    plan = make_plan(read_sweep("dcm_table2"), {}, {"data.features": {"charades_i3d": "i3d"}})
    assert {(cell.folder.parts[0], cell.settings.data.features) for cell in plan.cells} == {("charades_i3d", "i3d")}
    assert list(plan.skipped) == ["activitynet", "charades_c3d", "charades_vgg", "didemo"]
    assert plan.cells[-1].caption.published["test_ood1"]["R@1,IoU=0.5"] == 44.4


@pytest.fixture(scope="module")
def any_benchmark(tmp_path_factory):
    """Half-minute videos under every benchmark's file names. A file's format is told by its content."""
    root, random = tmp_path_factory.mktemp("benchmarks"), np.random.default_rng(0)
    (root / "features").mkdir()
    for dataset, layouts in LAYOUTS.items():
        (root / dataset).mkdir()
        for split, name in layouts[0].items():
            spans = [[5 * index, 5 * index + 10] for index in range(4)]
            videos = {
                f"{split}{index}": {"duration": 30, "timestamps": spans, "sentences": SENTENCES} for index in range(4)
            }
            (root / dataset / name).write_text(json.dumps(videos))
            for video in videos:
                np.save(root / "features" / f"{video}.npy", random.normal(size=(6, 5)).astype(np.float32))
    return root


@pytest.mark.parametrize("name", sweep_files())
def test_every_config_of_a_built_in_sweep_is_valid(name):
    file = read_sweep(name)
    points = math.prod(map(len, file.grid.values()))
    assert len(make_plan(file, {"data.features": "any"}, {}).cells) == points * len(file.rows) * len(file.columns)


@pytest.mark.parametrize("name", ["trial_simulated", "trial_clip", "trial_cooking"])
def test_each_network_of_a_trial_is_one_that_was_tuned(name):
    tuned, tried = (make_plan(read_sweep(own), {"data.features": "any"}, {}).cells for own in ("trial_rates", name))
    networks = [cell for cell in tried if cell.caption.name != "word_prior"]
    assert len(networks) == 8
    assert all(cell.settings in [other.settings for other in tuned] for cell in networks)


def test_the_parts_on_cooking_are_taken_from_the_trials_own_models():
    published, custom, parts = (
        {cell.caption.name: cell.settings for cell in make_plan(read_sweep(own), {"data.features": "any"}, {}).cells}
        for own in ("trial_cooking", "trial_custom", "trial_cooking_parts")
    )
    assert parts["cmi"] == custom["cmi"]
    assert parts["published"] == published["cmi"].overridden({"model.rows": 64})


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in sweep_files() if "_table" in name])
def test_each_papers_sweep_runs_at_toy_size(any_benchmark, tmp_path, monkeypatch, name):
    """Every row in the first column, and the first row in every column."""
    start_from_numpy_weights(monkeypatch)
    file, small = read_sweep(name), {}
    for row in file.rows:
        small |= small_settings(f"toy:{row.model}")
    small |= {"model.clips": 4, "model.layers": 1, "train.steps": 2, "train.batch_size": 4, "evaluation.batch_size": 4}
    small |= {"data.words": "learned", "data.features": any_benchmark / "features", "data.insert_seconds": (5, 10)}
    options = {"seeds": [0], "annotations": {column.name: any_benchmark / column.dataset for column in file.columns}}
    for chosen in ({"columns": [file.columns[0].name]}, {"rows": [file.rows[0].name]}):
        assert not vmrjax.sweep(name, tmp_path, small, **options, **chosen).failed
    figures = vmrjax.report(tmp_path, figures=False).facts["figures"]
    assert {(one["table"], one["system"]) for one in figures} == {
        *((file.columns[0].title, row.name) for row in file.rows),
        *((column.title, file.rows[0].name) for column in file.columns),
    }
    published = [
        figure
        for row in file.rows
        for split in row.published.get(file.columns[0].name, {}).values()
        for figure in split
    ]
    shown = [one["published"] for one in figures if one["table"] == file.columns[0].title]
    assert sorted(figure for figure in shown if figure is not None) == sorted(x for x in published if not np.isnan(x))


def test_the_documented_sweep_tests_its_grid_and_its_named_row(tmp_path):
    (tmp_path / "mine.toml").write_text(
        (ROOT / "docs/how-to/make-a-table.md").read_text().split("```toml")[1].partition("```")[0]
    )
    cells = make_plan(read_sweep(tmp_path / "mine.toml"), {"train.epochs": 3}, {}).cells
    assert [(cell.caption.name, cell.caption.against) for cell in cells[2:]] == [
        ("tcn+shift shift.footage=0.0", ""),
        ("tcn+shift shift.footage=0.5", ""),
        ("shallow", "tcn"),
    ]
    shallow = cells[-1].settings.flat()
    assert (shallow["model.layers"], shallow["model.width"], shallow["train.epochs"]) == (1, 16, 3)


def test_a_path_in_the_grid_counts_from_the_files_folder_and_names_its_row_as_written(tmp_path):
    (tmp_path / "a.toml").write_text('dataset = "toy"\nmodels = ["tcn"]\ngrid.data.words = ["learned", "own.txt"]')
    cells = make_plan(read_sweep(tmp_path / "a.toml"), {}, {}).cells
    assert [(cell.caption.name, cell.settings.data.words) for cell in cells] == [
        ("tcn data.words=learned", "learned"),
        ("tcn data.words=own.txt", str(tmp_path / "own.txt")),
    ]


def test_text_features_go_to_one_column_and_not_to_a_row_that_chooses_words(write, files, tmp_path, cli):
    columns = '[columns.real]\n[columns.made]\n[columns.gone]\nsettings.data.text_features = "gone.npz"\n'
    flags = write(f'models = ["cmi"]{WITH_NETWORK}{columns}[rows.own]\nmodel = "cmi"\nsettings.data.words = "learned"')
    np.savez(text := tmp_path / "text.npz", sentences=SENTENCES, vectors=np.eye(len(SENTENCES)))
    plan = make_plan(read_sweep(tmp_path / "sweep.toml"), {}, {"data.text_features": {"real": text}})
    assert [cell.settings.data.text_features for cell in plan.cells] == [str(text), "", "", ""]
    assert [cell.settings.data.words for cell in plan.cells[1:]] == ["learned", str(files.words), "learned"]
    assert "--text_features=gone=PATH" in plan.skipped["gone"]
    flags += [f"--text_features=real={text}", "--columns=real", "--rows=cmi", "--seeds=0", "--noreport"]
    assert "1 trained" in cli("sweep", *flags, "--config.train.steps=1").out
    assert "1 finished before" in cli("sweep", *flags, "--config.train.steps=1").out
    assert Workdir(tmp_path / "runs" / "real" / "cmi" / "seed-0").read_model().vocabulary.is_precomputed
