"""Files of queries, pictures as queries, and moments written for other programs."""

import json
from fractions import Fraction

import numpy as np
import opentimelineio as otio
import pytest
from PIL import Image
from videos import plain, teach_colours, write_scenes, write_video

import vmrjax
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.video.pictures import read_picture

NTSC = Fraction(30000, 1001)


@pytest.fixture
def predict(tmp_path, tiny_encoder, cli, monkeypatch):
    teach_colours(monkeypatch)
    monkeypatch.chdir(tmp_path)
    stamp = {"prepare": lambda stream: stream.metadata.update(timecode="01:00:00:00")}
    write_scenes(tmp_path / "videos" / "pal.mov", [("red", 2), ("blue", 4), ("red", 1)], rate=25, sound=7, **stamp)
    timed = [(frame / NTSC, plain("yellow" if 90 <= frame < 210 else "green")) for frame in range(270)]
    write_video(tmp_path / "videos" / "n t#sc.mp4", timed, NTSC)
    vmrjax.extract("videos", "library", encoder=str(tiny_encoder))
    return lambda *flags: cli("predict", "--video=library", f"--encoder={tiny_encoder}", "--top_k=1", *flags)


def test_a_file_of_queries_gives_a_line_for_each(predict, tmp_path):
    (tmp_path / "queries.txt").write_bytes("blue, é\r\n\r\n yellow \r\nblue, é".encode("utf-16"))
    lines = list(map(json.loads, predict("--queries=queries.txt", "--json").out.splitlines()))
    assert [one["query"] for one in lines] == ["blue, é", "yellow", "blue, é"]
    assert lines[1] == json.loads(predict("--query=yellow", "--json").out)
    (tmp_path / "queries.txt").write_text("blue\n---\n")
    assert predict("--queries=queries.txt").refused("queries.txt, line 2")
    (tmp_path / "queries.txt").write_text("\n")
    assert predict("--queries=queries.txt").refused("no queries")


def test_a_picture_can_be_the_query(predict, tmp_path):
    Image.fromarray(plain("yellow")).save("asked.jpg")
    found = json.loads(predict("--picture=asked.jpg", "--json", "--html=found.html").out)
    assert (found["videos"], found["moments"][0][:2], found["presence"]) == (["n t#sc.mp4"], [3, 7], None)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "asked.jpg").read_bytes()[:300])
    assert predict("--picture=cut.jpg").refused("cut.jpg", "not a whole picture")
    assert predict("--picture=none.jpg").refused("none.jpg", "No such file")


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "turned.jpg", exif=turned)
    Image.new("RGBA", (1, 1)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((1, 1), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert read_picture(tmp_path / "turned.jpg").shape == (4, 2, 3)
    assert [read_picture(tmp_path / name).tolist() for name in ("clear.png", "deep.png")] == [
        [[[255] * 3]],
        [[[128] * 3]],
    ]


def test_moments_open_in_an_editor_at_each_videos_own_rate(predict, tmp_path):
    finished = predict(
        "--query=blue\n002 x", "--query=yellow", *(f"--export=out/m.{kind}" for kind in ("csv", "otio", "edl"))
    )
    assert finished.status == 0, finished.err
    assert [(one.video, one.spans) for one in read_annotations(tmp_path / "out" / "m.csv").queries] == [
        ("pal.mov", ((2, 6),)),
        ("n t#sc.mp4", ((3, 7),)),
    ]
    pictures, sound = otio.adapters.read_from_file("out/m.otio").tracks
    spans = [(one.source_range.start_time.value, one.duration().value, one.duration().rate) for one in pictures]
    assert spans == [(90_050, 100, 25), (90, 120, pytest.approx(float(NTSC)))]
    assert pictures[1].media_reference.target_url == f"{tmp_path.as_uri()}/videos/n%20t%23sc.mp4"
    assert [one.schema_name() for one in sound] == ["Clip", "Gap"]
    assert "01:00:02:00 01:00:06:00 00:00:00:00 00:00:04:00" in (tmp_path / "out" / "m_25fps.edl").read_text()
    assert "00:00:03:00 00:00:07:00" in (tmp_path / "out" / "m_29.97fps.edl").read_text()
    for name, rate, first in (("25", 25, 90_050), ("29.97", float(NTSC), 90)):
        (clip,) = otio.adapters.read_from_file(f"out/m_{name}fps.edl", rate=rate).tracks[0]
        assert clip.source_range.start_time.to_frames() == first


def test_handles_lengthen_clips_and_timelines(predict, tmp_path):
    assert predict("--query=blue", "--handles=1.5", "--clips=clips", "--export=m.edl").status == 0
    assert [path.name for path in (tmp_path / "clips").glob("*.mp4")] == ["1_pal_0.5-7.0s.mp4"]
    assert "01:00:00:12 01:00:07:00" in (tmp_path / "m.edl").read_text()
    assert predict("--query=blue", "--handles=-1", "--clips=clips").refused("handles=-1", "0 or more")
    assert predict("--query=blue", "--handles=1", "--export=m.csv").refused("--handles", ".otio")


def test_an_export_replaces_only_an_earlier_export(predict, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert predict("--query=blue", "--export=labels.csv").refused("labels.csv", "Nothing was replaced")
    assert predict("--query=blue", "--export=m.xml").refused(".otio")
    assert [predict(f"--query={colour}", "--export=m.edl").status for colour in ("blue", "yellow")] == [0, 0]
    assert "yellow" in (tmp_path / "m.edl").read_text()
