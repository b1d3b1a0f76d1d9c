"""Resamples, normalises and pads a video's rows."""

import functools

import numpy as np
from jaxtyping import Float, Int, Real

Features = Float[np.ndarray, "rows width"]

_EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
# `take` first widens its indices to 64 bits. In blocks of this many, they stay in the cache.
_LOOKUPS = 2**15


def source_ranges(rows: int, count: int) -> Int[np.ndarray, "count 2"]:
    """Returns the half-open range of rows that each output row averages, by 2D-TAN's rule.

    Boundary k is min(round(k·rows/count), rows − 1), and an empty range copies its first row. As in the original, the
    cap means that a long video's last row is never used.
    """
    bounds = np.minimum(np.round(np.arange(count + 1) * rows / count).astype(int), rows - 1)
    return np.stack([bounds[:-1], np.maximum(bounds[1:], bounds[:-1] + 1)], axis=1)


@functools.lru_cache(maxsize=512)
def distinct_edges(rows: int, count: int) -> Int[np.ndarray, " distinct+1"]:
    """Returns the edges of `source_ranges`, which adjoin each other once their repeats are left out."""
    return np.unique(source_ranges(rows, count))


@functools.lru_cache(maxsize=512)
def distinct_rows(rows: int, count: int) -> tuple[Int[np.ndarray, " distinct+1"], Int[np.ndarray, " count"]]:
    """Returns the edges of the resampled rows without their repeats, and which of those each resampled row is.

    Resampling turns a short video's 30 rows into 256 by copying, and a layer needs to see each only once.
    """
    edges = distinct_edges(rows, count)
    return edges, np.searchsorted(edges, source_ranges(rows, count)[:, 0]).astype(np.int32)


def even_edges(rows: int, count: int) -> Float[np.ndarray, " edges"]:
    """Returns the edges of `count` equal stretches, or of the rows themselves if they are fewer."""
    count = min(rows, count)
    return np.arange(count + 1) * rows / max(count, 1)


def seconds_inside(span: tuple[float, float], duration: float, rows: int) -> Float[np.ndarray, " rows"]:
    """Returns how much of each of a video's equally long rows lies in the span."""
    return np.diff(np.linspace(0, duration, rows + 1).clip(*span))


def resample(
    features: Features, edges: Real[np.ndarray, " count+1"], to_unit: bool = False, out: Features | None = None
) -> Float[np.ndarray, "count width"]:
    """Returns the mean between each edge and the next, by overlap. With `to_unit`, of rows at length 1."""
    features, count = to_float32(features), len(edges) - 1
    out = np.empty((count, features.shape[1]), features.dtype) if out is None else out
    scales = _inverse_lengths(features) if to_unit else np.ones(len(features), features.dtype)
    if edges[-1] == count:
        return np.einsum("rw,r->rw", features[:count], scales[:count], out=out)
    touched, shares = _overlaps(tuple(edges.tolist()), len(features))
    weights = (shares * scales[touched]).astype(features.dtype)
    return np.matmul(weights[:, None], features[touched], out=out[:, None])[:, 0]


@functools.lru_cache(maxsize=512)
def _overlaps(
    edges: tuple[float, ...], rows: int
) -> tuple[Int[np.ndarray, "count taps"], Float[np.ndarray, "count taps"]]:
    """Returns the rows that each stretch touches, and the share of the stretch that each makes up."""
    lows, highs = np.array(edges[:-1])[:, None], np.array(edges[1:])[:, None]
    touched = lows.astype(int) + np.arange(int((np.ceil(highs) - np.floor(lows)).max()))
    shares = np.maximum(np.minimum(highs, touched + 1) - np.maximum(lows, touched), 0) / (highs - lows)
    return np.minimum(touched, rows - 1), shares


def to_float32(features: Features) -> Features:
    if features.dtype == np.float16:
        # Looking each value up is three times as fast as NumPy's cast.
        codes, values = features.view(np.uint16).ravel(), np.empty(features.size, np.float32)
        for first in range(0, len(codes), _LOOKUPS):
            _EVERY_FLOAT16.take(codes[first : first + _LOOKUPS], mode="wrap", out=values[first : first + _LOOKUPS])
        return values.reshape(features.shape)
    return features.astype(np.promote_types(features.dtype, np.float32), copy=False)


def unit_rows(features: Features) -> Features:
    """Scales each row that is not zero to length 1."""
    return features * _inverse_lengths(features)[:, None]


def _inverse_lengths(features: Features) -> Float[np.ndarray, " rows"]:
    with np.errstate(over="ignore"):
        squares = np.vecdot(features, features, dtype=np.promote_types(features.dtype, np.float32))
    if np.isinf(squares).any():
        squares = np.vecdot(features, features, dtype=np.float64)
    return (1 / np.maximum(np.sqrt(squares), 1e-12)).astype(features.dtype)


def pad_to(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    # Several times as fast as `np.pad`, which showed in the loader's profile.
    padded = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
