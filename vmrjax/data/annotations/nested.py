"""Flattens nested records to rows, each of which inherits its parents' fields and keys.

A path names the rows: `database.*.annotations.*` is every annotation of every entry of `database`. A star stands for
each item of a list, or each value of an object.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vmrjax._support.text_files import Lines

EACH = "*"
# The columns that hold the keys under which a row lies, from the innermost outwards.
KEY, OUTER_KEY = "object key", "outer key"
_MOST_PATHS, _FIRST = 64, 100
# An object with more keys than this, all of them for lists or objects, is taken for a collection and not a record.
_MOST_FIELDS = 8

Steps = tuple[str, ...]
# A JSON document, or the lines of a file with their places.
Document = Any


class _Level(NamedTuple):
    # The key under which the collection that holds it lies.
    name: str
    fields: Any
    key: str | None


class _Source(NamedTuple):
    level: int
    # The way to the value within that level's record, or none for its key.
    steps: Steps


class Row(Mapping[str, Any]):
    """A record with its parents' fields. Nothing is copied, so a large parent costs nothing for each child."""

    def __init__(self, levels: tuple[_Level, ...], columns: Mapping[str, _Source]) -> None:
        self._levels, self._columns = levels, columns

    def __getitem__(self, name: str) -> Any:
        index, steps = self._columns[name]
        value = self._levels[index].fields if steps else self._levels[index].key
        for step in steps:
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class Flat(NamedTuple):
    path: str
    names: list[str]
    rows: list[tuple[str, Row]]
    # How many entries have nothing at the path's next step, by the path to them.
    empty: collections.Counter[str]


def flatten(document: Document, path: str | Steps) -> Flat:
    """Returns the records at a path.

    A field of an object within a record is named `object.field`. Where two levels have a field of one name, the inner
    one keeps it, and the outer is `collection.field`. So a row that lacks a field never takes its parent's instead.
    """
    steps = tuple(path.split(".") if isinstance(path, str) else path)
    reached: list[tuple[str, tuple[_Level, ...], Any]] = [("", (), document)]
    empty: collections.Counter[str] = collections.Counter()
    for depth, step in enumerate(steps):
        following, name = [], steps[depth - 1] if depth and steps[depth - 1] != EACH else ""
        for place, levels, node in reached:
            if step == EACH:
                found = [
                    (place + where, (*levels, _Level(name, value, key)), value)
                    for where, key, value in _each(node, place)
                ]
            else:
                found = [(f"{place}, {step}" if place else step, levels, node[step])] if _has(node, step) else []
            following += found
            empty[".".join(steps[: _last_star(steps[:depth])])] += bool(levels) and not found
        reached = following
    columns = _columns([levels for _, levels, _ in reached], steps)
    return Flat(".".join(steps), list(columns), [(place, Row(levels, columns)) for place, levels, _ in reached], +empty)


def first_names(document: Document) -> set[str]:
    """Returns the names of the first records of a list, which is quicker than flattening all of a long one."""
    return set(flatten(type(document)(document[:_FIRST]), EACH).names) if isinstance(document, list) else set()


def paths_in(document: Document) -> list[Steps]:
    """Returns the paths that lead to records. An object may be a record or a collection, so both are tried."""
    root = [value for _, value in document] if isinstance(document, Lines) else document
    return list(itertools.islice(_paths([root], ()), _MOST_PATHS))


def _paths(nodes: list[Any], above: Steps) -> Iterator[Steps]:
    objects = [node for node in nodes if isinstance(node, dict)]
    if objects and above[-1:] == (EACH,):
        yield above
    inside = collections.defaultdict(list)
    for key, value in itertools.chain.from_iterable(map(dict.items, objects)):
        inside[key].append(value)
    is_collection = all(isinstance(value, dict | list) for values in inside.values() for value in values)
    items = [item for node in nodes if isinstance(node, list) for item in node]
    items += itertools.chain(*inside.values()) if is_collection else ()
    if items := [item for item in items if isinstance(item, dict | list)]:
        yield from _paths(items, (*above, EACH))
    if not is_collection or len(inside) <= _MOST_FIELDS:
        for key, values in inside.items():
            yield from _paths(values, (*above, key))


def _has(node: Any, key: str) -> bool:
    return isinstance(node, dict) and node.get(key) is not None


def _last_star(steps: Steps) -> int:
    return max((index + 1 for index, step in enumerate(steps) if step == EACH), default=0)


def _each(node: Any, place: str) -> Iterator[tuple[str, str | None, Any]]:
    """Yields what each item adds to the place, its key if it has one, and the item."""
    if isinstance(node, Lines):
        yield from ((line, None, value) for line, value in node)
    elif isinstance(node, list):
        yield from ((f"{' ' if place else 'record '}{number}", None, value) for number, value in enumerate(node, 1))
    elif isinstance(node, dict):
        yield from ((f"{' ' if place else 'entry '}{key!a:.80}", key, value) for key, value in node.items())


def _columns(rows: Sequence[tuple[_Level, ...]], path: Steps) -> dict[str, _Source]:
    columns: dict[str, _Source] = {}
    keys, stars = [KEY, OUTER_KEY], [index for index, step in enumerate(path) if step == EACH]
    for index, star in reversed(list(enumerate(stars)) if rows else []):
        level, onwards = rows[0][index], tuple(itertools.takewhile(EACH.__ne__, path[star + 1 :]))
        if level.key is not None and keys:
            columns[keys.pop(0)] = _Source(index, ())
        if star + 1 < len(path) and not onwards:
            continue
        records = {id(levels[index].fields): levels[index].fields for levels in rows}.values()
        for steps in dict.fromkeys(steps for record in records for steps in _fields(record, ())):
            name = ".".join(steps)
            if not onwards or steps[: len(onwards)] != onwards:
                columns.setdefault(
                    f"{level.name or 'outer'}.{name}" if name in columns else name, _Source(index, steps)
                )
    return columns


def _fields(record: Any, above: Steps) -> Iterator[Steps]:
    for key, value in record.items() if isinstance(record, dict) else ():
        yield (*above, key)
        yield from _fields(value, (*above, key))
