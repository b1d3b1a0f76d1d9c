"""Who is held out, when a model is taken, and what a failure or a kill leaves."""

import dataclasses
import json
import shutil
import sys
import threading
from pathlib import Path
from subprocess import PIPE, Popen

import filelock
import numpy as np
import pytest
from processes import after, started
from served import NAMES, Client, label, serving, write_lessons
from tiny import ROOT
from videos import write_scenes

import vmrjax
from vmrjax.serving import teaching
from vmrjax.serving.comparison import Figures
from vmrjax.serving.labels import Label
from vmrjax.serving.lessons import outlook, with_splits
from vmrjax.storage.exports import read_model

RELEASED = ROOT / "tests" / "fixtures" / "format_3"
TAUGHT = Path("library/.labels.taught")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A library with labels and a taught model, as the released version left it. Returns what that answered."""
    shutil.unpack_archive(RELEASED / "stored.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((RELEASED / "answers.json").read_text())


def serving_it():
    return serving(Path("library"), "encoder", videos=Path("videos"))


def teaching_of(client):
    return client.read("/api/status")["teaching"]


def test_a_video_keeps_its_split_and_each_split_gets_its_share():
    videos = [vmrjax.EncodedVideo(str(number), 9, np.ones((9, 2))) for number in range(20)]
    lesson = [(video, Label(video.name, 0, 1, "one")) for video in videos]
    first = with_splits({}, lesson[:5])
    later = with_splits(first, lesson[::-1])
    assert (sorted(first.values()), first.items() <= later.items()) == (
        ["test", "train", "train", "train", "val"],
        True,
    )
    assert [list(later.values()).count(split) for split in ("train", "val", "test")] == [12, 4, 4]
    with pytest.raises(vmrjax.UserError, match="No video is left for test"):
        with_splits(first, [one for one in lesson[:5] if first[teaching.id_of(one[0])] != "test"])


def test_a_network_is_trained_only_on_many_labels_or_repeated_sentences_or_if_asked_for():
    def model(moments, sentences, settings=()):
        labels = [Label("", 0, 1, f"sentence {at % sentences}") for at in range(moments)]
        wrong = [Label("", 2, 3, "sentence 0", is_wrong=True)] * 999
        return outlook([(None, label) for label in labels + wrong], dict.fromkeys(settings, "1"))["model"]

    assert {model(0, 1), model(40, 40), model(200, 60, ["data.encoder"])} == {"few_shot"}
    assert {model(40, 4), model(999, 999), model(40, 40, ["model.members"])} == {"robust"}


def test_a_model_is_better_only_if_it_loses_at_nothing():
    tried = [Figures(51, 50, 50), Figures(50, 50, 50), Figures(90, 90, 49), Figures(90, 49, 90)]
    assert [one.is_better_than(Figures(50, 50, 50)) for one in tried] == [True, False, False, False]
    surer = [Figures(90, 90, 90, presence) for presence in (0, 4, 20, None)]
    assert [one.is_better_than(Figures(50, 50, 50, 1)) for one in surer] == [True, True, False, True]


def test_a_released_model_answers_as_it_did_and_a_double_click_goes_back_once(released):
    shutil.copytree(TAUGHT / "model", TAUGHT / "earlier")
    state = json.loads((TAUGHT / "state.json").read_text())
    (TAUGHT / "state.json").write_text(json.dumps(state | {"models": ["earlier", "model"]}))
    with serving_it() as client:
        found, then = client.read("/api/search", query=NAMES["red"]), released["taught"][NAMES["red"]]
        np.testing.assert_allclose(found["moments"], then["moments"], atol=1e-3)
        assert found["presence"] == pytest.approx(then["presence"], abs=1e-3)
        shown = {"from": teaching_of(client)["model"]}
        assert [client.post("/api/teach/back", json=shown).status_code for _ in range(2)] == [200, 409]
        assert Path(teaching_of(client)["model"]).name == "earlier"
        assert client.post("/api/teach/forward", json={}).ok
        assert [teaching_of(client)[name] for name in ("model", "can_go_forward")] == [shown["from"], False]


def test_a_sentence_unlike_the_labels_keeps_the_presence_that_it_had(released):
    saved = read_model(TAUGHT / "model")
    run = dataclasses.replace(saved.run, fallback=saved.run.fallback._replace(keeps_own_presence=True))
    untaught, stored, taught = (
        vmrjax.Retriever(one, "encoder", None) for one in (None, saved, saved._replace(run=run))
    )
    library = untaught.open_library("library", videos="videos")
    before, then, now = (one.search_library(library, "zzz 12345 ???").presence for one in (untaught, stored, taught))
    assert then != now == pytest.approx(before)


def test_the_server_starts_without_a_model_that_was_moved_and_keeps_its_place(released):
    (TAUGHT / "model").rename("elsewhere")
    state = (TAUGHT / "state.json").read_bytes()
    with serving_it() as client:
        assert (teaching_of(client)["model"], "put it back" in teaching_of(client)["notice"]) == ("", True)
        assert client.read("/api/search", query="red")["moments"]
    assert (TAUGHT / "state.json").read_bytes() == state


def test_labels_of_a_video_that_was_replaced_or_is_gone_are_not_taught(released, monkeypatch):
    taught = set()
    monkeypatch.setattr(teaching.Teacher, "_train", lambda _, lesson, __: taught.update(one[1].video for one in lesson))
    with serving_it() as client:
        client.labels()
        Path("videos/0.mp4").unlink()
        write_scenes(Path("videos/1.mp4"), [("red", 30)])
        assert client.post("/api/teach", json={}).ok
        client.status_when(lambda status: not status["teaching"]["stage"])
    assert taught == {"-x.mp4", "day 2/é.mp4", *(f"{number}.mp4" for number in range(2, 8))}


def test_a_stop_while_comparing_gives_no_verdict(released, monkeypatch):
    comparing, measure = threading.Event(), teaching.measure

    def once_stopped(*arguments):
        comparing.set()
        while True:
            measure(*arguments)

    monkeypatch.setattr(teaching.Teacher, "_train", lambda *_: None)
    monkeypatch.setattr("vmrjax.storage.exports.export", lambda _, out: shutil.copytree(TAUGHT / "model", out))
    monkeypatch.setattr(teaching, "measure", once_stopped)
    with serving_it() as client:
        before = teaching_of(client)
        assert client.post("/api/teach", json={}).ok
        assert comparing.wait(600)
        assert client.post("/api/teach/stop", json={}).ok
        assert teaching_of(client) == before | {"is_stopped": True}


def test_a_trainer_ends_with_whoever_started_it(tmp_path):
    lock = filelock.FileLock(tmp_path / "lock")
    holding = f"import filelock; (lock := filelock.FileLock({lock.lock_file!r})).acquire(); print(flush=True)"
    command = [sys.executable, "-m", "vmrjax.serving.tethered", sys.executable, "-c"]
    with Popen([*command, f"{holding}; import time; time.sleep(999)"], stdin=PIPE, stdout=PIPE) as tether:
        tether.stdout.readline()
        tether.stdin.close()
        assert tether.wait(600) == 137
    lock.acquire(blocking=False)
    lock.release()


@pytest.mark.slow
def test_few_labels_teach_where_a_moment_lies_and_wrong_answers_count(tmp_path, tiny_encoder):
    labels = write_lessons(tmp_path / "videos")
    with serving(tmp_path / "videos", tiny_encoder) as client:
        client.status_when(lambda status: not status["indexing"]["is_running"])
        for at, one in enumerate(labels):
            assert client.change(add=one | {"sentence": one["sentence"] + " a" * (at // 12)}).ok
        for video in {one["video"] for one in labels}:
            assert client.change(add=label(video, 0, 0.5, "a cat") | {"is_wrong": True}).ok
        assert client.read("/api/labels")["outlook"]["model"] == "few_shot"
        untaught = client.read("/api/search", query=NAMES["red"], per_video=1)
        assert client.post("/api/teach", json={}).ok
        status = client.status_when(lambda status: not status["teaching"]["stage"])["teaching"]
        assert (status["error"], status["outcome"]["is_taken"]) == ("", True)
        taught = client.read("/api/search", query=NAMES["red"], per_video=1)
    assert (taught["videos"], taught["strengths"]) == (
        untaught["videos"],
        pytest.approx(untaught["strengths"], abs=1e-3),
    )
    assert taught["moments"] != untaught["moments"]
    model = Path(status["model"])
    learned = {
        video
        for video, split in json.loads(model.with_name("state.json").read_text())["splits"].items()
        if split != "test"
    }
    assert len(read_model(model).params["sentences"]) == len(learned) + len(labels) - status["outcome"]["moments"]


@pytest.mark.slow
def test_a_kill_during_training_loses_no_label_and_a_failure_is_named(tmp_path, tiny_encoder):
    labels = write_lessons(tmp_path / "videos", 5)
    vmrjax.extract(tmp_path / "videos", library := tmp_path / "library", encoder=str(tiny_encoder))
    with started(*after("pass"), "serve", f"--video={library}", f"--encoder={tiny_encoder}", "--port=0") as server:
        client = Client(server.stdout.readline().split("/")[2].rpartition(":")[2])
        assert all(client.change(add=one).ok for one in labels)
        assert client.post("/api/teach", json={}).ok
        client.status_when(lambda status: status["teaching"]["stage"] == "Training")
        assert "under way already" in client.post("/api/teach", json={}).text
        server.kill()
    with serving(library, tiny_encoder, settings={"data.text_features": str(tmp_path / "nowhere.npz")}) as client:
        assert client.labels() == labels
        assert client.post("/api/teach", json={}).ok
        status = client.status_when(lambda status: not status["teaching"]["stage"])["teaching"]
        assert ("nowhere.npz" in status["error"], status["model"]) == (True, "")
        assert client.post("/api/teach", json={}).ok
        assert client.post("/api/teach/stop", json={}).ok
        assert [client.read("/api/status")["teaching"][name] for name in ("stage", "error")] == ["", ""]
    assert not list(library.rglob("*.partial"))
