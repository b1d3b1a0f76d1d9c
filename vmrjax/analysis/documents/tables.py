"""A table of text, and its forms for a terminal, in Markdown and in CSV."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vmrjax._support.printing import align, as_cell, printable

# An underscore inside a word is no mark-up.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # How many columns, from the left, hold text. The others hold figures.
    text_columns: int = 1
    notes: Sequence[str] = ()
    # The rows at which a new group begins.
    breaks: Sequence[int] = ()
    # The headings of columns that say more about the figure to their left.
    details: Sequence[str] = ()


def figure(value: float, signed: bool = False) -> str:
    return "" if math.isnan(value) else format(value, "+z.1f" if signed else "z.1f")


def interval(low: float, high: float, signed: bool = False) -> str:
    return "" if math.isnan(low) else f"{figure(low, signed)} to {figure(high, signed)}"


def counts_note(subject: str, counts: Mapping[str, int | None]) -> list[str]:
    """Returns a note such as `SUBJECT: 4 of test.`, or none if no split has a count."""
    listed = [f"{count:,} of {split}" for split, count in counts.items() if count]
    return [f"{subject}: {', '.join(listed)}."] if listed else []


def as_text(table: Table) -> str:
    lines = align([list(map(printable, row)) for row in (table.header, *table.rows)], range(table.text_columns))
    body = [("\n" if index - 1 in table.breaks else "") + line for index, line in enumerate(lines.split("\n"))]
    return "\n".join([printable(table.title), *body, *map(printable, table.notes)])


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(text))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    rule = "".join("|---" if index < table.text_columns else "|--:" for index in range(len(table.header))) + "|"
    body = "\n".join([line(table.header), rule, *map(line, table.rows)])
    return "\n\n".join(filter(None, [f"## {escaped(table.title)}", body, " ".join(map(escaped, table.notes))])) + "\n"


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_cell(value)
        return float(f"{value:.6g}") if isinstance(value, float) else value

    content = io.StringIO()
    writer = csv.DictWriter(content, list(dict.fromkeys(name for record in records for name in record)))
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in record.items()} for record in records)
    return content.getvalue()
