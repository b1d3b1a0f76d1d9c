"""DCM: Deconfounded Video Moment Retrieval with Causal Intervention (Yang et al., SIGIR 2021).

The functions are the paper's equations as written. The class runs a folded form of them, which does the work that needs
no query once for each video, and is tested against them. Its `equations` chooses between the paper and the released
model; `docs/models.md` lists where they differ. Equation 1 is `disentangle`, in `shared/disentangling.py`.
"""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vmrjax.config.parts import ACTIVITYNET, EVERY_DATASET, IN_THE_MODEL, Presets
from vmrjax.config.ranges import BelowOne, Count, NotNegative
from vmrjax.data.batches import Arrays, Batch, Draft
from vmrjax.data.windows import pick
from vmrjax.kernels.precision import at_least_float32
from vmrjax.methods.negatives import draw_from_batch, with_negatives
from vmrjax.methods.shared.disentangling import Disentangling
from vmrjax.methods.shared.losses import frobenius_norm
from vmrjax.methods.shared.method import Pairing
from vmrjax.models.shared.backbone import Backbone, Cells, Term, Text
from vmrjax.models.shared.dropout import dropout
from vmrjax.models.shared.layers import Dense, join_heads, split_heads
from vmrjax.models.shared.map_backbone import MapBackbone
from vmrjax.support.errors import UserError


def backdoor_adjustment(logits: Float[Array, "locations *cells"]) -> Float[Array, "*cells"]:
    """Equations 2 to 4: P(Y | do(Q, V)) = Σ_l σ(f(q, v, l)) P(l), with every location equally likely."""
    return nn.sigmoid(logits).mean(axis=0)


def normalised_geometric_mean(probabilities: Float[Array, "locations *cells"]) -> Float[Array, "*cells"]:
    """Equation 5, the NWGM that stands in for that sum: G(p) / (G(p) + G(1 − p)), which for sigmoids is σ(E_l f)."""
    agreeing = jnp.exp(jnp.log(probabilities).mean(axis=0))
    disagreeing = jnp.exp(jnp.log1p(-probabilities).mean(axis=0))
    return agreeing / (agreeing + disagreeing)


def intervention(
    query: Float[Array, " width"],
    content: Float[Array, "cells width"],
    location: Float[Array, "cells width"],
    *,
    w2: Float[Array, "width width"],
    w5: Float[Array, "width width"],
    w6: Float[Array, "width width"],
    w7: Float[Array, "width width"],
) -> Float[Array, "cells width"]:
    """Equations 8 and 9: returns v̄ + E[h(l)], which meets the query in place of each cell.

    Here v̄ = c + W₂l, E[h(l)] = (1/C) Σ_k softmax_k((W₇l_k)ᵀm / √d) W₂l_k, and m = W₅q + W₆c.
    """
    cells, width = location.shape
    m = query @ w5 + content @ w6
    attention = nn.softmax(m @ (location @ w7).T / width**0.5)
    return content + location @ w2 + attention @ (location @ w2) / cells


def counterfactual_loss(logits: Float[Array, "queries cells"]) -> Float[Array, ""]:
    """The second term of equation 11: the cross-entropy against zeros of each query's logits in another video."""
    return -nn.log_sigmoid(-logits).mean()


