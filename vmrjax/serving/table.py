"""Writes the labels as a table, and reads it back after a spreadsheet has had it."""

import collections
import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.code_pages import CODE_PAGES
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import decode, parse_rows
from vmrjax.data.annotations import footage
from vmrjax.data.annotations.sheets import SEPARATORS, first_rows, split_text
from vmrjax.data.annotations.times import Times, decimal_mark
from vmrjax.data.annotations.values import is_blank, says_absent
from vmrjax.data.annotations.writing import COLUMNS, guarded
from vmrjax.data.video_ids import has_video_extension
from vmrjax.serving.labels import Label

# The header of this column names the version of the labels, which tells a row that was deleted from one that an old
# copy never had.
_ID = "label_id"
_ID_HEADER = re.compile(rf"{_ID}(?:_v(\d{{1,15}}))?")
_OWN = (*COLUMNS, _ID, footage.COLUMN)
# Tells apart columns of one name, or of none.
_REPEAT = "\0"
_HEADER_WITHIN = 20
_DATE = re.compile(r"\d+[./-]\d+[./-]\d*")
_DAY_AND_MONTH = re.compile(r"\d\d[.-] ?[^\W\d]{3,4}\.?")


class Layout(NamedTuple):
    """How the table's user last saved it."""

    header: Sequence[str] = COLUMNS
    separator: str = ","
    decimal: str = "."
    # The ids, in the order of the rows.
    order: Sequence[str] = ()


class Table:
    """A file that someone else saved. Raises a `UserError` if it cannot be read for sure."""

    def __init__(self, content: bytes, path: Path, encoding: str, known: Iterable[Label]) -> None:
        text = decode(content, path, encoding or _code_page(content, known), may_guess=False)
        separator = max(SEPARATORS, key=lambda one: max(map(_fit, first_rows(text, one, _HEADER_WITHIN)), default=0))
        rows = split_text(text, separator, path)
        self.is_blank = not rows
        at = next((at for at, row in enumerate(rows[:_HEADER_WITHIN]) if _fit(row) == len(COLUMNS)), None)
        header = COLUMNS if at is None else rows[at][1]
        self._path, self._keys = path, _keys(header)
        is_repeated = any(key.startswith(tuple(own + _REPEAT for own in _OWN)) for key in self._keys)
        if rows and (at is None or is_repeated):
            raise UserError(
                f"{path}, {rows[at or 0][0]}: the header must name the columns {', '.join(COLUMNS)}, each once."
            )
        self._rows = [row for row in rows if _fit(row) < len(COLUMNS)]
        versions = (found[1] for name in header if (found := _ID_HEADER.fullmatch(name.strip().lower())))
        self.version = next((int(version) for version in versions if version), None)
        times = [self._cells(cells)[name] for _, cells in self._rows for name in ("start", "end")]
        self._decimal = decimal_mark(time for time in times if not _DATE.fullmatch(time))
        decimal = self._decimal or ("," if any(re.fullmatch(r"\d+,\d+", time) for time in times) else ".")
        self.layout = Layout(header, separator, decimal)

    def labels(self, before: Mapping[str, Label], is_wrong: bool) -> list[tuple[str, Label]]:
        """Returns each row's place and label. What a spreadsheet did to a cell by itself is as it was `before`."""
        ends: list[float] = []

        def is_title_or_total(video: str, start: str, end: str, sentence: str) -> bool:
            has_both = not is_blank(video) and not is_blank(sentence)
            if is_blank(start) or is_blank(end):
                return not has_both and not says_absent(start)
            may_be_sum = len(ends) > 1 or not has_both
            return may_be_sum and math.isclose(self._seconds("end", end, None), sum(ends), abs_tol=0.01)

        def parsed(row: list[str]) -> Label | None:
            cells = self._cells(row)
            video, start, end, sentence, id, tie = (cells.pop(name) for name in _OWN)
            if (
                is_blank(id)
                and not has_video_extension(video.strip())
                and is_title_or_total(video, start, end, sentence)
            ):
                return None
            if not all(map(is_blank, row[len(self._keys) :])):
                raise ValueError("the row has more cells than the header. A cell with a separator needs quotes")
            old = before.get(id.strip(), Label("", None, None, ""))
            video, sentence = _unless_lost(video.strip(), old.video, "./"), _unless_lost(sentence, old.sentence, "'")
            if says_absent(start) and not (is_blank(end) or says_absent(end)):
                raise ValueError("the moment is marked as absent, but has an end. Clear one or the other")
            times = (("start", start, old.start), ("end", end, old.end))
            span = (0, 0) if says_absent(start) else tuple(self._seconds(*time) for time in times)
            first, last = (None, None) if span == (0, 0) else span
            notes = {key: _unless_lost(cell, old.notes.get(key, "")) for key, cell in cells.items() if cell}
            label = Label.of(video, first, last, sentence, is_wrong)
            ends.append(label.end or 0)
            return label._replace(id=id.strip(), digest=footage.digest_in(tie, video), notes=notes)

        labels = parse_rows(self._path, self._rows, parsed)
        return [(place, label) for (place, _), label in zip(self._rows, labels, strict=True) if label]

    def _cells(self, row: list[str]) -> dict[str, str]:
        return dict.fromkeys(_OWN, "") | dict(zip(self._keys, row, strict=False))

    def _seconds(self, meaning: str, cell: str, before: float | None) -> float:
        if before is not None and _is_misread(cell, before):
            return before
        return Times(decimal=self._decimal or ("," if "," in cell else ".")).seconds(cell, meaning)


