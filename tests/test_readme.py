"""Runs the README's commands as they stand, with flags added for a small size, a tiny encoder and a local site."""

import json
import re
import shlex

import numpy as np
import openpyxl
import pytest
from tiny import ROOT, code_block
from videos import COLOURS, teach_colours, write_scenes

from vmrjax._support.downloads import ANNOTATION_SETS

SMALL = ["--config.model.width=8", "--config.model.clips=4", "--config.model.layers=1", "--config.train.steps=2"]


def commands_under(heading):
    section = (ROOT / "README.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run_all(cli, commands, added):
    for program, name, *flags in commands:
        finished = cli(name, *flags, *added.get(name, []))
        assert (program, finished.status) == ("vmrjax", 0), finished.err


def test_no_command_of_the_readme_is_left_out_and_every_link_leads_somewhere():
    shown = re.findall(r"^vmrjax ", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(shown) == len(commands_under("With your own videos")) + len(commands_under("For a paper"))
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


@pytest.mark.slow
def test_an_engineer_gets_from_videos_and_a_spreadsheet_to_a_model(cli, tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    monkeypatch.chdir(tmp_path)
    book, colours = openpyxl.Workbook(), list(COLOURS)
    book.active.append(["video", "start", "end", "sentence"])
    for index in range(12):
        write_scenes(
            tmp_path / "videos" / f"{index}.mp4", [((90,) * 3, 1 + index), (colours[index % 4], 4), ((20,) * 3, 5)]
        )
        book.active.append([f"{index}.mp4", 1 + index, 5 + index, f"it is {colours[index % 4]}"])
    book.save("labels.xlsx")
    write_scenes(tmp_path / "holiday.mp4", [("green", 5), ("blue", 5)])
    encoder = [f"--encoder={tiny_encoder}"]
    added = {"predict": encoder, "extract": encoder, "train": [f"--config.data.encoder={tiny_encoder}"]}
    run_all(cli, commands_under("With your own videos"), added)
    assert json.loads((tmp_path / "audit" / "audit.json").read_text())["guessed_durations"] == 0
    assert "holiday.mp4" in (tmp_path / "found.html").read_text()


@pytest.mark.slow
def test_a_researcher_gets_from_features_to_a_table(cli, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        ANNOTATION_SETS, "charades_sta", ANNOTATION_SETS["charades_sta"]._replace(queries={"train": 20})
    )
    (tmp_path / "i3d").mkdir()
    for split in ("train", "test"):
        videos = [f"{split}{index}" for index in range(20)]
        site.files[f"charades_sta_{split}.txt"] = "".join(f"{video} 2 9##the door\n" for video in videos).encode()
        site.files[f"Charades_v1_{split}.csv"] = "".join(
            ["id,length\n", *(f"{video},30\n" for video in videos)]
        ).encode()
        for video in videos:
            np.save(f"i3d/{video}.npy", np.random.default_rng(0).normal(size=(30, 4)))
    lines = (json.dumps({"video": video, "sentence": "the door", "moments": [[2, 9, 1]]}) for video in videos)
    (tmp_path / "mine.jsonl").write_text("\n".join(lines))
    added = {"fetch": [site.flag], "train": SMALL, "sweep": [*SMALL, "--seeds=0,1", "--rows=freq_prior,tcn+dcm"]}
    run_all(cli, commands_under("For a paper"), added)
    table = (tmp_path / "report" / "tables.md").read_text()
    assert re.search(r"tcn\+dcm \| 2 \|.*\| 59.7 \|.*\n.* mine \| 1 \| 100.0 ", table)
    assert (tmp_path / "audit" / "index.html").exists()


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code_block("docs/api.md", "vmrjax.audit"), {})
    recall, verdict, *_ = capsys.readouterr().out.splitlines()
    assert float(recall) > 60
    assert verdict == "robust watches the video."
    names = {}
    for marker in ("encode_words", "vmrjax.score"):
        exec(code_block("docs/api.md", marker), names)
    assert names["spans"].shape == (2, 5, 2)
