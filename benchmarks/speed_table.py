"""What the speed benchmark prints."""

import statistics
from typing import Any

from benchmarks.cases import CASES
from vmrjax._support.tables import Table

OURS = "vmrjax"
# By contender.
Measures = dict[str, dict[str, Any]]

_HEADER = ["Work", "", "Seconds", "Range", "Speed-up", "Compile s", "Peak GB"]


def report_of(results: dict[str, Measures]) -> str:
    rows, notes, software = [_HEADER], [], set()
    for name, measures in results.items():
        ours = measures[OURS]
        work = ours.get("title") or (CASES[name].title if name in CASES else name)
        for contender, found in measures.items():
            if "failure" in found:
                notes.append(f"{work}: no figure for {contender}, since {found['failure']}")
                continue
            rows.append([f"{work}, {ours['queries']:,} queries" if contender == OURS else "", contender])
            rows[-1] += _figures(found, ours)
            if "software" in found:
                software.add(f"{found['software']} on {found['device']}, in {found['precision']}")
        if phases := ours.get("phases"):
            notes.append(f"{work}, in seconds: " + ", ".join(f"{phase} {value:.1f}" for phase, value in phases.items()))
        if kernels := ours.get("kernels"):
            lines = "".join(f"\n  {share:4.0%}  {kernel}" for kernel, share in kernels.items())
            notes.append(f"{work}: vmrjax's slowest kernels{lines}")
    return "\n".join([Table.of(rows, (0, 1)).as_text(), *notes, *sorted(software)])


def _figures(found: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    seconds = found["seconds"]
    speed_up = statistics.median(seconds) / statistics.median(ours["seconds"])
    return [
        f"{statistics.median(seconds):.3g}",
        f"{min(seconds):.3g} to {max(seconds):.3g}" if len(seconds) > 1 else "",
        "" if found is ours else f"{speed_up:.1f}×" if found["platform"] == ours["platform"] else "other device",
        f"{found['compile_seconds']:.0f}" if found["compile_seconds"] else "",
        f"{found['peak'] / 1e9:.2f}" if "peak" in found else "",
    ]
