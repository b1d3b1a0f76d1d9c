"""A video's shots: where they end, whether anything happens in one, and which rows belong to a moment's."""

import numpy as np
from jaxtyping import Bool, Float, Int

from vmrjax.ops.evidence import Cues

# Rows at unit length that are this far apart show other things, however fast the video is cut otherwise.
_CUT_DISTANCE = 0.6
# A hand-held camera goes that far in one Charades video in three, and this far in one in fourteen.
SURE_CUT_DISTANCE = 0.7
# Nearly every real shot of half a minute drifts further than this from its mean. A slide or a still does not.
_LIVELY = 0.1
# A fixed camera's one shot may last for hours, and what happens later in it is another answer.
_REACH_SECONDS = 30
# So is what follows a dip, if the cosine rises again by this much.
_RISE = 0.02


def shot_edges(directions: Float[np.ndarray, "rows width"]) -> Int[np.ndarray, " shots+1"]:
    """Returns the first row of each shot, and then the number of rows."""
    is_cut = _squared_steps(directions) > SURE_CUT_DISTANCE**2
    return np.flatnonzero(np.concatenate([[True], is_cut, [True]]))


def is_lively(directions: Float[np.ndarray, "rows width"]) -> bool:
    """Returns whether a shot's rows vary by more than noise, which accounts for half of a squared step."""
    if len(directions) < 2:
        return False
    variance = 1 - np.sum(directions.mean(axis=0) ** 2)
    return bool(variance - _squared_steps(directions).mean() / 2 > _LIVELY**2)


def shot_around(
    span: tuple[int, int],
    smooth: Float[np.ndarray, " rows"],
    directions: Float[np.ndarray, "rows width"],
    cues: Cues,
    row_seconds: float,
) -> tuple[int, int]:
    """Returns the first row of the span's shot, and the row after its last. `smooth` is the smoothed similarity."""

    def goes_on(edge: int, step: int) -> int:
        """Returns how many rows beyond the row `edge` belong to it."""
        rows = edge + step * np.arange(round(_REACH_SECONDS / row_seconds) + 1)
        rows = rows[(rows >= 0) & (rows < len(smooth))]
        is_cut = cues.opens[0, np.maximum(rows[1:], rows[:-1])] > 0.5
        is_cut |= np.linalg.norm(np.diff(directions[rows], axis=0), axis=1) > _CUT_DISTANCE
        heights = smooth[rows[: _first(is_cut) + 1]]
        rise = _first(heights - np.minimum.accumulate(heights) > _RISE)
        return int(heights[:rise].argmin()) if rise < len(heights) else rise - 1

    first, stop = span
    return first - goes_on(first, -1), stop + goes_on(stop - 1, 1)


def _squared_steps(directions: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, " rows-1"]:
    return 2 - 2 * np.vecdot(directions[1:], directions[:-1])


def _first(holds: Bool[np.ndarray, " rows"]) -> int:
    return int(holds.argmax()) if holds.any() else len(holds)
