"""Files as labelling tools and other code bases write them: each is read rightly, and no flag gets it misread."""

import json

import pytest
from tiny import ROOT

CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
EXPECTED |= {
    f"layouts/{name}": case for name, case in json.loads((CASES / "layouts/expected.json").read_text("utf-8")).items()
}
REFUSED = {"layouts/nextgqa": "NExT-GQA is not read", "layouts/vtimellm_log.txt": "VTimeLLM's log is not read"}
# Its one accent could be of any code page.
EXPECTED["layouts/cp1252.csv"]["flags"] = ["--config.data.encoding=cp1252"]
LABELS = [name for name, case in EXPECTED.items() if isinstance(case, dict) and "rows" in case]
PREDICTIONS = [name for name, case in EXPECTED.items() if isinstance(case, dict) and "figures" in case]
# Its times run on through videos whose lengths it does not give.
AMBIGUOUS = "boris_joined.tsv"


def naming(**columns):
    return [f"--config.data.{role}_column={name}" for role, name in columns.items()]


def inspect(cli, name, *flags):
    return cli("inspect", f"--annotations={CASES / name}", "--json", *flags)


def assert_right(finished, name):
    assert finished.status == 0, finished.err
    found, case = json.loads(finished.out), EXPECTED[name]
    assert found["rows"] == [pytest.approx(row, abs=case.get("tolerance_seconds", 1e-9)) for row in case["rows"]]
    assert found["absent"] == case.get("absent", [])
    if durations := case.get("durations"):
        assert (found["durations"]["least"], found["durations"]["most"]) == (*sorted(durations.values()),)


@pytest.mark.parametrize("name", LABELS)
def test_labels(cli, name):
    flags = EXPECTED[name].get("flags", [])
    if name in REFUSED:
        assert inspect(cli, name).refused(REFUSED[name])
        return
    if flags or name == AMBIGUOUS:
        assert inspect(cli, name).refused(name, *(flag.partition("=")[0] for flag in flags))
    if name != AMBIGUOUS:
        assert_right(inspect(cli, name, *flags), name)


@pytest.mark.parametrize(
    ("name", "layout", "left_out"),
    [
        ("tvr.jsonl", "TVR", {}),
        ("youcook2.json", "YouCook2", {}),
        ("ego4d_nlq.json", "Ego4D-NLQ", {"records without a sentence": 1}),
        ("mad.json", "MAD", {}),
        ("tvgbench.json", "TVGBench", {}),
        ("timechat_labels.json", "TimeChat", {}),
        ("uca.txt", "UCA", {}),
        ("charades_rf.json", "Charades-RF", {}),
        ("untruth.jsonl", "Moment of Untruth", {}),
        ("label_studio.json", "Label Studio", {}),
        ("elan.eaf", "ELAN", {}),
        ("elan_export.txt", "ELAN export, text separated by tabs", {}),
        ("via_project.json", "VIA project", {}),
        ("via.csv", "VIA table", {}),
        ("project.boris", "BORIS project", {"point events": 1}),
        ("boris.tsv", "BORIS export, text separated by tabs", {"point events": 1}),
        ("shed_01.srt", "SubRip", {}),
        ("layouts/hirest.json", "HiREST", {"records without a clip": 1}),
        ("layouts/label_studio_text.json", "Label Studio", {}),
    ],
)
def test_the_layout_and_all_that_is_left_out_are_named(cli, name, layout, left_out):
    found = json.loads(inspect(cli, name, *EXPECTED[name].get("flags", [])).out)
    assert (found["files"][0]["format"], found["files"][0]["left_out"]) == (layout, left_out)
    if name == "youcook2.json":
        assert found["splits"] == {"train": 2, "val": 3}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions(cli, name):
    files = [f"--annotations={(CASES / name).with_name('plain_labels.csv')}", f"--predictions={CASES / name}"]
    if name in REFUSED:
        assert cli("score", *files).refused(REFUSED[name])
        return
    found, figures = json.loads(cli("score", *files, "--json").out), EXPECTED[name]["figures"]
    # The figures of `layouts` are given to two decimals.
    measured = {figure: round(found[figure], 2) if "/" in name else found[figure] for figure in figures}
    assert measured == pytest.approx(figures)
    assert (found["missing"], found["unanswered"]) == (
        0,
        name in ("lmms_eval_samples.jsonl", "timechat_predictions.json"),
    )


ELAN = naming(start="Begin Time - ss.msec", end="End Time - ss.msec")
VIA = naming(video="file_list", start="temporal_segment_start", end="temporal_segment_end", sentence="metadata")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("elan_export.txt", ELAN),
        ("elan_export.txt", [*ELAN, "--config.data.time_unit=seconds"]),
        ("elan_export.txt", naming(start="Begin Time - hh:mm:ss.ms", end="End Time - hh:mm:ss.ms")),
        ("elan_export.txt", naming(start="Begin Time - ss.msec", length="Duration - ss.msec")),
        ("frames.csv", EXPECTED["frames.csv"]["flags"]),
        ("timecode.csv", EXPECTED["timecode.csv"]["flags"]),
        ("via.csv", VIA),
        ("via.csv", naming(video=2, start=3, end=4, sentence=5)),
        ("boris.tsv", naming(video="Media file")),
        ("cyrillic.csv", ["--config.data.encoding=cp1251"]),
    ],
)
def test_advice_that_leads_to_the_rows(cli, name, flags):
    assert_right(inspect(cli, name, *flags), name)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("frames.csv", [], "--config.data.label_frame_rate="),
        ("frames.csv", naming(start="start_frame", end="end_frame"), "--config.data.label_frame_rate="),
        ("timecode.csv", [], "--config.data.label_frame_rate="),
        ("boris_joined.tsv", naming(video="Media file", sentence="Behavior"), "its times run on"),
        ("tvgbench.json", naming(start="start", end="end"), "the start is empty"),
        ("tvgbench.json", naming(sentence="question", start="answer", end="duration"), "'2.4-9.4' is not a number"),
        ("tvr.jsonl", naming(length="duration"), "[2.4, 9.4] is not a number"),
        ("ego4d_nlq.json", naming(sentence="clips", start="clips", end="clips"), "no column for"),
    ],
)
def test_advice_that_leads_to_no_wrong_rows(cli, name, flags, cause):
    assert inspect(cli, name, *flags).refused(name, cause)
