"""The average over locations that DCM approximates, computed in full, to see how good the approximation is."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vmrjax.debias.model import Model
from vmrjax.models.backbone import Cells, Text


def normalised_geometric_mean(probabilities: Float[Array, "locations *shape"]) -> Float[Array, "*shape"]:
    """NWGM with equal weights: G(p) / (G(p) + G(1 − p)). For sigmoids it is the sigmoid of the mean logit."""
    agreeing, disagreeing = (
        jnp.exp(jnp.log(probabilities).mean(axis=0)),
        jnp.exp(jnp.log1p(-probabilities).mean(axis=0)),
    )
    return agreeing / (agreeing + disagreeing)


def logits_by_location(
    model: Model, params: dict[str, Any], cells: Cells, video_index: Int[Array, " queries"], queries: Text
) -> Float[Array, "locations queries cells"]:
    """f(q, v, l) of equation 3 for each l, by putting the whole prior on it. That takes one pass for each location."""

    def at(prior: Float[Array, " locations"]) -> Any:
        certain = cells.with_values(cells.values, prior=jnp.broadcast_to(prior, cells.mask.shape))
        return model.run(params, Model.match, certain, video_index, queries)

    return jax.lax.map(at, jnp.eye(len(cells.grid), dtype=cells.values.dtype))
