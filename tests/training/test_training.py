import collections
import json
import logging
import shutil

import chex
import jax
import numpy as np
import pytest
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import TinyFiles, assert_same_run, contents, read_lines

import vmrjax
from vmrjax._support import compilation, memory
from vmrjax.data.resident import Resident
from vmrjax.metrics.protocols import compute_metrics
from vmrjax.storage.checkpoints import Checkpoints
from vmrjax.storage.workdir import Workdir
from vmrjax.training.loop import Loop

TESTS = ["test_iid", "test_ood", "test_ood1", "test_ood2"]
MODEL = "cmi+dcm"


class Messages(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


class Run:
    """One finished run on ragged, imperfect data: 20 training queries, so 5 steps an epoch."""

    def __init__(self, root):
        self.files, self.workdir = TinyFiles(root / "data"), root / "run"
        spans = [[1, 999], [998, 999], [1, 3], [2, 4]]
        self.files.change("test_iid", "test_iid0", timestamps=spans, sentences=["a door", "a door", "qqq www", "."])
        (self.files.features / "test_iid1.npy").unlink()
        self.flags = ["--config.data.missing=skip", "--config.train.epochs=4", "--config.train.checkpoint_every=5"]
        self.config = self.files.config(MODEL, {"data.missing": "skip", "train.epochs": 4, "train.checkpoint_every": 5})
        self.messages = Messages()
        loggers = [logging.getLogger(name) for name in ("vmrjax", "jax")]
        loggers[0].setLevel(logging.INFO)
        for logger in loggers:
            logger.addHandler(self.messages)
        jax.config.update("jax_log_compiles", True)
        self.results = vmrjax.train(self.config, self.workdir)
        jax.config.update("jax_log_compiles", False)
        for logger in loggers:
            logger.removeHandler(self.messages)

    def command(self, workdir, *flags):
        return self.files.command(workdir, *self.flags, *flags, model=MODEL)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.workdir, tmp_path / "copy")


def test_the_work_directory(run):
    config = json.loads((run.workdir / "config.json").read_text())
    assert (config["model"]["backbone"], config["model"]["methods"], config["train"]["epochs"]) == ("cmi", ["dcm"], 4)
    assert {"features", "words", "charades_train.json"} <= set(config["fingerprints"])
    assert config["versions"]["jax"] == jax.__version__
    assert json.loads((run.workdir / "metrics.json").read_text()) == run.results
    assert list(run.results) == TESTS
    lines = read_lines(run.workdir / "train.jsonl")
    assert [line["step"] for line in lines] == list(range(1, 21))
    assert set(lines[0]) == {"step", "loss", "bce", "bce_negative", "reconstruction", "dcor", "frobenius", "seconds"}
    assert lines[-1]["loss"] < lines[0]["loss"]


def test_every_query_is_answered_once_and_the_rest_are_counted(run):
    found = run.results["test_iid"]
    assert (found["n"], found["skipped"], found["clipped"], found["dropped"]) == (11, 2, 1, 1)
    assert found["annotations"] == "charades_test_iid.json"
    written = [
        (video, sentence) for video, entry in run.files.read("test_ood").items() for sentence in entry["sentences"]
    ]
    lines = read_lines(run.workdir / "predictions" / "test_ood.jsonl")
    assert [(line["video"], line["sentence"]) for line in lines] == written
    for line in lines:
        scores = [score for _, _, score in line["moments"]]
        assert len(scores) == 5
        assert scores == sorted(scores, reverse=True)
    videos = run.files.read("test_ood")
    truths = [[span] for entry in videos.values() for span in entry["timestamps"]]
    again = compute_metrics(
        [line["moments"] for line in lines], truths, [videos[video]["video_duration"] for video, _ in written]
    )
    assert again.items() <= run.results["test_ood"].items()


