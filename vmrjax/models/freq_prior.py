"""DCM's Freq-Prior (section 4.1.4)."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from vmrjax._support.ranges import BelowOne, Count, NotNegative, Proportion
from vmrjax.models.base.configurable import Presets
from vmrjax.models.base.prior import Fitted, Prior, as_fitted, normalised_spans, ranked
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.grid import Grid, clip_count, shared_grid
from vmrjax.ops.spans import TIE, iou


@dataclasses.dataclass(frozen=True)
class FreqPrior(Prior):
    """Blind: the proposals that overlap the most training moments. Needs no features or words.

    A proposal's score is the fraction of training moments that it overlaps by more than `min_iou`.
    """

    clips: Count = 16  # N, the clips of its grid.
    # If not 0, a clip lasts this long instead, however much noise is put in front of the video.
    clip_seconds: NotNegative = 0.0
    sparse: bool = False  # Whether proposals longer than 16 clips thin out.
    min_iou: BelowOne = 0.7  # A moment counts for the proposals that it overlaps by more.
    nms: Proportion = 0.45  # The IoU threshold of non-maximum suppression.

    presets: ClassVar[Presets] = {
        # It counts exact spans there.
        "didemo": {"model.clip_seconds": 5.0, "model.min_iou": 0.99},
        "qvhighlights": {"model.clips": 75, "model.sparse": True},
        "tacos": {"model.clips": 128, "model.sparse": True},
    }

    def best_iou(self, example: Example) -> float:
        return float(self._grid(example).overlaps(example.video.duration, example.spans).max())

    def seconds_spanned(self, duration: float, parts: int) -> float:
        return parts * self.clip_seconds or duration

    def _grid(self, example: Example) -> Grid:
        return shared_grid(clip_count(example.video.duration, self.clips, self.clip_seconds), self.sparse)

    def fit(self, examples: Sequence[Example]) -> Fitted:
        grid = self._grid(examples[0])
        moments = normalised_spans(examples)
        frequencies = np.array([np.mean(iou(span, moments) > self.min_iou + TIE) for span in grid.spans(1.0)])
        return as_fitted([ranked(grid.edges, frequencies, self.nms)], grid.clips)
