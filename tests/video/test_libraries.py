"""In a library, a video is its content: none is lost, none is there twice, and each can be found again."""

import csv
import dataclasses
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiny import ROOT, contents
from videos import plain, teach_colours, write_scenes, write_video

import vmrjax
from vmrjax._support.files import file_digest
from vmrjax.data.features import selection
from vmrjax.data.features.listing import read_records, recorded_files
from vmrjax.data.features.records import read_record, read_verified, write_recorded
from vmrjax.video.encoders import encoding


class Shelf:
    def __init__(self, root, encoder, cli):
        self.root, self.out, self.encoder, self.cli, self.encoded = root, root / "library", encoder, cli, []

    def film(self, name, colour, seconds=2):
        return write_scenes(self.root / name, [(colour, seconds), ((128, 128, 128), 1)])

    def extract(self, folder, *flags):
        # So that only the library can spare a second encoding.
        shutil.rmtree(self.root / "home" / "features", ignore_errors=True)
        command = ["extract", f"--videos={self.root / folder}", f"--out={self.out}", f"--encoder={self.encoder}"]
        finished = self.cli(*command, *flags)
        assert finished.status == 0, finished.err
        return finished

    def predict(self, query, *flags):
        return self.cli("predict", f"--video={self.out}", f"--encoder={self.encoder}", f"--query={query}", *flags)

    def answer(self, query):
        return json.loads(self.predict(query, "--json").out)

    def best(self, query):
        return self.answer(query)["videos"][0]

    def statuses(self):
        return {video.name: video.status() for video in vmrjax.load().open_library(self.out).videos}

    def files(self):
        return sorted(path.relative_to(self.out).as_posix() for path in recorded_files(self.out))

    def videos(self):
        return {video.name: video.path for video in vmrjax.load().open_library(self.out).videos}


@pytest.fixture
def shelf(tmp_path, tiny_encoder, cli, monkeypatch):
    teach_colours(monkeypatch)
    made, original = Shelf(tmp_path, tiny_encoder, cli), encoding.encode_file
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(encoding, "encode_file", lambda path, *more: made.encoded.append(path) or original(path, *more))
    return made


def test_another_cards_video_of_the_same_name_joins_the_first(shelf):
    for card, colour in (("card1", "red"), ("card2", "blue"), ("more/card2", "green")):
        shelf.film(f"{card}/clip.mp4", colour)
        shelf.extract(card)
        assert "1 done before" in shelf.extract(card).out
        shutil.rmtree(shelf.root / card)
    assert list(map(shelf.best, ("red", "blue", "green"))) == ["clip.mp4", "card2/clip.mp4", "more/card2/clip.mp4"]


def test_cards_that_are_mounted_in_one_place_lose_nothing(shelf):
    for colour in ("red", "blue", "green"):
        shelf.film("card/clip.mp4", colour)
        finished = shelf.extract("card")
    assert "were replaced by others of the same name" in finished.err
    assert len(list((shelf.out / ".removed").glob("*.npy"))) == 2
    shelf.film("card/clip.mp4", "red")
    shelf.extract("card", "--keep")
    assert len(shelf.encoded) == 3
    assert [shelf.best("green"), shelf.best("red")] == ["clip.mp4", "card/clip.mp4"]


@pytest.mark.parametrize("order", [("all", "all/day1"), ("all/day1", "all"), ("all", "all/day1/b.mp4")])
def test_a_video_that_is_reached_in_two_ways_is_there_once(shelf, order):
    paths = {shelf.film("all/a.mp4", "red"), shelf.film("all/day1/b.mp4", "blue")}
    for folder in order * 2:
        shelf.extract(folder)
    assert (set(shelf.videos().values()), len(list(shelf.out.rglob("*.npy"))), len(shelf.encoded)) == (paths, 2, 2)


def test_a_copy_is_searched_once_and_keeps_its_name_for_labels(shelf):
    shutil.copy(shelf.film("all/a.mp4", "red"), shelf.root / "all" / "copy.mp4")
    shelf.extract("all")
    assert list(shelf.videos()) == ["a.mp4"]
    np.testing.assert_array_equal(np.load(shelf.out / "a.npy"), np.load(shelf.out / "copy.npy"))


