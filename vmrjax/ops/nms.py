"""Non-maximum suppression on integer clip indices."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int

# The score that a model gives to a place for which no answer was left.
NO_ANSWER = -1
_LARGEST_DENOMINATOR = 1000


def nms(
    scores: Float[Any, "batch candidates"], edges: Int[np.ndarray, "candidates 2"], threshold: float, count: int
) -> tuple[Int[Any, "batch count 2"], Float[Any, "batch count"]]:
    """Returns the best `count` spans and their scores, without any whose IoU with a kept one exceeds `threshold`.

    IoUs of exactly one half are common on a grid, and seconds would leave them to rounding; integers do not. When the
    candidates run out, the remaining scores are -inf. Takes NumPy or JAX scores, and can be traced.
    """
    xp = scores.__array_namespace__()
    limit = Fraction(threshold).limit_denominator(_LARGEST_DENOMINATOR)
    spans = xp.asarray(edges)
    starts, ends = spans[:, 0], spans[:, 1]
    kept, kept_scores = [], []
    for _ in range(count):
        best = xp.argmax(scores, axis=1)
        kept.append(spans[best])
        kept_scores.append(xp.max(scores, axis=1))
        start, end = starts[best][:, None], ends[best][:, None]
        overlap = xp.minimum(end, ends) - xp.maximum(start, starts)
        hull = xp.maximum(end, ends) - xp.minimum(start, starts)
        dropped = (overlap * limit.denominator > hull * limit.numerator) | (overlap == hull)
        scores = xp.where(dropped, -xp.inf, scores)
    return xp.stack(kept, axis=1), xp.stack(kept_scores, axis=1)
