"""Earlier fits of `few_shot`."""

from typing import Self

import numpy as np

from vmrjax.models.base.prior import Fitted
from vmrjax.models.few_shot import FewShot


class FewShotOfLooks(FewShot):
    """Before format 8, a fit held neither how moments unfold nor how far their lengths vary."""

    def given(self, fitted: Fitted) -> Self:
        if not fitted:
            return self
        labels, width = np.shape(fitted["looks"])
        return super().given({"courses": np.zeros((labels, 2 * width), np.float32), "spread": self.spread, **fitted})
