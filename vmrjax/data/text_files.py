"""Reads text and JSON files however they were saved, with errors that name the line."""

import codecs
import json
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vmrjax.data import limits
from vmrjax.errors import UserError, file_errors, several

Row = TypeVar("Row")
Parsed = TypeVar("Parsed")

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What other encodings look like when read as Windows-1252: runs of accents, and signs that Western text has no use for.
_NOT_WESTERN = re.compile(r"[^\0-\x7f]{4}|[^\0-\x7f\xc0-\xff\xa0¡¿«»°µ£€§²³½·©®‘’“”„–—…•œŒ]|Ã[^A-Z]|[a-z][À-Þ]")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')

_log = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    with file_errors(path, "read the file"), path.open("rb") as file:
        # A pipe has no size, so the read is bounded too.
        too_large = path.stat().st_size > limits.TEXT_FILE_BYTES
        content = b"" if too_large else file.read(limits.TEXT_FILE_BYTES + 1)
    if too_large or len(content) > limits.TEXT_FILE_BYTES:
        raise UserError(f"{path}: the file is over the limit of {limits.TEXT_FILE_BYTES >> 20} MB. Split it.")
    return content


def decode(content: bytes, path: Path, encoding: str = "") -> str:
    """The text, with Unix line ends."""
    known = next((name for mark, name in _MARKS if content.startswith(mark)), encoding or _unmarked_utf16(content))
    try:
        text = content.decode(known or "utf-8")
    except LookupError:
        raise UserError(f"--config.data.encoding={encoding}: no such encoding. Try cp1252, cp1251 or gbk.") from None
    except UnicodeError as error:
        text = content.decode("cp1252", errors="replace")
        if known or _NOT_WESTERN.search(text):
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise UserError(
                f"{path}, line {line}: this is not text in {known or 'UTF-8'}. "
                "Save it as UTF-8, or name its encoding, as in --config.data.encoding=cp1251."
            ) from None
        _log.warning("%s is not UTF-8, and is read as Windows-1252 (--config.data.encoding changes that)", path)
    # Old DOS tools end a file with Ctrl-Z, and files that were joined have a mark in the middle.
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a\0").replace("\ufeff", "")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_json(path: Path) -> Any:
    text = read_text(path)
    _check_nesting(text, path)
    return _parse_json(text, path)


def parse_json_or_lines(text: str, path: Path) -> tuple[Any, list[tuple[str, Any]] | None]:
    """One JSON document and None; or for JSON Lines, None and each line's place and value."""
    _check_nesting(text, path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) < 2 or not any(_is_json(line) and line.startswith("{") for _, line in lines[:2]) or _is_json(text):
        return _parse_json(text, path), None
    places = [f"line {number}" for number, _ in lines]
    values = parse_rows(path, zip(places, (line for _, line in lines), strict=True), _parse_json_line)
    return None, list(zip(places, values, strict=True))


def parse_rows(path: Path, rows: Iterable[tuple[str, Row]], parse: Callable[[Row], Parsed]) -> list[Parsed]:
    """Parses every row, given with its place, and reports all that raise `ValueError` at once."""
    parsed, problems = [], []
    for place, row in rows:
        try:
            parsed.append(parse(row))
        except ValueError as error:
            problems.append(f"{path}, {place}: {error}.")
    if problems:
        raise several(problems, "Correct or remove these entries.")
    return parsed


def _unmarked_utf16(content: bytes) -> str:
    even, odd = (content[first:400:2].count(0) / max(len(content[first:400:2]), 1) for first in (0, 1))
    return "utf-16-le" if odd > 0.5 > 10 * even else "utf-16-be" if even > 0.5 > 10 * odd else ""


def _check_nesting(text: str, path: Path) -> None:
    structure = np.frombuffer(re.sub(r"[^\[\]{}]+", "", _JSON_STRING.sub("", text)).encode(), np.uint8)
    # Opening brackets have this bit set, and closing ones do not.
    depths = np.cumsum((structure & 2).astype(np.int8) - 1, dtype=np.int32)
    if depths.max(initial=0) > limits.JSON_NESTING:
        raise UserError(f"{path}: brackets are nested beyond the limit of {limits.JSON_NESTING}, or are left open.")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"{key!r} appears twice in one object, so one entry would be lost")
            seen.add(key)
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
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "If the file was cut short, copy or download it again."
        ) from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None


def _parse_json_line(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at column {error.colno} ({error.msg})") from None
