"""Gives a results table's figures as records, as a table of means, and as a table of paired tests."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from vmrjax._support.errors import first_few
from vmrjax._support.tables import Table, counts_note, figure, interval
from vmrjax.analysis.outcomes import count_videos, videos_of
from vmrjax.analysis.reports.results import ResultsTable, System, differing
from vmrjax.analysis.reports.runs import VAL
from vmrjax.metrics.uncertainty import Difference, Estimate, compare, estimate
from vmrjax.storage.results import conventions_notes, short_name

_STARS = ((0.01, "**"), (0.05, "*"))
_SMALLEST_P_SHOWN = 0.001


class Entry(NamedTuple):
    """One system's figure for one metric on one split."""

    system: System
    split: str
    metric: str
    seeds: int
    estimate: Estimate
    difference: Difference | None
    published: float

    @property
    def stars(self) -> str:
        if not (self.difference and self.difference.covers_seeds):
            return ""
        return next((stars for level, stars in _STARS if self.difference.p < level), "")


def entries_of(table: ResultsTable, splits: Sequence[str], metrics: Sequence[str]) -> list[Entry]:
    entries = []
    for split in splits:
        videos = videos_of(table.tests[split])
        for system in (system for system in table.systems if split in system.outcomes):
            for metric in (metric for metric in metrics if system.has(split, metric)):
                other = system.against if system.against and system.against.has(split, metric) else None
                values = system.values(split, metric)
                difference = compare(values, other.values(split, metric), videos) if other else None
                published = system.caption.published.get(split, {}).get(metric, math.nan)
                mean = estimate(values, videos)
                entries.append(Entry(system, split, metric, len(values), mean, difference, published))
    return entries


def record_of(table: ResultsTable, entry: Entry) -> dict[str, Any]:
    """Returns the entry as it stands in the JSON and CSV files."""
    system, queries = entry.system, table.tests[entry.split]
    tested = dict.fromkeys(("against", "difference", "difference_low", "difference_high", "p", "p_covers_seeds"))
    if entry.difference and system.against:
        tested = dict(zip(tested, (system.against.name, *entry.difference), strict=True))
    return {
        **{"table": table.title, "system": system.name, "split": entry.split, "metric": entry.metric},
        **{"seeds": entry.seeds, **entry.estimate._asdict(), **tested, "published": entry.published},
        **{"queries": len(queries), "videos": count_videos(queries)},
        **{name: table.about(entry.split).get(name, 0) for name in ("skipped", "dropped")},
        "unanswered": system.unanswered.get(entry.split, 0),
        **{"features": table.features if system.runs else "its own", "chosen_on": _chosen_on(system)},
        **table.conventions.named(),
    }


def means_table(table: ResultsTable, entries: Sequence[Entry]) -> Table:
    has_published = any(not math.isnan(entry.published) for entry in entries)

    def cells(entry: Entry) -> list[str]:
        mean, spread, low, high = entry.estimate
        shown = figure(mean) + (f" ± {figure(spread)}" if entry.seeds > 1 else "") + entry.stars
        published = [figure(entry.published)] if has_published else []
        return [shown, interval(low, high), *published]

    headings = ["95% interval"]
    notes = [f"Features: {table.features}.", _sizes(table, entries), *_provenance(table)]
    notes += [*_caveats(table, entries), *_how_to_read(entries), *table.notes]
    if has_published:
        headings.append("published")
        notes.append("The published figures are the authors' own, and were not measured here.")
    for system in table.systems:
        if count := sum(run.record.keeps_zero_shot for run in system.runs):
            notes.append(f"{count} run(s) of {system.name} answer by zero-shot similarity, which validation preferred.")
    notes += dict.fromkeys(run.caption.note for run in table.runs if run.caption.note)
    return _laid_out(table.title, entries, "seeds", headings, cells, notes)


def tests_table(table: ResultsTable, entries: Sequence[Entry]) -> Table | None:
    """Returns the paired tests, or None if no row has another to be compared with."""
    entries = [entry for entry in entries if entry.difference]
    if not entries:
        return None
    notes = [
        f"Features: {table.features}. Differences in points, paired by query. The intervals and the two-sided p allow "
        "for other videos and other seeds at once. They are not corrected for the number of comparisons."
    ]
    if any(entry.difference and not entry.difference.covers_seeds for entry in entries):
        notes.append("(v): one side has a single seed, so this allows for other videos but not for another training.")
    for system in dict.fromkeys(entry.system for entry in entries):
        if system.against and system.runs and system.against.runs:
            own, other = system.runs[0], system.against.runs[0]
            names = [name for name in differing(own.choices, other.choices) if name != "model.backbone"]
            if names and own.is_network and other.is_network:
                shown = "; ".join(f"{name} ({own.shown(name)} against {other.shown(name)})" for name in names)
                notes.append(f"{system.name} and {system.against.name} also differ in {shown}.")
    notes += [*_provenance(table), *_caveats(table, entries)]
    return _laid_out(f"{table.title}: paired tests", entries, "against", ["95% interval", "p"], _test_cells, notes)


def _test_cells(entry: Entry) -> list[str]:
    assert entry.difference
    value, low, high, p, covers_seeds = entry.difference
    shown = ""
    if not math.isnan(p):
        shown = f"<{_SMALLEST_P_SHOWN}" if p < _SMALLEST_P_SHOWN else f"{p:.3f}"
        if not covers_seeds:
            shown += " (v)"
    return [figure(value, signed=True) + entry.stars, interval(low, high, signed=True), shown]


