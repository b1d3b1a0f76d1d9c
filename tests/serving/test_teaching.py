"""Who is held out, when a model is taken, and what a failure or a kill leaves."""

import os
import signal

import numpy as np
import pytest
from processes import after, started
from served import Client, serving, write_lessons

import vmrjax
from vmrjax.serving import teaching
from vmrjax.serving.labels import Label
from vmrjax.serving.teaching import Figures, with_splits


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


def test_a_model_is_better_only_if_it_loses_at_nothing():
    tried = [Figures(51, 50, 50), Figures(50, 50, 50), Figures(90, 90, 49), Figures(90, 49, 90)]
    assert [one.is_better_than(Figures(50, 50, 50)) for one in tried] == [True, False, False, False]


@pytest.mark.slow
def test_a_kill_during_training_loses_no_label_and_a_failure_is_named(tmp_path, tiny_encoder):
    labels = write_lessons(tmp_path / "videos", 5)
    vmrjax.extract(tmp_path / "videos", library := tmp_path / "library", encoder=str(tiny_encoder))
    with started(
        *after("import os; os.setpgrp()"), "serve", f"--video={library}", f"--encoder={tiny_encoder}", "--port=0"
    ) as server:
        client = Client(server.stdout.readline().split("/")[2].rpartition(":")[2])
        assert all(client.change(add=one).ok for one in labels)
        assert client.post("/api/teach", json={}).ok
        client.status_when(lambda status: status["teaching"]["stage"] == "Training")
        assert "under way already" in client.post("/api/teach", json={}).text
        os.killpg(server.pid, signal.SIGKILL)
    with serving(library, tiny_encoder, settings={"data.text_features": str(tmp_path / "nowhere.npz")}) as client:
        assert client.read("/api/labels")["labels"] == labels
        assert client.post("/api/teach", json={}).ok
        status = client.status_when(lambda status: not status["teaching"]["stage"])["teaching"]
        assert ("nowhere.npz" in status["error"], status["model"]) == (True, "")
        assert client.post("/api/teach", json={}).ok
        assert client.post("/api/teach/stop", json={}).ok
        assert [client.read("/api/status")["teaching"][name] for name in ("stage", "error")] == ["", ""]
    assert not list(library.rglob("*.partial"))
