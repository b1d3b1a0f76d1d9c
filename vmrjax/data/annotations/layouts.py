"""Finds the queries of a JSON file: by a known layout, by the user's path, or wherever the column rules are met."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError, first_few
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations import values
from vmrjax.data.annotations.columns import count_missing, find_columns
from vmrjax.data.annotations.nested import EACH, KEY, OUTER_KEY, Document, Flat, Steps, first_names, flatten, paths_in
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.tables import read_records

_TIMES = ("start", "end", "length", "spans")


class Layout(NamedTuple):
    name: str
    records: str
    # A file is of this layout if its records have all of these. The column rules find what is not named.
    columns: Mapping[str, str]
    # Its authors keep records that are no query. In those, this role or field is empty or false.
    needs: str = ""


LAYOUTS = (
    Layout("TVR", "*", {"video": "vid_name", "sentence": "desc", "spans": "ts", "qid": "desc_id"}),
    Layout("TVGBench", "*", {"video": "path", "sentence": "question", "spans": "answer"}),
    # Its baselines use the extended times.
    Layout("MAD", "*", {"video": "movie", "spans": "ext_timestamps", "duration": "movie_duration", "qid": KEY}),
    Layout("TimeChat", "annotations.*", {"video": "image_id", "sentence": "caption", "spans": "timestamp"}),
    Layout("YouCook2", "database.*.annotations.*", {"video": KEY, "sentence": "sentence", "spans": "segment"}),
    Layout(
        "Ego4D-NLQ",
        "videos.*.clips.*.annotations.*.language_queries.*",
        {"video": "clip_uid", "start": "clip_start_sec", "end": "clip_end_sec", "duration": "clips.clip_end_sec"},
        needs="sentence",
    ),
    Layout("HiREST", "*.*", {"video": KEY, "sentence": OUTER_KEY, "spans": "bounds", "duration": "v_duration"}, "clip"),
)


def read_layout(document: Document, path: Path, options: ReadOptions) -> AnnotationFile | None:
    """Reads a file of a known layout, in which the user's flags still win. Returns None for any other."""
    names = functools.cache(lambda records: first_names(document) if records.startswith(EACH) else set())
    flat = functools.cache(functools.partial(flatten, document))
    for layout in LAYOUTS:
        if set(layout.columns.values()) <= (names(layout.records) or set(flat(layout.records).names)):
            options = _with_columns(options, layout.columns)
            return _read(flat(layout.records), path, options, layout.name, layout.needs)
    return None


def read_at_path(document: Document, path: Path, options: ReadOptions) -> AnnotationFile:
    steps = tuple(options.records.split("."))
    flat = flatten(document, steps if steps[-1] == EACH else (*steps, EACH))
    if not flat.rows:
        raise UserError(
            f"{path}: --config.data.records={options.records} leads to no record. "
            f"It has some at {_listed(paths_in(document)) or 'no path'}."
        )
    return _read(flat, path, options, f"JSON records at {flat.path}")


def read_anywhere(document: Document, path: Path, options: ReadOptions) -> AnnotationFile | None:
    """Reads the one place where records have a video, a sentence and times. Returns None if it holds no records."""
    flats = {steps: flatten(document, steps) for steps in paths_in(document)}
    lacking = {steps: count_missing(flat.names, options) for steps, flat in flats.items()}
    if not flats:
        return None
    whole = [steps for steps in flats if not lacking[steps] and _has_own_times(flats[steps], options, flats)]
    if not whole:
        flat = max(flats.values(), key=lambda flat: len(set(flat.names) - {KEY, OUTER_KEY}))
        try:
            return _read(flat, path, options, f"JSON records at {flat.path}")
        except UserError as error:
            choice = (
                f" These are the records at '{flat.path}'. --config.data.records=PATH chooses among {_listed(flats)}."
            )
            raise UserError(f"{error}{choice if len(flats) > 1 else ''}") from None
    # Records further out only hold the others, and a path with a key is a special case of that with a star.
    best = [steps for steps in whole if not any(_is_within(other, steps) for other in whole)]
    wide = [steps for steps in best if not any(_is_case_of(steps, other) for other in best)]
    cases = [steps for steps in best if steps not in wide]
    if len(wide) == 1 and cases and not _keys_tell(flats[wide[0]], options):
        wide = cases
    if len(wide) > 1:
        raise UserError(
            f"{path}: there are queries at {_listed(wide)}. Choose with --config.data.records=PATH, in quotes."
        )
    return _read(flats[wide[0]], path, options, f"JSON records at {flats[wide[0]].path}")


