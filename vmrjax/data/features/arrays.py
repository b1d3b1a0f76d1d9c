"""Checks that an array can be the features of one video, or of one query."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from vmrjax._support import limits
from vmrjax._support.errors import UserError, first_few
from vmrjax.ops.resampling import Features


class Kind(NamedTuple):
    """What the arrays in some files describe, and how they are kept."""

    owners: str
    # Where there are several arrays for one of them, the first of these names is taken.
    keys: tuple[str, ...]
    least_axes: int
    advice: str


VIDEO = Kind(
    "videos",
    ("features", "c3d_features", "feature", "feats", "feat"),
    least_axes=2,
    advice="Set --config.data.features to a folder of .npy, .npz or .pt files, an HDF5 file, or a pickle of arrays.",
)


def check_shape(shape: tuple[int, ...], dtype: np.dtype, place: str, kind: Kind = VIDEO) -> None:
    """Refuses a shape or a type that cannot be features. It needs only a header, so call it before reading."""
    if dtype.kind not in "fiu" and dtype.name != "bfloat16":
        raise UserError(f"{place}: the array holds {dtype}, not numbers.")
    if math.prod(shape) <= 0:
        raise UserError(f"{place}: the array is empty, of shape {shape}.")
    if math.prod(shape) > limits.ARRAY_VALUES:
        raise UserError(f"{place}: the shape {shape} is over the limit of {limits.ARRAY_VALUES:,} values for an array.")
    if len(shape) < kind.least_axes or sum(length > 1 for length in shape) > 2:
        raise UserError(f"{place}: expected an array of shape (rows, width), found {shape}.")


def as_features(array: np.ndarray, place: str, kind: Kind = VIDEO) -> Features:
    """Returns the array as finite rows, in float16 if it came so and otherwise in float32."""
    check_shape(array.shape, array.dtype, place, kind)
    if array.ndim != 2:
        long_axes = [length for length in array.shape if length > 1]
        array = array.reshape(long_axes if len(long_axes) == 2 else (1, -1))
    is_half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.array(array, np.float16 if is_half else np.float32, order="C")
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        raise UserError(f"{place}, row {finite.argmin()} (counting from 0): a value is not finite (NaN or infinite).")
    return rows


def features_key(keys: Collection[str], place: str, kind: Kind) -> str:
    """Returns the name of the array that holds the features."""
    for key in kind.keys:
        if key in keys:
            return key
    if len(keys) != 1:
        found = first_few(list(keys)) or "none"
        raise UserError(f"{place}: expected one array, or one called '{kind.keys[0]}', but found {found}.")
    return next(iter(keys))
