"""The benchmark's PyTorch models, against the official ones, and against ours where no official one exists."""

import os

import jax
import numpy as np
import pytest
from test_goldens import Golden
from tiny import TinyModel

from benchmarks.handover import inputs_of, settings_of, weights_of
from vmrjax.config.settings import Settings
from vmrjax.storage.official.weights import convert_state_dict
from vmrjax.training.step import loss_and_gradients

if not os.environ.get("VMRJAX_REQUIRE_REFERENCE"):
    pytest.importorskip("torch", reason="PyTorch is not installed; `make test-slow` installs it")

pytestmark = pytest.mark.slow


def run_baseline(config, model, params, batch, videos):
    from benchmarks.with_pytorch import as_tensors, build

    inputs = inputs_of(model, batch, videos)
    inputs["rows"] = inputs["rows"].astype(np.float64)
    baseline, tensors = (
        build(settings_of(Settings.of(config), model), weights_of(params), inputs).eval(),
        as_tensors(inputs),
    )
    loss, logits = baseline(tensors)
    loss.backward()
    return baseline, tensors, loss.item(), logits.detach().numpy()


def check_gradients(baseline, gradients, rounding):
    from benchmarks.baseline.weights import paired

    pairs = list(paired(baseline, weights_of(gradients)))
    assert len(pairs) == len(jax.tree.leaves(gradients))
    for parameter, expected in pairs:
        np.testing.assert_allclose(parameter.grad, expected, atol=rounding * np.abs(expected).max() + 1e-14, rtol=0)


@pytest.mark.golden
@pytest.mark.parametrize("name", ["tcn", "tcn_dcm", "tan_pool_n16", "tan_pool_n64", "vslnet_rnn"])
def test_the_baseline_matches_the_official_model(reference, name):
    golden = Golden(reference, name, np.float64)
    videos, expected = golden.videos("features") + golden.videos("negative_features"), golden.expected
    baseline, tensors, loss, logits = run_baseline(golden.config, golden.model, golden.params, golden.batch, videos)
    golden.check(np.float64(loss), expected["loss"])
    check_gradients(baseline, convert_state_dict(golden.recorded_gradients()).params, golden.settings["grad_rounding"])
    if "vslnet" in name:
        golden.check(logits, expected["start_logits"])
        return
    golden.check(logits[:3] * expected["mask"], expected["logits"])
    spans = baseline.answer(tensors).numpy() / golden.settings["N"] * golden.inputs["durations"][:, None, None]
    np.testing.assert_allclose(spans, expected["top_spans"], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("cmi+dcm", {}),
        ("tan+dfm", {"model.layers": 2}),
        ("tan", {"model.layers": 2, "model.clips": 128, "model.rows": 128}),
        ("moment_detr", {}),
        ("qd_detr", {}),
    ],
)
def test_the_baseline_matches_ours(name, overrides):
    tiny = TinyModel(name, overrides)
    params = jax.tree.map(lambda array: np.asarray(array, np.float64), tiny.params)
    batch = jax.tree.map(lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array, tiny.batch)
    with jax.enable_x64():
        outcome, gradients = jax.device_get(jax.jit(lambda: loss_and_gradients(tiny.model, params, batch, None))())
    videos = [example.video for example in tiny.examples]
    baseline, _, loss, _ = run_baseline(tiny.config, tiny.model, params, batch, videos)
    np.testing.assert_allclose(loss, outcome.loss + outcome.estimator_loss, rtol=1e-6)
    check_gradients(baseline, gradients, 1e-5)
