"""Which answers a library gives: by the bank, one for a shot, narrowed, and from both streams."""

import dataclasses
import datetime
import json
import os
import shutil

import numpy as np
import pytest
from videos import teach_colours, write_scenes

import vmrjax
from vmrjax.data import bank
from vmrjax.data.encoded import PICTURES, SPEECH
from vmrjax.inference import searching, strength
from vmrjax.inference.answers import Match
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.resampling import unit_rows
from vmrjax.video.encoders import encoding
from vmrjax.video.encoders.encoder import Encoder

AXES = np.eye(8, dtype=np.float32)
DAYS = {"2023/été/a.mp4": "2023-07-31", "2023/b.mp4": "2023-08-01", "2023-more/c.mp4": "2024-01-01"}


def shot(likeness, axis, random):
    """Returns rows that look like one of the axes, and as much like the first as `likeness` says."""
    rows = np.outer(likeness, AXES[0]) + AXES[axis]
    return unit_rows((rows + random.normal(0, 0.002, rows.shape)).astype(np.float32))


def video_of(*shots):
    random = np.random.default_rng(0)
    rows = np.concatenate([shot(likeness, axis, random) for likeness, axis in shots])
    return vmrjax.EncodedVideo("", len(rows), rows)


def test_a_picture_that_suits_any_sentence_gives_way():
    videos = [video_of(([0.30] * 9, 1)), video_of(([0.25] * 9, 2))]
    biases = [bank.Bank(AXES[[1, 3]]).bias(video.directions) for video in videos]
    assert [ZeroShot().find(videos, AXES[0], 1, own)[0].video for own in (None, biases)] == [0, 1]


def test_a_shot_is_one_answer_unless_the_moment_comes_again():
    def middles(video, **options):
        return [(first + stop) // 2 for _, first, stop, *_ in ZeroShot().find([video], AXES[0], 3, **options)]

    steady = video_of(([0.1] * 10, 1), (0.3 + 0.006 * np.sin(np.arange(28) / 2), 2), ([0.1] * 10, 3))
    assert sum(10 <= middle < 38 for middle in middles(steady)) == 1
    alone = video_of((0.3 + 0.006 * np.sin(np.arange(28) / 2), 2))
    assert (len(middles(alone)), len(middles(alone, in_pieces=True))) == (1, 3)
    for second, height in ((40, 0.05), (200, 0.012)):
        bumps = sum(height * np.exp(-(((np.arange(240) - at) / 4) ** 2)) for at in (20, second))
        assert sorted(middles(video_of((0.1 + bumps, 1)))[:2]) == pytest.approx([20, second], abs=2)


def test_an_encoders_bank_is_made_once_and_again_if_it_is_damaged(tiny_encoder, tmp_path, monkeypatch):
    encoded = []
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path))
    monkeypatch.setattr(Encoder, "encode_sentence", lambda _, text: encoded.append(text) or AXES[len(text) % 8])
    first = bank.Bank.of(encoder := Encoder(tiny_encoder))
    np.testing.assert_array_equal(bank.Bank.of(encoder).vectors, first.vectors)
    assert encoded == bank.SENTENCES
    (kept,) = (tmp_path / "banks").iterdir()
    kept.write_bytes(kept.read_bytes()[:-200])
    np.testing.assert_array_equal(bank.Bank.of(encoder).vectors, first.vectors)
    # The default encoder's comes with the package.
    (encoder.fingerprint,) = strength.TESTED
    assert bank.Bank.of(encoder).vectors.shape == (len(bank.SENTENCES), 768)
    assert encoded == 2 * bank.SENTENCES


def test_a_far_weaker_neighbour_does_not_lengthen_an_occurrence():
    video = vmrjax.EncodedVideo("a", 9, AXES)
    pieces = [(2, 4, 0.99), (4, 5, 0.8), (0, 2, 0.41), (5, 7, 0.4)]
    found = searching._occurrences([Match(video, *piece, strength=piece[2]) for piece in pieces])
    assert [match[1:] for match in found] == [(2, 5, 0.99), (0, 2, 0.41), (5, 7, 0.4)]


