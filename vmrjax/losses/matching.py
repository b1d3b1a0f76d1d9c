"""The losses on the logits of proposals. These are packed, or a square map with `grid.mask` as its mask."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from vmrjax.layers.basic import normalise
from vmrjax.losses.disentangling import masked_mean
from vmrjax.ops.grid import Grid
from vmrjax.ops.spans import as_arrays, iou

PerProposal = Float[Array, "batch *proposals"]
Mask = Bool[Array, "#batch *proposals"] | None


def proposal_labels(
    spans: Float[Any, "batch *spans 2"], grid: Grid, low: float = 0.5, high: float = 1.0
) -> Float[Any, "batch proposals"]:
    """DFM's equation 8, from 2D-TAN: each proposal's IoU with the nearest span, scaled from `low` to `high`.

    Spans are fractions of the video. Takes NumPy or JAX.
    """
    xp, (spans,) = as_arrays(spans)
    spans = grid.clips * spans.reshape(len(spans), -1, 1, 2)
    # A span that is NaN overlaps nothing, and would pass for a query without a moment.
    best = xp.where(xp.isnan(spans).any(axis=-1), xp.nan, iou(spans, grid.edges)).max(axis=1)
    return ((best - low) / (high - low)).clip(0, 1)


def proposal_loss(
    logits: PerProposal, labels: PerProposal, mask: Mask = None, weights: Float[Array, " batch"] | float = 1.0
) -> Float[Array, ""]:
    """DCM's equation 10: the binary cross-entropy, averaged over each query's proposals and then over the queries."""
    chex.assert_equal_shape([logits, labels])
    if mask is None:
        each = optax.sigmoid_binary_cross_entropy(logits, labels).reshape(len(logits), -1).mean(axis=1)
    else:
        kept = optax.sigmoid_binary_cross_entropy(jnp.where(mask, logits, 0), jnp.where(mask, labels, 0))
        each = jax.vmap(masked_mean)(kept, jnp.broadcast_to(mask, kept.shape))
    return jnp.mean(weights * each)


def ranking_loss(
    logits: PerProposal, labels: PerProposal, mask: Mask = None, weights: Float[Array, " batch"] | float = 1.0
) -> Float[Array, ""]:
    """The cross-entropy among a query's proposals, against its labels as shares. Neither paper has it.

    A query whose labels are all zero counts as 0.
    """
    chex.assert_equal_shape([logits, labels])
    kept = jnp.broadcast_to(True if mask is None else mask, logits.shape).reshape(len(logits), -1)
    logits, labels = (jnp.where(kept, part.reshape(kept.shape), 0) for part in (logits, labels))
    total = labels.sum(axis=1)
    each = jax.nn.logsumexp(logits, axis=1, where=kept) - jnp.sum(labels * logits, axis=1) / (total + 1e-9)
    return jnp.mean(weights * (total > 0) * each)


def contrastive_loss(
    steps: Float[Array, "batch steps width"],
    queries: Float[Array, "batch width"],
    inside: Float[Array, "batch steps"],
    weights: Float[Array, " batch"] | float = 1.0,
    temperature: float = 0.1,
) -> Float[Array, ""]:
    """InfoNCE: the cross-entropy of telling a moment's query among the batch's, from each of its steps by cosine.

    `inside` is each step's share of lying in the moment, so it is 0 for padding. Neither paper has this loss.
    """
    chex.assert_equal_shape_prefix([steps, inside], 2)
    steps, queries = normalise(jnp.where(inside[..., None] > 0, steps, 0)), normalise(queries)
    own = jnp.vecdot(steps, queries[:, None]) / temperature
    each = jax.nn.logsumexp(steps @ queries.T / temperature, axis=2) - own
    return jnp.mean(weights * jnp.vecdot(inside, each) / (inside.sum(axis=1) + 1e-9))


def counterfactual_loss(logits: PerProposal, mask: Mask = None) -> Float[Array, ""]:
    """The second term of DCM's equation 11. These are each query's logits in another video, where none is right."""
    return proposal_loss(logits, jnp.zeros_like(logits), mask)


def mixup_loss(
    logits: PerProposal, first: PerProposal, second: PerProposal, share: Float[Array, " batch"], mask: Mask = None
) -> Float[Array, ""]:
    """The loss of DFM's equations 1 and 2, on a mixed query's logits and the labels of both original queries.

    It equals `proposal_loss` against `layers.mixed_labels`.
    """
    return proposal_loss(logits, first, mask, share) + proposal_loss(logits, second, mask, 1 - share)
