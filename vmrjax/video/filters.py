"""Runs frames through FFmpeg's filters: to deinterlace them, and to turn them upright.

A graph keeps its frames' memory until the garbage collector comes, so one serves all the frames of a video.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.filter import Graph
from jaxtyping import Float

Timed = tuple[float, av.VideoFrame]

# The deinterlacer needs this many lines and columns.
_SMALLEST_INTERLACED = 8


def deinterlaced(timed: Iterator[Timed]) -> Iterator[Timed]:
    """Gives a whole picture for each frame that is marked as interlaced, and the others as they are."""
    for form, run in itertools.groupby(timed, lambda both: _form(both[1])):
        for second, frame in run:
            if frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_INTERLACED:
                yield from _through_bwdif(form, itertools.chain([(second, frame)], run))  # noqa: B031
            else:
                yield second, frame


def _through_bwdif(form: str, timed: Iterator[Timed]) -> Iterator[Timed]:
    graph = _graph(form, [("bwdif", "mode=send_frame:deint=interlaced")])
    # The filter holds a frame back until it has seen the next.
    seconds: collections.deque[float] = collections.deque()

    def ready() -> Iterator[Timed]:
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                frame = graph.vpull()
                yield seconds.popleft(), frame

    for second, frame in timed:
        seconds.append(second)
        graph.vpush(frame)
        yield from ready()
    graph.vpush(None)
    yield from ready()


class Upright:
    def __init__(self, matrix: Float[np.ndarray, "2 2"]) -> None:
        """`matrix` takes a stored point (x, y) to the shown one."""
        (a, b), (c, d) = matrix
        is_sideways = abs(b) > abs(a)
        across, down = (c, b) if is_sideways else (a, d)
        needed = {"transpose": is_sideways, "hflip": across < 0, "vflip": down < 0}
        self._steps = [(name, None) for name in needed if needed[name]]
        self._graphs: dict[str, Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if not self._steps:
            return frame
        if (form := _form(frame)) not in self._graphs:
            self._graphs[form] = _graph(form, self._steps)
        self._graphs[form].vpush(frame)
        return self._graphs[form].vpull()


def _form(frame: av.VideoFrame) -> str:
    """Returns what the frames of one graph must share, as the arguments of its source."""
    size, colours = f"{frame.width}x{frame.height}", f"colorspace={frame.colorspace}:range={frame.color_range}"
    return f"video_size={size}:pix_fmt={frame.format.name}:{colours}:time_base=1"


def _graph(form: str, steps: Iterable[tuple[str, str | None]]) -> Graph:
    """Returns those filters in a row, each with its arguments."""
    graph = Graph()
    graph.link_nodes(*(graph.add(*step) for step in [("buffer", form), *steps, ("buffersink", None)])).configure()
    return graph