def test_a_query_with_no_known_word_gets_an_answer_and_a_warning(run):
    assert any("2 sentence(s) have no known word" in line and "'qqq www'" in line for line in run.messages.lines)
    lines = read_lines(run.workdir / "predictions" / "test_iid.jsonl")
    assert [np.isfinite(line["moments"]).sum() for line in lines if line["sentence"] in ("qqq www", ".")] == [15, 15]
    assert any("% of tokens are unknown" in line for line in run.messages.lines)


def test_each_step_compiles_once(run):
    compiled = collections.Counter(line.split()[1] for line in run.messages.lines if line.startswith("Compiling "))
    assert [compiled[f"jit({name})"] for name in ("whole_step", "encode_videos", "answer")] == [1, 1, 1]


def test_the_checkpoint_is_the_best_on_val(run):
    lines = read_lines(run.workdir / "validation.jsonl")
    assert [line["step"] for line in lines] == [5, 10, 15, 20]
    best = max(lines, key=lambda line: line["R@1,IoU=0.5"] + line["R@1,IoU=0.7"])["step"]
    assert (run.results["test_iid"]["step"], run.results["test_iid"]["chosen_on"]) == (best, "val")
    assert {int(path.name) for path in (run.workdir / "checkpoints").iterdir()} == {best, 15, 20}


@pytest.mark.parametrize(
    ("second", "bonus", "patience", "kept"),
    [(52, 0, 0, 5), (52, 1e-4, 0, 10), (50, 1e-4, 0, 5), (50, 3, 0, 15), (50, 30, 0, 20), (50, 30, 2, 5)],
)
def test_a_bonus_for_later_checkpoints_outweighs_chance_and_not_a_collapse(
    run, tmp_path, monkeypatch, second, bonus, patience, kept
):
    recalls = iter([52.0, second, 48.0, 30.0])
    monkeypatch.setattr(Loop, "_validate_unless_stopped", lambda *_: {"R@1,IoU=0.5": next(recalls), "R@1,IoU=0.7": 0})
    changes = {"data.missing": "skip", "train.epochs": 4, "train.later_bonus": bonus, "train.patience": patience}
    assert vmrjax.train(run.files.config(MODEL, changes), tmp_path)["test_iid"]["step"] == kept


def test_a_finished_run_prints_its_table_and_trains_nothing(run, copy, cli):
    before = (copy / "train.jsonl").read_bytes()
    finished = cli(*run.command(copy))
    assert [line.split()[0] for line in finished.out.splitlines()[1:5]] == TESTS
    assert "charades_test_iid.json + 10 s of noise" in finished.out
    assert "2 skipped for lack of features, 1 clipped to the video, 1 dropped as empty" in finished.err
    assert (copy / "train.jsonl").read_bytes() == before


def test_an_interrupted_run_resumes_to_the_same_result(run, tmp_path, monkeypatch):
    save = Checkpoints.start_saving

    def interrupt(self, saved, score):
        if saved.step == 15:
            self.wait()
            raise KeyboardInterrupt
        save(self, saved, score)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Checkpoints, "start_saving", interrupt)
        vmrjax.train(run.config, tmp_path)
    with (tmp_path / "train.jsonl").open("a") as log:
        log.write('{"step": 16, "lo')
    assert vmrjax.train(run.config, tmp_path) == run.results
    assert_same_run(tmp_path, run.workdir)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(1, 21))


def test_a_finished_run_that_is_made_longer_ends_as_an_unbroken_one(run, tmp_path, cli):
    assert cli(*run.command(tmp_path, "--config.train.steps=7")).status == 0
    shorter = (tmp_path / "metrics.json").read_bytes()
    assert "from step 7 to 20" in cli(*run.command(tmp_path)).err
    assert_same_run(tmp_path, run.workdir)
    assert (tmp_path / "metrics_after_7_steps.json").read_bytes() == shorter
    assert cli(*run.command(tmp_path, "--config.train.epochs=3")).refused("epochs: 4 there, 3 here", "not cut to 15")


