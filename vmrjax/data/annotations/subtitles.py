"""Reads SubRip and WebVTT subtitles as labels of the video that the file is named after."""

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
# As in `film.en.srt`.
_LANGUAGE = re.compile(r"\.[a-z]{2}(-[A-Za-z]{2,4})?$")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")


def is_subtitles(text: str) -> bool:
    return _OPENING.match(text.lstrip()[:200]) is not None


def read_subtitles(text: str, path: Path) -> AnnotationFile:
    """pysubs2 is not used, since it takes a damaged cue, and WebVTT's notes, for the text of the cue before."""
    is_web = text.lstrip().startswith("WEBVTT")
    if is_web:
        text = _NO_CUE.sub(lambda block: "\n" * block[0].count("\n"), text)
    cues: list[tuple[str, list[str]]] = []
    for place, line in filled_lines(_CUE_NAME.sub("", text)):
        if "-->" in line or _BROKEN.match(line[:80]) or not cues:
            cues.append((place, []))
        cues[-1][1].append(line)
    left_out = {"cues without text": 0}

    def parse(lines: list[str]) -> list[Record]:
        if not (times := _TIMES.match(lines[0])):
            raise ValueError(f"expected START --> END, found {lines[0]!r:.60}")
        start, end = Times().span(list(times.groups()))
        sentence = " ".join(html.unescape(_MARKUP.sub("", " ".join(lines[1:]))).split())
        left_out["cues without text"] += not sentence
        record = {"video": _LANGUAGE.sub("", path.stem), "start": start, "end": end, "sentence": sentence}
        return [record] if sentence else []

    return read_plain(cues, parse, path, "WebVTT" if is_web else "SubRip", left_out)