def _read(flat: Flat, path: Path, options: ReadOptions, format: str, needs: str = "") -> AnnotationFile:
    if key := _key_of_splits(flat):
        options = _with_columns(options, {"split": key})
    rows, left_out = flat.rows, {f"entries of '{at}' with no query": count for at, count in flat.empty.items()}
    if needs:
        name = column.name if (column := find_columns(flat.names, options).get(needs)) else needs
        if name in flat.names:
            rows = [(place, row) for place, row in rows if row[name] is not False and not values.is_blank(row[name])]
            left_out[f"records without a {needs}"] = len(flat.rows) - len(rows)
    return read_records(rows, path, options, format, flat.names).without(left_out)


def _with_columns(options: ReadOptions, columns: Mapping[str, str]) -> ReadOptions:
    """Fills the flags that the user left empty. Times are named together, or not at all."""
    flagged = {role for role in (*columns, *_TIMES) if getattr(options, f"{role}_column")}
    flagged |= set(_TIMES) if flagged & set(_TIMES) else set()
    named = {f"{role}_column": name for role, name in columns.items() if role not in flagged}
    return dataclasses.replace(options, **named)  # type: ignore[arg-type]


def _has_own_times(flat: Flat, options: ReadOptions, flats: Mapping[Steps, Flat]) -> bool:
    """Says whether the records add anything to a parent that is a query already, as its tags or boxes do not."""
    parents = [other for steps, other in flats.items() if _is_within(tuple(flat.path.split(".")), steps)]
    return all(
        count_missing(parent.names, options) or _named_times(flat, options) - _inherited(flat, parent)
        for parent in parents
    )


def _named_times(flat: Flat, options: ReadOptions) -> set[str]:
    try:
        return {column.name for role, column in find_columns(flat.names, options).items() if role in _TIMES}
    except ValueError:
        return set(flat.names)


def _inherited(flat: Flat, parent: Flat) -> set[str]:
    """Returns the names that mean the parent's fields in the child's rows."""
    return {name for name in parent.names if not any(other.endswith(f".{name}") for other in flat.names)}


def _key_of_splits(flat: Flat) -> str | None:
    keys = (name for name in (KEY, OUTER_KEY) if name in flat.names)
    return next((name for name in keys if all(values.is_split(row[name]) for _, row in flat.rows)), None)


def _keys_tell(flat: Flat, options: ReadOptions) -> bool:
    """Says whether the keys are videos, splits or the records' own ids, and not the names of different lists."""
    try:
        video = find_columns(flat.names, options).get("video")
    except ValueError:
        return True
    if _key_of_splits(flat) or not video or video.name in (KEY, OUTER_KEY):
        return True
    return all(row[KEY] == row[video.name] for _, row in flat.rows) or not flat.path.endswith(f"{EACH}.{EACH}")


def _is_within(inner: Steps, outer: Steps) -> bool:
    return len(inner) > len(outer) and inner[: len(outer)] == outer


def _is_case_of(steps: Steps, wider: Steps) -> bool:
    return (
        steps != wider and len(steps) == len(wider) and all(b in (a, EACH) for a, b in zip(steps, wider, strict=True))
    )


def _listed(paths: Iterable[Steps]) -> str:
    return first_few([f"'{'.'.join(steps):.100}'" for steps in paths], 10)
