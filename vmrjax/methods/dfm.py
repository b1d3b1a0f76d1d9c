"""DFM: Mixup-Augmented Temporally Debiased Video Grounding with Content-Location Disentanglement (Wang et al., 2023).

The functions are the paper's mixups as written, and the class is tested against them. Equation 3 is `disentangle`, and
CLUB estimates the mutual information of equation 7; both are in `shared/`.

No official code exists. `docs/models.md` says which choices are the paper's and which are ours.
"""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vmrjax.config.parts import EVERY_DATASET, Presets
from vmrjax.config.ranges import NOT_NEGATIVE, Count, NotNegative, Positive
from vmrjax.data.batches import Arrays, Batch, Draft
from vmrjax.data.windows import pick
from vmrjax.methods.shared.disentangling import Disentangling
from vmrjax.methods.shared.losses import decoder_loss
from vmrjax.methods.shared.method import Pairing, take_rows
from vmrjax.models.shared.backbone import Backbone, Cells, Term, Text
from vmrjax.models.shared.layers import Dense
from vmrjax.support.errors import UserError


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
    """Equation 1: mixes the words of two sentences, and encodes the mixture."""
    return encode(mix(first, second, share))


def sentence_mixup(encode: Callable[[Text], Text], first: Text, second: Text, share: Float[Array, " queries"]) -> Text:
    """Equation 2: encodes the words of two sentences, and mixes the two encodings."""
    return mix(encode(first), encode(second), share)


def mixed_labels(
    first: Float[Array, "queries cells"], second: Float[Array, "queries cells"], share: Float[Array, " queries"]
) -> Float[Array, "queries cells"]:
    """The labels of equations 1 and 2: λyⁱ + (1 − λ)yʲ, where y is the scaled IoU of equation 8."""
    return share[:, None] * first + (1 - share[:, None]) * second


class Dfm(Disentangling):
    """DFM (Wang et al., ACM MM 2023): mixup between a video's queries, and content disentangled from location."""

    # The paper gives neither λ₁ nor λ₂. `docs/trial.md` says how they were chosen.
    reconstruction_weight: NotNegative = 0.1
    dependence: Literal["dcor", "club", "none"] = "club"
    # The decoder's weight, as a share of λ₂. At the paper's 1, nothing asks the content to forget its place: l is a
    # function of v, so MI(c; l) − MI(c; v) = −MI(c; v | l).
    decoder_share: NotNegative = 1.0
    mixup: Literal["word", "sentence", "none"] = "sentence"
    alpha: Positive = 8.0
    rounds: Count = 3
    # How many queries of a batch are mixed. 0 is all.
    size: Annotated[int, NOT_NEGATIVE] = 0

    draws_stored_rows: ClassVar[bool] = True
    former: ClassVar[Presets] = {
        EVERY_DATASET: {
            "data.words": "glove.840B",
            "dfm.standardise": False,
            "dfm.dependence_cells": 0,
            "dfm.decoder_share": 1.0,
            "train.estimator_limit": 0.0,
        }
    }
    without_projection: ClassVar[str] = " For DFM's mixup alone, pass --config.dfm.disentangle=false."

    def setup(self) -> None:
        super().setup()
        self.decoder_hidden = Dense(self.width)
        self.decoder_output = Dense(self.width)

    @property
    def replaces_projection(self) -> bool:
        return self.disentangle

    def check(self, backbone: Backbone) -> None:
        if not backbone.takes_mixed_labels:
            raise UserError(
                "DFM mixes two queries' labels, and hides position from the cells. This backbone matches whole moments "
                "to slots one to one, and gives position to every layer itself. Use +shift"
            )
        if self.disentangle:
            super().check(backbone)
        elif self.mixup == "none":
            raise UserError("with neither mixup nor disentangling, DFM does nothing. Leave +dfm out")

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        """Partners are other queries of the same video, from the whole training set: a batch rarely holds one."""
        if self.mixup == "none":
            return {}
        anchors = list(range(len(draft.anchors)))[: self.size or None] * self.rounds
        partners = []
        for row in anchors:
            anchor = draft.anchors[row]
            others = [other for other in draft.pool.by_video[anchor.video.name] if other is not anchor] or [anchor]
            partners.append(draft.add_query(pick(others, random), draft.video_index[row]))
        shares = random.beta(self.alpha, self.alpha, len(anchors)).astype(np.float32)
        return {"anchors": np.array(anchors, np.int32), "partners": np.array(partners, np.int32), "shares": shares}

    def project(self, cells: Cells, backbone: Backbone) -> Cells:
        """Equation 3. Only the content goes on to meet the query."""
        content, location = self.separate(cells.values)
        return cells.with_values(content, location=location, entangled=cells.values)

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """The task loss becomes the mean over the clean pass and all rounds.

        It weights the losses against both targets. For cross-entropy that equals `mixed_labels`, and it fits any loss.
        """
        if self.mixup == "none":
            return pairings
        own, *others = pairings
        anchors, partners, shares = drawn["anchors"], drawn["partners"], drawn["shares"]
        partner_words = backbone.embed_words(take_rows(batch.tokens, partners))
        if self.mixup == "word":
            anchor_words = backbone.embed_words(take_rows(batch.tokens, anchors))
            queries = word_mixup(backbone.encode_queries, anchor_words, partner_words, shares)
        else:
            # This is `sentence_mixup`, with the anchors encoded already.
            queries = mix(take_rows(own.queries, anchors), backbone.encode_queries(partner_words), shares)
        targets = [(take_rows(batch.targets, anchors), shares), (take_rows(batch.targets, partners), 1 - shares)]
        each = own.weight / (1 + self.rounds)
        mixed = Pairing("mixed", take_rows(batch.video_index, anchors), queries, targets, self.rounds * each)
        return [own._replace(weight=each), *others, mixed]

    def terms(self, cells: Cells, backbone: Backbone) -> dict[str, Term]:
        """Equation 7 is L_info = MI(c; l) − E log q(v | c), so the decoder's term shares λ₂ with the dependence."""
        if not self.disentangle:
            return {}
        decoded = self.decoder_output(nn.relu(self.decoder_hidden(cells.values)))
        weight = self.decoder_share * self.dependence_weight
        decoder = Term(decoder_loss(decoded, cells.extras["entangled"], cells.mask), weight)
        return super().terms(cells, backbone) | {"decoder": decoder}
