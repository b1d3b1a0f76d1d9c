"""How a video changes around each time step. It needs no query, so few labels teach what it says of a moment."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from vmrjax.ops.shots import CUT_DISTANCE

_LAGS = (1, 2, 4, 8)
# These keep the rounding in a still video from counting as change.
_LEAST_DISTANCE, _LEAST_SPREAD = 0.01, 0.05


def neighbour_distances(
    directions: Float[Array, "batch steps width"], mask: Bool[Array, "batch steps"]
) -> Float[Array, "batch steps 8"]:
    """Returns the standardised log distance to the step that lies each of `_LAGS` ahead, and behind.

    Where a shot ends first, the other side stands in. A model that saw the cuts would learn that moments follow them.
    """
    distances = [jnp.linalg.norm(jnp.roll(directions, -lag, axis=1) - directions, axis=2) for lag in _LAGS]
    is_cut = distances[0] > CUT_DISTANCE
    shots, steps, found = jnp.cumsum(is_cut, axis=1) - is_cut, jnp.arange(mask.shape[1]), []
    for lag, own in zip(_LAGS, distances, strict=True):
        has_ahead = (steps + lag < mask.sum(axis=1, keepdims=True)) & (jnp.roll(shots, -lag, axis=1) == shots)
        counted = has_ahead | ~has_ahead.any(axis=1, keepdims=True)
        logs = jnp.log(own + _LEAST_DISTANCE)
        ahead = has_ahead * jax.nn.standardize(logs, axis=1, epsilon=_LEAST_SPREAD**2, where=counted)
        behind, has_behind = jnp.roll(ahead, lag, axis=1), jnp.roll(has_ahead, lag, axis=1)
        found += [jnp.where(has_ahead, ahead, behind), jnp.where(has_behind, behind, ahead)]
    return jnp.stack(found, axis=2)
