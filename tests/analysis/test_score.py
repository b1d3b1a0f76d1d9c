import json
import random

import pytest
from tiny import ROOT, read_lines

import vmrjax

CBP = ("charades_sta/charades_sta_test.txt", "cbp_charades_sta_test.jsonl")
SHUFFLING = ("charades_cd/charades_test_ood.json", "shuffling_charades_cd_test_ood.jsonl")
LIGHTHOUSE = ("other_layouts/charades_test_release.jsonl", CBP[1])
NAMES = [
    "n",
    *(f"{kind},IoU={iou}" for kind in ("R@1", "dR@1") for iou in (0.5, 0.7)),
    "mIoU",
    "R@5,IoU=0.5",
    "R@5,IoU=0.7",
]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("pair", "labels", "expected"),
    [
        (CBP, "as_written", [3720, 36.21, 17.98, 32.33, 16.88, 35.70, 70.51, 50.27]),
        (CBP, "clipped", [3720, 36.64, 18.55, 32.77, 17.41, 36.02, 71.40, 51.99]),
        (LIGHTHOUSE, "clipped", [3720, 36.64, 18.55, 32.77, 17.41, 36.02, 71.40, 51.99]),
        (SHUFFLING, "as_written", [3375, 46.84, 27.47, 42.36, 25.95, 44.28]),
        (SHUFFLING, "clipped", [3372, 46.59, 26.72, 42.06, 25.19, 43.92]),
    ],
)
def test_released_predictions(reference, cli, pair, labels, expected):
    data = reference / "data"
    flags = [f"--annotations={data / pair[0]}", f"--predictions={data / 'predictions' / pair[1]}", f"--labels={labels}"]
    found = json.loads(cli("score", *flags, "--json").out)
    assert [round(found[name], 2) for name in NAMES[: len(expected)]] == expected


def test_qvhighlights_in_any_order(reference, tmp_path):
    folder = reference / "data" / "predictions"
    records, expected = (
        read_lines(folder / "qvhighlights_val.jsonl"),
        json.loads((folder / "qvhighlights_val_expected.json").read_text()),
    )
    random.Random(0).shuffle(records)
    found = vmrjax.score(
        reference / "data/qvhighlights/highlight_val_release.jsonl", write_lines(tmp_path / "p", records)
    )
    wanted = dict(expected["brief"])
    assert sum(name.startswith("HL-min-") for name in wanted) == 6
    for bucket in ("full", "short", "middle", "long"):
        for kind in ("R1", "mAP"):
            figures = expected[bucket][f"MR-{kind}"]
            wanted |= {f"MR-{bucket}-{kind}@{iou}": value for iou, value in figures.items() if iou != "average"}
    assert {name: round(found[name], 2) for name in wanted} == wanted


def test_didemo_officially_and_as_dcm_scored_it(reference, tmp_path, cli):
    labels = reference / "data" / "didemo" / "test_data.json"
    records = [
        {"video": row["video"], "sentence": row["description"], "moments": [[0, 5, 1]]}
        for row in json.loads(labels.read_text())
    ]
    found = vmrjax.score(labels, write_lines(tmp_path / "p", records))
    figures = [
        round(found[label + name], 2) for label in ("", "DCM ") for name in ("R@1,IoU=0.7", "R@1,IoU=1.0", "mIoU")
    ]
    assert figures == [21.89, 19.40, 25.42, 23.28, 19.40, 31.92]
    assert round(found["Rank@1"], 2) == 19.40
    assert "'DCM' marks" in cli("score", f"--annotations={labels}", f"--predictions={tmp_path / 'p'}").out


@pytest.fixture
def score(cli, tmp_path):
    """Four queries without durations. The first is empty, and has the same sentence as the next two."""
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "video,start,end,sentence,qid,split\na,3,3,A dog.,1,test\na,0,4,A dog.,2,test\n"
        "a,6,8,a dog,3,test\nb,0,2,cat,4,val\n"
    )

    def run(records, *flags):
        return cli(
            "score", f"--annotations={labels}", f"--predictions={write_lines(tmp_path / 'p.jsonl', records)}", *flags
        )

    return run


def answer(video, sentence, *span):
    return {"video": video, "sentence": sentence, "moments": [list(span)]}


RIGHT = [answer("v_b.mp4", "Cat!", 0, 2), answer("a", "a  dog", 0, 4), answer("a", "a dog", 6, 8)]


@pytest.mark.parametrize(
    "records",
    [
        RIGHT,
        [answer("a", "a dog", 9, 10), *RIGHT],
        [
            {"qid": qid, "pred_relevant_windows": [[*span, 0.5]]}
            for qid, span in ((3, (6, 8)), (4, (0, 2)), (2, (0, 4)))
        ],
        [RIGHT[2] | {"qid": 3}, RIGHT[1] | {"qid": 2}, RIGHT[0]],
    ],
    ids=["without the empty query", "with it", "by id alone", "repeats by id"],
)
def test_pairing(score, records):
    found = json.loads(score(records, "--json").out)
    assert (found["n"], found["mIoU"], found["dropped"]) == (3, 100, 1)
    assert "dR@1,IoU=0.5" not in found


def test_a_query_without_a_prediction_is_an_error_or_a_miss(score):
    assert score(RIGHT[1:]).refused("no prediction for 1 of the 3", "b: 'cat'", "--missing=miss")
    found = json.loads(score(RIGHT[1:], "--missing=miss", "--json").out)
    assert (found["n"], found["missing"], found["R@1,IoU=0.5"]) == (3, 1, pytest.approx(200 / 3))
    assert json.loads(score(RIGHT[1:], "--split=test", "--json").out)["n"] == 2
    assert "1 prediction(s) answer no query" in score([*RIGHT, answer("c", "bird", 0, 1)]).err


