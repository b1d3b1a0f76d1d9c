"""Reads a CMX 3600 edit decision list as labels: each event is a moment of its source clip."""

import re
from pathlib import Path

from vmrjax._support.errors import UserError
from vmrjax._support.text_files import filled_lines
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.tables import read_records

_TIMECODE = r"\s+(\d\d[:;]\d\d[:;]\d\d)([:;]\d{2,3})"
# Its number, reel, track and transition, and then the in and out of the source and of the record.
_EVENT = re.compile(rf"\s*\d+\s+(\S+)\s+\S+\s+\S+(?:\s+\d+)?{_TIMECODE * 4}\s*")
_COMMENT = re.compile(r"\s*\*\s*(FROM CLIP NAME|QUERY|COMMENT):\s*(.*)")
_ROLES = {"FROM CLIP NAME": "video", "QUERY": "sentence", "COMMENT": "sentence"}


def is_edit_list(text: str) -> bool:
    lines = text[:2000].lstrip().splitlines()
    return text.lstrip().startswith("TITLE:") and any(map(_EVENT.fullmatch, lines))


def read_edit_list(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    """OpenTimelineIO's adapter is not used, since it belongs to the extra `video`, and names no line in its errors."""
    events: list[tuple[str, dict[str, str]]] = []
    drops_frames = False
    for place, line in filled_lines(text):
        if line.startswith("FCM:"):
            drops_frames = "NON" not in line
        elif event := _EVENT.fullmatch(line):
            start, end = (event[at] + (f";{event[at + 1][1:]}" if drops_frames else event[at + 1]) for at in (2, 4))
            events.append((place, {"video": event[1], "start": start, "end": end}))
        elif line.lstrip()[0].isdigit():
            raise UserError(f"{path}, {place}: expected an event with four timecodes, found {line!r:.90}.")
        elif events and (comment := _COMMENT.fullmatch(line)):
            events[-1][1][_ROLES[comment[1]]] = comment[2]
    # An editor may list a cut once for its pictures, and again for its sound.
    described = {tuple(event.items()): (place, event) for place, event in events if event.get("sentence")}
    file = read_records(list(described.values()), path, ReadOptions(label_frame_rate=options.label_frame_rate), "EDL")
    return file.without({"events without a QUERY or COMMENT, or repeated": len(events) - len(described)})
