"""Distance correlation (Székely, Rizzo and Bakirov, 2007), exact, without ever holding a whole distance matrix."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vmrjax.ops.kernels.forms import is_for_cpu

# As in DCM's released model: under each distance's root, and under the denominator's.
_EPSILON = 1e-9
# This keeps the gradient of a root finite for constant rows.
_LEAST_PRODUCT = 1e-30
# The side of a block of distances.
_ROWS_IN_A_CACHE, _ROWS_ON_AN_ACCELERATOR = 544, 8704

Product = Callable[[Float[Array, "rows inner"], Float[Array, "inner columns"]], Float[Array, "rows columns"]]
_exact_product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
# No tensor core multiplies in float32. Three passes in bfloat16 keep 16 bits; one would lose the short distances.
_three_pass_product = functools.partial(jnp.matmul, precision=jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X3)


def best_product(precision: str) -> Product:
    """Returns the quickest product that is exact enough beside a model of that precision."""
    return _three_pass_product if precision == "bfloat16" and not is_for_cpu() else _exact_product


def distance_correlation(
    first: Float[Array, "*rows first_width"],
    second: Float[Array, "*rows second_width"],
    mask: Bool[Array, "*rows"] | None = None,
    *,
    block_rows: int | None = None,
    product: Product = _exact_product,
) -> Float[Array, ""]:
    """Returns dCov / √(dVar · dVar), DCM's L_indep (section 3.3.4), over the rows that `mask` keeps.

    With A and A′ the double-centred distance matrices and ⟨·⟩ the mean over entries, the plain form is
    √⟨AA′⟩ / √(√⟨A²⟩ √⟨A′²⟩ + 10⁻⁹): 1 for similar point clouds, and towards 0 for independent ones.
    """
    kept = jnp.ones(first.shape[:-1], bool).ravel() if mask is None else jnp.ravel(mask)
    weights = (kept / jnp.maximum(kept.sum(), 1)).astype(first.dtype)
    blocks = -(-len(kept) // (block_rows or (_ROWS_IN_A_CACHE if is_for_cpu() else _ROWS_ON_AN_ACCELERATOR)))

    def in_blocks(rows: Array) -> Array:
        padding = [(0, -len(rows) % blocks)] + [(0, 0)] * (rows.ndim - 1)
        return jnp.pad(rows, padding).reshape(blocks, -1, *rows.shape[1:])

    def centred(values: Array) -> Array:
        rows = jnp.where(kept[:, None], values.reshape(len(kept), -1), 0)
        # Distances ignore a common offset, but their rounding does not.
        return in_blocks(rows - jax.lax.stop_gradient(weights @ rows))

    products = _centred_products(product, (centred(first), centred(second)), in_blocks(weights))
    covariance, first_variance, second_variance = jnp.sqrt(jnp.maximum(products, _LEAST_PRODUCT))
    return covariance / jnp.sqrt(first_variance * second_variance + _EPSILON)


Points = Float[Array, "blocks rows width"]
PerRow = Float[Array, "blocks rows"]
Block = Float[Array, "rows rows"]


class _Cloud(NamedTuple):
    """Points, and for each the amount that is taken off its row and column of the distance matrix."""

    points: Points
    # A product that has to transpose an operand takes twice as long on a CPU.
    transposed: Float[Array, "blocks width rows"]
    norms: PerRow
    shifts: PerRow

    def block(self, row: Array, column: Array, product: Product) -> tuple[Block, Block]:
        """Returns one block of squared distances, and the same block of shifted distances."""
        products = product(self.points[row], self.transposed[column])
        squared = self.norms[row][:, None] + self.norms[column] - 2 * products
        is_diagonal = (row == column) & jnp.eye(len(squared), dtype=bool)
        squared = jnp.where(is_diagonal, 0, jnp.maximum(squared, 0))
        return squared, jnp.sqrt(squared + _EPSILON) - self.shifts[row][:, None] - self.shifts[column]


def _roughly_centred(points: Points, weights: PerRow) -> _Cloud:
    """Shifts by about the row means, which avoids cancellation in `_forward`. Double centring ignores any shift."""
    norms = jnp.sum(points**2, axis=-1)
    typical = jnp.sqrt(norms + jnp.sum(weights * norms))
    return _Cloud(points, points.mT, norms, typical - jnp.sum(weights * typical) / 2)


def _upper_blocks(blocks: int) -> Int[Array, "pairs 2"]:
    return jnp.asarray(np.stack(np.triu_indices(blocks), axis=1), jnp.int32)


def _pair_weights(weights: PerRow, row: Array, column: Array) -> Block:
    """Returns a block's weights. The matrices are symmetric, so a block off the diagonal counts twice."""
    return weights[row][:, None] * weights[column] * jnp.where(row == column, 1, 2)


