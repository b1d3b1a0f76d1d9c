"""Encodes one frame for each stretch of a video in which no change lasts, and fills in the rows between.

`benchmarks/indexing.py` shows what this saves and costs, and tries other rules on validation.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy.ndimage import maximum_filter

from vmrjax.video.encoders.changes import Changes, Detail, changes_between, detail_of

Picture = UInt8[np.ndarray, "side side 3"]
Sketches = Float[np.ndarray, "pictures numbers"]
Vector = Float[np.ndarray, " width"]

_CELLS, _LEVELS = 8, 4
# So many pictures are held at most, to choose the key frame from.
_MOST_PICTURES = 30
# A key frame that repeats one of the last so many, as under a blinking cursor, is not encoded again.
REMEMBERED = 4
# Whatever the rate, a stretch in which the picture moves is no longer than this, or than one row.
_MOST_SECONDS = 6


class Rule(NamedTuple):
    # A lasting change begins a stretch. It is `ratio` times any change `near` it both a row earlier and a row later,
    # as on a slide beside a speaker, or any as `far` from it at either time, as when something enters a still scene.
    ratio: float = 4.0
    # Shares of the picture's side.
    near: float = 0.15
    far: float = 0.5
    # So does a cut: a sketch this far from the stretch's mean. Those of unrelated pictures are about 1 apart.
    cut: float = 0.6
    # So does any change at all, after this many rows.
    rows: int = 3

    def at(self, rate: float) -> "Rule":
        return self._replace(rows=min(self.rows, int(_MOST_SECONDS * rate)))


class Sampled(NamedTuple):
    decoded: UInt8[np.ndarray, "height width 3"]
    # As the encoder sees it.
    resized: Picture
    # How many rows it fills.
    rows: int


class Shown(NamedTuple):
    """A resized picture, with what the rule needs to know of it."""

    picture: Picture
    first_row: int
    rows: int
    sketch: Float[np.ndarray, " numbers"]
    detail: Detail
    # Its vector, if a library has that already.
    vector: Vector | None = None


class Stretch(NamedTuple):
    key_frame: Picture
    # Which of its pictures that is, and the row of the video at which it was first shown.
    key: int
    key_row: int
    sketches: Sketches
    # How many rows each picture fills.
    rows: list[int]
    # Whether it begins with a lasting change, across which no rows are mixed.
    is_apart: bool = False
    # Whether an earlier stretch had the same key frame.
    is_repeat: bool = False
    vector: Vector | None = None

    @property
    def needs_encoding(self) -> bool:
        return self.vector is None and not self.is_repeat


def sketch_of(picture: Picture) -> Float[np.ndarray, " numbers"]:
    """Returns which colours a picture has, and where."""
    image = Image.fromarray(picture)
    layout = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX)).ravel() / 255
    levels = picture[::4, ::4].reshape(-1, 3) // (256 // _LEVELS) @ _LEVELS ** np.arange(3)
    shares = np.bincount(levels, minlength=_LEVELS**3) / len(levels)
    return np.concatenate([2 * layout / len(layout) ** 0.5, (shares / 2) ** 0.5])


def described(pictures: Iterable[Sampled]) -> Iterator[Shown]:
    first_row, detail = 0, None
    for decoded, resized, rows in pictures:
        detail = detail_of(decoded, detail)
        yield Shown(resized, first_row, rows, sketch_of(resized), detail)
        first_row += rows


def each_alone(pictures: Iterable[Sampled]) -> Iterator[Stretch]:
    """Makes every picture a key frame."""
    first_row = 0
    for _, resized, rows in pictures:
        yield Stretch(resized, 0, first_row, np.zeros((1, 1)), [rows], is_apart=True)
        first_row += rows


def stretches(pictures: Iterable[Shown], rule: Rule) -> Iterator[Stretch]:
    recent: collections.deque[Shown] = collections.deque(maxlen=REMEMBERED)
    for held, is_apart in _groups(pictures, rule):
        key = next((at for at, one in enumerate(held) if one.vector is not None), most_typical(held))
        own = held[key]
        alike = (one for one in reversed(recent) if not changes_between(one.detail, own.detail).any())
        shown = next(alike, own) if own.vector is None else own
        if shown is own:
            recent.append(own)
        yield stretch_of(held, key, shown)._replace(is_apart=is_apart, is_repeat=shown is not own)


def stretch_of(held: Sequence[Shown], key: int, shown: Shown) -> Stretch:
    sketches, rows = np.stack([one.sketch for one in held]), [one.rows for one in held]
    return Stretch(shown.picture, key, shown.first_row, sketches, rows, vector=shown.vector)


def most_typical(held: Sequence[Shown]) -> int:
    sketches = np.stack([one.sketch for one in held])
    mean = np.average(sketches, axis=0, weights=[one.rows for one in held])
    return int(np.linalg.norm(sketches - mean, axis=1).argmin())


def _groups(pictures: Iterable[Shown], rule: Rule) -> Iterator[tuple[list[Shown], bool]]:
    """Yields the pictures of each stretch, and whether it begins with a lasting change."""
    held: list[Shown] = []
    is_apart = False
    for shown, is_lasting in _with_lasting_changes(pictures, rule):
        if held and (is_lasting or not _goes_on(held, shown, rule)):
            yield held, is_apart
            held, is_apart = [], is_lasting
        held.append(shown)
    if held:
        yield held, is_apart


def _goes_on(held: Sequence[Shown], shown: Shown, rule: Rule) -> bool:
    if sum(one.rows for one in held) + shown.rows <= rule.rows:
        return bool(np.linalg.norm(shown.sketch - np.mean([one.sketch for one in held], axis=0)) <= rule.cut)
    # Against the first picture, so that a slow change adds up.
    return len(held) < _MOST_PICTURES and not changes_between(held[0].detail, shown.detail).any()


def _with_lasting_changes(pictures: Iterable[Shown], rule: Rule) -> Iterator[tuple[Shown, bool]]:
    """Yields each picture, and whether it begins with a lasting change."""
    # The changes a row earlier, at this picture, and a row later. None is not known, as past the video's ends.
    before: Changes | None = None
    now: Changes | None = None
    for shown, following in itertools.pairwise(itertools.chain(pictures, [None])):
        assert shown is not None
        coming = changes_between(shown.detail, following.detail) if following else None
        at_rest = np.zeros_like(shown.detail.contrast) if shown.rows > 1 else None
        yield shown, now is not None and _lasts(before, now, coming if at_rest is None else at_rest, rule)
        before, now = now if at_rest is None else at_rest, coming


def _lasts(before: Changes | None, now: Changes, after: Changes | None, rule: Rule) -> bool:
    def stands_out(others: Changes, reach: float) -> bool:
        around = maximum_filter(others, [2 * round(reach * side) + 1 for side in now.shape])
        return bool((now > rule.ratio * around).any())

    known = [others for others in (before, after) if others is not None]
    if len(known) == 2 and stands_out(np.maximum(*known), rule.near):
        return True
    return any(stands_out(others, rule.far) for others in known)


def filled(encoded: Iterable[tuple[Stretch, Vector]]) -> Iterator[Float[np.ndarray, "rows width"]]:
    """Yields each stretch's rows. A row mixes the key frames before and after it, by how like each its picture is."""
    before = None
    for own, after in itertools.pairwise(itertools.chain(encoded, [None])):
        assert own is not None
        stretch, vector = own
        joined = None if after is None or after[0].is_apart else after
        rows = np.tile(vector, (len(stretch.rows), 1))
        for other, side in ((before, slice(stretch.key)), (joined, slice(stretch.key + 1, None))):
            if other:
                near, far = (
                    np.square(stretch.sketches[side] - one.sketches[one.key]).sum(axis=1, keepdims=True)
                    for one in (stretch, other[0])
                )
                rows[side] += near / np.maximum(near + far, 1e-12) * (other[1] - vector)
        yield np.repeat(rows, stretch.rows, axis=0)
        before = own if joined else None
