"""The layers of DETR's transformer (Carion et al., ECCV 2020), which normalise after each residual sum."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from vmrjax.layers.basic import LayerNorm, join_heads, split_heads, torch_uniform
from vmrjax.layers.dropout import dropout
from vmrjax.ops.kernels.packing import Packed, Packing
from vmrjax.ops.precision import at_least_float32

States = Float[Array, "batch steps width"]
Keys = Float[Array, "batch keys width"]
Visible = Bool[Array, "batch #heads #steps keys"]

PADDED = Packing()
_FIRST_SLOPE = 0.25

Norm = functools.partial(LayerNorm, 1e-5)


class Sizes(NamedTuple):
    heads: int
    feed_forward: int
    dropout: float
    # PReLU with one slope, in place of ReLU.
    learns_slope: bool


def sinusoids(shares: Float[Array, "*shape"], width: int) -> Float[Array, "*shape width"]:
    """Returns sin and cos of 2πu / 10000^(2r/width), in turn."""
    phases = 2 * jnp.pi * shares[..., None] / 10_000 ** (np.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(phases), jnp.cos(phases)], axis=-1).reshape(*shares.shape, width)


class Linear(nn.Module):
    """A dense layer that starts as those in PyTorch's transformer do."""

    features: int
    zero_bias: bool = False
    # So many layers are one matrix in PyTorch, which narrows their first weights.
    one_of: int = 1

    @nn.compact
    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        width = inputs.shape[-1]
        xavier = torch_uniform((width + self.one_of * self.features) / 6)
        bias = self.param("bias", nn.initializers.zeros if self.zero_bias else torch_uniform(width), (self.features,))
        return inputs @ self.param("kernel", xavier, (width, self.features)) + bias


class Mlp(nn.Module):
    """Dense layers as wide as their input, with ReLU between them. The last works in at least float32."""

    layers: int
    features: int
    dense: type[nn.Module] = Linear

    @nn.compact
    def __call__(self, values: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        for layer in range(self.layers - 1):
            values = nn.relu(self.dense(values.shape[-1], name=f"layer_{layer}")(values))
        return self.dense(self.features, name=f"layer_{self.layers - 1}")(at_least_float32(values))


class Attention(nn.Module):
    """Scaled dot-product attention and its output layer. With `projects`, it is PyTorch's `MultiheadAttention`."""

    sizes: Sizes
    projects: bool = True

    @nn.compact
    def __call__(
        self,
        query: Packed,
        key: Packed,
        value: Packed,
        visible: Visible | None = None,
        own: Packing = PADDED,
        read: Packing = PADDED,
    ) -> Packed:
        """`own` is how the queries and the result are packed, and `read` how the keys and the values are."""
        width, parts = value.shape[-1], {"query": query, "key": key, "value": value}
        if self.projects:
            parts = {name: Linear(width, zero_bias=True, one_of=3, name=name)(part) for name, part in parts.items()}
        query, key, value = (
            split_heads(packing.unpack(part), self.sizes.heads)
            for part, packing in zip(parts.values(), (own, read, read), strict=True)
        )
        logits = at_least_float32(query * query.shape[-1] ** -0.5 @ key.mT)
        weights = jax.nn.softmax(logits if visible is None else jnp.where(visible, logits, -jnp.inf))
        attended = dropout(self, weights, self.sizes.dropout).astype(value.dtype) @ value
        output = Linear(width, zero_bias=True, name="output")(own.pack(join_heads(attended)))
        return dropout(self, output, self.sizes.dropout, rows=own.sources)


class FeedForward(nn.Module):
    sizes: Sizes

    @nn.compact
    def __call__(self, states: Packed, packing: Packing = PADDED) -> Packed:
        drop = functools.partial(dropout, self, rate=self.sizes.dropout, rows=packing.sources)
        hidden = Linear(self.sizes.feed_forward, name="hidden")(states)
        if self.sizes.learns_slope:
            slope = self.param("slope", nn.initializers.constant(_FIRST_SLOPE), (1,))
            hidden = jnp.where(hidden > 0, hidden, slope * hidden)
        else:
            hidden = nn.relu(hidden)
        return drop(Linear(states.shape[-1], name="output")(drop(hidden)))


class Encoder(nn.Module):
    """Self-attention, with the positions added to the queries and the keys of every layer."""

    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, states: Packed, positions: Packed, mask: Bool[Array, "batch steps"], packing: Packing) -> Packed:
        for layer in range(self.layers):
            placed, attention = states + positions, Attention(self.sizes, name=f"attention_{layer}")
            states += attention(placed, placed, states, mask[:, None, None], packing, packing)
            states = Norm(name=f"attention_norm_{layer}")(states)
            states += FeedForward(self.sizes, name=f"feed_forward_{layer}")(states, packing)
            states = Norm(name=f"feed_forward_norm_{layer}")(states)
        return states
