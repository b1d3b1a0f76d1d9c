"""Reads text, JSON and XML files however they were saved, with errors that name the line."""

import collections
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import chardet
import numpy as np

from vmrjax._support import limits
from vmrjax._support.code_pages import CODE_PAGES, guess_code_page
from vmrjax._support.errors import UserError, file_errors, several

Row = TypeVar("Row")
Parsed = TypeVar("Parsed")

# A file in one of these begins with a mark that says so, or has bytes that hardly ever arise by chance.
_EVIDENT = ("utf-8-sig", "utf-16", "utf-32", "utf-8")
_UNICODE = (*_EVIDENT, "ascii", "utf-16-le", "utf-16-be")
_ENCODING_ADVICE = (
    "save it as UTF-8 or, for labels of your own, name its encoding, as in --config.data.encoding=cp1252 "
    "(Western European; cp1250 is Central European, and cp1251 Cyrillic)"
)
_LINE = re.compile(r".*\n|.+")
_FILLED = re.compile(r"\S.*")
_CODE_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)
_CHARACTERS_AT_ONCE = 2**20

_log = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    with file_errors(path, "read the file"), path.open("rb") as file:
        too_large = path.stat().st_size > limits.TEXT_FILE_BYTES
        # A pipe has no size, so its read is bounded instead.
        content = b"" if too_large else file.read(-1 if path.is_file() else limits.TEXT_FILE_BYTES + 1)
    if too_large or len(content) > limits.TEXT_FILE_BYTES:
        raise UserError(f"{path}: the file is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB. Split it.")
    return content


def decode(
    content: bytes,
    path: Path,
    encoding: str = "",
    *,
    may_guess: bool = True,
    language: str = "",
    advice: str = _ENCODING_ADVICE,
) -> str:
    """Returns the text, with Unix line ends. A named encoding wins, unless the file is evidently in Unicode.

    Without `may_guess`, text that is neither Unicode nor in a named encoding is refused. `language` helps a guess.
    """
    known = (*_UNICODE, *CODE_PAGES)
    guess = chardet.detect(content, include_encodings=known, max_bytes=len(content) + 1, compat_names=False)
    # chardet names no encoding for a file with many control characters.
    name = encoding if encoding and guess["encoding"] not in _EVIDENT else guess["encoding"] or "utf-8"
    is_guessed, is_doubtful = not encoding and name not in _UNICODE, False
    if is_guessed:
        name, is_doubtful = guess_code_page(content, language)
    if name in ("utf-8", "utf-8-sig") and b"\r\r" not in content:
        # One emoji makes the text four times the size of the bytes, so line ends are best replaced here.
        content = content.replace(b"\r\n", b"\n")
    try:
        text = content.decode(name)
    except LookupError:
        raise UserError(f"--config.data.encoding={encoding}: no such encoding. Try cp1252, cp1251 or gbk.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(
            f"{path}, line {line}: this is not text in {name.upper()}. If the file is whole, {advice}."
        ) from None
    if is_guessed and (sample := re.search(r"[^\0-\x7f][^\r\n]{0,30}", text)):
        shown = text[max(sample.start() - 20, 0) : sample.end()].splitlines()[-1]
        if not may_guess or is_doubtful:
            line = text.count("\n", 0, sample.start()) + 1
            raise UserError(
                f"{path}, line {line}: this is not UTF-8, and its encoding cannot be told for sure. In {name} it "
                f"would be {shown!r}. To settle that, {advice}."
            )
        _log.warning("%s is not UTF-8, and is read as %s: %r. If that is wrong, %s", path, name, shown, advice)
    # A pattern would do this in one step, but holds every line apart while it works.
    while "\r\r" in text:
        text = text.replace("\r\r", "\r")
    text = text.replace("\r\n", "\n")
    # Old DOS tools end a file with Ctrl-Z, and files that were joined have a mark in the middle.
    return text.replace("\r", "\n").rstrip("\x1a\0").replace("\ufeff", "")


def without_code_fences(text: str) -> str:
    """Removes the code fences that come along when a file is copied out of a chat or a README."""
    return _CODE_FENCE.sub("", text) if "```" in text else text


def each_line(text: str) -> Iterator[str]:
    """Yields each line with its line end, without making a copy of the whole text."""
    return (found[0] for found in _LINE.finditer(text))


