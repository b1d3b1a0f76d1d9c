"""Word embeddings, and the sentence encoder of the map models."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from vmrjax.layers.basic import Lstm
from vmrjax.ops.tokens import UNKNOWN, Tokens

# GloVe's width, and about the spread of its entries, so that the same learning rates serve.
_LEARNED_WIDTH = 300
_LEARNED_SPREAD = 0.4


class Text(NamedTuple):
    """Embedded words, or an encoded query. A query that is a single vector has length 1."""

    values: Float[Array, "queries length width"]
    mask: Bool[Array, "queries length"]


class WordVectors(nn.Module):
    """The batch's frozen vectors, or rows of a learned table. Padding and unknown words are zero."""

    learned_rows: int

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "queries words word_width"]:
        if not self.learned_rows:
            return jnp.asarray(tokens.vectors)
        table = self.param("table", nn.initializers.normal(_LEARNED_SPREAD), (self.learned_rows, _LEARNED_WIDTH))
        return jnp.where(tokens.ids[..., None] > UNKNOWN, table[tokens.ids], 0)


class SentenceEncoder(nn.Module):
    """A stack of LSTMs, whose top output at the last real word is the query (DCM, section 3.3.2).

    Padding must come last.
    """

    width: int
    layers: int = 3

    @nn.compact
    def __call__(self, words: Text) -> Text:
        states = words.values
        for layer in range(self.layers):
            states = Lstm(self.width, name=f"lstm_{layer}")(states)
        last = words.mask.sum(axis=1) - 1
        return Text(jnp.take_along_axis(states, last[:, None, None], axis=1), jnp.ones((len(states), 1), bool))
