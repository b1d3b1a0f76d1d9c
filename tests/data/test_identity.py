"""Which video an id means, which split it is in, and whether features belong together."""

import functools
import json
import shutil

import jax
import numpy as np
import pytest
from tiny import small_config
from videos import write_encoder, write_scenes

import vmrjax
from vmrjax.data.video_ids import NameIndex, first_spellings, match_videos
from vmrjax.storage.exports import read_model

SHORT = {"train.steps": 1, "train.batch_size": 2}


class Labelled:
    def __init__(self, root):
        self.table, self.features = root / "labels.csv", root / "features"
        self.features.mkdir(parents=True)

    def write(self, videos, **splits):
        """`videos` have no split."""
        rows = [f"{video},1,4,a door opens,8" for video in videos]
        rows += [f"{video},1,4,a door opens,8,{split}" for split, named in splits.items() for video in named]
        self.table.write_text("\n".join(["video,start,end,sentence,duration" + ",split" * bool(splits), *rows]))
        return self

    def film(self, *videos, seed=0):
        for video in videos:
            np.save(self.features / f"{video}.npy", np.random.default_rng([seed, *video.encode()]).normal(size=(8, 4)))
        return self

    def config(self, model="predict_all", **more):
        features = {"data.features": self.features} if any(self.features.iterdir()) else {}
        return small_config(f"custom:{model}", {"data.annotations": self.table} | features | more)

    def homes(self):
        splits = vmrjax.prepare(self.config()).splits
        return {one.video.name: name for name in ("train", "val", "test") for one in splits[name].examples}


@pytest.fixture
def labelled(tmp_path):
    return Labelled(tmp_path)


@pytest.mark.parametrize(
    ("videos", "count"),
    [
        (["3MSZA", "3MSZA.mp4", "3MSZA.MP4", "./3MSZA.mp4"], 1),
        (["v_abc", "abc.mkv"], 1),
        (["cam1/a.mp4", "cam1\\a"], 1),
        (["cam1/0001.mp4", "cam2/0001.mp4", "0001.mp4"], 3),
        (["a.mp4", "a.mov"], 2),
        (["abc", "ABC"], 2),
    ],
)
def test_how_many_videos_some_ids_mean(videos, count):
    assert len(set(first_spellings(videos).values())) == count


def test_ids_of_two_files_pair_only_beyond_doubt():
    assert match_videos(["x/a.mp4", "b", "c"], ["a", "cam1/b.mp4", "cam1/c", "cam2/c"]) == {
        "x/a.mp4": "a",
        "b": "cam1/b.mp4",
    }
    assert match_videos(["cam1/a", "cam2/a"], ["a"]) == match_videos(["cam2/a"], ["cam1/a"]) == {}
    assert match_videos(["a.mp4", "a.mov"], ["a.mov", "a.mp4"]) == {"a.mp4": "a.mp4", "a.mov": "a.mov"}
    assert NameIndex((name, name) for name in ("a", "all/cam2/a")).find("cam2/a.mp4") == ["all/cam2/a"]


def test_copies_of_a_video_are_held_out_together(labelled):
    videos = [f"v{number}" for number in range(12)]
    labelled.write([*videos, *(f"{video}_backup" for video in videos)]).film(*videos)
    for video in videos:
        shutil.copy(labelled.features / f"{video}.npy", labelled.features / f"{video}_backup.npy")
    homes = labelled.homes()
    assert [homes[video] for video in videos] == [homes[f"{video}_backup"] for video in videos]


def test_a_leak_is_reported_under_any_spelling_and_any_name(cli, labelled, tmp_path):
    labelled.write([], train=["3MSZA", "b", "c"], val=["d"], test=["3MSZA.mp4", "copy", "e"])
    by_name = "1 video(s) are in both train and test: 3MSZA"
    assert json.loads(cli("inspect", f"--annotations={labelled.table}", "--json").out)["shared_videos"] == [by_name]
    assert vmrjax.audit(labelled.table).facts["leaks"] == [by_name]
    labelled.film("3MSZA", *"bcde")
    shutil.copy(labelled.features / "b.npy", labelled.features / "copy.npy")
    data = [f"--config.data.annotations={labelled.table}", f"--config.data.features={labelled.features}"]
    finished = cli("train", "--config=custom:predict_all", f"--workdir={tmp_path / 'run'}", *data)
    assert "2 video(s) are in both train and test: 3MSZA, copy (as b)" in finished.err
    assert "trained on 2 video(s) of test" in finished.out
    assert "Test videos that predict_all was trained on: 2 of test" in cli("report", tmp_path / "run").out


@pytest.mark.parametrize("videos", [["cam1/a.mp4", "cam2/a.mp4"], ["a.mp4", "a.mov"]])
def test_two_videos_never_share_one_file_of_features(cli, labelled, videos):
    labelled.write(videos).film("a")
    assert cli("inspect", f"--annotations={labelled.table}", f"--features={labelled.features}").refused(
        "would serve both"
    )


