"""Timecodes in EDLs and OTIO files, read back by OpenTimelineIO and by FFmpeg, and what else an export says."""

import csv
import re
import subprocess
from fractions import Fraction

import av
import opentimelineio as otio
import pytest
from processes import program
from tiny import ROOT
from videos import match_in, plain, write_video

from vmrjax import UserError
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.video import write_moments
from vmrjax.video.editing import moment_files
from vmrjax.video.timecodes import Counting

CASES = ROOT / "tests" / "cases" / "videos"
NTSC = Fraction(30000, 1001)


def camera(path, rate, timecode, **options):
    """Only its header matters, so it has a few frames."""
    timed = [(frame / rate, plain("red")) for frame in range(12)]
    return write_video(path, timed, rate, prepare=lambda stream: stream.metadata.update(timecode=timecode), **options)


def exported(name, *matches, handles=0):
    files, _ = moment_files(name, [("red", match) for match in matches], handles)
    return files[name].decode()


def events(edl):
    """Each has its tracks, its source in and out, and its record in and out."""
    return [[line.split()[2], *line.split()[4:]] for line in edl.splitlines() if line[:1].isdigit()]


def timeline(*matches, handles=0):
    return otio.adapters.read_from_string(exported("m.otio", *matches, handles=handles), "otio_json")


def frame_by_ffmpeg(folder, timecode, rate):
    """FFmpeg stores a timecode in a mov as the number of its frame."""
    with av.open(camera(folder / "by_ffmpeg.mov", rate, timecode)) as container:
        return int.from_bytes(bytes(next(container.demux(container.streams.data[0]))))


@pytest.mark.parametrize(
    ("name", "first_frame", "source_in"),
    [
        ("whole_rate_drop_frame.mov", 1_227_366, "11:22:35;04"),
        ("high_rate_timecode.mov", 1_440_080, "04:00:02:40"),
        ("half_rate_timecode.mov", 900_040, "05:00:02:40"),
        ("mixed_drop_frame/drop.mov", 125_574, "01:09:52;00"),
        ("mixed_drop_frame/nondrop.mov", 1_080_000, "10:00:02:00"),
        ("matroska_timecode.mkv", 900_000, "10:00:02:00"),
    ],
)
def test_timelines_count_from_the_cameras_timecode(name, first_frame, source_in):
    match = match_in(CASES / name, 2, 5)
    assert timeline(match).tracks[0][0].available_range().start_time.value == first_frame
    assert events(exported("m.edl", match))[0][1] == source_in


@pytest.mark.parametrize(
    ("suffix", "rate", "start", "edl_rate", "source_in"),
    [
        (".mov", Fraction(24000, 1001), "01:00:00:23", Fraction(24000, 1001), "01:00:02:23"),
        (".mov", Fraction(2997, 100), "01:00:59;00", NTSC, "01:01:01;02"),
        (".mp4", 2 * NTSC, "17:08:59;50", 2 * NTSC, "17:09:01;54"),
        (".mov", 60, "01:00:59;00", 60, "01:01:01;04"),
        (".mov", 120, "02:00:00:110", 60, "02:00:02:55"),
        (".mov", 4 * NTSC, "02:01:00;08", 2 * NTSC, "02:01:02;04"),
        (".mkv", NTSC, "09:59:59.00", NTSC, "10:00:01;00"),
        (".mov", 25, "23:59:59:00", 25, "00:00:01:00"),
        (".mov", NTSC, "23:59:59;00", NTSC, "00:00:01;00"),
    ],
)
def test_every_rate_counts_as_ffmpeg_does(tmp_path, suffix, rate, start, edl_rate, source_in):
    match = match_in(camera(tmp_path / f"a{suffix}", rate, start), 2, 5)
    first = timeline(match).tracks[0][0].available_range().start_time
    assert first.value == frame_by_ffmpeg(tmp_path, start, rate)
    assert first.rate == float(NTSC if rate == Fraction(2997, 100) else rate)
    ((_, *times),) = events(exported("m.edl", match))
    assert times[0] == source_in
    frames = [frame_by_ffmpeg(tmp_path, time, edl_rate) for time in times]
    assert [frames[1] - frames[0], *frames[2:]] == [3 * round(edl_rate), 0, 3 * round(edl_rate)]


