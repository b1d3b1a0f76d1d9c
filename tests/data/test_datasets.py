"""Each dataset trains and scores, on generated features in its real layout."""

import json
import shutil

import h5py
import numpy as np
import pytest
from tiny import TinyModel, example, read_lines, small_config

import vmrjax
from vmrjax.config.settings import Settings
from vmrjax.data.annotations.benchmarks import read_benchmark
from vmrjax.data.batches import make_batch
from vmrjax.inference.predictor import Predictor
from vmrjax.inference.windowed import Windowed
from vmrjax.models.inputs.batches import Pool
from vmrjax.models.inputs.windows import Windows
from vmrjax.ops.spans import Moment
from vmrjax.training.setup import training_examples

SHORT = {"data.words": "learned", "train.steps": 3, "train.batch_size": 4}


def noise(rows, width=5):
    return np.random.default_rng(rows).normal(size=(rows, width))


def write_didemo(folder):
    with h5py.File(folder / "average_global_flow.h5", "w") as features:
        for split in ("train", "val", "test"):
            times = [[0, 0], [0, 0], [0, 0], [4, 5]]
            records = [
                {"video": f"1@N0_{split}{n}.m4v", "description": "a dog", "times": times, "num_segments": 6}
                for n in range(8)
            ]
            (folder / f"{split}_data.json").write_text(json.dumps(records))
            for record in records:
                features[record["video"]] = noise(6)
    return {"data.annotations": folder, "data.features": folder / "average_global_flow.h5"}


def train(name, overrides, workdir):
    results = vmrjax.train(small_config(name, SHORT | overrides), workdir)
    return results, {split: read_lines(workdir / "predictions" / f"{split}.jsonl") for split in results}


def test_didemos_map_grows_and_its_predictions_score_the_same_from_the_file(tmp_path):
    places = write_didemo(tmp_path)
    results, predictions = train("didemo:cmi+dcm", places, tmp_path / "run")
    for split, seconds in {"test": 30, "test_ood1": 45, "test_ood2": 60}.items():
        spans = np.array(predictions[split][0]["moments"])[:, :2]
        assert len(np.unique(spans, axis=0)) == 21
        assert spans.max() <= seconds
        np.testing.assert_allclose(spans / 5, np.round(spans / 5))
    assert np.array(predictions["test_ood2"][0]["moments"])[:, 1].max() > 30
    assert (
        vmrjax.score(tmp_path / "test_data.json", tmp_path / "run/predictions/test.jsonl")["Rank@5"]
        == results["test"]["Rank@5"]
    )


def test_didemo_trains_on_one_annotator_and_its_prior_counts_them_all(tmp_path):
    config = vmrjax.load_config("didemo:freq_prior", write_didemo(tmp_path))
    drawn = [found.spans for found in training_examples(Settings.of(config), vmrjax.prepare(config))]
    assert set(drawn) == {((0, 5),), ((20, 30),)}
    results = vmrjax.train(config, tmp_path / "run")
    assert read_lines(tmp_path / "run/predictions/test_ood2.jsonl")[0]["moments"][:2] == [[0, 5, 0.75], [20, 30, 0.25]]
    assert (results["test"]["Rank@1"], results["test_ood1"]["drop mIoU"]) == (100, 100)


def test_every_true_window_is_a_positive():
    twice = type(example())(example(rows=16).video, "a door", ((0.0, 4.0), (10.0, 16.0)))
    tiny = TinyModel("cmi", examples=[twice])
    assert tiny.model.backbone.grid(8).spans(16)[tiny.batch.targets["labels"][0] == 1].tolist() == [[0, 4], [10, 16]]


def test_noise_at_the_end_moves_nothing(files):
    dataset = vmrjax.prepare(files.config(overrides={"data.insert_at": "end"}))
    plain, longer = (dataset.splits[split].examples[0] for split in ("test_iid", "test_ood1"))
    assert (longer.spans, longer.video.rows) == (plain.spans, plain.video.rows + 10)
    np.testing.assert_array_equal(longer.video.read()[:-10], plain.video.read())


