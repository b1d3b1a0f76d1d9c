"""Writes queries in the layouts that other code bases read."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from vmrjax._support.printing import FORMULA
from vmrjax.ops.queries import ABSENT, Query

COLUMNS = ("video", "start", "end", "sentence")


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


def guarded(video: str, sentence: str) -> tuple[str, str]:
    """So that no spreadsheet runs them as formulas, a video may get `./` in front, and a sentence an apostrophe."""
    return f"./{video}" if FORMULA.match(video) else video, f"'{sentence}" if FORMULA.match(sentence) else sentence


def as_table(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Returns CSV that `train` reads and Excel opens. A row has `COLUMNS` and any others, with no start if absent."""
    content = io.StringIO()
    names = list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    writer = csv.DictWriter(content, names)
    writer.writeheader()
    for row in rows:
        times = ("absent", "") if row["start"] is None else (round(row["start"], 3), round(row["end"], 3))
        video, sentence = guarded(row["video"], row["sentence"])
        writer.writerow({**row, **dict(zip(COLUMNS, (video, *times, sentence), strict=True))})
    return content.getvalue().encode("utf-8-sig", errors="backslashreplace")
