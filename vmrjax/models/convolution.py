"""2-D convolution over the map of candidates, from packed cells to packed cells, by either of two paths."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax.models import winograd
from vmrjax.models.layers import torch_uniform


@dataclasses.dataclass(frozen=True, eq=False)
class Footprint:
    """Where on the map a layer's inputs lie, all else being zero, and where its outputs are wanted."""

    given: Int[np.ndarray, "given 2"]
    wanted: Int[np.ndarray, "wanted 2"]
    kernel: int

    @functools.cached_property
    def plan(self) -> winograd.Plan:
        return winograd.make_plan(self.given, self.wanted, self.kernel)

    @functools.cached_property
    def neighbours(self) -> Int[np.ndarray, "wanted taps"]:
        """The input that each tap of the kernel reads. An absent one has the index one past the last."""
        taps = np.indices((self.kernel, self.kernel)).reshape(2, -1).T - self.kernel // 2
        return winograd.look_up(self.given, self.wanted[:, None] + taps)


def convolve(
    cells: Float[Array, "given batch inputs"],
    kernel: Float[Array, "k k inputs outputs"],
    footprint: Footprint,
    path: str,
) -> Float[Array, "wanted batch outputs"]:
    """`path` is `winograd`, `plain`, or `auto`: Winograd on a CPU, and the vendor's kernels on an accelerator."""
    if path == "winograd" or (path == "auto" and jax.default_backend() == "cpu"):
        return winograd.convolve(cells, kernel, footprint.plan)
    return _convolve_plainly(cells, kernel, footprint)


def _convolve_plainly(
    cells: Float[Array, "given batch inputs"], kernel: Float[Array, "k k inputs outputs"], footprint: Footprint
) -> Float[Array, "wanted batch outputs"]:
    given_low, wanted_low = footprint.given.min(axis=0), footprint.wanted.min(axis=0)
    given_high, wanted_high = footprint.given.max(axis=0), footprint.wanted.max(axis=0)
    square = jnp.zeros((*(given_high - given_low + 1), *cells.shape[1:]), cells.dtype)
    square = square.at[*(footprint.given - given_low).T].set(cells, unique_indices=True)
    reach = footprint.kernel // 2
    before, after = given_low - wanted_low + reach, wanted_high - given_high + reach
    padding = list(zip(before.tolist(), after.tolist(), strict=True))
    result = jax.lax.conv_general_dilated(square, kernel, (1, 1), padding, dimension_numbers=("HWNC", "HWIO", "HWNC"))
    return result[*(footprint.wanted - wanted_low).T]


class MapConvolution(nn.Module):
    """A width-preserving layer with a bias, initialised as in PyTorch."""

    algorithm: str

    @nn.compact
    def __call__(
        self, cells: Float[Array, "given batch width"], footprint: Footprint
    ) -> Float[Array, "wanted batch width"]:
        size, width = footprint.kernel, cells.shape[-1]
        initialise = torch_uniform(size * size * width)
        kernel = self.param("kernel", initialise, (size, size, width, width))
        return convolve(cells, kernel, footprint, self.algorithm) + self.param("bias", initialise, (width,))
