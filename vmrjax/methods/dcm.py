"""DCM: Deconfounded Video Moment Retrieval with Causal Intervention (Yang et al., SIGIR 2021).

The functions are the paper's equations as written, and the layers that run are tested against them. `equations` chooses
between `layers.PaperIntervention` and the released `layers.Intervention`. Equation 1 is `layers.Disentangler`.
"""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import BelowOne, Count, NotNegative
from vmrjax.layers.deconfounding import Intervention, Locations, PaperIntervention
from vmrjax.layers.text import Text
from vmrjax.losses.disentangling import frobenius_norm
from vmrjax.methods.base.disentangling import Disentangling
from vmrjax.methods.base.method import Pairing
from vmrjax.methods.negatives import draw_from_batch, sample_from_batch, with_negatives
from vmrjax.models.base.backbone import Backbone, Cells, Term
from vmrjax.models.base.configurable import ACTIVITYNET, IN_THE_MODEL, Presets
from vmrjax.models.base.map_backbone import MapBackbone
from vmrjax.models.inputs.arrays import ArrayDraft
from vmrjax.models.inputs.batches import Arrays, Batch, Draft
from vmrjax.models.inputs.windows import pick
from vmrjax.ops.precision import at_least_float32


def backdoor_adjustment(logits: Float[Array, "locations *proposals"]) -> Float[Array, "*proposals"]:
    """Equations 2 to 4: P(Y | do(Q, V)) = Σ_l σ(f(q, v, l)) P(l), with every location equally likely."""
    return nn.sigmoid(logits).mean(axis=0)


def normalised_geometric_mean(probabilities: Float[Array, "locations *proposals"]) -> Float[Array, "*proposals"]:
    """Equation 5, the NWGM that stands in for that sum: G(p) / (G(p) + G(1 − p)), which for sigmoids is σ(E_l f)."""
    agreeing = jnp.exp(jnp.log(probabilities).mean(axis=0))
    disagreeing = jnp.exp(jnp.log1p(-probabilities).mean(axis=0))
    return agreeing / (agreeing + disagreeing)


def intervention(
    query: Float[Array, " width"],
    content: Float[Array, "proposals width"],
    location: Float[Array, "proposals width"],
    *,
    w2: Float[Array, "width width"],
    w5: Float[Array, "width width"],
    w6: Float[Array, "width width"],
    w7: Float[Array, "width width"],
) -> Float[Array, "proposals width"]:
    """Equations 8 and 9: returns v̄ + E[h(l)], which meets the query in place of each proposal.

    Here v̄ = c + W₂l, E[h(l)] = (1/C) Σ_k softmax_k((W₇l_k)ᵀm / √d) W₂l_k, and m = W₅q + W₆c.
    """
    count, width = location.shape
    m = query @ w5 + content @ w6
    attention = nn.softmax(m @ (location @ w7).T / width**0.5)
    return content + location @ w2 + attention @ (location @ w2) / count


def logits_by_location(
    match: Callable[[Cells], Float[Array, "queries proposals"]], proposals: Cells
) -> Float[Array, "locations queries proposals"]:
    """Returns f(q, v, l) of equation 3 for each l, by putting the whole prior on it. That is one pass for each."""

    def at(prior: Float[Array, " locations"]) -> Float[Array, "queries proposals"]:
        return match(proposals.with_values(proposals.values, prior=jnp.broadcast_to(prior, proposals.mask.shape)))

    return jax.lax.map(at, jnp.eye(len(proposals.grid), dtype=proposals.values.dtype))


