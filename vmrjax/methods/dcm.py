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
    cells, width = location.shape
    m = query @ w5 + content @ w6
    attention = nn.softmax(m @ (location @ w7).T / width**0.5)
    return content + location @ w2 + attention @ (location @ w2) / cells


def logits_by_location(
    match: Callable[[Cells], Float[Array, "queries proposals"]], cells: Cells
) -> Float[Array, "locations queries proposals"]:
    """Returns f(q, v, l) of equation 3 for each l, by putting the whole prior on it. That is one pass for each."""

    def at(prior: Float[Array, " locations"]) -> Float[Array, "queries proposals"]:
        return match(cells.with_values(cells.values, prior=jnp.broadcast_to(prior, cells.mask.shape)))

    return jax.lax.map(at, jnp.eye(len(cells.grid), dtype=cells.values.dtype))


class Dcm(Disentangling):
    """DCM (Yang et al., SIGIR 2021): a causal intervention on location, and counterfactual negatives."""

    equations: Annotated[Literal["released", "paper"], IN_THE_MODEL] = "released"
    intervention: bool = True
    heads: Count = 4
    dropout: BelowOne = 0.1
    # The paper's η.
    location_weight: NotNegative = 1.0
    negatives: Literal["batch", "dataset"] = "batch"
    negative_weight: NotNegative = 1.0
    frobenius_weight: NotNegative = 1e-5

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
        """For each anchor, the video of a uniformly drawn annotation of another video.

        Another row of a shuffled batch is such a draw, and is encoded already. An anchor that has none gets weight 0.
        """
        if not self.has_negatives:
            return {}
        if self.negatives == "batch":
            names = [anchor.video.name for anchor in draft.anchors]
            return draw_from_batch(([row for row, name in enumerate(names) if name != own] for own in names), random)
        index, found = [], []
        for anchor in draft.anchors:
            other = anchor
            while other.video.name == anchor.video.name and len(draft.pool.by_video) > 1:
                other = pick(draft.pool.examples, random)
            index.append(draft.add_video_of(other))
            found.append(other is not anchor)
        return {"video_index": np.array(index, np.int32), "found": np.array(found, np.float32)}

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        return draft, sample_from_batch(self.make_rng("sample"), ~draft.shares_video) if self.has_negatives else {}

    def project(self, cells: Cells, backbone: Backbone) -> Cells:
        """Equation 1, and the part of equation 9 that needs no query."""
        if self.disentangle:
            content, location = self.disentangler(cells.values)
        else:
            content = self.disentangler.content(cells.values)
            location = jnp.broadcast_to(backbone.positions(cells), content.shape)
        ahead = self.adjustment.locations(content, location)._asdict() if self.intervention else {}
        return cells.with_values(content, location=location, **ahead)

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """Gives `counterfactual_loss` through the backbone's own loss: in another video, no proposal is right."""
        return with_negatives(pairings, drawn, self.negative_weight) if self.has_negatives else pairings

    def intervene(self, cells: Cells, queries: Text) -> Cells:
        """Equations 8 and 9: each proposal gains the expected effect of all its video's locations, not just its own."""
        if not self.intervention:
            return cells.with_values(cells.values + cells.extras["location"])
        chex.assert_shape(queries.values, (len(cells.values), 1, None))
        locations = Locations(*(cells.extras[name] for name in Locations._fields))
        prior = cells.extras.get("prior")
        return cells.with_values(self.adjustment.given(queries.values[:, 0], cells.values, locations, prior))

    def terms(self, cells: Cells, backbone: Backbone) -> dict[str, Term]:
        terms = super().terms(cells, backbone)
        if self.equations == "released":
            norms = frobenius_norm(cells.values) + frobenius_norm(cells.extras["location"])
            terms["frobenius"] = Term(norms, self.frobenius_weight)
        return terms
