"""Finds the rest of the shot in which a moment lies, so that its pieces can be one answer."""

import numpy as np
from jaxtyping import Bool, Float

from vmrjax.ops.evidence import Cues

# Rows at unit length that are this far apart show other things, however fast the video is cut otherwise.
_CUT_DISTANCE = 0.6
# A fixed camera's one shot may last for hours, and what happens later in it is another answer.
_REACH_SECONDS = 30
# So is what follows a dip, if the cosine rises again by this much.
_RISE = 0.02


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


def _first(holds: Bool[np.ndarray, " rows"]) -> int:
    return int(holds.argmax()) if holds.any() else len(holds)
