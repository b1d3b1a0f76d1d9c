"""Reads cues from a file of subtitles or from a video's track, and writes them as SubRip or WebVTT."""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import pysubs2

from vmrjax._support.errors import UserError
from vmrjax._support.text_files import decode, filled_lines, parse_rows, without_code_fences
from vmrjax.data.annotations.subtitles import cue_blocks, parse_cue
from vmrjax.data.transcripts import Cue, cues_of
from vmrjax.video.containers import Media
from vmrjax.video.ffmpeg_io import raise_if_out_of_memory

# What is on the screen from one second to another, line by line.
Shown = tuple[float, float, list[str]]

_IS_ASS = re.compile(r"^\s*\[(script info|events)\]\s*$", re.IGNORECASE | re.MULTILINE)
_NO_DIALOGUE = re.compile(r"\s*(;|(format|comment|picture|sound|movie|command)\s*:)", re.IGNORECASE)
_ASS_FIELDS = 10
_LIKE_MARKUP = re.compile(r"<(?=[/\w])|\{(?=\\)|--(?=>)")
# A drone logs its position and exposure as subtitles.
_TELEMETRY = re.compile(r"\bGPS ?\(-?\d|\[(iso|latitude) ?: ?-?\d|\bISO[: ]\d+,? (EV|Shutter)\b")
# Captions roll if more than this share of them repeats the one before. They follow each other within the second figure.
_ROLLING_SHARE, _ROLLING_SECONDS = 0.25, 1.0
# Fewer words are a repeat only if they are whole lines. No screen holds more than the second figure.
_FEWEST_REPEATED, _MOST_REPEATED = 3, 100


def parse_subtitles(content: bytes, path: Path, language: str = "") -> tuple[Cue, ...]:
    """Reads SubRip, WebVTT or SubStation, whatever the file is called. Damage is raised with its line."""
    advice = "save it as UTF-8, or put its language before the suffix, as in talk.fr.srt"
    text = without_code_fences(decode(content, path, language=language, advice=advice))
    if _IS_ASS.search(text):
        return _said(parse_rows(path, _dialogue_lines(text), lambda line: _in_order(_parse_dialogue(line))))
    return _said(parse_rows(path, cue_blocks(text), lambda block: _in_order(parse_cue(block))))


def read_track(media: Media, index: int) -> tuple[Cue, ...]:
    shown = []
    for packet in media.packets():
        if packet.stream.index != index or packet.pts is None or not packet.time_base:
            continue
        start = float(packet.pts * packet.time_base) - media.origin
        try:
            # FFmpeg gives every kind of text as SubStation's fields, less the two times and with one number more.
            events = [one.ass.decode(errors="replace").split(",", _ASS_FIELDS - 2)[-1] for one in packet.decode()]
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            raise UserError(
                f"{media.path}: subtitle track {index} is damaged at {start:.0f} s. Put subtitles beside the video."
            ) from None
        lines = [line for text in events for line in _lines_of(pysubs2.SSAEvent(text=text))]
        shown.append((start, start + float((packet.duration or 0) * packet.time_base), lines))
    return _said(shown)


def as_subtitles(cues: Iterable[Cue], suffix: str) -> str:
    """Returns the text of an `.srt` or a `.vtt`."""
    is_web = suffix == ".vtt"

    def clock(seconds: float) -> str:
        hours, minutes, whole, thousandths = pysubs2.time.ms_to_times(round(seconds * 1000))
        return f"{hours:02}:{minutes:02}:{whole:02}{'.' if is_web else ','}{thousandths:03}"

    def block(number: int, cue: Cue) -> str:
        # SubRip has no escapes. A joiner of no width keeps text from being taken for a tag or for times.
        text = _LIKE_MARKUP.sub("\\g<0>\u2060", html.escape(cue.text, False) if is_web else cue.text)
        return f"{number}\n{clock(cue.start)} --> {clock(cue.end)}\n{text}\n\n"

    return ("WEBVTT\n\n" if is_web else "") + "".join(itertools.starmap(block, enumerate(cues, 1)))


def _dialogue_lines(text: str) -> Iterable[tuple[str, str]]:
    section = ""
    for place, line in filled_lines(text):
        if line.strip().startswith("[") and line.strip().endswith("]"):
            section = line.strip().lower()
        elif line.lstrip().startswith("Dialogue:") or (section == "[events]" and not _NO_DIALOGUE.match(line)):
            yield place, line.strip()


def _parse_dialogue(line: str) -> Shown:
    """Takes one line at a time, since pysubs2 names none in its errors, and passes over what it does not know."""
    try:
        (event,) = pysubs2.SSAFile.from_string(f"[Events]\n{line}", "ssa" if "Marked=" in line[:20] else "ass")
    except (ValueError, TypeError):
        event = None
    if event is None or line.count(",") < _ASS_FIELDS - 1:
        raise ValueError(f"expected `Dialogue:` and {_ASS_FIELDS} fields with a start and an end, found {line!r:.60}")
    return event.start / 1000, event.end / 1000, _lines_of(event)


def _lines_of(event: pysubs2.SSAEvent) -> list[str]:
    return [] if event.is_drawing else [" ".join(line.split()) for line in event.plaintext.split("\n") if line.strip()]


def _in_order(shown: Shown) -> Shown:
    if shown[1] < shown[0]:
        raise ValueError(f"the cue ends at {shown[1]:g} s, before its start at {shown[0]:g} s")
    return shown


def _said(screens: Iterable[Shown]) -> tuple[Cue, ...]:
    """Returns each line once, though it may be drawn in several layers, or stay on the screen as others roll in."""
    distinct = {(start, end, *lines): (start, end, lines) for start, end, lines in screens if lines}
    shown = sorted(distinct.values(), key=lambda one: one[0])
    if 2 * sum(bool(_TELEMETRY.search(" ".join(lines))) for *_, lines in shown) > len(shown):
        return ()
    repeats = [0, *itertools.starmap(_repeated_words, itertools.pairwise(shown))]
    is_rolling = sum(map(bool, repeats)) > _ROLLING_SHARE * len(shown)
    cues: list[Cue] = []
    for (start, end, lines), repeated in zip(shown, repeats, strict=False):
        if new := " ".join(lines).split()[repeated if is_rolling else 0 :]:
            cues.append(Cue(start, end, " ".join(new)))
        else:
            cues[-1] = cues[-1]._replace(end=max(cues[-1].end, end))
    return cues_of(cues)


def _repeated_words(before: Shown, now: Shown) -> int:
    """Returns how many words at the start of one screen are those that the screen before ended in."""
    if now[0] - before[1] > _ROLLING_SECONDS:
        return 0
    former, words = (" ".join(one[2]).split() for one in (before, now))
    whole_lines = set(itertools.accumulate(len(line.split()) for line in reversed(before[2])))
    counts: Sequence[int] = range(min(len(former), len(words), _MOST_REPEATED), 0, -1)
    return next((n for n in counts if (n in whole_lines or n >= _FEWEST_REPEATED) and former[-n:] == words[:n]), 0)
