"""Results as a plain-text table."""

from collections.abc import Mapping, Sequence
from typing import Any

Results = dict[str, dict[str, Any]]


def align(rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> str:
    """Text to the left and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index in text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def results_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each split. `metrics.json` has the rest: recall beyond rank 1 at every threshold, and all of dR."""
    first = next(iter(results.values()))
    top = [name for name in first if name.startswith("R@1,")]
    shown = [*top, *(name for name in first if name in ("R@5,IoU=0.5", "dR@1,IoU=0.5")), "mIoU"]
    rows = [["split", "n", *(name.replace(",IoU=", " ") for name in shown), "skipped", "annotations"]]
    for split, found in results.items():
        source = found["annotations"] + (
            f" + {found['insert_seconds']:g} s of noise" if "insert_seconds" in found else ""
        )
        rows.append(
            [split, f"{found['n']:,}", *(f"{found[name]:.2f}" for name in shown), f"{found['skipped']:,}", source]
        )
    notes = [
        "In percent. A hit is an IoU above the threshold; labels are clipped to the video.",
        "Skipped queries had no features.",
        f"Checkpoint: step {first['step']:,}, chosen on {first['chosen_on']}." if first["chosen_on"] else "",
    ]
    return f"{align(rows, text_columns=(0, len(rows[0]) - 1))}\n{notes[0]}\n{' '.join(notes[1:]).strip()}"
