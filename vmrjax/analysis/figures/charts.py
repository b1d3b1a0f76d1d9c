"""Draws bars and curves for several systems, and heat maps of where moments lie in their videos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vmrjax.analysis.documents.pictures import Picture, label
from vmrjax.analysis.outcomes import histogram

Colours = Mapping[str, Any]
Curve = tuple[Sequence[float], Sequence[float]]
FrontAndBehind = tuple[Sequence[float], Sequence[float]]
RelativeSpans = Float[np.ndarray, "moments 2"]

_MOST_WIDTH, _HEIGHT = 9.5, 3.2
# The bars of one group fill this much of the distance between groups.
_GROUP_WIDTH = 0.85
_LEGEND_ROWS = 12
_SIDES: dict[str, dict[str, Any]] = {
    "in front": {"marker": "o", "markersize": 4},
    "behind": {"marker": "o", "markersize": 4, "markerfacecolor": "white", "linestyle": "--"},
}
_LOCATION_BINS = 16
_MOST_COLUMNS = 4
_HOW_TO_READ = "Early moments are at the bottom left, late ones at the top right, and short ones along the diagonal."


def colours_for(names: Sequence[str]) -> Colours:
    """Returns a colour for each system, which it then keeps from one picture to the next."""
    shades = matplotlib.colormaps["tab20"]
    # The ten strong colours first, then their pale twins.
    return {name: shades((2 * index + index // 10) % 20) for index, name in enumerate(names)}


def draw_bars(
    groups: Sequence[str], heights: Mapping[str, Sequence[float]], colours: Colours, xlabel: str, ylabel: str
) -> Figure:
    """Draws a bar for each system in each group. NaN draws none."""
    figure = Figure(figsize=(min(_MOST_WIDTH, 4 + 0.3 * len(groups) * (len(heights) + 1)), _HEIGHT))
    axes, bars = figure.add_subplot(), {}
    width = _GROUP_WIDTH / len(heights)
    for index, (name, values) in enumerate(heights.items()):
        centres = np.arange(len(groups)) + (index + 0.5) * width - _GROUP_WIDTH / 2
        bars[name] = axes.bar(centres, values, width, color=colours[name])
    axes.set_xticks(range(len(groups)), groups)
    return _finish(figure, axes, bars, xlabel, ylabel)


def draw_curves(curves: Mapping[str, Sequence[Curve]], colours: Colours, xlabel: str, ylabel: str) -> Figure:
    """Draws each system's mean over its seeds, and each seed faintly. The mean ends with the shortest seed."""
    figure = Figure(figsize=(7, _HEIGHT))
    axes, lines = figure.add_subplot(), {}

    def draw(curve: Curve, **style: Any) -> Line2D:
        # A single point makes no line.
        return axes.plot(*curve, marker="." if len(curve[0]) < 2 else "", **style)[0]

    for name, seeds in curves.items():
        for seed in seeds if len(seeds) > 1 else ():
            draw(seed, color=colours[name], linewidth=0.6, alpha=0.25, zorder=1)
        end = min(xs[-1] for xs, _ in seeds)
        shared = sorted({x for xs, _ in seeds for x in xs if x <= end})
        mean = np.mean([np.interp(shared, xs, ys) for xs, ys in seeds], axis=0)
        lines[name] = draw((shared, mean), color=colours[name], linewidth=1.6)
    return _finish(figure, axes, lines, xlabel, ylabel)


def draw_sides(
    seconds: Sequence[float], recalls: Mapping[str, FrontAndBehind], colours: Colours, xlabel: str, ylabel: str
) -> Figure:
    """Draws recall with an insertion in front, solid, and behind, dashed. The gap between the two is shaded."""
    figure = Figure(figsize=(7, _HEIGHT))
    axes, lines = figure.add_subplot(), {}
    for name, (front, behind) in recalls.items():
        (lines[name],) = axes.plot(seconds, front, color=colours[name], **_SIDES["in front"])
        axes.plot(seconds, behind, color=colours[name], **_SIDES["behind"])
        axes.fill_between(seconds, front, behind, color=colours[name], alpha=0.12, linewidth=0)
    axes.set_xticks(seconds, [f"{length:.3g}" for length in seconds])
    axes.set_ylim(bottom=0)
    keys = [Line2D([], [], color="0.3", **style) for style in _SIDES.values()]
    figure.legend(keys, list(_SIDES), loc="outside right lower", handlelength=3.5)
    return _finish(figure, axes, lines, xlabel, ylabel)


def _finish(figure: Figure, axes: Axes, shown: Mapping[str, Any], xlabel: str, ylabel: str) -> Figure:
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    # A name that begins with an underscore would be left out.
    names = [f" {label(name, 28)}" for name in shown]
    figure.legend(list(shown.values()), names, loc="outside right upper", ncols=math.ceil(len(shown) / _LEGEND_ROWS))
    return figure


def location_picture(name: str, subject: str, groups: Mapping[str, RelativeSpans]) -> Picture:
    return Picture.of(name, f"{subject} {_HOW_TO_READ}", draw_locations, groups)


def draw_locations(groups: Mapping[str, RelativeSpans]) -> Figure:
    rows = math.ceil(len(groups) / _MOST_COLUMNS)
    columns = math.ceil(len(groups) / rows)
    figure = Figure(figsize=(2.35 * columns + 1.2, 2.5 * rows + 0.2))
    shares = {name: 100 * histogram(places, _LOCATION_BINS) for name, places in groups.items()}
    # Most moments crowd into a few cells, which on a linear scale would hide all the rest.
    norm = PowerNorm(0.5, 0, max(share.max() for share in shares.values()))
    for index, (name, share) in enumerate(shares.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        share = np.where(np.triu(np.ones_like(share, bool)), share, np.nan)
        image = axes.imshow(share, origin="lower", extent=(0, 100, 0, 100), norm=norm, cmap="viridis")
        axes.set(title=f"{label(name, 22)} ({len(groups[name]):,})", xticks=(0, 50, 100), yticks=(0, 50, 100))
        axes.set_xlabel("end, % of the video" if index >= len(groups) - columns else "")
        axes.set_ylabel("start" if index % columns == 0 else "")
    figure.colorbar(image, ax=figure.axes, label="% of moments", shrink=0.8, aspect=15 * rows)
    return figure