def test_moving_the_data_is_no_change(run, copy, cli, tmp_path):
    features = shutil.copytree(run.files.features, tmp_path / "moved")
    assert "nothing to train" in cli(*run.command(copy, f"--config.data.features={features}")).err
    assert json.loads((copy / "config.json").read_text())["data"]["features"] == str(features)


@pytest.mark.parametrize("item", ["params", "optimiser"])
def test_a_truncated_latest_checkpoint_falls_back_to_an_earlier_one(run, copy, cli, item):
    (copy / "metrics.json").unlink()
    for path in (copy / "checkpoints" / "20" / item).glob("**/d/*"):
        path.write_bytes(path.read_bytes()[:-40])
    finished = cli(*run.command(copy))
    assert "20: this checkpoint is damaged" in finished.err
    assert "Falling back to the checkpoint of step 15" in finished.err
    assert_same_run(copy, run.workdir)


def test_every_figure_reaches_tensorboard_and_the_plot(run):
    events = EventAccumulator(str(run.workdir / "tensorboard")).Reload()
    for kind in ("train", "validation", "speed"):
        lines = read_lines(run.workdir / f"{kind}.jsonl")
        for name in lines[0].keys() - {"step", "seconds", "n"}:
            found = [(event.step, event.value) for event in events.Scalars(f"{kind}/{name}")]
            assert found == [(line["step"], np.float32(line[name])) for line in lines]
    assert imread(run.workdir / "curves.png").std() > 0.05
    assert any("queries/s" in line for line in run.messages.lines)


def test_init_from_starts_with_the_other_runs_best_weights(run, files, tmp_path, cli):
    files.change("train", "train0", sentences=["the window closes"])
    flags = [f"--config.init_from={run.workdir}", "--config.train.steps=2", "--config.train.learning_rate=1e-9"]
    assert cli(*files.command(tmp_path / "tuned", *flags, "--profile", model=MODEL)).status == 0
    own, theirs = (Workdir(path).read_model().params for path in (tmp_path / "tuned", run.workdir))
    chex.assert_trees_all_close(own, theirs, atol=1e-7)
    assert list((tmp_path / "tuned" / "profile").rglob("*.xplane.pb"))
    assert cli(*files.command(tmp_path / "other", *flags, model="tcn")).refused("model.backbone is cmi")
    assert cli(*files.command(tmp_path / "other", f"--config.init_from={tmp_path}")).refused(
        "init_from", "no such file"
    )


def test_running_out_of_memory_names_the_batch_size_and_allows_another_try(run, tmp_path, cli, monkeypatch):
    def refuse_the_step(executable):
        if "whole_step" in executable.as_text()[:100]:
            monkeypatch.setattr(memory, "_machine_bytes", lambda: 1000)
        memory.check_fits(executable)

    monkeypatch.setattr(compilation, "check_fits", refuse_the_step)
    assert cli(*run.command(tmp_path, "--config.seed=1")).refused("Out of memory", "batch size of 4", "accumulate=2")
    monkeypatch.undo()
    assert cli(*run.command(tmp_path, "--config.train.steps=1")).status == 0


def test_a_remote_work_directory_and_a_batch_that_does_not_divide_are_refused(run, tmp_path, cli):
    assert cli(*run.command("gs://bucket/run")).refused("must be a local folder")
    assert cli(*run.command(tmp_path, "--config.train.accumulate=3")).refused("batch_size=4", "Use 3 or 6")


def test_another_config_is_refused_and_nothing_is_overwritten(run, copy, cli):
    before = contents(copy)
    assert cli(*run.command(copy, "--config.model.width=16")).refused("config.json", "model.width: 8 there, 16 here")
    assert contents(copy) == before


def test_other_data_is_refused(run, copy, cli, tmp_path):
    features = shutil.copytree(run.files.features, tmp_path / "features")
    np.save(features / "train0.npy", np.ones((9, 5), np.float16))
    assert cli(*run.command(copy, f"--config.data.features={features}")).refused("features: the content differs")


