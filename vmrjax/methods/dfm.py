"""DFM: Mixup-Augmented Temporally Debiased Video Grounding with Content-Location Disentanglement (Wang et al., 2023).

Equations 1 and 2 are `layers.word_mixup` and `layers.sentence_mixup`, equation 3 is `layers.Disentangler`, and
`losses.club_bound` estimates the mutual information of equation 7.

No official code exists. `docs/papers/dfm.md` says which choices are the paper's and which are ours.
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

    reconstruction_weight: NotNegative = 0.1  # The paper's λ₁. It gives no value, so this was chosen on validation.
    dependence: Literal["dcor", "club", "none"] = "club"
    # The decoder's weight, as a share of λ₂. At the paper's 1, nothing asks the content to forget its place: l is a
    # function of v, so MI(c; l) − MI(c; v) = −MI(c; v | l).
    decoder_share: NotNegative = 1.0
    mixup: Literal["word", "sentence", "none"] = "sentence"  # Mixes word embeddings, or encoded sentences.
    alpha: Positive = 8.0  # The mixing share is drawn from Beta(α, α).
    rounds: Count = 3  # The mixed passes of a step.
    size: Annotated[int, NOT_NEGATIVE] = 0  # How many queries of a batch are mixed. 0 is all.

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
                "DFM mixes two queries' labels, and hides position from proposals. This backbone matches whole moments "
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
        examples = list(range(len(draft.examples)))[: self.size or None] * self.rounds
        partners = []
        for row in examples:
            example = draft.examples[row]
            others = [other for other in draft.pool.by_video[example.video.name] if other is not example] or [example]
            partners.append(draft.add_query(pick(others, random), draft.video_index[row]))
        shares = random.beta(self.alpha, self.alpha, len(examples)).astype(np.float32)
        return {"examples": np.array(examples, np.int32), "partners": np.array(partners, np.int32), "shares": shares}

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        """Partners are the other examples with the same video id. One that has none is mixed with itself."""
        if self.mixup == "none":
            return draft, {}
        for_partners, for_shares = jax.random.split(self.make_rng("sample"))
        examples = np.tile(np.arange(len(draft.video))[: self.size or None], self.rounds)
        others = draft.shares_video & ~np.eye(len(draft.video), dtype=bool)
        partners, found = choose(for_partners, others[examples])
        draft, rows = draft.with_queries(jnp.where(found, partners, examples), examples)
        shares = jax.random.beta(for_shares, self.alpha, self.alpha, examples.shape)
        return draft, {"examples": examples, "partners": rows, "shares": shares}

    def project(self, encoded: Cells, backbone: Backbone) -> Cells:
        """Equation 3. Only the content goes on to meet the query."""
        content, location = self.disentangler(encoded.values)
        return encoded.with_values(content, location=location, entangled=encoded.values)

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """The task loss becomes the mean over the clean pass and all rounds.

        It weights the losses against both targets. For cross-entropy that equals `mixed_labels`, and it fits any loss.
        """
        if self.mixup == "none":
            return pairings
        own, *others = pairings
        examples, partners, shares = drawn["examples"], drawn["partners"], drawn["shares"]
        partner_words = backbone.embed_words(take_rows(batch.tokens, partners))
        if self.mixup == "word":
            own_words = backbone.embed_words(take_rows(batch.tokens, examples))
            queries = word_mixup(backbone.encode_queries, own_words, partner_words, shares)
        else:
            # This is `sentence_mixup`, with the examples encoded already.
            queries = mix(take_rows(own.queries, examples), backbone.encode_queries(partner_words), shares)
        targets = [(take_rows(batch.targets, examples), shares), (take_rows(batch.targets, partners), 1 - shares)]
        each = own.weight / (1 + self.rounds)
        mixed = Pairing("mixed", take_rows(batch.video_index, examples), queries, targets, self.rounds * each)
        return [own._replace(weight=each), *others, mixed]

    def terms(self, encoded: Cells, backbone: Backbone) -> dict[str, Term]:
        """Equation 7 is L_info = MI(c; l) − E log q(v | c), so the decoder's term shares λ₂ with the dependence."""
        if not self.disentangle:
            return {}
        decoded = self.decoder_output(nn.relu(self.decoder_hidden(encoded.values)))
        weight = self.decoder_share * self.dependence_weight
        decoder = Term(decoder_loss(decoded, encoded.extras["entangled"], encoded.mask), weight)
        return super().terms(encoded, backbone) | {"decoder": decoder}
