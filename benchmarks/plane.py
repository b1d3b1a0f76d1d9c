"""When does a cure help? Draws each one's gain over TCN, by the strength of the bias and of the signal.

    python -m benchmarks.plane --charades=DIR --charades_cd=DIR --words=GLOVE --workdir=DIR [--picture=FILE.png]

It runs the sweep `plane` at each point, on SIMULATED data that `bias_and_signal.py` describes, and skips finished runs.
"""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

import vmrjax
from benchmarks.bias_and_signal import write_dataset
from vmrjax._support.tables import Table, figure, interval
from vmrjax.analysis.documents.pictures import Picture

_RECALL = "R@1,IoU=0.5"
_BACKBONE = "tcn"
_SPLITS = {"test_ood": "moments anywhere", "test_iid": "moments as in training"}

# (bias, signal) → (system, split) → that figure's record in a report.
Plane = Mapping[tuple[float, float], Mapping[tuple[str, str], Mapping[str, Any]]]


def run_point(folder: Path, bias: float, signal: float) -> dict[tuple[str, str], Mapping[str, Any]]:
    given, data = flags.FLAGS, folder / "data"
    if not data.exists():
        shutil.rmtree(unfinished := folder / "unfinished", ignore_errors=True)
        write_dataset(Path(given.charades), Path(given.charades_cd), unfinished, bias, signal)
        unfinished.rename(data)
    swept = vmrjax.sweep(
        "plane",
        folder / "runs",
        {"data.words": given.words},
        annotations={"simulated": data},
        features={"simulated": data / "features"},
        seeds=[int(seed) for seed in given.seeds],
    )
    if swept.failed:
        raise SystemExit("\n".join(f"{run}: {cause}" for run, cause in swept.failed.items()))
    records = vmrjax.report(folder / "runs", metrics=[_RECALL], figures=False).facts["figures"]
    return {(record["system"], record["split"]): record for record in records}


def table(plane: Plane, split: str) -> str:
    def cell(record: Mapping[str, Any]) -> str:
        if not record["against"]:
            return figure(record["mean"])
        low, high = record["difference_low"], record["difference_high"]
        return f"{figure(record['difference'], signed=True)} ({interval(low, high, signed=True)})"

    names = [name for name, own in next(iter(plane.values())) if own == split]
    rows = [
        [*map("{:g}".format, point), *(cell(found[name, split]) for name in names)] for point, found in plane.items()
    ]
    return Table.of([[f"{split}: bias", "signal", *names], *rows]).as_text()


def draw(plane: Plane, biases: Sequence[float], signals: Sequence[float]) -> Figure:
    """Draws a row of maps for each split: TCN's recall, and then each cure's gain over it."""

    def values(name: str, split: str, field: str) -> np.ndarray:
        return np.array([[plane[bias, signal][name, split][field] for bias in biases] for signal in signals])

    first = next(iter(plane.values()))
    cures = list(dict.fromkeys(name for (name, _), record in first.items() if record["against"]))
    most = max(np.abs(values(name, split, "difference")).max() for name in cures for split in _SPLITS)
    drawing = Figure(figsize=(2 * (1 + len(cures)) + 0.4, 4.3))
    for row, (split, meaning) in zip(
        drawing.subplots(2, 1 + len(cures), sharex=True, sharey=True), _SPLITS.items(), strict=True
    ):
        for axes, name in zip(row, [_BACKBONE, *cures], strict=True):
            is_gain = name != _BACKBONE
            shown = values(name, split, "difference" if is_gain else "mean")
            colours, low, high = ("RdBu", -most, most) if is_gain else ("Greys", 0, 200)
            axes.imshow(shown, cmap=colours, vmin=low, vmax=high, origin="lower", aspect="auto")
            for (y, x), value in np.ndenumerate(shown):
                colour = "white" if is_gain and abs(value) > 0.6 * most else "black"
                axes.text(x, y, figure(value, signed=is_gain), ha="center", va="center", color=colour)
            axes.set_xticks(range(len(biases)), map("{:g}".format, biases))
            axes.set_yticks(range(len(signals)), map("{:g}".format, signals))
            axes.set_title(f"{name}, gain" if is_gain else f"{name}, R@1 at 0.5")
        row[0].set_ylabel(f"Tested on {meaning}\nsignal".replace("on ", "on\n"))
    drawing.supxlabel("bias: the share of training videos that a moment opens (simulated features)", size=9)
    return drawing


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    biases, signals = (sorted(map(float, values)) for values in (given.biases, given.signals))
    plane = {
        (bias, signal): run_point(Path(given.workdir).resolve() / f"bias={bias:g}_signal={signal:g}", bias, signal)
        for bias, signal in itertools.product(biases, signals)
    }
    print(*(table(plane, split) for split in _SPLITS), sep="\n\n")
    if given.picture:
        Path(given.picture).write_bytes(Picture.of("plane", "", draw, plane, biases, signals).png)


if __name__ == "__main__":
    flags.DEFINE_string("charades", None, "The folder of Charades' own annotations.", required=True)
    flags.DEFINE_string("charades_cd", None, "The folder of Charades-CD's.", required=True)
    flags.DEFINE_string("words", None, "A file of word vectors.", required=True)
    flags.DEFINE_string("workdir", None, "A folder for the data and the runs.", required=True)
    flags.DEFINE_list("biases", "0,0.5,1", "Shares of the training videos that a moment opens.")
    flags.DEFINE_list("signals", "0.5,1", "Factors on the actions' vectors. The other simulated figures have 1.")
    flags.DEFINE_list("seeds", "", "Other seeds than the sweep's.")
    flags.DEFINE_string("picture", None, "A file for the maps.")
    app.run(main)