@pytest.mark.parametrize(
    ("dataset", "names", "test"),
    [
        ("activitynet", ["train.json", "val.json", "test.json"], "test.json"),
        ("activitynet", ["train.json", "val_1.json", "val_2.json"], "val_2.json"),
        (
            "activitynet",
            [f"activitynet_{split}_release.jsonl" for split in ("train", "val")],
            "activitynet_val_release.jsonl",
        ),
        ("tacos", [f"tacos_{split}_release.jsonl" for split in ("train", "val", "test")], "tacos_test_release.jsonl"),
        (
            "charades_sta",
            ["charades_train_release.jsonl", "charades_test_release.jsonl"],
            "charades_test_release.jsonl",
        ),
    ],
)
def test_the_file_names_of_each_code_base(files, tmp_path, dataset, names, test):
    for name in names:
        shutil.copy(files.file("val"), tmp_path / name)
    assert read_benchmark(dataset, str(tmp_path))["test"].name == test


def test_vslnets_conventions(files, tmp_path):
    for name in ("train.json", "val_1.json", "val_2.json"):
        shutil.copy(files.file("val"), tmp_path / name)
    assert read_benchmark("activitynet", str(tmp_path), swap=True)["test"].name == "val_1.json"
    (tmp_path / "charades_sta_test.txt").write_text("AB1 0 7##sits\n")
    (tmp_path / "charades.json").write_text('{"AB1": {"duration": 30.5}}')
    assert read_benchmark("charades_sta", str(tmp_path), tests_only=True)["test"].queries[0].duration == 30.5


@pytest.mark.slow
@pytest.mark.optimised
def test_activitynets_long_moments_are_left_out_of_the_inserted_splits(reference):
    config = vmrjax.load_config("activitynet:predict_all", {"data.annotations": reference / "data" / "activitynet"})
    splits = vmrjax.prepare(config, tests_only=True).splits
    assert [len(split.examples) for split in splits.values()] == [17_031, 17_031 - 3_613, 17_031 - 3_613]


def first_labels(path):
    """Twelve lines, or two videos with up to twelve sentences each. A video of TACoS has well over a hundred."""
    if path.suffix == ".jsonl":
        return "\n".join(path.read_text().splitlines()[:12])
    videos = dict(list(json.loads(path.read_text()).items())[:2])
    for video in videos.values():
        del video["timestamps"][12:], video["sentences"][12:]
    return json.dumps(videos)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "model"),
    [
        ("activitynet", "tcn+dcm"),
        ("tacos", "vslnet"),
        pytest.param("tacos", "tan", marks=pytest.mark.optimised),
        ("qvhighlights", "tcn"),
    ],
)
def test_a_slice_of_the_real_labels_trains(reference, tmp_path, dataset, model):
    for path in (reference / "data" / dataset).glob("*.json*"):
        (tmp_path / path.name).write_text(first_labels(path))
    files = read_benchmark(dataset, str(tmp_path))
    durations = {query.video: query.duration for file in files.values() for query in file.queries}
    features = tmp_path / "features.hdf5"
    if dataset == "qvhighlights":
        features = f"{tmp_path / 'clip'},{tmp_path / 'slowfast'}"
        for stream, width in (("clip", 3), ("slowfast", 4)):
            (tmp_path / stream).mkdir()
            for video, duration in durations.items():
                np.savez(tmp_path / stream / f"{video}.npz", features=noise(int(duration / 2) + 4 - width, width))
    else:
        with h5py.File(features, "w") as file:
            for video, duration in durations.items():
                file[video + "/c3d_features" * (dataset == "activitynet")] = noise(int(2 * duration))
    # The presets' own grids, at a small width.
    overrides = SHORT | {
        "data.annotations": tmp_path,
        "data.features": features,
        "model.width": 8,
        "evaluation.batch_size": 16,
    }
    results = vmrjax.train(vmrjax.load_config(f"{dataset}:{model}", overrides), tmp_path / "run")
    assert results["test"]["n"] == len(files["test"].queries)
    again = vmrjax.score(tmp_path / files["test"].name, tmp_path / "run/predictions/test.jsonl")
    assert again["mIoU"] == pytest.approx(results["test"]["mIoU"])
    assert again.get("MR-full-mAP") == results["test"].get("MR-full-mAP")


