"""2-D convolution over the map of proposals, from packed cells to packed cells, by any of three paths."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax.ops.kernels import winograd
from vmrjax.ops.kernels.footprint import Footprint, look_up, square
from vmrjax.ops.kernels.forms import is_for_cpu
from vmrjax.ops.precision import at_least_float32, best_convolution

# The most values that the windows of one block of cells may hold.
_BLOCK_VALUES = 2**28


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
        return _as_a_product(cells, kernel, footprint)
    corner, side = footprint.wanted.min(axis=0), int(np.ptp(footprint.wanted, axis=0).max()) + footprint.kernel
    read = look_up(footprint.given, corner + square(side) - footprint.kernel // 2).reshape(side, side)
    maps = _with_zeros(cells)[:, read]
    whole = jax.lax.conv_general_dilated(maps, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return whole[:, *(footprint.wanted - corner).T].swapaxes(0, 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _as_a_product(
    cells: Float[Array, "given batch inputs"], kernel: Float[Array, "k k inputs outputs"], footprint: Footprint
) -> Float[Array, "wanted batch outputs"]:
    """Multiplies each wanted cell's window by the kernel.

    cuDNN's convolutions would serve only after XLA had timed them all: untimed, one took 3 s on an H100.
    """
    padded, taps = _with_zeros(cells), kernel.reshape(-1, kernel.shape[-1])
    blocks = jax.lax.map(lambda read: _windows(padded, read) @ taps, _blocks(footprint, padded))
    return _packed(blocks, len(footprint.wanted))


def _forward(cells: Array, kernel: Array, footprint: Footprint) -> tuple[Array, tuple[Array, Array]]:
    return _as_a_product(cells, kernel, footprint), (cells, kernel)


def _backward(footprint: Footprint, saved: tuple[Array, Array], result_grad: Array) -> tuple[Array, Array]:
    """The windows of the result's gradient give both gradients: the cells' with the mirrored kernel, and its own."""
    cells, kernel = saved
    padded, mirrored = _with_zeros(result_grad), kernel[::-1, ::-1].mT
    taps, reads = mirrored.reshape(-1, mirrored.shape[-1]), _blocks(footprint.reversed, padded)
    centres = jnp.pad(cells, ((0, reads[..., 0].size - len(cells)), (0, 0), (0, 0)))

    def add_block(total: Array, block: tuple[Any, Array]) -> tuple[Array, Array]:
        windows = _windows(padded, block[0])
        return total + jnp.einsum("bct,cbi->ti", windows, block[1], preferred_element_type=total.dtype), windows @ taps

    start = at_least_float32(jnp.zeros_like(taps))
    taps_grad, blocks = jax.lax.scan(add_block, start, (reads, centres.reshape(len(reads), -1, *cells.shape[1:])))
    return _packed(blocks, len(cells)), taps_grad.reshape(mirrored.shape)[::-1, ::-1].mT.astype(kernel.dtype)


_as_a_product.defvjp(_forward, _backward)


def _with_zeros(cells: Float[Array, "cells batch width"]) -> Float[Array, "batch cells+1 width"]:
    """Adds the cell that is read wherever the map has none."""
    return jnp.pad(cells, ((0, 1), (0, 0), (0, 0))).swapaxes(0, 1)


def _blocks(footprint: Footprint, padded: Float[Array, "batch cells width"]) -> Int[np.ndarray, "blocks wanted taps"]:
    """Returns the cells that each window reads, in equal blocks."""
    reads, (batch, _, width) = footprint.neighbours, padded.shape
    count = min(-(-reads.size * batch * width // _BLOCK_VALUES), len(reads))
    reads = np.pad(reads, ((0, -len(reads) % count), (0, 0)), constant_values=len(footprint.given))
    return reads.reshape(count, -1, reads.shape[1])


def _windows(
    padded: Float[Array, "batch cells width"], read: Int[Array, "wanted taps"]
) -> Float[Array, "batch wanted taps*width"]:
    return padded[:, read].reshape(len(padded), len(read), -1)


def _packed(blocks: Float[Array, "blocks batch each width"], cells: int) -> Float[Array, "cells batch width"]:
    return blocks.swapaxes(1, 2).reshape(-1, blocks.shape[1], blocks.shape[3])[:cells]
