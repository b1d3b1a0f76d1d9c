"""2D-TAN: Learning 2D Temporal Adjacent Networks for Moment Localization (Zhang et al., AAAI 2020)."""

from typing import ClassVar, Literal

import flax.linen as nn
from jaxtyping import Array, Float

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import Count, Odd, Positive
from vmrjax.layers.basic import Dense, normalise
from vmrjax.layers.proposals import ProposalMap, TemporalAdjacentNetwork
from vmrjax.layers.text import Text
from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.configurable import ACTIVITYNET, EVERY_DATASET, Presets
from vmrjax.models.base.map_backbone import Logits, MapBackbone
from vmrjax.ops.grid import Grid
from vmrjax.ops.precision import at_least_float32

_AUTHORS_WIDTH = 512


class Tan(MapBackbone):
    """2D-TAN (Zhang et al., AAAI 2020): eight count-normalised 5×5 convolutions over sparse proposals."""

    kernel: Odd = 5  # The side of each convolution.
    layers: Count = 8  # The number of convolutions.
    sparse: bool = True
    # A proposal's feature: the maximum over its clips, or stacked convolutions.
    proposals: Literal["pool", "conv"] = "pool"
    # A factor on each layer. Unset, it is 1 at width 512, and below that the kernel's area, or only location is
    # learned.
    gain: Positive | None = None

    presets: ClassVar[Presets] = {
        EVERY_DATASET: {"train.epochs": 100},
        ACTIVITYNET: {"model.clips": 64, "model.kernel": 9, "model.layers": 4, "train.batch_size": 32},
        # Its authors never used DiDeMo, so this is DCM's.
        "didemo": {"train.epochs": 20},
    }

    def setup(self) -> None:
        super().setup()
        self.convolved_proposals = ProposalMap(convolved=True)

    def check(self) -> None:
        super().check()
        if self.proposals == "conv" and self.clip_seconds:
            raise UserError(
                "--config.model.proposals=conv has a layer for each length, so its map cannot grow. Use pool."
            )

    @property
    def stack_gain(self) -> float:
        """Returns the factor on each convolution's output.

        The original has none, so each layer shrinks its signal by the window's area until its weights have grown.
        A narrow model spends its few channels on position meanwhile, and never learns to watch. A gain of that area
        leaves the family of functions as it is, and cures that.
        """
        return self.gain or (1 if self.width >= _AUTHORS_WIDTH else self.kernel**2)

    def propose(self, clips: Float[Array, "videos clips width"], grid: Grid) -> Float[Array, "videos proposals width"]:
        return self.convolved_proposals(clips, grid) if self.proposals == "conv" else super().propose(clips, grid)

    @nn.compact
    def match(self, proposals: Cells, queries: Text) -> Logits:
        network = TemporalAdjacentNetwork(self.layers, self.kernel, self.stack_gain, self.convolution)
        nn.share_scope(self, network)
        fused = normalise(Dense(self.width, name="query_projection")(queries.values) * proposals.values)
        return Dense(1, name="logit")(at_least_float32(network(fused, proposals.grid)))[..., 0]