def test_two_runs_cannot_share_a_work_directory(run, copy, cli):
    with Workdir(copy).locked():
        assert cli(*run.command(copy)).refused("another run is using")


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(files, tmp_path, cli, monkeypatch):
    point, made = Resident.point, []

    def spoil_step_8(*arguments):
        made.append(found := point(*arguments))
        if len(made) == 8:
            found[0].spans[0] = np.nan
        return found

    monkeypatch.setattr(Resident, "point", spoil_step_8)
    assert cli(*files.command(tmp_path / "run")).refused("step 8", "not finite", "of step 5, is kept")
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["5"]
    assert [line["step"] for line in read_lines(tmp_path / "run" / "train.jsonl")] == list(range(1, 8))
    assert vmrjax.evaluate(tmp_path / "run")["test_iid"]["step"] == 5


def test_evaluate_repeats_the_table_without_the_vector_file(run, copy, cli):
    config = json.loads((copy / "config.json").read_text())
    config["data"]["words"] = "/no/longer/there.txt"
    (copy / "config.json").write_text(json.dumps(config))
    before = contents(copy)
    assert json.loads(cli("evaluate", f"--workdir={copy}", "--json").out) == run.results
    assert contents(copy) == before


def test_evaluate_on_other_data_looks_up_its_new_words(run, files, tmp_path, cli):
    files.file("train").unlink()
    files.change("test_ood", "test_ood0", sentences=["gate"])
    with files.words.open("a") as vectors:
        vectors.write("gate 1 2 3 4 5 6\n")
    places = [f"--config.data.{name}={getattr(files, name)}" for name in ("annotations", "features", "words")]
    finished = cli("evaluate", f"--workdir={run.workdir}", f"--out={tmp_path / 'out'}", "--json", *places)
    assert json.loads(finished.out)["test_iid"]["skipped"] == 0
    assert "no known word" not in finished.err
    assert read_lines(tmp_path / "out" / "predictions" / "test_ood.jsonl")[0]["sentence"] == "gate"


def test_evaluate_refuses_what_the_model_cannot_use(run, files, cli):
    def evaluate(flag):
        return cli("evaluate", f"--workdir={run.workdir}", flag)

    for path in files.features.iterdir():
        np.save(path, np.ones((9, 7)))
    files.words.write_text("door 1 2 3 4 5 6\n")
    assert evaluate(f"--config.data.features={files.features}").refused("width 7", "trained on 5")
    assert evaluate(f"--config.data.words={files.words}").refused("not the word vectors")
    assert evaluate("--config.model.width=16").refused("fixed by training")
    assert evaluate(f"--out={run.workdir}").refused("never overwritten")


def test_a_damaged_checkpoint_and_a_newer_format_are_named(copy, cli):
    for path in copy.glob("checkpoints/*/checkpoint.json"):
        path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    assert cli("evaluate", f"--workdir={copy}").refused("checkpoint.json: format 2 is newer")
    for path in copy.glob("checkpoints/*/checkpoint.json"):
        path.write_text(path.read_text().replace('"format": 2', '"format": 1'))
    for path in (copy / "checkpoints").glob("*/params/**/d/*"):
        path.write_bytes(b"")
    assert cli("evaluate", f"--workdir={copy}").refused(
        copy / "checkpoints", "no validated checkpoint there that can be read"
    )
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"format": 99}))
    assert cli("evaluate", f"--workdir={copy}").refused("format 99 is newer")


def test_learned_words_and_choosing_on_test_which_the_table_names(files, tmp_path, cli):
    flags = ["--config.data.words=learned", "--config.train.select_on=test", "--config.train.steps=3"]
    finished = cli(*files.command(tmp_path / "run", *flags))
    assert "step 3, chosen on test_iid" in finished.out
    assert "9 learned from train" in finished.err
