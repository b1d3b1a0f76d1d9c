"""Reads any system's predictions, and pairs them with the queries that they answer."""

import collections
import contextlib
import logging
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support import limits
from vmrjax._support.errors import UserError, first_few
from vmrjax._support.text_files import parse_json_or_lines, parse_rows, read_text, without_code_fences
from vmrjax.analysis.scoring.answers_in_text import spans_in
from vmrjax.data.annotations import values
from vmrjax.data.annotations.nested import KEY, flatten
from vmrjax.data.annotations.reader import records_in
from vmrjax.data.annotations.times import Times
from vmrjax.data.video_ids import first_spellings, match_videos
from vmrjax.models.inputs.examples import gist_of
from vmrjax.ops.queries import Query

_SECONDS = Times()
_MOMENTS = ("moments", "pred_relevant_windows", "pred", "timestamp", "answer")
_VIDEOS = ("video", "vid", "video_id", "video_path")

_log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    video: str | None
    sentence: str | None
    qid: str | None
    # Best first: (start, end), perhaps followed by a score.
    moments: list[list[float]]
    # The probability that the moment is in the video at all.
    presence: float | None = None
    # For QVHighlights, how much of a highlight each clip is.
    saliency: Sequence[float] | None = None


def read_predictions(path: Path, text: str | None = None) -> list[Prediction]:
    """Reads a list of records, or records by query id, by video under `results`, or in lmms-eval's log.

    `text` stands in for the file's content.
    """
    text = without_code_fences(read_text(path)) if text is None else text
    records = _records(parse_json_or_lines(text, path)) if text and not text.isspace() else []
    if any(isinstance(record, dict) and {"task", "query_id", "answer"} <= record.keys() for _, record in records[:1]):
        raise UserError(
            f"{path}: VTimeLLM's log is not read, since its times are hundredths of the video and it holds no "
            'sentences. Write a line of "video", "sentence" and "moments" in seconds for each of its grounding lines.'
        )
    predictions = parse_rows(path, records, _parse)
    if not predictions:
        raise UserError(f"{path}: the file holds no predictions.")
    if backwards := sum(moment[0] > moment[1] for prediction in predictions for moment in prediction.moments):
        _log.warning("%s: %s moment(s) end before they start, and hit nothing", path, f"{backwards:,}")
    return predictions


def pair(
    queries: Sequence[Query], is_scored: Sequence[bool], predictions: Sequence[Prediction], *, warns: bool = True
) -> list[Prediction | None]:
    """Returns each query's prediction, matched by video and by the gist of the sentence. Repeats pair in order.

    An id settles which repeat is meant, and stands in for a video and a sentence that are not given.
    """
    firsts = first_spellings(query.video for query in queries)
    videos = match_videos((prediction.video for prediction in predictions if prediction.video), firsts.values())
    keys = [(firsts[query.video], gist_of(query.sentence)) for query in queries]
    # An id may be repeated, as for a query put to a wrong video. Without the video, it means the first that has it.
    by_id: dict[Hashable, int] = {}
    for row, query in enumerate(queries):
        if query.qid is not None:
            by_id.setdefault(query.qid, row)
            by_id.setdefault((query.qid, keys[row][0]), row)
    paired: list[Prediction | None] = [None] * len(queries)
    waiting: dict[Hashable, list[Prediction]] = collections.defaultdict(list)
    for prediction in predictions:
        key: Hashable = f"qid {prediction.qid}"
        index = by_id.get((prediction.qid, videos.get(prediction.video or "")), by_id.get(prediction.qid))
        if prediction.video and prediction.sentence:
            key = (videos.get(prediction.video), gist_of(prediction.sentence))
            index = index if index is not None and keys[index] == key else None
        if index is not None and paired[index] is None:
            paired[index] = prediction
        else:
            waiting[key].append(prediction)

    open_rows: dict[Hashable, list[int]] = collections.defaultdict(list)
    for index, key in enumerate(keys):
        if paired[index] is None:
            open_rows[key].append(index)
    for key, rows in open_rows.items():
        given = waiting.get(key, [])
        # A system may have dropped the same empty spans as we do.
        rows = rows if len(given) >= len(rows) else [row for row in rows if is_scored[row]]
        for row in rows[: len(given)]:
            paired[row] = given.pop(0)
    extra = [f"{found.video or found.qid}: {found.sentence!r:.60}" for rest in waiting.values() for found in rest]
    if extra and warns:
        _log.warning("%s prediction(s) answer no query, and are ignored: %s", f"{len(extra):,}", first_few(extra, 3))
    return paired


