"""Works out which column of a table, or which key of a record, holds what."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from vmrjax.data.annotations.queries import ReadOptions
from vmrjax.data.annotations.values import UNIT_NAMES

# For each role, its usual names without case, spaces or units. Later groups count only in want of earlier ones.
_NAMES = {
    "video": (
        "video videoid vid vidid videoname videofile videofilename videopath youtubeid",
        "file filename filepath path clip clipid clipname movie film recording media",
        "id name",
    ),
    "sentence": (
        "sentence query caption querytext",
        "description desc text",
        "label annotation narration action event",
    ),
    "start": (
        "start starttime begin begintime timestart startat starttimestamp tstart",
        "from in inpoint onset ts t0 s",
    ),
    "end": (
        "end endtime stop stoptime timeend endat endtimestamp stoptimestamp tend finish",
        "to out outpoint offset te t1 e",
    ),
    "spans": (
        "relevantwindows spans windows timestamps",
        "span window timestamp segment segments moment moments times",
    ),
    "length": ("momentlength momentduration segmentlength segmentduration",),
    "duration": ("videoduration videolength totalduration totallength", "duration length"),
    "split": ("split", "subset set partition"),
    "qid": ("qid queryid",),
}
_NONE = "none"


class Column(NamedTuple):
    position: int
    name: str
    # The unit that the name states, as in `start_ms`.
    unit: str


Columns = dict[str, Column]


def find_columns(header: Sequence[Any], options: ReadOptions) -> Columns:
    """Whatever roles the header fills. Raises `ValueError` if two columns have an equal claim to one."""
    names = ["" if cell is None else str(cell).strip() for cell in header]
    plain = [_plain(name) for name in names]
    flags = {role: getattr(options, f"{role}_column", "") for role in _NAMES}
    positions = {role: _flagged(flag, names) for role, flag in flags.items() if flag and flag != _NONE}
    found = {role: position for role, position in positions.items() if position is not None}
    for role, tiers in _NAMES.items():
        for tier in () if flags[role] else tiers:
            claims = [
                index for index, (name, _) in enumerate(plain) if name in tier.split() and index not in found.values()
            ]
            if len(claims) > 1 and role not in ("spans", "qid"):
                rivals = " and ".join(repr(names[index]) for index in claims)
                raise ValueError(f"{rivals} could each be the {role}. Choose with --config.data.{role}_column=NAME")
            if claims:
                found[role] = claims[0]
                break
    if "start" in found:
        found.pop("spans", None)
    return {role: Column(position, names[position], plain[position][1]) for role, position in found.items()}


def missing_roles(columns: Columns, options: ReadOptions) -> list[str]:
    needed = [
        "video",
        "sentence",
        *([] if "spans" in columns else ["start", "length" if "length" in columns else "end"]),
    ]
    asked_for = [role for role in _NAMES if getattr(options, f"{role}_column", "") not in ("", _NONE)]
    return [role for role in dict.fromkeys(needed + asked_for) if role not in columns]


def describe_missing(roles: Sequence[str], header: Sequence[Any]) -> str:
    seen = ", ".join(f"{str(cell)!r:.30}" for cell in header[:12] if cell)
    flags = " and ".join(f"--config.data.{role}_column=NAME" for role in roles)
    advice = " A column of the moments' lengths can stand in for their ends: --config.data.length_column=NAME."
    return (
        f"no column for the {' or the '.join(roles)} among {seen or 'none'}. Name it with {flags}; "
        f"in a table without a header, NAME is the column's number.{advice if list(roles) == ['end'] else ''}"
    )


def _flagged(flag: str, names: list[str]) -> int | None:
    if flag.isdecimal():
        return int(flag) - 1 if 1 <= int(flag) <= len(names) else None
    folded, wanted = [name.casefold() for name in names], flag.strip().casefold()
    return folded.index(wanted) if wanted in folded else None


def _plain(name: str) -> tuple[str, str]:
    """`Start time (ms)` and `startTimeMs` as ('starttime', 'milliseconds')."""
    text = unicodedata.normalize("NFKC", name[:80])
    text = re.sub(r"[(\[][hms:.,0]*:[hms:.,0]*[)\]]", "", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    words = re.findall(r"[^\W_]+", text)
    unit = UNIT_NAMES[words.pop()] if len(words) > 1 and words[-1] in UNIT_NAMES else ""
    # As in `start in seconds`.
    return "".join(words[:-1] if unit and words[1:][-1:] == ["in"] else words), unit
