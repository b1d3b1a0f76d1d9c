"""Labelling tools' files and subtitles, with what the plain cases lack."""

import csv
import io
import json

import pytest
from tiny import ROOT

from vmrjax._support.errors import UserError
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.folders import read_tables
from vmrjax.data.annotations.reader import read_annotations

CASES = ROOT / "tests" / "cases"
ELAN = (CASES / "elan.eaf").read_text()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **flags):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        file = read_annotations(tmp_path / name, ReadOptions(**flags))
        return [
            (one.video, *(round(time, 6) for time in one.spans[0]), one.sentence) for one in file.queries
        ], file.left_out

    return read


def case(name):
    return json.loads((CASES / name).read_text())


def test_label_studio_with_several_ranges_and_labels_and_all_that_is_no_label(read):
    region = {"value": {"ranges": [{"start": 1, "end": 10}, {"start": 21, "end": 30}], "timelinelabels": ["a", "b"]}}
    heard = {"value": {"start": 1.5, "end": 2.5, "labels": ["c"]}}
    annotations = [
        {"was_cancelled": False, "result": [region, heard, {"value": {"choices": ["good"]}}]},
        {"was_cancelled": True, "result": [region]},
    ]
    video = {"clip": "/data/local-files/?d=day%201/x.mp4"}
    tasks = [{"data": video, "annotations": []}, {"data": video, "annotations": annotations}]
    rows, left_out = read("a.json", [tasks[0], tasks[1] | {"predictions": [{"result": [region]}]}], label_frame_rate=10)
    spans = [(0, 1, "a"), (0, 1, "b"), (2, 3, "a"), (2, 3, "b"), (1.5, 2.5, "c")]
    assert rows == [("day 1/x.mp4", *span) for span in spans]
    assert (len(left_out), set(left_out.values())) == (4, {1})


def test_label_studios_short_export_is_in_frames_too(read):
    regions = [{"ranges": [{"start": 26, "end": 50}], "timelinelabels": ["a"]}]
    tasks = [{"video": "/data/upload/1/0a1b2c3d-x.mp4", "mine": regions, "annotator": 1, "lead_time": 2.5}]
    with pytest.raises(UserError, match="label_frame_rate"):
        read("a.json", tasks)
    assert read("a.json", tasks, label_frame_rate=25) == ([("x.mp4", 1, 2, "a")], {})


def test_label_studios_one_label_is_never_the_sentence(read):
    tasks = case("layouts/label_studio_text.json")
    label, typed = results = tasks[0]["annotations"][0]["result"]
    results.append(label | {"id": "r2"})
    found = [("kiln-1.mp4", 1.5, 4, "the kiln door is opened")]
    assert read("a.json", tasks) == (found, {"regions without a sentence": 1})
    assert [row[3] for row in read("a.json", tasks, sentence_column="labels")[0]] == ["Moment"] * 2
    with pytest.raises(UserError, match="no region has 'query'"):
        read("a.json", tasks, sentence_column="query")
    # Typed once for the whole task, and as JSON-MIN lists it.
    results[1:] = [{"id": "other", "from_name": "t", "value": {"text": typed["value"]["text"]}}]
    short = [{"video": "kiln-1.mp4", "l": [label["value"]], "t": [found[0][3]], "annotator": 1, "lead_time": 2}]
    for export in (tasks, short):
        with pytest.raises(UserError, match=r"may be 't'.*sentence_column"):
            read("a.json", export)
        assert read("a.json", export, sentence_column="t")[0] == found


def test_via_with_options_points_and_a_second_attribute(read):
    project = case("via_project.json")
    project["attribute"]["2"] = {"aname": "Who", "type": 4, "options": {"0": "a cat"}}
    project["metadata"] = {
        "a": {"vid": "2", "z": [1, 2], "av": {"1": "eats", "2": "0"}},
        "b": {"vid": "1", "z": [3], "av": {"1": "blinks"}},
        "c": {"vid": "1", "z": [3, 4], "av": {"1": "sits"}},
    }
    with pytest.raises(UserError, match=r"metadata 'a'.*sentence_column=NAME: 'Activity', 'Who'"):
        read("a.json", project)
    left_out = {"points, regions and whole files": 1, "segments without a sentence": 1}
    assert read("a.json", project, sentence_column="Who") == ([("shed_02.mp4", 1, 2, "a cat")], left_out)


def test_vias_export_of_all_metadata(read):
    lines = [
        "# Exported using VGG Image Annotator",
        '# ATTRIBUTE = {"1":{"aname":"Activity","options":{"7":"eats"}}}',
        "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata",
        '"1_a","[""x.mp4""]",0,"[1.5,4]","[]","{""1"":""7""}"',
    ]
    assert read("a.csv", "\n".join(lines)) == ([("x.mp4", 1.5, 4, "eats")], {})
    with pytest.raises(UserError, match="line 5: 2 cells"):
        read("a.csv", "\n".join([*lines, "1,2"]))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t")
