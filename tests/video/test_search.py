"""`extract` and `predict` with no model, with a tiny encoder."""

import json
import shutil

import numpy as np
import pytest
from videos import teach_colours, write_encoder, write_scenes

import vmrjax
from vmrjax._support.printing import clock_time
from vmrjax.inference import strength
from vmrjax.ops.spans import iou
from vmrjax.ops.stretches import find_stretches
from vmrjax.video.encoders import encoding
from vmrjax.video.encoders.encoder import Encoder


@pytest.fixture(autouse=True)
def colours(monkeypatch):
    teach_colours(monkeypatch)


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The names of the videos that get encoded, starting with an empty cache."""
    names, original = [], encoding.encode_file
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(encoding, "encode_file", lambda path, *more: names.append(path.name) or original(path, *more))
    return names


@pytest.fixture
def folder(tmp_path):
    write_scenes(tmp_path / "videos" / "a.mp4", [("red", 4), ("green", 3)])
    write_scenes(tmp_path / "videos" / "a.mov", [("green", 5)])
    write_scenes(tmp_path / "videos" / "day 2" / "é.mkv", [("red", 2), ("blue", 6), ("red", 1)])
    (tmp_path / "videos" / "._a.mp4").write_bytes(b"left by macOS")
    return tmp_path / "videos"


@pytest.mark.parametrize("length", [1, 5, 50, 3000])
@pytest.mark.parametrize("place", [0, 0.4, 1])
def test_the_former_rule_finds_a_stretch_wherever_it_lies_and_however_long_it_is(length, place):
    curve, first = np.random.default_rng(0).normal(0, 0.004, 3600), round(place * (3600 - length))
    curve[first : first + length] += 0.1
    stretches = [stretch for _, stretch in find_stretches([curve], 20)]
    assert stretches[0][:2] == (first, first + length)
    assert sum(stop - start for start, stop, _ in stretches) <= len(curve)
    (_, backwards), *_ = find_stretches([curve[::-1]], 20)
    assert (3600 - backwards.stop, 3600 - backwards.first) == stretches[0][:2]


def test_predict_prints_clock_times_and_encodes_a_video_once(cli, tiny_encoder, tmp_path, encoded):
    video = write_scenes(tmp_path / "a.mp4", [("red", 58), ("blue", 5), ("green", 8)])
    command = ["predict", f"--encoder={tiny_encoder}", "--query=something blue"]
    assert cli(*command, f"--video={video}").out.splitlines()[1].split()[:3] == ["1", "0:58.0", "1:03.0"]
    moved = shutil.move(video, tmp_path / "b.mp4")
    moments = json.loads(cli(*command, f"--video={moved}", "--json", f"--clips={tmp_path / 'clips'}").out)["moments"]
    assert moments[0] == [58, 63, pytest.approx(1, abs=0.01)]
    assert [score for *_, score in moments] == sorted((score for *_, score in moments), reverse=True)
    assert encoded == ["a.mp4"]
    assert (tmp_path / "clips" / "1_b_58.0-63.0s.mp4").exists()
    assert [clock_time(seconds) for seconds in (59.96, 3723.04)] == ["1:00.0", "1:02:03.0"]


def test_five_seconds_in_an_hour(hour, tiny_encoder):
    (best, *_) = vmrjax.load(encoder=str(tiny_encoder)).search(hour, "yellow")
    assert iou(best[:2], (2711, 2716)) == 1


def test_extract_goes_on_past_a_damaged_file_and_redoes_only_what_changed(cli, tiny_encoder, folder, tmp_path, encoded):
    out = tmp_path / "features"
    command = ["extract", f"--videos={folder}", f"--out={out}", f"--encoder={tiny_encoder}"]
    (folder / "0.mp4").touch()
    assert cli(*command).refused("0.mp4: the file is empty", "3 extracted, 0 done before, 1 failed")
    assert np.load(out / "day 2" / "é.npy").shape == (9, 16)
    record = json.loads((out / "a.mp4.vmrjax.json").read_text())
    assert (record["encoder"], record["rate"], record["duration"]) == (tiny_encoder.name, 1, 7)

    shutil.rmtree(tmp_path / "home" / "features")
    encoded.clear()
    write_scenes(folder / "0.mp4", [("yellow", 2)])
    write_scenes(folder / "a.mp4", [("red", 3)])
    (folder / "a.mov").unlink()
    assert "2 extracted, 1 done before, 0 failed" in cli(*command).out
    assert encoded == ["0.mp4", "a.mp4"]
    assert (out / ".removed" / "a.mov.npy").exists()
    library = vmrjax.load().open_library(out)
    assert [(video.name, video.duration) for video in library.videos] == [
        ("0.mp4", 2),
        ("a.mp4", 3),
        ("day 2/é.mkv", 9),
    ]
    (out / "0.npy").write_bytes(b"cut short")
    assert "1 extracted, 2 done before" in cli(*command).out
    assert cli(*command, "--rate=0.5").refused("at 1 frames a second", "Choose another --out")


def test_extract_overwrites_nothing_that_is_not_its_own(cli, tiny_encoder, folder, tmp_path):
    np.save(tmp_path / "é.npy", np.ones((3, 3)))
    command = ["extract", f"--out={tmp_path}", f"--encoder={tiny_encoder}"]
    assert cli(*command, f"--videos={folder / 'day 2'}").refused("not ours to overwrite")
    assert np.load(tmp_path / "é.npy").shape == (3, 3)
    assert cli(*command, f"--videos={folder / 'a.mp4'}").status == 0
    other, first = write_scenes(tmp_path / "other" / "a.mp4", [("blue", 1)]), (tmp_path / "a.npy").read_bytes()
    assert cli(*command, f"--videos={other.parent}").status == 0
    assert (tmp_path / "a.npy").read_bytes() == first
    assert cli(*command, f"--videos={tiny_encoder}").refused("no videos there")
    assert cli(*command, f"--videos={folder}", "--rate=0").refused("--rate=0: expected")


def test_a_library_is_searched_as_one_with_scores_that_compare(cli, tiny_encoder, folder, tmp_path):
    vmrjax.extract(folder, tmp_path / "features", encoder=str(tiny_encoder))
    command = ["predict", f"--video={tmp_path / 'features'}", "--json", "--top_k=3"]
    found = json.loads(cli(*command, f"--encoder={tiny_encoder}", "--query=green").out)
    # One of them has no contrast at all.
    assert sorted(zip(found["videos"][:2], [moment[:2] for moment in found["moments"]], strict=False)) == [
        ("a.mov", [0, 5]),
        ("a.mp4", [4, 7]),
    ]
    assert found["moments"][1][2] > 0.99 > found["moments"][2][2]
    assert cli(*command, "--query=green").refused("local folder", "--encoder")
    other = write_encoder(tmp_path / "other", seed=1)
    assert cli(*command, f"--encoder={other}", "--query=green").refused("not by other")


def test_doubtful_queries_and_features_get_a_warning_and_bad_ones_a_refusal(cli, tiny_encoder, folder, tmp_path):
    def predict(*flags, video=folder / "a.mp4", encoder=tiny_encoder):
        return cli("predict", f"--video={video}", f"--encoder={encoder}", *flags)

    assert predict("--query= ?").refused("query is empty")
    assert predict("--query=").refused("query is empty")
    assert predict("--query=red", "--top_k=0").refused("--top_k=0")
    assert predict("--query=red", f"--html={folder / 'a.mp4'}").refused("ending in .html")
    assert "is cut to its first 15" in predict("--query=" + "red dog " * 20).err
    assert predict("--query=湖に飛び込む犬").refused("does not know most", "siglip-multilingual")
    assert predict("--query=a red dog").err == ""
    np.save(tmp_path / "bare.npy", np.ones((6, 16)))
    finished = predict("--query=red", "--seconds_per_row=2", "--json", video=tmp_path / "bare.npy")
    assert json.loads(finished.out)["moments"][0][:2] == [0, 12]
    np.save(tmp_path / "bare.npy", np.ones((6, 7)))
    assert predict("--query=red", "--seconds_per_row=2", video=tmp_path / "bare.npy").refused("width 7")
    broken = shutil.copytree(tiny_encoder, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes((broken / "model.safetensors").read_bytes()[:-100])
    assert predict("--query=red", encoder=broken).refused(broken, "damaged")
    assert predict("--query=red", encoder="sigilp").refused("Did you mean 'siglip'")


def test_all_gives_every_occurrence_and_only_a_tested_encoder_says_that_nothing_matches(
    cli, tiny_encoder, tmp_path, monkeypatch
):
    # In this encoder, only the very same colour has a cosine near 1, which is a logit of 100 - 3.
    monkeypatch.setitem(strength.SCALES, True, (strength.Scale(96, 1, 95.5),) * 2)
    scenes = [("red", 5), ("blue", 4), ("green", 9), ("blue", 30), ("red", 6), *[("blue", 3), ("green", 3)] * 18]
    command = ["predict", f"--encoder={tiny_encoder}", f"--video={write_scenes(tmp_path / 'a.mp4', scenes)}"]
    found = json.loads(cli(*command, "--query=blue", "--all", "--json").out)
    assert sorted(moment[:2] for moment in found["moments"]) == [
        [5, 9],
        [18, 48],
        *([start, start + 3] for start in range(54, 162, 6)),
    ]
    shown, *words = cli(*command, "--query=blue").out.splitlines()[1].split()[3:]
    assert (float(shown), words) == (pytest.approx(0.84, abs=0.03), ["strong", "pictures"])
    assert cli(*command, "--query=yellow", "--threshold=0.5").out == "No moment reaches the threshold.\n"
    untested = json.loads(cli(*command, "--query=yellow", "--all", "--json").out)
    assert (untested["nothing_matches"], max(untested["strengths"]) < 0.25) == (False, True)

    monkeypatch.setattr(strength, "TESTED", {Encoder(tiny_encoder).fingerprint})
    said = cli(*command, "--query=yellow", "--all", f"--html={tmp_path / 'a.html'}", f"--clips={tmp_path / 'clips'}")
    assert (said.out, "Nothing matches." in (tmp_path / "a.html").read_text()) == ("Nothing matches.\n", True)
    *_, last, verdict = cli(*command, "--query=yellow").out.splitlines()
    assert ("weak" in last, verdict) == (True, "Nothing matches. These are only the nearest.")
    assert "Nothing" not in cli(*command, "--query=blue").out
    assert cli(*command, "--query=blue", "--threshold=50").refused("--threshold=50", "between 0 and 1")
    assert cli(*command, "--query=blue", "--all", "--top_k=3").refused("only one")
