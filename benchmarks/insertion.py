"""Recall with other videos' footage in front of each test video, and with the same footage behind it.

    python -m benchmarks.insertion [--picture=FILE.png] [NAME=]FOLDER ...

A folder is a work directory, or holds a row's `seed-N` work directories, as `vmrjax sweep` leaves them. A longer video
costs recall wherever the footage is put, so only front minus behind shows a reliance on position.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags, logging
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax._support.tables import Table, figure, interval
from vmrjax.analysis.audits.baselines import hits_of
from vmrjax.analysis.documents.pictures import Picture
from vmrjax.analysis.figures.charts import colours_for, draw_sides
from vmrjax.cli.arguments import named_paths
from vmrjax.data.insertion import INSERTED_SPLITS, Footage
from vmrjax.inference.predictor import Predictor
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.uncertainty import Difference, compare
from vmrjax.models.inputs.examples import Example
from vmrjax.training.evaluation.evaluate import open_evaluation

SECONDS = (0.0, 5.0, 10.0, 15.0, 30.0)
AXIS = "R@1 at IoU 0.5, %"

# The first axis has the footage in front, then behind.
SideHits = Float[np.ndarray, "2 lengths queries"]


class Insertion(NamedTuple):
    """R@1 at IoU 0.5 for each length of footage, as a mean over seeds."""

    seeds: int
    queries: int
    seconds: Sequence[float]
    front: list[float]
    behind: list[float]
    front_minus_behind: list[Difference]

    @classmethod
    def of(cls, seeds: Sequence[SideHits], videos: Sequence[str], seconds: Sequence[float]) -> "Insertion":
        front, behind = np.stack(seeds, axis=2)
        # Both sides come from the same seeds, so only a seed's own gap can vary.
        gaps = [compare(gap, np.zeros_like(gap), videos) for gap in front - behind]
        means = (side.mean(axis=(1, 2)).tolist() for side in (front, behind))
        return cls(len(seeds), len(videos), seconds, *means, gaps)


def side_hits(
    predictor: Predictor, examples: Sequence[Example], conventions: Conventions, seconds: Sequence[float] = SECONDS
) -> SideHits:
    """Returns each query's hit with that much of the other examples' footage in front of its video, and behind it."""
    footage = Footage(example.video for example in examples)
    if len(footage) < 2:
        raise UserError("Footage from other videos needs at least two test videos.")

    def hits(shown: Sequence[Example]) -> Float[np.ndarray, " queries"]:
        return hits_of([example.as_query() for example in shown], predictor.predict(shown), conventions)

    untouched = hits(examples)
    return np.array(
        [
            [hits([footage.insert(one, length, at) for one in examples]) if length else untouched for length in seconds]
            for at in ("start", "end")
        ]
    )


def measure(folder: Path, seconds: Sequence[float] = SECONDS) -> Insertion:
    """Measures a run, or the seeds in a folder, on `test_iid` and `test_ood` together, or on `test`."""
    seeds, asked = [], set()
    for workdir in sorted(folder.glob("seed-*")) or [folder]:
        evaluation = open_evaluation(workdir, {})
        tests = (split for name, split in evaluation.dataset.tests.items() if name not in INSERTED_SPLITS)
        examples = [example for split in tests for example in split.examples]
        asked.add(tuple(example.as_query() for example in examples))
        if len(asked) > 1:
            raise UserError(
                f"{workdir}: it has other test queries than the seeds before it. Give it a folder of its own."
            )
        seeds.append(side_hits(evaluation.predictor(), examples, evaluation.saved.run.settings.evaluation, seconds))
    return Insertion.of(seeds, [example.video.name for example in examples], seconds)


def table(systems: Mapping[str, Insertion]) -> str:
    rows = [["", "seeds", "queries", "seconds", "in front", "behind", "front - behind", "95% interval"]]
    for name, found in systems.items():
        about = [name, str(found.seeds), f"{found.queries:,}"]
        for length, *recalls, gap in zip(
            found.seconds, found.front, found.behind, found.front_minus_behind, strict=True
        ):
            gaps = [figure(gap.value, signed=True), interval(gap.low, gap.high, signed=True)] if length else ["", ""]
            rows.append([*about, f"{length:g}", *map(figure, recalls), *gaps])
            about = [""] * len(about)
    return Table.of(rows).as_text()


def picture(systems: Mapping[str, Insertion], axis: str = AXIS) -> Picture:
    """Draws systems that were measured at the same lengths."""
    (seconds,) = {tuple(found.seconds) for found in systems.values()}
    recalls = {name: (found.front, found.behind) for name, found in systems.items()}
    caption = "Other footage in front of each video (solid) and behind it (dashed). A gap is a reliance on position."
    axes = ("seconds of another video's footage, added to each test video", axis)
    return Picture.of("shift", caption, draw_sides, seconds, recalls, colours_for(list(systems)), *axes)


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    if len(arguments) < 2:
        raise app.UsageError("Name at least one run, or folder of seeds.")
    folders = {name or folder: Path(folder) for name, folder in named_paths(arguments[1:])}
    try:
        systems = {name: measure(folder, sorted(given.seconds)) for name, folder in folders.items()}
    except UserError as error:
        sys.exit(str(error))
    print(table(systems))
    if given.picture:
        Path(given.picture).write_bytes(picture(systems, given.axis).png)


# Another benchmark may import this one, and have flags of the same names.
if __name__ == "__main__":
    flags.DEFINE_string("picture", None, "A file for the curves.")
    flags.DEFINE_string("axis", AXIS, "The label of its vertical axis.")
    flags.DEFINE_multi_float("seconds", SECONDS, "A length of footage. Can be repeated.", lower_bound=0)
    app.run(main)
