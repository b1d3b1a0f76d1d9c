"""Finds a video's features by its id, and joins several streams of them."""

from pathlib import Path
from typing import Protocol

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.data.features.records import Record, check_belongs, read_record
from vmrjax.data.features.stores import list_entries
from vmrjax.data.video_ids import NameIndex
from vmrjax.ops.resampling import Features, to_float32, unit_rows

# Extractors round the end of a video differently.
_TRIMMED_ROWS = 2


class FeatureSource(Protocol):
    # All that the features are read from.
    paths: list[Path]
    # What they are stored under, for messages.
    names: list[str]

    def __contains__(self, video: str) -> bool: ...

    def place(self, video: str) -> str:
        """Returns where a video's features are, for messages."""

    def read(self, video: str) -> Features:
        """Returns finite float16 or float32 rows, or raises a `UserError`."""

    def record(self, video: str) -> Record | None:
        """Returns the record of features that vmrjax extracted, and None for any others."""


def stream_paths(features: str) -> list[Path]:
    """Returns the paths between the commas, unless the whole text names something that exists."""
    parts = [features] if Path(features).expanduser().exists() else features.split(",")
    return [Path(part.strip()).expanduser() for part in parts if part.strip()]


def open_features(features: str, unit_streams: bool = True) -> FeatureSource:
    streams = [FeatureFiles(path) for path in stream_paths(features)]
    if not streams:
        raise UserError(f"--config.data.features={features}: this names no file or folder.")
    return streams[0] if len(streams) == 1 else (JoinedStreams if unit_streams else RawStreams)(streams)


def join_streams(parts: list[Features], are_scaled: bool, place: str) -> Features:
    """Normalises streams, trims them to the shortest and concatenates them, as Moment-DETR and Lighthouse do."""
    lengths = [len(part) for part in parts]
    if max(lengths) - min(lengths) > _TRIMMED_ROWS:
        raise UserError(
            f"{place}: the streams have {' and '.join(map(str, lengths))} rows. "
            f"They may differ by {_TRIMMED_ROWS} at most, so extract them at the same rate."
        )
    trimmed = [to_float32(part[: min(lengths)]) for part in parts]
    return np.concatenate([unit_rows(part) if are_scaled else part for part in trimmed], axis=1)


class FeatureFiles:
    def __init__(self, path: Path) -> None:
        entries = list_entries(path)
        self._entries = NameIndex((entry.name, entry) for entry in entries).find
        self.paths = list(dict.fromkeys(entry.file for entry in entries))
        self.names = [entry.name for entry in entries]

    def __contains__(self, video: str) -> bool:
        return bool(self._entries(video))

    def place(self, video: str) -> str:
        return self._entries(video)[0].place

    def read(self, video: str) -> Features:
        first, *others = self._entries(video)
        features = first.read()
        if record := self.record(video):
            check_belongs(record, features, first.place)
        for other in others:
            if not np.array_equal(features, other.read()):
                raise UserError(
                    f"{first.place} and {other.place} give different features for {video}. Name just one of them, or "
                    "join them as streams with --config.data.features=FIRST,SECOND."
                )
        return features

    def record(self, video: str) -> Record | None:
        return read_record(self._entries(video)[0].file)


class JoinedStreams:
    _are_scaled = True

    def __init__(self, streams: list[FeatureFiles]) -> None:
        self._streams = streams
        self.paths = [path for stream in streams for path in stream.paths]
        self.names = [name for stream in streams for name in stream.names]

    def __contains__(self, video: str) -> bool:
        return all(video in stream for stream in self._streams)

    def place(self, video: str) -> str:
        return " and ".join(stream.place(video) for stream in self._streams)

    def read(self, video: str) -> Features:
        return join_streams([stream.read(video) for stream in self._streams], self._are_scaled, self.place(video))

    def record(self, video: str) -> Record | None:
        # No single encoder made these.
        return None


class RawStreams(JoinedStreams):
    _are_scaled = False
