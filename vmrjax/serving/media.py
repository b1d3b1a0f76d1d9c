"""Hands out the library's videos: whole, as a picture, as pieces that any browser plays, and as exports."""

import io
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from vmrjax.data.encoded import EncodedVideo
from vmrjax.search.editing import FORMATS, Chosen, moment_files
from vmrjax.search.library import IF_MOVED
from vmrjax.search.playback import write_clips
from vmrjax.support.errors import UserError
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import open_video
from vmrjax.video.ffmpeg_io import kind_of
from vmrjax.video.frames import pictures_at
from vmrjax.video.pictures import as_jpeg

PIECE_SECONDS = 6
_THUMBNAIL = (480, 270)
_TYPES = {"mov": "video/mp4", "matroska": "video/webm", "ogg": "video/ogg"}
# A browser's clock starts at such a first timestamp, and not at 0.
_LATE_START = 0.1
# An id stands for a content, so what it gives never changes.
_KEPT = {"Cache-Control": "private, max-age=86400"}


def file_of(video: EncodedVideo) -> Path:
    if not video.path or not video.is_at_hand():
        raise UserError(f"The file of {video.name} has moved or was replaced. {IF_MOVED}.")
    return video.path


def may_play_as_it_is(video: EncodedVideo) -> bool:
    """Only the browser knows its codecs. This tells the containers and clocks that none of them follows."""
    with open_video(file_of(video)) as opened:
        return kind_of(opened.container) in _TYPES and abs(opened.origin) < _LATE_START


def whole(video: EncodedVideo) -> Response:
    # A record could name any file, so it must open as a video.
    with open_video(path := file_of(video)) as opened:
        return FileResponse(path, headers=_KEPT, media_type=_TYPES.get(kind_of(opened.container), "video/mpeg"))


def thumbnail(video: EncodedVideo, second: float) -> Response:
    (picture,) = pictures_at(file_of(video), [second], min(_THUMBNAIL))
    return Response(as_jpeg(picture, _THUMBNAIL), headers=_KEPT, media_type="image/jpeg")


def piece(video: EncodedVideo, number: int) -> Response:
    if (start := number * PIECE_SECONDS) >= video.duration:
        raise UserError(f"{video.name} ends before {start} s.")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "piece.mp4")
        cut_clip(file_of(video), start, min(start + PIECE_SECONDS, video.duration), out, is_preview=True)
        return Response(out.read_bytes(), headers=_KEPT, media_type="video/mp4")


def exported(chosen: Sequence[Chosen], kind: str) -> Response:
    """Returns one file to download: the moments in that format, or an archive if there are several files."""
    if kind == "clips":
        return _clips(chosen)
    if kind not in FORMATS:
        raise UserError(f"The format must be one of clips, {', '.join(FORMATS)}.")
    files = moment_files(f"moments.{kind}", chosen)
    if len(files) > 1:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        files = {"moments.zip": content.getvalue()}
    ((name, body),) = files.items()
    return Response(body, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, "application/octet-stream")


def _clips(chosen: Sequence[Chosen]) -> Response:
    """Clips can be large, so they stay on disk until they are sent."""
    folder = tempfile.TemporaryDirectory()
    clips, out = Path(folder.name, "clips"), Path(folder.name, "clips.zip")
    write_clips(clips, [one.match for one in chosen])
    with zipfile.ZipFile(out, "w") as archive:
        for clip in sorted(clips.glob("*.mp4")):
            archive.write(clip, clip.name)
    return FileResponse(out, filename=out.name, background=BackgroundTask(folder.cleanup))
