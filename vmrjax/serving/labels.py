"""The labels that the page takes, in a plain table that `train` reads.

The file is the only copy. Each change reads it, and writes it whole under a lock, so two tabs, two servers and a
spreadsheet lose nothing of each other's.
"""

import math
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from vmrjax.annotations.sheets import SEPARATORS, first_rows, split_text
from vmrjax.annotations.times import Times, decimal_mark
from vmrjax.annotations.values import says_absent
from vmrjax.annotations.writing import COLUMNS, as_table
from vmrjax.support import limits
from vmrjax.support.errors import UserError, file_errors
from vmrjax.support.files import write_atomic
from vmrjax.support.printing import FORMULA
from vmrjax.support.text_files import parse_rows, read_text

_SHORTEST_SECONDS = 0.05


class ConflictError(UserError):
    """The label to be changed is no longer as the page saw it."""


class Label(NamedTuple):
    """A label has no id. It is known by what it says."""

    video: str
    # Both are None if the moment is absent from the video.
    start: float | None
    end: float | None
    sentence: str
    # The span was offered for the sentence, and is not its moment.
    is_wrong: bool = False

    @classmethod
    def of(cls, video: Any, start: Any, end: Any, sentence: Any, is_wrong: Any = False) -> "Label":
        """Returns the label in its one spelling, or raises a `ValueError`."""
        if not isinstance(video, str) or not video.strip():
            raise ValueError("the video is empty")
        if not isinstance(sentence, str) or not any(map(str.isalnum, sentence)):
            raise ValueError("the sentence has no letter or digit")
        if len(sentence) > limits.SENTENCE_CHARACTERS:
            raise ValueError(f"the sentence is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
        sentence = " ".join("".join(filter(_is_text, sentence)).split())
        if sentence.startswith("'") and FORMULA.match(sentence[1:]):
            sentence = sentence[1:].strip()
        if start is None and end is None and not is_wrong:
            return cls(video.removeprefix("./"), None, None, sentence)
        if not all(type(time) in (int, float) for time in (start, end)) or not 0 <= start < end < math.inf:
            raise ValueError("the start must be 0 or more seconds, and the end later")
        if end - start < _SHORTEST_SECONDS:
            raise ValueError(f"a moment lasts at least {_SHORTEST_SECONDS} s")
        return cls(video.removeprefix("./"), round(start, 3), round(end, 3), sentence, bool(is_wrong))


def _is_text(character: str) -> bool:
    """Control and formatting codes are not, but for the two joiners that Persian and emoji are spelled with."""
    return (
        character.isspace() or character in "\u200c\u200d" or unicodedata.category(character) not in ("Cc", "Cf", "Cs")
    )


# Each label, with the cells of any columns that its user added.
Rows = list[tuple[Label, dict[str, str]]]


class Labels:
    def __init__(self, path: Path) -> None:
        self.path = path
        # `train` would take these spans for moments, so they have a table of their own.
        self._paths = {False: path, True: path.with_name(f"{path.stem}_wrong{path.suffix}")}

    def read(self) -> list[Label]:
        return [label for is_wrong in self._paths for label, _ in self._read(is_wrong)[0]]

    def version(self) -> str:
        """Returns a text that changes whenever the labels do."""
        stamps = (path.stat() for path in self._paths.values() if path.exists())
        return " ".join(f"{stamp.st_ino}-{stamp.st_size}-{stamp.st_mtime_ns}" for stamp in stamps)

    def change(self, old: Label | None, new: Label | None) -> None:
        """Adds, replaces or deletes a label. When it returns, the change is on disk."""
        if not (some := old or new) or (old and new and old.is_wrong != new.is_wrong):
            raise UserError("A change needs a label to remove, one to add, or two that belong in one table.")
        lock = filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"))
        with file_errors(self.path, "save the label", "Start the server with another --labels."), lock:
            rows, separator = self._read(some.is_wrong)
            labels = [label for label, _ in rows]
            if old and old not in labels:
                raise ConflictError("That label was changed or deleted elsewhere, so nothing was saved.")
            if new in labels and new != old:
                raise ConflictError("That label is there already.")
            at = labels.index(old) if old else len(rows)
            others = rows[at][1] if old else {}
            rows[at : at + 1] = [(new, others)] if new else []
            table = [dict(zip(COLUMNS, label, strict=False)) | others for label, others in rows]
            write_atomic(self._paths[some.is_wrong], as_table(table, separator))

    def _read(self, is_wrong: bool) -> tuple[Rows, str]:
        """Returns a table's rows and its separator, which a spreadsheet may have changed."""
        path = self._paths[is_wrong]
        if not path.exists() or not (text := read_text(path)).strip():
            return [], ","
        separator = max(SEPARATORS, key=lambda one: len(first_rows(text, one, 1)[0][1]))
        (place, header), *body = split_text(text, separator, path)
        names = [name.strip().lower() if name.strip().lower() in COLUMNS else name for name in header]
        if not set(COLUMNS) <= set(names) or len(set(names)) < len(names):
            raise UserError(
                f"{path}, {place}: the page keeps labels under the header {','.join(COLUMNS)}, with each name once. "
                "Name the columns so, or start the server with another --labels."
            )
        written = (cell for _, cells in body for name, cell in zip(names, cells, strict=False) if name in COLUMNS[1:3])
        times = Times(decimal=decimal_mark(written))

        def parsed(cells: list[str]) -> tuple[Label, dict[str, str]]:
            if any(cells[len(names) :]):
                raise ValueError("the row has more cells than the header")
            others = dict(zip(names, cells, strict=False))
            video, start, end, sentence = (others.pop(name, "") for name in COLUMNS)
            first, last = (None, None) if says_absent(start) else times.span([start, end])
            return Label.of(video, first, last, sentence, is_wrong), others

        return parse_rows(path, body, parsed), separator
