"""Queries from a table or a list of records, with a row for each."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vmrjax.data.annotations import values
from vmrjax.data.annotations.columns import Columns, describe_missing, find_columns, missing_roles
from vmrjax.data.annotations.queries import AnnotationFile, Query, ReadOptions
from vmrjax.data.annotations.sheets import SEPARATORS, Rows, first_rows, read_workbook, split_text
from vmrjax.data.annotations.values import Times, is_blank
from vmrjax.data.text_files import parse_rows
from vmrjax.errors import UserError, several, suggestion
from vmrjax.moments.spans import Span

# A title and export details may stand above the header.
_HEADER_WITHIN = 50
_TIMES = ("start", "end", "length", "spans", "duration")
_DECIMALS = {"comma": ",", "point": "."}

_log = logging.getLogger(__name__)


def read_delimited(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    def fit(separator: str) -> tuple[int, int]:
        rows = first_rows(text, separator, _HEADER_WITHIN)
        index, lacking = _best_header(rows, options)
        return lacking, -len(rows[index][1])

    separator = min(SEPARATORS, key=fit)
    rows = split_text(text, separator, path)
    return _read_table(rows, path, options, f"text separated by {SEPARATORS[separator]}")


def read_excel(content: bytes, path: Path, options: ReadOptions) -> AnnotationFile:
    sheets = {name: rows for name, rows in read_workbook(content, path).items() if rows}
    if not sheets:
        raise UserError(f"{path}: the workbook is empty.")
    if options.sheet and options.sheet not in sheets:
        raise UserError(f"{path}: no sheet {options.sheet!r} with anything in it. {suggestion(options.sheet, sheets)}")
    lacking = {name: _best_header(rows, options)[1] for name, rows in sheets.items()}
    chosen = [options.sheet] if options.sheet else [name for name in sheets if not lacking[name]]
    chosen = chosen or [min(sheets, key=lacking.__getitem__)]
    if len(chosen) > 1 and not all(map(values.split_in_name, chosen)):
        raise UserError(
            f"{path}: the sheets {', '.join(map(repr, chosen))} all hold annotations. "
            "Choose with --config.data.sheet=NAME, or name them train, val and test."
        )
    if not options.sheet and (others := [name for name in sheets if name not in chosen]):
        _log.warning("%s: no annotations were found in the sheet(s) %s", path, ", ".join(map(repr, others)))
    files = [
        _read_table(sheets[name], path, options, f"Excel, sheet {', '.join(map(repr, chosen))}") for name in chosen
    ]
    splits = [values.split_in_name(name) if len(chosen) > 1 else None for name in chosen]
    queries = [
        dataclasses.replace(query, split=query.split or split)
        for file, split in zip(files, splits, strict=True)
        for query in file.queries
    ]
    return dataclasses.replace(files[0], queries=queries)


def read_records(records: Sequence[tuple[str, Any]], path: Path, options: ReadOptions, format: str) -> AnnotationFile:
    def as_object(record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise ValueError(f"expected an object with a video, a sentence and times, found {record!r:.40}")
        return record

    keys = list(dict.fromkeys(key for record in parse_rows(path, records, as_object) for key in record))
    columns = _columns(keys, path, records[0][0], options)
    # Only the keys that are used, since every record may bring others of its own.
    header = [column.name for column in columns.values()]
    used = [keys[column.position] for column in columns.values()]
    columns = {role: column._replace(position=index) for index, (role, column) in enumerate(columns.items())}
    rows = [(place, [record.get(key) for key in used]) for place, record in records]
    return _read_rows(rows, columns, len(header), path, options, format)


def _best_header(rows: Rows, options: ReadOptions) -> tuple[int, int]:
    """The first of the rows that lack the fewest columns, and how many it lacks."""

    def lacking(cells: list[Any]) -> int:
        try:
            return len(missing_roles(find_columns(cells, options), options))
        except ValueError:
            return 0

    counts = [lacking(cells) for _, cells in rows[:_HEADER_WITHIN]]
    return counts.index(min(counts)), min(counts)


def _columns(header: Sequence[Any], path: Path, place: str, options: ReadOptions) -> Columns:
    try:
        columns = find_columns(header, options)
    except ValueError as error:
        raise UserError(f"{path}, {place}: {error}.") from None
    if roles := missing_roles(columns, options):
        raise UserError(f"{path}, {place}: {describe_missing(roles, header)}")
    return columns


def _read_table(rows: Rows, path: Path, options: ReadOptions, format: str) -> AnnotationFile:
    if not rows:
        raise UserError(f"{path}: the table is empty.")
    index, _ = _best_header(rows, options)
    place, header = rows[index]
    columns = _columns(header, path, place, options)
    is_counted = [str(cell) for cell in header] == list(map(str, range(len(header))))
    if options.start_column.isdecimal() and _has_times(header, columns) and not is_counted:
        # The columns were given by number, and the first row is data already.
        numbered = {role: column._replace(name=f"column {column.position + 1}") for role, column in columns.items()}
        numbered = {role: column for role, column in numbered.items() if getattr(options, f"{role}_column", "")}
        return _read_rows(rows, numbered, len(header), path, options, format)
    for above, cells in rows[:index]:
        if _has_times(cells, columns):
            raise UserError(
                f"{path}, {above}: this looks like a query, but the header comes later, in {place}. Move it up."
            )
    # Files that were joined repeat their header.
    body = [row for row in rows[index + 1 :] if row[1] != header]
    if body and (units := _units_row(body[0][1], columns)):
        columns, body = columns | {role: columns[role]._replace(unit=unit) for role, unit in units.items()}, body[1:]
    # In a workbook, a cell beyond the header is a note. In text, it is the sign of a stray separator.
    width = len(header) if place.startswith("line") else None
    return _read_rows(body, columns, width, path, options, format)


def _has_times(cells: list[Any], columns: Columns) -> bool:
    try:
        for role in ("start", "end" if "end" in columns else "length"):
            Times(decimal=".", clock="m:s").seconds(_cell(cells, columns, role), role)
    except ValueError:
        return False
    return True


def _units_row(cells: list[Any], columns: Columns) -> dict[str, str]:
    written = {role: str(_cell(cells, columns, role)).strip(" ()[]").lower() for role in _TIMES if role in columns}
    units = {role: values.UNIT_NAMES[text] for role, text in written.items() if text in values.UNIT_NAMES}
    return units if "start" in units else {}


def _cell(cells: list[Any], columns: Columns, role: str) -> Any:
    return cells[columns[role].position] if role in columns and columns[role].position < len(cells) else None


def _read_rows(
    rows: Rows, columns: Columns, width: int | None, path: Path, options: ReadOptions, format: str
) -> AnnotationFile:
    written = (_cell(cells, columns, role) for _, cells in rows for role in ("start", "end", "length", "duration"))
    decimal = _DECIMALS.get(options.decimal) or values.decimal_mark(written)
    units = {role: columns[role].unit or options.time_unit or "seconds" for role in _TIMES if role in columns}
    times = {role: Times(unit, decimal, options.clock) for role, unit in units.items()}

    def spans_of(cells: list[Any]) -> tuple[Span, ...]:
        if "spans" in columns:
            return _spans(_cell(cells, columns, "spans"), times["spans"])
        start = times["start"].seconds(_cell(cells, columns, "start"), "start")
        if "end" in columns:
            return ((start, times["end"].seconds(_cell(cells, columns, "end"), "end")),)
        return ((start, start + times["length"].seconds(_cell(cells, columns, "length"), "length")),)

    def parse(cells: list[Any]) -> Query:
        if width is not None and not all(map(is_blank, cells[width:])):
            raise ValueError(f"{len(cells)} cells where the header has {width}. A cell with a separator needs quotes")
        video, sentence, duration, split, qid = (
            _cell(cells, columns, role) for role in ("video", "sentence", "duration", "split", "qid")
        )
        return Query(
            values.identifier(video),
            values.sentence(str(sentence) if type(sentence) is int else sentence),
            spans_of(cells),
            None if is_blank(duration) else times["duration"].seconds(duration, "duration"),
            values.split_name(split) if "split" in columns else None,
            None if is_blank(qid) else str(qid).strip(),
        )

    queries = parse_rows(path, rows, parse)
    if "duration" in columns and not options.duration_column and _are_lengths(queries):
        _log.warning(
            "%s: %r holds the moments' lengths, not the videos', and is ignored", path, columns["duration"].name
        )
        columns = {role: column for role, column in columns.items() if role != "duration"}
        queries = [dataclasses.replace(query, duration=None) for query in queries]
    queries = _one_duration_a_video(queries, [place for place, _ in rows], path)
    return AnnotationFile(path.name, format, queries, {role: column.name for role, column in columns.items()})


def _spans(value: Any, times: Times) -> tuple[Span, ...]:
    """`[start, end]` or a list of those; in a cell, the same as text."""
    if isinstance(value, str) and value.strip().startswith("[") and value.count("[") < 200:
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError(f"expected [start, end], found {value!r:.40}") from None
    is_nested = isinstance(value, list) and value and isinstance(value[0], list)
    return tuple(map(times.span, value if is_nested else [value]))


def _are_lengths(queries: list[Query]) -> bool:
    """Whether the durations are just end − start, up to rounding. Moments that all start at 0 could be whole videos."""
    timed = [(query.duration, *query.spans[0]) for query in queries if query.duration is not None]
    return all(abs(end - start - length) <= 0.51 for length, start, end in timed) and any(
        start > 1 for _, start, _ in timed
    )


def _one_duration_a_video(queries: list[Query], places: list[str], path: Path) -> list[Query]:
    """A video's duration may be given on just one of its rows, but rows must not disagree beyond rounding."""
    first: dict[str, tuple[float, str]] = {}
    problems = []
    for query, place in zip(queries, places, strict=True):
        if query.duration is None:
            continue
        duration, where = first.setdefault(query.video, (query.duration, place))
        if query.duration < 1e-3:
            problems.append(f"{path}, {place}: the duration {query.duration:g} is not above 0.")
        elif abs(duration - query.duration) > 1:
            problems.append(
                f"{path}, {place}: {query.video} lasts {query.duration:g} s here, but {duration:g} s in {where}."
            )
    if problems:
        raise several(problems, "If this column is not the video's duration, pass --config.data.duration_column=none.")
    return [
        dataclasses.replace(query, duration=first[query.video][0]) if query.video in first else query
        for query in queries
    ]
