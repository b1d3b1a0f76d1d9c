"""Writes moments for other programs: as clips, as a table, or as a timeline that opens in a video editor."""

import collections
import contextlib
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from vmrjax._support.errors import UserError, first_few
from vmrjax._support.outputs import OutputFolder
from vmrjax._support.printing import printable
from vmrjax._support.progress import track
from vmrjax.data.annotations.writing import as_table
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.predictor import Match
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.library import IF_MOVED, file_of

FORMATS = ("csv", "otio", "edl")
# An EDL numbers its events with three digits.
_MOST_EVENTS = 999
_LONGEST_STEM = 60
_TIMECODE_RATES = (24000 / 1001, 24, 25, 30000 / 1001, 30, 48, 50, 60000 / 1001, 60)

_log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    sentence: str
    match: Match


class _Source(NamedTuple):
    """What an editor must know of a video's file."""

    path: Path
    rate: float
    # The camera's timecode of the first frame, or empty.
    timecode: str
    has_sound: bool

    @property
    def timecode_rate(self) -> float:
        return min(_TIMECODE_RATES, key=lambda rate: abs(rate - self.rate))

    def first_frame(self, rate: float) -> int:
        with contextlib.suppress(ValueError):
            return otio.opentime.from_timecode(self.timecode, rate).to_frames()
        return 0


def output_for(out: Path) -> OutputFolder:
    """Returns the folder to write in, and raises unless that name is free or holds an earlier export."""
    if out.suffix.lower().removeprefix(".") not in FORMATS:
        raise UserError(f"--export={out}: expected a name that ends in .csv, .otio or .edl.")
    folder = OutputFolder(out.parent, "moments", accumulates=True)
    folder.check([out.name])
    return folder


def write_moments(out: Path, chosen: Sequence[Chosen]) -> None:
    with output_for(out).writing() as folder:
        files, notes = moment_files(out.name, chosen)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    for note in notes:
        _log.warning("%s", note)
    _log.info("%d moment(s) are in %s", len(chosen), ", ".join(str(out.parent / name) for name in files))


def write_clips(
    out: Path, matches: Sequence[Match], inputs: Sequence[Path] = (), told: Callable[[int, int], object] | None = None
) -> None:
    """Cuts each match into `out`, and overwrites none of the `inputs`. `told` gets how many of all are done."""
    digits = len(str(len(matches)))
    with OutputFolder(out, "clips", inputs, accumulates=True).writing() as folder:
        for rank, (video, start, end, _) in enumerate(track(matches, "Cutting", "clips"), 1):
            stem = re.sub(r"[^\w.-]+", "_", Path(video.name).stem)[:_LONGEST_STEM]
            cut_clip(file_of(video), start, end, folder / f"{rank:0{digits}}_{stem}_{start:.1f}-{end:.1f}s.mp4")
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


def moment_files(name: str, chosen: Sequence[Chosen]) -> tuple[dict[str, bytes], list[str]]:
    """Returns files by their names, in the format that `name` ends in, and what their user should know."""
    stem, suffix = Path(name).stem, Path(name).suffix
    if suffix.lower() == ".csv":
        return _table(name, chosen)
    sources = {video: _source_of(video) for video in dict.fromkeys(one.match.video for one in chosen)}
    cuts = [(one, sources[one.match.video]) for one in chosen]
    if suffix.lower() == ".otio":
        return {name: otio.adapters.write_to_string(_timeline(stem, cuts), "otio_json").encode()}, []
    by_rate = collections.defaultdict(list)
    for one, source in cuts:
        by_rate[source.timecode_rate].append((one, source))
    if any(len(own) > _MOST_EVENTS for own in by_rate.values()):
        raise UserError(f"{name}: an EDL holds at most {_MOST_EVENTS} moments. Ask for fewer, or export as .otio.")
    notes = [
        f"{video.name}: no timecode has {source.rate:.5g} frames a second, so its EDL has {source.timecode_rate:.5g}."
        for video, source in sources.items()
        if abs(source.timecode_rate - source.rate) > 0.01
    ]
    if len(by_rate) > 1:
        notes.insert(0, "An EDL has one frame rate, and these videos have several. So there is a file for each.")
    files = {
        f"{stem}_{rate:.5g}fps{suffix}" if len(by_rate) > 1 else name: _edit_list(stem, own, rate).encode()
        for rate, own in by_rate.items()
    }
    return files or {name: f"TITLE: {printable(stem)}\n".encode()}, notes


def _table(name: str, chosen: Sequence[Chosen]) -> tuple[dict[str, bytes], list[str]]:
    statuses = {video: video.status() for video in dict.fromkeys(one.match.video for one in chosen)}
    lost = [video.name for video, status in statuses.items() if status != "there"]
    rows = [
        {"video": video.name, "start": start, "end": end, "sentence": sentence, "score": round(score, 4)}
        | ({"status": statuses[video]} if lost else {})
        for sentence, (video, start, end, score) in chosen
    ]
    note = f"These videos are gone or were replaced, as the column 'status' says: {first_few(lost)}."
    return {name: as_table(rows)}, [note] if lost else []


def _edit_list(name: str, cuts: Sequence[tuple[Chosen, _Source]], rate: float) -> str:
    """Its timecodes drop frames only if a camera's do. The adapter would have them do so at any rate of 29.97."""
    drops_frames = any(";" in source.timecode for _, source in cuts)
    counted = rate if drops_frames else round(rate)
    timeline = _timeline(name, cuts, rate)
    for clip in timeline.find_clips():
        span = clip.source_range
        clip.source_range = TimeRange(*(RationalTime(time.value, counted) for time in (span.start_time, span.duration)))
    title, _, events = otio.adapters.write_to_string(timeline, "cmx_3600", rate=counted).partition("\n")
    return f"{title}\nFCM: {'DROP' if drops_frames else 'NON-DROP'} FRAME\n{events}"


def _source_of(video: EncodedVideo) -> _Source:
    with open_video(file_of(video)) as opened:
        has_sound = bool(opened.container.streams.audio)
        return _Source(opened.path.absolute(), float(opened.frame_rate), opened.timecode, has_sound)


def _timeline(name: str, cuts: Sequence[tuple[Chosen, _Source]], rate: float | None = None) -> otio.schema.Timeline:
    """Puts the moments one after another. Each counts its own video's frames, unless all have one `rate`."""
    pictures, sound = (otio.schema.Track(kind, kind=kind) for kind in ("Video", "Audio"))
    for (sentence, (video, start, end, score)), source in cuts:
        own = rate or source.rate
        zero, frames = source.first_frame(own), max(round(video.duration * own), 1)
        first = min(round(start * own), frames - 1)
        span = TimeRange(RationalTime(zero + first, own), RationalTime(max(round(end * own) - first, 1), own))
        whole = TimeRange(RationalTime(zero, own), RationalTime(frames, own))
        about = {"vmrjax": {"query": printable(sentence), "score": score}}
        about |= {"cmx_3600": {"reel": "AX", "comments": [f"QUERY: {printable(sentence)}"]}} if rate else {}
        media = otio.schema.ExternalReference(source.path.as_uri(), whole)
        pictures.append(clip := otio.schema.Clip(printable(source.path.name), media, span, metadata=about))
        sound.append(clip.clone() if source.has_sound else otio.schema.Gap(duration=span.duration))
    return otio.schema.Timeline(printable(name), [pictures, sound])
