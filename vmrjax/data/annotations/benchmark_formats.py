"""Reads the benchmarks' own formats: JSON by video, DiDeMo's records and Charades-STA's text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import filled_lines, parse_rows, read_json, read_text
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations import values
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.sheets import SEPARATORS, split_text
from vmrjax.data.annotations.times import Times
from vmrjax.metrics.protocols import DIDEMO_SEGMENT_SECONDS
from vmrjax.ops.queries import ABSENT, Highlights, Query

# A video of five segments counts as six: its features have a sixth row of zeros, and all 21 spans are ranked.
_DIDEMO_SEGMENTS = 6
_CHARADES_LINE = re.compile(r"^\S+[ \t]+[\d.:]+[ \t]+[\d.:]+[ \t]*##", re.MULTILINE)
_LEAST_FPS, _MOST_FPS = 0.01, 10_000
_SECONDS = Times()


def is_by_video(document: Any) -> bool:
    return isinstance(document, dict) and any(
        isinstance(entry, dict) and entry.keys() & {"sentences", "sts"} for entry in document.values()
    )


def is_next_gqa(document: Any) -> bool:
    first = next(iter(document.values()), None) if isinstance(document, dict) else None
    return isinstance(first, dict) and first.keys() == {"duration", "location", "fps"}


def read_by_video(videos: dict[str, Any], path: Path, options: ReadOptions) -> AnnotationFile:
    """Reads ActivityNet, the CD sets and TACoS, which list `timestamps` and `sentences` for each video.

    Charades-RF and ActivityNet-RF list `sts` instead, each of which may have `no_answer`.
    """
    lengths = Times.of(options, "seconds")

    def parse(entry: tuple[str, Any]) -> list[Query]:
        video, fields = entry
        if not isinstance(fields, dict):
            raise ValueError("expected an object with 'timestamps' and 'sentences'")
        spans, sentences = fields.get("timestamps"), fields.get("sentences")
        if sentences is None and "sts" in fields:
            spans, sentences = _with_relevance(fields["sts"])
        if not isinstance(spans, list) or not isinstance(sentences, list):
            raise ValueError("'timestamps' and 'sentences' must be lists")
        if len(spans) != len(sentences):
            raise ValueError(f"{len(spans)} timestamps but {len(sentences)} sentences")
        stated = [fields[key] for key in ("video_duration", "duration") if key in fields]
        duration = lengths.duration(stated[0]) if stated else None
        times, rate = Times.of(options), 1.0
        if "num_frames" in fields and not stated:
            # TACoS counts in frames.
            times = _SECONDS
            rate = _SECONDS.seconds(fields.get("fps"), "fps")
            if not _LEAST_FPS <= rate <= _MOST_FPS:
                raise ValueError(f"the fps {rate:g} is no frame rate")
            duration = _SECONDS.duration(fields["num_frames"]) / rate
        queries = []
        for number, (span, sentence) in enumerate(zip(spans, sentences, strict=True), 1):
            try:
                start, end = times.span(span)
                seconds = (start, end) if rate == 1 else (start / rate, end / rate)
                queries.append(Query(values.identifier(video), values.sentence(sentence), (seconds,), duration))
            except ValueError as error:
                raise ValueError(f"query {number}: {error}") from None
        return queries

    parsed = parse_rows(path, ((f"video {ascii(entry[0])[1:-1]:.80}", entry) for entry in videos.items()), parse)
    format = "Charades-RF" if any("sts" in fields for fields in videos.values()) else "JSON by video"
    return AnnotationFile(path.name, format, [query for queries in parsed for query in queries])


def _with_relevance(records: Any) -> tuple[list[Any], list[Any]]:
    """Returns the spans and the sentences of a video's `sts`."""
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("'sts' must be a list of objects with a 'sentence', a 'timestamp' and 'no_answer'")
    spans = [
        list(ABSENT[0]) if values.is_ticked(record.get("no_answer"), "no_answer") else record.get("timestamp")
        for record in records
    ]
    return spans, [record.get("sentence") for record in records]


