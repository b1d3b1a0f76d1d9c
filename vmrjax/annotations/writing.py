"""Writes queries in the layouts that other code bases read."""

import json
from collections.abc import Sequence
from typing import Any

from vmrjax.annotations.queries import ABSENT, Query


def written_id(qid: str) -> int | str:
    return int(qid) if qid.isdecimal() and str(int(qid)) == qid else qid


def as_lighthouse(queries: Sequence[Query]) -> str:
    """Returns JSON Lines. A query keeps its id, under which Lighthouse and Moment-DETR look for its text features."""

    def record(index: int, query: Query) -> dict[str, Any]:
        qid = index if query.qid is None else written_id(query.qid)
        video = {"duration": query.duration, "vid": query.video}
        found: dict[str, Any] = {
            "qid": qid,
            "query": query.sentence,
            **video,
            "relevant_windows": query.spans or ABSENT,
        }
        if grades := query.highlights:
            found |= {"relevant_clip_ids": list(grades), "saliency_scores": list(grades.values())}
        return found

    return "".join(json.dumps(record(index, query)) + "\n" for index, query in enumerate(queries))


def as_activitynet(queries: Sequence[Query]) -> str:
    """Returns JSON by video, which can hold only one span for each query."""
    videos: dict[str, dict[str, Any]] = {}
    for query in queries:
        video = videos.setdefault(query.video, {"duration": query.duration, "timestamps": [], "sentences": []})
        (span,) = query.spans
        video["timestamps"].append(span)
        video["sentences"].append(query.sentence)
    return json.dumps(videos) + "\n"
