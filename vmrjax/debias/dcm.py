"""DCM: Deconfounded Video Moment Retrieval with Causal Intervention (Yang et al., SIGIR 2021), as released."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmrjax.data.batches import Arrays, Batch, Draft
from vmrjax.debias.distance_correlation import distance_correlation
from vmrjax.debias.losses import frobenius_norm, reconstruction_loss
from vmrjax.debias.method import Method, Pairing
from vmrjax.errors import UserError
from vmrjax.models.backbone import Backbone, Cells, Term, Text
from vmrjax.models.layers import Dense, dropout, join_heads, split_heads


class Dcm(Method):
    width: int
    heads: int
    dropout: float
    location_weight: float
    negatives: str
    negative_weight: float
    reconstruction_weight: float
    dependence_weight: float
    frobenius_weight: float

    def setup(self) -> None:
        self.content = Dense(self.width)
        self.location = Dense(self.width)
        self.from_query = Dense(self.width)
        self.from_content = Dense(self.width)
        self.attention_query = Dense(self.width, use_bias=False)
        self.attention_key = Dense(self.width, use_bias=False)
        self.attention_value = Dense(self.width)

    @property
    def replaces_projection(self) -> bool:
        return True

    def check(self, backbone: Backbone) -> None:
        if self.width % 4 or self.width % self.heads:
            raise UserError(
                f"--config.model.width={self.width}: DCM needs a multiple of 4 for its position code, "
                f"and of --config.dcm.heads={self.heads}."
            )

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        """For each anchor, the video of a uniformly drawn annotation of another video.

        Another row of a shuffled batch is such a draw, and is encoded already. An anchor that has none gets weight 0.
        """
        if not self.negative_weight:
            return {}
        index, found = [], []
        for anchor in draft.anchors:
            name = anchor.video.name
            if self.negatives == "batch":
                others = [row for row, other in enumerate(draft.anchors) if other.video.name != name]
                index.append(random.choice(others) if others else 0)
                found.append(bool(others))
            else:
                other = anchor
                while other.video.name == name and len(draft.pool.by_video) > 1:
                    other = draft.pool.examples[random.integers(len(draft.pool.examples))]
                index.append(draft.add_video(other.video))
                found.append(other is not anchor)
        return {"video_index": np.array(index, np.int32), "found": np.array(found, np.float32)}

    def project(self, cells: Cells, backbone: Backbone) -> Cells:
        """Equation 1, and the parts of equation 9 that need no query."""
        content, location = self.content(cells.values), jnp.tanh(self.location(cells.values))
        return cells.with_values(
            content,
            location=location,
            probes=self.attention_query(self.from_content(nn.relu(content))),
            keys=self.attention_key(location),
            effects=nn.relu(self.attention_value(location)),
        )

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """The counterfactual loss of equation 11: in another video, no cell is right."""
        if not self.negative_weight:
            return pairings
        own = pairings[0]
        nowhere = jax.tree.map(jnp.zeros_like, own.targets[0][0])
        negative = Pairing(
            "negative", drawn["video_index"], own.queries, [(nowhere, drawn["found"])], self.negative_weight
        )
        return [*pairings, negative]

    def intervene(self, cells: Cells, queries: Text) -> Cells:
        """Equations 8 and 9: each cell gains the expected effect of all its video's locations, not just its own."""
        # W_Q is linear, so the query's share of m is projected apart from the content's.
        probes = cells.extras["probes"] + self.attention_query(self.from_query(nn.relu(queries.values)))
        effects = cells.extras["effects"]
        probes, keys, values = (split_heads(part, self.heads) for part in (probes, cells.extras["keys"], effects))
        weights = nn.softmax(probes * probes.shape[-1] ** -0.5 @ keys.mT)
        expected = join_heads(dropout(self, weights, self.dropout) @ values)
        return cells.with_values(cells.values + nn.relu(expected + self.location_weight * effects))

    def terms(self, cells: Cells, backbone: Backbone) -> dict[str, Term]:
        content, location = cells.values, cells.extras["location"]
        return {
            "reconstruction": Term(
                reconstruction_loss(location, backbone.positions(cells)), self.reconstruction_weight
            ),
            "dcor": Term(distance_correlation(content, location), self.dependence_weight),
            "frobenius": Term(frobenius_norm(content) + frobenius_norm(location), self.frobenius_weight),
        }
