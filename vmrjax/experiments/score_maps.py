"""Draws what map models think of every candidate moment, for one query."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from vmrjax.data.examples import Example
from vmrjax.errors import file_errors


def save_score_maps(path: Path, example: Example, maps: Mapping[str, Float[np.ndarray, "clips clips"]]) -> None:
    """Each map is indexed by first and last clip, and is NaN where there is no candidate."""
    figure = Figure(figsize=(4.4 * len(maps) + 1, 4.8), layout="constrained")
    duration, highest = example.video.duration, max(np.nanmax(scores) for scores in maps.values())
    for axes, (name, scores) in zip(figure.subplots(1, len(maps), squeeze=False)[0], maps.items(), strict=True):
        clip = duration / len(scores)
        # Cell (i, j) starts at clip i and ends after clip j; each square is centred on those two times.
        extent = (clip / 2, duration + clip / 2, -clip / 2, duration - clip / 2)
        image = axes.imshow(scores, origin="lower", extent=extent, vmin=0, vmax=highest, cmap="viridis")
        first, last = np.unravel_index(np.nanargmax(scores), scores.shape)
        starts, ends = zip(*example.spans, strict=True)
        axes.plot(ends, starts, "o", markersize=13, markerfacecolor="none", mec="red", mew=2, label="true moment")
        axes.plot((last + 1) * clip, first * clip, "kx", markersize=8, mew=2, label="answer")
        axes.set(title=name, xlabel="end (seconds)", ylabel="start (seconds)")
        axes.legend(loc="upper left", frameon=False)
    figure.colorbar(image, ax=figure.axes, label="score")
    figure.suptitle(f"“{example.sentence}”", parse_math=False)
    with file_errors(path, "save the picture"):
        figure.savefig(path, dpi=110)
