"""Makes tables and figures for any runs and prediction files."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, check_known
from vmrjax._support.tables import Table, as_csv
from vmrjax.analysis import seen_videos
from vmrjax.analysis.documents.latex import as_latex
from vmrjax.analysis.documents.page import Document, Section, as_json_values, output_folder
from vmrjax.analysis.labels import read_labels
from vmrjax.analysis.outcomes import headline_recalls, known_metrics
from vmrjax.analysis.reports import choosing
from vmrjax.analysis.reports.gallery import Gallery
from vmrjax.analysis.reports.results import (
    ResultsTable,
    add_predictions,
    add_unseen_splits,
    set_against,
    tables_of_runs,
)
from vmrjax.analysis.reports.runs import VAL, find_runs
from vmrjax.analysis.reports.tables import entries_of, means_table, record_of, tests_table
from vmrjax.metrics import highlights
from vmrjax.storage.results import short_name

Place = str | os.PathLike[str]

_FACTS, _MARKDOWN, _LATEX, _CSV = "report.json", "tables.md", "tables.tex", "tables.csv"

_log = logging.getLogger(__name__)


def report(
    workdirs: Place | Sequence[Place] = (),
    out: Place | None = None,
    *,
    predictions: Mapping[str, Place | Sequence[Place]] | None = None,
    annotations: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    against: str | None = None,
    metrics: Sequence[str] = (),
    splits: Sequence[str] = (),
    seen: Place | None = None,
    missing_are_misses: bool = False,
    figures: bool = True,
    examples: int = 1,
    query: str = "",
    choose: bool = False,
) -> Document:
    """Returns a table for each set of data among the runs in or below `workdirs`. `out` gets them in every format.

    `predictions` adds a row for each name. They need `annotations`, read with `overrides`, only if there are no runs.
    `splits` may name `val`. With `choose`, each model is shown only at the settings that did best on it.
    """
    files = {name: _paths(places) for name, places in (predictions or {}).items()}
    inputs = [path for paths in files.values() for path in paths]
    inputs += _paths([place for place in (annotations, seen) if place])
    if out is not None:
        output_folder(out := Path(out).expanduser(), _FACTS, (_MARKDOWN, _LATEX, _CSV), inputs)
    tables, left_out = _open_tables(
        _paths(workdirs), annotations, overrides or {}, bool(files), choose or VAL in splits
    )
    choices, compared = {}, []
    for table in tables if choose else ():
        if not table.runs:
            raise UserError("--choose compares the settings of runs. Name a sweep, or a folder of runs.")
        by = _metrics(table, metrics or table.runs[0].settings.train.select_by)
        choices[table], found = choosing.choose(table, by)
        compared += found
    if choose and not compared:
        _log.warning("--choose: no model was run at several settings, so there is nothing to choose")
    for name, paths in files.items():
        add_predictions(tables, name, paths, missing_are_misses)
    if against:
        set_against(tables, against)
    listed = seen_videos.read_seen(Path(seen).expanduser()) if seen else None
    for table in tables:
        ood = table.about("test_ood") if _splits(table, splits, choose) != [VAL] else {}
        # A subset, such as the videos that one has features for, may hold none of Charades' training videos.
        if ood.get("annotations") == seen_videos.CHARADES_CD_FILE and not ood["skipped"] and table.features != "none":
            table.notes += seen_videos.charades_cd_notes(listed)
        if listed is not None:
            add_unseen_splits(table, listed)
        table.notes += left_out
    for split in splits:
        check_known(split, [name for table in tables for name in table.tests], f"--splits: there is no '{split}'")

    sections, records = [], []
    for number, table in enumerate(tables, 1):
        shown = _metrics(table, metrics)
        wanted = _splits(table, splits, choose)
        if not (entries := entries_of(table, wanted, shown)):
            continue
        # While settings are being tuned, no picture shows a test split. Otherwise none shows validation.
        is_tuning = wanted == [VAL]
        if table.runs:
            table.tests = {
                split: own for split, own in table.tests.items() if split in wanted or not (is_tuning or split == VAL)
            }
        blocks: list[Any] = [means_table(table, entries), *filter(None, [tests_table(table, entries)])]
        blocks += [choices[table]] if table in choices and choices[table].rows else []
        if figures:
            # The pictures group queries in ways that highlights have no part in.
            drawn = next((name for name in shown if name not in highlights.METRICS), "mIoU")
            gallery = Gallery(table, drawn, prefix=f"table{number}_" if len(tables) > 1 else "")
            blocks += [*gallery.overview(), *gallery.single_queries(examples, query)]
        sections.append(Section(table.title, blocks))
        records += [as_json_values(record_of(table, entry)) for entry in entries]
    titles = {run.caption.sweep for table in tables for run in table.runs}
    facts = {"figures": records} | ({"choices": compared} if choose else {})
    document = Document((titles.pop() if len(titles) == 1 else "") or "Report", (), sections, facts)
    if out is not None:
        markdown = "\n".join(map(Table.as_markdown, document.tables))
        texts = {_MARKDOWN: markdown, _LATEX: as_latex(document.tables), _CSV: as_csv(records)}
        document.write(out, _FACTS, texts, inputs)
    return document


def _open_tables(
    places: Sequence[Path], annotations: Place | None, overrides: Mapping[str, Any], has_files: bool, with_val: bool
) -> tuple[list[ResultsTable], list[str]]:
    """Returns the tables of the runs, or an empty table for the annotations, and notes on runs that are left out."""
    if places and (annotations or overrides):
        raise UserError("Runs bring their own labels and conventions. Leave out --annotations and --config settings.")
    if not places:
        if not (annotations and has_files):
            raise UserError("Name a --workdir, or give both --predictions and --annotations.")
        labels = read_labels(Path(annotations).expanduser(), overrides)
        tests = {split: queries for split, queries in labels.splits.items() if split != "train"} or labels.splits
        train = labels.splits.get("train", ())
        table = ResultsTable(labels.name, "each system's own", labels.conventions, tests, [], train)
        table.has_durations = not labels.guessed_durations
        return [table], []
    runs, notes = find_runs(places)
    if not runs:
        raise UserError(" ".join([f"No finished run in {', '.join(map(str, places))}.", *notes]))
    return tables_of_runs(runs, with_val), notes


def _metrics(table: ResultsTable, asked: Sequence[str]) -> list[str]:
    known = known_metrics(table.conventions)
    graded = [
        name
        for name in highlights.METRICS
        if any(one.has(split, name) for one in table.systems for split in table.tests)
    ]
    known += graded
    # A table's heading, such as `R@1 0.5`, names a metric too.
    by_name = {name: metric for metric in reversed(known) for name in (metric, short_name(metric))}
    for name in asked:
        check_known(by_name.get(name, name), known, f"--metric={name}: {table.title} has no such metric")
        if name.startswith("dR") and not table.has_durations:
            raise UserError(f"--metric={name}: dR needs every video's duration. Add a duration column to the labels.")
    named = dict.fromkeys(by_name[name] for name in asked or table.caption.metrics if name in by_name)
    usual = [*headline_recalls(table.conventions), "MR-full-mAP" if "MR-full-mAP" in known else "mIoU", *graded[-2:]]
    return list(named) or usual


def _splits(table: ResultsTable, asked: Sequence[str], has_chosen: bool) -> list[str]:
    wanted = asked or [split for split in table.caption.splits if not (has_chosen and split == VAL)]
    shown = [split for split in table.tests if split.removesuffix(seen_videos.UNSEEN) in wanted]
    return shown if shown or asked else [split for split in table.tests if split != VAL or not table.runs]


def _paths(places: Place | Sequence[Place]) -> list[Path]:
    return [Path(place).expanduser() for place in ([places] if isinstance(places, str | os.PathLike) else places)]
