"""Writes an answer so that it can be watched: as clips, or as one offline page with a player and timelines."""

import base64
import contextlib
import importlib.resources
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2
import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import OutputFolder, has_mark
from vmrjax._support.printing import clock_time
from vmrjax._support.progress import track
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.predictor import Match, Timeline
from vmrjax.storage.results import presence_text
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.frames import pictures_at
from vmrjax.video.library import IF_MOVED, STATUS_NOTES
from vmrjax.video.pictures import as_jpeg
from vmrjax.video.retriever import Found

_THUMBNAIL = (240, 160)
_THUMBNAILS_AT = (1 / 6, 1 / 2, 5 / 6)
_BARS = 1000
_LONGEST_STEM = 60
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
    timelines = {video: timeline_of(video) for video in dict.fromkeys(match.video for match in matches)}
    low = min((scores.min() for scores in timelines.values()), default=0)
    high = max((scores.max() for scores in timelines.values()), default=0)
    videos = {
        video: {
            "index": index,
            "name": video.name,
            "duration": video.duration,
            "note": STATUS_NOTES[video.status()],
            "source": _link(video, out),
            "origin": _first_timestamp(video),
            "outline": outline((scores - low) / (high - low or 1)),
        }
        for index, (video, scores) in enumerate(timelines.items())
    }
    moments = [match._asdict() | {"video": videos[match.video], "thumbnails": _thumbnails(match)} for match in matches]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["clock"] = clock_time
    template = environment.from_string(importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    presence = presence_text(matches.presence, is_library=len(videos) != 1)
    page = template.render(
        query=query,
        videos=list(videos.values()),
        moments=moments,
        presence=presence,
        unsearched=matches.unsearched,
        low=low,
        high=high,
    )
    write_atomic(out, page.encode(errors="replace"))


def write_clips(
    out: Path, matches: Sequence[Match], inputs: Sequence[Path] = (), told: Callable[[int, int], object] | None = None
) -> None:
    """Cuts each match into `out`, and overwrites none of the `inputs`. `told` gets how many of all are done."""
    digits = len(str(len(matches)))
    with OutputFolder(out, "clips", inputs, accumulates=True).writing() as folder:
        for rank, (video, start, end, _) in enumerate(track(matches, "Cutting", "clips"), 1):
            if not video.path:
                raise UserError(f"{video.name}: clips are cut from a video, and these features name none.")
            if not video.is_at_hand():
                raise UserError(f"{video.path}: the video that was encoded is not there to be cut. {IF_MOVED}.")
            stem = re.sub(r"[^\w.-]+", "_", Path(video.name).stem)[:_LONGEST_STEM]
            cut_clip(video.path, start, end, folder / f"{rank:0{digits}}_{stem}_{start:.1f}-{end:.1f}s.mp4")
            if told:
                told(rank, len(matches))
    _log.info("%d clip(s) are in %s", len(matches), out)


def _link(video: EncodedVideo, page: Path) -> str:
    if not video.path or not video.is_at_hand():
        _log.warning("The video file of %s is not at hand, so the page cannot play it. %s", video.name, IF_MOVED)
        return ""
    return "./" + quote(os.fsencode(Path(os.path.relpath(video.path, page.absolute().parent)).as_posix()))


def _first_timestamp(video: EncodedVideo) -> float:
    if video.path and video.is_at_hand():
        with contextlib.suppress(UserError), open_video(video.path) as opened:
            return opened.origin
    return 0


def outline(heights: Float[np.ndarray, " points"], most_bars: int = _BARS) -> str:
    """Returns an SVG path in a unit square. A bar shows the highest of its scores, so no short moment vanishes."""
    starts = np.unique(np.arange(most_bars) * len(heights) // most_bars)
    bars = zip(np.maximum.reduceat(heights, starts), np.append(starts[1:], len(heights)) / len(heights), strict=True)
    return "M0 1" + "".join(f"V{0.98 - 0.93 * height:.3f}H{right:.5f}" for height, right in bars) + "V1Z"


def _thumbnails(match: Match) -> list[str]:
    if not match.video.path or not match.video.is_at_hand():
        return []
    seconds = [match.start + share * (match.end - match.start) for share in _THUMBNAILS_AT]
    try:
        pictures = pictures_at(match.video.path, seconds)
    except UserError as error:
        _log.warning("No thumbnails: %s", error)
        return []
    return [base64.b64encode(as_jpeg(picture, _THUMBNAIL)).decode() for picture in pictures]
