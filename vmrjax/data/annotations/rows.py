"""Turns the rows of a table into queries, once it is known which column holds what."""

import dataclasses
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, first_few, several
from vmrjax._support.text_files import parse_rows
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations import times, values
from vmrjax.data.annotations.columns import Columns, cell_of
from vmrjax.data.annotations.footage import digest_in
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.sheets import Rows
from vmrjax.data.annotations.times import Times
from vmrjax.ops.queries import ABSENT, Query
from vmrjax.ops.spans import Span

TIME_ROLES = ("start", "end", "length", "spans", "duration")
# This keeps a cell's JSON well within Python's limit on recursion.
_MOST_BRACKETS = 200
# Zeros in any notation, and lists of nothing else.
_NO_TIME = re.compile(r"[\[\]0:.,\s]+")
_SPAN_AS_TEXT = re.compile(
    r"\(?(?:from )?(?P<start>\d[\d:.,]{0,20}? ?[a-z]{0,12}?)(?: ?(?:-->|[-–—~;]) ?| to |, )"
    r"(?P<end>\d[\d:.,]{0,20} ?[a-z]{0,12})\)?",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)


def read_rows(
    rows: Rows, columns: Columns, width: int | None, path: Path, options: ReadOptions, format: str
) -> AnnotationFile:
    """Returns a query for each row. If `width` is given, a row with more cells than that is an error."""
    readers = _time_readers(rows, columns, path, options)

    def spans_of(cells: list[Any]) -> tuple[Span, ...]:
        if _is_marked_absent(cells, columns):
            return ABSENT
        if "spans" in columns:
            return _spans(cell_of(cells, columns, "spans"), readers["spans"])
        start = readers["start"].seconds(cell_of(cells, columns, "start"), "start")
        if "end" in columns:
            return ((start, readers["end"].seconds(cell_of(cells, columns, "end"), "end")),)
        return ((start, start + readers["length"].seconds(cell_of(cells, columns, "length"), "length")),)

    def parse(cells: list[Any]) -> Query:
        if width is not None and not all(map(values.is_blank, cells[width:])):
            raise ValueError(f"{len(cells)} cells where the header has {width}. A cell with a separator needs quotes")
        video, sentence, duration, split, qid = (
            cell_of(cells, columns, role) for role in ("video", "sentence", "duration", "split", "qid")
        )
        return Query(
            values.identifier(video if "video" in columns else path.stem),
            values.sentence(str(sentence) if type(sentence) is int else sentence),
            spans_of(cells),
            None if values.is_unknown(duration) else float(readers["duration"].seconds(duration, "duration")),
            values.split_name(split) if "split" in columns else None,
            values.query_id(qid),
            footage=digest_in(cell_of(cells, columns, "footage"), str(video)),
        )

    queries = parse_rows(path, rows, parse)
    if "start" in columns and (
        zeros := [
            place
            for (place, cells), query in zip(rows, queries, strict=True)
            if query.is_absent and not _is_marked_absent(cells, columns)
        ]
    ):
        # A formula or a script may have filled a forgotten cell with 0.
        _log.warning(
            "%s: %s row(s) start and end at 0, and so say that the moment is not in the video: %s. If that is meant, "
            "'absent' as the start says so without this warning",
            *(path, f"{len(zeros):,}", first_few(zeros, 3)),
        )
    # A column that names no unit may count the lengths as the moments' times are counted.
    scales = {1.0}
    if "duration" in columns and readers["duration"].unit == "seconds" and not columns["duration"].unit:
        scales.add(readers["spans" if "spans" in columns else "start"].seconds(1, "start"))
    if "duration" in columns and not options.duration_column and any(_are_lengths(queries, one) for one in scales):
        _log.warning(
            "%s: %r holds the moments' lengths, not the videos', and is ignored", path, columns["duration"].name
        )
        columns = {role: column for role, column in columns.items() if role != "duration"}
        queries = [dataclasses.replace(query, duration=None) for query in queries]
    queries = _one_duration_a_video(queries, [place for place, _ in rows], path)
    sources = {"video": path.name} | {role: column.name for role, column in columns.items()}
    return AnnotationFile(path.name, format, queries, sources)


def _is_marked_absent(cells: list[Any], columns: Columns) -> bool:
    """Returns whether a word, a tick or an empty list says that the moment is absent. Empty cells never do."""
    roles = ("spans",) if "spans" in columns else ("start", "end" if "end" in columns else "length")
    written = [cell_of(cells, columns, role) for role in roles]
    is_ticked = "absent" in columns and values.is_ticked(cell_of(cells, columns, "absent"), columns["absent"].name)
    if not (is_ticked or any(map(values.says_absent, written)) or written in ([[]], ["[]"])):
        if all(map(values.is_unknown, written)):
            raise ValueError(
                f"the {'start' if 'start' in columns else 'span'} is "
                f"{'empty' if values.is_blank(written[0]) else repr(written[0])}. "
                "If the moment is not in the video, write 'absent' there"
            )
        return False
    for cell in written:
        if not (values.is_unknown(cell) or values.says_absent(cell) or _NO_TIME.fullmatch(str(cell))):
            raise ValueError(f"the moment is marked as absent, but has the time {cell!r:.40}. Clear one or the other")
    return True