def _three_products(first: Array, second: Array, weights: Array) -> Float[Array, "3"]:
    return jnp.stack([jnp.sum(weights * a * b) for a, b in ((first, second), (first, first), (second, second))])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _centred_products(product: Product, points: tuple[Points, Points], weights: PerRow) -> Float[Array, "3"]:
    """Returns ⟨AA′⟩, ⟨A²⟩ and ⟨A′²⟩."""
    return _forward(product, points, weights)[0]


def _forward(
    product: Product, points: tuple[Points, Points], weights: PerRow
) -> tuple[Float[Array, "3"], tuple[list[_Cloud], PerRow]]:
    """With row means ā and b̄, ⟨AA′⟩ = mean(ab) − 2·mean(ā·b̄) + mean(ā)·mean(b̄), so one pass suffices."""
    clouds = [_roughly_centred(side, weights) for side in points]

    def add_block(row_means: list[PerRow], pair: Array) -> tuple[list[PerRow], Float[Array, "3"]]:
        row, column = pair
        first, second = (cloud.block(row, column, product)[1] for cloud in clouds)
        mirrored = jnp.where(row == column, 0, weights[row])
        row_means = [
            means.at[row].add(jnp.sum(block * weights[column], 1)).at[column].add(jnp.sum(mirrored[:, None] * block, 0))
            for means, block in zip(row_means, (first, second), strict=True)
        ]
        return row_means, _three_products(first, second, _pair_weights(weights, row, column))

    row_means, entries = jax.lax.scan(add_block, [jnp.zeros_like(weights)] * 2, _upper_blocks(len(weights)))
    means = [jnp.sum(weights * side) for side in row_means]
    products = (
        entries.sum(axis=0)
        - 2 * _three_products(row_means[0], row_means[1], weights)
        + _three_products(means[0], means[1], jnp.ones((), weights.dtype))
    )
    centred = [
        cloud._replace(shifts=cloud.shifts + side - mean / 2)
        for cloud, side, mean in zip(clouds, row_means, means, strict=True)
    ]
    return products, (centred, weights)


def _backward(
    product: Product, saved: tuple[list[_Cloud], PerRow], grad: Float[Array, "3"]
) -> tuple[tuple[Points, Points], None]:
    """Centring is a projection, so ∂⟨AA′⟩/∂a = A′/n²; and ∂a_ij/∂x_i = (x_i − x_j)/a_ij."""
    clouds, weights = saved

    # Each total is added to once in a pass. XLA copies one that is added to twice.
    def add_block(totals: list[tuple[Array, ...]], pair: Array) -> tuple[list[tuple[Array, ...]], None]:
        row, column = pair
        blocks = [cloud.block(row, column, product) for cloud in clouds]
        pair_weights = _pair_weights(weights, row, column)
        updated: list[tuple[Array, ...]] = []
        for side, (cloud, (on_rows, on_columns, sums)) in enumerate(zip(clouds, totals, strict=True)):
            (squared, own), (_, other) = blocks[side], blocks[1 - side]
            pull = pair_weights * (grad[0] * other + 2 * grad[1 + side] * own)
            pull = jnp.where(squared > 0, pull * jax.lax.rsqrt(squared + _EPSILON), 0)
            on_rows = on_rows.at[row].add(product(pull, cloud.points[column]))
            on_columns = on_columns.at[column].add(product(cloud.transposed[row], pull))
            updated.append((on_rows, on_columns, sums.at[pair].add(jnp.stack([pull.sum(axis=1), pull.sum(axis=0)]))))
        return updated, None

    zeros = [tuple(map(jnp.zeros_like, (cloud.points, cloud.transposed, weights))) for cloud in clouds]
    totals = jax.lax.scan(add_block, zeros, _upper_blocks(len(weights)))[0]
    first, second = (
        sums[..., None] * cloud.points - on_rows - on_columns.mT
        for cloud, (on_rows, on_columns, sums) in zip(clouds, totals, strict=True)
    )
    return (first, second), None


_centred_products.defvjp(_forward, _backward)
