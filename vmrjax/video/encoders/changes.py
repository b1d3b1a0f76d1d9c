"""Tells where one picture differs from another by more than noise, finely enough to see a word of a screen change."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageChops

# Brightness is compared in cells of this many pixels a side, and mean colour in blocks of this many cells a side.
_CELL, _BLOCK = 4, 4
# What a cell may differ by, in levels of 255: a little, a share of its contrast, since compression flickers at edges,
# and a multiple of the median cell's difference, which is the sensor's noise unless it is large.
_LEAST_LEVELS, _FLICKER, _NOISES, _MOST_NOISE = 4, 0.06, 3, 24
# Noise averages out over a block, so a faint change that is wide shows there.
_BLOCK_LEVELS = 6

Changes = Float[np.ndarray, "down across"]


class Detail(NamedTuple):
    brightness: Image.Image
    contrast: Float[np.ndarray, "down across"]
    colours: Float[np.ndarray, "blocks_down blocks_across 3"]


def detail_of(picture: UInt8[np.ndarray, "height width 3"], like: Detail | None = None) -> Detail:
    """The result has the size of `like`, since a video's pictures can change theirs."""
    image, side = Image.fromarray(picture), _CELL * _BLOCK
    down, across = like.colours.shape[:2] if like else (max(round(length / side), 1) for length in picture.shape[:2])
    brightness = image.convert("L").resize((side * across, side * down), Image.Resampling.BILINEAR)
    pixels = np.asarray(brightness)
    cells = np.stack([pixels[y::_CELL, x::_CELL] for y in range(_CELL) for x in range(_CELL)])
    colours = np.asarray(image.resize((across, down), Image.Resampling.BOX), np.float32)
    return Detail(brightness, np.ptp(cells, axis=0).astype(np.float32), colours)


def changes_between(one: Detail, other: Detail) -> Changes:
    """Returns by how many levels each cell differs more than noise and compression account for, or 0."""
    cells = np.asarray(ImageChops.difference(one.brightness, other.brightness).reduce(_CELL), np.float32)
    noise = min(_NOISES * float(np.median(cells)), _MOST_NOISE)
    fine = cells - _LEAST_LEVELS - noise - _FLICKER * np.maximum(one.contrast, other.contrast)
    wide = np.abs(one.colours - other.colours).max(axis=2) - _BLOCK_LEVELS
    return np.maximum(fine, wide.clip(0).repeat(_BLOCK, axis=0).repeat(_BLOCK, axis=1))
