"""Decoding by expected IoU: the answer is the span that agrees best with all those that a model believes in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from vmrjax.ops.spans import iou

if TYPE_CHECKING:
    from jaxtyping import Float, Int

Decoding = Literal["likeliest", "expected_iou"]

# Only this many of the likeliest spans are weighed.
VOTERS = 100
# A model that learns IoU as its label has spread its belief over the neighbouring spans once already. Its logits are
# multiplied by this, or the vote would spread it a second time.
SHARPNESS = 3.0


def best_by_expected_iou(edges: Int[Any, "batch voters 2"], logits: Float[Any, "batch voters"]) -> Int[Any, "batch 2"]:
    """Returns the span whose mean IoU to all of them is highest, under the softmax of their logits."""
    xp = logits.__array_namespace__()
    weights = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    expected = xp.sum(iou(edges[:, :, None], edges[:, None]) * weights[:, None], axis=2)
    best = xp.argmax(xp.where(logits > -xp.inf, expected, -1), axis=1)
    return edges[xp.arange(len(edges)), best]
