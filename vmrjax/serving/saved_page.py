"""`predict --html`: one answer as a file that opens from disk, made of the page's own style and player."""

import base64
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from vmrjax._support.errors import UserError
from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import has_mark
from vmrjax._support.printing import clock_time
from vmrjax.data.encoded import PICTURES, SPEECH, STATUS_NOTES, EncodedVideo
from vmrjax.inference.answers import Found, Match, strength_word
from vmrjax.inference.predictor import Timeline
from vmrjax.serving.media import jpeg_at, outline, transcript
from vmrjax.video.containers import open_media
from vmrjax.video.library import file_of

_MARK = "default-src 'none'; img-src data:; media-src 'self' file:;"

_log = logging.getLogger(__name__)


def check_page(out: Path) -> None:
    """Raises unless the name is free, or holds an earlier page of moments."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--html={out}: expected the name of a page to write, ending in .html.")
    if out.exists() and not has_mark(out, _MARK):
        raise UserError(
            f"{out} is not a page that `vmrjax predict` wrote, and is left as it is. Choose another --html."
        )


def write_page(out: Path, query: str, matches: Found[Match], timeline_of: Callable[..., Timeline]) -> None:
    """Writes a page that links the videos by relative paths, so that it works for as long as it moves with them.

    `timeline_of` is given a video and a `stream`.
    """
    groups: dict[EncodedVideo, list[Match]] = {}
    for match in matches:
        groups.setdefault(match.video, []).append(match)
    videos = [
        {"name": video.name, "duration": video.duration, "is_sound": PICTURES not in video.streams}
        | {"outlines": {name: outline(timeline_of(video, stream=name)) for name in sorted({one.stream for one in own})}}
        | _file(video, out)
        | _words(video)
        for video, own in groups.items()
    ]
    moments = [
        {"id": id, "start": match.start, "end": match.end, "stream": match.stream, "has_words": bool(match.words)}
        for id, own in enumerate(groups.values())
        for match in own
    ]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("saved_page.html").render(
        query=query,
        matches=matches,
        groups=groups,
        videos=videos,
        moments=moments,
        notes=STATUS_NOTES,
        picture=_picture,
        clock=clock_time,
        grade=strength_word,
        code=_pasted,
    )
    write_atomic(out, page.encode(errors="replace"))


def _pasted(name: str) -> str:
    """Returns one of the page's files. Modules are pasted into one script, where they need not import each other."""
    return re.sub(r"(?m)^import .*\n", "", Path(__file__).with_name("page").joinpath(name).read_text("utf-8"))


def _words(video: EncodedVideo) -> dict[str, Any]:
    try:
        return {"transcript": transcript(video) if SPEECH in video.streams else None}
    except UserError as error:
        _log.warning("The page has no transcript of %s. %s", video.name, error)
        return {"transcript": None}


def _file(video: EncodedVideo, page: Path) -> dict[str, Any]:
    try:
        with open_media(file_of(video)) as opened:
            link = quote(os.fsencode(Path(os.path.relpath(opened.path, page.absolute().parent)).as_posix()))
            return {"source": f"./{link}", "first_timestamp": opened.origin}
    except UserError as error:
        _log.warning("The page cannot play %s. %s", video.name, error)
        return {"source": ""}


def _picture(match: Match) -> str:
    if PICTURES not in match.video.streams:
        return ""
    try:
        return base64.b64encode(jpeg_at(match.video, (match.start + match.end) / 2)).decode()
    except UserError as error:
        if match.video.is_at_hand():
            _log.warning("No thumbnail: %s", error)
        return ""
