"""Single values as people write them. Each function raises `ValueError` with the cause."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from vmrjax.data import limits

UNITS = {"seconds": 1.0, "milliseconds": 1e-3, "minutes": 60.0}
UNIT_NAMES = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), "milliseconds"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "minutes"),
}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
    "test_iid": "test_iid",
    "test_ood": "test_ood",
}
_CLOCK = re.compile(r"(?:(\d{1,5}):)?(\d{1,6}):(\d{1,2})(?:[.,](\d{1,9}))?", re.ASCII)
_WITH_UNIT = re.compile(r"(.*\d)\.? ?([a-z]+)")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\xad"))
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Clock(NamedTuple):
    """A spreadsheet's time cell. One that shows no seconds is what `1:23` becomes, whichever was meant."""

    seconds: float
    shows_seconds: bool

    def __str__(self) -> str:
        return f"{int(self.seconds // 3600)}:{int(self.seconds % 3600 // 60):02}"


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def tidy(text: str) -> str:
    """Without the marks that copying leaves and nobody sees, and with accents in one form."""
    if text.isascii() and "\0" not in text:
        return text.strip()
    if _HALF_CHARACTER.search(text):
        raise ValueError(f"{text!r:.40} holds half of a Unicode character")
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).replace("\xa0", " ").strip()


def identifier(value: Any, meaning: str = "video") -> str:
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= 1e15:
            raise ValueError(
                f"the {meaning} id {value:g} has lost digits by being stored as a number; store it as text"
            )
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not (name := tidy(str(value))):
        raise ValueError(
            f"the {meaning} id is empty" if is_blank(value) else f"the {meaning} id {value!r:.40} is not text"
        )
    if re.fullmatch(r"\d[.,]\d+E\+\d+", name):
        raise ValueError(f"the {meaning} id {name} has lost digits in a spreadsheet; format that column as text")
    # A spreadsheet's way of keeping leading zeros in a CSV.
    return name[2:-1] if name.startswith('="') and name.endswith('"') else name


def sentence(value: Any) -> str:
    if isinstance(value, str) and len(value) > limits.SENTENCE_CHARACTERS:
        raise ValueError(f"the sentence is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
    if not isinstance(value, str) or not (text := tidy(value)):
        raise ValueError("the sentence is empty" if is_blank(value) else f"the sentence {value!r:.40} is not text")
    return text


def split_name(value: Any) -> str:
    name = re.sub(r"[ -]", "_", str(value).strip().lower())
    if name not in _SPLITS:
        shown = "empty" if is_blank(value) else f"{value!r:.40}"
        raise ValueError(f"the split is {shown}, not train, val or test (--config.data.split_column=none ignores it)")
    return _SPLITS[name]


def split_in_name(name: str) -> str | None:
    """The split that a file or a sheet is named after."""
    found = re.findall(r"test_iid|test_ood|[a-z]+", name.lower())
    named = {_SPLITS[word] for word in found if word in _SPLITS}
    return named.pop() if len(named) == 1 else None


def decimal_mark(values: Iterable[Any]) -> str:
    """The mark that a file's own numbers show to be the decimal one, or '' if they show neither or both."""
    marks = set()
    for value in values:
        if isinstance(value, str) and ":" not in value and not _COULD_BE_THOUSANDS.fullmatch(value.strip()):
            marks.update(re.findall(r"([.,])\d+[^.,]*$", value))
    return marks.pop() if len(marks) == 1 else ""


@dataclasses.dataclass(frozen=True)
class Times:
    """Reads times, given what is known of the file's habits."""

    unit: str = "seconds"
    decimal: str = ""
    clock: str = ""

    def seconds(self, value: Any, meaning: str) -> float:
        if is_blank(value):
            raise ValueError(f"the {meaning} is empty")
        if type(value) in (int, float):
            found = value * UNITS[self.unit] if abs(value) < 1e300 else None
        elif isinstance(value, Clock):
            found = self._cell(value, meaning)
        else:
            found = self._text(value, meaning) if isinstance(value, str) and len(value) < 64 else None
        if found is None:
            raise ValueError(f"the {meaning} {value!r:.40} is not a number of seconds or a time such as 1:23.5")
        if abs(found) > limits.SECONDS:
            raise ValueError(f"the {meaning} {value!r:.40} is over the limit of {limits.SECONDS:,} seconds")
        return found

    def duration(self, value: Any) -> float:
        duration = self.seconds(value, "duration")
        if duration < 1e-3:
            raise ValueError(f"the duration {duration:g} is not above 0")
        return duration

    def span(self, value: Any) -> tuple[float, float]:
        if not isinstance(value, list) or len(value) != 2:
            raise ValueError(f"expected [start, end], found {value!r:.40}")
        return self.seconds(value[0], "start"), self.seconds(value[1], "end")

    def _cell(self, cell: Clock, meaning: str) -> float:
        if cell.shows_seconds or not cell.seconds or self.clock == "h:m":
            return cell.seconds
        if not self.clock:
            raise ValueError(
                f"the {meaning} {cell} is stored as hours and minutes. If minutes and seconds were meant, pass "
                "--config.data.clock=m:s, and otherwise --config.data.clock=h:m"
            )
        return cell.seconds / 60

    def _text(self, written: str, meaning: str) -> float | None:
        text = unicodedata.normalize("NFKC", tidy(written)).lower().replace("−", "-")
        if found := _CLOCK.fullmatch(text):
            hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
            if seconds >= 60 or (found[1] and minutes >= 60):
                return None
            total = float(f"{hours * 3600 + minutes * 60 + seconds}.{found[4] or 0}")
            return 60 * total if self.clock == "h:m" and not found[1] else total
        unit = self.unit
        if (found := _WITH_UNIT.fullmatch(text)) and found[2] in UNIT_NAMES:
            text, unit = found[1], UNIT_NAMES[found[2]]
        decimal = self.decimal
        if "," in text and _COULD_BE_THOUSANDS.fullmatch(text) and not decimal:
            raise ValueError(
                f"the {meaning} {text} may have a decimal comma or a thousands mark. "
                "Pass --config.data.decimal=comma or --config.data.decimal=point"
            )
        if not _COULD_BE_THOUSANDS.fullmatch(text):
            decimal = max(".,", key=text.rfind)
        whole, mark, fraction = text.partition(decimal or ".")
        if re.fullmatch(r"[+-]?[1-9]\d{0,2}([., ']\d{3})+", whole):
            whole = re.sub(r"[., ']", "", whole)
        plain = f"{whole}.{fraction}" if mark else whole
        return float(plain) * UNITS[unit] if _NUMBER.fullmatch(plain) else None
