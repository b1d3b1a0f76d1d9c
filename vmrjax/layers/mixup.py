"""DFM's mixups of two queries about one video. `share` is the paper's λ."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float

from vmrjax.layers.text import Text


def mix(first: Text, second: Text, share: Float[Array, " queries"]) -> Text:
    """Returns λa + (1 − λ)b, padded with zeros to the longer text. A text with no share adds no length."""
    chex.assert_shape(share, (len(first.values),))
    chex.assert_equal_shape([first.values, second.values])
    share = share[:, None]
    values = sum(
        jnp.where(text.mask[..., None], part[..., None] * text.values, 0)
        for text, part in ((first, share), (second, 1 - share))
    )
    return Text(jnp.asarray(values, first.values.dtype), (first.mask & (share > 0)) | (second.mask & (share < 1)))


def word_mixup(encode: Callable[[Text], Text], first: Text, second: Text, share: Float[Array, " queries"]) -> Text:
    """DFM's equation 1: mixes the words of two sentences, and encodes the mixture."""
    return encode(mix(first, second, share))


def sentence_mixup(encode: Callable[[Text], Text], first: Text, second: Text, share: Float[Array, " queries"]) -> Text:
    """DFM's equation 2: encodes the words of two sentences, and mixes the two encodings."""
    return mix(encode(first), encode(second), share)


def mixed_labels(
    first: Float[Array, "queries proposals"], second: Float[Array, "queries proposals"], share: Float[Array, " queries"]
) -> Float[Array, "queries proposals"]:
    """The labels of equations 1 and 2: λyⁱ + (1 − λ)yʲ, where y is the scaled IoU of equation 8."""
    return share[:, None] * first + (1 - share[:, None]) * second