def highlights_of(record: dict[str, Any]) -> Highlights | None:
    """Reads the grades of a QVHighlights query's clips, if it has any."""
    clips, grades = record.get("relevant_clip_ids"), record.get("saliency_scores")
    if not clips or grades is None:
        return None
    if not (isinstance(clips, list) and isinstance(grades, list) and len(clips) == len(grades)):
        raise ValueError("'relevant_clip_ids' and 'saliency_scores' must be lists of one length")
    for clip, own in zip(clips, grades, strict=True):
        if not (isinstance(own, list) and all(type(number) in (int, float) and number >= 0 for number in (clip, *own))):
            raise ValueError(f"expected a clip's index and a list of its grades, found {clip!r:.20} and {own!r:.40}")
    return {int(min(clip, limits.SECONDS)): tuple(own) for clip, own in zip(clips, grades, strict=True)}


def is_didemo(record: Any) -> bool:
    return isinstance(record, dict) and "times" in record and ("num_segments" in record or "annotation_id" in record)


def read_didemo(records: Sequence[tuple[str, Any]], path: Path) -> AnnotationFile:
    """Reads DiDeMo's records, in which `times` holds each annotator's first and last segment."""

    def parse(record: Any) -> Query:
        times = record.get("times") if isinstance(record, dict) else None
        if not isinstance(times, list) or not times:
            raise ValueError("expected an object with a 'video', a 'description' and a list of 'times'")
        spans = []
        for first, last in map(_SECONDS.span, times):
            if not (first.is_integer() and last.is_integer() and 0 <= first <= last < _DIDEMO_SEGMENTS):
                raise ValueError(f"[{first:g}, {last:g}] is not a first and a last segment from 0 to 5")
            spans.append((first * DIDEMO_SEGMENT_SECONDS, (last + 1) * DIDEMO_SEGMENT_SECONDS))
        video = values.identifier(record.get("video"))
        sentence = values.sentence(record.get("description"))
        return Query(video, sentence, tuple(spans), _DIDEMO_SEGMENTS * DIDEMO_SEGMENT_SECONDS)

    return AnnotationFile(path.name, "DiDeMo", parse_rows(path, records, parse), protocol="didemo")


def is_charades_text(text: str) -> bool:
    return _CHARADES_LINE.search(text[:10_000]) is not None


def read_charades_text(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    """Reads lines of `VIDEO START END##SENTENCE`, with durations from Charades' tables if they lie beside the file."""
    durations = _charades_durations(path.parent)
    times = Times.of(options)

    def parse(line: str) -> Query:
        head, separator, sentence = line.partition("##")
        if not separator or len(head.split()) != 3:
            raise ValueError(f"expected 'VIDEO START END##SENTENCE', found {line!r:.60}")
        video, *span = head.split()
        return Query(values.identifier(video), values.sentence(sentence), (times.span(span),), durations.get(video))

    # UCA has the same lines, with minutes and seconds.
    format = "UCA" if ":" in text.lstrip().partition("##")[0] else "Charades-STA"
    return AnnotationFile(path.name, format, parse_rows(path, filled_lines(text), parse))


def _charades_durations(folder: Path) -> dict[str, float]:
    durations: dict[str, float] = {}
    # VSLNet's repository has them in one JSON file instead.
    if (listing := folder / "charades.json").is_file() and isinstance(videos := read_json(listing), dict):
        entries = [(f"video {video}", entry) for video, entry in videos.items()]
        found = parse_rows(
            listing, entries, lambda entry: _SECONDS.duration(isinstance(entry, dict) and entry.get("duration"))
        )
        durations |= dict(zip(videos, found, strict=True))
    for table in (folder / f"Charades_v1_{split}.csv" for split in ("train", "test")):
        if table.is_file():
            durations |= _read_lengths(table)
    return durations


def _read_lengths(path: Path) -> dict[str, float]:
    text = read_text(path)
    rows = split_text(text, max(SEPARATORS, key=text.lstrip().partition("\n")[0].count), path)
    header = [cell.strip().lower() for cell in rows[0][1]] if rows else []
    if "id" not in header or "length" not in header:
        raise UserError(f"{path}: the first line must name the columns 'id' and 'length', as Charades ships it.")

    def parse(row: list[str]) -> tuple[str, float]:
        if len(row) != len(header):
            raise ValueError(f"{len(row)} cells where the header has {len(header)}")
        return row[header.index("id")].strip(), _SECONDS.duration(row[header.index("length")])

    return dict(parse_rows(path, rows[1:], parse))
