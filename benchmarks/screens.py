"""Generated slides, screens and fixed cameras, in which it is known what is on show in each second."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SECONDS = 24
_FRAME_RATE = 2
_WORDS = ["window", "kernel", "return", "budget", "signal", "thread", "import", "column", "launch", "sample"]
# The seconds at which the content changes. It lasts from two to seven.
_CHANGES = (4, 6, 9, 16, 18, 20)

# Takes a second, and returns the picture and a number for what it shows.
Scene = Callable[[float], tuple[Image.Image, int]]


def _page(
    size: tuple[int, int], letters: int, lines: list[int], ink: str = "black", paper: str = "white"
) -> Image.Image:
    """Each number is the seed of a line of words."""
    image, font = Image.new("RGB", size, paper), ImageFont.load_default(letters)
    for at, seed in enumerate(lines):
        words = " ".join(np.random.default_rng(seed).choice(_WORDS, 4))
        ImageDraw.Draw(image).text((size[0] // 20, 1.5 * letters * (at + 1)), words, ink, font)
    return image


def _shown(second: float) -> int:
    return sum(second >= change for change in _CHANGES)


def _yard(second: float, noise: float) -> Image.Image:
    ground = Image.fromarray(np.random.default_rng(0).integers(90, 190, (36, 64, 3), np.uint8)).resize((640, 360))
    grain = np.random.default_rng(round(100 * second)).normal(0, noise, (360, 640, 1))
    return Image.fromarray(np.clip(np.asarray(ground) + grain, 0, 255).astype(np.uint8))


def slides_with_a_speaker(second: float) -> tuple[Image.Image, int]:
    image = _page((1280, 720), 36, [10 * _shown(second) + line for line in range(3)])
    speaker = np.random.default_rng(round(100 * second)).integers(256, size=(6, 8, 3), dtype=np.uint8)
    image.paste(Image.fromarray(speaker).resize((320, 240)), (940, 460))
    return image, _shown(second)


def one_line_of_a_screen(second: float) -> tuple[Image.Image, int]:
    lines = [*range(5), 100 + _shown(second), *range(5, 10)]
    return _page((1920, 1080), 14, lines, "#d4d4d4", "#1e1e1e"), _shown(second)


def pages_of_a_document(second: float) -> tuple[Image.Image, int]:
    return _page((640, 900), 24, [30 * _shown(second) + line for line in range(23)]), _shown(second)


def a_small_passer_by(second: float) -> tuple[Image.Image, int]:
    """It covers a thousandth of the picture, and is there twice."""
    image, shown = _yard(second, 6), _shown(second)
    if shown in (1, 4):
        left = 200 + 12 * second
        ImageDraw.Draw(image).ellipse((left, 200, left + 12, 224), (60, 50, 40))
    return image, shown if shown in (1, 4) else 0


def sensor_noise(second: float) -> tuple[Image.Image, int]:
    return _yard(second, 12), 0


def a_blinking_cursor(second: float) -> tuple[Image.Image, int]:
    image = _page((1280, 720), 18, [0, 1, 2], "white", "black")
    if second % 1.4 < 0.7:
        ImageDraw.Draw(image).rectangle((64, 110, 74, 130), "white")
    return image, 0


SCENES: list[Scene] = [
    *(slides_with_a_speaker, one_line_of_a_screen, pages_of_a_document),
    *(a_small_passer_by, sensor_noise, a_blinking_cursor),
]


def write(scene: Scene, folder: Path) -> tuple[Path, list[int]]:
    """Returns the video, and what it shows in each second. It is compressed anew every 2.5 s, so that it flickers."""
    path, shown = folder / f"{scene.__name__}.mp4", []
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", _FRAME_RATE, options={"crf": "28", "preset": "veryfast", "g": "5"})
        stream.width, stream.height = scene(0)[0].size
        for index in range(SECONDS * _FRAME_RATE):
            image, content = scene(index / _FRAME_RATE)
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, _FRAME_RATE)
            container.mux(stream.encode(frame))
            shown.append(content)
        container.mux(stream.encode())
    return path, shown[::_FRAME_RATE]
