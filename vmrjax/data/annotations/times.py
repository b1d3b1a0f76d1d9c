"""Reads times as people, spreadsheets and video editors write them. A bad one raises `ValueError` with the cause."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from vmrjax._support import limits
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.values import is_blank, tidy

UNITS = {"seconds": 1.0, "milliseconds": 1e-3, "minutes": 60.0, "hours": 3600.0}
UNIT_NAMES = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), "milliseconds"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "minutes"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "hours"),
    **dict.fromkeys(("f", "fr", "frm", "frame", "frames"), "frames"),
}
ASK_FOR_RATE = "Give the frames per second that the labels count in, as in --config.data.label_frame_rate=25"
_DECIMALS = {"comma": ",", "point": "."}
_CLOCK = re.compile(r"(?:(\d{1,5}):)?(\d{1,6}):(\d{1,2})(?:[.,](\d{1,9}))?", re.ASCII)
_TIMECODE = re.compile(r"(\d{1,2})[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d{1,3})", re.ASCII)
_WITH_UNIT = re.compile(r"(.*\d)\.? ?([a-z]+)")
# A time in two or three units, as in `1 minute and 10 seconds`, `1h02m10s` or `1 min 10`.
_HOURS, _MINUTES, _SECONDS, _AND = "(?:hours?|hrs?|h)", "(?:minutes?|mins?|m)", "(?:seconds?|secs?|s)", ",? ?(?:and )?"
_UNDER_60 = r"[0-5]?\d(?:\.\d{1,9})?"
_LAST_PART = rf"(?:{_AND}{_UNDER_60} ?{_SECONDS}| ?{_UNDER_60}(?! ?(?:{_MINUTES}|{_HOURS})\b))"
IN_PARTS = re.compile(
    rf"(?<![\w.:])\d{{1,4}} ?(?:{_HOURS}{_AND}(?:{_UNDER_60} ?{_MINUTES}{_LAST_PART}?|{_UNDER_60} ?{_SECONDS})"
    rf"|{_MINUTES}{_LAST_PART})(?!\w|[.:]\d)",
    re.IGNORECASE,
)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII)
_HOUR, _DAY = 3600, 86_400
LEAST_DURATION = 1e-3
_LONGEST_TEXT = 64


class Clock(NamedTuple):
    """A spreadsheet's time cell. One that shows no seconds is what `1:23` becomes, whichever was meant."""

    seconds: float
    shows_seconds: bool

    def __str__(self) -> str:
        hours_and_minutes = f"{int(self.seconds // 3600)}:{int(self.seconds % 3600 // 60):02}"
        return f"{hours_and_minutes}:{int(self.seconds % 60):02}" if self.shows_seconds else hours_and_minutes


class Timecode(float):
    """The seconds since 00:00:00:00. It keeps its text, since the video may start at another timecode."""

    text: str


def is_timecode(value: Any) -> bool:
    return isinstance(value, str) and _TIMECODE.fullmatch(value.strip()) is not None


def decimal_mark(values: Iterable[Any]) -> str:
    """Returns the decimal mark that a file's own numbers show, or '' if they show neither or both."""
    marks = set()
    for value in values:
        if isinstance(value, str) and ":" not in value and not _COULD_BE_THOUSANDS.fullmatch(value.strip()):
            marks.update(re.findall(r"([.,])\d+[^.,]*$", value[:_LONGEST_TEXT]))
    return marks.pop() if len(marks) == 1 else ""


def clocks_among(values: Iterable[Any]) -> list[Clock]:
    """Returns the time cells, and the clock times in text as a spreadsheet would have stored them."""
    clocks = []
    for value in values:
        if isinstance(value, Clock):
            clocks.append(value)
        elif isinstance(value, str) and ":" in value and (found := _CLOCK.fullmatch(value.strip())):
            hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
            clocks.append(Clock(hours * 3600 + minutes * 60 + seconds, shows_seconds=bool(found[1])))
    return clocks


def all_end_in_zero_seconds(clocks: list[Clock]) -> bool:
    """Returns whether a spreadsheet may have added `:00` to every time, such as `1:23`, that was typed."""
    whole_minutes = all(clock.shows_seconds and clock.seconds % 60 == 0 for clock in clocks)
    return whole_minutes and any(clock.seconds >= _HOUR for clock in clocks)


def padded_from(clocks: list[Clock], meant: str) -> float:
    """Returns the seconds from which on a time that ends in `:00` may have been typed without that ending."""
    if meant == "m:s" and all_end_in_zero_seconds(clocks):
        return 0
    # Excel turns 25:30, which is no time of day, into 25:30:00. A recording that lasts days has other seconds too.
    return math.inf if any(clock.seconds >= _DAY and clock.seconds % 60 for clock in clocks) else _DAY


