"""A library's index: what it finds, and how it follows the library."""

import dataclasses
import shutil

import numpy as np
import pytest
from processes import run, signalled_in
from videos import COLOURS, teach_colours, write_scenes

import vmrjax
from benchmarks.archive import agreement, store
from vmrjax.data.bank import Bank
from vmrjax.data.encoded import PICTURES
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.records import Origin, record_path
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.video import index

VIDEOS = 400
BANK = Bank(np.random.default_rng(2).normal(0, 0.3, (3, 31)).astype(np.float32))


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(index, "FEWEST_ROWS", 10)
    monkeypatch.setattr(index, "_ROWS_IN_A_FILE", 6000)


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    for number in range(VIDEOS):
        rows = random.normal(size=(5, 31)).repeat(6, axis=0) + random.normal(0, 0.2, (30, 31))
        store(folder / f"{number:03}.npy", rows.astype(np.float16), Origin("some", "encoder", 1.0))
    return folder


@pytest.fixture
def folder(features, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoders, "bank", lambda *_: BANK)
    return shutil.copytree(features, tmp_path / "library")


def answers(folder, exact=False, library=None):
    retriever = vmrjax.load(exact=exact)
    library = library or retriever.open_library(folder)
    vectors = np.random.default_rng(1).normal(size=(3, 31)).astype(np.float32)
    return [[(one.video.name, *one[1:]) for one in retriever.search_library(library, own, 10)] for own in vectors]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in (folder / ".index").iterdir()}


def test_it_gives_the_exact_answers_from_a_few_of_the_videos(folder):
    library = vmrjax.load().open_library(folder)
    assert (len(library.videos), library.in_memory, len(made := files(folder))) == (VIDEOS, [], 2)
    assert len(library.candidates(lambda: np.ones(31, np.float32), 24)) == 24
    assert answers(folder) == answers(folder, exact=True)
    assert files(folder) == made


@pytest.mark.parametrize("step", [1, 7, 60, 399])
def test_it_takes_off_the_bias_and_picks_among_the_videos_that_a_filter_leaves(folder, step):
    exact, indexed = (vmrjax.load(exact=is_exact).open_library(folder) for is_exact in (True, False))

    def best(library, vector, by_bank=True):
        videos = dataclasses.replace(library, videos=library.videos[::step]).candidates(lambda: vector, 5, by_bank)
        biases = [by_bank * video.streams[PICTURES].bias(BANK) for video in videos]
        return [(videos[at].name, first, stop) for at, first, stop, *_ in ZeroShot().find(videos, vector, 5, biases)]

    vectors = np.random.default_rng(1).normal(0, 0.18, (4, 31)).astype(np.float32)
    expected = [best(exact, vector) for vector in vectors]
    assert [best(indexed, vector) for vector in vectors] == expected
    assert expected != [best(exact, vector, by_bank=False) for vector in vectors]


def test_a_damaged_or_lost_file_of_it_is_made_again(folder):
    expected, (first, second) = answers(folder), files(folder)
    first.write_bytes(first.read_bytes()[:-5000] + bytes(100) + first.read_bytes()[-4900:])
    second.unlink()
    assert answers(folder) == expected
    assert len(files(folder)) == 2


def test_an_open_library_outlasts_changes_and_the_index_follows_them(folder, caplog):
    library = vmrjax.load().open_library(folder)
    for path in sorted(folder.glob("*.npy"))[:150]:
        path.unlink()
        record_path(path).unlink()
    before, expected = files(folder), answers(folder, exact=True)
    assert answers(folder) == answers(folder, library=library) == expected
    assert len(before.keys() & files(folder).keys()) == 1
    best = folder / expected[0][0][0].replace(".mp4", ".npy")
    best.write_bytes(best.read_bytes()[:130] + bytes(2) + best.read_bytes()[132:])
    vmrjax.video.library._load.cache_clear()
    assert answers(folder) == answers(folder, exact=True) != expected
    assert "is damaged" in caplog.text


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-700],
    "zeroed": lambda content: content[:128].ljust(len(content), b"\0"),
    "not numbers": lambda content: content[:128].ljust(len(content), b"\xff"),
}


