"""The choices of scoring on which code bases differ. `docs/reference/metrics.md` says who makes which."""

import dataclasses
from typing import Annotated, Any, Literal

import numpy as np
from jaxtyping import Bool, Float

from vmrjax._support.ranges import Range, each
from vmrjax.metrics.ranking import Ties, exceeds

_RANK = Range(lambda value: 1 <= value <= 100, "from 1 to 100")
_THRESHOLD = Range(lambda value: 0 < value <= 1, "above 0 and at most 1")

# The settings that each protocol brings. DiDeMo's and QVHighlights' own scorers count ties as hits.
PROTOCOLS: dict[str, dict[str, Any]] = {
    "standard": {},
    "didemo": {"evaluation.protocol": "didemo", "evaluation.ties": "hit", "evaluation.thresholds": (0.5, 0.7, 1.0)},
    "qvhighlights": {"evaluation.protocol": "qvhighlights", "evaluation.ties": "hit"},
}


@dataclasses.dataclass(frozen=True)
class Conventions:
    protocol: Literal["standard", "didemo", "qvhighlights"] = "standard"  # Whose scorer to follow.
    ties: Ties = "miss"  # Whether an IoU equal to the threshold is a hit. `rounded` leaves it to floating point.
    labels: Literal["clipped", "as_written"] = "clipped"  # Whether labels are clipped to their video.
    ranks: Annotated[tuple[int, ...], each(_RANK)] = (1, 5)  # The n of R@n.
    thresholds: Annotated[tuple[float, ...], each(_THRESHOLD)] = (0.3, 0.5, 0.7)  # The IoU thresholds.

    def hits(self, overlaps: Float[np.ndarray, "*shape"], threshold: float) -> Bool[np.ndarray, "*shape"]:
        return exceeds(overlaps, threshold, self.ties)

    def named(self) -> dict[str, str]:
        """Returns the choices that every table of results states."""
        return {"protocol": self.protocol, "ties": self.ties, "labels": self.labels}

    @property
    def answers_needed(self) -> int:
        """DiDeMo's mean of three ranks can be k with one of them at 3k − 2, and it has 21 spans; mAP takes ten."""
        deepest = max(self.ranks)
        needed = {"standard": max(5, deepest), "didemo": max(21, 3 * deepest - 2), "qvhighlights": max(10, deepest)}
        return needed[self.protocol]
