"""The windows, the clips' grades and the pairs of clips that a DETR is trained on."""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vmrjax.metrics.highlights import CLIP_SECONDS
from vmrjax.models.inputs.batches import Arrays, Draft
from vmrjax.models.inputs.examples import Example

# A moved label is no longer an exact multiple of the clips' length.
_ROUNDING, _ROUNDING_IN_FLOAT32 = 1e-6, 1e-3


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
    inside = _clips_of(np.array([query.spans[0] for query in queries]) / seconds[:, None] + _ROUNDING, clips, size)
    grades = inside.astype(np.int32)
    graded = [row for row, example in enumerate(draft.examples) if example.highlights]
    for row in graded:
        moved = queries[row].spans[0][0] - draft.examples[row].spans[0][0]
        own = _grades_at(draft.examples[row], (np.arange(clips[row]) + 0.5) * seconds[row] - moved)
        if (own >= 0).any():
            inside[row, : clips[row]], grades[row, : clips[row]] = own >= 0, own.clip(min=0)
    outside, draws = is_clip & ~inside, random.random((len(queries), size))
    positives, negatives = _pairs(inside, outside, draws)
    if graded:
        # The first pair is the best and the worst clip of the moment. With no clip outside it, so is the second.
        best = np.where(inside, grades, -1).argmax(axis=1)
        worst = np.where(inside, grades, grades.max() + 1).argmin(axis=1)
        has_other = outside.any(axis=1)
        other = np.where(has_other, _two_of(outside, draws)[:, 0], worst)
        positives[graded] = np.stack([best, np.where(has_other, positives[:, 0], best)], axis=1)[graded]
        negatives[graded] = np.stack([worst, other], axis=1)[graded]
    is_window = np.arange(windows.shape[1]) < counts[:, None]
    return _targets(windows, is_window, grades, positives, negatives)


def sample_targets(
    spans: Float[Array, "queries spans 2"], clips: Int[Array, " queries"], draws: Float[Array, "queries size"]
) -> Arrays:
    """Returns the same on the device, for spans that are fractions of their videos and have no grades."""
    size = draws.shape[1]
    inside = _clips_of(spans[:, 0] * clips[:, None] + _ROUNDING_IN_FLOAT32, clips, size)
    outside = (np.arange(size) < clips[:, None]) & ~inside
    return _targets(spans, spans[..., 1] > spans[..., 0], inside.astype(np.int32), *_pairs(inside, outside, draws))


def _targets(spans: Any, is_window: Any, grades: Any, positives: Any, negatives: Any) -> Arrays:
    return {
        "windows": spans.__array_namespace__().stack([spans.mean(axis=2), spans[..., 1] - spans[..., 0]], axis=-1),
        "is_window": is_window,
        "grades": grades,
        "positives": positives.astype(np.int32),
        "negatives": negatives.astype(np.int32),
    }


def _clips_of(spans: Float[Any, "queries 2"], clips: Int[Any, " queries"], size: int) -> Bool[Any, "queries size"]:
    """Returns the clips of spans that are measured in clips. There is always one."""
    xp = spans.__array_namespace__()
    start, end = xp.floor(spans).T
    last = (xp.minimum(end, clips) - 1).clip(min=0)
    return (np.arange(size) >= xp.minimum(start, last)[:, None]) & (np.arange(size) <= last[:, None])


def _pairs(
    inside: Bool[Any, "queries size"], outside: Bool[Any, "queries size"], draws: Float[Any, "queries size"]
) -> tuple[Int[Any, "queries 2"], Int[Any, "queries 2"]]:
    """Returns two clips of the moment, and two outside it. Without two of those, the pairs are of the same clips."""
    positives, is_lacking = _two_of(inside, draws), outside.sum(axis=1, keepdims=True) < 2
    return positives, draws.__array_namespace__().where(is_lacking, positives, _two_of(outside, draws))


def _grades_at(example: Example, times: Float[np.ndarray, " clips"]) -> Int[np.ndarray, " clips"]:
    """Returns the sum of the annotators' grades at each time, or −1 where they gave none."""
    table = example.summed_grades
    return table[np.floor(times / CLIP_SECONDS).astype(int).clip(-1, len(table) - 1)]


def _two_of(allowed: Bool[Any, "queries size"], draws: Float[Any, "queries size"]) -> Int[Any, "queries 2"]:
    """Returns two different allowed clips at random, or the only one twice."""
    xp = draws.__array_namespace__()
    order = xp.argsort(xp.where(allowed, draws, np.inf), axis=1)[:, np.array([0, min(1, allowed.shape[1] - 1)])]
    return xp.where(allowed.sum(axis=1, keepdims=True) < 2, order[:, :1], order)
