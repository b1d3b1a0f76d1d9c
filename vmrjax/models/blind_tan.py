"""Blind-TAN as DCM's authors built it: TCN with each cell's position code in place of its video (section 4.1.4)."""

import jax.numpy as jnp
import numpy as np

from vmrjax.data.batches import Arrays, Limits
from vmrjax.data.examples import Video
from vmrjax.models.backbone import Cells
from vmrjax.models.positions import check_position_width, position_code
from vmrjax.models.tcn import Tcn


class BlindTan(Tcn):
    @property
    def watches(self) -> bool:
        return False

    def check(self) -> None:
        super().check()
        check_position_width(self.width)

    def prepare_video(self, video: Video, limits: Limits) -> Arrays:
        """Only the shape matters."""
        return {"clips": np.zeros(self.clips_of(video), bool)}

    def encode_videos(self, videos: Arrays) -> Cells:
        count, clips = videos["clips"].shape
        grid = self.grid(clips)
        code = position_code(grid.cells, clips, self.width)
        return Cells(jnp.broadcast_to(code, (count, *code.shape)), jnp.ones((count, len(grid)), bool), grid)
