"""Reads video features, and checks them all before anything trains."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from vmrjax.data.examples import Features
from vmrjax.errors import UserError, file_errors, several
from vmrjax.progress import track


class FeatureSource(Protocol):
    def __contains__(self, video: str) -> bool: ...

    def place(self, video: str) -> str:
        """Where a video's features are, for messages."""

    def read(self, video: str) -> Features:
        """Finite float16 or float32 rows, or a `UserError`."""


class FeatureFolder:
    """A folder with one `VIDEO.npy` for each video."""

    def __init__(self, folder: Path) -> None:
        advice = "Set --config.data.features to a folder with one VIDEO.npy for each video."
        with file_errors(folder, "open the feature folder", advice):
            # Ids are looked up among the files that are there, so none can name a path outside the folder.
            self._files = {path.stem: path for path in folder.iterdir() if path.suffix.lower() == ".npy"}
        if not self._files:
            raise UserError(f"{folder}: no .npy files there. {advice}")

    def __contains__(self, video: str) -> bool:
        return video in self._files

    def place(self, video: str) -> str:
        return str(self._files[video])

    def read(self, video: str) -> Features:
        path = self._files[video]
        with file_errors(path, "read the features"):
            try:
                # Mapping checks the header against the file's size before anything is allocated.
                array = np.lib.format.open_memmap(path, mode="r")
            except OSError:
                raise
            except Exception as error:
                raise UserError(f"{path}: not a whole NumPy array of numbers ({error}).") from None
        return as_features(array, str(path))


def as_features(array: np.ndarray, place: str) -> Features:
    if array.dtype.kind not in "fiu":
        raise UserError(f"{place}: the array holds {array.dtype}, not numbers.")
    if array.size == 0:
        raise UserError(f"{place}: the array is empty, of shape {array.shape}.")
    long_axes = [length for length in array.shape if length > 1]
    if array.ndim < 2 or len(long_axes) > 2:
        raise UserError(f"{place}: expected an array of shape (rows, width), found {array.shape}.")
    if array.ndim > 2:
        array = array.reshape(long_axes if len(long_axes) == 2 else (-1, array.shape[-1]))
    is_half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    with np.errstate(over="ignore"):
        rows = np.array(array, np.float16 if is_half else np.float32, order="C")
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        raise UserError(f"{place}, row {finite.argmin()} (counting from 0): a value is not finite (NaN or infinite).")
    return rows


@dataclasses.dataclass(frozen=True)
class FeatureSurvey:
    rows: dict[str, int]
    width: int
    dtype: type[np.floating]
    digest: str


def survey(source: FeatureSource, videos: Sequence[str]) -> FeatureSurvey:
    """Reads every video once, to check it and to hash it."""
    digest = hashlib.sha256()
    shapes, dtypes, problems = {}, set(), []
    for video in track(videos, "Checking features", "videos"):
        try:
            features = source.read(video)
        except UserError as error:
            problems.append(str(error))
            continue
        shapes[video] = features.shape
        dtypes.add(features.dtype)
        digest.update(repr((video, features.shape, features.dtype.str)).encode())
        digest.update(features.data)
    widths = collections.Counter(width for _, width in shapes.values())
    usual = max(widths, key=widths.__getitem__, default=0)
    problems += [
        f"{source.place(video)}: the features have width {width}, but {widths[usual]:,} other videos have {usual}."
        for video, (_, width) in shapes.items()
        if width != usual
    ]
    if problems:
        raise several(problems, "Extract these videos again, or remove them and pass --config.data.missing=skip.")
    rows = {video: count for video, (count, _) in shapes.items()}
    return FeatureSurvey(rows, usual, np.result_type(*dtypes).type, digest.hexdigest())
