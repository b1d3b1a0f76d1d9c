"""Spans of time, as (start, end)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Real

Span = tuple[float, float]

# An IoU this close to a threshold equals it: far above float64's rounding, and far below what a millisecond changes.
TIE = 1e-9


class Moment(NamedTuple):
    """One answer to a query, in seconds."""

    start: float
    end: float
    score: float


def iou(first: Real[Any, "*#spans 2"], second: Real[Any, "*#spans 2"]) -> Float[Any, "*spans"]:
    """Returns the intersection over union, broadcast over the leading axes. An empty span overlaps nothing.

    JAX arrays give a JAX array, and can be traced. Anything else gives a NumPy array in float64.
    """
    xp, (first, second) = as_arrays(first, second)
    shared = xp.minimum(first[..., 1], second[..., 1]) - xp.maximum(first[..., 0], second[..., 0])
    # Where spans overlap, their union is their hull; where they do not, the answer is 0 either way.
    hull = xp.maximum(first[..., 1], second[..., 1]) - xp.minimum(first[..., 0], second[..., 0])
    return xp.where(shared > 0, shared, 0) / xp.where(shared > 0, hull, 1)


def as_arrays(*values: Any) -> tuple[Any, list[Any]]:
    """Returns `jax.numpy` if any of the values is a JAX array, or else NumPy, and the values as its float arrays."""
    libraries = {value.__array_namespace__() for value in values if hasattr(value, "__array_namespace__")} - {np}
    if not libraries:
        return np, [np.asarray(value, np.float64) for value in values]
    xp = libraries.pop()
    return xp, [xp.asarray(value, float) for value in values]


def clip_span(span: Span, duration: float) -> Span:
    return max(span[0], 0.0), min(span[1], duration)