def test_moved_videos_are_found_again_without_encoding(shelf):
    for day, colour in (("day1", "red"), ("day2", "blue")):
        shelf.film(f"old/{day}/a.mp4", colour)
    shelf.extract("old")
    new, clips = (shelf.root / "old").rename(shelf.root / "new"), f"--clips={shelf.root / 'clips'}"
    before = contents(shelf.out)
    assert shelf.predict("blue", clips).refused("gone or were replaced", "--videos")
    assert shelf.predict("blue", clips, f"--videos={new}").status == 0
    moved = vmrjax.load().open_library(shelf.out, videos=new).videos
    assert {video.name: video.path for video in moved} == {name: new / name for name in ("day1/a.mp4", "day2/a.mp4")}
    assert contents(shelf.out) == before
    (new / "day2" / "a.mp4").rename(new / "renamed.mp4")
    shelf.extract("new")
    assert shelf.videos() == {name: new / name for name in ("day1/a.mp4", "renamed.mp4")}
    assert len(shelf.encoded) == 2


@pytest.mark.parametrize("first", ["media", "media/card"])
@pytest.mark.parametrize("leaves", ["an empty folder", "nothing", "a broken link"])
def test_an_unmounted_card_is_not_taken_for_deleted_videos(shelf, monkeypatch, first, leaves):
    card, away = shelf.root / "media" / "card", shelf.root / "away"
    shelf.film("media/card/DCIM/a.mp4", "red"), shelf.film("media/b.mp4", "blue")
    monkeypatch.setattr(os.path, "ismount", lambda path: str(path) in ("/", str(card)))
    shelf.extract(first)
    card.rename(away)
    if leaves == "an empty folder":
        card.mkdir()
    elif leaves == "a broken link":
        card.symlink_to(shelf.root / "nowhere")
    assert "as if a card were not mounted" in shelf.extract("media").err
    assert sorted(shelf.statuses().values()) == ["gone", "there"]
    assert "1 set aside" in shelf.extract("media", "--prune").out
    assert shelf.statuses() == {"b.mp4": "there"}


def test_a_deleted_folder_leaves_the_library(shelf):
    shelf.film("all/day1/a.mp4", "red"), shelf.film("all/b.mp4", "blue")
    shelf.extract("all")
    shutil.rmtree(shelf.root / "all" / "day1")
    assert "1 set aside" in shelf.extract("all").out
    assert list(shelf.videos()) == ["b.mp4"]


def test_a_library_is_extended_as_it_was_made(shelf):
    shelf.film("all/a.mp4", "red", 5), shelf.film("all/old.mp4", "green"), shelf.film("all/proxies/a.mp4", "yellow")
    shelf.extract("all", "--rate=0.5", "--exact", "--keep", "--exclude=proxies")
    shelf.film("all/b.mp4", "blue", 7)
    (shelf.root / "all" / "old.mp4").unlink()
    shelf.extract("all")
    assert shelf.statuses() == {"a.mp4": "there", "b.mp4": "there", "old.mp4": "gone"}
    assert (len(np.load(shelf.out / "b.npy")), read_record(shelf.out / "b.npy").origin[2:]) == (4, (0.5, True))
    shelf.extract("all", "--nokeep", "--exclude=")
    assert set(shelf.videos()) == {"a.mp4", "b.mp4", "proxies/a.mp4"}


def test_a_nas_s_own_folders_are_passed_over_and_dropped(shelf, monkeypatch):
    copies = ["#snapshot/day/trip/red.mp4", "trip/@eaDir/red.mp4/film.mp4", "#recycle/b.mp4", "$Recycle.Bin/c.mp4"]
    for name, seconds in zip(["trip/red.mp4", *copies], [2, 2, 3, 4, 5], strict=True):
        shelf.film(f"share/{name}", "red", seconds)
    with monkeypatch.context() as released:
        released.setattr(selection, "_SYSTEM_FOLDERS", set())
        assert "5 extracted" in shelf.extract("share").out
    assert list(shelf.videos()) == ["trip/red.mp4"]
    finished = shelf.extract("share", "--keep")
    assert "0 extracted, 1 done before, 0 failed, 4 set aside" in finished.out
    assert "passed over: #recycle, #snapshot, $Recycle.Bin, trip/@eaDir" in finished.err
    # The NAS keeps copies of the library too.
    shutil.copytree(shelf.out / "trip", shelf.out / "#snapshot" / "later" / "trip")
    assert shelf.files() == ["trip/red.npy"]
    assert {record.video for record in read_records(shelf.out / ".removed")[0].values()} == set(copies)


