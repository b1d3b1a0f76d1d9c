"""The search without training as logits of every span, for a network to start from."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from vmrjax.ops.evidence import (
    Cues,
    Decoder,
    Likeness,
    end_logits,
    length_prior,
    row_evidence,
    scan_curve,
    scan_statistic,
)
from vmrjax.ops.precision import at_least_float32
from vmrjax.ops.stretches import Thresholds

PerRow = Float[Array, "queries rows"]
# Indexed by a span's first and last row.
PerSpan = Float[Array, "queries rows rows"]

# A SigLIP cosine of about 0.1 is a match, and 0.05 more or less is a clear difference.
_MATCH, CLEAR = 0.1, 0.05
_ZERO_SHOT_GAIN = 8.0
_MOST_UNTRAINED = 8.0


def span_totals(evidence: Float[Array, "*queries rows"]) -> Float[Array, "*queries rows rows"]:
    through = jnp.cumsum(evidence, axis=-1)
    return through[..., None, :] - (through - evidence)[..., None]


def by_evidence(
    likeness: Likeness, cues: Cues, row_seconds: Float[Array, " queries"], is_span: Bool[Array, "queries rows rows"]
) -> PerSpan:
    """Returns the logits of `evidence.Decoder`, below the best one, and bounded so that labels can overrule them."""
    decoder, mask, index = Decoder(), is_span[:, 0], np.arange(is_span.shape[1])
    lengths, row_seconds = np.maximum(index - index[:, None] + 1, 1), at_least_float32(row_seconds)[:, None]
    logits = span_totals(row_evidence(likeness, mask, decoder.weights) * jnp.minimum(row_seconds, 1))
    logits += length_prior(row_seconds * (index + 1), decoder.typical_seconds, decoder.spread)[:, lengths - 1]
    scanned = span_totals(scan_curve(likeness, mask, decoder.weights))
    logits += scan_statistic(scanned, lengths, mask.sum(axis=1)[:, None, None], row_seconds[..., None])
    opens, closes = end_logits(cues, mask, decoder.weights)
    logits += opens[:, :, None] + closes[:, None]
    logits -= jnp.max(logits, axis=(1, 2), where=is_span, initial=-jnp.inf, keepdims=True)
    return _MOST_UNTRAINED * jnp.tanh(logits / _MOST_UNTRAINED)


def by_thresholds(
    cosines: PerRow, mask: Bool[Array, "queries rows"], is_span: Bool[Array, "queries rows rows"]
) -> tuple[PerSpan, Float[Array, "queries rows 2"]]:
    """Returns logits by the rule of `stretches.grow`, and the cosines as inputs, as version 0.1 used them."""
    rule = Thresholds()
    top = jnp.max(cosines, axis=1, where=mask, initial=-1, keepdims=True)
    drop = jnp.clip(
        rule.share * (top - cosines.mean(axis=1, where=mask, keepdims=True)), rule.least_drop, rule.most_drop
    )
    totals = span_totals(cosines - (top - drop))
    best = jnp.max(totals, axis=(1, 2), where=is_span, initial=0, keepdims=True)
    logits = _ZERO_SHOT_GAIN * jnp.maximum(totals / best - 1, -2) + (top[..., None] - _MATCH) / CLEAR
    return logits, jnp.stack([cosines - _MATCH, cosines - top], axis=-1) / CLEAR
