"""Chooses among each model's settings by validation alone."""

import collections
import re
from collections.abc import Sequence

from vmrjax._support.errors import UserError
from vmrjax._support.tables import Table, figure
from vmrjax.analysis.reports.results import ResultsTable, System
from vmrjax.analysis.reports.runs import VAL
from vmrjax.storage.results import short_name

# A row's name is its model's, or its own in a sweep, and then the settings that tell it from others.
_SETTINGS = re.compile(r" [\w.]+=.*")


def choose(table: ResultsTable, metrics: Sequence[str]) -> tuple[Table, list[dict[str, object]]]:
    """Leaves in the table each model's row with the best mean of `metrics` on `val`. Returns what was compared."""
    groups = collections.defaultdict(list)
    for system in table.systems:
        groups[_SETTINGS.sub("", system.name) if system.runs else system.name].append(system)
    winners: dict[System, System] = {}
    rows: list[list[str]] = []
    breaks, records = [], []
    for name, systems in groups.items():
        if len(systems) == 1:
            winners[systems[0]] = systems[0]
            continue
        if lacking := [one.name for one in systems if not all(one.has(VAL, metric) for metric in metrics)]:
            raise UserError(f"--choose: {lacking[0]} was fitted to the videos of val too, so val cannot judge it.")
        means = {one: {metric: float(one.values(VAL, metric).mean()) for metric in metrics} for one in systems}
        best = max(systems, key=lambda one: sum(means[one].values()))
        breaks.append(len(rows))
        for one in systems:
            winners[one], settings = best, one.name.removeprefix(name).strip()
            rows.append(
                [name, settings, "chosen" * (one is best), str(len(one.runs)), *map(figure, means[one].values())]
            )
            records.append(
                {"table": table.title, "system": name, "settings": settings, "chosen": one is best} | means[one]
            )
        table.notes.append(f"{name} is the best of {len(systems)} on val: {best.name.removeprefix(name).strip()}.")
        best.name = name
    table.systems = list(dict.fromkeys(winners.values()))
    for system in table.systems:
        other = winners.get(system.against) if system.against else None
        system.against = None if other is system else other
    header = ["model", "settings", "", "seeds", *map(short_name, metrics)]
    note = "Means over seeds. The highest sum is chosen, and the test splits have no part in that."
    return Table(f"{table.title}: the choice on val", header, rows, range(3), [note], breaks[1:]), records
