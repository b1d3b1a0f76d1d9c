"""Groups runs and prediction files into results tables: systems that answered the same queries, with their outcomes."""

import collections
import dataclasses
import json
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, check_known
from vmrjax._support.progress import track
from vmrjax.analysis.outcomes import PerQuery, best_spans, per_query_metrics, prediction_files, predictions_by_split
from vmrjax.analysis.reports.runs import VAL, Caption, Run
from vmrjax.analysis.scoring.predictions import read_predictions
from vmrjax.analysis.seen_videos import UNSEEN, unseen_part
from vmrjax.data.annotations.odd_times import check_answer_times
from vmrjax.data.features.source import stream_paths
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.highlights import highlights_by_query
from vmrjax.metrics.protocols import Spans
from vmrjax.metrics.uncertainty import Values
from vmrjax.ops.queries import Query

_SHOWN_DIFFERENCES = 4

_log = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class System:
    """One row of a table: the seeds of a model, or the files of another system."""

    name: str
    runs: Sequence[Run] = ()
    against: "System | None" = None
    # For each split, each seed's outcomes, and the first seed's best answers.
    outcomes: dict[str, list[PerQuery]] = dataclasses.field(default_factory=dict)
    answers: dict[str, Float[np.ndarray, "queries 2"]] = dataclasses.field(default_factory=dict)
    # For each split, the most queries that a seed left without an answer.
    unanswered: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def caption(self) -> Caption:
        return self.runs[0].caption if self.runs else Caption()

    @property
    def is_network(self) -> bool:
        return bool(self.runs and self.runs[0].is_network)

    def add(
        self,
        split: str,
        queries: Sequence[Query],
        answers: Spans,
        conventions: Conventions,
        saliency: Sequence[Sequence[float]] = (),
    ) -> None:
        found = per_query_metrics(queries, answers, conventions)
        if len(saliency) == len(queries) and all(query.highlights for query in queries):
            found |= highlights_by_query(queries, saliency)
        self.outcomes.setdefault(split, []).append(found)
        self.answers.setdefault(split, best_spans(answers))
        self.unanswered[split] = max(self.unanswered.get(split, 0), sum(not moments for moments in answers))

    def has(self, split: str, metric: str) -> bool:
        return split in self.outcomes and all(metric in seed for seed in self.outcomes[split])

    def values(self, split: str, metric: str) -> Values:
        return np.stack([seed[metric] for seed in self.outcomes[split]])


@dataclasses.dataclass(eq=False)
class ResultsTable:
    """The systems that answered the same test queries."""

    title: str
    features: str
    conventions: Conventions
    tests: dict[str, list[Query]]
    systems: list[System]
    train: Sequence[Query] = ()
    notes: list[str] = dataclasses.field(default_factory=list)
    # If not, videos are taken to end with their last label, which would make dR too low.
    has_durations: bool = True

    @property
    def runs(self) -> list[Run]:
        return [run for system in self.systems for run in system.runs]

    @property
    def caption(self) -> Caption:
        return self.runs[0].caption if self.runs else Caption()

    def about(self, split: str) -> Mapping[str, Any]:
        """Returns what the runs' `metrics.json` says of a split, such as the queries that were left out of it."""
        return self.runs[0].results.get(split, {}) if self.runs else {}


def tables_of_runs(runs: Sequence[Run], with_val: bool = False) -> list[ResultsTable]:
    """Groups runs into tables. Runs on different data never share a table, nor different settings a row."""
    ordered = sorted(
        runs, key=lambda run: (run.caption.sweep, tuple(run.caption.order), run.is_network, run.settings.model.name)
    )
    groups = _grouped(ordered, lambda run: (run.caption.sweep, run.caption.column, run.data_key))
    tables = [_table(group, with_val or VAL in group[0].caption.splits) for group in groups]
    for same in _grouped(tables, lambda table: table.title):
        for number, table in enumerate(same if len(same) > 1 else (), 1):
            table.title += f" ({number})"
            table.notes.append("Its labels, features or conventions differ from those of the tables of the same name.")
    return tables


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Returns the settings that both have and that differ. A method's name is no setting."""
    return [name for name in first if name in second and first[name] != second[name] and name != "model.methods"]