def written(labels: Iterable[Label], layout: Layout, version: int) -> bytes:
    """Returns CSV that `train` reads, in UTF-8 with the mark that Excel needs."""
    places = {id: place for place, id in enumerate(layout.order)}
    labels = sorted(labels, key=lambda label: places.get(label.id, len(places)))
    header = dict(zip(_keys(layout.header), layout.header, strict=True))
    for key in (*(key for label in labels for key in label.notes), _ID, footage.COLUMN):
        header.setdefault(key, key.partition(_REPEAT)[0])
    writer = csv.DictWriter(content := io.StringIO(), list(header), delimiter=layout.separator)
    writer.writerow(header | {_ID: id_header(version)})
    for label in labels:
        times = [_number(time).replace(".", layout.decimal) for time in (label.start, label.end) if time is not None]
        video, sentence = guarded(label.video, label.sentence)
        own = (video, *(times or ("absent", "")), sentence, label.id, footage.footage_cell(label.digest, label.video))
        writer.writerow({**label.notes, **dict(zip(_OWN, own, strict=True))})
    return content.getvalue().encode("utf-8-sig", errors="backslashreplace")


def id_header(version: int) -> str:
    return f"{_ID}_v{version}"


def _number(seconds: float) -> str:
    """Never has three decimals, which would be thousands in some country."""
    return f"{seconds:.4f}" if round(seconds, 2) != seconds else f"{seconds:.2f}".rstrip("0").rstrip(".")


def _is_misread(cell: str, seconds: float) -> bool:
    """Says whether a spreadsheet of another country made the cell of that time: 31068 of 31.068, or a date of 4.5."""
    whole, _, fraction = _number(seconds).partition(".")
    if not fraction or seconds < 1:
        return False
    if len(fraction) > 2 and re.sub(r"[.,]", "", cell) in (whole + fraction, whole + fraction[:3]):
        return True
    numbers = {int(number) for number in re.findall(r"\d{1,9}", cell)}
    if _DATE.fullmatch(cell):
        return {int(whole), int(fraction)} <= numbers
    return bool(_DAY_AND_MONTH.fullmatch(cell)) and numbers == {int(whole)} and int(fraction) <= 12


def _keys(header: Sequence[str]) -> list[str]:
    seen, keys = collections.Counter[str](), []
    for name in header:
        plain = _ID if _ID_HEADER.fullmatch(name.strip().lower()) else name.strip().lower()
        key = plain if plain in _OWN else name
        keys.append(key + _REPEAT * seen[key])
        seen[key] += 1
    return keys


def _fit(row: tuple[str, list[str]]) -> int:
    return len(set(COLUMNS) & {cell.strip().lower() for cell in row[1]})


def _unless_lost(cell: str, before: str, guard: str = "") -> str:
    """Returns the earlier text if the cell is that, with question marks for the letters that a code page lacks."""
    if "?" not in cell or before.isascii():
        return cell
    pattern = "".join(re.escape(one) if one.isascii() else f"[{one}?]" + r"\??" * (one > "\uffff") for one in before)
    return before if re.fullmatch(pattern, cell.removeprefix(guard)) else cell


def _code_page(content: bytes, known: Iterable[Label]) -> str:
    """Returns the code page in which the file has the most words of the known labels, or '' if that leaves a doubt."""

    def words(text: str) -> set[str]:
        return {word for word in re.findall(r"\w+", text) if not word.isascii()}

    ours = words(" ".join(text for label in known for text in (label.video, label.sentence, *label.notes.values())))
    readings = {content.decode(page, "replace"): page for page in (*CODE_PAGES, "mac-roman")} if ours else {}
    shared = {page: len(words(text) & ours) for text, page in readings.items() if "\ufffd" not in text}
    best = [page for page, count in shared.items() if count and count == max(shared.values())]
    return best[0] if len(best) == 1 else ""
