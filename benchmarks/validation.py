"""Compares the rows of a sweep on validation, so that a design can be chosen without a look at the test splits.

    python -m benchmarks.validation FOLDER

A run counts with the mean of its later half of validations, which is steadier than its best one.
"""

import json
from pathlib import Path

import numpy as np
from absl import app

from vmrjax._support.printing import align

METRICS = ("R@1,IoU=0.5", "R@1,IoU=0.7", "mIoU")


def of_run(workdir: Path) -> np.ndarray:
    lines = [json.loads(line) for line in (workdir / "validation.jsonl").read_text().splitlines()]
    return np.mean([[line[name] for name in METRICS] for line in lines[len(lines) // 2 :]], axis=0)


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise app.UsageError("Name the folder of one sweep.")
    folder, rows = Path(arguments[1]), [["", "seeds", *METRICS]]
    for row in sorted({path.parent.parent for path in folder.glob("*/*/seed-*/metrics.json")}):
        runs = [path.parent for path in row.glob("seed-*/metrics.json") if path.with_name("validation.jsonl").exists()]
        if runs:
            found = np.array([of_run(run) for run in runs])
            cells = [f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(found.mean(0), found.std(0), strict=True)]
            rows.append([str(row.relative_to(folder)), str(len(runs)), *cells])
    print(align(rows))


if __name__ == "__main__":
    app.run(main)
