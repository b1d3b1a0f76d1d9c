"""Hands out the library's videos: whole, as a picture, as pieces that any browser plays, and as a curve of scores."""

import tempfile
from pathlib import Path

import numpy as np
from starlette.responses import FileResponse, Response

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.predictor import Timeline
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.ffmpeg_io import kind_of
from vmrjax.video.frames import pictures_at
from vmrjax.video.library import file_of
from vmrjax.video.pictures import as_jpeg

PIECE_SECONDS = 6
_THUMBNAIL = (480, 270)
_BARS = 4000
_TYPES = {"mov": "video/mp4", "matroska": "video/webm", "ogg": "video/ogg"}
# A browser plays the pictures of a file whose sound it cannot decode, such as AC-3, and reports nothing.
# MP3 is left out, since an mp4 gives MP2 the same name.
_SOUNDS = ("aac", "opus", "vorbis", "flac")
# A browser's clock starts at such a first timestamp, and not at 0.
_LATE_START = 0.1
# An id stands for a content, so what it gives never changes.
_KEPT = {"Cache-Control": "private, max-age=86400"}


def may_play_as_it_is(video: EncodedVideo) -> bool:
    """Only the browser knows which pictures it decodes. This tells the containers, sounds and clocks to convert."""
    with open_video(file_of(video)) as opened:
        sounds = [one.codec_context.codec.canonical_name for one in opened.container.streams.audio if one.codec_context]
        is_heard = not sounds or sounds[0] in _SOUNDS
        return is_heard and kind_of(opened.container) in _TYPES and abs(opened.origin) < _LATE_START


def whole(video: EncodedVideo) -> Response:
    # A record could name any file, so it must open as a video.
    with open_video(path := file_of(video)) as opened:
        return FileResponse(path, headers=_KEPT, media_type=_TYPES.get(kind_of(opened.container), "video/mpeg"))


def jpeg_at(video: EncodedVideo, second: float) -> bytes:
    (picture,) = pictures_at(file_of(video), [second], min(_THUMBNAIL))
    return as_jpeg(picture, _THUMBNAIL)


def thumbnail(video: EncodedVideo, second: float) -> Response:
    return Response(jpeg_at(video, second), headers=_KEPT, media_type="image/jpeg")


def outline(scores: Timeline) -> str:
    """Returns an SVG path in a unit square. A bar shows the highest of its scores, so no short moment vanishes."""
    heights = (scores - scores.min()) / (np.ptp(scores) or 1)
    starts = np.unique(np.arange(_BARS) * len(heights) // _BARS)
    bars = zip(np.maximum.reduceat(heights, starts), np.append(starts[1:], len(heights)) / len(heights), strict=True)
    return "M0 1" + "".join(f"V{0.98 - 0.93 * height:.3f}H{right:.5f}" for height, right in bars) + "V1Z"


def piece(video: EncodedVideo, number: int) -> Response:
    if (start := number * PIECE_SECONDS) >= video.duration:
        raise UserError(f"{video.name} ends before {start} s.")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "piece.mp4")
        cut_clip(file_of(video), start, min(start + PIECE_SECONDS, video.duration), out, is_preview=True)
        return Response(out.read_bytes(), headers=_KEPT, media_type="video/mp4")