def write_table(files, path, split=lambda video: ""):
    videos = {
        video: entry for name in ("train", "val", "test_iid", "test_ood") for video, entry in files.read(name).items()
    }
    lines = [
        f"{video},{start},{end},{sentence}{split(video)}"
        for video, entry in videos.items()
        for (start, end), sentence in zip(entry["timestamps"], entry["sentences"], strict=True)
    ]
    path.write_text("\n".join(["video,start,end,sentence" + ",split" * bool(split("x")), *lines]))
    return {"data.annotations": path, "data.features": files.features, "data.seconds_per_row": 1}


def videos_by_split(overrides):
    dataset = vmrjax.prepare(vmrjax.load_config("custom:tcn", overrides))
    return {name: {found.video.name for found in dataset.splits[name].examples} for name in ("train", "val", "test")}


def test_custom_splits_by_video_whatever_the_seed_and_the_order(files, tmp_path):
    overrides = write_table(files, tmp_path / "labels.csv")
    splits = videos_by_split(overrides)
    assert [len(videos) for videos in splits.values()] == [13, 3, 4]
    assert len(set.union(*splits.values())) == 20
    header, *lines = (tmp_path / "labels.csv").read_text().splitlines()
    (tmp_path / "labels.csv").write_text("\n".join([header, *lines[::-1]]))
    assert videos_by_split(overrides | {"seed": 5}) == splits


def test_custom_follows_a_split_column_and_warns_of_a_video_in_two(files, tmp_path, caplog):
    overrides = write_table(files, tmp_path / "labels.csv", lambda video: ",Testing" if "test" in video else ",train")
    with (tmp_path / "labels.csv").open("a") as table:
        table.write("\ntest_iid0,1,2,a door,train")
    assert len(videos_by_split(overrides)["test"]) == 9
    assert "1 video(s) are in both" in caplog.text
    assert "test_iid0" in caplog.text


def test_custom_takes_a_folder_whose_files_are_named_after_splits(files):
    (files.annotations / "README.txt").write_text("About these files")
    dataset = vmrjax.prepare(vmrjax.load_config("custom:tcn", {"data.annotations": files.annotations}))
    assert list(dataset.tests) == ["test_iid", "test_ood", "test_ood1", "test_ood2"]
    median = np.median([video["video_duration"] for video in files.read("test_iid").values()])
    assert [dataset.splits[f"test_ood{n}"].insertion["insert_seconds"] for n in (1, 2)] == [median / 3, median / 2]
    (files.annotations / "more.csv").write_text("video,start,end,sentence\na,1,2,x\n")
    with pytest.raises(vmrjax.UserError, match=r"more\.csv: no split is given"):
        vmrjax.prepare(vmrjax.load_config("custom:tcn", {"data.annotations": files.annotations}))


