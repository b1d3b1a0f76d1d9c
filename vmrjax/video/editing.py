"""Writes moments for other programs: as clips, as a table, or as a timeline that opens in a video editor."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError, first_few
from vmrjax._support.outputs import OutputFolder
from vmrjax._support.progress import track
from vmrjax.data.annotations.writing import as_table, guarded
from vmrjax.inference.answers import Match, strength_word
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import Opened, open_media
from vmrjax.video.library import IF_MOVED, file_of
from vmrjax.video.timelines import Cut, as_edls, as_otio

FORMATS = ("csv", "otio", "edl")
_LONGEST_STEM = 60

_log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    sentence: str
    match: Match


def check_handles(handles: float) -> None:
    if not 0 <= handles < math.inf:
        raise UserError(f"handles={handles:g}: expected the seconds to add before and after each moment, 0 or more.")


def output_for(out: Path) -> OutputFolder:
    """Returns the folder to write in, and raises unless that name is free or holds an earlier export."""
    if out.suffix.lower().removeprefix(".") not in FORMATS:
        raise UserError(f"--export={out}: expected a name that ends in .csv, .otio or .edl.")
    one_for_each_rate = rf"{re.escape(out.stem)}(_[\d.]+fps)?{re.escape(out.suffix)}"
    supersedes = one_for_each_rate if out.suffix.lower() == ".edl" else ""
    folder = OutputFolder(out.parent, "moments", accumulates=True, supersedes=supersedes)
    folder.check([out.name])
    return folder


def write_moments(out: Path | str, chosen: Sequence[tuple[str, Match]], handles: float = 0) -> None:
    """Writes pairs of a query and its match in the format that `out` ends in. A table has no handles."""
    out = Path(out).expanduser()
    with output_for(out).writing() as folder:
        files, notes = moment_files(out.name, chosen, handles)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    for note in notes:
        _log.warning("%s", note)
    _log.info("%d moment(s) are in %s", len(chosen), ", ".join(str(out.parent / name) for name in files))


def write_clips(
    out: Path | str,
    matches: Sequence[Match],
    inputs: Sequence[Path] = (),
    told: Callable[[int, int], object] | None = None,
    handles: float = 0,
) -> None:
    """Cuts each match into `out`, and overwrites none of the `inputs`. `told` gets how many of all are done."""
    check_handles(handles)
    digits = len(str(len(matches)))
    with OutputFolder(Path(out).expanduser(), "clips", inputs, accumulates=True).writing() as folder:
        for rank, match in enumerate(track(matches, "Cutting", "clips"), 1):
            stem = re.sub(r"[^\w.-]+", "_", Path(match.video.name).stem)[:_LONGEST_STEM]
            start, end = _with_handles(match, handles)
            with open_media(path := file_of(match.video)) as media:
                suffix = ".mp4" if isinstance(media, Opened) else ".m4a"
            cut_clip(path, start, end, folder / f"{rank:0{digits}}_{stem}_{start:.1f}-{end:.1f}s{suffix}")
            if told:
                told(rank, len(matches))
    _log.info("%d clip(s) are in %s", len(matches), out)


def at_hand(chosen: Sequence[Chosen]) -> tuple[list[Chosen], list[str]]:
    """Returns the moments whose video can be played, and a note on the others. Raises if there are only others."""
    lost = {video: video.name for video in dict.fromkeys(one.match.video for one in chosen) if not video.is_at_hand()}
    kept = [one for one in chosen if one.match.video not in lost]
    cause = f"these videos are gone or were replaced: {first_few(list(lost.values()))}"
    if lost and not kept:
        raise UserError(f"Nothing was exported, since {cause}. {IF_MOVED}.")
    return kept, [f"{len(chosen) - len(kept):,} moment(s) are left out, since {cause}."] if lost else []


def moment_files(
    name: str, chosen: Sequence[tuple[str, Match]], handles: float = 0
) -> tuple[dict[str, bytes], list[str]]:
    """Returns files by their names, in the format that `name` ends in, and what their user should know."""
    check_handles(handles)
    stem, suffix = Path(name).stem, Path(name).suffix
    if suffix.lower() == ".csv":
        return _table(name, chosen)
    cuts = [Cut(sentence, match, *_with_handles(match, handles)) for sentence, match in chosen]
    if suffix.lower() == ".otio":
        return {name: as_otio(stem, cuts)}, []
    lists, notes = as_edls(stem, cuts)
    if len(lists) > 1:
        notes.insert(0, "An EDL has one frame rate, and these videos have several. So there is a file for each.")
    return {f"{stem}_{rate:.5g}fps{suffix}" if len(lists) > 1 else name: lists[rate] for rate in lists}, notes


def _with_handles(match: Match, handles: float) -> tuple[float, float]:
    return max(match.start - handles, 0), min(match.end + handles, match.video.duration)


def _table(name: str, chosen: Sequence[tuple[str, Match]]) -> tuple[dict[str, bytes], list[str]]:
    statuses = {video: video.status() for video in dict.fromkeys(match.video for _, match in chosen)}
    lost = [video.name for video, status in statuses.items() if status != "there"]
    rows = [
        {
            "video": match.video.name,
            "start": match.start,
            "end": match.end,
            "sentence": sentence,
            "score": round(match.score, 4),
            "strength": None if match.strength is None else round(match.strength, 2),
            "rating": strength_word(match.strength),
            "stream": match.stream,
            "words": guarded("", match.words)[1],
        }
        | ({"status": statuses[match.video]} if lost else {})
        for sentence, match in chosen
    ]
    note = f"These videos are gone or were replaced, as the column 'status' says: {first_few(lost)}."
    return {name: as_table(rows)}, [note] if lost else []
