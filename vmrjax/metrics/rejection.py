"""Scores a system that may answer "it is not there", on labels that say so of some queries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import Spans, query_metrics

# A presence under this is a rejection.
LEAST_PRESENCE = 0.5
KEPT_PERCENT = 95
COUNT, REJECTED, KEPT = "n_absent", "absent rejected", "present kept"
REJECTED_AT_KEPT = f"{REJECTED} at {KEPT_PERCENT}% kept"


class Replies(NamedTuple):
    """What a system said to some queries."""

    # Each query's moments, best first, or None where it gave no prediction.
    answers: Sequence[Sequence[Sequence[float]] | None]
    # Each query's probability that its moment is there. It may be None for all of them, or for some.
    presence: Sequence[float | None] | Float[np.ndarray, " queries"] | None = None

    def confidence(self, if_missing: float) -> Float[np.ndarray, " queries"]:
        """Returns each query's presence: -inf if it has no moments, and NaN if it has some but states none."""
        stated = np.full(len(self.answers), np.nan) if self.presence is None else np.array(self.presence, float)
        pairs = zip(self.answers, stated, strict=True)
        return np.array([if_missing if moments is None else value if moments else -np.inf for moments, value in pairs])


def with_rejection(metric: str) -> str:
    """Returns the name of a metric's counterpart: `R@1 with rejection,IoU=0.5` for `R@1,IoU=0.5`."""
    kind, comma, threshold = metric.partition(",")
    return f"{kind} with rejection{comma}{threshold}"


def rejection_metrics(present: Replies, truths: Spans, absent: Replies, conventions: Conventions) -> dict[str, float]:
    """Returns the figures of rejection in percent, or none without absent queries. `truths` are the present ones'.

    Recall with rejection is over all queries: a present one must be kept and hit, and an absent one rejected. A query
    without a prediction is wrong, whichever kind it is.
    """
    if not absent.answers:
        return {}
    of_present, of_absent = present.confidence(if_missing=-np.inf), absent.confidence(if_missing=np.inf)
    is_kept, is_rejected = ~(of_present < LEAST_PRESENCE), of_absent < LEAST_PRESENCE
    found = {COUNT: len(is_rejected), REJECTED: _percent(is_rejected)}
    if not present.answers:
        return found
    found[KEPT] = _percent(is_kept)
    threshold = np.sort(of_present)[-math.ceil(KEPT_PERCENT * len(of_present) / 100)]
    # No threshold keeps that many if too many have no moments.
    if np.isfinite(threshold) and not (np.isnan(of_present).any() or np.isnan(of_absent).any()):
        found[REJECTED_AT_KEPT] = _percent(of_absent < threshold)
    answers = [moments or [] for moments in present.answers]
    for name, values in query_metrics(answers, truths, None, conventions).items():
        if name == "mIoU" or name.startswith("R@"):
            found[with_rejection(name)] = float(np.concatenate([values * is_kept, 100 * is_rejected]).mean())
    return found


def _percent(holds: Bool[np.ndarray, " queries"]) -> float:
    return 100 * float(holds.mean())
