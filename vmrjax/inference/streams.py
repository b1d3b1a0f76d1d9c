"""Gives a model its streams of features as it was trained on them: in that order, and each at that scale."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.data.features.source import join_streams, stream_paths
from vmrjax.data.features.stores import list_entries, read_one
from vmrjax.ops.resampling import Features, to_float32

# Enough for rows that were rounded to float16.
_SLACK = 0.02


class FeatureSet(NamedTuple):
    """One of several sets of features that are joined side by side, under the name of its folder."""

    name: str
    width: int | None = None

    def __str__(self) -> str:
        return f"{self.name} (width {self.width})" if self.width else self.name


def named_streams(features: str) -> tuple[FeatureSet, ...]:
    """Returns the streams of `data.features` if there are several. They need not exist."""
    paths = stream_paths(features)
    return tuple(FeatureSet(path.name) for path in paths) if len(paths) > 1 else ()


def measured_streams(features: str) -> tuple[FeatureSet, ...]:
    found = zip(named_streams(features), stream_paths(features), strict=False)
    return tuple(stream._replace(width=_width_in(path)) for stream, path in found)


def in_order(own: Sequence[FeatureSet], features: str) -> str:
    """Returns `data.features` with its streams in the order of a model's `own`."""
    if not (own and (given := measured_streams(features))):
        return features
    paths = stream_paths(features)
    return ",".join(str(paths[index]) for index in _order(own, given, features))


def read_streams(own: Sequence[FeatureSet], are_scaled: bool, files: str) -> Features:
    """Reads one video's features: a file for each of a model's `own` streams, between commas, or all in one."""
    paths = stream_paths(files)
    if not own or len(paths) == 1:
        check_joined(own, are_scaled, features := read_one(Path(files)), files)
        return features
    parts = [read_one(path) for path in paths]
    given = [
        FeatureSet(f"{path.parent.name}/{path.name}", part.shape[1]) for path, part in zip(paths, parts, strict=True)
    ]
    return join_streams([parts[index] for index in _order(own, given, files)], are_scaled, files)


def check_joined(own: Sequence[FeatureSet], are_scaled: bool, features: Features, place: object) -> None:
    """Refuses streams that a user joined otherwise than training did. Their lengths show both scale and order."""
    if not (own and are_scaled):
        return
    widths = [stream.width or 0 for stream in own]
    parts = np.split(to_float32(features), np.cumsum(widths)[:-1] if all(widths) else [], axis=1)
    # A stream's row of zeros stays one, so each part holds a whole number of streams at length 1.
    counts = np.array([np.vecdot(part, part) for part in parts])
    if np.abs(counts - counts.round()).max() > _SLACK or counts.round().max() != len(own) / len(parts):
        raise UserError(
            f"{place}: the model reads {listed(own)}, each scaled to length 1 and then joined, and these features are "
            "not so. Name each stream's own features, with commas between them."
        )


def listed(streams: Sequence[FeatureSet]) -> str:
    return ", then ".join(map(str, streams))


def _order(own: Sequence[FeatureSet], given: Sequence[FeatureSet], place: str) -> Sequence[int]:
    """Widths decide, then the words in the names, and then the order given."""
    fitting = [
        order
        for order in (itertools.permutations(range(len(own))) if len(given) == len(own) else ())
        if all(stream.width in (None, given[index].width) for stream, index in zip(own, order, strict=True))
    ]
    if not fitting:
        raise UserError(f"{place}: these are {listed(given)}, but the model reads {listed(own)}. Name those streams.")

    def shared_words(order: Sequence[int]) -> int:
        return sum(len(_words(stream) & _words(given[index])) for stream, index in zip(own, order, strict=True))

    return max(fitting, key=shared_words)


def _words(stream: FeatureSet) -> set[str]:
    return set(re.findall(r"[^\W_]+", stream.name.casefold()))


def _width_in(path: Path) -> int | None:
    """A folder may hold other arrays, or damaged ones that no label names."""
    for entry in list_entries(path):
        with contextlib.suppress(UserError):
            return entry.read().shape[1]
    return None
