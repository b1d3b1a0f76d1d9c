"""Reads Excel workbooks as rows of cells, each with its place."""

import collections
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vmrjax._support import limits
from vmrjax._support.errors import UserError, damage_errors
from vmrjax.data.annotations.sheets import Rows
from vmrjax.data.annotations.times import Clock
from vmrjax.data.annotations.values import is_blank

# Day 0 of a spreadsheet's clock, which a time of more than 24 hours is counted from.
_DAY_ZERO = datetime.datetime(1899, 12, 31)
_MERGED = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class Uncalculated:
    """A formula that a program wrote, and that no spreadsheet has worked out yet."""

    def __repr__(self) -> str:
        return "a formula with no stored value"


UNCALCULATED = Uncalculated()
HOW_TO_CALCULATE = "Open the workbook in Excel or LibreOffice, recalculate it and save it, or write values instead."


def read_workbook(content: bytes, path: Path) -> dict[str, Rows]:
    """Returns each sheet's rows. Formulas give the values that were last calculated."""
    advice = "Save it again as .xlsx or CSV."
    with (
        damage_errors(path, lambda cause: f"{path}: not a whole .xlsx workbook ({cause}). {advice}"),
        zipfile.ZipFile(io.BytesIO(content)) as archive,
        # openpyxl warns of styles and extensions that it would not save again.
        warnings.catch_warnings(action="ignore"),
    ):
        if sum(member.file_size for member in archive.infolist()) > limits.TEXT_FILE_BYTES:
            raise UserError(f"{path}: unpacked, it is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB. Split it.")
        return _read_sheets(content, archive, path)


def _read_sheets(content: bytes, archive: zipfile.ZipFile, path: Path) -> dict[str, Rows]:
    import openpyxl

    def load(data_only: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only, keep_links=False)

    # XlsxWriter stores 0 for every formula, and asks whoever opens the file to calculate them.
    zeros_stand_in = "xl/workbook.xml" in archive.namelist() and _TO_BE_CALCULATED.search(
        archive.read("xl/workbook.xml")
    )
    sheets: dict[str, Rows] = {}
    with_formulas, seen = None, 0
    for sheet in load(data_only=True).worksheets:
        merged, has_formulas = _scan_sheet(archive.read(sheet._worksheet_path))
        formulas: Iterator[Any] = itertools.repeat(())
        if has_formulas:
            with_formulas = with_formulas or load(data_only=False)
            formulas = _all_rows(with_formulas[sheet.title])
        rows = sheets[sheet.title] = []
        # For each column, the value of the merged cell that reaches down into this row, and its last row.
        above: dict[int, tuple[Any, int]] = {}
        for number, (row, written) in enumerate(zip(_all_rows(sheet), formulas, strict=False), 1):
            cells = [None if cell.value is None else _value(cell.value, cell.number_format or "") for cell in row]
            for index in (index for index, cell in enumerate(written) if cell.data_type == "f"):
                # A formula whose result is an empty text has a type of its own.
                if row[index].data_type == "n" and (
                    row[index].value is None or (zeros_stand_in and not row[index].value)
                ):
                    cells[index] = UNCALCULATED
            above = {index: (value, last) for index, (value, last) in above.items() if last >= number}
            if not all(map(is_blank, cells)):
                cells += [None] * (max(above, default=-1) + 1 - len(cells))
                for index, (value, _) in above.items():
                    cells[index] = value
                rows.append((f"sheet {sheet.title!r}, row {number}", cells))
            above |= {index: (cells[index], last) for index, last in merged.get(number, ()) if index < len(cells)}
            seen += max(len(cells), 1)
            if seen > limits.TABLE_CELLS:
                raise UserError(f"{path}: the workbook is over the limit of {limits.TABLE_CELLS:,} cells. Split it.")
    return sheets


def _scan_sheet(xml: bytes) -> tuple[dict[int, list[tuple[int, int]]], bool]:
    """Returns each merged cell's column and last row, by its first row, and whether the sheet has formulas.

    openpyxl tells of merged cells only if it holds the whole sheet as objects.
    """
    from openpyxl.utils import column_index_from_string

    merged = collections.defaultdict(list)
    for column, first, last in _MERGED.findall(xml):
        merged[int(first)].append((column_index_from_string(column.decode()) - 1, int(last)))
    return merged, _FORMULA.search(xml) is not None


def _all_rows(sheet: Any) -> Iterator[Any]:
    # Some programs state a wrong size, which would cut rows off.
    sheet.reset_dimensions()
    return iter(sheet.iter_rows())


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
    if type(value) in (int, float) and shown_as.endswith("%"):
        # A share of the video must not pass for seconds.
        return f"{100 * value:g}%"
    return value
