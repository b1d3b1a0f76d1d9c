"""The steps go on while the host does its work. A step is a short wait here, as it is on an accelerator."""

import json
import threading
import time

import jax
import numpy as np
import pytest
from tiny import TinyFiles, read_lines

import vmrjax
from vmrjax.storage import checkpoints, logs
from vmrjax.storage.checkpoints import Checkpoints
from vmrjax.training import train as runs
from vmrjax.training import trainer
from vmrjax.training.step import Step

PER_EPOCH, STEPS = 5, 40
# Against a hang, and no test of speed.
PATIENCE_SECONDS = 120


class Device:
    """Takes the steps. Each sets every weight to its number, so a checkpoint shows which state it holds."""

    def __init__(self, monkeypatch):
        self.done, self._changed, self.saved, self.scores = 0, threading.Condition(), [], {}
        start_saving = Checkpoints.start_saving

        def step(_, state, *__, steps=0):
            time.sleep(0.002)
            with self._changed:
                self.done += 1
                self._changed.notify_all()
            params = jax.tree.map(lambda array: np.full(array.shape, self.done, array.dtype), state.params)
            return jax.device_put((state._replace(params=params), {"loss": np.float32(1 / self.done)}))

        def validate(_, params):
            return dict.fromkeys(("R@1,IoU=0.5", "R@1,IoU=0.7"), self.scores.get(number_of(params), 0.0))

        def note(checkpoints, saved, score=None):
            self.saved.append(saved.step)
            start_saving(checkpoints, saved, score)

        monkeypatch.setattr(Step, "__call__", step)
        monkeypatch.setattr(runs, "_validate", validate)
        monkeypatch.setattr(runs, "_score_best", lambda *_: {})
        monkeypatch.setattr(logs, "_draw_curves", lambda *_: b"")
        monkeypatch.setattr(Checkpoints, "start_saving", note)

    def held_until(self, step, function):
        """The function, which returns only once that step is taken. So the run hangs if the steps wait for it."""

        def held(*arguments):
            with self._changed:
                assert self._changed.wait_for(lambda: self.done >= step, PATIENCE_SECONDS)
            return function(*arguments)

        return held


def number_of(params):
    (number,) = {float(value) for array in jax.tree.leaves(params) for value in np.unique(array)}
    return int(number)


@pytest.fixture
def device(monkeypatch):
    return Device(monkeypatch)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return TinyFiles(tmp_path_factory.mktemp("busy") / "data")


@pytest.fixture
def train(data, tmp_path):
    def run(callback=None, **settings):
        overrides = {f"train.{name}": value for name, value in ({"steps": STEPS} | settings).items()}
        vmrjax.train(data.config(overrides=overrides), tmp_path, callback=callback)
        return Checkpoints(tmp_path / "checkpoints")

    return run


@pytest.mark.parametrize(
    ("owner", "name"),
    [(runs, "_validate"), (checkpoints, "_file_checksums"), (logs, "_draw_curves"), (logs, "_append")],
    ids=["validation", "saving", "drawing", "logging"],
)
def test_the_steps_go_on_meanwhile(device, train, monkeypatch, tmp_path, owner, name):
    monkeypatch.setattr(logs, "_SECONDS_BETWEEN_PLOTS", 0)
    monkeypatch.setattr(owner, name, device.held_until(3 * PER_EPOCH, getattr(owner, name)))
    train(checkpoint_every=PER_EPOCH, steps=4 * PER_EPOCH)
    assert [line["step"] for line in read_lines(tmp_path / "train.jsonl")] == list(range(1, 21))
    assert device.saved == [5, 10, 15, 20]


def test_the_best_is_held_in_memory_and_a_short_run_writes_only_at_its_end(device, train):
    device.scores = {5: 1.0, 10: 2.0, 15: 3.0, 30: 3.0}
    kept = train()
    assert device.saved == kept.steps == [15, STEPS]
    assert [number_of(saved.params) for saved in (kept.best(), kept.latest())] == [15, STEPS]


def test_a_long_run_writes_once_a_minute_and_the_best_first(device, train, monkeypatch):
    class Clock:
        """A step takes five seconds."""

        @staticmethod
        def perf_counter():
            return 5.0 * device.done

    monkeypatch.setattr(trainer, "time", Clock)
    device.scores = {5: 1.0, 10: 2.0, 20: 3.0}
    kept = train()
    # The minutes are up after steps 13, 25 and 37.
    assert device.saved == [10, 20, 37, STEPS]
    assert number_of(kept.best().params) == 20


def test_the_users_interval_is_followed(device, train, monkeypatch):
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", 0)
    device.scores = {5: 1.0, 10: 2.0}
    assert number_of(train(checkpoint_every=16).latest().params) == STEPS
    assert device.saved == [10, 16, 32, STEPS]


def test_an_early_stop_forgets_the_steps_that_were_taken_ahead(device, train, monkeypatch, tmp_path):
    device.scores = {5: 1.0}
    monkeypatch.setattr(runs, "_validate", device.held_until(3 * PER_EPOCH, runs._validate))
    assert number_of(train(patience=1).latest().params) == 10
    assert read_lines(tmp_path / "train.jsonl")[-1]["step"] == 10


def test_an_error_in_the_callback_ends_the_steps_and_keeps_the_best(device, train, tmp_path):
    def callback(_, step):
        if step == 12:
            raise ZeroDivisionError

    device.scores = {10: 1.0}
    with pytest.raises(ZeroDivisionError):
        train(callback, steps=1000)
    assert device.done < 1000
    assert Checkpoints(tmp_path / "checkpoints").best_step() == 10


def test_the_only_step_of_a_run_is_traced(device, data, tmp_path):
    vmrjax.train(data.config(overrides={"train.steps": 1}), tmp_path, profile=True)
    assert device.done == 1
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))


def test_a_run_says_where_its_time_went(device, data, tmp_path, cli):
    started = time.perf_counter()
    vmrjax.train(data.config(overrides={"train.steps": STEPS}), tmp_path / "run")
    elapsed, seconds = time.perf_counter() - started, json.loads((tmp_path / "run" / "time.json").read_text())
    assert list(seconds) == ["starting", "compiling", "steps", "validation", "saving", "waiting", "scoring"]
    assert min(seconds["starting"], seconds["compiling"], seconds["steps"], seconds["saving"]) > 0
    # Nothing is counted twice. Each phase is rounded to a hundredth.
    assert sum(seconds.values()) <= elapsed + 0.005 * len(seconds)
    finished = cli(*data.command(tmp_path / "other", "--json"))
    assert "s: starting " in finished.err
