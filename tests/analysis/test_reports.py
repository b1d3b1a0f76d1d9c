import csv
import json
import re
import shutil

import numpy as np
import pytest
from markdown_it import MarkdownIt
from processes import program, run
from tiny import TinyFiles, read_lines

import vmrjax
from vmrjax._support.tables import Table

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> \\input{/x} 100% $a_b$ & #|*[é中]~^ {{7*7}}'
RECALL = "R@1,IoU=0.5"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    files = TinyFiles(root / "data")
    files.change("test_iid", "test_iid0", sentences=[f"{HOSTILE} while a door opens"])
    for model in ("cmi", "cmi+dcm"):
        for seed in (0, 1):
            vmrjax.train(files.config(model, {"seed": seed}), root / "runs" / f"{model}-{seed}")
    return files, root / "runs"


def figures(document, **wanted):
    return [one for one in document.facts["figures"] if wanted.items() <= one.items()]


def write_truths(path, labels):
    lines = [
        {"video": one["vid"], "sentence": one["query"], "moments": one["relevant_windows"]}
        for one in read_lines(labels)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_dr_is_never_taken_from_guessed_durations(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("video,start,end,sentence\na,1,4,opens\nb,2,5,closes\n")
    lines = (
        f'{{"video": "{video}", "sentence": "{text}", "moments": [[1, 5]]}}'
        for video, text in zip("ab", ("opens", "closes"), strict=True)
    )
    (answers := tmp_path / "answers.jsonl").write_text("\n".join(lines))
    asked = {"predictions": {"mine": answers}, "annotations": labels, "figures": False}
    assert vmrjax.report([], **asked).facts["figures"][0]["mean"] == 100
    with pytest.raises(vmrjax.UserError, match="dR needs every video's duration"):
        vmrjax.report([], metrics=["dR@1,IoU=0.5"], **asked)


def test_a_report_averages_the_runs_own_figures_and_tests_a_method_against_its_backbone(trained, tmp_path, cli):
    _, runs = trained
    finished = cli("report", runs, f"--out={tmp_path}", "--json")
    found = json.loads(finished.out)
    assert found == json.loads((tmp_path / "report.json").read_text())
    assert len(found["figures"]) == 2 * 4 * 3
    for one in found["figures"]:
        own, backbone = (
            [
                json.loads((runs / f"{model}-{seed}" / "metrics.json").read_text())[one["split"]][one["metric"]]
                for seed in (0, 1)
            ]
            for model in (one["system"], "cmi")
        )
        assert (one["mean"], one["spread"]) == pytest.approx((np.mean(own), np.std(own, ddof=1)))
        assert (one["features"], one["chosen_on"], one["ties"]) == ("features (width 5)", "val", "miss")
        if one["system"] == "cmi+dcm":
            assert (one["against"], one["p_covers_seeds"]) == ("cmi", True)
            assert one["difference"] == pytest.approx(np.mean(own) - np.mean(backbone))
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert drawn >= {"locations", "verbs", "length", "temporal_words", "learning", "dcor", "query_1"}
    assert "No score maps" not in finished.err
    for name in ("tables.md", "tables.tex", "index.html"):
        assert all(
            phrase in (tmp_path / name).read_text() for phrase in ("width 5", "chosen on val", "a tie is a miss")
        )


def test_stars_need_two_seeds_on_both_sides(tmp_path):
    right, wrong, many = (tmp_path / name for name in ("right.jsonl", "wrong.jsonl", "many.csv"))
    many.write_text("video,start,end,duration,sentence\n" + "".join(f"v{at},1,5,9,opens\n" for at in range(12)))
    for path, span in ((right, [1, 5]), (wrong, [6, 9])):
        path.write_text(
            "".join(json.dumps({"video": f"v{at}", "sentence": "opens", "moments": [span]}) + "\n" for at in range(12))
        )
    once = vmrjax.report(annotations=many, predictions={"wrong": wrong, "right": right}, figures=False)
    assert "*" not in str(once)
    assert "Every row has one seed" in str(once)
    assert re.search(r"right +wrong +\+100.0 .* <0.001 \(v\)", str(once))
    twice = vmrjax.report(annotations=many, predictions={"wrong": [wrong] * 2, "right": [right] * 2}, figures=False)
    assert "100.0 ± 0.0**" in str(twice)


def test_other_data_other_settings_and_copies_are_never_averaged(trained, tmp_path):
    files, runs = trained
    other = TinyFiles(tmp_path / "data")
    for name, source, overrides in (
        ("a", files, {"model.draws": 5}),
        ("b", files, {"model.draws": 9}),
        ("c", other, {"model.draws": 9, "seed": 1}),
    ):
        places = {"data.annotations": source.annotations, "data.features": source.features}
        vmrjax.train(vmrjax.load_config("charades_cd:kde_prior", places | overrides), tmp_path / "runs" / name)
    shutil.copytree(tmp_path / "runs" / "a", tmp_path / "runs" / "a copy")
    document = vmrjax.report([tmp_path / "runs", runs / "cmi-0"], figures=False)
    assert [
        (one["table"], one["system"], one["seeds"]) for one in figures(document, split="test_iid", metric="mIoU")
    ] == [
        ("charades_cd (1)", "kde_prior model.draws=5", 1),
        ("charades_cd (1)", "kde_prior model.draws=9", 1),
        ("charades_cd (1)", "cmi", 1),
        ("charades_cd (2)", "kde_prior", 1),
    ]


def test_a_file_is_a_row_on_the_splits_that_it_answers_and_seen_videos_can_be_left_out(trained, tmp_path, cli):
    _, runs = trained
    labels = runs / "cmi-0" / "labels"
    oracle = [
        write_truths(tmp_path / name, labels / source)
        for name, source in (("a.jsonl", "test_ood.jsonl"), ("test_ood2.jsonl",) * 2)
    ]
    (tmp_path / "seen.csv").write_text("scene;id\nkitchen;test_ood3\ntest_ood1;train1\n")
    document = vmrjax.report(runs, predictions={"oracle": oracle}, seen=tmp_path / "seen.csv", figures=False)
    found = figures(document, system="oracle", metric=RECALL)
    assert [(one["split"], one["mean"], one["queries"], one["against"]) for one in found] == [
        ("test_ood", 100, 10, "cmi"),
        ("test_ood2", 100, 11, "cmi"),
        ("test_ood, unseen videos", 100, 6, "cmi"),
    ]
    oracle[0].write_text("".join(oracle[0].read_text().splitlines(keepends=True)[1:]))
    assert cli("report", runs, f"--predictions={oracle[0]}").refused("a.jsonl", "no prediction for 1 of the 10")
    assert re.search(
        r"\na +1 +90.0",
        cli(
            "report", runs, f"--predictions={oracle[0]}", "--missing=miss", "--splits=test_ood", "--metric=R@1 0.5"
        ).out,
    )


def test_a_run_needs_its_labels_or_its_data_but_not_both(files, tmp_path, cli):
    vmrjax.train(files.config(), tmp_path / "run")
    shutil.rmtree(shutil.copytree(tmp_path / "run", tmp_path / "bare") / "labels")
    assert cli("report", tmp_path / "bare").out == cli("report", tmp_path / "run").out != ""
    shutil.rmtree(tmp_path / "data")
    assert "not all at hand" in vmrjax.report(tmp_path / "run").pictures["query_1"].caption
    assert cli("report", tmp_path / "bare").refused("holds no labels")


def test_mistakes_are_named_and_a_foreign_page_is_kept(trained, tmp_path, cli):
    _, runs = trained
    (tmp_path / "index.html").write_text("mine")
    assert cli("report", runs, f"--out={tmp_path}").refused("holds index.html")
    assert (tmp_path / "index.html").read_text() == "mine"
    assert cli("report", tmp_path).refused("No finished run")
    assert cli("report", runs, "--against=cim").refused("Did you mean 'cmi'")
    assert cli("report", runs, "--metric=miou").refused("no such metric")
    assert cli("report", runs, "--splits=dev").refused("there is no 'dev'")
    damaged = shutil.copytree(runs / "cmi-0", tmp_path / "damaged") / "predictions" / "test_ood.jsonl"
    damaged.write_text(damaged.read_text().partition("\n")[2])
    assert cli("report", tmp_path / "damaged").refused(damaged, "does not answer")


def test_markdown_shows_text_as_it_is():
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(Table("t", ["a"], [[HOSTILE], ["_a_b_"]]).as_markdown())
    )
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert cells[2:] == [[("text", HOSTILE)], [("text", "_a_b_")]]


@pytest.mark.slow
def test_text_stays_text_in_a_browser_in_latex_and_in_a_spreadsheet(trained, tmp_path, browser):
    _, runs = trained
    answers = write_truths(tmp_path / "a.jsonl", runs / "cmi-0" / "labels" / "test_iid.jsonl")
    vmrjax.report(runs, tmp_path / "report", predictions={HOSTILE: answers}, query="onerror")
    files = TinyFiles(tmp_path / "data")
    files.change("test_iid", "test_iid0", sentences=[HOSTILE], timestamps=[[9, 2]])
    vmrjax.audit(files.annotations, tmp_path / "audit")
    for page, title in (("report", "Report"), ("audit", "Audit of annotations")):
        browser.get((tmp_path / page / "index.html").as_uri())
        assert browser.title == title
        assert any(
            HOSTILE in cell
            for cell in browser.execute_script(
                "return [...document.querySelectorAll('td')].map(cell => cell.innerText)"
            )
        )
        assert browser.execute_script(
            "return [...document.images].every(one => one.naturalWidth && one.src.startsWith('data:'))"
        )

    run(program("pdflatex"), "-interaction=nonstopmode", "-no-shell-escape", "tables.tex", cwd=tmp_path / "report")
    printed = run(program("pdftotext"), tmp_path / "report" / "tables.pdf", "-").stdout
    assert all(part in printed for part in ("=1+1 <img src=x", "\\input{/x} 100%", "& #|*[", "[U+4E2D]", "±"))
    with (tmp_path / "report" / "tables.csv").open(newline="") as file:
        assert {row["system"] for row in csv.DictReader(file)} == {"cmi", "cmi+dcm", f"'{HOSTILE}"}
