"""Labels that say that a moment is not in the video."""

import json

import pytest

HEAD = "video,start,end,sentence,absent\na,1,2,a dog,\n"


@pytest.fixture
def inspect(cli, tmp_path):
    def run(content, *flags):
        (tmp_path / "labels").write_text(content)
        return cli("inspect", f"--annotations={tmp_path / 'labels'}", *flags)

    return run


def records(**second):
    first = {"video": "a", "sentence": "a dog"} | ({"spans": [1, 2]} if "spans" in second else {"start": 1, "end": 2})
    return json.dumps([first, {"video": "b", "sentence": "a cat"} | second])


@pytest.mark.parametrize(
    "content",
    [
        *(f"{HEAD}b,{times},a cat," for times in ("absent,", "Absent , ABSENT", "not there,-", ",absent")),
        *(f"{HEAD}b,{times},a cat,{tick}" for times, tick in ((",", "x"), ("NA,NA", "TRUE"), ("0:00,0:00", "1"))),
        'video,timestamps,sentence\na,"[1, 2]",a dog\nb,[],a cat',
        "video,start,moment_length,sentence\na,1,1,a dog\nb,absent,,a cat",
        records(no_answer=True),
        records(spans=[]),
        records(spans=[[0, 0]]),
    ],
)
def test_ways_to_say_it(inspect, content):
    finished = inspect(content, "--json")
    found = json.loads(finished.out)
    assert found["rows"] == [{"video": "a", "start": 1, "end": 2, "sentence": "a dog"}]
    assert (found["absent"], found["dropped"], finished.err) == ([{"video": "b", "sentence": "a cat"}], [], "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{HEAD}b,,,a cat,", "line 3: the start is empty. If the moment is not in the video, write 'absent'"),
        (f"{HEAD}b,None,None,a cat,no", "line 3: the start is 'None'. If"),
        (f"{HEAD}b,3,,a cat,", "line 3: the end is empty"),
        (f"{HEAD}b,absent,5,a cat,", "line 3: the moment is marked as absent, but has the time '5'"),
        (f"{HEAD}b,3,5,a cat,yes", "line 3: the moment is marked as absent, but has the time '3'"),
        (f"{HEAD}b,,,a cat,maybe", "line 3: 'absent' is 'maybe', not yes or no"),
        (f"b,absent,,a cat,\n{HEAD}", "line 1: this looks like a query"),
        (records(spans=None), "record 2: the span is empty"),
        ('{"a": {"sts": [{"sentence": "x", "timestamp": [], "no_answer": false}]}}', "video a: query 1: expected"),
        ('{"a": {"sts": ["x"]}}', "video a: 'sts' must be a list of objects"),
    ],
)
def test_a_forgotten_or_contradicted_cell_is_no_label(inspect, content, cause):
    assert inspect(content).refused(cause)


def test_zeros_in_a_table_are_absent_but_not_silently(inspect):
    finished = inspect(f"{HEAD}b,0,0,a cat,\nb,absent,,a cow,\na,absent,,A dog!,")
    assert "1 row(s) start and end at 0, and so say that the moment is not in the video: line 3" in finished.err
    assert "3 are absent" in finished.out
    assert finished.out.partition("1 of those also have a moment there")[2].split()[-3:] == ["a", "A", "dog!"]


def test_absent_rows_alone_are_valid(inspect):
    finished = inspect("video,start,end,sentence,duration\n" + "".join(f"v{n},absent,,a cat,60\n" for n in range(12)))
    assert (finished.status, finished.err) == (0, "")
    assert "12 are absent" in finished.out
