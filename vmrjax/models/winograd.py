"""Winograd convolution between packed cells, which does a tenth of the dense convolution's work.

F(4×4, k×k) turns a (k+3)² patch into 4×4 outputs with one product per point instead of 16k², and only tiles that hold
a wanted cell are computed. Its transforms amplify rounding: use float32 or float64, never bfloat16 or TF32.
"""

import dataclasses
import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_TILE = 4
# With infinity these serve kernels of up to 5; more points lose too many digits, so larger kernels are split.
_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))
_LARGEST_KERNEL = 5
# Up to this many cells, gathering and transforming are cheaper as one matrix product.
_FOLDED_CELLS = 160
_EXACT = jax.lax.Precision.HIGHEST


def toom_cook(
    kernel: int,
) -> tuple[Float[np.ndarray, "points patch"], Float[np.ndarray, "points kernel"], Float[np.ndarray, "tile points"]]:
    """Bᵀ, G and Aᵀ such that Aᵀ[(G w) ⊙ (Bᵀ x)] correlates x with w (Lavin and Gray, 2016), derived in fractions."""
    points = _POINTS[: _TILE + kernel - 2]

    def with_roots(roots: list[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1)]
        for root in roots:
            raised, kept = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
            coefficients = [low - root * high for low, high in zip(raised, kept, strict=True)]
        return coefficients

    def powers(count: int) -> list[list[Fraction]]:
        at_infinity = [Fraction(power == count - 1) for power in range(count)]
        return [*([point**power for power in range(count)] for point in points), at_infinity]

    others = [[other for other in points if other != point] for point in points]
    inputs = [*([*with_roots(roots), Fraction(0)] for roots in others), with_roots(list(points))]
    scales = [*(math.prod(point - other for other in roots) for point, roots in zip(points, others, strict=True)), 1]
    weights = [[value / scale for value in row] for row, scale in zip(powers(kernel), scales, strict=True)]
    return np.array(inputs, float), np.array(weights, float), np.array(powers(_TILE), float).T


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """The constants of one layer. Its matrices are cut into groups of points, which are worked through in turn."""

    inputs: Float[np.ndarray, "groups transformed sources"]
    weights: Float[np.ndarray, "groups points taps"]
    outputs: Float[np.ndarray, "groups transformed results"]
    # Where each patch position reads, and where each wanted cell lies in the tiles; None when folded into the matrices.
    patches: Int[np.ndarray, "positions tiles parts"] | None = None
    places: Int[np.ndarray, " wanted"] | None = None


