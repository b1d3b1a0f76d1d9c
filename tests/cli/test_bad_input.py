"""Each mistake exits 2 before any training, and says where it is and what to do."""

import numpy as np
import pytest


@pytest.fixture
def attempt(cli, files, tmp_path):
    def run(*flags, model="cmi"):
        finished = cli(*files.command(tmp_path / "run", *flags, model=model))
        assert not (tmp_path / "run").exists()
        return finished

    return run


@pytest.mark.parametrize(
    ("flag", "phrases"),
    [
        ("--config=charades_dc:cmi", ["unknown dataset", "'charades_cd'"]),
        ("--config=charades_cd:tnc", ["unknown backbone", "'tcn'"]),
        ("--config=charades_cd:tcn+dmc", ["unknown method", "'dcm'"]),
        ("--config=charades_cd:tcn+dcm+dcm", ["twice"]),
        ("--config=tcn", ["DATASET:MODEL"]),
        ("--config=absent.py", ["absent.py", "no such file"]),
        ("--config.model.widht=3", ["'--config.model.width'"]),
        ("--config.epochs=3", ["'--config.train.epochs'"]),
        ("--wrokdir=x", ["'--workdir'"]),
        ("--config.model.width=wide", ["whole number"]),
        ("--config.model.width", ["has no value"]),
        ("--config.model.backbone=tan", ["--config=DATASET:MODEL"]),
        ("--config.train.steps=0", ["1 or more"]),
        ("--config.train.learning_rate=nan", ["above 0"]),
        ("--config.data.missing=ignore", ["error or skip"]),
        ("--config.model.clips=5", ["must divide", "rows=15"]),
        ("--config.train.select_by=R1", ["not among the metrics"]),
        ("--config.data.features=", ["needs video features"]),
        ("--config.data.features=/no/such/folder", ["/no/such/folder", "No such file"]),
        ("--config.data.annotations=/no/such/folder", ["/no/such/folder", "charades_train.json"]),
        ("--config.data.annotations=", ["vmrjax fetch charades_cd"]),
        ("--config.data.words=/no/such/file", ["/no/such/file", "'learned'"]),
        ("--config.data.words=glove.6B", ["vmrjax fetch glove.6B", "words=learned"]),
        ("--workdir=gs://bucket/run", ["local folder"]),
        ("stray", ["Unexpected argument 'stray'"]),
    ],
)
def test_a_wrong_flag(attempt, flag, phrases):
    assert attempt(flag).refused(*phrases)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("vslnet+dcm", "no proposals"),
        ("blind_tan+dcm", "never sees the video"),
        ("freq_prior+dfm", "no network"),
        ("tcn+dcm+dfm", "dfm.disentangle=false"),
    ],
)
def test_a_pair_that_does_not_fit(attempt, model, reason):
    assert attempt(model=model).refused("not fit", reason)


def test_an_unknown_command(cli):
    assert cli("trian").refused("'train'")


def test_a_missing_annotation_file(attempt, files):
    files.file("val").unlink()
    assert attempt().refused(files.annotations, "no charades_val.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"a":\n {"timestamps": [', "line 2"),
        (b"\x00\xff\x81", "not text in UTF-8"),
        (b"[]", "no queries"),
        (b"{}", "no queries"),
        (b"[" * 100_000, "nested beyond the limit"),
    ],
    ids=range(5),
)
def test_an_unreadable_annotation_file(attempt, files, content, cause):
    files.file("val").write_bytes(content)
    assert attempt().refused(files.file("val"), cause)


def test_a_folder_in_place_of_a_file(attempt, files):
    assert attempt(f"--config.data.words={files.features}").refused(files.features, "Is a directory")
    assert attempt(f"--config.data.features={files.words}").refused(files.words, "no whole file of many videos")


def test_missing_videos(attempt, files):
    for index in range(7):
        (files.features / f"train{index}.npy").unlink()
    assert attempt().refused("7 of the 20", "train0 (charades_train.json)", "and 2 more", "--config.data.missing=skip")


def test_skipping_cannot_empty_a_split(attempt, files):
    for path in files.features.glob("val*"):
        path.unlink()
    assert attempt("--config.data.missing=skip").refused("charades_val.json", "no query is left for val")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((0, 5)), "empty"),
        (np.array([[0.0] * 5, [0, 0, np.nan, 0, 0]]), "row 1"),
        (np.full((3, 5), 1e300), "not finite"),
        (np.zeros((3, 6)), "width 6, but 19 other videos have 5"),
        (np.zeros(5), "(rows, width)"),
        (np.zeros((3, 2, 5)), "(rows, width)"),
        (np.array([["a"]]), "not numbers"),
        (np.array([[None]]), "not numbers"),
    ],
)
def test_bad_features(attempt, files, array, cause):
    np.save(files.features / "test_iid0.npy", array)
    assert attempt().refused(files.features / "test_iid0.npy", cause, "missing=skip")


@pytest.mark.parametrize("length", [0, 20, 140])
def test_a_truncated_feature_file(attempt, files, length):
    path = files.features / "train3.npy"
    path.write_bytes(path.read_bytes()[:length])
    assert attempt().refused(path, "not a whole array")


def test_vectors_for_another_language(attempt, files):
    files.words.write_text("porte 1 2\n")
    assert attempt().refused(files.words, "no word of the annotations")


@pytest.mark.parametrize("name", ["config.json", "metrics.json"])
def test_someone_elses_files_are_never_overwritten(cli, files, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert cli(*files.command(tmp_path)).refused(name, "another --workdir")
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_evaluating_what_is_no_run(cli, tmp_path):
    assert cli("evaluate", f"--workdir={tmp_path}").refused("config.json", "vmrjax train")