@pytest.mark.parametrize(
    "pattern", ["[raw] é", "day/[raw] é/", "./day/[raw] é", "*RAW*", "*.mov", "[raw] e\u0301", "{root}/all/day/[raw] é"]
)
def test_exclude_takes_names_paths_and_patterns(shelf, pattern):
    shelf.film("all/day/a.mp4", "red"), shelf.film("all/day/[raw] é/b.mov", "blue")
    shelf.extract("all")
    assert "1 set aside" in shelf.extract("all", f"--exclude={pattern.format(root=shelf.root)}").out
    assert list(shelf.videos()) == ["day/a.mp4"]
    assert "--exclude=a,b matches nothing" in shelf.extract("all", "--exclude=a,b").err


@pytest.mark.parametrize("moment", ["while it waits", "as it is opened", "once it is decoded"])
def test_a_video_that_is_overwritten_is_stored_under_the_hash_of_what_was_encoded(shelf, monkeypatch, moment):
    shelf.film("all/a.mp4", "green")
    (former := shelf.root / "former.mp4").write_bytes(shelf.film("all/b.mp4", "red").read_bytes())
    original, turn = encoding.encode_file, ["a" if moment == "while it waits" else "b"]

    def encode_file(path, *more):
        is_now = path.stem in turn and turn.pop()
        if is_now and moment != "once it is decoded":
            shelf.film("all/b.mp4", "blue", 8)
        result = original(path, *more)
        if is_now and moment == "once it is decoded":
            shelf.film("all/b.mp4", "blue", 8)
        return result

    monkeypatch.setattr(encoding, "encode_file", encode_file)
    shelf.extract("all")
    record = read_record(shelf.out / "b.npy")
    assert (record.video_sha256, record.duration) == (file_digest(shelf.root / "all" / "b.mp4"), 9)
    assert not list((shelf.root / "home").rglob(f"{file_digest(former)}*"))
    assert vmrjax.load(encoder=str(shelf.encoder)).encode_video(former).duration == 3


def test_a_video_that_goes_on_changing_is_listed_and_not_stored(shelf, monkeypatch):
    video, original = shelf.film("all/a.mp4", "red"), encoding.encode_file

    def encode_file(path, *more):
        shelf.film("all/a.mp4", "red", 3 + len(shelf.encoded))
        return original(path, *more)

    monkeypatch.setattr(encoding, "encode_file", encode_file)
    assert "changed while it was read" in vmrjax.extract(video, shelf.out, encoder=str(shelf.encoder)).failed["a.mp4"]
    assert not list(shelf.root.rglob("*.npy"))


@pytest.mark.parametrize(
    ("other", "is_stamp_kept"),
    [([("red", 2), ("green", 7)], False), ([("blue", 3)], False), ([("red", 2), ("blue", 1)], True)],
    ids=["longer", "other pictures", "other bytes"],
)
def test_what_format_3_stored_under_another_videos_hash_is_made_again(shelf, other, is_stamp_kept):
    def extract():
        return vmrjax.extract(shelf.root / "all", shelf.out, encoder=str(shelf.encoder))

    video = shelf.film("all/a.mp4", "red")
    shelf.film("all/sound.mp4", "yellow")
    extract()
    right, (cached,) = np.load(shelf.out / "a.npy"), (shelf.root / "home").rglob(f"{file_digest(video)}.npy")
    wrong = vmrjax.load(encoder=str(shelf.encoder)).encode_video(write_scenes(shelf.root / "other.mp4", other))
    for path in [cached, *shelf.out.glob("*.npy")]:
        rows, record = read_verified(path)
        if path.stem != "sound":
            stamp = wrong.record.video_stamp if is_stamp_kept and record.video_stamp else record.video_stamp
            fields = {"duration": wrong.duration, "features_sha256": wrong.record.features_sha256, "video_stamp": stamp}
            rows, record = wrong.features, dataclasses.replace(record, **fields)
        write_recorded(path, rows, dataclasses.replace(record, format=3))
    assert (extract().failed, shelf.files()) == ({}, ["a.npy", "sound.npy"])
    for path in (cached, shelf.out / "a.npy"):
        np.testing.assert_array_equal(np.load(path), right)