@dataclasses.dataclass(frozen=True)
class Times:
    """Reads times, given what is known of the file's habits."""

    unit: str = "seconds"
    decimal: str = ""
    clock: str = ""
    frame_rate: float | None = None
    padded_from: float = math.inf
    # Only the frame rate's being given suggests frames, so a fraction speaks against them.
    assumes_frames: bool = False

    @classmethod
    def of(cls, options: ReadOptions, unit: str = "", decimal: str = "") -> "Times":
        """Returns a reader for a file that states this `unit` and `decimal` mark. A flag wins over either."""
        unit = options.time_unit or unit
        decimal = _DECIMALS.get(options.decimal, decimal)
        assumes_frames = bool(options.label_frame_rate) and not unit
        unit = "frames" if assumes_frames else unit or "seconds"
        return cls(unit, decimal, options.clock, options.label_frame_rate, assumes_frames=assumes_frames)

    def seconds(self, value: Any, meaning: str) -> float:
        if is_blank(value):
            raise ValueError(f"the {meaning} is empty")
        if type(value) in (int, float):
            found = self._number(value, "", meaning) if abs(value) < 1e300 else None
        elif isinstance(value, Clock):
            found = self._cell(value, meaning)
        else:
            found = self._text(value, meaning) if isinstance(value, str) and len(value) < _LONGEST_TEXT else None
        if found is None:
            raise ValueError(f"the {meaning} {value!r:.40} is not a number of seconds or a time such as 1:23.5")
        if abs(found) > limits.SECONDS:
            raise ValueError(f"the {meaning} {value!r:.40} is over the limit of {limits.SECONDS:,} seconds")
        return found

    def duration(self, value: Any) -> float:
        duration = self.seconds(value, "duration")
        if duration < LEAST_DURATION:
            raise ValueError(f"the duration {duration:g} is not above 0")
        return float(duration)

    def span(self, value: Any) -> tuple[float, float]:
        if not isinstance(value, list) or len(value) != 2:
            raise ValueError(f"expected [start, end], found {value!r:.40}")
        return self.seconds(value[0], "start"), self.seconds(value[1], "end")

    def _number(self, number: float, own_unit: str, meaning: str) -> float:
        if (unit := own_unit or self.unit) != "frames":
            return number * UNITS[unit]
        if self.assumes_frames and not own_unit and number % 1:
            raise ValueError(
                f"the {meaning} {number:g} is no whole frame, though a frame rate is given. "
                "Pass --config.data.time_unit=seconds or --config.data.time_unit=frames"
            )
        return number / self._rate(f"the {meaning} {number:g} is in frames")

    def _rate(self, needed_because: str) -> float:
        if not self.frame_rate:
            raise ValueError(f"{needed_because}. {ASK_FOR_RATE}")
        # 23.976, 29.97 and 59.94 are short for these.
        broadcast = round(self.frame_rate) * 1000 / 1001
        is_short = self.frame_rate > 20 and abs(self.frame_rate - broadcast) < 0.005
        return broadcast if is_short else self.frame_rate

    def _cell(self, cell: Clock, meaning: str) -> float:
        is_padded = cell.seconds >= self.padded_from and cell.seconds % 60 == 0
        if (cell.shows_seconds and not is_padded) or not cell.seconds or self.clock == "h:m":
            return cell.seconds
        if not self.clock:
            raise ValueError(
                f"the {meaning} {cell} is stored as hours and minutes. If minutes and seconds were meant, pass "
                "--config.data.clock=m:s, and otherwise --config.data.clock=h:m"
            )
        return cell.seconds / 60

    def _timecode(self, found: re.Match[str], meaning: str) -> float:
        """Returns the seconds of a timecode, which numbers frames at the nearest whole rate."""
        hours, minutes, seconds, frame = map(int, found.groups())
        shown = f"the {meaning} {found[0]}"
        rate = self._rate(f"{shown} is a timecode, which ends in frames")
        whole_rate = max(round(rate), 1)
        minutes += hours * 60
        if frame >= whole_rate:
            raise ValueError(f"{shown} has too many frames for --config.data.label_frame_rate={self.frame_rate:g}")
        count = (minutes * 60 + seconds) * whole_rate + frame
        # A timecode with a semicolon skips numbers to keep time.
        if ";" not in found[0]:
            return count / rate
        if whole_rate % 30 or rate == whole_rate:
            raise ValueError(f"{shown} is a drop-frame timecode, for --config.data.label_frame_rate=29.97 or 59.94")
        # At 29.97, frames 0 and 1 are left out of every minute but each tenth.
        skipped = whole_rate // 15
        if minutes % 10 and not seconds and frame < skipped:
            raise ValueError(f"{shown} is a number that drop-frame timecodes leave out")
        return (count - skipped * (minutes - minutes // 10)) / rate

    def _text(self, written: str, meaning: str) -> float | None:
        text = unicodedata.normalize("NFKC", tidy(written)).lower().replace("−", "-")
        if found := _TIMECODE.fullmatch(text):
            timecode = Timecode(self._timecode(found, meaning))
            timecode.text = text
            return timecode
        if found := _CLOCK.fullmatch(text):
            hours, minutes, seconds = (int(part or 0) for part in found.groups()[:3])
            if seconds >= 60 or (found[1] and minutes >= 60):
                return None
            total = float(f"{hours * 3600 + minutes * 60 + seconds}.{found[4] or 0}")
            if found[1]:
                return total if found[4] else self._cell(Clock(total, shows_seconds=True), meaning)
            return 60 * total if self.clock == "h:m" else total
        if IN_PARTS.fullmatch(text):
            parts = re.findall(r"([\d.]+) ?([hm]?)", text)
            return sum(float(number) * {"h": _HOUR, "m": 60, "": 1}[unit] for number, unit in parts)
        unit = ""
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
        return self._number(float(plain), unit, meaning) if _NUMBER.fullmatch(plain) else None