def _records(document: Any) -> list[tuple[str, Any]]:
    """Returns each record with its place, and with the video or the id that it lies under."""
    if isinstance(document, dict):
        # ActivityNet's challenge has the first, and TimeChat the second.
        for path, key in (("results.*.*", "video"), ("*", "qid")):
            flat = flatten(document, path)
            if KEY in flat.names and set(flat.names) & set(_MOMENTS):
                return [(place, {key: row[KEY], **row}) for place, row in flat.rows]
        if isinstance(document.get("logs"), list):
            return records_in(document["logs"])
    return records_in(document)


def _first_of(record: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def _logged(record: Mapping[str, Any]) -> dict[str, Any] | None:
    """Finds `{"VIDEO>>>SENTENCE>>>TRUTH": ANSWER}`, which is a line of TimeLens, and a metric in lmms-eval's log."""
    for key, answer in (
        pair for value in (record, *record.values()) if isinstance(value, dict) for pair in value.items()
    ):
        if key.count(">>>") >= 2 and isinstance(answer, str | dict):
            video, _, sentence = key.rpartition(">>>")[0].partition(">>>")
            said = answer if isinstance(answer, str) else _first_of(answer, ("timestamps", "answers"))
            return {"video": video, "sentence": sentence, "answer": said}
    return None


def _parse(record: Any) -> Prediction:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with a video, a sentence and moments, found {record!r:.40}")
    video, sentence = _first_of(record, _VIDEOS), _first_of(record, ("sentence", "query"))
    moments: Any = _first_of(record, _MOMENTS)
    qid, saliency = record.get("qid"), record.get("pred_saliency_scores")
    if moments is None and (logged := _logged(record)):
        return _parse(logged)
    if moments is None and "timestamp" in record:
        moments = []
    elif isinstance(moments, str) and moments in map(record.get, ("pred", "timestamp", "answer")):
        moments = spans_in(moments)
    if not isinstance(moments, list):
        raise ValueError(
            "expected a list under 'moments', 'pred_relevant_windows', 'pred' or 'timestamp', or a text as 'answer'"
        )
    if moments and not isinstance(moments[0], list) and moments in map(record.get, ("pred", "timestamp")):
        moments = [moments]
    is_numbers = isinstance(saliency, list) and all(type(one) in (int, float) and one == one for one in saliency)
    if saliency is not None and not is_numbers:
        raise ValueError("'pred_saliency_scores' must be a list of numbers, one for each clip")
    if qid is None or (video is not None and sentence is not None):
        video, sentence = values.identifier(video), values.sentence(sentence)
    else:
        video, sentence = None if values.is_blank(video) else values.identifier(video), None
    presence = record.get("presence")
    if presence is not None and not (isinstance(presence, int | float) and 0 <= presence <= 1):
        raise ValueError(f"the presence {presence!r:.40} is not a probability from 0 to 1")
    moments = list(map(_moment, moments))
    # Labels say so that a moment is absent, and systems that they have no answer.
    if all(moment[:2] == [0, 0] for moment in moments):
        moments = []
    return Prediction(video, sentence, values.query_id(qid), moments, presence, saliency)


def _moment(moment: Any) -> list[float]:
    if not isinstance(moment, list) or len(moment) not in (2, 3):
        raise ValueError(f"expected [start, end, score], found {moment!r:.40}")
    start, end, *score = moment
    # The usual case first: there are five of these for every query.
    if not (type(start) is type(end) is float and abs(start) <= limits.SECONDS and abs(end) <= limits.SECONDS):
        start, end = _SECONDS.span([start, end])
    if score and isinstance(score[0], str):
        with contextlib.suppress(ValueError):
            score = [float(score[0])]
    if score and (type(score[0]) not in (int, float) or score[0] != score[0]):
        raise ValueError(f"the score {score[0]!r:.40} is not a number")
    return [start, end, *score]