@pytest.mark.parametrize(
    ("second", "videos"), [("all", 2), ("all/day1", 2), ("card", 3)], ids=["the same", "a part", "the same name"]
)
def test_two_extracts_at_once_store_each_video_once(shelf, monkeypatch, second, videos):
    shelf.film("all/a.mp4", "red"), shelf.film("all/day1/b.mp4", "blue"), shelf.film("card/a.mp4", "green")
    original, both, met = encoding.encode_file, threading.Barrier(2, timeout=60), threading.local()

    def encode_file(*arguments):
        if not vars(met):
            met.turn = both.wait()
        return original(*arguments)

    def extract(folder):
        return vmrjax.extract(shelf.root / folder, shelf.out, encoder=str(shelf.encoder)).failed

    monkeypatch.setattr(encoding, "encode_file", encode_file)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(extract, ["all", second])) == [{}, {}]
    assert (len(shelf.files()), list(shelf.statuses().values())) == (videos, ["there"] * videos)


def test_an_extract_with_other_settings_does_not_join_one_that_began_meanwhile(shelf, monkeypatch):
    shelf.film("all/a.mp4", "red")
    original, other = encoding.encode_file, shelf.film("b.mp4", "blue")

    def encode_file(path, *more):
        if path != other:
            vmrjax.extract(other, shelf.out, encoder=str(shelf.encoder), rate=2)
        return original(path, *more)

    monkeypatch.setattr(encoding, "encode_file", encode_file)
    with pytest.raises(vmrjax.UserError, match="at 2 frames a second"):
        vmrjax.extract(shelf.root / "all", shelf.out, encoder=str(shelf.encoder))
    assert shelf.files() == ["b.npy"]


def test_a_library_that_was_doubled_is_mended(shelf):
    shelf.film("all/a.mp4", "red"), shelf.film("all/b.mp4", "blue")
    shelf.extract("all")
    for name in "ab":
        write_recorded(shelf.out / f"{name}-2.npy", *read_verified(shelf.out / f"{name}.npy"))
    assert "twice, and now are once: a.mp4, b.mp4" in shelf.extract("all").err
    assert (shelf.files(), len(shelf.encoded)) == (["a.npy", "b.npy"], 2)


def test_a_lost_file_of_features_is_named_until_extract_is_repeated(shelf):
    shelf.film("all/a.mp4", "red"), shelf.film("all/b.mp4", "blue"), shelf.film("all/c.mp4", "green")
    shelf.extract("all")
    for path in (shelf.out / "b.npy", shelf.out / "c.npy", shelf.root / "all" / "c.mp4"):
        path.unlink()
    assert shelf.answer("red")["unsearched"] == [str(shelf.out / "b.npy"), str(shelf.out / "c.npy")]
    shelf.extract("all")
    assert (shelf.answer("red")["unsearched"], shelf.files()) == ([], ["a.npy", "b.npy"])


def test_a_folder_that_may_not_be_read_is_a_failure(shelf, monkeypatch):
    shelf.film("all/a.mp4", "red"), shelf.film("all/private/b.mp4", "blue")
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not str(path).endswith("private"))
    assert list(vmrjax.extract(shelf.root / "all", shelf.out, encoder=str(shelf.encoder)).failed) == ["private"]
    assert "1 done before, 0 failed" in shelf.extract("all", "--exclude=private").out


def test_progress_counts_every_video(shelf):
    shelf.film("all/done.mp4", "red")
    shelf.extract("all")
    vmrjax.load(encoder=str(shelf.encoder)).encode_video(shelf.film("all/cached.mp4", "blue"))
    shutil.copy(shelf.film("all/new.mp4", "green"), shelf.root / "all" / "twin.mp4")
    (shelf.root / "all" / "empty.mp4").touch()
    told = []
    vmrjax.extract(shelf.root / "all", shelf.out, encoder=str(shelf.encoder), progress=told.append)
    assert (told[-1], {one.videos for one in told}, told) == ((5, 5, 6, 6, "encoding"), {5}, sorted(told))


