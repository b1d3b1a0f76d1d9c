"""Runs frames through FFmpeg's filters: to deinterlace them, and to turn them upright."""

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
    for is_interlaced, run in itertools.groupby(timed, lambda both: _interlaced_form(both[1])):
        yield from (_through_bwdif if is_interlaced else iter)(run)


def _interlaced_form(frame: av.VideoFrame) -> tuple[int, int, str] | None:
    """A graph takes frames of one size and format."""
    if frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_INTERLACED:
        return frame.width, frame.height, frame.format.name
    return None


def _through_bwdif(timed: Iterator[Timed]) -> Iterator[Timed]:
    first = next(timed)
    graph = _graph(first[1], [("bwdif", "mode=send_frame")])
    # The filter holds a frame back until it has seen the next.
    seconds: collections.deque[float] = collections.deque()

    def ready() -> Iterator[Timed]:
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                frame = graph.vpull()
                yield seconds.popleft(), frame

    for second, frame in itertools.chain([first], timed):
        seconds.append(second)
        graph.vpush(frame)
        yield from ready()
    graph.vpush(None)
    yield from ready()


def upright(frame: av.VideoFrame, matrix: Float[np.ndarray, "2 2"]) -> av.VideoFrame:
    """`matrix` takes a stored point (x, y) to the shown one."""
    (a, b), (c, d) = matrix
    is_sideways = abs(b) > abs(a)
    across, down = (c, b) if is_sideways else (a, d)
    needed = {"transpose": is_sideways, "hflip": across < 0, "vflip": down < 0}
    if not any(needed.values()):
        return frame
    graph = _graph(frame, [(name, None) for name in needed if needed[name]])
    graph.vpush(frame)
    return graph.vpull()


def _graph(frame: av.VideoFrame, steps: Iterable[tuple[str, str | None]]) -> Graph:
    """Returns those filters in a row, each with its arguments, for frames like this one."""
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
        time_base="1/1",
    )
    graph.link_nodes(source, *(graph.add(*step) for step in steps), graph.add("buffersink")).configure()
    return graph
