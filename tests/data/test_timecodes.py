"""Timecodes count from the first frame of their video, as exported timelines do."""

from fractions import Fraction

import pytest
from videos import plain, teach_colours, write_video

import vmrjax
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.reader import read_annotations

NTSC = Fraction(30000, 1001)
CAMERAS = {
    "day.mov": (25, "14:23:10:05"),
    "night.mov": (25, "23:59:58:00"),
    "early.mov": (25, "00:00:01:00"),
    "none.mov": (25, ""),
    "drop.mov": (NTSC, "01:00:58;00"),
    "nondrop.mov": (NTSC, "10:00:58:00"),
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    for shade, (name, (rate, start)) in enumerate(CAMERAS.items()):
        blue = (30, 30, 220 + shade)
        timed = [(frame / rate, plain(blue if 3 <= frame / rate < 6 else "red")) for frame in range(round(8 * rate))]
        tags = {"timecode": start} if start else {}
        write_video(folder / name, timed, rate, prepare=lambda stream, tags=tags: stream.metadata.update(tags))
    return folder


@pytest.fixture
def read(tmp_path):
    def spans(*lines, header="video,start,end,sentence", rate=25, **options):
        (tmp_path / "labels.csv").write_text("\n".join([header, *(f"{line},x" for line in lines)]))
        file = read_annotations(tmp_path / "labels.csv", ReadOptions(label_frame_rate=rate, **options))
        return [time for query in file.queries for time in query.spans[0]]

    return spans


@pytest.mark.parametrize(
    ("line", "rate", "expected"),
    [
        ("day,14:23:12:05,14:23:15:10", 25, [2, 5.2]),
        ("day,00:00:02:00,00:00:05:05", 25, [2, 5.2]),
        ("day,2 s,5.2 s", 25, [2, 5.2]),
        ("night,23:59:59:00,00:00:03:00", 25, [1, 5]),
        ("early,00:00:03:00,00:00:04:00", 25, [2, 3]),
        ("none,00:00:03:00,00:00:04:00", 25, [3, 4]),
        ("drop,01:00:59;00,01:01:00;02", 29.97, [1.001, 2.002]),
        ("drop,01:00:59:00,01:01:00:02", 29.97, [1.001, 2.002]),
        ("drop,00:00:01:00,00:00:02:00", 25, [1, 2]),
        ("nondrop,10:00:59:00,10:01:00:00", 29.97, [1.001, 2.002]),
    ],
)
def test_labels_count_from_the_cameras_start(read, videos, line, rate, expected):
    assert read(line, rate=rate, videos=str(videos)) == pytest.approx(expected)


def test_a_length_or_a_span_in_timecodes(read, videos):
    for header, times in (("start,moment_length", "14:23:12:05,00:00:03:00"), ("span", "14:23:12:05-14:23:15:05")):
        assert read(f"day,{times}", header=f"video,{header},query", videos=str(videos)) == pytest.approx([2, 5])


def test_a_start_that_is_not_known_is_asked_for(read, videos):
    line = "day,01:00:02:00,01:00:05:00"
    for cause, options in (("begin at 01:00:02:00", {}), ("starts at 14:23:10:05", {"videos": str(videos)})):
        with pytest.raises(vmrjax.UserError, match=f"{cause}.*start_timecode="):
            read(line, **options)
        assert read(line, start_timecode="01:00:00:00", **options) == [2, 5]
    assert read(line, start_timecode="00:00:00:00") == [3602, 3605]
    with pytest.raises(vmrjax.UserError, match="lies outside day, which starts at 02:00:00:00"):
        read(line, start_timecode="02:00:00:00")
    with_duration = "video,start,end,duration,query"
    assert read(f"{line},2:00:30", header=with_duration) == [3602, 3605]
    with pytest.raises(vmrjax.UserError, match="start_timecode="):
        read("day,00:20:02:00,00:20:05:00,60", header=with_duration)


def test_exports_read_back_as_the_same_seconds(videos, tmp_path, tiny_encoder, cli, monkeypatch):
    teach_colours(monkeypatch)
    library = tmp_path / "library"
    vmrjax.extract(videos, library, encoder=str(tiny_encoder))
    for name in ("m.csv", "m.edl"):
        asked = [f"--video={library}", f"--encoder={tiny_encoder}", "--query=blue", "--top_k=6"]
        assert cli("predict", *asked, f"--export={tmp_path / name}").status == 0

    def moments(name, **options):
        queries = read_annotations(tmp_path / name, ReadOptions(**options)).queries
        return {(query.video, query.sentence): query.spans[0] for query in queries}

    expected = moments("m.csv")
    assert expected.keys() == {(name, "blue") for name in CAMERAS}
    for place in ({"videos": str(videos)}, {"features": str(library)}):
        found = {}
        for rate in (25, 29.97):
            found |= moments(f"m_{rate}fps.edl", label_frame_rate=rate, **place)
        assert found == {key: pytest.approx(span, abs=0.02) for key, span in expected.items()}
