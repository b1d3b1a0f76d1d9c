"""Encodes one frame for each stretch of a video in which little changes, and fills in the rows between.

`benchmarks/indexing.py` shows what this saves and costs, and tries other rules on validation.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

Picture = UInt8[np.ndarray, "side side 3"]
Sketches = Float[np.ndarray, "pictures numbers"]
Vector = Float[np.ndarray, " width"]

_CELLS, _LEVELS = 8, 4
# So many pictures are held at most, to choose the key frame from.
_MOST_PICTURES = 30


class Rule(NamedTuple):
    """Distances are between sketches. Two unrelated pictures are about 1 apart."""

    # A picture this far from the stretch's mean begins another.
    change: float = 0.6
    # So does one after this many rows, unless it is no further than `still`.
    rows: int = 3
    still: float = 0.03


class Stretch(NamedTuple):
    key_frame: Picture
    # Which of its pictures that is.
    key: int
    sketches: Sketches
    # How many rows each picture fills.
    rows: list[int]


def sketch_of(picture: Picture) -> Float[np.ndarray, " numbers"]:
    """Returns which colours a picture has, and where."""
    image = Image.fromarray(picture)
    layout = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX)).ravel() / 255
    levels = picture[::4, ::4].reshape(-1, 3) // (256 // _LEVELS) @ _LEVELS ** np.arange(3)
    shares = np.bincount(levels, minlength=_LEVELS**3) / len(levels)
    return np.concatenate([2 * layout / len(layout) ** 0.5, (shares / 2) ** 0.5])


def stretches(pictures: Iterable[tuple[Picture, int]], rule: Rule | None) -> Iterator[Stretch]:
    """Groups pictures, each of which comes with its number of rows. Without a rule, each is a key frame."""
    held: list[tuple[Picture, int, np.ndarray]] = []

    def finished() -> Stretch:
        frames, rows, each = zip(*held, strict=True)
        sketches = np.stack(each)
        key = int(np.linalg.norm(sketches - np.average(sketches, axis=0, weights=rows), axis=1).argmin())
        return Stretch(frames[key], key, sketches, list(rows))

    for picture, rows in pictures:
        sketch = sketch_of(picture) if rule else np.zeros(1)
        if held:
            distance = np.linalg.norm(sketch - np.mean([one[2] for one in held], axis=0))
            is_long = not rule or sum(one[1] for one in held) + rows > rule.rows
            if not rule or len(held) == _MOST_PICTURES or distance > (rule.still if is_long else rule.change):
                yield finished()
                held = []
        held.append((picture, rows, sketch))
    if held:
        yield finished()


def filled(encoded: Iterable[tuple[Stretch, Vector]]) -> Iterator[Float[np.ndarray, "rows width"]]:
    """Yields each stretch's rows. A row mixes the key frames before and after it, by how like each its picture is."""
    before = None
    for own, after in itertools.pairwise(itertools.chain(encoded, [None])):
        assert own is not None
        stretch, vector = own
        rows = np.tile(vector, (len(stretch.rows), 1))
        for other, side in ((before, slice(stretch.key)), (after, slice(stretch.key + 1, None))):
            if other:
                near, far = (
                    np.square(stretch.sketches[side] - one.sketches[one.key]).sum(axis=1, keepdims=True)
                    for one in (stretch, other[0])
                )
                rows[side] += near / np.maximum(near + far, 1e-12) * (other[1] - vector)
        yield np.repeat(rows, stretch.rows, axis=0)
        before = own
