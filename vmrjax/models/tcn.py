"""TCN, the backbone of DCM's released model. Unlike 2D-TAN, it keeps its mask and divides by no counts."""

import flax.linen as nn

from vmrjax.models.backbone import Cells, Text
from vmrjax.models.convolution import MapConvolution
from vmrjax.models.layers import Dense, at_least_float32, normalise
from vmrjax.models.map_backbone import Logits, MapBackbone, same_cells


class Tcn(MapBackbone):
    kernel: int
    layers: int
    equations: str

    def project(self, cells: Cells) -> Cells:
        return super().project(cells) if self.equations == "released" else cells

    @nn.compact
    def match(self, cells: Cells, queries: Text) -> Logits:
        """DCM's equation 7. The released model adds a normalisation, and a residual branch around the convolutions."""
        released = self.equations == "released"
        query = Dense(self.width, use_bias=released, name="query_projection")(queries.values)
        fused = (query * cells.values).swapaxes(0, 1)
        hidden = fused = normalise(fused) if released else fused
        for layer in range(self.layers):
            convolution = MapConvolution(self.convolution, name=f"convolution_{layer}")
            hidden = nn.relu(convolution(hidden, same_cells(cells.grid, self.kernel)))
        if released:
            hidden += nn.relu(Dense(self.width, name="residual")(fused))
        return Dense(1, use_bias=False, name="logit")(at_least_float32(hidden))[..., 0].T
