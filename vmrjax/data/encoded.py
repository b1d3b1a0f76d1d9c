"""A video with its streams, ready to be searched."""

import datetime
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from vmrjax.data.bank import Bank
from vmrjax.data.features.records import Origin, Record, Status
from vmrjax.data.transcripts import SPEECH as SPEECH
from vmrjax.data.transcripts import Speech
from vmrjax.data.video_extra import video_extra
from vmrjax.models.inputs.examples import Video
from vmrjax.ops.evidence import Cues, cues_of
from vmrjax.ops.resampling import Features, to_float32, unit_rows
from vmrjax.ops.stretches import seconds_at

PICTURES = "pictures"
# What stands beside a moment of such a video.
STATUS_NOTES = {"there": "", "replaced": "replaced by other footage", "gone": "file not found"}


class Stream:
    """One kind of a video's content, such as its pictures, as rows of features through time."""

    _bias: Float[np.ndarray, " rows"] | None = None

    def __init__(self, features: Features, origin: Origin | None = None) -> None:
        self._features, self.origin = features, origin

    @property
    def features(self) -> Features:
        return self._features

    @functools.cached_property
    def directions(self) -> Features:
        """The rows at unit length. They are float32, since NumPy multiplies float16 a hundred times more slowly."""
        return unit_rows(to_float32(self.features))

    @functools.cached_property
    def cues(self) -> Cues:
        from_key_frames = bool(self.origin and not self.origin.is_exact)
        return cues_of(self.directions[None], np.ones((1, len(self.features)), bool), from_key_frames)

    def bias(self, bank: Bank) -> Float[np.ndarray, " rows"]:
        """Returns what is taken off each row's cosine. `bank` is that of the rows' own encoder."""
        if self._bias is None:
            self._bias = bank.bias(self.directions)
        return self._bias


class EncodedVideo:
    """A video with its `name`, `duration` and `streams`. `features` and `origin` are those of its pictures."""

    def __init__(
        self,
        name: str,
        duration: float,
        features: Features | Mapping[str, Stream | Speech],
        origin: Origin | None = None,
        path: Path | None = None,
        record: Record | None = None,
    ) -> None:
        """`features` are the pictures' rows, or all the streams. `path` is the video file, if it is known."""
        self.name, self.duration, self.path, self.record = name, duration, path, record
        self.streams: Mapping[str, Any] = (
            features if isinstance(features, Mapping) else {PICTURES: Stream(features, origin)}
        )

    def __repr__(self) -> str:
        return f"EncodedVideo({self.name!r}, {self.duration:g} s, streams: {', '.join(self.streams)})"

    @classmethod
    def of(cls, features: Features, record: Record) -> "EncodedVideo":
        return cls(record.video, record.duration, features, record.origin, record.path, record)

    @property
    def features(self) -> Features:
        return self.streams[PICTURES].features

    @property
    def origin(self) -> Origin | None:
        return self.streams[PICTURES].origin if PICTURES in self.streams else None

    @functools.cached_property
    def date(self) -> datetime.date | None:
        """The day on which it was recorded, if that is known."""
        return video_extra().recording_day(self.record) if self.record else None

    @property
    def directions(self) -> Features:
        return self.streams[PICTURES].directions

    @property
    def cues(self) -> Cues:
        return self.streams[PICTURES].cues

    def status(self) -> Status:
        """Returns whether the video's file is `there`, `gone` or `replaced`. Features with no video are `there`."""
        return self.record.status() if self.record else "there"

    def is_at_hand(self) -> bool:
        """Returns whether the file at `path` can be played, and is the video that these features were made from."""
        return bool(self.path and os.access(self.path, os.R_OK)) and self.status() == "there"

    def was_replaced(self) -> bool:
        """Returns whether the file at `path` is no longer the video that these features were made from."""
        return self.status() == "replaced"

    def seconds_at(self, row: int) -> float:
        rate = self.origin.rate if self.origin else None
        return seconds_at(row, rows=len(self.features), duration=self.duration, rate=rate)

    def similarity(self, sentence: Float[np.ndarray, " width"]) -> Float[np.ndarray, " rows"]:
        # A matrix product would wake the threads of BLAS, which then spin on the cores that the encoder needs.
        return np.vecdot(self.directions, sentence)

    def as_video(self) -> Video:
        return Video(self.name, self.duration, len(self.features), lambda: self.features)
