"""Reads and writes still pictures."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from vmrjax._support.errors import UserError, damage_errors, file_errors

# Some of Pillow's other formats start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_MOST_PIXELS = 80_000_000


def read_picture(path: Path) -> UInt8[np.ndarray, "height width 3"]:
    with file_errors(path, "read the picture"), path.open("rb") as file:
        return decode_picture(file, path)


def decode_picture(file: BinaryIO, path: Path) -> UInt8[np.ndarray, "height width 3"]:
    """Returns the picture upright, and on white where it is transparent. `path` only names it in errors."""
    fault = f"{path}: this is not a whole picture in one of {', '.join(_FORMATS)}"
    with (
        damage_errors(path, lambda _: f"{fault}. Save it as JPEG or PNG."),
        Image.open(file, formats=_FORMATS) as stored,
    ):
        if stored.width * stored.height > _MOST_PIXELS:
            raise UserError(f"{path}: the picture is over the limit of {_MOST_PIXELS:,} pixels. Make it smaller.")
        upright = ImageOps.exif_transpose(stored)
        if upright.mode.startswith("I;16"):
            # Pillow would clip such values, not scale them.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        white = Image.new("RGBA", upright.size, "white")
        return np.asarray(Image.alpha_composite(white, upright.convert("RGBA")).convert("RGB"))


def as_jpeg(picture: UInt8[np.ndarray, "height width 3"], within: tuple[int, int]) -> bytes:
    image = Image.fromarray(picture)
    image.thumbnail(within)
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
