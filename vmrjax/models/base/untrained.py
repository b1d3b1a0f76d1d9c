"""Zero-shot search as logits of every span, for a network to start from."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vmrjax.layers.clips import shot_means
from vmrjax.ops.evidence import (
    SPREAD,
    TYPICAL_SECONDS,
    Cues,
    Likeness,
    Weights,
    end_logits,
    length_prior,
    row_evidence,
    scan_curve,
    scan_statistic,
    variety,
)
from vmrjax.ops.precision import at_least_float32

PerRow = Float[Array, "queries rows"]
# Indexed by a span's first and last row.
PerSpan = Float[Array, "queries rows rows"]

_MOST_UNTRAINED = 8.0


def span_totals(evidence: Float[Array, "*queries rows"]) -> Float[Array, "*queries rows rows"]:
    through = jnp.cumsum(evidence, axis=-1)
    return through[..., None, :] - (through - evidence)[..., None]


def span_variety(
    directions: Float[Array, "videos rows width"], mask: Bool[Array, "videos rows"]
) -> Float[Array, "videos rows rows"]:
    """Returns each span's `variety`. Rows count from their own shot's mean, or a span across a cut would have most."""
    changes, lengths = directions - shot_means(directions, mask), span_lengths(mask.shape[1])
    gram = jnp.matmul(changes, changes.mT, precision=jax.lax.Precision.HIGHEST)
    squares = jnp.diagonal(gram, axis1=1, axis2=2)
    # The products of each row with those from a span's first up to itself, summed up to the span's last.
    products = jnp.cumsum(jax.lax.cumsum(jnp.triu(gram), axis=1, reverse=True), axis=2)
    variances = (span_totals(squares) - (2 * products - span_totals(squares)) / lengths) / lengths
    return variety(variances, squares.mean(axis=1, where=mask)[:, None, None], lengths)


def span_lengths(rows: int) -> Int[np.ndarray, "rows rows"]:
    """Returns the rows in each span, and 1 where it would end before it starts."""
    return np.maximum(np.arange(rows) - np.arange(rows)[:, None] + 1, 1)


def by_evidence(
    weights: Weights,
    likeness: Likeness,
    cues: Cues,
    varieties: PerSpan | float,
    row_seconds: Float[Array, " queries"],
    is_span: Bool[Array, "queries rows rows"],
) -> PerSpan:
    """Returns the logits of a search in one shot, below the best one, and bounded so that labels can overrule them.

    They lack the hump, which adds nothing to what a network learns.
    """
    mask, lengths, row_seconds = is_span[:, 0], span_lengths(is_span.shape[1]), at_least_float32(row_seconds)[:, None]
    logits = span_totals(row_evidence(likeness, mask, weights) * jnp.minimum(row_seconds, 1))
    logits += length_prior(row_seconds * lengths[0], TYPICAL_SECONDS, SPREAD)[:, lengths - 1]
    scanned = span_totals(scan_curve(likeness, mask, weights))
    logits += scan_statistic(scanned, lengths, mask.sum(axis=1)[:, None, None], row_seconds[..., None])
    opens, closes = end_logits(cues, mask, weights)
    logits += opens[:, :, None] + closes[:, None] + weights.variety * varieties
    logits -= jnp.max(logits, axis=(1, 2), where=is_span, initial=-jnp.inf, keepdims=True)
    return _MOST_UNTRAINED * jnp.tanh(logits / _MOST_UNTRAINED)
