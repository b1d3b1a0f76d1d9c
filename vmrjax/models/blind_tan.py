"""Blind-TAN as DCM's authors built it: TCN with each proposal's position code in place of its video (section 4.1.4)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from vmrjax._support.ranges import Odd
from vmrjax.layers.basic import check_position_width, position_code
from vmrjax.models.base.backbone import Cells
from vmrjax.models.inputs.batches import Arrays, PadShapes
from vmrjax.models.inputs.examples import Video
from vmrjax.models.tcn import Tcn


class BlindTan(Tcn):
    """Blind: TCN with 3×3 kernels on the query and the positions alone. Needs no features."""

    kernel: Odd = 3  # The side of each convolution.

    uses_video: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        check_position_width(self.width)

    def padded_rows(self, video: Video, pad_shapes: PadShapes) -> int:
        return 0

    def describe_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        """Returns an array whose shape alone tells the number of clips."""
        return {"clips": np.zeros(self.clips_of(video), bool)}

    def encode_videos(self, videos: Arrays) -> Cells:
        count, clips = videos["clips"].shape
        grid = self.grid(clips)
        code = position_code(grid.indices, clips, self.width)
        return Cells(jnp.broadcast_to(code, (count, *code.shape)), jnp.ones((count, len(grid)), bool), grid)
