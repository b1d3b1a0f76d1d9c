"""`extract` mends what commit 565f9ca stored, and until then it is searched as it is."""

import dataclasses
import datetime
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny import ROOT, contents
from videos import plain, write_video

import vmrjax
from vmrjax.data.features.records import digest_of, read_record, read_verified, write_recorded
from vmrjax.video.dates import recording_day, recording_time
from vmrjax.video.encoders.encoder import Encoder

RUN = {"data.annotations": "labels.csv", "data.videos": "videos", "data.encoder": "encoder"}


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """Unpacks the stored files, and returns the pictures that are encoded from now on."""
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "format_3" / "slides.tar.xz", tmp_path)
    for path in tmp_path.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"/srv/format_3/stored", bytes(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    pictures, original = [], Encoder.encode_pictures
    monkeypatch.setattr(
        Encoder, "encode_pictures", lambda self, given, **more: pictures.extend(given) or original(self, given, **more)
    )
    return pictures


def extract(out, videos="videos"):
    done = vmrjax.extract(videos, out, encoder="encoder")
    assert not done.failed
    return sorted(done.written)


def assert_is_as_if_new(name):
    shutil.rmtree("home")
    extract("new", f"videos/{name}.mp4")
    np.testing.assert_allclose(np.load(f"library/{name}.npy"), np.load(f"new/{name}.npy"), rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("source", ["library", "cache"])
def test_only_the_missed_slides_are_encoded(encoded, source):
    assert len(np.unique(np.load("library/slides.npy"), axis=0)) == 1
    shutil.rmtree("home" if source == "library" else "library")
    assert extract("library", "videos/slides.mp4") == ["slides.mp4"]
    assert len(np.unique(np.load("library/slides.npy"), axis=0)) == 5
    # The fifth is the trial of whether features of format 3 are this video's.
    assert len(encoded) == 4 + 1
    assert_is_as_if_new("slides")


def test_a_library_answers_before_and_after_and_is_mended_once(encoded):
    def videos_found():
        retriever = vmrjax.load(encoder="encoder")
        return {match.video.name for match in retriever.search_library(retriever.open_library("library"), "red", 30)}

    before, fade = videos_found(), np.load("library/dated_fade.npy")
    extract("library", "videos/dated_fade.mp4")
    key_rows = [1, 4, 6, 8, 10]
    np.testing.assert_array_equal(np.load("library/dated_fade.npy")[key_rows], fade[key_rows])
    # The trial, and the last second.
    assert len(encoded) == 2
    assert videos_found() == before == {path.name for path in Path("videos").iterdir()}
    assert extract("library") == ["slides.mp4", "untagged_hd.mp4"]
    mended = contents(Path("library"))
    assert (extract("library"), contents(Path("library")), videos_found()) == ([], mended, before)
    assert not Path("library/.removed").exists()


def test_an_exact_library_gets_its_dates_and_only_wrong_colours_are_encoded_again(encoded):
    before = {path.stem: np.load(path) for path in Path("exact").glob("*.npy")}
    assert recording_day(read_record(Path("exact/dated_fade.npy"))) == datetime.date(2021, 6, 5)
    assert extract("exact") == ["dated_fade.mp4", "untagged_hd.mp4"]
    assert [name for name, rows in before.items() if (rows != np.load(f"exact/{name}.npy")).any()] == ["untagged_hd"]
    # One picture of that video, and a trial of each other.
    assert len(encoded) == 3
    shutil.rmtree("videos")
    assert recording_day(read_record(Path("exact/dated_fade.npy"))) == datetime.date(2021, 6, 5)


def test_rows_that_other_key_frames_made_are_not_taken(encoded):
    shutil.rmtree("home")
    rows, record = read_verified(path := Path("library/dated_fade.npy"))
    moved = np.roll(rows, 1, axis=0)
    write_recorded(path, moved, dataclasses.replace(record, format=4, features_sha256=digest_of(moved)))
    extract("library", "videos/dated_fade.mp4")
    assert_is_as_if_new("dated_fade")


@pytest.mark.slow
def test_a_run_on_videos_keeps_the_features_that_it_began_with_and_a_new_one_does_not(encoded):
    def features_of(run):
        vmrjax.train(vmrjax.load_config("custom:zero_shot", RUN), run)
        return json.loads(Path(run, "config.json").read_text())["fingerprints"]["features"]

    begun = json.loads(Path("run/config.json").read_text())["fingerprints"]["features"]
    assert features_of("new") != begun == features_of("run")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"creation_time": "2024-03-01T02:30:00.000000Z"}, "2024-03-01T02:30:00+00:00"),
        (
            {"creation_time": "2024-03-01T02:30:00Z", "com.apple.quicktime.creationdate": "2024-02-29T18:30:00-0800"},
            "2024-02-29T18:30:00-08:00",
        ),
        (
            {"creation_time": "2024-02-29T22:30:00Z", "com.samsung.android.utc_offset": "+0900"},
            "2024-03-01T07:30:00+09:00",
        ),
        ({"DATE_RECORDED": "1965-07-04", "creation_time": "2020-05-05T00:00:00Z"}, "1965-07-04T00:00:00"),
        ({"date": "2019", "creation_time": "2019-08-09 10:11:12"}, "2019-08-09T10:11:12"),
        ({"date": "1969-12-31T16:00:00-0800"}, ""),
        ({"date": "0001-01-01T00:00:00+0100"}, ""),
        *(({"creation_time": f"{year}-01-01T00:00:07Z"}, "") for year in (1904, 1970, 2000, 2001, 2999)),
        ({"creation_time": "last summer"}, ""),
    ],
)
def test_the_recording_time_is_local_and_an_unset_clock_gives_none(tags, expected):
    assert recording_time(tags) == expected


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_the_files_time_stands_in_for_a_date_that_it_does_not_state(suffix, tiny_encoder, tmp_path):
    def dated(stream):
        stream.container.metadata["creation_time"] = "2021-06-05T10:00:00Z"

    write_video(tmp_path / "videos" / f"dated{suffix}", [(0, plain("red"))], prepare=dated)
    undated = write_video(tmp_path / "videos" / f"undated{suffix}", [(0, plain("blue"))])
    os.utime(undated, (noon := datetime.datetime(2015, 2, 3, 12).timestamp(), noon))
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    days = [str(recording_day(read_record(tmp_path / "library" / f"{name}.npy"))) for name in ("dated", "undated")]
    assert days == ["2021-06-05", "2015-02-03"]
