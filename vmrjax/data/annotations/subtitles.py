"""Reads the cues of SubRip and WebVTT. As labels, they are of the video that the file is named after."""

import html
import re
from pathlib import Path

from vmrjax._support.text_files import filled_lines
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.times import Times
from vmrjax.data.annotations.tools import Record, read_plain

_OPENING = re.compile(r"\s*(WEBVTT\b|(\d+\s*\n\s*)?[\d:.,]+\s*-->)")
_TIMES = re.compile(r"\s*(\S+?)\s*-->\s*(\S+)")
# A block of WebVTT that is no cue, up to the next blank line.
_NO_CUE = re.compile(r"(?:\A\s*WEBVTT|(?<=\n\n)(?:NOTE|STYLE|REGION))\b.*(?:\n(?!.*-->).*\S.*)*")
# The line above a cue's times: its number, or after a blank line its name.
_CUE_NAME = re.compile(r"(?:^[ \t]*\d+[ \t]*|(?<=\n\n)(?!.*-->).+)(?=\n.*-->)", re.MULTILINE)
# A line of times whose arrow is damaged, which would otherwise be read as the text of the cue before.
_BROKEN = re.compile(r"\s*\d+:\d+[:.,\d]*\s*\S{0,4}\s*\d+:\d+[:.,\d]*[.,]\d+\s*$")
# A cue's number that no times follow, and the mark by which the line in their place opens a cue all the same.
_BEFORE_NO_TIMES, _OPENS = re.compile(r"(?<=\n\n)[ \t]*\d+[ \t]*\n(?=.*\S)"), "\0"
_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
# As in `film.en.srt`.
_LANGUAGE = re.compile(r"\.[a-z]{2}(-[A-Za-z]{2,4})?$")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")


def is_subtitles(text: str) -> bool:
    return _OPENING.match(text.lstrip()[:200]) is not None


def read_subtitles(text: str, path: Path) -> AnnotationFile:
    left_out = {"cues without text": 0}

    def parse(block: list[str]) -> list[Record]:
        start, end, lines = parse_cue(block)
        left_out["cues without text"] += not lines
        record = {"video": _LANGUAGE.sub("", path.stem), "start": start, "end": end, "sentence": " ".join(lines)}
        return [record] if lines else []

    return read_plain(cue_blocks(text), parse, path, "WebVTT" if _is_web(text) else "SubRip", left_out)


def cue_blocks(text: str) -> list[tuple[str, list[str]]]:
    """Returns each cue's place and lines, of which the first should be its times.

    pysubs2 is not used, since it takes a damaged cue, and WebVTT's notes, for the text of the cue before.
    """
    if _is_web(text):
        text = _NO_CUE.sub(lambda block: "\n" * block[0].count("\n"), text)
    blocks: list[tuple[str, list[str]]] = []
    for place, line in filled_lines(_BEFORE_NO_TIMES.sub(f"\n{_OPENS}", _CUE_NAME.sub("", text))):
        if "-->" in line or line.startswith(_OPENS) or _BROKEN.match(line[:80]) or not blocks:
            blocks.append((place, []))
        blocks[-1][1].append(line.removeprefix(_OPENS))
    return blocks


def parse_cue(block: list[str]) -> tuple[float, float, list[str]]:
    """Returns a cue's start, its end, and its lines without their markup."""
    if not (times := _TIMES.match(block[0])):
        raise ValueError(f"expected START --> END, found {block[0]!r:.60}")
    start, end = Times().span(list(times.groups()))
    text = html.unescape(_MARKUP.sub("", _BREAK.sub("\n", "\n".join(block[1:]))))
    return start, end, [" ".join(line.split()) for line in text.split("\n") if line.strip()]


def _is_web(text: str) -> bool:
    return text.lstrip().startswith("WEBVTT")
