"""A command replaces only what it can tell that it wrote, and never an input. A failure leaves nothing half made."""

import json
import shutil

import pytest
from tiny import TinyFiles, contents
from videos import teach_colours, write_scenes

import vmrjax
from vmrjax._support.outputs import OutputFolder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    places = {"data.annotations": TinyFiles(root / "data").annotations}
    vmrjax.train(vmrjax.load_config("charades_cd:freq_prior", places), root / "run")
    return root / "run"


@pytest.mark.parametrize("name", ["metrics.json", "predictions/test_ood.jsonl", "labels/train.jsonl"])
def test_evaluate_keeps_a_users_file(cli, run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    assert cli("evaluate", f"--workdir={run}", f"--out={tmp_path}").refused(name, "did not write")
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def test_evaluate_replaces_its_own_results_unless_it_reads_them(cli, run, tmp_path):
    command = ["evaluate", f"--workdir={run}", f"--out={tmp_path}"]
    assert cli(*command).status == cli(*command, "--config.data.insert_seconds=3,4").status == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["test_ood1"]["insert_seconds"] == 3
    before = contents(tmp_path)
    own = ["--config.data.dataset=custom", f"--config.data.annotations={tmp_path / 'labels' / 'test_ood1.jsonl'}"]
    assert cli(*command, *own).refused("test_ood1.jsonl is an input")
    assert contents(tmp_path) == before
    # Other data has other splits, and those of the earlier data would now mislead.
    elsewhere = shutil.copy(tmp_path / "labels" / "test_iid.jsonl", tmp_path / "mine.jsonl")
    assert cli(*command, own[0], f"--config.data.annotations={elsewhere}").status == 0
    assert {path.stem for path in (tmp_path / "predictions").iterdir()} == {"test", "test_ood1", "test_ood2"}


@pytest.mark.parametrize("command", ["report", "audit"])
def test_a_users_page_is_kept_whatever_lies_beside_it(cli, run, tmp_path, command):
    flag = f"--workdir={run}" if command == "report" else f"--annotations={run / 'labels'}"
    (tmp_path / "index.html").write_text("mine")
    (tmp_path / f"{command}.json").write_text('{"figures": [], "baselines": {}}')
    assert cli(command, flag, f"--out={tmp_path}").refused("holds index.html")
    assert (tmp_path / "index.html").read_text() == "mine"


def test_a_table_that_was_edited_is_no_longer_ours(run, tmp_path):
    for _ in range(2):
        vmrjax.report(run, tmp_path, figures=False)
    (tmp_path / "tables.tex").write_text("my caption")
    with pytest.raises(vmrjax.UserError, match=r"holds tables\.tex, which .* has changed since"):
        vmrjax.report(run, tmp_path, figures=False)
    (tmp_path / "tables.tex").rename(tmp_path / "mine.tex")
    vmrjax.report(run, tmp_path, figures=False)
    assert (tmp_path / "mine.tex").read_text() == "my caption"


def test_predict_keeps_a_users_page_and_clip(cli, tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    video = write_scenes(tmp_path / "a.mp4", [("red", 3), ("blue", 2)])
    command = ["predict", f"--video={video}", f"--encoder={tiny_encoder}", "--top_k=1"]
    page, clips = f"--html={tmp_path / 'index.html'}", f"--clips={tmp_path / 'clips'}"
    assert [cli(*command, f"--query={query}", page, clips).status for query in ("red", "blue", "red")] == [0] * 3
    assert len(list((tmp_path / "clips").glob("*.mp4"))) == 2
    for path, flag in ((tmp_path / "index.html", page), (tmp_path / "clips" / "1_a_0.0-3.0s.mp4", clips)):
        path.write_text("mine")
        assert cli(*command, "--query=red", flag).refused(path.name)
        assert path.read_text() == "mine"


def test_a_command_that_fails_leaves_no_folder(cli, run, tmp_path):
    out = f"--out={tmp_path / 'new' / 'deeper'}"
    (tmp_path / "bad.mp4").write_text("no video")
    for command in (
        ["evaluate", f"--workdir={run}", "--config.data.annotations=/no/such/folder"],
        ["export", f"--workdir={run}", "--stablehlo"],
        ["ood", f"--annotations={run / 'labels' / 'test_iid.jsonl'}"],
        ["extract", f"--videos={tmp_path / 'bad.mp4'}", "--encoder=absent"],
        ["report", run, "--against=nobody"],
    ):
        assert cli(*command, out).status == 2
        assert [path.name for path in tmp_path.iterdir()] == ["bad.mp4"]


def test_a_failure_while_writing_leaves_the_earlier_results_whole(tmp_path):
    def write(text, then=lambda: None):
        with OutputFolder(tmp_path, "test").writing() as folder:
            (folder / "result").write_text(text)
            then()

    write("first")
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        write("second", lambda: 1 / 0)
    assert contents(tmp_path) == before
