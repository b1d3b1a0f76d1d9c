"""The page's table of labels, as `train`, spreadsheets and other writers meet it."""

import concurrent.futures
import sys

import pytest
from processes import run

from vmrjax import UserError
from vmrjax.annotations.reader import read_annotations
from vmrjax.serving.labels import ConflictError, Label, Labels


@pytest.fixture
def labels(tmp_path):
    return Labels(tmp_path / "labels.csv")


def test_train_reads_all_but_the_wrong_ones_and_no_cell_is_a_formula(labels):
    given = [
        Label.of("-x.mp4", 1, 2.5, '=1+1, "then";\n 日本語'),
        Label.of("day 2/é.mp4", None, None, "not here"),
        Label.of("a.mp4", 0, 3, "wrong", True),
    ]
    for one in given:
        labels.change(None, one)
    assert labels.read() == given
    first, absent = read_annotations(labels.path).queries
    assert (first.video, first.spans, first.sentence) == ("./-x.mp4", ((1, 2.5),), '\'=1+1, "then"; 日本語')
    assert (absent.video, absent.is_absent) == ("day 2/é.mp4", True)


def test_a_spreadsheets_changes_and_columns_are_kept(labels):
    labels.path.write_bytes(
        "Video;Start;End;Sentence;who\r\na.mp4;1,5;0:04;one;me\r\nb.mp4;2;3;two;you\r\n".encode("utf-16")
    )
    labels.change(Label("a.mp4", 1.5, 4, "one"), Label("a.mp4", 2, 4, "one"))
    lines = ["video;start;end;sentence;who", "a.mp4;2;4;one;me", "b.mp4;2.0;3.0;two;you"]
    assert labels.path.read_text("utf-8-sig").splitlines() == lines


@pytest.mark.parametrize(
    ("text", "said"),
    [("file,from,to,text\na,1,2,b\n", "line 1.*header"), ("video,start,end,sentence\na,x,2,b\n", "line 2")],
)
def test_a_table_that_cannot_be_read_is_left_as_it_is(labels, text, said):
    labels.path.write_text(text)
    with pytest.raises(UserError, match=said):
        labels.change(None, Label("a.mp4", 2, 4, "one"))
    assert labels.path.read_text() == text


@pytest.mark.parametrize("sentence", ["گربه می\u200cپرد", "a \U0001f469\u200d\U0001f4bb types", "a new \U0001fae9"])
def test_a_sentence_keeps_its_spelling(labels, sentence):
    labels.change(None, Label.of("a.mp4", 1, 2, f"\ufeff{sentence}\0"))
    assert labels.read() == [Label("a.mp4", 1, 2, sentence)]


def test_writers_lose_nothing_of_each_others(labels):
    given = [Label("a.mp4", number, number + 1, "one") for number in range(24)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda one: Labels(labels.path).change(None, one), given))
    assert sorted(labels.read()) == given
    labels.change(given[0], None)
    with pytest.raises(ConflictError):
        labels.change(given[0], given[0]._replace(end=5))


@pytest.mark.slow
def test_a_kill_during_a_save_loses_no_label(labels):
    labels.change(None, first := Label("a.mp4", 1, 2, "one"))
    code = (
        "import os, pathlib, sys; from vmrjax.serving.labels import *; os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "Labels(pathlib.Path(sys.argv[1])).change(None, Label('a.mp4', 3, 4, 'two'))"
    )
    run(sys.executable, "-c", code, labels.path, status=-9)
    labels.change(None, third := Label("a.mp4", 5, 6, "three"))
    assert labels.read() == [first, third]
