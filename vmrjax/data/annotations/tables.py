"""Finds the header and the rows of queries in delimited text, in a workbook or in a list of records."""

import collections
import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, check_known, several
from vmrjax._support.text_files import parse_placed, parse_rows
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.columns import (
    NONE,
    Column,
    Columns,
    cell_of,
    check_guesses,
    count_missing,
    find_columns,
    is_of_one_video,
    missing_roles,
    required_columns,
)
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.rows import TIME_ROLES, read_rows
from vmrjax.data.annotations.sheets import SEPARATORS, Rows, first_rows, split_text
from vmrjax.data.annotations.times import UNIT_NAMES, Times, is_timecode
from vmrjax.data.annotations.values import is_blank, is_split, says_absent, split_in_name
from vmrjax.data.annotations.workbooks import HOW_TO_CALCULATE, UNCALCULATED, read_workbook

# A title and export details may stand above the header.
_HEADER_WITHIN = 50
# Guessed columns are checked against this much of a file.
_ROWS_COMPARED, _KEYS_COMPARED = 2000, 1000
# A line under the header, as in Markdown.
_RULE = re.compile(r"\s*:?[-–—=_]+:?\s*")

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
    if options.sheet:
        check_known(options.sheet, sheets, f"{path}: no sheet {options.sheet!r} with anything in it")
    lacking = {name: _best_header(rows, options)[1] for name, rows in sheets.items()}
    chosen = [options.sheet] if options.sheet else [name for name in sheets if not lacking[name]]
    chosen = chosen or [min(sheets, key=lacking.__getitem__)]
    if len(chosen) > 1 and not all(map(split_in_name, chosen)):
        raise UserError(
            f"{path}: the sheets {', '.join(map(repr, chosen))} all hold annotations. "
            "Choose with --config.data.sheet=NAME, or name them train, val and test."
        )
    if not options.sheet and (others := [name for name in sheets if name not in chosen]):
        if not lacking[chosen[0]] and (nearly := [name for name in others if lacking[name] == 1 or is_split(name)]):
            raise UserError(
                f"{path}: the sheet {nearly[0]!r} seems to hold labels, but lacks a column that {chosen[0]!r} has. "
                "Give it the same header, or read one sheet alone with --config.data.sheet=NAME."
            )
        _log.warning("%s: no annotations were found in the sheet(s) %s", path, ", ".join(map(repr, others)))
    format = f"Excel, sheet {', '.join(map(repr, chosen))}"
    files = [_read_table(sheets[name], path, options, format) for name in chosen]
    if len(files) == 1:
        return files[0]
    files = [file.with_default_split(split_in_name(name)) for name, file in zip(chosen, files, strict=True)]
    return dataclasses.replace(files[0], queries=[query for file in files for query in file.queries])


def are_queries(records: Sequence[tuple[str, Any]], options: ReadOptions) -> bool:
    """Says whether the records' own keys give every column, with no object in the place of a value."""
    objects = [record for _, record in records if isinstance(record, dict)]
    keys = list(dict.fromkeys(key for record in objects for key in record))
    try:
        columns = find_columns(keys, options)
    except ValueError:
        return True
    if missing_roles(columns, options):
        return False
    cells = [record.get(keys[column.position]) for column in columns.values() for record in objects[:_ROWS_COMPARED]]
    return not any(isinstance(cell[0] if isinstance(cell, list) and cell else cell, dict) for cell in cells)


