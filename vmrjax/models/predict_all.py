"""PredictAll (Yuan et al., 2021)."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from vmrjax.models.base.prior import Fitted, Prior, as_fitted, ranked
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.grid import shared_grid


@dataclasses.dataclass(frozen=True)
class PredictAll(Prior):
    """Blind: always the whole video. Needs no features or words."""

    aims_at_moments: ClassVar[bool] = False

    def best_iou(self, example: Example) -> float:
        return float(shared_grid(1).overlaps(example.video.duration, example.spans)[0])

    def fit(self, examples: Sequence[Example]) -> Fitted:
        return as_fitted([ranked(np.array([[0, 1]]), np.ones(1), threshold=0)], parts=1)
