"""Reads text and JSON files however they were saved, with errors that name the line."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from vmrjax.errors import UserError, file_errors

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """The file's text with Unix line ends. Without a byte-order mark it is UTF-8, or failing that Windows-1252."""
    with file_errors(path, "read the file"):
        content = path.read_bytes()
    marked = [encoding for mark, encoding in _MARKS if content.startswith(mark)]
    for encoding in marked[:1] or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\r+\n?", "\n", text)
    raise UserError(f"{path}: this is not a text file in a known encoding. Save it as UTF-8.")


def read_json(path: Path) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise UserError(f"{path}: '{key}' appears twice in one object, so one entry would be lost. Merge them.")
            found[key] = value
        return found

    try:
        return json.loads(read_text(path), object_pairs_hook=refuse_repeats)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "If the file was cut short, copy or download it again."
        ) from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}: not readable as JSON ({error}).") from None
