"""Splits delimited text into rows of cells, each with its place."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import each_line, filled_lines
from vmrjax.data.annotations.values import is_blank

Rows = list[tuple[str, list[Any]]]

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


def split_text(text: str, separator: str, path: Path) -> Rows:
    """Returns the rows that are not empty, each with the line on which it starts."""
    # A separator or the end of its line closes each cell.
    if text.count(separator) + text.count("\n", 0, -1) + 1 > limits.TABLE_CELLS:
        raise UserError(f"{path}: the table is over the limit of {limits.TABLE_CELLS:,} cells. Split it.")
    try:
        return list(_split(text, separator, path, csv.QUOTE_MINIMAL))
    except UserError:
        # Files with tabs are mostly written without quoting, so that a quote is just a character.
        if separator != "\t":
            raise
        return list(_split(text, separator, path, csv.QUOTE_NONE))


def first_rows(text: str, separator: str, count: int) -> Rows:
    """Returns the first rows, split line by line so that no fault further down can hide the header."""
    lines = itertools.islice(filled_lines(text), count)
    return [
        (place, next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))) for place, line in lines
    ]


def _split(text: str, separator: str, path: Path, quoting: Any) -> Iterator[tuple[str, list[Any]]]:
    reader = csv.reader(each_line(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if not all(map(is_blank, cells)):
                yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quote is not closed where it should be, or a cell is too long ({error}). "
            "A cell with quotes in it is put in quotes, and its own are doubled."
        ) from None
