"""Zero-shot search as logits of every span, for a network to start from."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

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
)
from vmrjax.ops.precision import at_least_float32

PerRow = Float[Array, "queries rows"]
# Indexed by a span's first and last row.
PerSpan = Float[Array, "queries rows rows"]

_MOST_UNTRAINED = 8.0


def span_totals(evidence: Float[Array, "*queries rows"]) -> Float[Array, "*queries rows rows"]:
    through = jnp.cumsum(evidence, axis=-1)
    return through[..., None, :] - (through - evidence)[..., None]


def by_evidence(
    likeness: Likeness, cues: Cues, row_seconds: Float[Array, " queries"], is_span: Bool[Array, "queries rows rows"]
) -> PerSpan:
    """Returns the logits of a search in one shot, below the best one, and bounded so that labels can overrule them."""
    weights, mask, index = Weights(), is_span[:, 0], np.arange(is_span.shape[1])
    lengths, row_seconds = np.maximum(index - index[:, None] + 1, 1), at_least_float32(row_seconds)[:, None]
    logits = span_totals(row_evidence(likeness, mask, weights) * jnp.minimum(row_seconds, 1))
    logits += length_prior(row_seconds * (index + 1), TYPICAL_SECONDS, SPREAD)[:, lengths - 1]
    scanned = span_totals(scan_curve(likeness, mask, weights))
    logits += scan_statistic(scanned, lengths, mask.sum(axis=1)[:, None, None], row_seconds[..., None])
    opens, closes = end_logits(cues, mask, weights)
    logits += opens[:, :, None] + closes[:, None]
    logits -= jnp.max(logits, axis=(1, 2), where=is_span, initial=-jnp.inf, keepdims=True)
    return _MOST_UNTRAINED * jnp.tanh(logits / _MOST_UNTRAINED)
