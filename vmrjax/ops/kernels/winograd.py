"""Winograd convolution between packed cells, which does a tenth of the dense convolution's work.

F(4×4, k×k) turns a (k+3)² patch into 4×4 outputs with one product per point instead of 16k², and only tiles that hold
a wanted cell are computed. Its transforms amplify rounding: use float32 or float64, never bfloat16 or TF32.
The plain form is the path `plain` of `convolution.convolve`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.polynomial.polynomial import polyfromroots

from vmrjax.ops.kernels.footprint import Footprint, look_up, square
from vmrjax.ops.kernels.forms import unfused

_TILE = 4
# With infinity these serve kernels of up to 5; more points lose too many digits, so larger kernels are split.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_LARGEST_KERNEL = 5
# The transformed patches of the tiles that are worked on at once.
_CHUNK_VALUES = 24 * 2**20
# A large map has enough tiles for a quick product in a part of it.
_CHUNK_TILES = 256
_EXACT = jax.lax.Precision.HIGHEST


def _cover(
    wanted: Int[np.ndarray, "wanted 2"], side: int
) -> tuple[Int[np.ndarray, "tiles 2"], Int[np.ndarray, " wanted"], Int[np.ndarray, " wanted"]]:
    """Returns the corners of the fewest square tiles that hold the cells, each cell's tile, and its position there."""
    origin = min(square(side), key=lambda origin: len(np.unique((wanted - origin) // side @ [2**16, 1])))
    tiles, tile_of = np.unique((wanted - origin) // side, axis=0, return_inverse=True)
    return tiles * side + origin, tile_of.ravel(), (wanted - origin) % side @ [side, 1]


def toom_cook(
    kernel: int,
) -> tuple[Float[np.ndarray, "points patch"], Float[np.ndarray, "points kernel"], Float[np.ndarray, "tile points"]]:
    """Returns Bᵀ, G and Aᵀ such that Aᵀ[(G w) ⊙ (Bᵀ x)] correlates x with w (Lavin and Gray, 2016).

    The points are 0 and powers of two, so only the division rounds. Adding 0 turns each −0 into 0.
    """
    points = _POINTS[: _TILE + kernel - 2]

    def powers(count: int) -> Float[np.ndarray, "points count"]:
        at_infinity = np.eye(count)[-1]
        return np.vstack([np.vander(points, count, increasing=True), at_infinity])

    others = np.array([np.delete(points, index) for index in range(len(points))])
    inputs = np.array([*(np.append(polyfromroots(roots), 0) for roots in others), polyfromroots(points)])
    scales = np.append(np.prod(points[:, None] - others, axis=1), 1)
    return inputs + 0, powers(kernel) / scales[:, None] + 0, powers(_TILE).T


class _Chunk(NamedTuple):
    """Tiles that are worked on at once. A cell that is absent has the index one past the last."""

    # Neighbouring patches overlap, so each distinct column of given cells is listed once.
    columns: Int[Any, "*leading side columns"]
    column_of: Int[Any, "*leading side tiles"]
    # The wanted cell at each position of a tile.
    members: Int[Any, "*leading tile tiles"]


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """The constants of one layer. The matrices are those of one dimension."""

    inputs: Float[np.ndarray, "side side"]
    weights: Float[np.ndarray, "side kernel"]
    outputs: Float[np.ndarray, "4 side"]
    # The given cell that each position of a patch reads, and the wanted cell at each position of a tile.
    patches: Int[np.ndarray, "parts patch tiles"]
    members: Int[np.ndarray, "tile tiles"]
    tile_of: Int[np.ndarray, " wanted"]
    position_of: Int[np.ndarray, " wanted"]


@functools.cache
def make_plan(footprint: Footprint) -> Plan:
    kernel = footprint.kernel
    part = min(kernel, _LARGEST_KERNEL)
    corners, tile_of, position_of = _cover(footprint.wanted, _TILE)
    offsets = part * square(-(-kernel // part))[:, None, None] + square(_TILE + part - 1)[:, None] + corners
    patches = look_up(footprint.given, offsets - kernel // 2)
    members = look_up(footprint.wanted, square(_TILE)[:, None] + corners)
    # JAX remembers how it narrowed a cached array, even after 64-bit types are switched on or off.
    return Plan(*toom_cook(part), patches, members, tile_of.astype(np.int32), position_of.astype(np.int32))


@functools.cache
def _in_chunks(plan: Plan, count: int, given: int) -> _Chunk:
    """Splits the tiles into `count` chunks. The result's leading axes are the kernel's parts and the chunks."""
    side = len(plan.inputs)

    def split(index: np.ndarray, absent: int) -> list[np.ndarray]:
        return np.split(np.pad(index, ((0, 0), (0, -index.shape[1] % count)), constant_values=absent), count, axis=1)

    found = [
        np.unique(chunk.reshape(side, -1), axis=1, return_inverse=True)
        for patches in plan.patches
        for chunk in split(patches, given)
    ]
    most = max(columns.shape[1] for columns, _ in found)
    columns = [np.pad(columns, ((0, 0), (0, most - columns.shape[1])), constant_values=given) for columns, _ in found]
    shape = (len(plan.patches), count, side, -1)
    return _Chunk(
        np.reshape(columns, shape),
        np.reshape([column_of for _, column_of in found], shape).astype(np.int32),
        np.array([split(plan.members, len(plan.tile_of))] * len(plan.patches)),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(
    cells: Float[Array, "given batch inputs"], kernel: Float[Array, "k k inputs outputs"], footprint: Footprint
) -> Float[Array, "wanted batch outputs"]:
    return _sweep(make_plan(footprint), cells, kernel, None)[0]


def _forward(cells: Array, kernel: Array, footprint: Footprint) -> tuple[Array, tuple[Array, Array]]:
    return convolve(cells, kernel, footprint), (cells, kernel)


def _backward(footprint: Footprint, saved: tuple[Array, Array], result_grad: Array) -> tuple[Array, Array]:
    """The cells' gradient is a convolution with the mirrored kernel, so it needs no scatter.

    That convolution is bilinear, and the kernel's gradient shares its transformed patches.
    """
    cells, kernel = saved
    return _sweep(make_plan(footprint.reversed), result_grad, kernel, cells)


convolve.defvjp(_forward, _backward)


def _sweep(
    plan: Plan, sources: Float[Array, "given batch _"], kernel: Float[Array, "k k inputs outputs"], cells: Array | None
) -> tuple[Float[Array, "wanted batch _"], Any]:
    """Runs the forward pass or, given that pass's `cells`, the backward one, which adds the kernel's gradient."""
    _, points, tiles = plan.patches.shape
    chunks = min(tiles, max(-(-points * tiles * sources[0].size // _CHUNK_VALUES), -(-tiles // _CHUNK_TILES)))
    return _sweep_in_chunks(plan, chunks, sources, kernel, cells)


# Under `jit`, layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _sweep_in_chunks(plan: Plan, chunks: int, sources: Array, kernel: Array, cells: Array | None) -> tuple[Array, Any]:
    # Without the barriers, XLA works on all layers' kernels at once, and holds them all in their transformed size.
    sources, kernel, cells = jax.lax.optimization_barrier((sources, kernel, cells))
    parts, join_parts = jax.vjp(functools.partial(_split_kernel, mirrored=cells is not None), kernel)
    # Reversing the taps of a part is cheaper in the small matrix than in the kernel.
    weights = np.kron(plan.weights, plan.weights)[:, :: 1 if cells is None else -1]

    def add_part(total: Array | None, part: tuple[Array, _Chunk]) -> tuple[Array, Array | None]:
        tiles, kernel_grad = _mix_tiles(plan, sources, weights, *part, cells)
        return _add(total, tiles), kernel_grad

    tiles, part_grads = _fold(add_part, (parts, _in_chunks(plan, chunks, len(sources))))
    chunk_of, tile_of = divmod(plan.tile_of, tiles.shape[2])
    wanted = tiles[chunk_of, plan.position_of, tile_of]
    return jax.lax.optimization_barrier((wanted, None if cells is None else join_parts(part_grads)[0]))


def _mix_tiles(
    plan: Plan,
    sources: Float[Array, "given batch _"],
    weights: Float[np.ndarray, "points taps"],
    kernel: Float[Array, "taps inputs outputs"],
    chunks: _Chunk,
    cells: Array | None,
) -> tuple[Float[Array, "chunks tile tiles batch _"], Any]:
    kernels = _transform(weights, kernel)

    def mix(kernel_grad: Array | None, chunk: _Chunk) -> tuple[Array | None, Array]:
        at_points = _transform_patches(plan.inputs, sources, chunk)
        products = jnp.matmul(at_points, kernels if cells is None else kernels.mT, precision=_EXACT)
        if cells is not None:
            # Transposed before the transform, while it is a quarter of the size.
            others = _transform(np.kron(plan.outputs, plan.outputs).T, _gather(cells, chunk.members).mT)
            # Back to taps at once: after the loop, XLA would put that off until it held every layer's sum.
            kernel_grad = _add(kernel_grad, _transform(weights.T, jnp.matmul(others, at_points, precision=_EXACT)))
        return kernel_grad, _transform_back(plan.outputs, products).reshape(*chunk.members.shape, sources.shape[1], -1)

    kernel_grad, results = _fold(mix, chunks)
    return results, kernel_grad


def _transform_patches(
    matrix: Float[np.ndarray, "side side"], cells: Float[Array, "given batch width"], chunk: _Chunk
) -> Float[Array, "points tiles*batch width"]:
    """Returns Bᵀ x B, computed down the columns and then across them. The patches themselves are never built."""
    combine = functools.partial(_combine_rows, matrix)
    columns = unfused(combine, cells, chunk.columns).reshape(len(matrix), -1, *cells.shape[1:])
    at_points = jax.vmap(combine, (0, None))(columns, chunk.column_of)
    return at_points.reshape(matrix.size, -1, cells.shape[-1])


def _combine_rows(
    matrix: Float[np.ndarray, "points side"], rows: Float[Array, "rows batch width"], index: Int[Array, "side count"]
) -> Float[Array, "points*count batch width"]:
    """Returns `matrix @ rows[index]` from one loop, which skips most of the matrix's zeros. An absent row is zero."""
    terms = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]

    def term(chosen: Int[np.ndarray, " points"]) -> Array:
        read = jnp.take(index, chosen, axis=0, mode="clip")
        factors = matrix[np.arange(len(matrix)), chosen, None].astype(rows.dtype) * (read < len(rows))
        return factors.reshape(-1, 1, 1) * jnp.take(rows, read.ravel(), axis=0, mode="clip")

    return functools.reduce(jnp.add, map(term, terms.T))


def _transform_back(matrix: Float[np.ndarray, "4 side"], products: Float[Array, "points ..."]) -> Float[Array, "4 4 _"]:
    """Returns Aᵀ m A, computed one side at a time."""
    halfway = _transform(matrix, products.reshape(matrix.shape[1], -1)).reshape(*matrix.shape, -1)
    return jnp.matmul(np.stack([matrix] * _TILE).astype(products.dtype), halfway, precision=_EXACT)


def _fold(step: Callable[[Any, Any], tuple[Any, Any]], items: Any) -> tuple[Any, Any]:
    """Runs `lax.scan` over a sum that starts at None. A single item needs neither a loop nor zeros to add to."""
    first = jax.tree.map(lambda array: array[0], items)
    if len(jax.tree.leaves(items)[0]) == 1:
        total, result = step(None, first)
        return total, jax.tree.map(lambda array: array[None], result)
    return jax.lax.scan(step, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, None, first)[0]), items)


def _add(total: Array | None, more: Array) -> Array:
    return more if total is None else total + more


def _transform(matrix: Float[np.ndarray, "*results sources"], values: Float[Array, "sources ..."]) -> Array:
    return jnp.tensordot(jnp.asarray(matrix, values.dtype), values, 1, precision=_EXACT)


def _gather(
    cells: Float[Array, "cells batch width"], index: Int[Array, "positions tiles"]
) -> Float[Array, "positions tiles*batch width"]:
    return jnp.pad(cells, ((0, 1), (0, 0), (0, 0)))[index].reshape(len(index), -1, cells.shape[-1])


def _split_kernel(
    kernel: Float[Array, "k k inputs outputs"], mirrored: bool
) -> Float[Array, "parts taps inputs outputs"]:
    """Splits a kernel into shifted small ones. With `mirrored`, they are the mirrored kernel's, each unflipped."""
    size, _, inputs, outputs = kernel.shape
    part = min(size, _LARGEST_KERNEL)
    parts = -(-size // part)
    padding = (parts * part - size, 0) if mirrored else (0, parts * part - size)
    blocks = jnp.pad(kernel, [padding] * 2 + [(0, 0)] * 2).reshape(parts, part, parts, part, inputs, outputs)
    blocks = blocks.swapaxes(1, 2).reshape(parts**2, part**2, inputs, outputs)
    return blocks[::-1] if mirrored else blocks
