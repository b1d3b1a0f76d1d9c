"""Recall, discounted recall and mean IoU, in percent."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from vmrjax.moments.spans import TIE, iou


def recall_name(rank: int, threshold: float) -> str:
    return f"R@{rank},IoU={threshold:g}"


def metric_names(ranks: Sequence[int], thresholds: Sequence[float]) -> list[str]:
    recalls = [recall_name(rank, threshold) for rank in ranks for threshold in thresholds]
    return ["mIoU", *recalls, *(f"d{name}" for name in recalls)]


def compute_metrics(
    predictions: Sequence[Sequence[Sequence[float]]],
    truths: Sequence[Sequence[Sequence[float]]],
    durations: Sequence[float],
    *,
    ranks: Sequence[int] = (1, 5),
    thresholds: Sequence[float] = (0.3, 0.5, 0.7),
) -> dict[str, float]:
    """For each query: its answers, best first, and its true spans. Any of the true spans may be hit.

    A hit is an IoU strictly above the threshold. dR (Yuan et al., 2021) counts the best hit as
    (1 − |ŝ − s|/D)(1 − |ê − e|/D) instead of 1.
    """
    if not len(predictions) == len(truths) == len(durations) > 0:
        raise ValueError("Every query needs its answers, its true spans and its duration.")
    answers = _padded(predictions, max(ranks))[:, :, None]
    spans = _padded(truths, max(map(len, truths)))[:, None]
    overlaps = iou(answers, spans)
    errors = np.abs(answers - spans) / np.array(durations)[:, None, None, None]
    discounts = np.clip(1 - errors, 0, 1).prod(axis=-1)
    per_query = {"mIoU": overlaps[:, 0].max(axis=1)}
    for rank in ranks:
        for threshold in thresholds:
            hits = overlaps[:, :rank] > threshold + TIE
            per_query[recall_name(rank, threshold)] = hits.any(axis=(1, 2))
            per_query[f"d{recall_name(rank, threshold)}"] = (hits * discounts[:, :rank]).max(axis=(1, 2))
    return {"n": len(truths)} | {name: 100 * float(per_query[name].mean()) for name in metric_names(ranks, thresholds)}


def _padded(spans: Sequence[Sequence[Sequence[float]]], count: int) -> Float[np.ndarray, "queries count 2"]:
    """Padding is the empty span, which overlaps nothing."""
    return np.array([[span[:2] for span in row[:count]] + [(0.0, 0.0)] * (count - len(row)) for row in spans], float)
