"""The choices on which code bases differ. `docs/metrics.md` says who makes which."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from vmrjax.moments.spans import TIE

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Bool, Float


@dataclasses.dataclass(frozen=True)
class Conventions:
    protocol: str = "standard"
    # Whether an IoU equal to the threshold is a `miss` or a `hit`, or is left to floating-point rounding.
    ties: str = "miss"
    labels: str = "clipped"
    ranks: tuple[int, ...] = (1, 5)
    thresholds: tuple[float, ...] = (0.3, 0.5, 0.7)

    @classmethod
    def of(cls, evaluation: Any) -> Conventions:
        return cls(**{field.name: evaluation[field.name] for field in dataclasses.fields(cls)})

    def hits(self, overlaps: Float[np.ndarray, "*shape"], threshold: float) -> Bool[np.ndarray, "*shape"]:
        return overlaps > threshold + {"miss": TIE, "hit": -TIE, "rounded": 0}[self.ties]

    def named(self) -> dict[str, str]:
        return {"protocol": self.protocol, "ties": self.ties, "labels": self.labels}

    @property
    def answers_needed(self) -> int:
        """DiDeMo's mean of three ranks can be k with one of them at 3k − 2, and it has 21 spans; mAP takes ten."""
        deepest = max(self.ranks)
        return {"didemo": max(21, 3 * deepest - 2), "qvhighlights": max(10, deepest)}.get(
            self.protocol, max(5, deepest)
        )