@pytest.mark.parametrize("base", [30, 60])
def test_drop_frame_agrees_with_opentime_around_every_gap(base):
    minute = 60 * base - base // 15
    for frame in (start + step for start in range(minute, 22 * minute, minute) for step in range(-2, 14)):
        expected = otio.opentime.RationalTime(frame, base * 1000 / 1001).to_timecode(base * 1000 / 1001, True)
        assert (Counting(base, True).timecode(frame), Counting(base, True).frame(expected)) == (expected, frame)


def test_an_mxf_file_may_count_at_half_its_rate(tmp_path):
    command = [program("ffmpeg"), "-f", "lavfi", "-i", "color=s=64x64:r=50:d=1", "-timecode", "05:00:00:40"]
    subprocess.run([*command, path := tmp_path / "a.mxf"], check=True, capture_output=True)
    assert events(exported("m.edl", match_in(path, 2, 5)))[0][1] == "05:00:02:40"
    halved = path.read_bytes().replace(b"\x15\x02\0\2\0\x32", b"\x15\x02\0\2\0\x19")
    path.write_bytes(halved.replace((900_040).to_bytes(8), (450_020).to_bytes(8)))
    with av.open(path) as container:
        assert container.metadata["timecode"] == "05:00:00:20"
    assert events(exported("m.edl", match_in(path, 2, 5)))[0][1] == "05:00:02:40"


def test_cameras_with_and_without_drop_frame_share_an_edl(tmp_path):
    names = ["drop.mov", "nondrop.mov", "drop.mov"]
    write_moments(tmp_path / "m.edl", [("red", match_in(CASES / "mixed_drop_frame" / name, 2, 5)) for name in names])
    assert re.findall(r"FCM: (\S+)|C +(\S+) \S+ (\S+)", (tmp_path / "m.edl").read_text()) == [
        ("DROP", "", ""),
        ("", "01:09:52;00", "00:00:00;00"),
        ("NON-DROP", "", ""),
        ("", "10:00:02:00", "00:00:03;00"),
        ("DROP", "", ""),
        ("", "01:09:52;00", "00:00:06;00"),
    ]
    (track,) = otio.adapters.read_from_file(str(tmp_path / "m.edl"), rate=float(NTSC)).tracks
    assert [clip.source_range.start_time.value for clip in track] == [125_634, 1_080_060, 125_634]


def test_an_edl_of_a_camera_that_counts_at_half_its_rate_reads_back_as_labels(tmp_path):
    write_moments(tmp_path / "m.edl", [("red", match_in(CASES / "half_rate_timecode.mov", 2, 5))])
    (query,) = read_annotations(tmp_path / "m.edl", ReadOptions(label_frame_rate=50, videos=str(CASES))).queries
    assert query.spans == ((2, 5),)


