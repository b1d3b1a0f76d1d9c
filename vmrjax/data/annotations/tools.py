"""Reads the projects of labelling tools, which need more than flattening: VIA, BORIS and ELAN.

Each function turns a file into plain records in seconds, and counts what it leaves out.
"""

import collections
import csv
import itertools
import json
import math
import re
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

from vmrjax._support.errors import UserError, check_known, first_few
from vmrjax._support.text_files import filled_lines, parse_placed, parse_rows
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.nested import KEY, Document, Row, flatten
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.sheets import SEPARATORS
from vmrjax.data.annotations.tables import read_records
from vmrjax.data.annotations.times import Times

Record = dict[str, Any]
Entry = TypeVar("Entry")

_SECONDS = Times()
_VIA_HEADER = re.compile(r'^"?# CSV_HEADER = (.*\bfile_list\b.*)$', re.MULTILINE | re.IGNORECASE)
_VIA_CHECKBOX = "2"
_VIA_COMMENT = ("#", '"#')
_VIA_ATTRIBUTES = re.compile(r"^# ATTRIBUTE = (.*)$", re.MULTILINE)


def read_plain(
    entries: Iterable[tuple[str, Entry]],
    parse: Callable[[Entry], list[Record]],
    path: Path,
    format: str,
    left_out: Mapping[str, int],
) -> AnnotationFile:
    """`parse` turns an entry into records of these names, in seconds whatever the flags. It may add to `left_out`."""
    records = [(place, record) for place, found in parse_placed(path, entries, parse) for record in found]
    names = ["video", "start", "end", "sentence", "duration"]
    file = read_records(records, path, ReadOptions(duration_column="duration"), format, names)
    return AnnotationFile(file.name, format, file.queries).without(left_out)


def is_via_project(document: Document) -> bool:
    return isinstance(document, dict) and {"project", "attribute", "file", "metadata"} <= document.keys()


def read_via_project(document: Document, path: Path, options: ReadOptions) -> AnnotationFile:
    names = {row[KEY]: row.get("fname") for _, row in flatten(document, "file.*").rows}
    views = {row[KEY]: row.get("fid_list") for _, row in flatten(document, "view.*").rows}

    def parse(row: Row) -> tuple[Any, Any, Any]:
        if not isinstance(files := views.get(str(row.get("vid"))), list):
            raise ValueError(f"there is no view {row.get('vid')!r:.40}")
        return [names.get(str(file)) for file in files], row.get("z"), row.get("av")

    entries = parse_placed(path, flatten(document, "metadata.*").rows, parse)
    return _read_via(entries, document["attribute"], path, options, "VIA project")


def is_via_table(text: str) -> bool:
    return text.lstrip().startswith(_VIA_COMMENT) and _VIA_HEADER.search(text) is not None


