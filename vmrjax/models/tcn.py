"""TCN, the backbone of DCM's released model. Unlike 2D-TAN, it keeps its mask and divides by no counts."""

from typing import Literal

import flax.linen as nn

from vmrjax._support.ranges import Count, Odd
from vmrjax.layers.basic import Dense, normalise
from vmrjax.layers.proposals import TemporalCNN
from vmrjax.layers.text import Text
from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.map_backbone import Logits, MapBackbone
from vmrjax.ops.precision import at_least_float32


class Tcn(MapBackbone):
    """TCN (DCM, equation 7): three 5×5 convolutions over the map of proposals."""

    kernel: Odd = 5  # The side of each convolution.
    layers: Count = 3  # The number of convolutions.
    equations: Literal["released", "paper"] = "released"  # The released model, or the paper's equation 7.

    def project(self, proposals: Cells) -> Cells:
        return super().project(proposals) if self.equations == "released" else proposals

    @nn.compact
    def match(self, proposals: Cells, queries: Text) -> Logits:
        """Returns the logits of DCM's equation 7. The released model adds a normalisation and a residual branch."""
        network = TemporalCNN(self.layers, self.kernel, self.convolution)
        nn.share_scope(self, network)
        if self.equations == "paper":
            query = Dense(self.width, use_bias=False, name="query_projection")(queries.values)
            hidden = network(query * proposals.values, proposals.grid)
        else:
            fused = normalise(Dense(self.width, name="query_projection")(queries.values) * proposals.values)
            hidden = network(fused, proposals.grid) + nn.relu(Dense(self.width, name="residual")(fused))
        return Dense(1, use_bias=False, name="logit")(at_least_float32(hidden))[..., 0]
