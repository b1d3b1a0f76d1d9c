"""`predict --html`: one answer as a file that opens from disk, made of the page's own style and player."""

import base64
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from vmrjax._support.errors import UserError
from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import has_mark
from vmrjax._support.printing import clock_time
from vmrjax.data.encoded import STATUS_NOTES, EncodedVideo
from vmrjax.inference.predictor import Match, Timeline
from vmrjax.inference.retriever import Found
from vmrjax.serving.media import jpeg_at, outline
from vmrjax.storage.results import presence_text
from vmrjax.video.containers import open_video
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


def write_page(out: Path, query: str, matches: Found[Match], timeline_of: Callable[[EncodedVideo], Timeline]) -> None:
    """Writes a page that links the videos by relative paths, so that it works for as long as it moves with them."""
    shown = list(dict.fromkeys(match.video for match in matches))
    videos = [
        {"name": video.name, "duration": video.duration, "outline": outline(timeline_of(video))} | _file(video, out)
        for video in shown
    ]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("saved_page.html").render(
        query=query,
        matches=matches,
        videos=videos,
        moments=[{"id": shown.index(video), "start": start, "end": end} for video, start, end, _ in matches],
        presence=presence_text(matches.presence, is_library=len(videos) != 1),
        notes=STATUS_NOTES,
        picture=_picture,
        clock=clock_time,
        code=lambda name: Path(__file__).with_name("page").joinpath(name).read_text("utf-8"),
    )
    write_atomic(out, page.encode(errors="replace"))


def _file(video: EncodedVideo, page: Path) -> dict[str, Any]:
    try:
        with open_video(file_of(video)) as opened:
            link = quote(os.fsencode(Path(os.path.relpath(opened.path, page.absolute().parent)).as_posix()))
            return {"source": f"./{link}", "first_timestamp": opened.origin}
    except UserError as error:
        _log.warning("The page cannot play %s. %s", video.name, error)
        return {"source": ""}


def _picture(match: Match) -> str:
    try:
        return base64.b64encode(jpeg_at(match.video, (match.start + match.end) / 2)).decode()
    except UserError as error:
        if match.video.is_at_hand():
            _log.warning("No thumbnail: %s", error)
        return ""
