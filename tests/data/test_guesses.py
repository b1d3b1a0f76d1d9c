"""What a file leaves unsaid: its units, its columns' meanings, its encoding and its merged cells."""

import datetime
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pytest
from test_tables import PLAIN, ROWS, read, rows, workbook  # noqa: F401

from vmrjax import UserError
from vmrjax._support import limits
from vmrjax._support.errors import MachineError
from vmrjax._support.text_files import decode
from vmrjax.analysis.scoring.predictions import read_predictions
from vmrjax.analysis.seen_videos import read_seen
from vmrjax.analysis.sweeps.file import read_sweep

# ruff: noqa: F811
HEADER = ["video", "start", "end", "sentence"]
NTSC = 30_000 / 1001


def timed(names, *cells):
    return f"video\tsentence\t{names.replace(',', chr(9))}\nv\tx\t" + "\t".join(map(str, cells))


@pytest.mark.parametrize(
    ("content", "options", "span"),
    [
        (timed("start_ms,end_ms", 2, 9), {"time_unit": "seconds"}, (2, 9)),
        (timed("start_frame,end_frame", 2, 9), {"time_unit": "seconds"}, (2, 9)),
        (timed("start (h),end (hours)", 0.5, 1), {}, (1800, 3600)),
        (timed("start (hh:mm),end (hh:mm)", "0:30", "1:00"), {}, (1800, 3600)),
        (timed("start (hh:mm),end (hh:mm)", "0:30", "1:00"), {"clock": "m:s"}, (30, 60)),
        (timed("t_min,t_max", 2, 9), {"start_column": "t_min", "end_column": "t_max"}, (2, 9)),
        (timed("frame_start,endFrameIdx", 50, 75), {"label_frame_rate": 25}, (2, 3)),
        (timed("start,end", 50, 75), {"label_frame_rate": 25}, (2, 3)),
        (timed("start,end", 12.5, 75), {"label_frame_rate": 25, "time_unit": "frames"}, (0.5, 3)),
        (timed("start_frame,stop_frame,from,to", 50, 75, 1, 4), {}, (1, 4)),
        (timed("start_frame,end_frame,timestamps", 50, 75, [1, 4]), {}, (1, 4)),
        (timed("start,end", "00:01:00:00", "00:10:00:00"), {"label_frame_rate": 29.97}, (60.06, 600.6)),
        (timed("start,end", "00:00:59;29", "00:01:00;02"), {"label_frame_rate": 29.97}, (1799 / NTSC, 1800 / NTSC)),
        (timed("start,end", "00;10;00;00", "01:00:00;00"), {"label_frame_rate": 29.97}, (599.9994, 3599.9964)),
        (timed("start,end", "00:01:00;04", "01:00:00;00"), {"label_frame_rate": 59.94}, (60.06, 3599.9964)),
        (timed("start,offset,lasts", 2, 30, 7), {"length_column": "lasts"}, (2, 9)),
        ("v 2000 9000##x", {"time_unit": "milliseconds"}, (2, 9)),
        ('{"v": {"timestamps": [[50, 75]], "sentences": ["x"]}}', {"label_frame_rate": 25}, (2, 3)),
    ],
    ids=range(18),
)
def test_units(read, content, options, span):
    assert read(content, **options).queries[0].spans[0] == pytest.approx(span, abs=1e-9)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (timed("Start (%),End (%)", 10, 20), {}, "not in seconds"),
        (timed("a_norm,b_norm", 0.1, 0.2), {"start_column": "a_norm", "end_column": "b_norm"}, "not in seconds"),
        (timed("start (mm.ss),end (mm.ss)", 1.23, 1.31), {}, "not in seconds"),
        (timed("start (mm:ss:ff),end (mm:ss:ff)", "1:23:10", "1:24:00"), {"label_frame_rate": 25}, "not in seconds"),
        (workbook({"B2": "0%"}, S=[HEADER, ["v", 0.25, 1, "x"]]), {}, "'25%' is not a number"),
        (timed("start,end", 2.5, 9), {"label_frame_rate": 25}, "no whole frame.*time_unit=seconds"),
        (timed("start,end", "0:00:01:27", "0:00:02:00"), {"label_frame_rate": 25}, "too many frames"),
        (timed("start,end", "0:00:01;07", "0:00:02;00"), {"label_frame_rate": 25}, "29.97 or 59.94"),
        (timed("start,end", "0:01:00;01", "0:02:02;00"), {"label_frame_rate": 29.97}, "leave out"),
    ],
    ids=range(9),
)
def test_times_that_cannot_be_seconds(read, content, options, cause):
    with pytest.raises(UserError, match=cause):
        read(content, **options)


