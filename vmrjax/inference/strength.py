"""Turns how high an answer's similarity peaks into its strength, which means the same for any query and video."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from vmrjax.data import bank
from vmrjax.inference.answers import Match

if TYPE_CHECKING:
    from vmrjax.data.video_extra import Encoder

Logits = Float[np.ndarray, " answers"]


class Scale(NamedTuple):
    """How high the answers to true queries peaked on validation, in the encoder's logits."""

    # Of the best answer in a library.
    mean: float
    spread: float
    # In its own video, one true query in a hundred stays under this. More footage can only raise the best answer.
    floor: float


# For single words and for sentences, by whether the encoder's logit has a bias, as SigLIP's has and CLIP's has not.
# `benchmarks/library.py` fits them.
SCALES = {
    True: (Scale(-4.7, 2.1, -21.0), Scale(-1.5, 3.3, -13.4)),
    False: (Scale(3.6, 1.5, -3.1), Scale(6.1, 1.9, -2.2)),
}
# The encoders whose floors were tested on real clips, by fingerprint. Only their answers can be faint.
TESTED = {"6ef85bb0117541f1"}
# A query of this many words scores as a sentence does.
_SENTENCE_WORDS = 7


def logits_of(heights: Float[np.ndarray, " answers"], encoder: "Encoder") -> Logits:
    """`heights` are cosines less their rows' bias, which has taken its share of the encoder's own bias along."""
    return encoder.logit_scale * heights + (1 - bank.SHARE) * (encoder.logit_bias or 0)


def judged(
    matches: Sequence[Match], heights: Float[np.ndarray, " answers"], sentence: str, encoder: "Encoder"
) -> list[Match]:
    """Gives each match its strength. A short query scores lower, there or not, so it is measured against its like."""
    length = min(math.log(max(len(sentence.split()), 1), _SENTENCE_WORDS), 1)
    mean, spread, floor = np.array([1 - length, length]) @ SCALES[encoder.logit_bias is not None]
    logits, is_tested = logits_of(heights, encoder), encoder.fingerprint in TESTED
    strengths = special.ndtr((logits - mean) / spread).tolist()
    return [
        dataclasses.replace(match, strength=strength, is_faint=is_tested and bool(logit < floor))
        for match, strength, logit in zip(matches, strengths, logits, strict=True)
    ]
