"""A table reads the same however it was saved, or is refused with the cause."""

import csv
import datetime
import io
import json

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vmrjax import UserError
from vmrjax._support import limits
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.annotations.times import Times

ROWS = [("007", 1.5, 83.5, "a dog, running"), ("clip 2.mp4", 62.0, 3725.0, "the café opens")]
PLAIN = 'video,start,end,sentence\n007,1.5,83.5,"a dog, running"\nclip 2.mp4,62,3725,the café opens\n'
SEMICOLONS = "video;start;end;sentence\n007;{};{};a dog, running\nclip 2.mp4;{};{};the café opens\n"
RECORDS = [dict(zip(("video", "start", "end", "sentence"), row, strict=True)) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "labels.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_annotations(path, ReadOptions(**options))

    return read_content


def rows(file):
    return [(query.video, *query.spans[0], query.sentence) for query in file.queries]


def workbook(formats=None, **sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
        for cell, shown_as in (formats or {}).items():
            sheet[cell].number_format = shown_as
    book.save(content)
    return content.getvalue()


SAME = {
    "plain": PLAIN,
    **{
        encoding: PLAIN.replace("\n", "\r\n").encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")
    },
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "title and empty rows": "sep=,\nLabels; March, 2024\n\n" + PLAIN.replace("\nclip", "\n,,,\n  \nclip") + ",,,\n",
    "joined files": PLAIN.replace("\nclip", "\nvideo,start,end,sentence\nclip"),
    "code fence": f"```csv\n{PLAIN}```\n",
    "decimal commas": SEMICOLONS.format("1,5", "83,500", 62, "3.725"),
    "thousands": SEMICOLONS.format("1.5", "8.35E+01", "62.0", "3,725"),
    "clock times": SEMICOLONS.format("0:01.5", "1:23.5", "01:02", "01:02:05"),
    "subtitles": SEMICOLONS.format("00:00:01,500", "00:01:23,500", "00:01:02,000", "01:02:05,000"),
    "units in cells": SEMICOLONS.format("1500 ms", "83.5s", "６２", "3725 seconds"),
    "several units": SEMICOLONS.format("0m1.5s", "1 minute 23.5 seconds", "1 min 2", "1h02m05s"),
    "parallel lists": "\n".join(
        json.dumps({"vid": v, "captions": [q], "start": [s], "end": [e]}) for v, s, e, q in ROWS
    ),
    "units in names": SEMICOLONS.format(1500, 83500, 62000, 3725000).replace("start;end", "startMs;End time (in ms)"),
    "a row of units": SEMICOLONS.format(1500, 83.5, 62000, 3725).replace("\n", "\n;[ms];s;\n", 1),
    "other names, order and extras": (
        'id\tCaption \tTo\tFrom\tVideo ID\tnotes\n1\ta dog, running\t83.5\t1.5\t007\t"odd" one\n'
        "2\tthe café opens\t3725\t62\tclip 2.mp4\n"
    ),
    "lengths": SEMICOLONS.format(1.5, 82, 62, 3663).replace("end", "moment_length"),
    "JSON records": json.dumps(RECORDS, indent=1),
    "wrapped records": json.dumps({"version": 2, "annotations": RECORDS}),
    "JSON Lines": "\n\n".join(map(json.dumps, RECORDS)),
    "Moment-DETR": "\n".join(json.dumps({"vid": v, "query": q, "relevant_windows": [[s, e]]}) for v, s, e, q in ROWS),
    "by video": json.dumps({v: {"timestamps": [[s, e]], "sentences": [q]} for v, s, e, q in ROWS}),
    "Excel": workbook(
        {"A4": "000", "B4": "mm:ss.0", "C5": "[h]:mm:ss"},
        Notes=[["Made in March"]],
        Labels=[
            ["Labels"],
            [],
            ["Video", "Start", "End", "Query"],
            [7, datetime.time(0, 0, 1, 500_000), "1:23.5", "a dog, running", None, "a note"],
            ["clip 2.mp4", 62, datetime.timedelta(seconds=3725), "the café opens"],
        ],
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows(read, name):
    assert rows(read(SAME[name])) == ROWS


HOURS = workbook({"B2": "h:mm", "C2": "h:mm"}, S=[list(RECORDS[0]), ["v", datetime.time(1, 23), datetime.time(2), "x"]])
TWO_SHEETS = workbook(A=[list(RECORDS[0]), ["a", 1, 2, "x"]], B=[list(RECORDS[0]), ["b", 1, 2, "x"]])
NUMBERED = {"video_column": "1", "start_column": "2", "end_column": "3", "sentence_column": "4"}


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        (SEMICOLONS.format("1,500", "2,250", 3, 4), {"decimal": "comma"}, (1.5, 2.25)),
        (SEMICOLONS.format("1,500", "2,250", 3, 4), {"decimal": "point"}, (1500, 2250)),
        (HOURS, {"clock": "m:s"}, (83, 120)),
        (HOURS, {"clock": "h:m"}, (4980, 7200)),
        (TWO_SHEETS, {"sheet": "B"}, (1, 2)),
        (
            workbook(A=[list(RECORDS[0]), ["a", 1, 2, "x"]], B=[["video", "start", "ende", "query"]]),
            {"sheet": "A"},
            (1, 2),
        ),
        ("video,start,end,query\nv,1:23:00,2:00:00,x\n", {"clock": "m:s"}, (83, 120)),
        ("video,start,end,query\nv,1:23:00,2:00:00,x\n", {"clock": "h:m"}, (4980, 7200)),
        ("video,start_ms,end,query\nv,1000,2000,x\n", {"time_unit": "milliseconds"}, (1, 2)),
        ("video,start,end,query,caption\nv,1,2,x,y\n", {"sentence_column": "caption"}, (1, 2)),
        ("video,start,duration,query\nv,1,2,x\n", {"length_column": "duration"}, (1, 3)),
        ("video,anfang,end,query\nv,1,2,x\n", {"start_column": "Anfang"}, (1, 2)),
        ("v,1,2,x\nw,3,4,y\n", NUMBERED, (1, 2)),
        ("video,start_frame,end_frame,query\nv,25,50,x\n", {"label_frame_rate": 25}, (1, 2)),
    ],
    ids=range(14),
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, options, first):
    with pytest.raises(UserError, match=f"labels.dat.*--config.data.{next(iter(options))}="):
        read(content)
    assert read(content, **options).queries[0].spans == (first,)


def test_a_table_of_one_video_is_named_by_its_file(tmp_path):
    def videos(name, content, **options):
        (tmp_path / name).write_text(content)
        return [(one.video, one.sentence) for one in read_annotations(tmp_path / name, ReadOptions(**options)).queries]

    assert videos("shed.csv", "start,end,query,notes\n1,2,x,blurred") == [("shed", "x")]
    assert videos("a.mp4.csv", "start,end,name,mood\n1,2,x,calm") == [("a.mp4", "x")]
    assert videos("a.mp4.csv", "start,end,name,query\n1,2,b,x") == [("b", "x")]
    assert videos("shed.csv", "start,end,query,mood\n1,2,x,calm", video_column="none") == [("shed", "x")]
    for name, content in (("shed.csv", "Datei,start,end,query\na,1,2,x"), ("test.csv", "start,end,query\n1,2,x")):
        with pytest.raises(UserError, match=r"no column for the video.*video_column=none"):
            videos(name, content)
    with pytest.raises(UserError, match="names of video files"):
        videos("shed.csv", "name,start,end\na.mp4,1,2")
    with pytest.raises(UserError, match="could each be the sentence"):
        videos("shed.csv", "Marker Name,Description,In,Out\nx,y,1,2")


def test_parallel_lists_of_two_lengths(read):
    with pytest.raises(UserError, match=r"entry 'a': 'queries' lists 1 sentence"):
        read(json.dumps({"a": {"queries": ["x"], "spans": [[1, 2], [3, 4]]}}))


def test_every_malformed_row_is_named_by_its_line(read):
    lines = [
        'v,1,2,"two\nlines"',
        "v,soon,2,x",
        "v,1,2",
        ",1,2,x",
        "v,1,5,2,5,x",
        "v,1:75,2,x",
        "1.23E+11,1,2,x",
        "v,1,1e9,x",
    ]
    with pytest.raises(UserError) as error:
        read("\n".join(["video,start,end,sentence", *lines]))
    causes = [
        "the start 'soon'",
        "the sentence is empty",
        "the video id is empty",
        "6 cells",
        "the start '1:75'",
        "the video id 1.23E+11 has lost digits",
        "the end '1e9' is over the limit",
    ]
    for line, cause in enumerate(causes, 4):
        assert f"labels.dat, line {line}: {cause}" in str(error.value)


def test_an_open_quote_swallows_no_rows(read):
    with pytest.raises(UserError, match="line 2: a quote is not closed"):
        read('video,start,end,sentence\nv,1,2,"a dog\nv,3,4,a cat\n')


def test_a_header_that_was_sorted_among_the_rows_loses_none(read):
    with pytest.raises(UserError, match="line 1: this looks like a query, but the header comes later, in line 2"):
        read("a,1,2,x\nvideo,start,end,sentence\nz,3,4,y\n")


def test_durations(read):
    def durations(*lines):
        return [query.duration for query in read("\n".join(["video,start,end,sentence,duration", *lines])).queries]

    assert durations("a,1,2,x,0:30", "a,3,4,y,", "b,1,2,z,") == [30, 30, None]
    # These are the moments' own lengths.
    assert durations("a,5,7,x,2", "b,3,9.5,y,6.5") == [None, None]
    with pytest.raises(UserError, match=r"(?s)line 3: a lasts 90 s here, but 30 s in line 2.*duration_column=none"):
        durations("a,1,2,x,30", "a,3,4,y,90")


def test_sheets_named_after_splits(read):
    content = workbook(Train=[list(RECORDS[0]), [12, 1, 2, "x"]], test=[list(RECORDS[0]), [13.0, 1, 2, "x"]])
    assert [(query.video, query.split) for query in read(content).queries] == [("12", "train"), ("13", "test")]


def test_limits(read, monkeypatch):
    with pytest.raises(UserError, match="line 2: the sentence is over the limit"):
        read(f"video,start,end,sentence\nv,1,2,{'x' * 10_001}")
    with pytest.raises(UserError, match="nested beyond the limit"):
        read("[" * 33 + "]" * 33)
    assert rows(read(json.dumps([RECORDS[0] | {"sentence": '\\"' + "[" * 99}])))[0][3].endswith("[[")
    monkeypatch.setattr(limits, "TEXT_FILE_BYTES", 6000)
    for content in (PLAIN * 100, workbook(S=[["x" * 9000]])):
        with pytest.raises(UserError, match="over the limit"):
            read(content)


def test_inspect_shows_how_a_file_was_read(cli, files, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("clip;from;to;text;length\ntrain0;1;9999;\x1b[31mred;500\ntrain1;4;4;empty;20\nabsent;1;2;x;\n")
    flags = [f"--annotations={table}", f"--features={files.features}", "--config.data.seconds_per_row=1"]
    found = json.loads(cli("inspect", *flags, "--json").out)
    assert found["rows"][1] == {"video": "train1", "start": 4, "end": 4, "sentence": "empty"}
    assert (found["clipped"], found["dropped"]) == (found["rows"][:1], found["rows"][1:2])
    assert found["features"]["missing"] == found["without_duration"] == ["absent"]
    assert found["features"]["disagreeing"][0].startswith("train0 (")
    printed = cli("inspect", *flags).out
    assert all(phrase in printed for phrase in ("semicolons", "from 'clip'", "will be clipped", "No features", "\\x1b"))
    assert "\x1b" not in printed


SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
TEXT = st.text("ab1 ,;\t|\"'\né猫", min_size=1, max_size=12).map(lambda text: f"x{text}y")
MILLISECONDS = st.integers(0, 10**8)


@SEEDED
@given(
    st.lists(st.tuples(TEXT, MILLISECONDS, MILLISECONDS, TEXT), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.permutations(range(4)),
)
def test_whatever_csv_writes_reads_back(read, written, separator, order):
    expected = [(video, start / 1000, end / 1000, sentence) for video, start, end, sentence in written]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [row[index] for index in order] for row in [list(RECORDS[0]), *expected]
    )
    assert rows(read(text.getvalue())) == expected


@SEEDED
@given(MILLISECONDS, st.sampled_from(".,"))
def test_any_clock_time_reads_back(total, mark):
    clock = f"{total // 3_600_000}:{total // 60_000 % 60:02}:{total // 1000 % 60:02}{mark}{total % 1000:03}"
    assert Times().seconds(clock, "start") == total / 1000


@settings(SEEDED, max_examples=300)
@given(st.sampled_from(list(SAME)), st.integers(0, 10_000), st.integers(0, 8), st.binary(max_size=4))
def test_a_damaged_file_gives_rows_or_the_clear_error(read, name, position, removed, inserted):
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    position %= len(content)
    try:
        found = read(content[:position] + inserted + content[position + removed :]).queries
    except UserError as error:
        found = "labels.dat" in str(error)
    assert found
