"""`vmrjax check` passes on sound kernels, and only on those."""

import json
import os
import subprocess
import sys

import jax
import pytest

from vmrjax.analysis.checks import trials
from vmrjax.analysis.checks.check import MODELS
from vmrjax.config.loading import build_model, preset
from vmrjax.models.base import registry
from vmrjax.models.base.model import Model
from vmrjax.ops.kernels import convolution, winograd
from vmrjax.storage.checkpoints import Checkpoints


def failures(finished):
    found = json.loads(finished.out)
    assert (finished.status, found["ok"]) == (1, False)
    return {(trial["way"], trial["precision"]): trial for trial in found["trials"] if not trial["ok"]}


def test_every_backbone_with_a_network_is_tried():
    names = registry.summaries("backbone")
    networks = {name for name in names if isinstance(build_model(preset(f"toy:{name}")), Model)}
    assert {model.partition("+")[0] for model in MODELS} == networks


def test_a_model_that_cannot_be_tried_is_refused_at_once(cli):
    assert cli("check", "--models=freq_prior").refused("freq_prior has no network")
    assert cli("check", "--models=robust,tnc").refused("'tnc'", "tcn")


@pytest.mark.slow
def test_two_sound_devices_pass_and_are_timed():
    command = [sys.executable, "-m", "vmrjax", "check", "--json", "--models=robust"]
    done = subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, capture_output=True, text=True)
    found = json.loads(done.stdout)
    assert (done.returncode, found["ok"], found["machine"]["devices"]) == (0, True, "2 cpu device(s)")
    assert [trial["way"] for trial in found["trials"]] == ["jit", "jit", "pmap", "a restore"]
    assert min(found["speed"][name] for name in ("step", "resident_loader", "streaming_loader")) > 0


@pytest.mark.slow
def test_wrong_kernels_and_a_wrong_restore_fail(cli, monkeypatch):
    sweep, product, latest = winograd._sweep, convolution._as_a_product, Checkpoints.latest

    def with_a_wrong_gradient(*arguments):
        result, kernel_grad = sweep(*arguments)
        return result, None if kernel_grad is None else 1.05 * kernel_grad

    def halved(checkpoints):
        saved = latest(checkpoints)
        return saved._replace(params=jax.tree.map(lambda array: array.astype("float16"), saved.params))

    monkeypatch.setattr(winograd, "_sweep", with_a_wrong_gradient)
    monkeypatch.setattr(convolution, "_as_a_product", lambda cells, kernel, at: product(cells, kernel[::-1], at))
    monkeypatch.setattr(Checkpoints, "latest", halved)
    failed = failures(cli("check", "--json", "--nospeed", "--models=tcn"))
    assert set(failed) == {("jit", "float32"), ("jit", "bfloat16"), ("pmap", "float32"), ("a restore", "float32")}
    assert "convolution" in failed["jit", "float32"]["errors"]["weights"]


@pytest.mark.slow
def test_a_device_that_raises_or_gives_nan_is_reported(cli, monkeypatch):
    def broken(*_):
        raise RuntimeError("DNN library initialization failed")

    def not_a_number(trial, *_, **__):
        return trial._errors(jax.tree.map(lambda array: array * float("nan"), trial._gradients), trial._losses)

    monkeypatch.setattr(trials.Trial, "under_pmap", broken)
    monkeypatch.setattr(trials.Trial, "under_jit", not_a_number)
    done = cli("check", "--nospeed", "--models=cmi")
    assert done.status == 1
    for phrase in ("FAILED: RuntimeError: DNN library", "MISMATCH in", "FAILED: 3 of 4 trials", "jaxlib"):
        assert phrase in done.out