@pytest.mark.parametrize(("rate", "timecode"), [(25, "01:00:00:25"), (NTSC, "01:01:00;00"), (25, "noon")])
def test_an_impossible_timecode_is_refused_and_the_advice_works(tmp_path, rate, timecode):
    with pytest.raises(UserError, match=f"a.mkv: its timecode '{timecode}'") as refusal:
        exported("m.otio", match_in(camera(tmp_path / "a.mkv", rate, timecode), 2, 5))
    arguments = str(refusal.value).partition("ffmpeg ")[2].replace("VIDEO", "a.mkv").replace("'", "").split()
    subprocess.run([program("ffmpeg"), *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert events(exported("m.edl", match_in(tmp_path / "copy.mov", 2, 5)))[0][1] == "00:00:02:00"


def test_a_timecode_is_that_of_the_first_picture_though_the_sound_begins_earlier(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", [(1 + frame / 25, plain("red")) for frame in range(9)], 25, sound=2, sound_codec="pcm_s16le"
    )
    assert events(exported("m.edl", match_in(path, 2, 5)))[0][1:3] == ["00:00:01:00", "00:00:04:00"]


def test_timelines_carry_sound_and_files_of_sound_alone(tmp_path):
    command = [program("ffmpeg"), "-f", "lavfi", "-i", "sine=r=8000:d=1", "-write_bext", "1"]
    stamp = ["-metadata", f"time_reference={3600 * 8000}"]
    subprocess.run([*command, *stamp, tmp_path / "talk.wav"], check=True, capture_output=True)
    paths = [CASES / "audio_tracks.mkv", camera(tmp_path / "mono.mov", 25, "02:00:00:00", sound=1)]
    matches = [match_in(path, 2, 5) for path in (*paths, CASES / "matroska_timecode.mkv", tmp_path / "talk.wav")]
    edl = exported("m.edl", *matches)
    assert [event[:2] for event in events(edl)] == [
        ["AA/V", "00:00:02:00"],
        ["B", "02:00:02:00"],
        ["V", "10:00:02:00"],
        ["A", "01:00:02:00"],
    ]
    for read in (timeline(*matches), otio.adapters.read_from_string(edl, "cmx_3600", rate=25)):
        starts = [[clip.range_in_parent().start_time.value for clip in track.find_clips()] for track in read.tracks]
        assert starts[:2] == [[0, 75, 150], [0, 75, 225]]


def test_handles_reach_no_further_than_the_video_and_a_marker_shows_the_moment():
    match = match_in(CASES / "matroska_timecode.mkv", 2, 6)
    assert events(exported("m.edl", match, handles=0.4))[0][1:3] == ["10:00:01:15", "10:00:06:10"]
    ((clip,), _) = timeline(match, handles=3).tracks
    assert clip.source_range == clip.available_range()
    marked = clip.markers[0].marked_range
    assert (marked.start_time.value, marked.duration.value) == (900_050, 100)
    assert ",2,6," in exported("m.csv", match, handles=3)
    for handles in (-1, float("nan"), float("inf")):
        with pytest.raises(UserError, match="handles="):
            exported("m.edl", match, handles=handles)


def test_exports_say_the_strength_the_stream_and_the_words_as_text(tmp_path):
    words = '=1+1, "می\u200cروم"\n002  AX V C 00:00:00:00'
    spoken = match_in(CASES / "audio_tracks.mkv", 2, 5, stream="speech", words=words, strength=0.1)
    seen = match_in(CASES / "audio_tracks.mkv", 5, 6)
    write_moments(tmp_path / "m.csv", [("red", spoken), ("red", seen)])
    with (tmp_path / "m.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [[row[name] for name in ("strength", "rating", "stream", "words")] for row in csv.DictReader(file)]
    assert rows == [["0.1", "weak", "speech", f"'{words}"], ["", "", "pictures", ""]]
    one_line = words.replace("\n", "\\n")
    remarks = ["STREAM: speech", "STRENGTH: weak (0.10)", f"WORDS: {one_line}"]
    write_moments(tmp_path / "m.edl", [("red", spoken), ("red", seen)])
    first, second = otio.adapters.read_from_file(str(tmp_path / "m.edl"), rate=25).tracks[0]
    assert [clip.metadata["cmx_3600"]["comments"][1:] for clip in (first, second)] == [remarks, ["STREAM: pictures"]]
    for name in ("m.csv", "m.edl"):
        queries = read_annotations(tmp_path / name, ReadOptions(label_frame_rate=25 if "edl" in name else None)).queries
        assert {(one.sentence, span) for one in queries for span in one.spans} == {("red", (2, 5)), ("red", (5, 6))}
    clip = timeline(spoken).tracks[0][0]
    assert [clip.metadata["vmrjax"][name] for name in ("strength", "stream", "words")] == [0.1, "speech", one_line]
    assert (clip.markers[0].color, clip.markers[0].comment.splitlines()) == ("RED", remarks)


def test_a_new_edl_leaves_none_of_the_earlier_one(tmp_path):
    at = {25: "matroska_timecode.mkv", 30: "whole_rate_drop_frame.mov", 50: "half_rate_timecode.mov"}

    def files_after(name, *rates):
        write_moments(tmp_path / name, [("red", match_in(CASES / at[rate], 2, 5)) for rate in rates])
        return {path.name for path in tmp_path.glob("*.edl")} - {"other.edl"}

    files_after("other.edl", 25)
    assert files_after("m.edl", 25) == {"m.edl"}
    assert files_after("m.edl", 25, 30) == {"m_25fps.edl", "m_30fps.edl"}
    assert files_after("m.edl", 30, 50) == {"m_30fps.edl", "m_50fps.edl"}
    (tmp_path / "m_50fps.edl").write_text("edited since")
    assert files_after("m.edl") == {"m.edl", "m_50fps.edl"}
    assert (tmp_path / "other.edl").exists()