def test_evaluate_never_scores_training_videos_unnoticed(files, tmp_path, caplog):
    results = vmrjax.train(
        vmrjax.load_config("custom:predict_all", write_table(files, tmp_path / "a.csv")), tmp_path / "run"
    )
    moved = (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    assert vmrjax.evaluate(tmp_path / "run", {"data.annotations": moved})["test"]["n"] == results["test"]["n"]
    assert "was trained on" not in caplog.text
    moved.write_text("\n".join(moved.read_text().splitlines()[:11]))
    assert vmrjax.evaluate(tmp_path / "run", {"data.annotations": moved})["test"]["n"] == 10
    assert "of these test videos" in caplog.text


def test_durations_are_never_guessed(files, tmp_path):
    overrides = write_table(files, tmp_path / "labels.csv")
    dataset = vmrjax.prepare(vmrjax.load_config("custom:tcn", overrides | {"data.seconds_per_row": 2}))
    assert all(found.video.duration == 2 * found.video.rows for found in dataset.all_examples())
    del overrides["data.seconds_per_row"]
    with pytest.raises(vmrjax.UserError, match=r"labels.csv: no duration .*--config.data.seconds_per_row"):
        vmrjax.prepare(vmrjax.load_config("custom:tcn", overrides))


def test_windows_cover_a_video_and_carry_its_rows_and_times():
    long = example(span=(500.0, 510.0), rows=1001)
    windows = Windows(80).covering(long.video)
    assert (windows[0].offset, windows[-1].offset + windows[-1].duration) == (0, 1001)
    assert np.diff([window.offset for window in windows]).max() <= 40
    np.testing.assert_array_equal(windows[3].read(), long.video.read()[int(windows[3].offset) :][:80])

    class Oracle(Predictor):
        def predict(self, views, description=""):
            return [[Moment(*one.spans[0], 0.9) if 0 <= one.spans[0][0] <= 70 else Moment(0, 80, 0.1)] for one in views]

    (merged,) = Windowed(Oracle(), Windows(80), threshold=0.5, count=2).predict([long])
    assert (merged[0], merged[1].score) == ((500, 510, 0.9), 0.1)


def test_training_windows_hold_the_moment_anywhere_or_not_at_all_and_partners_follow():
    examples = [example("a door", (500.0, 510.0), rows=1000), example("the window", (520.0, 530.0), rows=1000)]
    tiny = TinyModel("cmi+dfm", {"dfm.rounds": 1, "model.iou_low": 0}, examples)
    batch = make_batch(
        tiny.model,
        examples[:1] * 200,
        np.random.default_rng(0),
        Pool(examples, Windows(80, 0.5)),
        tiny.vocabulary,
        tiny.pad_shapes,
    )
    own, partners = np.split(batch.targets["labels"][:, :8], 2)
    has_moment = own.max(axis=1) > 0
    assert 0.4 < has_moment.mean() < 0.65
    assert set(own[has_moment].argmax(axis=1)) == set(range(8))
    # A clip is ten seconds, so the partner's label is the example's, two clips on.
    np.testing.assert_allclose(partners[:, 2:], own[:, :-2])


def write_long_videos(folder, count):
    """Half-hour videos, in each of which eight things happen for 5 to 30 seconds."""
    random, things = (
        np.random.default_rng(0),
        [f"{a} {b}" for a in ("red", "blue", "green") for b in ("car", "dog", "door", "cup")],
    )
    looks = dict(zip(things, random.normal(size=(len(things), 32)), strict=True))
    lines = ["video,start,end,sentence"]
    for video in range(count):
        features = random.normal(size=32) + 1.5 * random.normal(size=(1800, 32))
        for slot, thing in enumerate(random.choice(things, 8, replace=False)):
            start = 225 * slot + int(random.integers(190))
            end = start + int(random.integers(5, 31))
            features[start:end] += looks[thing]
            lines.append(f"{video},{start // 60}:{start % 60:02},{end // 60}:{end % 60:02},a {thing} appears")
        np.save(folder / f"{video}.npy", features.astype(np.float16))
    (folder / "labels.csv").write_text("\n".join(lines))
    return [
        f"--config.data.annotations={folder / 'labels.csv'}",
        f"--config.data.features={folder}",
        "--config.data.seconds_per_row=1",
    ]


def test_a_grid_that_is_too_coarse_is_reported(cli, tmp_path):
    flags = write_long_videos(tmp_path, 3)
    warned = cli("train", "--config=custom:freq_prior", f"--workdir={tmp_path / 'run'}", *flags).err
    assert "reaches R@1 0.0% at IoU 0.5" in warned
    assert "Warning: 100.0% of the training moments match no proposal" in warned
    assert cli(
        "train", "--config=custom:vslnet", f"--workdir={tmp_path / 'other'}", *flags, "--config.data.window_seconds=60"
    ).refused("do not compare")


@pytest.mark.slow
@pytest.mark.optimised
def test_custom_finds_short_moments_in_half_hour_videos(cli, tmp_path):
    trained = cli(
        "train", "--config=custom", f"--workdir={tmp_path / 'run'}", *write_long_videos(tmp_path, 40), "--json"
    )
    assert "use windows of" in trained.err
    assert json.loads(trained.out)["test"]["R@1,IoU=0.5"] > 50
    assert vmrjax.evaluate(tmp_path / "run") == json.loads(trained.out)