def read_via_table(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    """Reads both exports: of temporal segments alone, and of all metadata."""
    # A spreadsheet that saves the file again may change its separator.
    named = _VIA_HEADER.findall(text)[0].lower()
    separator, header = max(SEPARATORS, key=named.count), re.findall(r"\w+", named)

    def parse(line: str) -> tuple[Any, Any, Any]:
        if len(cells := next(csv.reader([line], delimiter=separator))) != len(header):
            raise ValueError(f"{len(cells)} cells where the header has {len(header)}")
        row = dict(zip(header, cells, strict=True))
        times = [row.get(f"temporal_segment_{end}") for end in ("start", "end")]
        times = _json_in(row["temporal_coordinates"]) if "temporal_coordinates" in row else times
        return _json_in(row["file_list"]), times, _json_in(row.get("metadata", ""))

    lines = [(place, line) for place, line in filled_lines(text) if not line.lstrip().startswith(_VIA_COMMENT)]
    entries = parse_placed(path, lines, parse)
    (attributes,) = parse_rows(path, [("the line ATTRIBUTE", [*_VIA_ATTRIBUTES.findall(text), "{}"][0])], _json_in)
    return _read_via(entries, attributes, path, options, "VIA table")


def _json_in(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise ValueError(f"{cell!r:.60} is not the JSON that VIA writes there") from None


def _read_via(
    entries: Iterable[tuple[str, tuple[Any, Any, Any]]], attributes: Any, path: Path, options: ReadOptions, format: str
) -> AnnotationFile:
    """An entry is its files, its times, and its attributes' values."""
    known = {row[KEY]: row for _, row in flatten(attributes, "*").rows} if isinstance(attributes, dict) else {}

    def said(given: Any) -> dict[str, Any]:
        found = {}
        for key, value in given.items() if isinstance(given, dict) else ():
            # An attribute with options stores the ids of those that were chosen.
            attribute: Mapping[str, Any] = known.get(key, {})
            if value not in ("", None):
                ticked = str(value).split(",") if str(attribute.get("type")) == _VIA_CHECKBOX else [value]
                found[str(attribute.get("aname", key))] = [attribute.get(f"options.{one}") or one for one in ticked]
        return found

    listed = [(place, (files, times, said(given))) for place, (files, times, given) in entries]
    segments = [(place, entry) for place, entry in listed if isinstance(entry[1], list) and len(entry[1]) == 2]
    names, chosen = list(dict.fromkeys(name for _, (*_, own) in segments for name in own)), options.sentence_column
    if chosen:
        check_known(chosen, names, f"{path}: no segment has the attribute {chosen!r}")
    elif place := next((place for place, (*_, own) in segments if len(own) > 1), None):
        raise UserError(
            f"{path}, {place}: a segment has several attributes. Name the one with the sentence in "
            f"--config.data.sentence_column=NAME: {first_few(list(map(repr, names)), 10)}."
        )
    left_out = collections.Counter({"points, regions and whole files": len(listed) - len(segments)})

    def parse(segment: tuple[Any, Any, dict[str, Any]]) -> list[Record]:
        files, (start, end), own = segment
        sentences = [value for name, said in own.items() if chosen in ("", name) for value in said]
        left_out["segments without a sentence"] += not sentences
        return [{"video": files, "start": start, "end": end, "sentence": sentence} for sentence in sentences]

    return read_plain(segments, parse, path, format, left_out)


def is_boris_project(document: Document) -> bool:
    return isinstance(document, dict) and {"behaviors_conf", "observations"} <= document.keys()


def read_boris_project(document: Document, path: Path) -> AnnotationFile:
    """A state is listed at its start and its stop. Times run on through the first player's files, which share it."""
    behaviours = flatten(document, "behaviors_conf.*").rows
    points = {str(row.get("code")) for _, row in behaviours if "point" in str(row.get("type")).lower()}
    left_out: collections.Counter[str] = collections.Counter()

    def parse(observation: Row) -> list[Record]:
        files, events = observation.get("file.1"), observation.get("events") or []
        if observation.get("type") != "MEDIA" or not (isinstance(files, list) and files):
            left_out["observations without a video"] += 1
            return []
        lengths = [observation.get(f"media_info.length.{file}") for file in files]
        firsts = [0.0, *itertools.accumulate(map(_SECONDS.duration, lengths[:-1]))]
        offset, begun, records = _SECONDS.seconds(observation.get("time offset") or 0, "time offset"), {}, []
        if not isinstance(events, list) or not all(isinstance(event, list) and len(event) > 3 for event in events):
            raise ValueError("expected a list of events, each with a time, a subject, a behaviour and a modifier")
        timed = [(_SECONDS.seconds(event[0], "time") - offset, tuple(map(str, event[1:4]))) for event in events]
        for time, state in sorted(timed):
            if state[1] in points:
                left_out["point events"] += 1
            elif state not in begun:
                begun[state] = time
            else:
                start = begun.pop(state)
                for file, length, first, last in zip(files, lengths, firsts, [*firsts[1:], math.inf], strict=True):
                    if start < last and (first < time or first <= max(start, 0)):
                        own = max(start, first) if first else start, min(time, last)
                        span = {"start": round(own[0] - first, 6), "end": round(own[1] - first, 6)}
                        records.append({"video": file, "sentence": state[1], "duration": length} | span)
        for (_, behaviour, _), start in begun.items():
            raise ValueError(f"{behaviour!r:.60} starts at {start + offset:g} s and never stops. BORIS can fix that")
        return records

    return read_plain(flatten(document, "observations.*").rows, parse, path, "BORIS project", left_out)


def read_elan(document: ElementTree.Element, path: Path, options: ReadOptions) -> AnnotationFile:
    """Reads every tier with times of its own, or the one that `sentence_column` names."""
    if document.tag != "ANNOTATION_DOCUMENT":
        raise UserError(
            f"{path}: of XML, only ELAN's documents are read, and this is a <{document.tag:.60}>. Export a table."
        )
    media = sorted(document.iter("MEDIA_DESCRIPTOR"), key=lambda one: not one.get("MIME_TYPE", "").startswith("video"))
    video = urllib.parse.unquote(media[0].get("MEDIA_URL", "")).replace("\\", "/").rpartition("/")[2] if media else ""
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")}
    by_id = {one.get("ANNOTATION_ID"): one for one in document.iterfind("TIER/ANNOTATION/*")}
    tiers = {tier.get("TIER_ID", ""): tier for tier in document.iter("TIER")}
    if chosen := options.sentence_column:
        check_known(chosen, tiers, f"{path}: no tier {chosen!r}")
    left_out: collections.Counter[str] = collections.Counter()
    timed = []
    for name, tier in tiers.items():
        for annotation in tier.iterfind("ANNOTATION/*"):
            aligned = annotation
            for _ in tiers:
                aligned = by_id.get(aligned.get("ANNOTATION_REF", aligned.get("ANNOTATION_ID")), aligned)
            times = [slots.get(aligned.get(f"TIME_SLOT_REF{end}")) for end in (1, 2)]
            if name != chosen if chosen else aligned is not annotation:
                left_out[f"annotations of the tier {name!r:.60}"] += 1
            elif None in times or not (sentence := annotation.findtext("ANNOTATION_VALUE", "").strip()):
                left_out["annotations without times" if None in times else "empty annotations"] += 1
            else:
                timed.append((f"tier {name!r:.60}, annotation {annotation.get('ANNOTATION_ID')}", (times, sentence)))

    def parse(entry: tuple[list[Any], str]) -> list[Record]:
        # ELAN's clock starts at this point of the video.
        origin = _SECONDS.seconds(f"{media[0].get('TIME_ORIGIN', 0) if media else 0} ms", "time origin")
        start, end = (round(origin + _SECONDS.seconds(f"{time} ms", "time"), 6) for time in entry[0])
        return [{"video": video or path.stem, "start": start, "end": end, "sentence": entry[1]}]

    return read_plain(timed, parse, path, "ELAN", left_out)
