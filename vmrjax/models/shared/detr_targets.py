"""On the host: the windows, the clips' grades and the pairs of clips that a DETR is trained on."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from vmrjax.data.batches import Arrays, Draft
from vmrjax.data.examples import Example
from vmrjax.evaluation.highlights import CLIP_SECONDS

# A moved label is no longer an exact multiple of the clips' length.
_ROUNDING = 1e-6


def draw_targets(
    draft: Draft, clips: Int[np.ndarray, " queries"], seconds: Float[np.ndarray, " queries"], size: int, most: int
) -> Arrays:
    """Returns the targets of a draft whose videos have so many `clips`, of so many `seconds`, padded to `size`."""
    queries, random = draft.queries, draft.random
    windows = np.zeros((len(queries), min(most, draft.pool.most_spans), 2))
    counts = np.minimum([len(query.spans) for query in queries], most)
    for row, query in enumerate(queries):
        chosen = random.permutation(len(query.spans))[:most] if len(query.spans) > most else range(counts[row])
        windows[row, : counts[row]] = [query.spans[index] for index in chosen]
    windows /= (clips * seconds)[:, None, None]
    is_clip = np.arange(size) < clips[:, None]
    inside = _first_window(queries, clips, seconds, size)
    grades = inside.astype(np.int32)
    graded = [row for row, anchor in enumerate(draft.anchors) if anchor.highlights]
    for row in graded:
        moved = queries[row].spans[0][0] - draft.anchors[row].spans[0][0]
        own = _grades_at(draft.anchors[row], (np.arange(clips[row]) + 0.5) * seconds[row] - moved)
        if (own >= 0).any():
            inside[row, : clips[row]], grades[row, : clips[row]] = own >= 0, own.clip(min=0)
    outside, draws = is_clip & ~inside, random.random((len(queries), size))
    positives, negatives = _two_of(inside, draws), _two_of(outside, draws)
    negatives = np.where(outside.sum(axis=1, keepdims=True) < 2, positives, negatives)
    if graded:
        # The first pair is the best and the worst clip of the moment. With no clip outside it, so is the second.
        best = np.where(inside, grades, -1).argmax(axis=1)
        worst = np.where(inside, grades, grades.max() + 1).argmin(axis=1)
        has_other = outside.any(axis=1)
        other = np.where(has_other, _two_of(outside, draws)[:, 0], worst)
        positives[graded] = np.stack([best, np.where(has_other, positives[:, 0], best)], axis=1)[graded]
        negatives[graded] = np.stack([worst, other], axis=1)[graded]
    return {
        "windows": np.stack([windows.mean(axis=2), np.diff(windows)[..., 0]], axis=-1),
        "is_window": np.arange(windows.shape[1]) < counts[:, None],
        "grades": grades,
        "positives": positives.astype(np.int32),
        "negatives": negatives.astype(np.int32),
    }


def _first_window(
    queries: Sequence[Example], clips: Int[np.ndarray, " queries"], seconds: Float[np.ndarray, " queries"], size: int
) -> Bool[np.ndarray, "queries size"]:
    """Returns the clips of each query's first window. There is always one."""
    start, end = np.floor(np.array([query.spans[0] for query in queries]).T / seconds + _ROUNDING)
    last = (np.minimum(end, clips) - 1).clip(min=0)
    return (np.arange(size) >= np.minimum(start, last)[:, None]) & (np.arange(size) <= last[:, None])


def _grades_at(example: Example, times: Float[np.ndarray, " clips"]) -> Int[np.ndarray, " clips"]:
    """Returns the sum of the annotators' grades at each time, or −1 where they gave none."""
    table = example.summed_grades
    return table[np.floor(times / CLIP_SECONDS).astype(int).clip(-1, len(table) - 1)]


def _two_of(allowed: Bool[np.ndarray, "queries size"], draws: Float[np.ndarray, "queries size"]) -> np.ndarray:
    """Returns two different allowed clips at random, or the only one twice."""
    order = np.argsort(np.where(allowed, draws, np.inf), axis=1)[:, [0, min(1, allowed.shape[1] - 1)]]
    return np.where(allowed.sum(axis=1, keepdims=True) < 2, order[:, :1], order)
