"""Opens what a user wants searched: a video, its features or a library, and checks that a model can read it."""

import functools
import logging
import math
import os
from pathlib import Path
from typing import Any, cast

import numpy as np
from jaxtyping import Float, UInt8
from numpy.typing import ArrayLike

from vmrjax._support.errors import UserError
from vmrjax.config.loading import build_model
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.arrays import as_features
from vmrjax.data.features.listing import is_of_sound
from vmrjax.data.features.records import SOUND, Origin, Record, check_belongs, content_of, read_record
from vmrjax.data.features.stores import FOR_ONE_VIDEO
from vmrjax.data.library import Library
from vmrjax.data.published_encoders import ENCODERS, short_name
from vmrjax.data.video_extra import video_extra
from vmrjax.inference.queries import Streams, read_stream_names
from vmrjax.inference.record import RunRecord
from vmrjax.inference.streams import check_joined, read_streams
from vmrjax.ops.resampling import Features, unit_rows

Place = str | os.PathLike[str]
# A video, a file of one or of its features, or an array of features, of shape (rows, width).
Footage = EncodedVideo | Place | ArrayLike

_log = logging.getLogger(__name__)


class Opener:
    """The part of a `Retriever` that turns files into features, as its run, if it has one, needs them."""

    def __init__(self, run: RunRecord | None, encoder: str | None, rate: float | None, exact: bool) -> None:
        self._run = run
        self._origin = run.origin if run else None
        own_rate = self._origin.rate if self._origin else DataSettings.frames_per_second
        self._rate = own_rate if rate is None else rate
        self._is_rate_given = rate is not None
        self._is_exact = exact
        self._encoders = Encoders(run.settings.data.encoder if run else DataSettings.encoder, encoder)
        self._uses_video = build_model(run.settings).uses_video if run else True

    def encode_video(
        self,
        path: Footage,
        *,
        seconds_per_row: float | None = None,
        duration: float | None = None,
        streams: Streams = None,
        transcribe: bool | None = False,
        language: str | None = None,
        whisper: str | None = None,
    ) -> EncodedVideo:
        """Encodes a video file, whose features are then cached, or takes features from a file or an array.

        For features that record no times, give `duration` or `seconds_per_row`, or else a time step lasts as in the
        run. A video's subtitles are read too. `transcribe`, `language` and `whisper` are as for `extract`. If `streams`
        names only speech, no picture is encoded.
        """
        if isinstance(path, EncodedVideo):
            return path
        if not isinstance(path, str | os.PathLike):
            return self._of_array(path, seconds_per_row, duration)
        path = Path(path).expanduser()
        if path.suffix.lower() in FOR_ONE_VIDEO:
            if is_of_sound(path):
                raise UserError(
                    f"{path} stands for a file of sound, and holds no words. Name that file or the library."
                )
            video = self._read_features(path, seconds_per_row, duration)
            self._check(path, video.features.shape[1], video.origin)
            return video
        pictures = self._unencoded if set(read_stream_names(streams)) == {SPEECH} else self._encoded
        video = video_extra().read_video(path, functools.partial(pictures, path), transcribe, language, whisper)
        return cast(EncodedVideo, video)

    def encode_picture(
        self, path: Place | UInt8[np.ndarray, "height width 3"], where: Library | EncodedVideo
    ) -> Float[np.ndarray, " width"]:
        """Returns a picture's vector, which can take a sentence's place in a search of those videos."""
        picture = path if isinstance(path, np.ndarray) else video_extra().read_picture(Path(path).expanduser())
        if not (seen := (where if isinstance(where, Library) else Library((where,))).having(PICTURES)):
            raise UserError("There is only sound here, so a picture cannot be looked for. Ask with a sentence.")
        encoder = self._encoders.of_features(seen[0].origin)
        return unit_rows(encoder.encode_pictures([encoder.resized(picture)]))[0]

    def open_library(self, folder: Place, *, videos: Place | None = None) -> Library:
        """Opens a folder that `extract` wrote. `videos` is the folder where its videos are now, if they have moved."""
        moved_to = Path(videos).expanduser() if videos else None
        library: Library = video_extra().read_library(
            Path(folder).expanduser(), moved_to, self._is_exact, self._encoders
        )
        if self._run and (seen := library.in_memory or library.having(PICTURES)):
            self._check(folder, seen[0].features.shape[1], seen[0].origin)
        for video in library.in_memory:
            video.directions  # noqa: B018  (made now, so that the first query is as quick as the next)
        return library

    @property
    def _seconds_per_row(self) -> float:
        return (self._run and self._run.seconds_per_row) or 1 / self._rate

    def _unencoded(self, path: Path) -> EncodedVideo:
        with video_extra().open_video(path) as opened:
            # Only decoding tells the length of a recording that states none.
            if not (seconds := opened.stated_seconds):
                return self._encoded(path)
        content = content_of(path)
        record = Record(SOUND, seconds, "", "", content.digest, "", content.stamp).at(path, path.name)
        return EncodedVideo(path.name, seconds, {}, path=record.path, record=record)

    def _encoded(self, path: Path) -> EncodedVideo:
        # A bad file, or a model that could not use the result, is refused before anything is downloaded.
        with video_extra().open_video(path):
            known = short_name(self._encoders.name_for(self._origin))
        if known and not self._origin:
            self._check(path, ENCODERS[known].width, None, warns=False)
        encoder = self._encoders.of(self._origin, may_download=True)
        is_exact = self._is_exact or (self._origin.is_exact if self._origin else self._run is not None)
        extractor = video_extra().Extractor(encoder, self._rate, is_exact)
        self._check(path, encoder.width, extractor.origin)
        return EncodedVideo.of(*extractor.one(path))

    def _of_array(self, array: Any, seconds_per_row: float | None, duration: float | None) -> EncodedVideo:
        place = "The array of features"
        try:
            features = as_features(np.asarray(array), place)
        except ValueError:
            raise UserError(f"{place}: its rows differ in width.") from None
        self._check(place, features.shape[1], None, warns=not self._run)
        if self._run:
            check_joined(self._run.streams, self._run.settings.data.unit_streams, features, place)
        is_doubtful = not (self._run and self._run.seconds_per_row)
        return EncodedVideo(place, self._duration(place, features, seconds_per_row, duration, is_doubtful), features)

    def _read_features(self, path: Path, seconds_per_row: float | None, duration: float | None) -> EncodedVideo:
        streams, are_scaled = (self._run.streams, self._run.settings.data.unit_streams) if self._run else ((), True)
        features = read_streams(streams, are_scaled, str(path))
        if record := read_record(path):
            check_belongs(record, features, str(path))
            return EncodedVideo.of(features, record)
        return EncodedVideo(path.name, self._duration(path, features, seconds_per_row, duration, True), features)

    def _duration(
        self, place: object, features: Features, seconds_per_row: float | None, duration: float | None, warns: bool
    ) -> float:
        flag = "--seconds_per_row" if isinstance(place, Path) else "seconds_per_row"
        if duration is not None and seconds_per_row is not None:
            raise UserError("Give `duration` or `seconds_per_row`, not both.")
        if duration is not None:
            return _above_zero("duration", duration)
        if seconds_per_row is not None:
            return len(features) * _above_zero(flag, seconds_per_row)
        if not self._run and not self._is_rate_given:
            raise UserError(f"{place}: it does not say how long a row is. Pass {flag}.")
        if self._run and warns:
            _log.warning("%s: a row is taken to cover %.3g s. If not, pass %s", place, self._seconds_per_row, flag)
        return len(features) * self._seconds_per_row

    def _check(self, place: object, width: int, origin: Origin | None, warns: bool = True) -> None:
        if not self._run and not origin and not self._encoders.asked and warns:
            raise UserError(
                f"{place}: no encoder is recorded, and only the one that made these features can search them. "
                "Name it in --encoder."
            )
        if self._run and self._uses_video and (doubt := self._run.check_features(place, width, origin)) and warns:
            _log.warning("%s", doubt)


def _above_zero(name: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise UserError(f"{name}={seconds}: expected a number above 0.")
    return float(seconds)