@pytest.fixture
def folder(tmp_path, tiny_encoder, monkeypatch):
    teach_colours(monkeypatch)
    videos = tmp_path / "videos"
    for number, (name, day) in enumerate(DAYS.items()):
        write_scenes(videos / name, [("blue", 4), ("red", 3 + number), ("blue", 4)], rate=1)
        os.utime(videos / name, (noon := datetime.datetime.fromisoformat(f"{day} 12:00").timestamp(), noon))
    (videos / "kept").mkdir()
    shutil.copy2(videos / "2023" / "b.mp4", videos / "kept" / "b.mp4")
    vmrjax.extract(videos, tmp_path / "library", encoder=str(tiny_encoder))
    return tmp_path / "library"


def test_a_search_is_narrowed_by_folder_and_date(folder, tiny_encoder, cli, monkeypatch):
    retriever = vmrjax.load(encoder=str(tiny_encoder))
    library = retriever.open_library(folder)
    assert library.folders == ["2023", "2023-more", "2023/été", "kept"]
    monkeypatch.chdir(folder.parent)
    for narrowing, expected in (
        ({"folder": "2023"}, "ab"),
        ({"folder": "./2023\\e\u0301te\u0301/"}, "a"),
        ({"folder": "videos/2023-more"}, "c"),
        ({"folder": "", "after": ""}, "abc"),
        ({"after": "2023-08-01"}, "bc"),
        ({"before": datetime.date(2023, 8, 1)}, "a"),
        ({"after": "2023-08", "before": "2024"}, "b"),
    ):
        found = retriever.search_library(library, "blue", 9, per_video=1, **narrowing)
        assert "".join(sorted(match.video.path.stem for match in found)) == expected
    # A copy is searched once, and in either of its folders.
    assert {match.video.name for match in retriever.find_all(library, "blue", folder="kept")} == {"kept/b.mp4"}
    assert retriever.search_library(library, "blue", after="2030").notes == ["No video is left to search."]
    bare = vmrjax.EncodedVideo("bare", 11, library.videos[0].features, library.videos[0].origin)
    found = retriever.search_library(dataclasses.replace(library, videos=(bare, *library.videos)), "blue", after="2024")
    assert (found.undated, "no recording date" in found.notes[0]) == (1, True)

    command = ["predict", f"--video={folder}", f"--encoder={tiny_encoder}", "--query=blue"]
    assert json.loads(cli(*command, "--json", "--after=2024", "--per_video=2").out)["videos"] == ["2023-more/c.mp4"] * 2
    for flags, fault in (
        (["--folder=Kept"], "folders are kept, "),
        (["--after=31.05.2024"], "year first"),
        (["--before=2024-02-30"], "before=2024-02-30"),
        (["--after=2024", "--before=2024"], "leave no day"),
        (["--per_video=0"], "1 or more"),
        (["--streams=speach"], "Did you mean 'speech'"),
        (["--streams=speech"], "no words here"),
        (["--transcribe"], "vmrjax extract"),
    ):
        assert cli(*command, *flags).refused(fault)


def test_both_streams_answer_and_speech_alone_encodes_no_picture(tmp_path, tiny_encoder, cli, monkeypatch):
    teach_colours(monkeypatch)

    def search_speech(videos, query, count, per_video):
        assert all(SPEECH in video.streams for video in videos)
        return [Match(videos[0], 0, 2, 1, SPEECH, "the sky \x1b[2J is blue", 1)]

    monkeypatch.setattr(vmrjax.video, "search_speech", search_speech, raising=False)
    video = write_scenes(tmp_path / "talk.mp4", [("red", 5), ("blue", 5)], rate=1)
    (tmp_path / "talk.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nthe sky is blue\n")
    command = ["predict", f"--video={video}", f"--encoder={tiny_encoder}"]

    def streams(*flags):
        return json.loads(cli(*command, "--json", "--top_k=2", *flags).out)["streams"]

    assert sorted(streams("--query=blue")) == [PICTURES, SPEECH]
    assert streams("--query=blue", "--streams=pictures") == [PICTURES] * 2
    assert "Only speech was searched" in cli(*command, "--query=湖に飛び込む犬").out
    monkeypatch.setattr(encoding, "Extractor", None)
    monkeypatch.setattr(vmrjax.video, "Extractor", None, raising=False)
    _, answer, words = cli(*command, "--query=blue", "--streams=speech").out.splitlines()
    assert answer.split() == ["1", "0:00.0", "0:02.0", "1.00", "strong", "speech"]
    assert (words.endswith("is blue"), "\x1b" in words) == (True, False)