def add_predictions(
    tables: Sequence[ResultsTable], name: str, places: Sequence[Path], missing_are_misses: bool
) -> None:
    """Adds a row to every table that has a split which the files answer. Files for one split are its seeds."""
    systems = {table: System(name) for table in tables}
    for path in (path for place in places for path in prediction_files(place)):
        predictions = read_predictions(path)
        faults = []
        for table, system in systems.items():
            try:
                answered = predictions_by_split(path, predictions, table.tests, missing_are_misses)
            except UserError as error:
                faults.append(error)
                continue
            for split, found in answered.items():
                answers, saliency = [one.moments for one in found], [one.saliency or () for one in found]
                check_answer_times(path, table.tests[split], answers)
                system.add(split, table.tests[split], answers, table.conventions, saliency if any(saliency) else ())
        if len(faults) == len(tables):
            raise faults[0]
    for table, system in systems.items():
        if not system.outcomes:
            continue
        if any(other.name == name for other in table.systems):
            raise UserError(f"--predictions: {table.title} has a row '{name}' already. Write --predictions=NAME=FILE.")
        others = [other for other in table.systems if other.outcomes.keys() & system.outcomes]
        system.against = next((other for other in others if other.is_network), others[0] if others else None)
        table.systems.append(system)


def set_against(tables: Sequence[ResultsTable], name: str) -> None:
    """Makes the row of that name the one that every other row of its table is tested against."""
    names = [system.name for table in tables for system in table.systems]
    check_known(name, names, f"--against={name}: no row has this name")
    for table in tables:
        for reference in (system for system in table.systems if system.name == name):
            for system in table.systems:
                system.against = None if system is reference else reference


def add_unseen_splits(table: ResultsTable, seen: frozenset[str]) -> None:
    """Adds a split of the unseen videos for each split that has both kinds of video."""
    for split in [split for split in table.tests if split not in INSERTED_SPLITS]:
        part = unseen_part(table.tests[split], seen)
        videos = part.seen_videos + part.unseen_videos
        table.notes.append(f"{part.seen_videos:,} of the {videos:,} videos of {split} are listed as seen.")
        if not part.is_new_split:
            continue
        table.tests[split + UNSEEN] = [table.tests[split][row] for row in part.rows]
        for system in (system for system in table.systems if split in system.outcomes):
            system.answers[split + UNSEEN] = system.answers[split][part.rows]
            system.outcomes[split + UNSEEN] = [
                {metric: values[part.rows] for metric, values in seed.items()} for seed in system.outcomes[split]
            ]


def _table(runs: Sequence[Run], with_val: bool) -> ResultsTable:
    first = runs[0]
    stored = next((run for run in runs if run.workdir.labels_file("train").exists()), first)
    conventions = first.settings.evaluation
    tests = stored.labels(with_val)
    train = tests.pop("train")
    rows = _grouped(runs, lambda run: (run.caption.name, json.dumps(run.choices, sort_keys=True)))
    systems = [System(seeds[0].caption.name or seeds[0].settings.model.name, _each_seed_once(seeds)) for seeds in rows]
    for system in systems:
        system.against = _reference_of(system, systems)
    for same in _grouped(systems, lambda system: system.name):
        _tell_apart(same)
    seeds = [(system, run) for system in systems for run in system.runs]
    for system, run in track(seeds, "Reading", "runs"):
        for split, queries in tests.items():
            if answered := run.answers(split, queries):
                system.add(split, queries, answered[0], conventions, answered[1])
    title = first.caption.column or first.settings.data.dataset
    return ResultsTable(title, _features(first), conventions, tests, systems, train)


def _each_seed_once(runs: Sequence[Run]) -> list[Run]:
    kept: dict[int, Run] = {}
    for run in runs:
        if (first := kept.setdefault(run.settings.seed, run)) is not run:
            _log.warning("%s repeats %s, seed and all, and is left out", run.workdir.path, first.workdir.path)
    return [kept[seed] for seed in sorted(kept)]


def _reference_of(system: System, systems: Sequence[System]) -> System | None:
    """Returns the row that the sweep names, or else the method's backbone. Of several, it has the nearest settings."""
    run = system.runs[0]
    model = run.settings.model
    if named := system.caption.against:
        others = [other for other in systems if other.caption.name == named]
    else:
        others = [other for other in systems if other.runs[0].settings.model.name == model.backbone != model.name]
    return min(others, key=lambda other: len(differing(run.choices, other.runs[0].choices)), default=None)


def _tell_apart(systems: Sequence[System]) -> None:
    settings = [system.runs[0].choices for system in systems]
    names = list(dict.fromkeys(name for other in settings for name in differing(settings[0], other)))
    shown = [" ".join(f"{name}={one.runs[0].shown(name)}" for name in names[:_SHOWN_DIFFERENCES]) for one in systems]
    for number, (system, text) in enumerate(zip(systems, shown, strict=True), 1):
        numbered = f"({number})" if shown.count(text) > 1 else ""
        system.name = " ".join(filter(None, [system.name, text, numbered]))


def _features(run: Run) -> str:
    data, record = run.settings.data, run.record
    if data.dataset == "toy":
        return "generated"
    if not record.feature_width:
        return "none"
    names = ", ".join(path.name for path in stream_paths(data.features)) if data.features else Path(data.videos).name
    origin = f", by {record.origin}" if record.origin else ""
    return f"{names} (width {record.feature_width}{origin})"


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
