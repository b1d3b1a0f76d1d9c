"""What can be shown of GPUs and TPUs without one."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from tiny import NETWORKS, TinyModel

from vmrjax._support.sharding import make_mesh, replicate
from vmrjax.ops.kernels.forms import forms_for
from vmrjax.ops.precision import choose_arithmetic
from vmrjax.training.step import State, Step, initial_state, make_optimiser, train_step


@pytest.mark.parametrize(
    ("device", "asked", "expected"),
    [
        ({"platform": "cpu"}, {}, ("float32", "winograd")),
        ({"platform": "cpu"}, {"precision": "bfloat16"}, ("bfloat16", "direct")),
        ({"platform": "gpu", "compute_capability": "7.5"}, {}, ("float32", "direct")),
        ({"platform": "gpu", "compute_capability": "10.0"}, {}, ("bfloat16", "direct")),
        ({"platform": "gpu", "compute_capability": "gfx90a"}, {}, ("float32", "direct")),
        ({"platform": "tpu"}, {}, ("bfloat16", "direct")),
        ({"platform": "tpu"}, {"precision": "float32", "convolution": "winograd"}, ("float32", "winograd")),
    ],
)
def test_the_arithmetic_follows_the_device_unless_it_is_set(device, asked, expected):
    chosen = choose_arithmetic({"precision": "auto", "convolution": "auto"} | asked, SimpleNamespace(**device))
    assert (chosen["precision"], chosen["convolution"]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_the_step_lowers_for_cuda_and_tpu_with_bfloat16_products_and_float32_results(name):
    tiny = TinyModel(name, {"model.precision": "bfloat16"} | ({"model.layers": 2} if "tan" in name else {}))
    optimiser = make_optimiser(tiny.config.train, 10)
    state = jax.eval_shape(lambda: initial_state(tiny.model, optimiser, 0, tiny.batch))
    with forms_for("gpu"):
        traced = jax.jit(lambda *both: train_step(tiny.model, optimiser, *both, 0)).trace(state, tiny.batch)
        texts = [traced.lower(lowering_platforms=(platform,)).as_text() for platform in ("cuda", "tpu")]
    assert {array.dtype.name for array in jax.tree.leaves(traced.out_info)} == {"float32", "int32"}
    for text in texts:
        assert re.search(r"dot_general.*xbf16>\n", text)
        # With one, XLA would have to time the step's kernels on a GPU.
        assert "stablehlo.convolution" not in text
        assert "callback" not in text
        # Distance correlation multiplies each side once forwards, and three times backwards.
        assert text.count("num_primitive_operations = 3") == (8 if name.endswith("+dcm") else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tcn+dcm", "tan+dfm", "vslnet"])
def test_bfloat16_trains_as_float32_does(name):
    def losses(precision):
        overrides = {"model.precision": precision, "train.learning_rate": 3e-3}
        tiny = TinyModel(name, overrides | ({"model.layers": 2} if "tan" in name else {}))
        optimiser, found = make_optimiser(tiny.config.train, 1000), []
        step = Step(tiny.model, optimiser, 0, make_mesh())
        state = replicate(State(np.int32(0), tiny.params, optimiser.init(tiny.params)), make_mesh())
        for _ in range(60):
            state, terms = step(state, tiny.batch)
            found.append(float(terms["loss"]))
        return np.array(found)

    full, mixed = losses("float32"), losses("bfloat16")
    assert (mixed != full).any()
    np.testing.assert_allclose(mixed[0], full[0], rtol=0.01)
    fall = full[0] - full[-10:].mean()
    assert fall > 0.1 * full[0]
    assert abs(mixed[-10:].mean() - full[-10:].mean()) < 0.1 * fall
