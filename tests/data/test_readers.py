import functools
import json

import pytest
from tiny import write_charades_sta

from vmrjax import UserError
from vmrjax.data.annotations.benchmarks import read_benchmark
from vmrjax.data.annotations.queries import clip_queries
from vmrjax.ops.queries import Query

cached_benchmark = functools.lru_cache(maxsize=1)(read_benchmark)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_charades_sta_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    write_charades_sta(
        tmp_path, newline.join(["AB1 0.5 7##sits in a café ## twice.", "", "007\t1 2.5## runs ", ""]), encoding
    )
    assert read_benchmark("charades_sta", str(tmp_path))["test"].queries == [
        Query("AB1", "sits in a café ## twice.", ((0.5, 7),), 30.5),
        Query("007", "runs", ((1, 2.5),), 12),
    ]


def test_every_bad_line_is_named_at_once(tmp_path):
    write_charades_sta(tmp_path, "AB1 0 7##fine\nAB1 0 7 no marks\nAB1 x 7##a\nAB1 0 nan##a\nAB1 0 7## \n")
    with pytest.raises(UserError) as error:
        read_benchmark("charades_sta", str(tmp_path))
    causes = ["expected 'VIDEO START END##", "the start 'x'", "the end 'nan'", "the sentence"]
    for line, cause in enumerate(causes, 2):
        assert f"charades_sta_train.txt, line {line}: {cause}" in str(error.value)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"video_duration": 0}, "duration 0 is not above 0"),
        ({"video_duration": None}, "duration is empty"),
        ({"timestamps": []}, "0 timestamps but 1 sentences"),
        ({"timestamps": [[1, 2, 3]]}, r"query 1: expected \[start, end\]"),
        ({"timestamps": [[True, 2]]}, "the start True is not a number"),
        ({"sentences": "a door"}, "must be lists"),
        ({"sentences": [7]}, "7 is not text"),
        ({"sentences": ["\ud83d"]}, "half of a Unicode character"),
    ],
)
def test_a_bad_json_entry_is_named(files, fields, cause):
    files.change("val", "val0", **fields)
    with pytest.raises(UserError, match=f"charades_val.json, video val0: .*{cause}"):
        read_benchmark("charades_cd", str(files.annotations))


def test_a_video_listed_twice_is_not_lost_quietly(files):
    entry = json.dumps(files.read("val")["val0"])
    files.file("val").write_text(f'{{"val0": {entry}, "val0": {entry}}}')
    with pytest.raises(UserError, match="'val0' appears twice"):
        read_benchmark("charades_cd", str(files.annotations))


def test_spans_are_clipped_and_empty_ones_dropped():
    queries = [Query("v", "s", (span,), 10) for span in [(1, 2), (8, 12), (-1, 3), (10, 12), (4, 4), (6, 5)]]
    kept, clipped, dropped = clip_queries(queries)
    assert ([query.spans[0] for query in kept], clipped, dropped) == ([(1, 2), (8, 10), (0, 3)], 2, 3)


@pytest.mark.parametrize(
    ("dataset", "split", "count", "too_long", "empty"),
    [
        ("charades_sta", "train", 12_408, 1_805, 4),
        ("charades_sta", "test", 3_720, 562, 0),
        ("charades_cd", "train", 11_071, 1_652, 0),
        ("charades_cd", "val", 859, 135, 0),
        ("charades_cd", "test_iid", 823, 151, 0),
        ("charades_cd", "test_ood", 3_375, 348, 3),
        ("activitynet", "train", 37_421, 261, 4),
        ("activitynet", "val", 17_505, 134, 0),
        ("activitynet", "test", 17_031, 111, 0),
        ("activitynet_cd", "val", 3_521, 17, 0),
        ("activitynet_cd", "test_iid", 3_443, 27, 0),
        ("activitynet_cd", "test_ood", 13_578, 55, 4),
        ("tacos", "train", 9_790, 43, 0),
        ("tacos", "val", 4_436, 0, 0),
        ("tacos", "test", 4_001, 5, 0),
        ("didemo", "test", 4_021, 0, 0),
        ("qvhighlights", "train", 7_218, 0, 0),
        ("qvhighlights", "test", 1_550, 0, 0),
    ],
)
def test_the_real_files_have_their_known_counts(reference, dataset, split, count, too_long, empty):
    queries = cached_benchmark(dataset, str(reference / "data" / dataset), tests_only=dataset == "didemo")[
        split
    ].queries
    assert len(queries) == count
    assert sum(query.spans[0][1] > query.duration for query in queries) == too_long
    assert clip_queries(queries)[2] == empty
