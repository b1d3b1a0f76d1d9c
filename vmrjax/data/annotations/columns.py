"""Works out which column of a table, or which key of a record, holds what, and checks that against the values."""

import collections
import dataclasses
import functools
import logging
import re
import unicodedata
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError, first_few
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.times import UNIT_NAMES
from vmrjax.data.annotations.values import is_blank, is_split
from vmrjax.data.video_ids import has_video_extension, without_extension
from vmrjax.ops.queries import Query

# For each role, its usual names without case, spaces or units. Later groups count only in want of earlier ones.
_NAMES = {
    "video": (
        "video videoid vid vidid videoname videofile videofilename videopath youtubeid",
        "file filename filepath path clip clipid clipname movie film recording media",
        "vidname videouid imageid mediafile",
        "objectkey",
        "id name",
    ),
    "sentence": (
        "sentence query caption querytext",
        "description desc text markername",
        "label annotation narration action event",
        "behavior behaviour activity",
        "sentences queries captions",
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
    "absent": ("absent isabsent noanswer",),
    "footage": ("footage",),
}
NONE = "none"
# What a time may be measured in that cannot be turned into seconds here.
_OTHER_MEASURES = (
    *("%", "percent", "percentage", "pct", "fraction", "ratio", "norm", "normalized", "normalised"),
    *("sample", "samples", "ticks", "pts", "us", "μs", "microseconds", "ns", "nanoseconds", "mmss"),
)
_UNITS_ANYWHERE = ("frame", "frames", "ms", "msec", "milliseconds", "minutes", "hours", "percent", "pct", "normalized")
_NOTATION = re.compile(
    r"(?<![a-z])(?:[hms]{1,3}|min|sec)(?::(?:[hms]{1,3}|min|sec|ff))+(?:[.,](?:msec|[msf0]+))?(?![a-z])"
)
# Words that a time's name may have besides its unit, as in `start in seconds` and `end_frame_number`.
_FILLERS = ("in", "number", "num", "no", "index", "idx", "id")
_VIDEO_WORDS = {"video", "vid", "clip", "movie", "film", "file", "filename", "media", "recording", "episode", "youtube"}
_ID_WORDS = {"id", "uid", "name", "key", "path", "url", "list", "title", "number", "no"}
_NOTE_WORDS = {
    "annotator",
    "rater",
    "coder",
    "worker",
    "date",
    "comment",
    "comments",
    "note",
    "notes",
    "remarks",
    "id",
    "time",
}
_MARKER_WORDS = {"marker", "type", "color", "colour", "tag", "tags", "score"}
_NO_VIDEO_WORDS = {"label", "labels", "annotation", "annotations", "data", "moments", "markers", "segments", "queries"}
_COLUMNS_LISTED = 1000
_LONGEST_NAME = 80

_log = logging.getLogger(__name__)


class Column(NamedTuple):
    position: int
    name: str
    # The unit that the name states, as in `start_ms`.
    unit: str = ""
    # What the name says of a time with one colon, as in `start (mm:ss)`.
    clock: str = ""
    # How far down the usual names it was found: 0 for a flag or a name that can mean nothing else.
    doubt: int = 0


Columns = dict[str, Column]


class _Name(NamedTuple):
    stem: str
    unit: str
    clock: str
    # Tools write frames and other notations beside the seconds, so those count only in want of anything else.
    is_spare: bool


def find_columns(header: Sequence[Any], options: ReadOptions, empty: Set[int] = frozenset()) -> Columns:
    """Returns the column of each role that the header fills. Raises `ValueError` if two have an equal claim.

    A column whose position is in `empty` yields to one that has values.
    """
    names = ["" if cell is None else str(cell).strip() for cell in header]
    parsed = [_parse(name[:_LONGEST_NAME]) for name in names]
    flags = {role: getattr(options, f"{role}_column", "") for role in _NAMES}
    positions = {role: _flagged(flag, names) for role, flag in flags.items() if flag and flag != NONE}
    found = {role: position for role, position in positions.items() if position is not None}
    doubts: dict[str, int] = {}

    def guess(role: str, among_spares: bool) -> None:
        if flags[role] or role in found:
            return
        # In a table of one video, a name can only be the moment's.
        tiers = (*_NAMES[role], "name") if role == "sentence" and flags["video"] == NONE else _NAMES[role]
        for doubt, tier in enumerate(tiers):
            stems = tier.split()
            claims = [index for index, name in enumerate(parsed) if name.stem in stems and index not in found.values()]
            claims = [index for index in claims if parsed[index].is_spare == among_spares]
            claims = [index for index in claims if index not in empty] or claims
            if among_spares and len({parsed[index].stem for index in claims}) == 1:
                # One time in several notations.
                claims = [min(claims, key=lambda index: parsed[index].unit not in ("", "seconds"))]
            if len(claims) > 1 and role not in ("spans", "qid", "absent"):
                rivals = " and ".join(repr(names[index]) for index in claims)
                raise ValueError(f"{rivals} could each be the {role}. Choose with --config.data.{role}_column=NAME")
            if claims:
                found[role], doubts[role] = claims[0], doubt
                return

    for role in _NAMES:
        # A column of lengths that was asked for comes before a column of ends that is guessed.
        is_replaced = role == "end" and "length" in found
        if not is_replaced and not (role in ("start", "end") and flags["spans"] not in ("", NONE)):
            guess(role, among_spares=False)
    if "spans" not in found:
        guess("start", among_spares=True)
    if "start" in found:
        if "length" not in found:
            guess("end", among_spares=True)
        found.pop("spans", None)
    columns = {
        role: Column(index, names[index], parsed[index].unit, parsed[index].clock, doubts.get(role, 0))
        for role, index in found.items()
    }
    if {"start", "end"} <= columns.keys() and columns["end"].name.lower().endswith("max"):
        # `t_min` and `t_max` are the least and the greatest time.
        columns["start"] = columns["start"]._replace(unit="")
    return columns


def cell_of(cells: Sequence[Any], columns: Columns, role: str) -> Any:
    return cells[columns[role].position] if role in columns and columns[role].position < len(cells) else None


def missing_roles(columns: Columns, options: ReadOptions) -> list[str]:
    """Returns the roles that a query needs, or that a flag names, and that have no column."""
    needed = ["sentence"] if options.video_column == NONE else ["video", "sentence"]
    if "spans" not in columns:
        needed += ["start", "length" if "length" in columns else "end"]
    asked_for = [role for role in _NAMES if getattr(options, f"{role}_column", "") not in ("", NONE)]
    return [role for role in dict.fromkeys(needed + asked_for) if role not in columns]


def count_missing(header: Sequence[Any], options: ReadOptions) -> int:
    """Returns how many columns a header lacks. One with rival columns lacks none, and is refused when it is read."""
    try:
        return len(missing_roles(find_columns(header, options), options))
    except ValueError:
        return 0


def is_of_one_video(header: Sequence[Any], options: ReadOptions, empty: Set[int], stem: str) -> bool:
    """Says whether a table is about the video that its file is named after, since no column could name another."""
    try:
        named = find_columns(header, options, empty)
        alone = dataclasses.replace(options, video_column=NONE)
        columns = find_columns(header, alone, empty)
    except ValueError:
        return False
    taken = {column.position for column in columns.values()}
    if (
        options.video_column
        or missing_roles(columns, alone)
        or ("video" in named and named["video"].position not in taken)
    ):
        return False
    if has_video_extension(stem):
        return True
    usual = " ".join(tier for role, tiers in _NAMES.items() if role != "video" for tier in tiers).split()
    others = [str(name) for index, name in enumerate(header) if index not in taken | empty]
    return not all(word in _NO_VIDEO_WORDS or is_split(word) for word in _words_of(stem)) and all(
        _parse(name[:_LONGEST_NAME]).stem in usual
        or set(_words_of(name) or "?") <= _MARKER_WORDS | _NOTE_WORDS - {"id"}
        for name in others
    )


def names_a_sentence(name: str) -> bool:
    return any(_parse(name[:_LONGEST_NAME]).stem in tier.split() for tier in _NAMES["sentence"])


def required_columns(header: Sequence[Any], options: ReadOptions, place: str, empty: Set[int] = frozenset()) -> Columns:
    """Returns the columns of a header, or raises a `UserError` that says which flags would settle them."""
    try:
        columns = find_columns(header, options, empty)
    except ValueError as error:
        raise UserError(f"{place}: {error}.") from None
    if not (roles := missing_roles(columns, options)):
        return columns
    flags = " and ".join(f"--config.data.{role}_column=NAME" for role in roles)
    message = (
        f"{place}: no column for the {' or the '.join(roles)} among {_listed(header) or 'none'}. "
        f"Name it with {flags}; in a table without a header, NAME is the column's number."
    )
    if "video" in roles:
        message += " For a table of one video, name the file after it and pass --config.data.video_column=none."
    if "start" in roles:
        message += " One column with both times is named by --config.data.spans_column=NAME."
    if roles == ["end"]:
        message += " A column of the moments' lengths can stand in for their ends: --config.data.length_column=NAME."
    raise UserError(message)


def _listed(header: Sequence[Any]) -> str:
    return first_few([f"{str(cell)!r:.100}" for cell in header if cell not in (None, "")], _COLUMNS_LISTED)


def _words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|%", _lowered(name))


def _flagged(flag: str, names: list[str]) -> int | None:
    if flag.isdecimal():
        return int(flag) - 1 if 1 <= int(flag) <= len(names) else None
    folded = [name.casefold() for name in names]
    wanted = flag.strip().casefold()
    return folded.index(wanted) if wanted in folded else None


def _lowered(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()


@functools.lru_cache(maxsize=4096)
def _parse(name: str) -> _Name:
    """Splits a name into its parts: `startTimeMs` has the stem 'starttime' and the unit 'milliseconds'."""
    text = _lowered(name)
    notation = found[0] if (found := _NOTATION.search(text)) else ""
    clock = {"h": "h:m", "m": "m:s"}.get(notation[0], "") if notation.count(":") == 1 else ""
    text = re.sub(r"[(\[][hms:.,0]*:[hms:.,0]*[)\]]", "", text)
    # ELAN's `ss.msec` is seconds with their fraction.
    bare, fractions = re.subn(r"(?<![a-z:])s+[.,](msec|ms|s+)\b", "", _NOTATION.sub("", text))
    words = _words_of(re.sub(r"\bmm?\.ss?\b", "mmss", bare))
    if notation.endswith("ff") and not notation.startswith("h"):
        # Without its hours, a timecode would pass for a clock time.
        return _Name("".join(words), notation, clock, is_spare=True)
    if bare != text:
        return _Name("".join(words), "seconds" if fractions else "", clock, is_spare=True)
    # A unit of a letter or two, or one that is also another word, counts only at the end.
    places = [len(words) - 1] + [index for index, word in enumerate(words) if word in _UNITS_ANYWHERE]
    for index in places if len(words) > 1 else []:
        if words[index] in UNIT_NAMES or words[index] in _OTHER_MEASURES:
            unit = UNIT_NAMES.get(words[index], words[index])
            rest = words[:index] + words[index + 1 :]
            rest = rest[:-1] if len(rest) > 1 and rest[-1] in _FILLERS else rest
            is_usual = unit in ("seconds", "milliseconds", "minutes") and index == len(words) - 1
            return _Name("".join(rest), unit, clock, is_spare=not is_usual)
    return _Name("".join(words), "", clock, is_spare=False)


def check_guesses(
    header: Sequence[Any], rows: list[list[Any]], columns: Columns, queries: list[Query], path: Path
) -> None:
    """Refuses a column that was taken for a vague name, such as `id`, if the values in `rows` speak against it."""
    taken = {column.position for column in columns.values()}
    others = {
        str(name): [cells[index] if index < len(cells) else None for cells in rows]
        for index, name in enumerate(header)
        if index not in taken and not is_blank(name)
    }
    judges = {"video": _against_video, "sentence": _against_sentence, "start": _against_times, "end": _against_times}
    for role, judge in judges.items():
        if role in columns and columns[role].doubt and (reason := judge(columns[role].name, queries, others)):
            name = columns[role].name
            raise UserError(
                f"{path}: {name!r} may not be the {role}, since {reason}. Name the right column, even if it is this "
                f"one, with --config.data.{role}_column=NAME. The columns are {_listed(header)}."
            )
    videos = [query.video for query in queries]
    if "video" in columns and columns["video"].doubt and _is_bare(columns["video"].name) and _is_one_a_row(videos):
        _log.warning(
            "%s: %r is taken for the video, though it differs in every row. --config.data.video_column settles that",
            path,
            columns["video"].name,
        )


def _against_video(name: str, queries: list[Query], others: dict[str, list[Any]]) -> str:
    videos = [query.video for query in queries]
    if all(map(has_video_extension, videos)):
        return ""
    for other, cells in others.items():
        texts = [str(cell).strip(" []\"'") for cell in cells]
        # A link or a path that holds the id names the same video.
        if all(len(video) > 2 and without_extension(video) in text for video, text in zip(videos, texts, strict=True)):
            continue
        if all(map(has_video_extension, texts)) and (_is_bare(name) or not _go_together(videos, texts)):
            return f"{other!r} holds the names of video files"
        words = set(_words_of(other))
        is_named_so = words & _VIDEO_WORDS and words <= _VIDEO_WORDS | _ID_WORDS | {"source"}
        if _is_bare(name) and is_named_so and (_is_one_a_row(videos) or not _go_together(videos, texts)):
            return f"{other!r} could be that too"
    if _is_bare(name) and _is_one_a_row(videos) and all(video.isdecimal() and len(video) < 10 for video in videos):
        numbers = list(map(int, videos))
        if max(numbers) - min(numbers) < 2 * len(numbers):
            return "it seems to number the rows"
    return ""


def _against_sentence(name: str, queries: list[Query], others: dict[str, list[Any]]) -> str:
    sentences = [query.sentence for query in queries]
    if not any(map(_has_letters, sentences)):
        return "it holds no words"
    if all(map(has_video_extension, sentences)):
        return "it holds the names of video files"
    by_video = collections.defaultdict(set)
    for query in queries:
        by_video[query.video].add(query.sentence)
    if any(len(found) > 1 for found in by_video.values()):
        return ""
    for other, cells in others.items():
        if all(map(_has_letters, cells)) and not _NOTE_WORDS.intersection(_words_of(other)):
            if len(set(zip((query.video for query in queries), cells, strict=True))) > len(by_video):
                return f"it is the same for all of a video's moments, while {other!r} is not"
            if len(set(sentences)) == 1 < len(set(cells)) and all(" " in cell.strip() for cell in cells):
                return f"it is the same in every row, while {other!r} is not"
    return ""


def _against_times(name: str, queries: list[Query], others: dict[str, list[Any]]) -> str:
    spans = [query.spans[0] for query in queries if not query.is_absent]
    backwards = sum(start > end for start, end in spans)
    return "most moments would end before they start" if 2 * backwards > len(spans) else ""


def _is_bare(name: str) -> bool:
    """Returns whether the name is just `id`, `name` or an object's key, and so does not say of what."""
    return _words_of(name) in (["id"], ["name"], ["object", "key"])


def _is_one_a_row(videos: list[str]) -> bool:
    return len(set(videos)) == len(videos) > 1 and not all(map(has_video_extension, videos))


def _go_together(videos: list[str], texts: list[str]) -> bool:
    return len(set(videos)) == len(set(texts)) == len(set(zip(videos, texts, strict=True)))


def _has_letters(cell: Any) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))
