"""2-D convolution over the map of proposals, from packed cells to packed cells, by any of three paths."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax.ops.kernels import winograd
from vmrjax.ops.kernels.footprint import Footprint, cover, look_up, square
from vmrjax.ops.kernels.forms import is_for_cpu
from vmrjax.ops.precision import at_least_float32, best_convolution

# A tile's side is at least its patch's margins, so that the patches hold each cell no more than four times.
_LEAST_SIDE = 4


def convolve(
    cells: Float[Array, "given batch inputs"],
    kernel: Float[Array, "k k inputs outputs"],
    footprint: Footprint,
    path: str,
) -> Float[Array, "wanted batch outputs"]:
    """Returns the wanted cells by the path `winograd`, `direct` or `plain`. The last is the others' definition.

    `auto` takes the one that suits the device and the cells' type.
    """
    if path == "auto":
        path = best_convolution(is_on_cpu=is_for_cpu(), is_bfloat16=cells.dtype == jnp.bfloat16)
    if path == "winograd":
        return winograd.convolve(at_least_float32(cells), at_least_float32(kernel), footprint).astype(cells.dtype)
    if path == "direct":
        return _convolve_in_tiles(cells, kernel, footprint)
    corner, size = footprint.wanted.min(axis=0), int(np.ptp(footprint.wanted, axis=0).max()) + 1
    whole = _valid(_patches(cells, footprint.given, corner[None], size, footprint.kernel // 2), kernel)
    return whole[:, *(footprint.wanted - corner).T].swapaxes(0, 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_in_tiles(
    cells: Float[Array, "given batch inputs"], kernel: Float[Array, "k k inputs outputs"], footprint: Footprint
) -> Float[Array, "wanted batch outputs"]:
    """Calls the back end's own convolution once, on a batch of only those tiles that hold a wanted cell."""
    side, corners, tile_of, position_of = _tiles(footprint)
    tiles = _valid(_patches(cells, footprint.given, corners, side, footprint.kernel // 2), kernel)
    return tiles.reshape(cells.shape[1], -1, kernel.shape[-1])[:, tile_of * side**2 + position_of].swapaxes(0, 1)


def _forward(cells: Array, kernel: Array, footprint: Footprint) -> tuple[Array, tuple[Array, Array]]:
    return _convolve_in_tiles(cells, kernel, footprint), (cells, kernel)


def _backward(footprint: Footprint, saved: tuple[Array, Array], result_grad: Array) -> tuple[Array, Array]:
    """The cells' gradient is a convolution with the mirrored kernel, so it too skips the triangle."""
    # Without the barrier, XLA would keep the forward pass's patches, which are four times the cells.
    (cells, kernel), result_grad = jax.lax.optimization_barrier((saved, result_grad))
    side, corners, *_ = _tiles(footprint)
    patches = _patches(cells, footprint.given, corners, side, footprint.kernel // 2)
    tile_grads = _patches(result_grad, footprint.wanted, corners, side, 0)
    (kernel_grad,) = jax.vjp(functools.partial(_valid, patches), kernel)[1](tile_grads)
    return _convolve_in_tiles(result_grad, kernel[::-1, ::-1].mT, footprint.reversed), kernel_grad


_convolve_in_tiles.defvjp(_forward, _backward)


@functools.cache
def _tiles(
    footprint: Footprint,
) -> tuple[int, Int[np.ndarray, "tiles 2"], Int[np.ndarray, " wanted"], Int[np.ndarray, " wanted"]]:
    side = max(_LEAST_SIDE, footprint.kernel - 1)
    return side, *cover(footprint.wanted, side)


def _patches(
    cells: Float[Array, "cells batch width"],
    places: Int[np.ndarray, "cells 2"],
    corners: Int[np.ndarray, "tiles 2"],
    side: int,
    margin: int,
) -> Float[Array, "batch*tiles patch patch width"]:
    """Returns each tile with a margin around it, and zeros where there is no cell."""
    patch = side + 2 * margin
    read = look_up(places, corners[:, None] + square(patch) - margin)
    padded = jnp.pad(cells, ((0, 1), (0, 0), (0, 0))).swapaxes(0, 1)
    return padded[:, read].reshape(-1, patch, patch, cells.shape[-1])


def _valid(
    patches: Float[Array, "tiles patch patch inputs"], kernel: Float[Array, "k k inputs outputs"]
) -> Float[Array, "tiles side side outputs"]:
    return jax.lax.conv_general_dilated(patches, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
