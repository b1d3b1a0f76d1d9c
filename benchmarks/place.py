"""Where a network keeps what it knows of place: in its cells' vectors, or in the layers that read them.

    python -m benchmarks.place FOLDER ...

A folder holds a row's `seed-N` work directories. The first three figures are the audit's probes of the cells. The last
is R@1 at IoU 0.5 on still videos, whose rows are all the video's mean. A map model's cells are then all alike, so
whatever place it still prefers, no disentangling of them can remove. All are means over seeds, in distribution.
"""

import dataclasses
from pathlib import Path

import numpy as np
from absl import app, logging

from vmrjax._support.tables import Table, figure
from vmrjax.analysis.audits.baselines import hits_of
from vmrjax.analysis.audits.content import probe_content
from vmrjax.data.splitting import in_distribution
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.resampling import Features
from vmrjax.training.evaluation.evaluate import open_evaluation


def stilled(example: Example) -> Example:
    def read() -> Features:
        return np.tile(example.video.read().mean(axis=0, dtype=np.float32), (example.video.rows, 1))

    return dataclasses.replace(example, video=dataclasses.replace(example.video, read=read))


def measure(workdir: Path) -> list[float]:
    evaluation = open_evaluation(workdir, {})
    predictor, splits = evaluation.predictor(), evaluation.dataset.splits
    examples = splits[in_distribution(splits)].examples
    answers = predictor.predict(list(map(stilled, examples)))
    hits = hits_of([example.as_query() for example in examples], answers, evaluation.saved.run.settings.evaluation)
    probes = probe_content(predictor, examples) or (None, None, None)
    return [np.nan if value is None else value for value in (*probes, float(hits.mean()))]


def main(arguments: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    seeds = {folder: sorted(Path(folder).glob("seed-*")) for folder in arguments[1:]}
    if not seeds or not all(seeds.values()):
        raise app.UsageError("Name folders that each hold a row's seed-N work directories.", exitcode=2)
    rows = [
        [folder, str(len(runs)), *map(figure, np.mean(list(map(measure, runs)), axis=0))]
        for folder, runs in seeds.items()
    ]
    print(Table.of([["", "seeds", "middle", "length", "action", "still video"], *rows]).as_text())


if __name__ == "__main__":
    app.run(main)
