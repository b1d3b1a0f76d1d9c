"""QVHighlights' figures for highlight detection (Lei et al., NeurIPS 2021, section 5.1)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from vmrjax.ops.queries import Query

CLIP_SECONDS = 2
# The least grade with which a clip is a highlight for an annotator.
_LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}
METRICS = tuple(f"HL-min-{level}-{kind}" for level in _LEVELS for kind in ("mAP", "Hit1"))


def highlight_metrics(queries: Sequence[Query], saliency: Sequence[Sequence[float]]) -> dict[str, float]:
    """Returns the six `HL-min-*` figures, in percent. Each query has its grades and a duration."""
    return {name: float(values.mean()) for name, values in highlights_by_query(queries, saliency).items()}


def highlights_by_query(
    queries: Sequence[Query], saliency: Sequence[Sequence[float]]
) -> dict[str, Float[np.ndarray, " queries"]]:
    found = []
    for table, scores in zip(map(_grades, queries), saliency, strict=True):
        fitted = np.pad(np.array(scores, float), (0, len(table)))[: len(table)]
        best = int(np.argmax(scores)) if len(scores) else len(table)
        for is_highlight in (table >= least for least in _LEVELS.values()):
            precision = np.mean([average_precision(own, fitted) for own in is_highlight.T])
            found += [precision, is_highlight[best : best + 1].any()]
    return dict(zip(METRICS, 100 * np.array(found, float).reshape(-1, len(METRICS)).T, strict=True))


def clip_centres(duration: float) -> Float[np.ndarray, " clips"]:
    return (np.arange(max(1, int(duration / CLIP_SECONDS))) + 0.5) * CLIP_SECONDS


def saliency_of(moments: Sequence[Sequence[float]], duration: float) -> list[float]:
    """Scores each clip by the best of the ranked moments that covers its centre: 1, 1/2, 1/3 and so on, or else 0."""
    centres = clip_centres(duration)
    scores = np.zeros(len(centres))
    for rank, (start, end, *_) in reversed(list(enumerate(moments, 1))):
        scores[(start <= centres) & (centres < end)] = 1 / rank
    return scores.tolist()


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
