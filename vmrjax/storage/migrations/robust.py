"""Earlier architectures of `robust`, which stored weights need."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from vmrjax.layers.clips import at_size_of
from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.untrained import PerRow, span_totals
from vmrjax.models.robust import CLEAR, TRUST_GAIN, Guidance, Hidden, Means, Robust, Rows
from vmrjax.ops.stretches import Thresholds

# A SigLIP cosine of about this is a match.
_MATCH = 0.1
_GAIN = 8.0


class RobustByThresholds(Robust):
    """In a shared space as version 0.1 had it, and as `model.cues=false` gave it in format 1.

    Its heads begin at zero, so training starts from just the answer of `stretches.grow`.
    """

    def _guidance(self, cosines: PerRow, encoded: Cells, is_span: Bool[Array, "queries rows rows"]) -> Guidance:
        rule = Thresholds()
        top = jnp.max(cosines, axis=1, where=encoded.mask, initial=-1, keepdims=True)
        mean = cosines.mean(axis=1, where=encoded.mask, keepdims=True)
        totals = span_totals(cosines - (top - jnp.clip(rule.share * (top - mean), rule.least_drop, rule.most_drop)))
        best = jnp.max(totals, axis=(1, 2), where=is_span, initial=0, keepdims=True)
        logits = _GAIN * jnp.maximum(totals / best - 1, -2) + (top[..., None] - _MATCH) / CLEAR
        trust = 1 + TRUST_GAIN * self.param("trust", nn.initializers.zeros, ())
        return Guidance([(cosines - _MATCH) / CLEAR, (cosines - top) / CLEAR], logits * trust)

    def _fuse(self, fused: Hidden, hints: list[PerRow]) -> Hidden:
        if hints:
            fused = jnp.concatenate([fused, self._copies(jnp.stack(hints, axis=-1).astype(fused.dtype))], axis=-1)
        return super()._fuse(fused, [])

    @nn.nowrap
    def _head(self) -> Any:
        zeroed = functools.partial(self._for_each(nn.Dense), kernel_init=nn.initializers.zeros)
        return zeroed if self.shared_space else super()._head()


class RobustWhitened(Robust):
    """With `model.whiten` of formats 4 to 7."""

    def _changes(self, rows: Rows, mask: Bool[Array, "videos rows"]) -> tuple[Rows, Means]:
        changes, mean = super()._changes(rows, mask)
        return whiten(changes * mask[..., None]), mean


class RobustWhitenedIfShared(RobustWhitened):
    """With `model.whiten=auto`. Only the vocabulary shows whether there is a shared space."""

    def _changes(self, rows: Rows, mask: Bool[Array, "videos rows"]) -> tuple[Rows, Means]:
        return (RobustWhitened if self.shared_space else Robust)._changes(self, rows, mask)


def whiten(changes: Rows) -> Rows:
    """Returns (XXᵀ/d + I)⁻¹X for each video's changes X, at X's own size. Padded rows must be zero."""
    steps = changes.shape[1]
    product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
    gram = product(changes, changes.mT) / changes.shape[2] + jnp.eye(steps, dtype=changes.dtype)
    # Newton's iteration, since a solver would tie an export to LAPACK. The eigenvalues lie from 1 to steps + 1.
    inverse = 2 / (steps + 2) * jnp.eye(steps, dtype=changes.dtype)
    for _ in range((steps + 2).bit_length() + 3):
        inverse = 2 * inverse - product(inverse, product(gram, inverse))
    return at_size_of(changes, product(inverse, changes))