def test_training_queries_are_not_mixed_into_a_figure(score, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(labels.read_text().replace("val", "train"))
    assert score(RIGHT).refused("--split=test", "--split=all")
    assert [json.loads(score(RIGHT, f"--split={name}", "--json").out)["n"] for name in ("test", "all")] == [2, 3]


def test_missing_saliency_is_an_error_or_zeros(cli, tmp_path):
    graded = {"duration": 4, "relevant_windows": [[0, 2]], "relevant_clip_ids": [0], "saliency_scores": [[4, 4, 4]]}
    labels = write_lines(tmp_path / "a", [{"vid": video, "query": "x"} | graded for video in "ab"])
    answers = [answer("a", "x", 0, 2, 1) | {"pred_saliency_scores": [1, 0]}, answer("b", "x", 0, 2, 1)]
    files = [f"--annotations={labels}", f"--predictions={write_lines(tmp_path / 'p', answers)}"]
    assert cli("score", *files).refused("1 prediction(s) have no 'pred_saliency_scores'", "--missing=miss")
    assert json.loads(cli("score", *files, "--missing=miss", "--json").out)["HL-min-Fair-mAP"] == 75


def test_conventions_are_options_and_are_printed(score, tmp_path):
    (tmp_path / "iid.json").write_text(score(RIGHT, "--json").out)
    halves = [answer("b", "cat", 0, 1), *RIGHT[1:]]
    assert "a tie is a miss" in score(halves).out
    printed = score(halves, "--ties=hit", "--thresholds=0.5,0.95", "--ranks=1,3", f"--iid={tmp_path / 'iid.json'}").out
    lines = [line.split() for line in printed.splitlines()]
    assert "at or above" in printed
    assert ["R@3", "100.00", "66.67"] in lines
    assert ["drop", "mIoU", "16.67"] in lines
    assert score(halves, "--labels=raw").refused("clipped or as_written")


def test_malformed_predictions_are_named_by_line(score):
    records = [
        RIGHT[0],
        answer("a", "x", 1),
        answer("a", "x", 0, float("nan")),
        {"video": "a"},
        answer("a", "x", 0, 1, "high"),
    ]
    assert score(records).refused(
        "line 2: expected [start, end, score]", "line 3: the end nan", "line 4", "line 5: the score"
    )


UNTRUTH = ROOT / "tests" / "cases" / "untruth.jsonl"


def never_rejecting():
    """Right answers to the five present queries, and the same answers to the two absent ones."""
    labels = read_lines(UNTRUTH)
    windows = [label["relevant_windows"] for label in labels[:5] + labels[:2]]
    return [
        {name: label[name] for name in ("qid", "vid", "query")} | {"moments": moments}
        for label, moments in zip(labels, windows, strict=True)
    ]


@pytest.mark.parametrize("labels", ["clipped", "as_written"])
@pytest.mark.parametrize("name", ["untruth.jsonl", "charades_rf.json"])
def test_absent_queries_count_against_a_system_that_never_rejects(tmp_path, name, labels):
    predictions = write_lines(tmp_path / "p", never_rejecting())
    found = vmrjax.score(UNTRUTH.with_name(name), predictions, {"evaluation.labels": labels})
    assert [found[name] for name in ("n", "n_absent", "dropped", "R@1,IoU=0.5", "absent rejected")] == [5, 2, 0, 100, 0]
    assert found["R@1 with rejection,IoU=0.5"] == pytest.approx(500 / 7)


def test_rejecting_from_the_command_line(cli, tmp_path):
    def run(records, *flags):
        return cli("score", f"--annotations={UNTRUTH}", f"--predictions={write_lines(tmp_path / 'p', records)}", *flags)

    records = [
        one | {"presence": p} for one, p in zip(never_rejecting(), (0.9, 0.8, 0.7, 0.6, 0.4, 0.45, 1), strict=True)
    ]
    records[-1]["moments"] = []
    # The two absent queries repeat ids, so here their videos must tell them apart.
    printed = " ".join(run([one | {"query": None} for one in reversed(records)]).out.split())
    assert "5 present and 2 absent queries" in printed
    assert "R@1 with rejection 85.71" in printed
    assert "absent rejected 100.00 present kept 80.00 absent rejected at 95% kept 50.00" in printed
    assert run(records[:5]).refused("no prediction for 2 of the 7", '"moments": [] rejects it')
    assert json.loads(run(records[:5], "--missing=miss", "--json").out)["absent rejected"] == 0
    assert run([records[0] | {"presence": 90}]).refused("the presence 90 is not a probability")
    zeros = json.loads(run([*records[:6], records[6] | {"moments": [[0, 0]], "presence": None}], "--json").out)
    assert zeros["absent rejected"] == 100
    assert "1 prediction(s) have moments but no presence" in run([records[0] | {"presence": None}, *records[1:]]).err


def test_a_file_of_absent_queries_alone(reference, cli, tmp_path):
    labels = reference / "data" / "charades_absent" / "charades_id_neg_test.jsonl"
    records = [
        {"video": label["vid"], "sentence": label["query"], "moments": [[1, 2]] if index % 4 else []}
        for index, label in enumerate(read_lines(labels))
    ]
    finished = cli("score", f"--annotations={labels}", f"--predictions={write_lines(tmp_path / 'p', records)}")
    assert "0 present and 3,720 absent" in finished.out
    assert ("absent rejected  25.00" in finished.out, "R@1" in finished.out, finished.err) == (True, False, "")