def test_every_output_marks_or_leaves_out_a_video_that_is_gone_or_replaced(shelf):
    for name, seconds in (("there", 2), ("gone", 3), ("replaced", 4)):
        shelf.film(f"all/{name}.mp4", "red", seconds)
    shelf.extract("all")
    (shelf.root / "all" / "gone.mp4").unlink()
    shelf.film("all/replaced.mp4", "blue")
    found = shelf.answer("red")
    assert set(zip(found["videos"], found["status"], strict=True)) == {
        (f"{status}.mp4", status) for status in ("there", "gone", "replaced")
    }
    out = shelf.root / "out"
    exports = [f"--export={out}/m.{kind}" for kind in ("csv", "otio", "edl")]
    finished = shelf.predict("red", "--top_k=3", f"--html={out}/m.html", f"--clips={out}/clips", *exports)
    for text in (finished.out, re.sub("<[^>]*>", "", (out / "m.html").read_text())):
        assert "gone.mp4 (file not found)" in text
        assert "replaced.mp4 (replaced by other footage)" in text
        assert "there.mp4 (" not in text
    rows = csv.DictReader((out / "m.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["status"] for row in rows if row["video"] == f"{row['status']}.mp4") == sorted(
        set(found["status"])
    )
    for text in ((out / "m.otio").read_text(), (out / "m.edl").read_text(), str([*(out / "clips").iterdir()])):
        assert set(re.findall("there|gone|replaced", text.replace(str(shelf.root), ""))) == {"there"}


def test_a_video_that_was_replaced_is_named_and_never_cut(shelf):
    shelf.film("all/a.mp4", "red")
    shelf.extract("all")
    assert shelf.predict("red").err == ""
    shelf.film("all/a.mp4", "blue", seconds=5)
    assert "a.mp4 is no longer the video that was encoded" in shelf.predict("red").err
    assert shelf.predict("red", f"--clips={shelf.root / 'clips'}").refused("gone or were replaced")
    assert not (shelf.root / "clips").exists()
    (labels := shelf.root / "labels.csv").write_text("video,start,end,sentence\na,0,1,red\n")
    assert "were replaced after" in shelf.cli("inspect", f"--annotations={labels}", f"--features={shelf.out}").err


def test_a_gif_is_extracted_and_other_files_are_named(shelf):
    def palette(stream):
        stream.pix_fmt = "rgb8"

    write_video(shelf.root / "all" / "loop.gif", [(at, plain("red")) for at in range(3)], 1, "gif", prepare=palette)
    for name in ("raw.braw", "labels.csv", "labels.sqlite"):
        (shelf.root / "all" / name).touch()
    assert "left out (1 .braw)" in shelf.extract("all").err
    assert list(shelf.videos()) == ["loop.gif"]


def test_what_version_0_1_made_of_joined_recordings_is_made_again(shelf):
    parts = [shelf.film(f"{colour}.ts", colour).read_bytes() for colour in ("red", "blue")]
    shelf.film("all/plain.mp4", "green")
    (shelf.root / "all" / "joined.ts").write_bytes(b"".join(parts))
    shelf.extract("all", "--exact")
    for path in shelf.root.rglob("*.vmrjax.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1}))
    shelf.encoded.clear()
    for _ in range(2):
        vmrjax.extract(shelf.root / "all", shelf.out, encoder=str(shelf.encoder))
    assert [path.name for path in shelf.encoded] == ["joined.ts"]


def test_every_query_is_answered_and_no_input_is_dropped(shelf):
    shelf.film("all/a.mp4", "red"), shelf.film("all/b.mp4", "blue")
    shelf.extract("all")
    answers = map(json.loads, shelf.predict("red", "--query=blue", "--json").out.splitlines())
    assert [(one["query"], one["videos"][0]) for one in answers] == [("red", "a.mp4"), ("blue", "b.mp4")]
    assert shelf.predict("red", "--query=blue", "--html").refused("one --query")
    assert shelf.predict("red", "--video=other.mp4").refused("--video is given 2 times")


def test_threads_that_share_a_retriever_get_their_own_answers():
    features = np.random.default_rng(0).normal(size=(20, 32))
    queries = ["someone opens", "closes the window", "a door", "opens the door"] * 15

    def searches(mapped):
        retriever = vmrjax.load(ROOT / "tests" / "fixtures" / "format_1" / "export")
        video = retriever.encode_video(features, seconds_per_row=1)
        return list(mapped(lambda query: retriever.search(video, query), queries))

    alone = searches(map)
    assert len(set(map(str, alone))) == 4
    with ThreadPoolExecutor(4) as threads:
        assert searches(threads.map) == alone