def test_the_units_of_durations(read):
    def duration(content, **options):
        return read(content, **options).queries[0].duration

    assert duration(timed("start,end,duration_s", 2000, 9000, 30), time_unit="milliseconds") == 30
    assert duration(timed("start_ms,end_ms,duration_ms", 2, 9, 30), time_unit="seconds") == 30
    assert duration(timed("start,end,duration", 50, 75, 30), label_frame_rate=25) == 30
    assert duration(timed("start,end,duration", 2, 9, "NA")) is None
    # This is the moment's own length, in frames.
    assert duration(timed("start_frame,end_frame,duration", 50, 75, 25), label_frame_rate=25) is None


def typed(start, end, start_format):
    cells = [datetime.timedelta(hours=hours, minutes=minutes) for hours, minutes in (start, end)]
    return workbook({"B2": start_format, "C2": "[h]:mm:ss"}, S=[HEADER, ["v", *cells, "x"]])


@pytest.mark.parametrize(
    ("content", "span"),
    [
        (typed((23, 10), (25, 30), "h:mm"), (1390, 1530)),
        (typed((24, 10), (25, 30), "[h]:mm:ss"), (1450, 1530)),
        (typed((23, 10), (25, 30), "hh:mm:ss"), (1390, 1530)),
        (timed("start,end", "23:10", "25:30:00"), (1390, 1530)),
        (timed("start,end", "59:30:00", "1:02:00") + "\nv\ty\t0:05\t0:09", (3570, 3720)),
    ],
    ids=["Excel", "Excel, both late", "LibreOffice", "saved as text", "beside a real hour"],
)
def test_minutes_that_a_spreadsheet_took_for_hours(read, content, span):
    with pytest.raises(UserError, match=r"--config\.data\.clock=m:s"):
        read(content)
    assert read(content, clock="m:s").queries[0].spans == (span,)


def test_a_recording_that_really_lasts_days(read):
    assert read(timed("start,end", "25:30:00", "25:30:17")).queries[0].spans == ((91_800, 91_817),)


