"""Nested JSON of layouts that we have never seen, and the flags that describe one."""

import json

import pytest

from vmrjax._support.errors import UserError
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.reader import read_annotations

OPENS, EATS = {"start": 1, "end": 4, "text": "opens"}, {"start": 5, "end": 9, "text": "eats"}
EXPECTED = [("a", "opens", ((1, 4),)), ("a", "eats", ((5, 9),)), ("b", "opens", ((1, 4),))]
BY_VIDEO = {"a": [OPENS, EATS], "b": [OPENS]}
VIDEOS = [{"video": video, "events": events} for video, events in BY_VIDEO.items()]
FLAT = [{"video": video} | event for video, events in BY_VIDEO.items() for event in events]


@pytest.fixture
def read(tmp_path):
    def read(document, **flags):
        (tmp_path / "labels.json").write_text(document if isinstance(document, str) else json.dumps(document))
        return read_annotations(tmp_path / "labels.json", ReadOptions(**flags))

    return read


def rows(file):
    return [(query.video, query.sentence, query.spans) for query in file.queries]


@pytest.mark.parametrize(
    "document",
    [
        BY_VIDEO,
        VIDEOS,
        "\n".join(map(json.dumps, VIDEOS)),
        {"version": 1, "data": BY_VIDEO},
        {"data": {"videos": VIDEOS}},
        {video: {"duration": 20, "moments": events} for video, events in BY_VIDEO.items()},
        {str(number): row for number, row in enumerate(FLAT)},
        {"videos": [{"file": "a"}, {"file": "b"}], "annotations": FLAT},
        {"info": {}, "labels": [row | {"tags": [{"name": "x"}, {"name": "y"}]} for row in FLAT], "more": [{"a": 1}]},
        # A parent's own times are not its children's.
        [video | {"start": 0, "end": 100, "description": "all of it"} for video in VIDEOS[:1]]
        + [VIDEOS[1] | {"start": 0, "end": 100}],
    ],
    ids=range(10),
)
def test_the_column_rules_find_the_queries_wherever_they_lie(read, document):
    flags = {"records": "*.events", "sentence_column": "text"} if "all of it" in str(document) else {}
    assert rows(read(document, **flags)) == EXPECTED


def test_keys_that_name_splits_are_splits(read):
    for document in ({"train": FLAT[:2], "val": FLAT[2:]}, {"train": {"a": BY_VIDEO["a"]}, "val": {"b": [OPENS]}}):
        file = read(document)
        assert (rows(file), [query.split for query in file.queries]) == (EXPECTED, ["train", "train", "val"])


@pytest.mark.parametrize(
    ("document", "path"),
    [
        ({"annotations": FLAT, "predictions": FLAT[:1]}, "annotations.*"),
        ([video | {"guesses": [EATS]} for video in VIDEOS], "*.events.*"),
    ],
)
def test_queries_in_two_places_are_refused_with_advice_that_works(read, document, path):
    with pytest.raises(UserError, match=r"--config\.data\.records=PATH") as refusal:
        read(document)
    assert f"'{path}'" in str(refusal.value)
    assert rows(read(document, records=path)) == EXPECTED
    with pytest.raises(UserError, match="leads to no record"):
        read(document, records="nowhere.*")


def test_flags_name_a_nested_field_and_a_column_of_pairs(read):
    document = [
        {
            "meta": {"clip": video},
            "q": [{"en": {"says": one["text"]}, "when": [one["start"], one["end"]]} for one in own],
        }
        for video, own in BY_VIDEO.items()
    ]
    with pytest.raises(UserError, match=r"video_column=NAME.*spans_column=NAME.*records=PATH"):
        read(document)
    assert rows(read(document, video_column="meta.clip", sentence_column="en.says", spans_column="when")) == EXPECTED


@pytest.mark.parametrize(
    "text", ["62.5-70", "62.5 – 70", "1:02.5-1:10", "62.5 to 70 s", "(62.5, 70)", "62,5-70,0", "from 62.5s to 70s"]
)
def test_a_span_may_be_text(read, text):
    assert read([{"video": "a", "text": "opens", "span": text}]).queries[0].spans == ((62.5, 70),)


def test_a_bad_record_is_named_by_its_place_and_takes_nothing_from_its_parent(read):
    document = {"videos": [{"video": "a", "start": 0, "events": [OPENS, {"end": 9, "text": "eats"}]}], "version": 1}
    with pytest.raises(UserError, match="videos 1, events 2: the start is empty"):
        read(document)


def test_a_video_without_queries_is_counted(read):
    file = read([*VIDEOS, {"video": "c", "events": []}, {"video": "d"}])
    assert (rows(file), file.left_out) == (EXPECTED, {"entries of '*' with no query": 2})
