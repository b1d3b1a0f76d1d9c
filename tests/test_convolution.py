import jax
import numpy as np
import pytest

from vmrjax.models.convolution import Footprint, convolve
from vmrjax.models.map_backbone import same_cells
from vmrjax.models.tan import shrinking_stack
from vmrjax.models.winograd import toom_cook
from vmrjax.moments.grid import Grid

FOOTPRINTS = {
    "one cell": same_cells(Grid(1), 5),
    "1x1": same_cells(Grid(6), 1),
    "3x3": same_cells(Grid(9), 3),
    "the papers' map": same_cells(Grid(16), 5),
    "too large to fold": same_cells(Grid(23), 5),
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
    footprint = Footprint(Grid(4).cells, np.array([[-1, 0], [0, 3], [2, 2], [5, 5]]), 3)
    cells, kernel, _ = arrays(footprint, np.float32)
    expected = np.zeros((4, 2, 4))
    for row, wanted in enumerate(footprint.wanted):
        for given, values in zip(footprint.given, cells, strict=True):
            if np.abs(given - wanted).max() <= 1:
                expected[row] += values @ kernel[*(given - wanted + 1)]
    np.testing.assert_allclose(convolve(cells, kernel, footprint, "plain"), expected, atol=1e-5)


@pytest.mark.parametrize("name", FOOTPRINTS)
def test_winograd_is_the_plain_convolution(name):
    arguments = (FOOTPRINTS[name], *arrays(FOOTPRINTS[name], np.float64))
    with jax.enable_x64():
        pairs = zip(value_and_gradients("winograd", *arguments), value_and_gradients("plain", *arguments), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max(), rtol=0)


def test_float32_error_stays_small_at_a_real_width():
    footprint = FOOTPRINTS["the papers' map"]
    arguments = (footprint, *arrays(footprint, np.float32, 128, 128))
    for found, expected in zip(
        value_and_gradients("winograd", *arguments), value_and_gradients("plain", *arguments), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


def test_only_tiles_with_a_valid_cell_are_computed():
    groups, transformed, _ = FOOTPRINTS["the papers' map"].plan.inputs.shape
    assert groups * transformed == 64 * 10
