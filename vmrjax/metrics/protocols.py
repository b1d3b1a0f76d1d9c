"""Metrics in percent, by the standard protocol, DiDeMo's or QVHighlights'. Training and `vmrjax score` share them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.ranking import discounted_hits, hits, top_iou
from vmrjax.ops.spans import iou

# For each query, its spans: (start, end), perhaps followed by a score.
Spans = Sequence[Sequence[Sequence[float]]]
Answers = Float[np.ndarray, "queries answers 1 2"]
Truths = Float[np.ndarray, "queries 1 truths 2"]
# For each metric, an array with a value for each query.
PerQuery = dict[str, Any]

DIDEMO_SEGMENT_SECONDS = 5.0
_DIDEMO_ANNOTATORS = 3
# An answer is an annotator's span when their IoU is this close to 1, which forgives times written to few digits.
_SAME_SPAN = 1e-3
# QVHighlights' mAP ranks ten answers, at these thresholds, for true windows of these lengths in seconds.
_MAP_ANSWERS = 10
_MAP_THRESHOLDS = np.arange(50, 100, 5) / 100
_MAP_BUCKETS = {"full": (-np.inf, np.inf), "short": (0, 10), "middle": (10, 30), "long": (30, 150)}


def recall_name(rank: int, threshold: float) -> str:
    return f"R@{rank},IoU={float(threshold)}"


def metric_names(conventions: Conventions) -> list[str]:
    return list(compute_metrics([[(0, 5, 1)]], [[(0, 5)]], [30], conventions))[1:]


def compute_metrics(
    predictions: Spans, truths: Spans, durations: Sequence[float] | None, conventions: Conventions | None = None
) -> dict[str, float]:
    """Returns the metrics of each query's answers, best first, against its true spans. dR needs the durations."""
    conventions = conventions or Conventions()
    per_query = _per_query(predictions, truths, durations, conventions)
    metrics = {"n": len(truths)} | {name: 100 * float(values.mean()) for name, values in per_query.items()}
    if conventions.protocol == "qvhighlights":
        metrics |= _qvhighlights(predictions, truths, conventions)
    return metrics


def query_metrics(
    predictions: Spans, truths: Spans, durations: Sequence[float] | None, conventions: Conventions
) -> dict[str, Float[np.ndarray, " queries"]]:
    """Returns each query's own figure, in percent, for the metrics that are a mean over all queries."""
    per_query = _per_query(predictions, truths, durations, conventions)
    if conventions.protocol == "qvhighlights":
        pairs = zip(predictions, truths, strict=True)
        per_query["MR-full-mAP"] = np.array([_hit_and_ap(*pair, conventions)[1].mean() for pair in pairs])
    return {name: 100 * values for name, values in per_query.items()}


def _per_query(
    predictions: Spans, truths: Spans, durations: Sequence[float] | None, conventions: Conventions
) -> PerQuery:
    if not len(predictions) == len(truths) == len(durations or truths) > 0:
        raise ValueError("Every query needs its answers, its true spans and its duration.")
    counts = np.array([len(spans) for spans in truths])
    per_query: PerQuery = {}
    # Queries with equally many true spans go together, so that one with a thousand pads no other.
    for count in np.unique(counts):
        rows = np.flatnonzero(counts == count).tolist()
        answers = _padded([predictions[row] for row in rows], conventions.answers_needed)[:, :, None]
        spans = _padded([truths[row] for row in rows], count)[:, None]
        if conventions.protocol == "didemo":
            found = _didemo(answers, spans, conventions)
        else:
            found = _standard(answers, spans, np.array(durations)[rows] if durations else None, conventions)
        for name, values in found.items():
            per_query.setdefault(name, np.zeros(len(truths)))[rows] = values
    return per_query


def drops(in_distribution: Mapping[str, Any], shifted: Mapping[str, Any]) -> dict[str, float]:
    """Returns DFM's (iid − ood) / iid, in percent, for mIoU and each recall at rank 1 that is not 0 in distribution."""
    names = [name for name in shifted if name == "mIoU" or name.startswith(("R@1,", "dR@1,"))]
    return {
        f"drop {name}": 100 * (1 - shifted[name] / in_distribution[name]) for name in names if in_distribution.get(name)
    }


