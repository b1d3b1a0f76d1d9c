"""Queries as annotation files give them, and the readers of the benchmarks' formats."""

import csv
import dataclasses
import io
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from vmrjax.data.text_files import read_json, read_text
from vmrjax.errors import UserError, several
from vmrjax.moments.spans import Span, clip_span

Row = TypeVar("Row")
Parsed = TypeVar("Parsed")


@dataclasses.dataclass(frozen=True)
class Query:
    """One sentence about one video. Times are in seconds."""

    video: str
    sentence: str
    spans: tuple[Span, ...]
    duration: float


def clip_queries(queries: Iterable[Query]) -> tuple[list[Query], int, int]:
    """Clips spans to their video and drops those left empty. Also counts the queries clipped, and those dropped."""
    kept, clipped, dropped = [], 0, 0
    for query in queries:
        inside = (clip_span(span, query.duration) for span in query.spans)
        spans = tuple(span for span in inside if span[0] < span[1])
        if spans:
            kept.append(dataclasses.replace(query, spans=spans))
            clipped += spans != query.spans
        else:
            dropped += 1
    return kept, clipped, dropped


def read_video_json(path: Path) -> list[Query]:
    """Charades-CD's layout: an object from video id to `video_duration`, `timestamps` and `sentences`."""
    videos = read_json(path)
    if not isinstance(videos, dict):
        raise UserError(f"{path}: expected an object from video ids to their 'timestamps' and 'sentences'.")

    def parse(entry: tuple[str, Any]) -> list[Query]:
        video, fields = entry
        if not isinstance(fields, dict):
            raise ValueError("expected an object with 'timestamps' and 'sentences'")
        duration = _duration(_field(fields, "video_duration", "duration"))
        spans, sentences = _field(fields, "timestamps"), _field(fields, "sentences")
        if not isinstance(spans, list) or not isinstance(sentences, list):
            raise ValueError("'timestamps' and 'sentences' must be lists")
        if len(spans) != len(sentences):
            raise ValueError(f"{len(spans)} timestamps but {len(sentences)} sentences")
        queries = []
        for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
            try:
                queries.append(Query(video.strip(), _sentence(sentence), (_span(span),), duration))
            except ValueError as error:
                raise ValueError(f"query {number}: {error}") from None
        return queries

    parsed = _parse_rows(path, ((f"video {entry[0]}", entry) for entry in videos.items()), parse)
    return [query for queries in parsed for query in queries]


def read_charades_text(path: Path, durations: Mapping[str, float]) -> list[Query]:
    """Charades-STA's layout: lines of `VIDEO START END##SENTENCE`."""

    def parse(line: str) -> Query:
        head, separator, sentence = line.partition("##")
        if not separator or len(head.split()) != 3:
            raise ValueError(f"expected 'VIDEO START END##SENTENCE', found {line[:60]!r}")
        video, *span = head.split()
        if video not in durations:
            raise ValueError(f"video {video} has no length in the Charades_v1_*.csv files beside this one")
        return Query(video, _sentence(sentence), (_span(span),), durations[video])

    lines = enumerate(read_text(path).split("\n"), 1)
    return _parse_rows(path, ((f"line {number}", line) for number, line in lines if line.strip()), parse)


def read_charades_durations(path: Path) -> dict[str, float]:
    """The columns `id` and `length` of Charades' own table of videos."""
    text = read_text(path)
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator)
    try:
        rows = [(f"line {reader.line_num}", row) for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: not a valid table ({error}).") from None
    header = [cell.strip().lower() for cell in rows[0][1]] if rows else []
    if "id" not in header or "length" not in header:
        raise UserError(f"{path}: the first line must name the columns 'id' and 'length', as Charades ships it.")

    def parse(row: list[str]) -> tuple[str, float]:
        if len(row) != len(header):
            raise ValueError(f"{len(row)} cells where the header has {len(header)}")
        return row[header.index("id")].strip(), _duration(row[header.index("length")])

    return dict(_parse_rows(path, rows[1:], parse))


def _parse_rows(path: Path, rows: Iterable[tuple[str, Row]], parse: Callable[[Row], Parsed]) -> list[Parsed]:
    parsed, problems = [], []
    for place, row in rows:
        try:
            parsed.append(parse(row))
        except ValueError as error:
            problems.append(f"{path}, {place}: {error}.")
    if problems:
        raise several(problems, "Correct or remove these entries.")
    return parsed


def _field(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if name in fields:
            return fields[name]
    raise ValueError(f"'{names[0]}' is missing")


def _number(value: Any, meaning: str) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the {meaning} {value!r:.40} is not a number of seconds")
    return number


def _duration(value: Any) -> float:
    duration = _number(value, "duration")
    if duration <= 0:
        raise ValueError(f"the duration {duration:g} is not above 0")
    return duration


def _span(value: Any) -> Span:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"expected [start, end], found {value!r:.40}")
    return _number(value[0], "start"), _number(value[1], "end")


def _sentence(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"the sentence {value!r:.40} is empty or not text")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise ValueError(f"the sentence {value!r:.40} holds half of a Unicode character")
    return value.strip()
