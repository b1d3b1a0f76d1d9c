"""`robust` in a shared space as version 0.1 had it, and as `model.cues=false` gave it in format 1."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool

from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.untrained import PerRow, span_totals
from vmrjax.models.robust import CLEAR, TRUST_GAIN, Guidance, Hidden, Robust
from vmrjax.ops.stretches import Thresholds

# A SigLIP cosine of about this is a match.
_MATCH = 0.1
_GAIN = 8.0


class RobustByThresholds(Robust):
    """Its heads begin at zero, so training starts from just the answer of `stretches.grow`."""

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