def _spans(value: Any, reader: Times) -> tuple[Span, ...]:
    """Reads `[start, end]` or a list of those, which a cell may hold as text, or one span such as `2.4-9.4`."""
    if isinstance(value, str) and value.strip().startswith("[") and value.count("[") < _MOST_BRACKETS:
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError(f"expected [start, end], found {value!r:.40}") from None
    elif isinstance(value, str) and (found := _SPAN_AS_TEXT.fullmatch(value.strip())):
        value = [found["start"], found["end"]]
    is_nested = isinstance(value, list) and value and isinstance(value[0], list)
    return tuple(map(reader.span, value if is_nested else [value]))


def _are_lengths(queries: list[Query], scale: float) -> bool:
    """Returns whether the durations are just the moments' lengths, up to rounding."""
    rounding = min(0.51, 1.01 * scale)
    timed = [(one.duration * scale, *one.spans[0]) for one in queries if one.duration is not None and not one.is_absent]
    # Moments that all start at 0 could be whole videos.
    return all(abs(end - start - length) <= rounding for length, start, end in timed) and any(
        start > 1 for _, start, _ in timed
    )


def _one_duration_a_video(queries: list[Query], places: list[str], path: Path) -> list[Query]:
    """Gives every query its video's duration, which one row may state for all. Raises if rows disagree."""
    first: dict[str, tuple[float, str]] = {}
    problems = []
    for query, place in zip(queries, places, strict=True):
        if query.duration is None:
            continue
        duration, where = first.setdefault(query.video, (query.duration, place))
        if query.duration < times.LEAST_DURATION:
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


def _time_readers(rows: Rows, columns: Columns, path: Path, options: ReadOptions) -> dict[str, Times]:
    """Returns a reader for each column of times, with the unit that the flags, the names and the values settle."""

    def written(*roles: str) -> Iterator[Any]:
        return (cell_of(cells, columns, role) for role in roles if role in columns for _, cells in rows)

    decimal = times.decimal_mark(written("start", "end", "length", "duration"))
    clocks = times.clocks_among(written("start", "end", "length", "duration"))
    first = columns["spans" if "spans" in columns else "start"]
    found = {}
    for role in (role for role in TIME_ROLES if role in columns):
        column = columns[role]
        reader = Times.of(options, column.unit, decimal)
        if role in ("length", "duration") and column.unit not in ("", first.unit):
            # The flag is about the moments' times. `duration_s` beside them states a unit of its own.
            reader = dataclasses.replace(reader, unit=column.unit)
        elif role == "duration" and reader.assumes_frames:
            reader = dataclasses.replace(reader, unit="seconds", assumes_frames=False)
        clock = options.clock or column.clock
        found[role] = dataclasses.replace(reader, clock=clock, padded_from=times.padded_from(clocks, clock))
        _check_unit(found[role], column.name, path)
        if column.unit and column.unit != reader.unit:
            _log.warning("%s: %r is read in %s, as the flag says, whatever its name", path, column.name, reader.unit)
        elif (
            not column.unit and reader.unit == "seconds" and first.unit not in ("", "seconds") and not options.time_unit
        ):
            flag = f"--config.data.time_unit={first.unit}"
            doubt = f"{path}: {first.name!r} is in {first.unit}, but {column.name!r} names no unit"
            if role != "duration":
                raise UserError(f"{doubt}. Put it in the name or, if it is the same, pass {flag}.")
            _log.warning("%s, and is read in seconds. If that is wrong, pass %s", doubt, flag)
    if not options.clock and not first.clock and times.all_end_in_zero_seconds(clocks):
        raise UserError(
            f"{path}: every time ends in :00, which a spreadsheet may have added. If minutes and seconds were typed, "
            "pass --config.data.clock=m:s, and if they are hours and minutes, --config.data.clock=h:m."
        )
    return found


def _check_unit(reader: Times, name: str, path: Path) -> None:
    if reader.unit == "frames" and not reader.frame_rate:
        raise UserError(f"{path}: {name!r} counts frames. {times.ASK_FOR_RATE}.")
    if reader.unit not in times.UNIT_NAMES.values():
        raise UserError(
            f"{path}: by its name, {name!r} is not in seconds, minutes or frames. Convert it to seconds and rename it. "
            "If it holds seconds already, pass --config.data.time_unit=seconds."
        )
