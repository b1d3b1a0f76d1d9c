"""Regressed offsets: each row of a moment says how far its two ends lie, and the rows then vote on the span."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

# In rows: a usual offset, which scales the predictions and the loss, and how far a vote reaches.
_USUAL, _REACH = 5, 2
# A span that no row votes for counts as having this share of the votes.
_FEWEST_VOTES = 0.02


def true_offsets(
    spans: Float[Any, "queries spans 2"], shares: Float[Any, "queries spans rows"]
) -> Float[Any, "queries rows 2"]:
    """Returns how far back and ahead of each row's middle its moment ends. `shares` is how much of it lies in each."""
    middles = np.arange(shares.shape[2], dtype=np.float32)[:, None] + 0.5
    offsets = (spans[:, :, None] - middles) * np.array([-1, 1], np.float32)
    return (shares[..., None] * offsets).sum(axis=1) / shares.sum(axis=1).clip(1e-6)[..., None]


def as_offsets(outputs: Float[Array, "*rows 2"]) -> Float[Array, "*rows 2"]:
    return _USUAL * jax.nn.softplus(outputs)


def offset_loss(
    offsets: Float[Array, "*queries rows 2"],
    true: Float[Array, "*#queries rows 2"],
    inside: Float[Array, "*#queries rows"],
) -> Float[Array, "*queries"]:
    """Returns the mean absolute error over the moment's rows, or 0 if it has none."""
    errors = jnp.abs(offsets - true).mean(axis=-1) / _USUAL
    return jnp.sum(inside * errors, axis=-1) / inside.sum(axis=-1).clip(1e-3)


def log_votes(
    offsets: Float[Array, "*queries rows 2"], inside: Float[Array, "*queries rows"], mask: Bool[Array, "*#queries rows"]
) -> Float[Array, "*queries rows rows"]:
    """Returns the log of each span's share of the votes. A row's vote counts by its odds of lying `inside`."""
    rows = np.arange(inside.shape[-1], dtype=np.float32)
    firsts, lasts = (
        jnp.exp(-(((end[..., None] - rows) / _REACH) ** 2) / 2)
        for end in (rows + 0.5 - offsets[..., 0], rows - 0.5 + offsets[..., 1])
    )
    return jnp.log((jax.nn.softmax(inside, where=mask)[..., None] * firsts).mT @ lasts + _FEWEST_VOTES)
