import jax
import numpy as np
import pytest

from benchmarks.arithmetic import count_operations
from vmrjax.layers.proposals import same_cells, shrinking_stack
from vmrjax.ops.grid import Grid
from vmrjax.ops.kernels import convolution, winograd
from vmrjax.ops.kernels.convolution import convolve
from vmrjax.ops.kernels.footprint import Footprint
from vmrjax.ops.kernels.winograd import toom_cook

FOOTPRINTS = {
    "one cell": same_cells(Grid(1), 5),
    "1x1": same_cells(Grid(6), 1),
    "3x3": same_cells(Grid(9), 3),
    "the papers' map": same_cells(Grid(16), 5),
    "ragged tiles": same_cells(Grid(23), 5),
    "7x7": same_cells(Grid(12), 7),
    "sparse 9x9": same_cells(Grid(34, sparse=True), 9),
    "growing": shrinking_stack(Grid(8), 5, 4)[0][0],
    "shrinking": shrinking_stack(Grid(16), 5, 4)[-1][0],
}


def arrays(footprint, dtype, inputs=3, outputs=4):
    random = np.random.default_rng(0)
    shapes = [
        (len(footprint.given), 2, inputs),
        (*[footprint.kernel] * 2, inputs, outputs),
        (len(footprint.wanted), 2, outputs),
    ]
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def value_and_gradients(path, footprint, cells, kernel, cotangent):
    def compute(cells, kernel):
        value, pull_back = jax.vjp(lambda *both: convolve(*both, footprint, path), cells, kernel)
        return value, *pull_back(cotangent)

    return jax.device_get(jax.jit(compute)(cells, kernel))


@pytest.mark.parametrize("kernel", [1, 3, 5])
def test_the_matrices_correlate(kernel):
    inputs, weights, outputs = toom_cook(kernel)
    signal, taps = np.arange(kernel + 3.0) ** 2, np.arange(1.0, kernel + 1)
    np.testing.assert_allclose(outputs @ ((weights @ taps) * (inputs @ signal)), np.correlate(signal, taps), atol=1e-11)


def test_the_plain_path_is_the_definition():
    footprint = Footprint(Grid(4).indices, np.array([[-1, 0], [0, 3], [2, 2], [5, 5]]), 3)
    cells, kernel, _ = arrays(footprint, np.float32)
    expected = np.zeros((4, 2, 4))
    for row, wanted in enumerate(footprint.wanted):
        for given, values in zip(footprint.given, cells, strict=True):
            if np.abs(given - wanted).max() <= 1:
                expected[row] += values @ kernel[*(given - wanted + 1)]
    np.testing.assert_allclose(convolve(cells, kernel, footprint, "plain"), expected, atol=1e-5)


@pytest.mark.parametrize("name", FOOTPRINTS)
def test_every_path_is_the_plain_convolution(name, monkeypatch):
    arguments = (FOOTPRINTS[name], *arrays(FOOTPRINTS[name], np.float64))
    with jax.enable_x64():
        plain, *others = (value_and_gradients(path, *arguments) for path in ("plain", "winograd", "direct"))
        # Three tiles at a time, as on a large map.
        monkeypatch.setattr(winograd, "_CHUNK_VALUES", 64 * 3 * 8)
        # Seven blocks or so, of which the last is not full.
        monkeypatch.setattr(convolution, "_BLOCK_VALUES", FOOTPRINTS[name].neighbours.size)
        others += [value_and_gradients(path, *arguments) for path in ("winograd", "direct")]
    for other in others:
        for found, expected in zip(other, plain, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max(), rtol=0)


def test_float32_error_stays_small_at_a_real_width():
    footprint = FOOTPRINTS["the papers' map"]
    arguments = (footprint, *arrays(footprint, np.float32, 128, 128))
    for found, expected in zip(
        value_and_gradients("winograd", *arguments), value_and_gradients("plain", *arguments), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


def test_only_tiles_with_a_valid_cell_are_computed():
    assert winograd.make_plan(FOOTPRINTS["the papers' map"]).patches.shape == (1, 64, 10)


def test_the_direct_path_skips_the_empty_triangle_both_ways():
    footprint = FOOTPRINTS["the papers' map"]
    cells, kernel, _ = arrays(footprint, np.float32)
    step = jax.value_and_grad(lambda *both: convolve(*both, footprint, "direct").sum(), (0, 1))
    # The value and each gradient: 136 cells of two maps, 25 taps, 3 inputs and 4 outputs.
    assert count_operations(step, cells, kernel) == 3 * 2 * (136 * 2 * 25 * 3 * 4)
