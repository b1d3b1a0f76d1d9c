"""A failure of the machine is not damage: the command stops, says so, and touches nothing."""

import errno
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import TinyFiles, contents, read_lines
from videos import write_scenes

import vmrjax
from vmrjax.data.builder import MomentBuilder
from vmrjax.storage import trees
from vmrjax.video.encoders import encoding
from vmrjax.video.encoders.encoder import Encoder

FAULTS = {
    "a library cannot be imported": ImportError("libtensorstore.so: cannot open shared object file"),
    "Permission denied": ValueError("PERMISSION_DENIED: Error opening a file [OS error 13: EACCES Permission denied]"),
    "Too many open files": OSError(errno.EMFILE, os.strerror(errno.EMFILE)),
    "Stale file handle": OSError(errno.ESTALE, os.strerror(errno.ESTALE)),
    "Out of memory": jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 4096 bytes"),
}
STEPS = ["--config.train.checkpoint_every=2", "--config.train.steps=6"]


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    files = TinyFiles(root / "data")
    vmrjax.train(files.config(overrides={"train.checkpoint_every": 2, "train.steps": 4}), root / "run")
    vmrjax.export(root / "run", root / "export")
    return files, root


@pytest.fixture
def workdir(trained, tmp_path):
    return shutil.copytree(trained[1] / "run", tmp_path / "run")


def progress(workdir):
    return contents(workdir / "checkpoints"), (workdir / "train.jsonl").read_bytes()


def as_version_0_1(workdir):
    for path in workdir.glob("checkpoints/*/checkpoint.json"):
        about = json.loads(path.read_text())
        path.write_text(json.dumps({name: about[name] for name in ("format", "checksums")}))


@pytest.mark.parametrize("is_old", [False, True])
def test_checkpoints_that_cannot_be_read_just_now_stay(cli, trained, workdir, monkeypatch, is_old):
    if is_old:
        as_version_0_1(workdir)
    before = progress(workdir)
    finished_run = [(workdir / name).read_bytes() for name in ("config.json", "metrics.json")]
    for phrase, error in (FAULTS | {"unheard of": RuntimeError("unheard of")}).items():
        monkeypatch.setattr(trees, "_checkpointer", failing(error))
        finished = cli(*trained[0].command(workdir, *STEPS))
        assert finished.refused(phrase)
        assert [(workdir / name).read_bytes() for name in ("config.json", "metrics.json")] == finished_run
        assert "is damaged (" not in finished.err
        assert progress(workdir) == before
    monkeypatch.undo()
    assert "from step 4 to 6" in cli(*trained[0].command(workdir, *STEPS)).err


@pytest.mark.parametrize(("method", "name"), [("iterdir", "checkpoints"), ("read_bytes", "score.json")])
def test_a_folder_or_a_score_that_cannot_be_read_is_not_taken_as_absent(
    cli, trained, workdir, monkeypatch, method, name
):
    before, original = progress(workdir), getattr(Path, method)
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, method, lambda path: failing(OSError(errno.EIO, "I/O"))() if path.name == name else original(path)
        )
        assert cli(*trained[0].command(workdir, *STEPS)).refused(name, "I/O")
    assert progress(workdir) == before


@pytest.mark.parametrize("is_old", [False, True])
def test_real_damage_is_set_aside_beside_earlier_damage(cli, trained, workdir, is_old):
    if is_old:
        as_version_0_1(workdir)
    (workdir / "checkpoints" / "4.damaged").mkdir()
    (workdir / "checkpoints" / "4.damaged" / "earlier").touch()
    for path in workdir.glob("checkpoints/4/params/**/d/*"):
        path.write_bytes(b"")
    assert "Falling back to the checkpoint of step" in cli(*trained[0].command(workdir, *STEPS)).err
    assert {path.name for path in workdir.glob("checkpoints/*.damaged")} == {"4.damaged", "4-2.damaged"}
    assert [line["step"] for line in read_lines(workdir / "train.jsonl")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("phrase", FAULTS)
def test_no_reader_advises_deleting_or_replacing_a_whole_file(
    cli, trained, tiny_encoder, tmp_path, monkeypatch, phrase
):
    files, root = trained
    video = write_scenes(tmp_path / "a.mp4", [("red", 2)])
    vmrjax.extract(video, tmp_path / "library", encoder=str(tiny_encoder))
    search = ["predict", f"--video={tmp_path / 'library'}", f"--encoder={tiny_encoder}", "--query=red"]
    fresh = TinyFiles(tmp_path / "data")
    for owner, name, command in (
        (trees, "_checkpointer", ["evaluate", f"--model={root / 'export'}"]),
        (MomentBuilder, "as_data_source", files.command(tmp_path / "run")),
        (np.lib.format, "read_array", fresh.command(tmp_path / "run", "--config.data.missing=skip")),
        (np, "load", search),
        (np, "load", ["evaluate", f"--workdir={root / 'run'}"]),
        (Encoder, "_sentence_stages", search),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, [failing(FAULTS[phrase])] if owner is Encoder else failing(FAULTS[phrase]))
            finished = cli(*command)
        assert finished.refused(phrase)
        assert not [word for word in ("Delete", "remove them", "are damaged", "is damaged (") if word in finished.err]


@pytest.mark.parametrize("error", [MemoryError(), ZeroDivisionError("odd"), FAULTS["Too many open files"]])
def test_whatever_goes_wrong_with_one_video_the_others_are_extracted(tiny_encoder, tmp_path, monkeypatch, error):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    for name, colour in (("a", "red"), ("b", "green"), ("c", "blue"), ("d" * 250, "yellow")):
        write_scenes(tmp_path / "videos" / f"{name}.mp4", [(colour, 1)])
    original = encoding.encode_file
    monkeypatch.setattr(
        encoding, "encode_file", lambda path, *more: failing(error)() if path.stem == "b" else original(path, *more)
    )
    done = vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    assert (done.written, sorted(name[0] for name in done.failed)) == (["a.mp4", "c.mp4"], ["b", "d"])
    assert "b.mp4" in done.failed["b.mp4"]


def test_skipping_leaves_out_a_damaged_video_but_not_one_that_cannot_be_read_just_now(
    tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    write_scenes(tmp_path / "videos" / "a.mp4", [("red", 2)])
    (tmp_path / "labels.csv").write_text("video,start,end,sentence\na,0,1,red\n")
    places = {"annotations": tmp_path / "labels.csv", "videos": tmp_path / "videos", "encoder": tiny_encoder}
    config = vmrjax.load_config(
        "custom:tcn", {f"data.{name}": value for name, value in (places | {"missing": "skip"}).items()}
    )
    monkeypatch.setattr(encoding, "encode_file", failing(FAULTS["Stale file handle"]))
    with pytest.raises(vmrjax.UserError, match=r"a\.mp4: cannot read it just now: Stale file handle"):
        vmrjax.prepare(config)