class Dcm(Disentangling):
    """DCM (Yang et al., SIGIR 2021): a causal intervention on location, and counterfactual negatives."""

    # The released model, or the paper's equations.
    equations: Annotated[Literal["released", "paper"], IN_THE_MODEL] = "released"
    intervention: bool = True  # Without it, there is no counterfactual loss either.
    heads: Count = 4  # The heads of the released attention.
    dropout: BelowOne = 0.1  # The dropout of the released attention.
    location_weight: NotNegative = 1.0  # The paper's η.
    # Whether all that location adds to the content is scaled by one learned number, which starts at zero.
    gated: bool = False
    # Where the wrong video is drawn. `dataset` is the authors' way, and is better for batches of a few queries.
    negatives: Literal["batch", "dataset"] = "batch"
    negative_weight: NotNegative = 1.0  # The weight of the counterfactual loss.
    frobenius_weight: NotNegative = 1e-5  # The weight of the released model's Frobenius term.

    draws_stored_rows: ClassVar[bool] = True
    presets: ClassVar[Presets] = {ACTIVITYNET: {"train.epochs": 20}, "didemo": {"dcm.reconstruction_weight": 0.5}}

    def setup(self) -> None:
        super().setup()
        self.adjustment = (
            Intervention(self.width, self.heads, self.dropout, self.location_weight)
            if self.equations == "released"
            else PaperIntervention(self.width, self.location_weight)
        )
        nn.share_scope(self, self.adjustment)
        if self.gated:
            self.gate = self.param("gate", nn.initializers.zeros, ())

    @property
    def replaces_projection(self) -> bool:
        return True

    @property
    def bounds_location(self) -> bool:
        return self.equations == "released"

    @property
    def has_negatives(self) -> bool:
        """Table 3 counts the counterfactual loss as part of the intervention."""
        return self.intervention and self.negative_weight > 0

    def check(self, backbone: Backbone) -> None:
        if not isinstance(backbone, MapBackbone):
            raise UserError(
                "DCM averages over the locations of proposals, and trains all proposals of a wrong video "
                "towards zero. This backbone has no proposals with features of their own. Use tcn, cmi or tan"
            )
        super().check(backbone)
        if self.equations == "released" and self.width % self.heads:
            raise UserError(f"--config.model.width={self.width} must be a multiple of --config.dcm.heads={self.heads}")

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        """For each example, the video of a uniformly drawn annotation of another video.

        Another row of a shuffled batch is such a draw, and is encoded already. An example that has none gets weight 0.
        """
        if not self.has_negatives:
            return {}
        if self.negatives == "batch":
            names = [example.video.name for example in draft.examples]
            return draw_from_batch(([row for row, name in enumerate(names) if name != own] for own in names), random)
        index, found = [], []
        for example in draft.examples:
            other = example
            while other.video.name == example.video.name and len(draft.pool.by_video) > 1:
                other = pick(draft.pool.examples, random)
            index.append(draft.add_video_of(other))
            found.append(other is not example)
        return {"video_index": np.array(index, np.int32), "found": np.array(found, np.float32)}

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        return draft, sample_from_batch(self.make_rng("sample"), ~draft.shares_video) if self.has_negatives else {}

    def project(self, proposals: Cells, backbone: Backbone) -> Cells:
        """Equation 1, and the part of equation 9 that needs no query."""
        if self.disentangle:
            content, location = self.disentangler(proposals.values)
        else:
            content = self.disentangler.content(proposals.values)
            location = jnp.broadcast_to(backbone.positions(proposals), content.shape)
        ahead = self.adjustment.locations(content, location)._asdict() if self.intervention else {}
        return proposals.with_values(content, location=location, **ahead)

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """Gives `counterfactual_loss` through the backbone's own loss: in another video, no proposal is right."""
        return with_negatives(pairings, drawn, self.negative_weight) if self.has_negatives else pairings

    def intervene(self, proposals: Cells, queries: Text) -> Cells:
        """Equations 8 and 9: each proposal gains the expected effect of all its video's locations, not just its own."""
        content = proposals.values
        if self.intervention:
            chex.assert_shape(queries.values, (len(content), 1, None))
            locations = Locations(*(proposals.extras[name] for name in Locations._fields))
            adjusted = self.adjustment.given(queries.values[:, 0], content, locations, proposals.extras.get("prior"))
        else:
            adjusted = content + proposals.extras["location"]
        return proposals.with_values(content + self.gate * (adjusted - content) if self.gated else adjusted)

    def terms(self, proposals: Cells, backbone: Backbone) -> dict[str, Term]:
        terms = super().terms(proposals, backbone)
        if self.equations == "released":
            norms = frobenius_norm(proposals.values) + frobenius_norm(proposals.extras["location"])
            terms["frobenius"] = Term(norms, self.frobenius_weight)
        if self.gated:
            # It is no loss, and is here to be logged.
            terms["gate"] = Term(at_least_float32(self.gate), 0.0)
        return terms