@pytest.mark.parametrize(
    ("lines", "role", "right", "cause"),
    [
        (["id,source,start,end,query", "q,a.mp4,1,2,x", "r,a.mp4,3,4,y"], "video", "source", "video files"),
        (["name,source,start,end,query", "Ann,a.mp4,1,2,x", "Ann,b.mp4,3,4,y"], "video", "source", "video files"),
        (["id,clip_uid,start,end,query", "q,a,1,2,x", "r,a,3,4,y"], "video", "clip_uid", "could be that too"),
        (["id,start,end,query", "1,1,2,x", "2,3,4,y"], "video", "id", "number the rows"),
        (["video,start,end,text,step", "a,1,2,day one,x", "a,3,4,day one,y"], "sentence", "step", "is the same"),
        (["video,start,end,label,step", "a,1,2,7,x", "a,3,4,8,y"], "sentence", "step", "no words"),
        (["video,start,offset,until,query", "a,5,2,7,x"], "end", "until", "end before they start"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("as_json", [False, True])
def test_a_weak_guess_that_the_values_speak_against(read, lines, role, right, cause, as_json):
    header, *body = (line.split(",") for line in lines)
    content = json.dumps([dict(zip(header, row, strict=True)) for row in body]) if as_json else "\n".join(lines)
    with pytest.raises(UserError, match=f"{cause}.*--config.data.{role}_column=NAME.*'{header[-1]}'"):
        read(content)
    assert read(content, **{f"{role}_column": right}).columns[role] == right


def test_a_weak_guess_that_the_values_bear_out(read):
    lines = "id,video_url,from,to,text,annotator\nabc,x/abc.mp4,1,2,a dog,Ann\nabc,x/abc.mp4,3,4,a dog,Bo"
    assert rows(read(lines)) == [("abc", 1, 2, "a dog"), ("abc", 3, 4, "a dog")]


def test_an_error_lists_every_column(read):
    names = [f"a column whose name is quite long and has the number {number}" for number in range(40)]
    with pytest.raises(UserError) as error:
        read("Title\n" + "\t".join(names))
    assert all(repr(name) in str(error.value) for name in names)


def test_cells_that_are_no_plain_text(read):
    def first(video, sentence):
        return rows(read(json.dumps([dict(zip(HEADER, (video, 1, 2, sentence), strict=True))])))[0][::3]

    assert first(["a.mp4"], "['a dog']") == first('["a.mp4"]', '{"Activity": "a dog"}') == ("a.mp4", "a dog")
    assert first("[2020] a.mp4", "[music]") == ("[2020] a.mp4", "[music]")
    for video, sentence in (('["a.mp4", "b.mp4"]', "x"), ("a", '{"a": "b", "c": "d"}'), ("#N/A", "x"), ("a", "#NAME?")):
        with pytest.raises(UserError, match=r"exactly one text|spreadsheet's error"):
            first(video, sentence)


def test_a_markdown_table(read):
    assert rows(read("| video | start | end | sentence |\n|---|--:|--:|---|\n| a | 1 | 2 | x |")) == [("a", 1, 2, "x")]


def test_merged_cells(read):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (["Video"], HEADER, ["a", 1, 2, "x"], [None, 3, 4, "y"], [], [None, 5, 6], ["b", 7, 8, "z"]):
        book.active.append(row)
    for merged in ("A1:D1", "A3:A6", "D4:D6"):
        book.active.merge_cells(merged)
    book.save(content)
    assert rows(read(content.getvalue())) == [("a", 1, 2, "x"), ("a", 3, 4, "y"), ("a", 5, 6, "y"), ("b", 7, 8, "z")]


def with_stored_value(content, value):
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            xml = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            new.writestr(name, xml.replace(b"<v></v>", b"<v>%d</v>" % value))
    return changed.getvalue()


def test_formulas(read):
    content = workbook(S=[HEADER, ["a", 1, "=B2+5", "x"]])
    # XlsxWriter stores 0 in place of a value.
    for uncalculated in (content, with_stored_value(content, 0)):
        with pytest.raises(UserError, match=r"(?s)row 2: the end is a formula with no stored value.*recalculate"):
            read(uncalculated)
    assert rows(read(with_stored_value(content, 6))) == [("a", 1, 6, "x")]
    unused = workbook(S=[[*HEADER, "check"], ["a", 1, 6, "x", "=C2-B2"], [None, None, None, None, "=C3-B3"]])
    assert rows(read(unused)) == [("a", 1, 6, "x")]


@pytest.mark.parametrize(("fault", "raised"), [(MemoryError, MemoryError), (ImportError, MachineError)])
def test_a_fault_of_the_machine_is_not_called_damage(read, monkeypatch, fault, raised):
    def fail(*arguments, **options):
        raise fault

    monkeypatch.setattr(openpyxl, "load_workbook", fail)
    with pytest.raises(raised):
        read(workbook(S=[HEADER]))


def test_the_limit_on_cells_counts_every_cell(read, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_CELLS", 12)
    assert rows(read("video,start,end,sentence\n" + "a,1,2,x\n" * 2)) == [("a", 1, 2, "x")] * 2
    sheet = [HEADER, ["a", 1, 2, "x"]]
    for content in ("video,start,end,sentence\n" + "a,1,2,x\n" * 3, workbook(train=sheet, test=sheet)):
        with pytest.raises(UserError, match="over the limit of 12 cells"):
            read(content)


@pytest.mark.parametrize(
    "content",
    [b"video,start,end,sentence\r\n" + b"a,1,2,x\r\n" * 900_000, b'{"a": [1]}\n' * 900_000 + b"[" * 33],
    ids=["cells", "nesting"],
)
def test_a_refusal_takes_little_more_memory_than_the_file(read, monkeypatch, content):
    monkeypatch.setattr(limits, "TABLE_CELLS", 3_500_000)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="the limit"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 5 * len(content)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("sentence", "encoding"),
    [
        ("собака бежит", "cp1251"),
        ("犬が公園を走っている", "cp932"),
        ("一只狗在公园里跑", "gb18030"),
        ("it’s", "cp1252"),
        ("left — right at 20° for £5", "cp1252"),
        ("mężczyzna otwiera drzwi", "cp1250"),
        ("ο άνδρας ανοίγει την πόρτα", "cp1253"),
        ("adam kapıyı açıyor", "cp1254"),
        ("האיש פותח את הדלת", "cp1255"),
        ("الرجل يفتح الباب", "cp1256"),
        ("vīrietis atver durvis", "cp1257"),
        ("ผู้ชายเปิดประตู", "cp874"),
        ("남자가 문을 연다", "cp949"),
        ("一隻狗在公園裡跑", "cp950"),
        ("ein Mann öffnet die Tür", "mac_roman"),
    ],
)
def test_encodings_are_told_apart_and_shown(read, caplog, sentence, encoding):
    assert rows(read(f"video,start,end,sentence\na,1,2,{sentence}\n".encode(encoding))) == [("a", 1, 2, sentence)]
    assert sentence in caplog.text


@pytest.mark.parametrize(
    ("sentence", "encoding"),
    [("il va à la gare", "cp1252"), ("łódź", "cp1250"), ("да", "cp1251"), ("犬", "cp932"), ("開門", "big5")],
)
def test_too_few_letters_to_tell_the_encoding(read, sentence, encoding):
    content = f"video,start,end,sentence\na,1,2,{sentence}\n".encode(encoding)
    with pytest.raises(UserError, match=r"line 2: .*--config\.data\.encoding="):
        read(content)
    assert rows(read(content, encoding=encoding)) == [("a", 1, 2, sentence)]


def test_a_caller_may_refuse_every_guess(tmp_path):
    with pytest.raises(UserError, match="cannot be told for sure"):
        decode(PLAIN.encode("cp1252"), tmp_path, may_guess=False)
    for encoding, named in (("cp1252", "cp1252"), ("utf-8", ""), ("utf-16", "")):
        assert decode(PLAIN.encode(encoding), tmp_path, named, may_guess=False) == PLAIN


def test_a_named_encoding_wins_unless_the_file_is_unicode(read):
    assert rows(read(PLAIN.replace("café", "łódź").encode("cp1250"), encoding="cp1250"))[1][3] == "the łódź opens"
    for encoding in ("utf-8", "utf-8-sig"):
        assert rows(read(PLAIN.encode(encoding), encoding="cp1250")) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_file(read, encoding):
    content = "video,start,end,sentence\n" + f"a,1,2,{'x' * 9000}\n" * 40 + "a,1,2,the café opens\n"
    assert rows(read(content.encode(encoding)))[-1][3] == "the café opens"


def test_predictions_as_other_programs_write_them(tmp_path):
    (tmp_path / "p").write_text('```json\n [{"qid": 7.0, "moments": [["1.5", 2, "0.5"]]}]\n```\n')
    assert read_predictions(tmp_path / "p") == [(None, None, "7", [[1.5, 2, 0.5]], None, None)]


@pytest.mark.parametrize(("text", "cause"), [('[{"a": 1},\n]', "no comma may follow"), ("// x\n{}", "no comments")])
def test_what_is_wrong_with_typed_json_is_named(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("seen.txt", "a1.mp4\nb\xa02.mp4\n".encode()),
        ("seen.tsv", b"scene\tVideo ID\nb\ta1\nhall\tb 2\n"),
        ("seen.csv", b"label,youtube_id,time_start\nb,a1,0\nhall,b 2,5\n"),
        ("seen.json", b'["a1", "b 2.mp4"]'),
        ("seen.xlsx", workbook(S=[["scene", "video"], ["b", "a1"], ["hall", "b 2"]])),
    ],
    ids=range(5),
)
def test_lists_of_seen_videos(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_seen(tmp_path / name) == {"a1", "b 2"}


def test_a_list_of_seen_videos_with_a_header_alone(tmp_path):
    (tmp_path / "seen.csv").write_text("id,scene\n")
    with pytest.raises(UserError, match="lists no videos"):
        read_seen(tmp_path / "seen.csv")


def test_sweeps_that_were_pasted(tmp_path):
    def sweep(text):
        (tmp_path / "s.toml").write_text(text, encoding="utf-8")
        return read_sweep(tmp_path / "s.toml")

    assert sweep('```toml\ndataset = "toy"\nmodels = ["tcn"]\n```\n').rows[0].model == "tcn"
    causes = {
        'dataset =\xa0"toy"': "special spaces",
        r'note = "C:\data"': "single quotes",
        "a = " + "[" * 9999: "nested",
    }
    for text, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            sweep(text)