def filled_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yields the place and the text of each line that is not blank."""
    number, counted = 1, 0
    for found in _FILLED.finditer(text):
        number += text.count("\n", counted, found.start())
        counted = found.start()
        yield f"line {number}", text[text.rfind("\n", 0, counted) + 1 : found.end()]


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_json(path: Path) -> Any:
    text = read_text(path)
    _check_nesting(text, path)
    return _parse_json(text, path)


class Lines(list[tuple[str, Any]]):
    """The values of a file of JSON Lines, each with its place."""


def parse_json_or_lines(text: str, path: Path) -> Any:
    """Returns one JSON document, or `Lines`."""
    _check_nesting(text, path)
    first = [line for _, line in itertools.islice(filled_lines(text), 2)]
    is_one_object = [line.lstrip().startswith("{") and _is_json(line) for line in first] if len(first) == 2 else []
    if not any(is_one_object) or first[0].lstrip().startswith("[") or _is_json(text):
        return _parse_json(text, path)
    return Lines(parse_placed(path, filled_lines(text), _parse_json_line))


def parse_xml(text: str, path: Path) -> ElementTree.Element:
    """Returns the root. A document type is refused, since only there can an entity be declared."""
    if text.count("<") > limits.TABLE_CELLS:
        raise UserError(f"{path}: the file is over the limit of {limits.TABLE_CELLS:,} tags. Split it.")
    try:
        return ElementTree.fromstring(text.lstrip(), ElementTree.XMLParser(target=_PlainTree(path)))
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: not valid XML ({error}). If the file was cut short, copy it again.") from None


class _PlainTree(ElementTree.TreeBuilder):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._depth = path, 0

    def doctype(self, *_: str | None) -> None:
        raise UserError(f"{self._path}: XML with a <!DOCTYPE> is not read. If this is ELAN's, delete that part.")

    def start(self, tag: Any, attributes: Any, /) -> ElementTree.Element:
        self._depth += 1
        if self._depth > limits.JSON_NESTING:
            raise UserError(
                f"{self._path}: tags are nested beyond the limit of {limits.JSON_NESTING}, or are left open."
            )
        return super().start(tag, attributes)

    def end(self, tag: Any, /) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)


def parse_rows(path: Path, rows: Iterable[tuple[str, Row]], parse: Callable[[Row], Parsed]) -> list[Parsed]:
    """Parses every row, given with its place, and reports all that raise `ValueError` at once."""
    return [parsed for _, parsed in parse_placed(path, rows, parse)]


def parse_placed(
    path: Path, rows: Iterable[tuple[str, Row]], parse: Callable[[Row], Parsed]
) -> list[tuple[str, Parsed]]:
    """Does as `parse_rows`, and keeps each row's place."""
    parsed, problems = [], []
    for place, row in rows:
        try:
            parsed.append((place, parse(row)))
        except ValueError as error:
            problems.append(f"{path}, {place}: {error}.")
    if problems:
        raise several(problems, "Correct or remove these entries.")
    return parsed


def _check_nesting(text: str, path: Path) -> None:
    text = text.replace("\\\\", "").replace('\\"', "")
    depth, in_string = 0, False
    for first in range(0, len(text), _CHARACTERS_AT_ONCE):
        codes = np.frombuffer(text[first : first + _CHARACTERS_AT_ONCE].encode("ascii", "replace"), np.uint8)
        quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        opens, closes = ((codes == ord(square)) | (codes == ord(curly)) for square, curly in (("[", "{"), ("]", "}")))
        depths = depth + np.cumsum(np.where(opens, 1, -1)[(opens | closes) & ~quoted])
        if depths.max(initial=0) > limits.JSON_NESTING:
            raise UserError(f"{path}: brackets are nested beyond the limit of {limits.JSON_NESTING}, or are left open.")
        depth = depths[-1] if len(depths) else depth
        in_string = quoted[-1]


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} appears twice in one object, so one entry would be lost")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_refuse_repeats)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _parse_json(text: str, path: Path) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({_cause(error)}). "
            "If the file was cut short, copy or download it again."
        ) from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None


def _parse_json_line(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at column {error.colno} ({_cause(error)})") from None


def _cause(error: json.JSONDecodeError) -> str:
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 2]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if after.startswith(("'", "“", "‘")):
        return "JSON needs straight double quotes"
    if (before.endswith(",") and after.startswith(("]", "}"))) or after.strip() == ",":
        return "no comma may follow the last entry"
    return error.msg
