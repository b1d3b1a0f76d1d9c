"""Hands out the library's videos: whole, as a picture, as pieces that any browser plays, as scores and as words."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo
from vmrjax.data.transcripts import Speech
from vmrjax.inference.predictor import Timeline
from vmrjax.video.clips import cut_clip
from vmrjax.video.containers import Media, open_media
from vmrjax.video.ffmpeg_io import kind_of
from vmrjax.video.frames import pictures_at
from vmrjax.video.library import file_of
from vmrjax.video.pictures import as_jpeg

THUMBNAIL = (480, 270)
_PIECE_SECONDS, _SOUND_PIECE_SECONDS = 6, 15
_BARS = 4000
_TYPES = {
    "mov": "video/mp4",
    "matroska": "video/webm",
    "ogg": "video/ogg",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
    "wav": "audio/wav",
}
# A browser plays the pictures of a file whose sound it cannot decode, such as AC-3, and reports nothing.
# MP3 is left out, since an mp4 gives MP2 the same name.
_SOUNDS = ("aac", "opus", "vorbis", "flac")
_PACKETS_LOOKED_AT = 200
# A browser's clock starts at such a first timestamp, and not at 0.
_LATE_START = 0.1
# An id stands for a content, so what it gives never changes.
_KEPT = {"Cache-Control": "private, max-age=86400"}


def how_to_play(video: EncodedVideo) -> dict[str, Any]:
    """Only the browser knows which pictures it decodes. `is_plain` tells containers, sounds and clocks to convert."""
    is_sound = PICTURES not in video.streams
    with open_media(file_of(video)) as opened:
        is_plain = kind_of(opened.container) in _TYPES and abs(opened.origin) < _LATE_START and _is_heard(opened)
    return {"is_plain": is_plain, "is_sound": is_sound, "piece_seconds": _piece_seconds(video)}


def _is_heard(opened: Media) -> bool:
    """Returns whether a browser plays the right sound, or else says that it cannot."""
    if not opened.sounds:
        return True
    track, kind = opened.sounds[0], kind_of(opened.container)
    if kind == "mp3":
        # Chromium only guesses where a second lies in an MP3 of variable bit rate, and can miss by many seconds.
        packets = itertools.islice((one for one in opened.packets() if one.stream is track), _PACKETS_LOOKED_AT)
        rates = [8 * one.size / (one.duration * one.time_base) for one in packets if one.duration and one.time_base]
        return all(abs(rate - (track.bit_rate or 0)) < 0.02 * rate for rate in rates)
    is_first = track is opened.container.streams.audio[0]
    return is_first and (kind == "wav" or track.codec_context.codec.canonical_name in _SOUNDS)


def whole(video: EncodedVideo) -> Response:
    # A record could name any file, so it must open as a video.
    with open_media(path := file_of(video)) as opened:
        return FileResponse(path, headers=_KEPT, media_type=_TYPES.get(kind_of(opened.container), "video/mpeg"))


def jpeg_at(video: EncodedVideo, second: float) -> bytes:
    (picture,) = pictures_at(file_of(video), [second], min(THUMBNAIL))
    return as_jpeg(picture, THUMBNAIL)


def thumbnail(jpeg: bytes) -> Response:
    return Response(jpeg, headers=_KEPT, media_type="image/jpeg")


def speech_of(video: EncodedVideo) -> Speech | None:
    return speech if isinstance(speech := video.streams.get(SPEECH), Speech) else None


def transcript(video: EncodedVideo) -> dict[str, Any]:
    if not (speech := speech_of(video)):
        raise HTTPException(404, f"{video.name} has no transcript.")
    words = speech.transcript
    source = f"Transcribed by {words.origin}" if words.origin.kind == "model" else f"From {words.origin}"
    return {"cues": words.cues, "language": words.language, "source": source}


def outline(scores: Timeline) -> str:
    """Returns an SVG path in a unit square. A bar shows the highest of its scores, so no short moment vanishes."""
    if not len(scores):
        return ""
    heights = (scores - scores.min()) / (np.ptp(scores) or 1)
    starts = np.unique(np.arange(_BARS) * len(heights) // _BARS)
    bars = zip(np.maximum.reduceat(heights, starts), np.append(starts[1:], len(heights)) / len(heights), strict=True)
    return "M0 1" + "".join(f"V{0.98 - 0.93 * height:.3f}H{right:.5f}" for height, right in bars) + "V1Z"


def piece(video: EncodedVideo, number: int) -> Response:
    if (start := number * (seconds := _piece_seconds(video))) >= video.duration:
        raise UserError(f"{video.name} ends before {start} s.")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "piece.mp4")
        cut_clip(file_of(video), start, min(start + seconds, video.duration), out, is_preview=True)
        return Response(out.read_bytes(), headers=_KEPT, media_type="video/mp4")


def _piece_seconds(video: EncodedVideo) -> int:
    return _PIECE_SECONDS if PICTURES in video.streams else _SOUND_PIECE_SECONDS
