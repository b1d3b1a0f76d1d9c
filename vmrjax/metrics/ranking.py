"""The metrics of ranked answers.

`found` holds each query's spans, best first, and `truths` its true span or spans. An answer may hit any of those, and
an empty span, such as (0, 0), is padding. The means are in percent, as in the papers' tables.
"""

from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float

from vmrjax.ops.spans import TIE, as_arrays, iou

Found = Float[Any, "queries answers 2"]
Truths = Float[Any, "queries *truths 2"]
Durations = Float[Any, " queries"] | float
# Whether an IoU equal to the threshold is a `miss` or a `hit`, or is left to floating-point rounding.
Ties = Literal["miss", "hit", "rounded"]

_TIE_IN_FLOAT32 = 1e-6


def recall(found: Found, truths: Truths, threshold: float = 0.5, rank: int = 1, ties: Ties = "miss") -> Float[Any, ""]:
    """Returns R@rank,IoU=threshold: how often one of the first `rank` answers has an IoU above the threshold."""
    return 100 * hits(found, truths, threshold, rank, ties).mean()


def discounted_recall(
    found: Found, truths: Truths, threshold: float = 0.5, rank: int = 1, ties: Ties = "miss", durations: Durations = 1.0
) -> Float[Any, ""]:
    """Returns dR@rank,IoU=threshold (Yuan et al., 2021). Spans in seconds need their videos' `durations`."""
    return 100 * discounted_hits(found, truths, threshold, rank, ties, durations).mean()


def mean_iou(found: Found, truths: Truths) -> Float[Any, ""]:
    """Returns mIoU, the mean IoU of the first answers."""
    return 100 * top_iou(found, truths).mean()


def hits(
    found: Found, truths: Truths, threshold: float = 0.5, rank: int = 1, ties: Ties = "miss"
) -> Bool[Any, " queries"]:
    """Returns whether each query counts towards `recall`."""
    return exceeds(iou(*_pairs(found, truths, rank)), threshold, ties).any(axis=(1, 2))


def discounted_hits(
    found: Found, truths: Truths, threshold: float = 0.5, rank: int = 1, ties: Ties = "miss", durations: Durations = 1.0
) -> Float[Any, " queries"]:
    """Returns each query's best hit, counted as (1 − |ŝ − s|/D)(1 − |ê − e|/D) in a video of duration D."""
    xp, (found, truths, seconds) = as_arrays(*_pairs(found, truths, rank), durations)
    discounts = xp.clip(1 - abs(found - truths) / seconds.reshape(-1, 1, 1, 1), 0, 1).prod(axis=-1)
    return (exceeds(iou(found, truths), threshold, ties) * discounts).max(axis=(1, 2))


def top_iou(found: Found, truths: Truths) -> Float[Any, " queries"]:
    """Returns the IoU of each query's first answer."""
    return iou(*_pairs(found, truths, 1)).max(axis=(1, 2))


def exceeds(overlaps: Float[Any, "*shape"], threshold: float, ties: Ties) -> Bool[Any, "*shape"]:
    margin = _TIE_IN_FLOAT32 if overlaps.dtype == np.float32 else TIE
    return overlaps > threshold + {"miss": margin, "hit": -margin, "rounded": 0}[ties]


def _pairs(
    found: Found, truths: Truths, rank: int
) -> tuple[Float[Any, "queries rank 1 2"], Float[Any, "queries 1 truths 2"]]:
    _, (found, truths) = as_arrays(found, truths)
    if found.shape[-1] != 2 or truths.shape[-1] != 2 or len(found) != len(truths) or min(found.ndim, truths.ndim) < 2:
        raise ValueError(f"Expected (queries, answers, 2) and (queries, 2), not {found.shape} and {truths.shape}.")
    return found.reshape(len(found), -1, 1, 2)[:, :rank], truths.reshape(len(truths), 1, -1, 2)
