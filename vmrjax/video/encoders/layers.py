"""The transformer that the towers of every family are made of.

A tower is a list of parts, which are compiled one by one. So twelve blocks cost one compilation, and share their
scratch memory.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, UInt8

States = Float[Array, "batch tokens width"]
Pictures = UInt8[Array, "batch side side 3"]
Colour = tuple[float, ...]

# By their names in transformers' configs.
ACTIVATIONS: dict[str, Callable[[States], States]] = {
    "gelu": functools.partial(nn.gelu, approximate=False),
    "gelu_pytorch_tanh": functools.partial(nn.gelu, approximate=True),
    "quick_gelu": lambda states: states * nn.sigmoid(1.702 * states),
}


class Tower(NamedTuple):
    """The sizes of one tower, by their names in transformers' configs. The defaults are SigLIP's."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_attention_heads: int = 12
    num_hidden_layers: int = 12
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    image_size: int = 224
    patch_size: int = 16


class Patches(nn.Module):
    """Normalises each colour by `mean` and `spread`, which are on a scale of 0 to 1, and embeds each patch."""

    tower: Tower
    mean: Colour
    spread: Colour
    has_bias: bool

    def pixels(self, pictures: Pictures) -> Float[Array, "batch side side 3"]:
        mean, spread = np.array(self.mean, np.float32), np.array(self.spread, np.float32)
        return pictures / (255 * spread) - mean / spread

    @nn.compact
    def __call__(self, pictures: Pictures) -> States:
        width, patch = self.tower.hidden_size, self.tower.patch_size
        count, across = len(pictures), pictures.shape[1] // patch
        pixels = self.pixels(pictures[:, : across * patch, : across * patch])
        patches = pixels.reshape(count, across, patch, across, patch, 3).swapaxes(2, 3)
        positions = self.param("positions", nn.initializers.zeros, (across**2, width))
        return nn.Dense(width, self.has_bias, name="projection")(patches.reshape(count, across**2, -1)) + positions


class Attention(nn.Module):
    heads: int
    is_causal: bool = False

    @nn.compact
    def __call__(
        self, probes: Float[Array, "batch probes width"], states: States
    ) -> Float[Array, "batch probes width"]:
        width = states.shape[-1]
        query, key, value = (
            nn.Dense(width, name=name)(source).reshape(*source.shape[:2], self.heads, -1).swapaxes(1, 2)
            for name, source in (("q_proj", probes), ("k_proj", states), ("v_proj", states))
        )
        visible = np.tri(states.shape[1], dtype=bool) if self.is_causal else None
        weights = nn.softmax(query * query.shape[-1] ** -0.5 @ key.mT, where=visible)
        return nn.Dense(width, name="out_proj")((weights @ value).swapaxes(1, 2).reshape(probes.shape))


class Mlp(nn.Module):
    tower: Tower

    @nn.compact
    def __call__(self, states: States) -> States:
        hidden = ACTIVATIONS[self.tower.hidden_act](nn.Dense(self.tower.intermediate_size, name="fc1")(states))
        return nn.Dense(states.shape[-1], name="fc2")(hidden)


class Block(nn.Module):
    """A transformer layer. Padding needs no mask: SigLIP was trained to read it, and CLIP never looks ahead."""

    tower: Tower
    is_causal: bool = False

    @nn.compact
    def __call__(self, states: States) -> States:
        normed = norm(self.tower, "layer_norm1")(states)
        states += Attention(self.tower.num_attention_heads, self.is_causal, name="self_attn")(normed, normed)
        return states + Mlp(self.tower, name="mlp")(norm(self.tower, "layer_norm2")(states))


class Projection(nn.Module):
    """Takes the first token's state into the space that pictures and sentences share."""

    tower: Tower
    features: int
    has_bias: bool

    @nn.compact
    def __call__(self, states: States) -> Float[Array, "batch features"]:
        return nn.Dense(self.features, self.has_bias, name="projection")(norm(self.tower, "norm")(states[:, 0]))


def norm(tower: Tower, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(tower.layer_norm_eps, use_fast_variance=False, name=name)
