import itertools
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle
from tiny import code_block, example, write_charades_sta

import vmrjax
from vmrjax._support.errors import MachineError
from vmrjax.config.settings import Settings
from vmrjax.data.builder import MomentBuilder
from vmrjax.data.insertion import insert_noise
from vmrjax.data.loading import training_batches
from vmrjax.data.prepare import prepare_dataset
from vmrjax.ops.resampling import distinct_rows, resample, source_ranges


def test_features_are_stored_once_and_come_back_exactly(files):
    dataset = vmrjax.prepare(files.config())
    stored = tfds.data_source(dataset.tfds_name)
    assert set(stored) == {"videos", "train", "val", "test_iid", "test_ood", "test_ood1", "test_ood2"}
    # The five videos of `test_iid` are there twice more, behind noise.
    assert len({record["video"] for record in stored["videos"]}) == len(stored["videos"]) == 20 + 2 * 5
    assert not any(record["features"].size for split in stored if split != "videos" for record in stored[split])
    written = files.read("train")
    assert [found.spans[0] for found in dataset.splits["train"].examples] == [
        tuple(span) for video in written.values() for span in video["timestamps"]
    ]
    for found in dataset.splits["train"].examples:
        np.testing.assert_array_equal(found.video.read(), np.load(files.features / f"{found.video.name}.npy"))


def test_the_documented_tfds_example_runs(capsys):
    exec(code_block("docs/reference/features.md", "tfds.data_source"), {})
    assert "(" in capsys.readouterr().out


@pytest.mark.parametrize("insertion", [{}, {"data.insert_seconds": (3, 60), "data.insert_at": "end"}])
def test_tfds_alone_gives_the_inserted_splits(files, insertion):
    dataset = vmrjax.prepare(files.config(overrides=insertion))
    stored = tfds.data_source(dataset.tfds_name)
    for split, seconds in zip(("test_ood1", "test_ood2"), insertion.get("data.insert_seconds", (10, 15)), strict=True):
        for plain, query, ours in zip(stored["test_iid"], stored[split], dataset.splits[split].examples, strict=True):
            features = stored["videos"][query["video_index"]]["features"]
            np.testing.assert_array_equal(features, ours.video.read().astype(np.float16))
            assert (query["rows"], query["duration"], query["video"]) == (
                len(features),
                ours.video.duration,
                plain["video"],
            )
            assert query["spans"].tolist() == [list(span) for span in ours.spans]
            assert query["duration"] - plain["duration"] == pytest.approx(seconds, abs=0.6)
            assert query["insert_seconds"] == 0


def test_the_cache_serves_moved_files_and_a_run_with_another_insertion(files, tmp_path, monkeypatch):
    first = vmrjax.prepare(files.config())
    monkeypatch.setattr(MomentBuilder, "_download_and_prepare", lambda *_: pytest.fail("prepared again"))
    moved = shutil.copytree(files.features, tmp_path / "moved")
    second = prepare_dataset(
        Settings.of(files.config(overrides={"data.features": moved, "data.insert_seconds": (3, 60)}))
    )
    assert second.tfds_name == first.tfds_name
    assert second.splits["test_ood2"].examples[0].video.rows > first.splits["test_ood2"].examples[0].video.rows


def test_any_changed_input_is_prepared_again(files):
    names = [vmrjax.prepare(files.config()).tfds_name]
    path = files.features / "train0.npy"
    before, features = path.stat(), np.load(path)
    features[0, 0] = 7
    np.save(path, features)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    dataset = vmrjax.prepare(files.config())
    assert dataset.splits["train"].examples[0].video.read()[0, 0] == 7
    files.change("val", "val0", sentences=["a door"])
    changed = vmrjax.prepare(files.config())
    assert changed.splits["val"].examples[0].sentence == "a door"
    assert len({*names, dataset.tfds_name, changed.tfds_name}) == 3


def test_data_beyond_tfdss_memory_buffer_needs_no_tensorflow(files, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 100)
    last = vmrjax.prepare(files.config()).splits["test_ood"].examples[-1].video
    np.testing.assert_array_equal(last.read(), np.load(files.features / "test_ood3.npy"))


def test_a_write_that_fails_is_reported_and_leaves_nothing_that_passes_as_prepared(files, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    config, limits = files.config(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
    try:
        with pytest.raises(MachineError, match=r"cannot store the prepared data: File too large.*TFDS_DATA_DIR"):
            vmrjax.prepare(config)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(vmrjax.prepare(config).splits["train"].examples) == 20


@pytest.mark.parametrize("name", ["*-train.array_record*", "dataset_info.json"])
def test_a_damaged_cache_names_itself(files, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    vmrjax.prepare(files.config())
    (shard,) = Path(tmp_path / "cache").rglob(name)
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(vmrjax.UserError, match=f"{shard.parents[1]}.*Delete"):
        vmrjax.prepare(files.config())


def test_without_a_val_split_whole_videos_are_held_out(tmp_path):
    write_charades_sta(tmp_path, "AB1 0 7##sits\n007 1 2##runs\nAB1 8 9##stands\n")
    dataset = vmrjax.prepare(vmrjax.load_config("charades_sta:blind_tan", {"data.annotations": tmp_path}))
    videos = [{found.video.name for found in dataset.splits[split].examples} for split in ("train", "val")]
    assert sorted(map(sorted, videos)) == [["007"], ["AB1"]]
    assert len(dataset.whole_train()) == 3
    assert list(dataset.tests) == ["test", "test_ood1", "test_ood2"]


def test_inserted_noise_moves_times_by_the_rows_that_were_added():
    plain = example(span=(2.0, 6.0), rows=12)
    plain = type(plain)(type(plain.video)("v", 9.0, 12, plain.video.read), plain.sentence, plain.spans)
    longer = insert_noise(plain, 10)
    assert (longer.video.rows, longer.video.duration, longer.spans) == (25, 18.75, ((11.75, 15.75),))
    np.testing.assert_array_equal(longer.video.read()[13:], plain.video.read())


def test_noise_is_standard_normal_the_same_for_every_video_and_not_capped():
    short, long = insert_noise(example(), 20).video.read(), insert_noise(example(seed=1), 900).video.read()
    assert len(long) == 912
    np.testing.assert_array_equal(short[:20], long[:20])
    assert (long[:900].mean(), long[:900].std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("rows", [1, 2, 30, 255, 256, 257, 700])
def test_distinct_rows_give_the_full_resampling(rows):
    features = np.random.default_rng(0).normal(size=(rows, 3))
    bounds = [min(round(index * rows / 256), rows - 1) for index in range(257)]
    resampled = np.stack([features[low : max(high, low + 1)].mean(axis=0) for low, high in itertools.pairwise(bounds)])
    edges, copied = distinct_rows(rows, 256)
    distinct = resample(features, edges)
    assert len(distinct) == len(np.unique(source_ranges(rows, 256), axis=0)) <= min(rows, 256)
    np.testing.assert_allclose(distinct[copied], resampled)


def test_batches_cover_each_pass_and_depend_only_on_seed_and_step():
    def batches(steps, seed=0):
        make = lambda anchors, random, _: (anchors, random.random())  # noqa: E731
        with training_batches(list(range(10)), make, batch_size=4, seed=seed, steps=steps) as found:
            return list(found)

    whole = batches(range(5))
    order = [index for anchors, _ in whole for index in anchors]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]
    assert batches(range(3, 5)) == whole[3:]
    assert batches(range(5), seed=1) != whole
