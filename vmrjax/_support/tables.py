"""The table that every command, page and report shows, and the figures in its cells."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vmrjax._support.printing import as_cell, printable

# An underscore inside a word is no mark-up.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # These hold text, which is aligned left. The others hold figures.
    text_columns: Sequence[int] = (0,)
    notes: Sequence[str] = ()
    # The rows at which a new group begins.
    breaks: Sequence[int] = ()
    # The headings of columns that say more about the figure to their left.
    details: Sequence[str] = ()

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> "Table":
        """Returns a table without a title, whose first row is its header."""
        return cls("", rows[0], rows[1:], text_columns)

    def as_text(self) -> str:
        rows = [list(map(printable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [printable(self.title)] if self.title else []
        for number, row in enumerate(rows, -1):
            if number in self.breaks:
                lines.append("")
            cells = (
                cell.ljust(widths[index]) if index in self.text_columns else cell.rjust(widths[index])
                for index, cell in enumerate(row)
            )
            lines.append("  ".join(cells).rstrip())
        return "\n".join([*lines, *map(printable, self.notes)])

    def as_markdown(self) -> str:
        def escaped(text: str) -> str:
            return _MARKDOWN.sub(r"\\\g<0>", printable(text))

        def line(cells: Iterable[str]) -> str:
            return f"| {' | '.join(map(escaped, cells))} |"

        rule = "".join("|---" if index in self.text_columns else "|--:" for index in range(len(self.header))) + "|"
        body = "\n".join([line(self.header), rule, *map(line, self.rows)])
        return "\n\n".join(filter(None, [f"## {escaped(self.title)}", body, " ".join(map(escaped, self.notes))])) + "\n"


def figure(value: float, signed: bool = False) -> str:
    return "" if math.isnan(value) else format(value, "+z.1f" if signed else "z.1f")


def interval(low: float, high: float, signed: bool = False) -> str:
    return "" if math.isnan(low) else f"{figure(low, signed)} to {figure(high, signed)}"


def counts_note(subject: str, counts: Mapping[str, int | None]) -> list[str]:
    """Returns a note such as `SUBJECT: 4 of test.`, or none if no split has a count."""
    listed = [f"{count:,} of {split}" for split, count in counts.items() if count]
    return [f"{subject}: {', '.join(listed)}."] if listed else []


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
