"""Sentences as arrays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# The same two ids serve words and characters.
PADDING, UNKNOWN = 0, 1
RESERVED_IDS = 2
# The widest convolution over characters needs four; one web address must not pad every word to its length.
SHORTEST_WORD, LONGEST_WORD = 4, 32


class Tokens(NamedTuple):
    """Padded sentences, as `Retriever.encode_words` gives them."""

    ids: Int[np.ndarray, "queries words"]
    # Zero for padding and unknown words, and of width 0 when the model learns its own.
    vectors: Float[np.ndarray, "queries words word_width"]
    characters: Int[np.ndarray, "queries words characters"]