def test_a_damaged_file_of_features_is_named_where_it_would_have_answered(folder, caplog):
    expected = answers(folder)
    made = files(folder)
    best = list(dict.fromkeys(name for name, *_ in expected[0]))[: len(DAMAGE)]
    paths = [folder / name.replace(".mp4", ".npy") for name in best]
    for path, damage in zip(paths, DAMAGE.values(), strict=True):
        path.write_bytes(damage(path.read_bytes()))
    vmrjax.video.library._load.cache_clear()
    retriever, vector = vmrjax.load(), np.random.default_rng(1).normal(size=31).astype(np.float32)
    assert retriever.search_library(retriever.open_library(folder), vector, 10).unsearched == sorted(map(str, paths))
    assert all(f"{name} is not searched" in caplog.text for name in best)
    assert files(folder) == made


def test_a_folder_that_takes_no_index_is_still_searched(folder, caplog):
    (folder / ".index").write_text("in the way")
    assert answers(folder) == answers(folder, exact=True)
    assert "made again each time" in caplog.text


def test_machines_share_extract_and_each_leaves_the_index_up_to_date(tmp_path, tiny_encoder, cli, monkeypatch):
    teach_colours(monkeypatch)
    for number, colour in enumerate([*COLOURS] * 2):
        write_scenes(tmp_path / "videos" / f"take {number}.mp4", [((90,) * 3, 3 + number), (colour, 8)])
    out, options = tmp_path / "library", {"encoder": str(tiny_encoder), "count": 3}
    shares = [vmrjax.extract(tmp_path / "videos", out, index=number, **options).written for number in range(3)]
    assert (sum(map(len, shares)), len(set().union(*shares)), max(map(len, shares)) < 8) == (8, 8, True)
    made, retriever = files(out), vmrjax.load(encoder=str(tiny_encoder))
    library = retriever.open_library(out)
    assert (library.in_memory, files(out)) == ([], made)
    assert {one.video.name for one in retriever.search_library(library, "blue", 2)} == {"take 2.mp4", "take 6.mp4"}
    (tmp_path / "videos" / "take 2.mp4").unlink()
    removed = [vmrjax.extract(tmp_path / "videos", out, index=number, **options).removed for number in range(3)]
    assert sorted(removed) == [[], [], ["take 2.mp4"]]
    assert cli("extract", "--videos=v", "--out=o", "--index=3", "--count=3").refused("0 to 2")


@pytest.mark.slow
def test_a_kill_while_it_is_written_costs_nothing(tmp_path, tiny_encoder):
    write_scenes(tmp_path / "a.mp4", [("red", 4)])
    vmrjax.extract(tmp_path / "a.mp4", folder := tmp_path / "library", encoder=str(tiny_encoder))
    origin = vmrjax.load().open_library(folder).videos[0].origin
    for number in range(11):
        store(folder / f"{number}.npy", np.random.default_rng(number).normal(size=(3600, 16)).astype("f2"), origin)
    flags = ["predict", f"--video={folder}", f"--encoder={tiny_encoder}", "--query=red", "--json"]
    # The bank's vectors are written first, and then the index.
    for call in (1, 2):
        run(*signalled_in("os:fsync", call), *flags, status=-9, VMRJAX_HOME=str(tmp_path / "home"))
    assert [path.suffix for path in files(folder)] == [".partial"]
    retrievers = [vmrjax.load(encoder=str(tiny_encoder), exact=exact) for exact in (True, False)]
    exact, indexed = ([one[1:] for one in own.search_library(own.open_library(folder), "red")] for own in retrievers)
    assert indexed == exact


@pytest.mark.slow
def test_its_top_ten_are_the_exact_searchs_on_real_features(reference, tmp_path):
    assert agreement(reference / "data", tmp_path, queries=60).mean() >= 0.95
    shutil.rmtree(tmp_path)
