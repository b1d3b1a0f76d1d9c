"""Reads the timecode at which a camera began, and converts between timecodes and numbers of frames."""

import re
from typing import NamedTuple

from timecode import Timecode

from vmrjax._support.errors import UserError
from vmrjax.video.containers import Opened
from vmrjax.video.ffmpeg_io import kind_of
from vmrjax.video.joins import boxes

# As in FFmpeg, any mark but a colon before the frames means drop-frame.
_TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)([:;.,])(\d{1,5})", re.ASCII)
# PyAV does not tell a timecode track's rate. QuickTime has it as a time scale and a frame's duration, and MXF as the
# local tag 1502 of a timecode component.
_QUICKTIME_RATE = re.compile(rb"stsd.{12}tmcd.{16}(.{4})(.{4})", re.DOTALL)
_MXF_RATE = re.compile(rb"\x0d\x01\x01\x01\x01\x01\x14\x00.{1,128}?\x15\x02\x00\x02(..)", re.DOTALL)
_MXF_HEADER_BYTES, _MOST_INDEX_BYTES = 1 << 20, 1 << 27


class Counting(NamedTuple):
    """A way to number frames: so many to the second, with or without the gaps of drop-frame."""

    base: int
    drops: bool = False

    @classmethod
    def at(cls, rate: float, drops: bool = False) -> "Counting":
        base = max(round(rate), 1)
        return cls(base, drops and base % 30 == 0)

    def frame(self, timecode: str) -> int:
        return Timecode(self._rate, timecode).frame_number

    def timecode(self, frame: int) -> str:
        """It starts again from 0 at midnight."""
        return str(Timecode(self._rate, frames=frame + 1))

    @property
    def _rate(self) -> str:
        # The library drops frames by the rate alone, though a camera may do so at exactly 30 or 60 too.
        return f"{self.base * 1000}/1001" if self.drops else str(self.base)


def start_at(opened: Opened, rate: float) -> str:
    """Returns the timecode of the first frame as it reads at that rate, whatever rate the camera counted at."""
    if not opened.timecode:
        return "00:00:00:00"
    if not (parts := _TIMECODE.fullmatch(opened.timecode)):
        raise _impossible(opened, "is not of the form HH:MM:SS:FF")
    hours, minutes, seconds, frames = (int(parts[group]) for group in (1, 2, 3, 5))
    own, wanted = (Counting.at(one, parts[4] != ":") for one in (_track_rate(opened), rate))

    def written(counting: Counting, hours: int) -> str:
        mark = ";" if counting.drops else ":"
        return f"{hours:02}:{minutes:02}:{seconds:02}{mark}{frames * counting.base // own.base:02}"

    if own.timecode(own.frame(stated := written(own, hours % 24))) != stated:
        raise _impossible(opened, f"does not exist at {own.base} frames a second")
    return written(wanted, hours)


def _track_rate(opened: Opened) -> float:
    """A camera that records 50 frames a second or more may count at a half or a quarter of that."""
    file, kind = opened.file, kind_of(opened.container)
    rate = 0.0
    if kind == "mov":
        indices = (file.read_at(at, min(size, _MOST_INDEX_BYTES)) for name, at, size in boxes(file) if name == b"moov")
        if found := _QUICKTIME_RATE.search(next(indices, b"")):
            rate = int.from_bytes(found[1]) / max(int.from_bytes(found[2]), 1)
    elif kind == "mxf" and (found := _MXF_RATE.search(file.read_at(0, _MXF_HEADER_BYTES))):
        rate = int.from_bytes(found[1])
    file.check()
    return rate or float(opened.frame_rate)


def _impossible(opened: Opened, why: str) -> UserError:
    return UserError(
        f"{opened.path}: its timecode {opened.timecode!r:.40} {why}. Use a copy with the right one: "
        "ffmpeg -i VIDEO -map 0:V -map '0:a?' -c copy -map_metadata -1 -timecode 00:00:00:00 copy.mov"
    )