def read_records(
    records: Sequence[tuple[str, Any]], path: Path, options: ReadOptions, format: str, keys: list[str] | None = None
) -> AnnotationFile:
    def as_object(record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise ValueError(f"expected an object with a video, a sentence and times, found {record!r:.40}")
        return record

    if not records:
        return AnnotationFile(path.name, format, [])
    if keys is None:
        keys = list(dict.fromkeys(key for record in parse_rows(path, records, as_object) for key in record))
    columns = required_columns(keys, options, f"{path}, {records[0][0]}")
    if (name := keys[columns["sentence"].position]) and any(_lists_sentences(record, name) for _, record in records):
        timed = [keys[columns[role].position] for role in ("start", "end", "length", "spans") if role in columns]
        each = parse_placed(path, records, lambda record: _one_a_sentence(record, name, timed))
        records = [(f"{place}, query {number}", one) for place, own in each for number, one in enumerate(own, 1)]
    # Only the keys that are used, since every record may bring others of its own.
    used = [keys[column.position] for column in columns.values()]
    packed = {role: column._replace(position=index) for index, (role, column) in enumerate(columns.items())}
    rows = [(place, [record.get(key) for key in used]) for place, record in records]
    file = read_rows(rows, packed, None, path, options, format)
    common = keys[:_KEYS_COMPARED]
    sample = [[record.get(key) for key in common] for _, record in records[:_ROWS_COMPARED]]
    if records:
        check_guesses(common, sample, columns, file.queries[:_ROWS_COMPARED], path)
    return file


def _lists_sentences(record: Mapping[str, Any], name: str) -> bool:
    return isinstance(listed := record.get(name), list) and (len(listed) > 1 or name.endswith("s"))


def _one_a_sentence(record: Any, name: str, timed: list[str]) -> list[Any]:
    """Splits a record whose sentences and times are parallel lists."""
    if not _lists_sentences(record, name):
        return [record]
    for key in timed:
        if not isinstance(record.get(key), list) or len(record[key]) != len(record[name]):
            raise ValueError(f"{name!r} lists {len(record[name])} sentence(s), so {key!r} must be a list of as many")
    parallel = (name, *timed)
    return [
        collections.ChainMap({key: record[key][index] for key in parallel}, record)
        for index in range(len(record[name]))
    ]


def _best_header(rows: Rows, options: ReadOptions) -> tuple[int, int]:
    """Returns the index of the first row that lacks the fewest columns, and how many it lacks."""
    counts = [count_missing(cells, options) for _, cells in rows[:_HEADER_WITHIN]]
    fewest = min(counts)
    best = [index for index, count in enumerate(counts) if count == fewest]
    if fewest:
        # Where none will do, the message should list the columns and not the title.
        best = [index for index in best if len(rows[index][1]) > 2] or best
    return best[0], fewest


def _read_table(rows: Rows, path: Path, options: ReadOptions, format: str) -> AnnotationFile:
    if not rows:
        raise UserError(f"{path}: the table is empty.")
    index, _ = _best_header(rows, options)
    place, header = rows[index]
    by_name = {str(name).strip().lower(): Column(position, str(name)) for position, name in enumerate(header)}
    # BORIS is a tool for logging behaviour. Its `Description` is about the whole observation.
    is_boris = {"observation id", "behavior"} <= by_name.keys()
    if is_boris and not options.sentence_column:
        options = dataclasses.replace(options, sentence_column="behavior")
    filled = {
        at for _, cells in rows[index + 1 : _ROWS_COMPARED] for at, cell in enumerate(cells) if not is_blank(cell)
    }
    empty = set(range(len(header))) - filled
    if is_of_one_video(header, options, empty, path.stem):
        options = dataclasses.replace(options, video_column=NONE)
    columns = required_columns(header, options, f"{path}, {place}", empty)
    # In a workbook, a cell beyond the header is a note. In text, it is the sign of a stray separator.
    is_text = place.startswith("line")
    is_counted = [str(cell) for cell in header] == list(map(str, range(len(header))))
    if options.start_column.isdecimal() and _has_times(header, columns) and not is_counted:
        # The columns were given by number, and the first row is data already.
        numbered = {role: Column(column.position, f"column {column.position + 1}") for role, column in columns.items()}
        numbered = {role: column for role, column in numbered.items() if getattr(options, f"{role}_column", "")}
        rows = rows if is_text else _calculated(rows, numbered, path)
        return read_rows(rows, numbered, len(header), path, options, format)
    for above, cells in rows[:index]:
        if _has_times(cells, columns):
            raise UserError(
                f"{path}, {above}: this looks like a query, but the header comes later, in {place}. Move it up."
            )
    # Files that were joined repeat their header.
    body = [row for row in rows[index + 1 :] if row[1] != header]
    if body and all(is_blank(cell) or _RULE.fullmatch(str(cell)) for cell in body[0][1]):
        body = body[1:]
    if body and (units := _units_row(body[0][1], columns)):
        columns |= {role: columns[role]._replace(unit=unit) for role, unit in units.items()}
        body = body[1:]
    if not is_text:
        body = _calculated(body, columns, path)
    events = len(body)
    if is_boris:
        body, format = _boris_state_events(body, by_name, path), f"BORIS export, {format}"
    elif any(name.startswith("begin time - ") for name in by_name):
        format = f"ELAN export, {format}"
    file = read_rows(body, columns, len(header) if is_text else None, path, options, format)
    file = file.without({"point events": events - len(body)})
    if body:
        sample = [cells for _, cells in body[:_ROWS_COMPARED]]
        check_guesses(header, sample, columns, file.queries[:_ROWS_COMPARED], path)
    return file


def _has_times(cells: list[Any], columns: Columns) -> bool:
    if says_absent(cell_of(cells, columns, "start")):
        return True
    try:
        for role in ("start", "end" if "end" in columns else "length"):
            if not is_timecode(cell := cell_of(cells, columns, role)):
                Times(decimal=".", clock="m:s").seconds(cell, role)
    except ValueError:
        return False
    return True


def _units_row(cells: list[Any], columns: Columns) -> dict[str, str]:
    """Returns the units that a row under the header states, or none if it is an ordinary row."""
    written = {
        role: str(cell_of(cells, columns, role)).strip(" ()[]").lower() for role in TIME_ROLES if role in columns
    }
    units = {role: UNIT_NAMES[text] for role, text in written.items() if text in UNIT_NAMES}
    return units if "start" in units else {}


def _calculated(rows: Rows, columns: Columns, path: Path) -> Rows:
    """Blanks the formulas that have no stored value, or raises if a query needs one."""
    needed = [role for role in columns if role not in ("duration", "qid")]
    problems = [
        f"{path}, {place}: the {role} is {UNCALCULATED}."
        for place, cells in rows
        for role in needed
        if cell_of(cells, columns, role) is UNCALCULATED
    ]
    if problems:
        raise several(problems, HOW_TO_CALCULATE)
    if any(cell_of(cells, columns, "duration") is UNCALCULATED for _, cells in rows):
        _log.warning("%s: a duration is %s, and is left out. %s", path, UNCALCULATED, HOW_TO_CALCULATE)
    blanked = ((place, [None if cell is UNCALCULATED else cell for cell in cells]) for place, cells in rows)
    return [(place, cells) for place, cells in blanked if not all(map(is_blank, cells))]


def _boris_state_events(rows: Rows, columns: Columns, path: Path) -> Rows:
    """Returns the events that have a length. Raises if an observation's times run through several videos."""
    files: dict[Any, Any] = {}
    for place, cells in rows:
        observation, file = (cell_of(cells, columns, name) for name in ("observation id", "media file"))
        if files.setdefault(observation, file) != file:
            raise UserError(
                f"{path}, {place}: the observation {observation!r} plays {files[observation]} and {file} in turn, so "
                "its times run on from one into the next. Give each video an observation of its own, with times from "
                "its own start, or give the project's .boris file instead."
            )
    return [row for row in rows if cell_of(row[1], columns, "behavior type") != "POINT"]
