"""Absent queries in prepared data."""

import dataclasses

import numpy as np
import pytest
import tensorflow_datasets as tfds

import vmrjax
from vmrjax.config.settings import Settings
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.sources import read_sources
from vmrjax.inference.record import RunRecord
from vmrjax.storage.migrations.runs import dataset_as_begun
from vmrjax.storage.workdir import Workdir
from vmrjax.training.setup import set_up

HEAD = "video,start,end,sentence,duration\n"
MOMENTS = "".join(f"v{index},1,4,a dog,10\n" for index in range(20))


@pytest.fixture
def config(tmp_path):
    def make(tables, **data):
        (tmp_path / "labels").mkdir(exist_ok=True)
        for name, rows in tables.items():
            (tmp_path / "labels" / name).write_text(HEAD + rows)
        overrides = {f"data.{name}": value for name, value in (data | {"annotations": tmp_path / "labels"}).items()}
        return vmrjax.load_config("custom:tcn", overrides)

    return make


def test_they_come_with_their_videos_features_and_split(config, tmp_path):
    (tmp_path / "features").mkdir()
    for index in range(21):
        np.save(tmp_path / "features" / f"v{index}.npy", np.full((10, 3), index, np.float32))
    absent = "".join(f"v{index},absent,,a cat,10\n" for index in range(21))
    dataset = vmrjax.prepare(config({"a.csv": MOMENTS + absent}, features=tmp_path / "features"))
    for name in ("train", "val", "test"):
        split = dataset.splits[name]
        assert {one.video for one in split.absent if one.video.name != "v20"} == {one.video for one in split.examples}
        assert {(one.sentence, one.spans) for one in split.absent} == {("a cat", ())}
        assert all((one.video.read() == int(one.video.name[1:])).all() for one in split.absent)
        assert ({one.sentence for one in split.examples}, split.provenance.dropped) == ({"a dog"}, 0)
    assert len(dataset.absent_in_training(is_whole=True)) + len(dataset.splits["test"].absent) == 21
    assert len(tfds.data_source(dataset.tfds_name)["train_absent"]) == len(dataset.absent_in_training())
    assert "a cat" in dataset.sentences(tests_only=True)

    test, folder = dataset.splits["test"], Workdir(tmp_path / "run")
    folder.write_labels("test", test.examples + test.absent)
    assert sum(query.is_absent for query in read_annotations(folder.labels_file("test")).queries) == len(test.absent)

    new, before = (RunRecord(Settings(), one, 0) for one in (dataset.run_fingerprints(), dataset.fingerprints))
    assert dataset_as_begun(dataset, None) is dataset_as_begun(dataset, new) is dataset
    begun_without = dataset_as_begun(dataset, before)
    assert (begun_without.run_fingerprints(), set(begun_without.sentences())) == (dataset.fingerprints, {"a dog"})


def test_they_follow_their_video_whichever_file_holds_them(config, caplog):
    tables = {
        "train.csv": "a,1,4,a dog,10\nc,absent,,a cow,20.5\na,absent,,A dog.,10\n",
        "val.csv": "b,1,4,a dog,10\n",
        "test.csv": "c,1,4,a dog,20\n",
        "nowhere.csv": "b.mp4,absent,,a cat,\nd,absent,,a cat,30\n",
    }
    absent = read_sources(Settings.of(config(tables))).absent
    assert {split: [(one.sentence, one.duration) for one in found] for split, found in absent.items()} == {
        "train": [("a cat", 30)],
        "val": [("a cat", 10)],
        "test": [("a cow", 20)],
    }
    assert "follow their video into another split: c (test, not train)" in caplog.text
    assert "1 absent queries also have a moment there, and are left out: a: 'A dog.'" in caplog.text


def test_every_split_gets_a_video_with_a_moment(config):
    empty = "".join(f"empty{index},absent,,a dog,10\n" for index in range(60))
    few = "".join(MOMENTS.splitlines(keepends=True)[:3])
    alone, among = (read_sources(Settings.of(config({"a.csv": few + rest}))) for rest in ("", empty))
    assert (among.queries, alone.absent) == (alone.queries, {})
    assert sum(map(len, among.absent.values())) == 60
    with pytest.raises(vmrjax.UserError, match="Add videos with moments"):
        read_sources(Settings.of(config({"a.csv": empty})))


def test_a_run_trains_on_them_unless_it_began_when_they_were_dropped(files):
    files.change("train", "train0", timestamps=[[1, 4], [0, 0]], sentences=["a door", "a window"])
    settings = Settings.of(files.config("robust"))
    new = set_up(settings)
    assert [query.sentence for query in set_up(settings, new.unfitted.run).job.absent] == ["a window"]
    before = {name: digest for name, digest in new.unfitted.run.fingerprints.items() if name != "absent queries"}
    resumed = set_up(settings, dataclasses.replace(new.unfitted.run, fingerprints=before))
    assert (resumed.job.absent, resumed.unfitted.run.fingerprints) == ((), before)
