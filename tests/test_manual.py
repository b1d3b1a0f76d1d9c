"""Follows the README and the tutorials, adding only flags for a small size, a tiny encoder and a local site."""

import importlib.util
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import opentimelineio
import pytest
from shortcuts import finished_demo
from tiny import ROOT, code_block
from videos import COLOURS, teach_colours, write_scenes

from vmrjax._support.downloads import ANNOTATION_SETS
from vmrjax.models.base import registry

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
SMALL = ["--config.model.width=8", "--config.model.clips=4", "--config.model.layers=1", "--config.train.steps=2"]


@pytest.fixture
def follow(cli, capsys, tmp_path, monkeypatch):
    """Runs a page's blocks in an empty folder. A block that opens with a file's name is saved as that file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_REGISTERED", {kind: {} for kind in registry._REGISTERED})

    def run_page(page, added=lambda command, flags: []):
        names, printed = {}, []
        for language, code in re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if saved := re.match(r"# (\w+\.\w+)\n", code):
                Path(saved[1]).write_text(code)
            elif language == "python":
                exec(code, names)
                printed.append(capsys.readouterr().out)
            else:
                assert language == "sh"
                for line in code.replace("\\\n", "").splitlines():
                    program, command, *flags = shlex.split(line, comments=True)
                    # CI is what runs `make test`, and tests/cli runs the demo.
                    if program == "make":
                        assert f"\n{command}:" in (ROOT / "Makefile").read_text()
                        continue
                    finished = cli(command, *flags, *added(command, flags))
                    assert (program, finished.status) == ("vmrjax", 0), finished.err
                    printed.append(finished.out)
        return names, "".join(printed)

    yield run_page
    sys.modules.pop("experts", None)


def recall(workdir, split):
    return json.loads(Path(workdir, "metrics.json").read_text())[split]["R@1,IoU=0.5"]


def write_videos(monkeypatch):
    teach_colours(monkeypatch)
    book, colours = openpyxl.Workbook(), list(COLOURS)
    book.active.append(["video", "start", "end", "sentence"])
    for index in range(12):
        scenes = [((90,) * 3, 1 + index), (colours[index % 4], 4), ((20,) * 3, 5)]
        write_scenes(Path("videos", f"{index}.mp4"), scenes)
        book.active.append([f"{index}.mp4", 1 + index, 5 + index, f"it is {colours[index % 4]}"])
    book.save("labels.xlsx")
    write_scenes(Path("holiday.mp4"), [("green", 5), ("blue", 5)])


def write_charades(site, monkeypatch):
    smaller = ANNOTATION_SETS["charades_sta"]._replace(queries={"train": 20})
    monkeypatch.setitem(ANNOTATION_SETS, "charades_sta", smaller)
    Path("i3d").mkdir()
    for split in ("train", "test"):
        videos = [f"{split}{index}" for index in range(20)]
        site.files[f"charades_sta_{split}.txt"] = "".join(f"{video} 2 9##the door\n" for video in videos).encode()
        site.files[f"Charades_v1_{split}.csv"] = "".join(["id,length\n", *(f"{one},30\n" for one in videos)]).encode()
        for video in videos:
            np.save(f"i3d/{video}.npy", np.random.default_rng(0).normal(size=(30, 4)))
    lines = (json.dumps({"video": video, "sentence": "the door", "moments": [[2, 9, 1]]}) for video in videos)
    Path("mine.jsonl").write_text("\n".join(lines))


def test_every_link_leads_somewhere_in_a_checkout():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_every_page_that_the_code_names_is_there():
    for path in (*ROOT.glob("vmrjax/**/*.py"), *ROOT.glob("benchmarks/*.py"), *ROOT.glob("configs/*/*.*")):
        for page in re.findall(r"docs/[\w/-]+\.\w+", path.read_text() if path.suffix != ".pyc" else ""):
            assert (ROOT / page).exists(), f"{path.name}: {page}"


def test_the_reference_is_what_the_code_gives():
    spec = importlib.util.spec_from_file_location("reference", ROOT / "docs" / "tools" / "reference.py")
    spec.loader.exec_module(reference := importlib.util.module_from_spec(spec))
    for path, text in reference.pages().items():
        assert path.read_text() == text, "Run `make docs`."


def test_every_tutorial_is_followed_here():
    tutorials = [f'"docs/tutorials/{path.name}"' for path in ROOT.glob("docs/tutorials/*.md")]
    assert [name for name in tutorials if name not in Path(__file__).read_text()] == []


@pytest.mark.slow
def test_the_readme(follow, site, tiny_encoder, monkeypatch):
    write_videos(monkeypatch)
    write_charades(site, monkeypatch)

    def added(command, flags):
        if "--config=custom" in flags:
            return [f"--config.data.encoder={tiny_encoder}"]
        sweep, encoder = [*SMALL, "--seeds=0,1", "--rows=freq_prior,tcn+dcm"], [f"--encoder={tiny_encoder}"]
        more = {"fetch": [site.flag], "train": SMALL, "sweep": sweep, "predict": encoder, "extract": encoder}
        return more.get(command, [])

    names, _ = follow("README.md", added)
    assert np.isfinite(names["loss"])
    assert names["found"].shape == (2, 5, 2)
    table = Path("report/tables.md").read_text()
    assert re.search(r"tcn\+dcm \| 2 \|.*\| 59.7 \|.*\n.* mine \| 1 \| 100.0 ", table)
    assert Path("audit/index.html").exists()
    assert recall("run", "test") > 50


@pytest.mark.slow
@pytest.mark.optimised
def test_a_first_model(follow, tmp_path_factory):
    # The demo trains this very run. The page's command would refuse one with other settings or data.
    shutil.copytree(finished_demo(tmp_path_factory)[0] / "tcn+dcm", "runs/dcm")
    _, printed = follow("docs/tutorials/first-model.md")
    assert recall("runs/blind", "test_iid") > 50
    assert recall("runs/dcm", "test_ood") > 20 + recall("runs/blind", "test_ood")
    assert "watches the video" in printed
    names = {}
    exec(code_block("docs/how-to/use-the-flax-modules.md", "encode_words"), names)
    assert (names["spans"].shape, names["score_map"].shape) == ((2, 5, 2), (16, 16))


@pytest.mark.slow
@pytest.mark.optimised
def test_your_own_method(follow):
    names, printed = follow("docs/tutorials/your-own-method.md")
    assert names["terms"].keys() == {"bce", "expert"}
    assert re.search(r"cmi\+experts +3 ", printed)


@pytest.mark.slow
def test_from_videos_to_a_timeline(follow, tiny_encoder, monkeypatch):
    write_videos(monkeypatch)
    follow("docs/tutorials/videos-to-timeline.md", lambda command, _: [f"--encoder={tiny_encoder}"])
    assert len(opentimelineio.adapters.read_from_file("rough-cut.otio").video_tracks()[0]) == 4
    assert list(Path("clips").glob("*.mp4"))
