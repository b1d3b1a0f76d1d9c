"""Reads ids, sentences and split names as people write them. A bad one raises `ValueError` with the cause."""

import json
import re
import unicodedata
from typing import Any

from vmrjax._support import limits

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
    "test_iid": "test_iid",
    "test_ood": "test_ood",
}
# Spreadsheets keep 15 digits.
_LEAST_ROUNDED_NUMBER = 1e15
_UNKNOWN = ("na", "n/a", "#n/a", "nan", "null", "none", "-")
# None of these is what a program writes for a cell that was never filled.
_ABSENT = ("absent", "not present", "not there", "not in video")
_YES, _NO = ("yes", "y", "true", "1", "1.0", "x", "absent"), ("no", "n", "false", "0", "0.0", "present")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\xad"))
_SPREADSHEET_ERRORS = ("#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!", "#SPILL!")
# A list of texts, or an object, that was written into a cell as JSON or by Python.
_CONTAINER = re.compile(r"""\[\s*(["'].*["']\s*)?\]|\{\s*(["'].*["']\s*:.*)?\}""", re.DOTALL)
_ONE_TEXT = re.compile(r"""[\[{]\s*(?:(?:"[^"]*"|'[^']*')\s*:\s*)?("(?:[^"\\]|\\.)*"|'[^'\\]*')\s*[\]}]""")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_unknown(value: Any) -> bool:
    """Returns whether the value is blank, or is what R, pandas and people write for one that they lack."""
    return is_blank(value) or (isinstance(value, str | float) and str(value).strip().lower() in _UNKNOWN)


def says_absent(value: Any) -> bool:
    """Returns whether a cell for a time says in words that the moment is not in the video."""
    return isinstance(value, str) and tidy(value).lower() in _ABSENT


def is_ticked(value: Any, column: str) -> bool:
    """Returns whether a cell says yes. An empty one says no."""
    word = "no" if is_unknown(value) else tidy(str(value)).lower()
    if word not in _YES + _NO:
        raise ValueError(f"{column!r} is {value!r:.40}, not yes or no. Rename it if it does not mark absent moments")
    return word in _YES


def tidy(text: str) -> str:
    """Returns the text without the invisible marks that copying leaves, and with its accents in one form."""
    if text.isascii() and "\0" not in text:
        return text.strip()
    if _HALF_CHARACTER.search(text):
        raise ValueError(f"{text!r:.40} holds half of a Unicode character")
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).replace("\xa0", " ").strip()


def identifier(value: Any) -> str:
    value = _unwrapped(value, "video id")
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= _LEAST_ROUNDED_NUMBER:
            raise ValueError(f"the video id {value:g} has lost digits by being stored as a number; store it as text")
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not (name := tidy(str(value))):
        raise ValueError("the video id is empty" if is_blank(value) else f"the video id {value!r:.40} is not text")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", name):
        raise ValueError(f"the video id {name} has lost digits in a spreadsheet; format that column as text")
    # A spreadsheet's way of keeping leading zeros in a CSV.
    return name[2:-1] if name.startswith('="') and name.endswith('"') else name


def query_id(value: Any) -> str | None:
    if is_blank(value):
        return None
    # pandas writes whole numbers with a point once their column has had a gap.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def sentence(value: Any) -> str:
    if isinstance(value, str) and len(value) > limits.SENTENCE_CHARACTERS:
        raise ValueError(f"the sentence is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
    value = _unwrapped(value, "sentence")
    if not isinstance(value, str) or not (text := tidy(value)):
        raise ValueError("the sentence is empty" if is_blank(value) else f"the sentence {value!r:.40} is not text")
    return text


def is_split(value: Any) -> bool:
    return str(value).lower() in _SPLITS


def split_name(value: Any) -> str:
    name = re.sub(r"[ -]", "_", unicodedata.normalize("NFKC", str(value)).strip().lower().removesuffix("."))
    if name not in _SPLITS:
        shown = "empty" if is_blank(value) else f"{value!r:.40}"
        raise ValueError(f"the split is {shown}, not train, val or test (--config.data.split_column=none ignores it)")
    return _SPLITS[name]


def split_in_name(name: str) -> str | None:
    """Returns the split that a file or a sheet is named after, if there is just one."""
    found = re.findall(r"test_iid|test_ood|[a-z]+", name.lower())
    named = {_SPLITS[word] for word in found if word in _SPLITS}
    return named.pop() if len(named) == 1 else None


def _unwrapped(value: Any, meaning: str) -> Any:
    """Returns the one text in `["a.mp4"]` or `{"Activity": "a dog runs"}`, which is how labelling tools write it."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if not isinstance(value, str) or not (text := value.strip()).startswith(("#", "[", "{")):
        return value
    if text in _SPREADSHEET_ERRORS:
        raise ValueError(f"the {meaning} is the spreadsheet's error {text}")
    if not _CONTAINER.fullmatch(text):
        return value
    if not (found := _ONE_TEXT.fullmatch(text)):
        raise ValueError(f"the {meaning} {text!r:.60} is a list or an object that does not hold exactly one text")
    return json.loads(found[1], strict=False) if found[1].startswith('"') else found[1][1:-1]