def _standard(
    answers: Answers, spans: Truths, durations: Float[np.ndarray, " queries"] | None, conventions: Conventions
) -> PerQuery:
    cases = {recall_name(rank, least): (least, rank) for rank in conventions.ranks for least in conventions.thresholds}
    found: PerQuery = {"mIoU": top_iou(answers, spans)}
    found |= {name: hits(answers, spans, *case, conventions.ties) for name, case in cases.items()}
    if durations is not None:
        found |= {
            f"d{name}": discounted_hits(answers, spans, *case, conventions.ties, durations)
            for name, case in cases.items()
        }
    return found


def _didemo(answers: Answers, spans: Truths, conventions: Conventions) -> PerQuery:
    """Scores by the official protocol, which averages over the three annotators who agree best with the answer.

    DCM's code adds one segment too many to both the intersection and the union. Its figures are marked `DCM`.
    """

    def best_three(values: Float[np.ndarray, "*shape truths"]) -> Float[np.ndarray, "*shape"]:
        return np.sort(values, axis=-1)[..., -_DIDEMO_ANNOTATORS:].mean(axis=-1)

    overlaps = iou(answers, spans)
    longer = np.array([0, DIDEMO_SEGMENT_SECONDS])
    is_answer = answers[..., 0] < answers[..., 1]
    lenient = iou(answers + longer, spans + longer) * is_answer
    found: PerQuery = {}
    for label, each, ranks in (("", overlaps, conventions.ranks), ("DCM ", lenient, conventions.ranks[:1])):
        agreement = best_three(each)
        found[f"{label}mIoU"] = agreement[:, 0]
        for rank in ranks:
            for threshold in conventions.thresholds:
                is_hit = conventions.hits(agreement[:, :rank], threshold)
                found[label + recall_name(rank, threshold)] = is_hit.any(axis=1)
    is_same = overlaps > 1 - _SAME_SPAN
    places = np.where(is_same.any(axis=1), is_same.argmax(axis=1) + 1, np.inf)
    return found | {f"Rank@{rank}": -best_three(-places) <= rank for rank in conventions.ranks}


def _qvhighlights(predictions: Spans, truths: Spans, conventions: Conventions) -> dict[str, float]:
    """Returns R1 and mAP under Moment-DETR's names. A bucket filters the true windows, and omits queries with none."""
    found = {}
    for bucket, (above, up_to) in _MAP_BUCKETS.items():
        per_query = [
            _hit_and_ap(answers, windows, conventions)
            for answers, spans in zip(predictions, truths, strict=True)
            if (windows := [span for span in spans if above < span[1] - span[0] <= up_to])
        ]
        if per_query:
            recalls, precisions = 100 * np.mean(per_query, axis=0)
            found[f"MR-{bucket}-mAP"] = float(precisions.mean())
            for name, values in (("R1", recalls), ("mAP", precisions)):
                for threshold, value in zip(_MAP_THRESHOLDS, values, strict=True):
                    found[f"MR-{bucket}-{name}@{threshold}"] = float(value)
    return found


def _hit_and_ap(
    answers: Sequence[Sequence[float]], windows: Sequence[Sequence[float]], conventions: Conventions
) -> Float[np.ndarray, "2 thresholds"]:
    """Returns whether the first listed answer hits, and the average precision of the first ten, ordered by score."""
    answers = answers[:_MAP_ANSWERS]
    if not answers:
        return np.zeros((2, len(_MAP_THRESHOLDS)))
    overlaps = iou(np.array([answer[:2] for answer in answers])[:, None], np.array(windows, float))
    is_hit = np.stack([conventions.hits(overlaps, threshold) for threshold in _MAP_THRESHOLDS], axis=1)
    order = sorted(range(len(answers)), key=lambda rank: -answers[rank][2] if len(answers[rank]) > 2 else 0)
    unused = np.ones(is_hit.shape[1:], bool)
    each = np.arange(len(_MAP_THRESHOLDS))
    is_right = np.zeros((len(answers), len(_MAP_THRESHOLDS)), bool)
    for place, rank in enumerate(order):
        window = np.where(unused & is_hit[rank], overlaps[rank], -1).argmax(axis=1)
        is_right[place] = (unused & is_hit[rank])[each, window]
        unused[each, window] &= ~is_right[place]
    precision = is_right.cumsum(axis=0) / np.arange(1, len(answers) + 1)[:, None]
    envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
    return np.stack([is_hit[0].any(axis=1), (envelope * is_right).sum(axis=0) / len(windows)])


def _padded(spans: Spans, count: int) -> Float[np.ndarray, "queries count 2"]:
    """Returns `count` spans for each query, padded with the empty span, which overlaps nothing."""
    return np.array([[span[:2] for span in row[:count]] + [(0.0, 0.0)] * (count - len(row)) for row in spans], float)