def test_vias_table_after_a_spreadsheet_has_saved_it(read, separator, quoting):
    text, saved = (CASES / "via.csv").read_text(), io.StringIO()
    csv.writer(saved, delimiter=separator, quoting=quoting).writerows(csv.reader(text.splitlines()))
    assert read("a.csv", saved.getvalue()) == read("b.csv", text)


def test_boris_with_joined_videos_an_offset_and_two_subjects(read):
    project, doing = case("project.boris"), "a kettle is filled"
    events = [
        [time, who, doing, "", ""] for time, who in ((11, "x"), (12, "y"), (13, "x"), (14, "y"), (95, ""), (99, ""))
    ]
    lengths = {"length": {"a.1.mp4": 80, "b.mp4": 95}}
    day = {"type": "MEDIA", "file": {"1": ["a.1.mp4", "b.mp4"]}, "time offset": 10, "media_info": lengths}
    project["observations"] = {"day": day | {"events": events}, "live": {"type": "LIVE", "events": events}}
    rows = [("a.1.mp4", 1, 3, doing), ("a.1.mp4", 2, 4, doing), ("b.mp4", 5, 9, doing)]
    assert read("a.boris", project) == (rows, {"observations without a video": 1})
    events.pop()
    with pytest.raises(UserError, match=r"observations 'day'.*starts at 95 s and never stops"):
        read("a.boris", project)


def test_elan_with_a_dependent_tier_and_an_origin(read):
    child = (
        '<REF_ANNOTATION ANNOTATION_ID="a3" ANNOTATION_REF="a2"><ANNOTATION_VALUE>Leiter &amp; Co</ANNOTATION_VALUE>'
    )
    tier = f'</TIER><TIER TIER_ID="de"><ANNOTATION>{child}</REF_ANNOTATION></ANNOTATION></TIER>'
    text = ELAN.replace("</TIER>", tier).replace("MIME_TYPE", 'TIME_ORIGIN="1000" MIME_TYPE')
    text = text.replace("someone oils a hinge", "")
    rows, left_out = read("a.eaf", text)
    assert rows == [("shed_01.mp4", 62, 73.6, "a ladder is folded, then carried off")]
    assert left_out == {"empty annotations": 1, "annotations of the tier 'de'": 1}
    assert read("a.eaf", text, sentence_column="de")[0] == [("shed_01.mp4", 62, 73.6, "Leiter & Co")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("?>", '?><!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]>'), "DOCTYPE"),
        (lambda text: text.replace("someone", "&e;"), "undefined entity"),
        (lambda text: text.replace("someone", "<a>" * 40), "limit of 32"),
        (lambda text: text[:500], "cut short"),
        (lambda text: text.replace('"2400"', '"soon"'), "annotation a1"),
        (lambda text: '<?xml version="1.0"?><annotations/>', "only ELAN's"),
    ],
)
def test_bad_xml_is_refused_and_no_entity_is_read(read, tmp_path, change, cause):
    (tmp_path / "other.txt").write_text("a secret")
    with pytest.raises(UserError, match=cause):
        read("a.eaf", change(ELAN))


def test_webvtt_with_notes_names_settings_and_markup(read):
    text = (
        "WEBVTT - a title\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nNOTE a remark\nof two lines\n\n"
        "intro\n00:01.500 --> 00:04.000 align:start\n<v Ann>NOTE the <i>dog</i> &amp;\n2\n\n"
        "NOTE more\n\n01:00:05.000 --> 01:00:06.000\n\n7\n00:07.000 --> 00:09.000\n3 < 4\n"
    )
    rows = [("film", 1.5, 4, "NOTE the dog & 2"), ("film", 7, 9, "3 < 4")]
    assert read("film.en.vtt", text) == (rows, {"cues without text": 1})


@pytest.mark.parametrize("damage", [("--> 00:01:12", "-> 00:01:12"), ("00:01:12,600", "00:01:xx")])
def test_a_damaged_cue_is_named_and_not_passed_over(read, damage):
    with pytest.raises(UserError, match="line 6"):
        read("a.srt", (CASES / "shed_01.srt").read_text().replace(*damage))


def test_a_folder_of_subtitles_is_read_unless_it_has_a_table(tmp_path, caplog):
    for name in ("a.srt", "b.srt"):
        (tmp_path / name).write_bytes((CASES / "shed_01.srt").read_bytes())
    assert [file.queries[0].video for file in read_tables(str(tmp_path), ReadOptions())] == ["a", "b"]
    (tmp_path / "labels.csv").write_bytes((CASES / "plain_labels.csv").read_bytes())
    assert [file.name for file in read_tables(str(tmp_path), ReadOptions())] == ["labels.csv"]
    assert "not a.srt, b.srt" in caplog.text