def logits_by_location(
    match: Callable[[Cells], Float[Array, "queries cells"]], cells: Cells
) -> Float[Array, "locations queries cells"]:
    """Returns f(q, v, l) of equation 3 for each l, by putting the whole prior on it. That is one pass for each."""

    def at(prior: Float[Array, " locations"]) -> Float[Array, "queries cells"]:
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
    former: ClassVar[Presets] = {
        EVERY_DATASET: {"dcm.standardise": False, "dcm.dependence_cells": 0, "train.estimator_limit": 0.0}
    }

    def setup(self) -> None:
        super().setup()
        self.from_query = Dense(self.width, use_bias=self.is_released)
        self.from_content = Dense(self.width, use_bias=self.is_released)
        self.attention_query = Dense(self.width, use_bias=False)
        self.attention_key = Dense(self.width, use_bias=False)
        self.attention_value = Dense(self.width, use_bias=self.is_released)

    @property
    def replaces_projection(self) -> bool:
        return True

    @property
    def is_released(self) -> bool:
        return self.equations == "released"

    @property
    def has_negatives(self) -> bool:
        """Table 3 counts the counterfactual loss as part of the intervention."""
        return self.intervention and self.negative_weight > 0

    def check(self, backbone: Backbone) -> None:
        if not isinstance(backbone, MapBackbone):
            raise UserError(
                "DCM averages over the locations of candidate moments, and trains all candidates of a wrong video "
                "towards zero. This backbone has no candidates with features of their own. Use tcn, cmi or tan"
            )
        super().check(backbone)
        if self.is_released and self.width % self.heads:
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

    def project(self, cells: Cells, backbone: Backbone) -> Cells:
        """Equation 1, and the parts of equation 9 that need no query."""
        if self.disentangle:
            content, location = self.separate(cells.values, squash=self.is_released)
        else:
            content = self.content(cells.values)
            location = jnp.broadcast_to(backbone.positions(cells), content.shape)
        cells = cells.with_values(content, location=location)
        if not self.intervention:
            return cells
        effects = self.attention_value(location)
        return cells.with_values(
            content,
            probes=self._by_head(self._probe(self.from_content, content)),
            keys=self._by_head(self.attention_key(location)),
            effects=self._by_head(nn.relu(effects) if self.is_released else effects),
            # P(l) of equation 2.
            prior=jnp.full(cells.mask.shape, 1 / len(cells.grid), at_least_float32(content).dtype),
        )

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """Gives `counterfactual_loss` through the backbone's own loss: in another video, no cell is right."""
        return with_negatives(pairings, drawn, self.negative_weight) if self.has_negatives else pairings

    def intervene(self, cells: Cells, queries: Text) -> Cells:
        """Runs `intervention`: each cell gains the expected effect of all its video's locations, not just its own."""
        if not self.intervention:
            return cells.with_values(cells.values + cells.extras["location"])
        effects = cells.extras["effects"]
        chex.assert_shape(queries.values, (len(cells.values), 1, None))
        probes = cells.extras["probes"] + self._by_head(self._probe(self.from_query, queries.values))
        weights = nn.softmax(at_least_float32(probes * probes.shape[-1] ** -0.5 @ cells.extras["keys"].mT))
        # The released model leaves out equation 9's 1/C.
        weights *= cells.extras["prior"][:, None, None] * (len(cells.grid) if self.is_released else 1)
        expected = dropout(self, weights, self.dropout if self.is_released else 0).astype(effects.dtype) @ effects
        change = join_heads(expected + self.location_weight * effects)
        return cells.with_values(cells.values + (nn.relu(change) if self.is_released else change))

    def terms(self, cells: Cells, backbone: Backbone) -> dict[str, Term]:
        terms = super().terms(cells, backbone)
        if self.is_released:
            norms = frobenius_norm(cells.values) + frobenius_norm(cells.extras["location"])
            terms["frobenius"] = Term(norms, self.frobenius_weight)
        return terms

    def _probe(self, projection: Dense, values: Float[Array, "rows steps width"]) -> Float[Array, "rows steps width"]:
        """One of the two summands of m. W_Q is linear, so it is applied to each apart."""
        if not self.is_released:
            return projection(values)
        is_query = values.shape[1] == 1
        values = nn.relu(values)
        return self.attention_query(projection(values)) if is_query else projection(values, then=self.attention_query)

    def _by_head(self, values: Float[Array, "rows steps width"]) -> Float[Array, "rows heads steps part"]:
        return split_heads(values, self.heads if self.is_released else 1)