def make_plan(given: Int[np.ndarray, "given 2"], wanted: Int[np.ndarray, "wanted 2"], kernel: int) -> Plan:
    """Plans a centred convolution from the cells at `given`, with zeros elsewhere, to the cells at `wanted`."""
    part = min(kernel, _LARGEST_KERNEL)
    patch = _TILE + part - 1
    inputs, weights, outputs = (np.kron(matrix, matrix) for matrix in toom_cook(part))
    corners, tile_of, position_of = _cover(wanted)
    offsets = _square(patch)[:, None, None] + corners[:, None] + part * _square(-(-kernel // part)) - kernel // 2
    patches = look_up(given, offsets)
    if kernel > part or max(len(given), len(wanted)) > _FOLDED_CELLS:
        return Plan(inputs[None], weights[None], outputs.T[None], patches, position_of * len(corners) + tile_of)
    gathered = np.einsum("pq,qtc->ptc", inputs, patches == np.arange(len(given)))
    scattered = outputs[position_of].T[:, None] * (tile_of == np.arange(len(corners))[:, None])
    # Two rows of points at a time keep the intermediate arrays small enough to be reused, not mapped afresh.
    return Plan(*(matrix.reshape(patch // 2, -1, matrix.shape[-1]) for matrix in (gathered, weights, scattered)))


def convolve(
    cells: Float[Array, "given batch inputs"], kernel: Float[Array, "k k inputs outputs"], plan: Plan
) -> Float[Array, "wanted batch outputs"]:
    taps = _split_kernel(kernel)
    if plan.patches is None:
        return _mix(plan, cells, taps)
    # An absent cell has the index one past the last, and so reads zeros.
    patches = jnp.pad(cells, ((0, 1), (0, 0), (0, 0)))[plan.patches].swapaxes(2, 3)
    tiles = _mix(plan, patches.reshape(*patches.shape[:3], -1), taps)
    return tiles.reshape(-1, *tiles.shape[2:])[plan.places]


def _square(side: int) -> Int[np.ndarray, "positions 2"]:
    return np.indices((side, side)).reshape(2, -1).T


def _cover(
    wanted: Int[np.ndarray, "wanted 2"],
) -> tuple[Int[np.ndarray, "tiles 2"], Int[np.ndarray, " wanted"], Int[np.ndarray, " wanted"]]:
    """The corners of the fewest tiles that hold the cells, each cell's tile, and its position there."""
    origin = min(_square(_TILE), key=lambda origin: len(np.unique((wanted - origin) // _TILE, axis=0)))
    tiles, tile_of = np.unique((wanted - origin) // _TILE, axis=0, return_inverse=True)
    return tiles * _TILE + origin, tile_of.ravel(), (wanted - origin) % _TILE @ [_TILE, 1]


def look_up(given: Int[np.ndarray, "given 2"], positions: Int[np.ndarray, "*shape 2"]) -> Int[np.ndarray, "*shape"]:
    """Each position's index among the given cells, or their count if it is none of them."""
    low, high = min(given.min(), positions.min()), max(given.max(), positions.max())
    table = np.full((high - low + 1, high - low + 1), len(given), np.int32)
    table[given[:, 0] - low, given[:, 1] - low] = np.arange(len(given))
    return table[positions[..., 0] - low, positions[..., 1] - low]


def _split_kernel(kernel: Float[Array, "k k inputs outputs"]) -> Float[Array, "taps parts*inputs outputs"]:
    """A large kernel is a sum of shifted small ones, which is one small kernel over more channels."""
    size, _, inputs, outputs = kernel.shape
    part = min(size, _LARGEST_KERNEL)
    parts = -(-size // part)
    padded = jnp.pad(kernel, [(0, parts * part - size)] * 2 + [(0, 0)] * 2)
    blocks = padded.reshape(parts, part, parts, part, inputs, outputs).transpose(1, 3, 0, 2, 4, 5)
    return blocks.reshape(part * part, -1, outputs)


def _to_points(
    matrix: Float[Array, "transformed sources"], values: Float[Array, "sources ... batch width"], points: int
) -> Float[Array, "points tiles*batch width"]:
    return jnp.tensordot(matrix, values, 1, precision=_EXACT).reshape(points, -1, values.shape[-1])


def _from_points(matrix: Float[Array, "results transformed"], values: Array, total: Array) -> Array:
    """Adds one group's share to the total."""
    return total + jnp.tensordot(matrix, values.reshape(-1, *total.shape[1:]), 1, precision=_EXACT)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mix(
    plan: Plan, sources: Float[Array, "sources *tiles batch inputs"], taps: Float[Array, "taps inputs outputs"]
) -> Float[Array, "results *tiles batch outputs"]:
    points = plan.weights.shape[1]

    def add_group(total: Array, matrices: list[Array]) -> tuple[Array, None]:
        inputs, weights, outputs_t = matrices
        kernels = jnp.tensordot(weights, taps, 1, precision=_EXACT)
        products = jnp.einsum("pni,pio->pno", _to_points(inputs, sources, points), kernels, precision=_EXACT)
        return _from_points(outputs_t, products, total), None

    zeros = jnp.zeros((plan.outputs.shape[2], *sources.shape[1:-1], taps.shape[2]), sources.dtype)
    matrices = [jnp.asarray(matrix, sources.dtype) for matrix in (plan.inputs, plan.weights, plan.outputs.mT)]
    return jax.lax.scan(add_group, zeros, matrices)[0]


def _mix_forward(plan: Plan, sources: Array, taps: Array) -> tuple[Array, tuple[Array, Array]]:
    return _mix(plan, sources, taps), (sources, taps)


def _mix_backward(plan: Plan, saved: tuple[Array, Array], result_grad: Array) -> tuple[Array, Array]:
    """Transforms the inputs again: that is faster than storing them at five times their size."""
    sources, taps = saved
    points = plan.weights.shape[1]

    def add_group(totals: tuple[Array, Array], matrices: list[Array]) -> tuple[tuple[Array, Array], None]:
        inputs, weights, outputs, inputs_t, weights_t = matrices
        product_grad = _to_points(outputs, result_grad, points)
        kernels = jnp.tensordot(weights, taps, 1, precision=_EXACT)
        point_grad = jnp.einsum("pno,pio->pni", product_grad, kernels, precision=_EXACT)
        kernel_grad = jnp.einsum("pni,pno->pio", _to_points(inputs, sources, points), product_grad, precision=_EXACT)
        return (_from_points(inputs_t, point_grad, totals[0]), _from_points(weights_t, kernel_grad, totals[1])), None

    constants = (plan.inputs, plan.weights, plan.outputs, plan.inputs.mT, plan.weights.mT)
    matrices = [jnp.asarray(matrix, sources.dtype) for matrix in constants]
    return jax.lax.scan(add_group, (jnp.zeros_like(sources), jnp.zeros_like(taps)), matrices)[0]


_mix.defvjp(_mix_forward, _mix_backward)
