"""DFM: Mixup-Augmented Temporally Debiased Video Grounding with Content-Location Disentanglement (Wang et al., 2023).

Equations 1 and 2 are `layers.word_mixup` and `layers.sentence_mixup`, equation 3 is `layers.Disentangler`, and
`losses.club_bound` estimates the mutual information of equation 7.

No official code exists. `docs/models.md` says which choices are the paper's and which are ours.
"""

from typing import Annotated, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import NOT_NEGATIVE, Count, NotNegative, Positive
from vmrjax.layers.basic import Dense
from vmrjax.layers.mixup import mix, word_mixup
from vmrjax.losses.disentangling import decoder_loss
from vmrjax.methods.base.disentangling import Disentangling
from vmrjax.methods.base.method import Pairing, take_rows
from vmrjax.models.base.backbone import Backbone, Cells, Term
from vmrjax.models.inputs.arrays import ArrayDraft, choose
from vmrjax.models.inputs.batches import Arrays, Batch, Draft
from vmrjax.models.inputs.windows import pick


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

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        """Partners are the other examples with the same video id. One that has none is mixed with itself."""
        if self.mixup == "none":
            return draft, {}
        for_partners, for_shares = jax.random.split(self.make_rng("sample"))
        anchors = np.tile(np.arange(len(draft.video))[: self.size or None], self.rounds)
        others = draft.shares_video & ~np.eye(len(draft.video), dtype=bool)
        partners, found = choose(for_partners, others[anchors])
        draft, rows = draft.with_queries(jnp.where(found, partners, anchors), anchors)
        shares = jax.random.beta(for_shares, self.alpha, self.alpha, anchors.shape)
        return draft, {"anchors": anchors, "partners": rows, "shares": shares}

    def project(self, cells: Cells, backbone: Backbone) -> Cells:
        """Equation 3. Only the content goes on to meet the query."""
        content, location = self.disentangler(cells.values)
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
