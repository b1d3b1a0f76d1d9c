"""DCM's two layers: the split of a proposal into content and location, and the intervention on location."""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from vmrjax.layers.basic import Dense, join_heads, split_heads
from vmrjax.layers.dropout import dropout
from vmrjax.layers.proposals import Proposals
from vmrjax.ops.precision import at_least_float32

Query = Float[Array, "batch query_width"]
# P(l) of equation 2. None is the papers' choice, in which every location is equally likely.
Prior = Float[Array, "batch locations"] | None


class Disentangler(nn.Module):
    """DCM's equation 1 and DFM's equation 3: returns the content c = g_c(v) and the location l = g_l(v)."""

    width: int
    # As in DCM's released model, a tanh keeps the location within the range of the position code.
    bounded: bool = True
    # Whether g_c starts as the identity, so that c = v.
    identity_start: bool = False
    # Whether g_l reads v without training it.
    detach_location: bool = False

    def setup(self) -> None:
        self.content = nn.Dense(self.width, kernel_init=_identity) if self.identity_start else Dense(self.width)
        self.location = Dense(self.width)

    def __call__(self, proposals: Proposals) -> tuple[Proposals, Proposals]:
        location = self.location(jax.lax.stop_gradient(proposals) if self.detach_location else proposals)
        return self.content(proposals), jnp.tanh(location) if self.bounded else location


def _identity(key: Array, shape: tuple[int, int], dtype: DTypeLike = jnp.float32) -> Float[Array, "inputs width"]:
    return jnp.eye(*shape, dtype=dtype)


class Locations(NamedTuple):
    """The part of an intervention that needs no query, and so is computed once for each video."""

    probes: Float[Array, "batch *heads proposals width"]
    keys: Float[Array, "batch *heads proposals width"]
    effects: Float[Array, "batch *heads proposals width"]


class PaperIntervention(nn.Module):
    """Equations 8 and 9 of DCM: returns c + ηW₂l + E[h(l)], which meets the query in place of each proposal.

    E[h(l)] = (1/C) Σ_k softmax_k((W₇l_k)ᵀm / √d) W₂l_k over the video's C locations, with m = W₅q + W₆c. Moving this
    expectation inside the network is the NWGM approximation of equation 5.
    """

    width: int
    # The paper's η.
    location_weight: float = 1.0

    def setup(self) -> None:
        # W₅, W₆, W₇ and W₂.
        self.from_query, self.from_content, self.attention_key, self.attention_value = (
            Dense(self.width, use_bias=False) for _ in range(4)
        )

    def __call__(self, query: Query, content: Proposals, location: Proposals) -> Proposals:
        return self.given(query, content, self.locations(content, location))

    def locations(self, content: Proposals, location: Proposals) -> Locations:
        return Locations(self.from_content(content), self.attention_key(location), self.attention_value(location))

    def given(self, query: Query, content: Proposals, locations: Locations, prior: Prior = None) -> Proposals:
        chex.assert_shape(query, (len(content), None))
        m = locations.probes + self.from_query(query)[:, None]
        weights = nn.softmax(at_least_float32(m * self.width**-0.5 @ locations.keys.mT))
        weights *= 1 / content.shape[1] if prior is None else prior[:, None]
        expected = weights.astype(content.dtype) @ locations.effects
        return content + (expected + self.location_weight * locations.effects)


class Intervention(nn.Module):
    """DCM's intervention as its authors released it: returns c + ReLU(E[h(l)] + ηh(l)), with h(l) = ReLU(Dense(l)).

    Unlike `PaperIntervention`, it attends with several heads and dropout, and leaves out the prior's 1/C.
    """

    width: int
    heads: int = 4
    # It applies only with a `dropout` key.
    dropout: float = 0.1
    # The paper's η.
    location_weight: float = 1.0

    def setup(self) -> None:
        self.from_query, self.from_content, self.attention_value = (Dense(self.width) for _ in range(3))
        self.attention_query, self.attention_key = (Dense(self.width, use_bias=False) for _ in range(2))

    def __call__(self, query: Query, content: Proposals, location: Proposals) -> Proposals:
        return self.given(query, content, self.locations(content, location))

    def locations(self, content: Proposals, location: Proposals) -> Locations:
        # The attention's projection of m is linear, so it is applied to each of the two summands apart.
        probes = self.from_content(nn.relu(content), then=self.attention_query)
        parts = probes, self.attention_key(location), nn.relu(self.attention_value(location))
        return Locations(*(split_heads(part, self.heads) for part in parts))

    def given(self, query: Query, content: Proposals, locations: Locations, prior: Prior = None) -> Proposals:
        chex.assert_shape(query, (len(content), None))
        m = locations.probes + split_heads(self.attention_query(self.from_query(nn.relu(query[:, None]))), self.heads)
        weights = nn.softmax(at_least_float32(m * m.shape[-1] ** -0.5 @ locations.keys.mT))
        if prior is not None:
            weights *= content.shape[1] * prior[:, None, None]
        expected = dropout(self, weights, self.dropout).astype(content.dtype) @ locations.effects
        return content + nn.relu(join_heads(expected + self.location_weight * locations.effects))
