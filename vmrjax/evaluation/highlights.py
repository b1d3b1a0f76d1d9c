"""QVHighlights' figures for highlight detection (Lei et al., NeurIPS 2021, section 5.1)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from vmrjax.annotations.queries import Query

CLIP_SECONDS = 2
# The least grade with which a clip is a highlight for an annotator.
_LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}


def highlight_metrics(queries: Sequence[Query], saliency: Sequence[Sequence[float]]) -> dict[str, float]:
    """Returns the six `HL-min-*` figures, in percent. Each query has its grades and a duration."""
    tables, found = list(map(_grades, queries)), {}
    for level, least in _LEVELS.items():
        precisions, hits = [], []
        for table, scores in zip(tables, saliency, strict=True):
            is_highlight = table >= least
            fitted = np.pad(np.array(scores, float), (0, len(table)))[: len(table)]
            precisions += [average_precision(own, fitted) for own in is_highlight.T]
            best = int(np.argmax(scores)) if len(scores) else len(table)
            hits.append(bool(is_highlight[best : best + 1].any()))
        found[f"HL-min-{level}-mAP"] = 100 * float(np.mean(precisions))
        found[f"HL-min-{level}-Hit1"] = 100 * float(np.mean(hits))
    return found


def average_precision(is_right: Bool[np.ndarray, " clips"], scores: Float[np.ndarray, " clips"]) -> float:
    """Returns the mean interpolated precision over the thresholds that admit a highlight. Tied ones count once."""
    if not is_right.any():
        return 0.0
    _, ranks, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    admitted = np.bincount(ranks, is_right)
    precision = np.cumsum(admitted) / np.cumsum(counts)
    return float(np.maximum.accumulate(precision[::-1])[::-1][admitted > 0].mean())


def _grades(query: Query) -> Float[np.ndarray, "clips annotators"]:
    given = query.highlights or {}
    table = np.zeros((int((query.duration or 0) / CLIP_SECONDS), max([1, *map(len, given.values())])))
    for clip, grades in given.items():
        table[clip : clip + 1, : len(grades)] = grades
    return table