def test_one_cameras_answer_is_not_scored_for_another(labelled, tmp_path):
    def score(*answered):
        lines = [{"video": video, "sentence": "a door opens", "moments": [span]} for video, span in answered]
        (tmp_path / "found.jsonl").write_text("\n".join(map(json.dumps, lines)))
        found = vmrjax.score(labelled.table, tmp_path / "found.jsonl", missing_are_misses=True)
        return found["mIoU"], found["missing"]

    labelled.write(["0001"])
    assert score(("cam1/0001.mp4", [1, 4])) == (100, 0)
    assert score(("cam2/0001.mp4", [1, 4]), ("cam1/0001.mp4", [5, 8])) == (0, 1)
    labelled.write(["a.mp4", "a.mov"])
    assert score(("a.mov", [1, 4]), ("a.mov", [1, 4])) == (50, 1)


def test_a_video_keeps_its_split_as_labels_grow_and_whatever_its_spelling(labelled, caplog):
    before = labelled.write(f"v{index}" for index in range(40)).homes()
    after = labelled.write([*(f"v{index}.mp4" for index in range(60)), "v7"]).homes()
    assert {video: after[f"{video}.mp4"] for video in before} == before
    assert len(after) == 60
    assert "borrows" not in caplog.text
    assert sorted(labelled.write("abc").homes().values()) == ["test", "train", "val"]
    assert "borrows" in caplog.text


def test_a_run_knows_the_videos_of_the_run_that_it_started_from(cli, labelled, tmp_path, caplog):
    labelled.film(*"abcdefgh").write([], train="abc", val="d", test="e")
    vmrjax.train(labelled.config("cmi", **SHORT), tmp_path / "first")
    (labelled.features / "b.npy").rename(labelled.features / "renamed.npy")
    labelled.film("a", seed=1).write([], train="fgh", val="d", test=["a.mp4", "renamed", "e"])
    results = vmrjax.train(labelled.config("cmi", **SHORT, init_from=tmp_path / "first"), tmp_path / "second")
    assert "The run in init_from was trained on 2 of these test videos: a.mp4, renamed" in caplog.text
    assert results["test"]["videos_trained_on"] == 2
    shutil.rmtree(tmp_path / "first")
    labelled.film("f", seed=1)
    exported = vmrjax.export(tmp_path / "second", tmp_path / "export")
    data = [f"--config.data.annotations={labelled.table}", f"--config.data.features={labelled.features}"]
    warned = cli("evaluate", f"--model={exported}", *data).err
    assert "trained on 2 of these test videos" in warned
    assert "the id of a training video, but other content: f" in warned


@pytest.fixture
def library(labelled, tiny_encoder, tmp_path):
    for index in range(4):
        write_scenes(tmp_path / "cam1" / f"{index}.mp4", [((60 * index, 0, 0), 4), ("blue", 4)])
    vmrjax.extract(tmp_path / "cam1", labelled.features, encoder=str(tiny_encoder))
    return labelled.write("0123")


def test_features_of_two_rates_are_refused_and_those_of_another_folder_named(cli, library, tiny_encoder, tmp_path):
    inspect = ["inspect", f"--annotations={library.table}", f"--features={library.features}"]
    library.write(["cam1/0.mp4", "cam2/1.mp4"])
    assert f"its folder is another: cam2/1.mp4 (from {tmp_path / 'cam1' / '1.mp4'})\n" in cli(*inspect).err
    vmrjax.extract(tmp_path / "cam1" / "1.mp4", tmp_path / "slow", encoder=str(tiny_encoder), rate=0.5)
    shutil.copytree(tmp_path / "slow", library.features, dirs_exist_ok=True)
    assert cli(*inspect).refused("at 0.5 frames a second", "at one rate")


def test_sentences_and_rows_share_a_space_only_if_one_encoder_made_both(library, tiny_encoder, tmp_path):
    def config(**data):
        settings = SHORT | {"train.calibrate": False} | {f"data.{key}": value for key, value in data.items()}
        return library.config("robust", **settings)

    def shares(**data):
        job = vmrjax.make_job(config(**data))
        init = functools.partial(job.model.init, method="objective")
        return "cosine_trust" in jax.eval_shape(init, jax.random.key(0), next(job.batches()))["params"]["backbone"]

    vmrjax.train(config(encoder=tiny_encoder), tmp_path / "run")
    assert "cosine_trust" in read_model(tmp_path / "run").params["backbone"]
    other = write_encoder(tmp_path / "other", seed=1)
    assert not shares(words="siglip", encoder=other)
    assert shares(words="siglip", encoder=other, shared_space="yes")


def test_features_for_each_window_are_named(cli, labelled):
    labelled.write(["shed"]).film("shed_000", "shed_001")
    inspect = ["inspect", f"--annotations={labelled.table}", f"--features={labelled.features}"]
    assert cli(*inspect).refused("It holds shed_000, shed_001", "join each video's")
    shutil.copytree(labelled.features, labelled.features.with_name("deep") / "shed")
    assert cli(*inspect[:2], f"--features={labelled.features.with_name('deep')}").refused("It holds shed/", "join them")