def _laid_out(
    title: str,
    entries: Sequence[Entry],
    beside: Literal["seeds", "against"],
    headings: Sequence[str],
    cells: Callable[[Entry], list[str]],
    notes: Sequence[str],
) -> Table:
    """Returns a group of rows for each split, and of columns for each metric. With one metric, the splits go across.

    `beside` is the column after the model's name. `cells` gives an entry's figure, and then one cell for each heading.
    """
    is_across = len({entry.metric for entry in entries}) == 1
    columns = list(dict.fromkeys(entry.split if is_across else entry.metric for entry in entries))
    lines: dict[tuple[str, System], dict[str, Entry]] = {}
    for entry in entries:
        group, column = ("", entry.split) if is_across else (entry.split, entry.metric)
        lines.setdefault((group, entry.system), {})[column] = entry
    rows: list[list[str]] = []
    breaks, before = [], None
    for (group, system), found in lines.items():
        if rows and group != before:
            breaks.append(len(rows))
        seeds = next(iter(found.values())).seeds
        reference = system.against.name if system.against else ""
        row = ["" if group == before else group, system.name, str(seeds) if beside == "seeds" else reference]
        for column in columns:
            row += cells(found[column]) if column in found else [""] * (1 + len(headings))
        rows.append(row)
        before = group
    header = ["split", "model", beside, *(name for column in columns for name in (short_name(column), *headings))]
    text_columns = 2 if beside == "seeds" else 3
    if is_across:
        title += f", {short_name(entries[0].metric)}"
        return Table(title, header[1:], [row[1:] for row in rows], range(text_columns - 1), notes, (), headings)
    return Table(title, header, rows, range(text_columns), notes, breaks, headings)


def _sizes(table: ResultsTable, entries: Sequence[Entry]) -> str:
    sizes = []
    for split in dict.fromkeys(entry.split for entry in entries):
        queries, found = table.tests[split], table.about(split)
        size = f"{split} {len(queries):,} on {count_videos(queries):,} videos"
        if "insert_at" in found:
            size += f", {found['insert_seconds']:.4g} s of noise at the {found['insert_at']}"
        sizes.append(size)
    return f"Queries: {'; '.join(sizes)}."


def _provenance(table: ResultsTable) -> list[str]:
    """Returns notes on how the checkpoints were chosen, and on the conventions of scoring."""
    choices: dict[str, list[str]] = {}
    for system in table.systems:
        choices.setdefault(_chosen_on(system), []).append(system.name)
    files = choices.pop("unknown", [])
    choices.pop("nothing", None)
    notes = []
    if choices:
        chosen = [f"{split} ({first_few(names)})" if len(choices) > 1 else split for split, names in choices.items()]
        notes.append(f"Checkpoints are chosen on {' and '.join(chosen)}.")
    if files:
        notes.append(f"From files, with features and selection of their own: {first_few(files)}.")
    return notes + conventions_notes(table.conventions.named())


def _caveats(table: ResultsTable, entries: Sequence[Entry]) -> list[str]:
    """Returns notes on whatever keeps a figure from meaning what its row and its split suggest."""
    splits = list(dict.fromkeys(entry.split for entry in entries))
    systems = list(dict.fromkeys(entry.system for entry in entries))
    notes = []
    for kind, cause in (("skipped", "skipped for lack of features"), ("dropped", "dropped as empty")):
        counts = {split: table.about(split).get(kind) for split in splits}
        notes += counts_note(f"Queries that were {cause}, and count in no figure", counts)
    if few := [split for split in splits if count_videos(table.tests[split]) < 2]:
        notes.append(f"One video is too few for an interval or a test: {', '.join(few)}.")
    for system in systems:
        unanswered = {split: system.unanswered.get(split) for split in splits}
        notes += counts_note(f"Queries that {system.name} did not answer, and which count as misses", unanswered)
        results = system.runs[0].results if system.runs else {}
        seen = {split: results.get(split, {}).get("videos_trained_on") for split in splits}
        notes += counts_note(f"Test videos that {system.name} was trained on", seen)
    if VAL in splits:
        notes.append("Each checkpoint is the best of its run on val, so figures on val flatter every network a little.")
        if fitted := [system.name for system in table.systems if system.runs and VAL not in system.outcomes]:
            notes.append(f"Fitted to the videos of val too, and so not shown on it: {first_few(fitted)}.")
    networks = [system for system in systems if system.is_network]
    for setting, meaning in (("data.words", "word vectors"), ("data.window_seconds", "windows, in seconds")):
        if len({system.runs[0].choices[setting] for system in networks}) > 1:
            shown = "; ".join(f"{system.name} {system.runs[0].shown(setting)}" for system in networks)
            notes.append(f"The rows differ in their {meaning}: {shown}.")
    if blind := [one.name for one in networks if one.runs[0].is_blind_in_windows]:
        notes.append(f"Windows cripple a blind model, so train {first_few(blind)} again: it now goes without them.")
    return notes


def _how_to_read(entries: Sequence[Entry]) -> list[str]:
    notes = ["Intervals resample videos, and leave out the spread over seeds."]
    if all(entry.seeds == 1 for entry in entries):
        return [*notes, "Every row has one seed, so no spread and no significance is given."]
    notes.insert(0, "Mean ± standard deviation over seeds.")
    if any(entry.difference and entry.difference.covers_seeds for entry in entries):
        notes.append("* p < 0.05, ** p < 0.01, up or down, against the row that the paired tests name.")
    if single := list(dict.fromkeys(entry.system.name for entry in entries if entry.seeds == 1)):
        notes.append(f"With one seed, and so no spread or significance: {first_few(single)}.")
    return notes


def _chosen_on(system: System) -> str:
    return (system.runs[0].record.chosen_on or "nothing") if system.runs else "unknown"
