"""Delimited text and Excel workbooks, as rows of cells with their places."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vmrjax.data import limits
from vmrjax.data.annotations.values import Clock, is_blank
from vmrjax.errors import UserError

Rows = list[tuple[str, list[Any]]]

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# Day 0 of a spreadsheet's clock, which a time of more than 24 hours is counted from.
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def split_text(text: str, separator: str, path: Path) -> Rows:
    """The rows that are not empty, each with the line on which it starts."""
    if text.count(separator) > limits.TABLE_CELLS:
        raise UserError(f"{path}: the table is over the limit of {limits.TABLE_CELLS:,} cells. Split it.")
    try:
        return list(_split(text, separator, path, csv.QUOTE_MINIMAL))
    except UserError:
        # Files with tabs are mostly written without quoting, so that a quote is just a character.
        if separator != "\t":
            raise
        return list(_split(text, separator, path, csv.QUOTE_NONE))


def first_rows(text: str, separator: str, count: int) -> Rows:
    """Line by line, so that no fault further down can hide the header."""
    lines = [(number, line[:10_000]) for number, line in enumerate(text.split("\n", 1000)[:1000], 1) if line.strip()]
    reader = csv.reader
    return [
        (f"line {n}", next(reader([line], delimiter=separator, skipinitialspace=True))) for n, line in lines[:count]
    ]


def _split(text: str, separator: str, path: Path, quoting: Any) -> Iterator[tuple[str, list[Any]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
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


def read_workbook(content: bytes, path: Path) -> dict[str, Rows]:
    """Each sheet's rows. Formulas give the values that were last calculated."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.TEXT_FILE_BYTES:
                raise UserError(
                    f"{path}: unpacked, it is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB. Split it."
                )
        with warnings.catch_warnings():
            # It warns of styles and extensions that it would not save again.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            return {sheet.title: list(_sheet_rows(sheet, path)) for sheet in book.worksheets}
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path}: not a whole .xlsx workbook ({error!s:.100}). Save it again as .xlsx or CSV."
        ) from None


def _sheet_rows(sheet: Any, path: Path) -> Iterator[tuple[str, list[Any]]]:
    # Some programs state a wrong size, which would cut rows off.
    sheet.reset_dimensions()
    seen = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        seen += len(row) + 1
        if seen > limits.TABLE_CELLS:
            raise UserError(f"{path}: sheet {sheet.title!r} is over the limit of {limits.TABLE_CELLS:,} cells.")
        cells = [_value(cell.value, cell.number_format or "") for cell in row]
        if not all(map(is_blank, cells)):
            yield f"sheet {sheet.title!r}, row {number}", cells


def _value(value: Any, shown_as: str) -> Any:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_DAY_ZERO, value)
    if isinstance(value, datetime.datetime) and value.year <= 1900:
        value -= _DAY_ZERO
    if isinstance(value, datetime.timedelta):
        seconds = round(value.total_seconds(), 3)
        return Clock(seconds, shows_seconds="s" in shown_as.lower() or seconds % 60 != 0)
    if type(value) is int and re.fullmatch("00+", shown_as):
        # Shown with leading zeros, as an id would be.
        return str(value).zfill(len(shown_as))
    return value
