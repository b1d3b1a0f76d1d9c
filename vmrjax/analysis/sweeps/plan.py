"""Turns a sweep's file into the settings of each of its cells, all checked before anything trains."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError, check_known
from vmrjax.analysis.outcomes import known_metrics
from vmrjax.analysis.reports.runs import Caption
from vmrjax.analysis.sweeps.file import Column, Overrides, Row, Sweep, with_anchored_paths
from vmrjax.config.loading import build_model, preset
from vmrjax.config.settings import Settings
from vmrjax.data.features.source import stream_paths
from vmrjax.training.setup import check_one_kind_of_text, lacks_features

_NAME_LENGTH = 100
_TEXT = ("data.words", "data.text_features")


@dataclasses.dataclass(frozen=True)
class Cell:
    """One row in one column. Its runs differ only in their seed."""

    # It is relative to the sweep's work directory.
    folder: Path
    settings: Settings
    caption: Caption


class Plan(NamedTuple):
    cells: list[Cell]
    # The columns that cannot be run, each with the reason.
    skipped: dict[str, str]


class _Variant(NamedTuple):
    """A row at one point of the grid."""

    row: Row
    point: Overrides

    @property
    def name(self) -> str:
        return " ".join([self.row.name, *(f"{name}={value}" for name, value in self.point.items())])


def make_plan(
    sweep: Sweep,
    overrides: Mapping[str, Any],
    places: Mapping[str, Mapping[str, Any]],
    columns: Sequence[str] = (),
    rows: Sequence[str] = (),
) -> Plan:
    """Returns the cells to run. `places` gives paths, such as `data.features`, by column or by dataset."""
    if "seed" in overrides:
        raise UserError("--config.seed: a sweep takes --seeds=0,1,2 instead.")
    for flag, names, parts in (("--columns", columns, sweep.columns), ("--rows", rows, sweep.rows)):
        for name in names:
            check_known(name, [part.name for part in parts], f"{flag}: the sweep has no '{name}'")
    known = [name for column in sweep.columns for name in (column.name, column.dataset)]
    for setting, given in places.items():
        for name in given:
            check_known(name, known, f"--{setting.removeprefix('data.')}: the sweep has no '{name}'")
    plan = Plan([], {})
    for order, column in enumerate(sweep.columns):
        keys = (column.dataset, column.name)
        own = {**overrides, **{name: given[key] for name, given in places.items() for key in keys if key in given}}
        flagged = set(own)
        if any(key in places.get("data.text_features", ()) for key in keys):
            # These become the column's own, so a row may still choose words. Shared words are for the other columns.
            text = {"data.text_features": own.pop("data.text_features")}
            column = dataclasses.replace(column, settings=column.settings | text)
            own.pop("data.words", None)
        # Columns that are left out are checked too.
        cells = [cell for row, cell in _cells(sweep, column, order, own) if not rows or row in rows]
        if columns and column.name not in columns:
            continue
        if reason := _reason_to_skip(column, cells, flagged):
            plan.skipped[column.name] = reason
        else:
            plan.cells.extend(cells)
    for folder, count in sorted(collections.Counter(str(cell.folder).casefold() for cell in plan.cells).items()):
        if count > 1:
            raise UserError(f"{sweep.place}: two rows or columns would share the folder {folder}. Rename one.")
    return plan


def _cells(sweep: Sweep, column: Column, order: int, overrides: Overrides) -> Iterator[tuple[str, Cell]]:
    """Yields each cell with its row's name. A shared setting goes to the models that have it, and one must."""
    presets = {}
    for row in sweep.rows:
        with _faults_of(sweep, row):
            presets[row.name] = preset(f"{column.dataset}:{row.model}")
    has = {name: settings.flat().keys() for name, settings in presets.items()}
    known = set().union(*has.values())
    for name in (*sweep.settings, *column.settings, *sweep.grid, *overrides):
        flag = f"--config.{name}" if name in overrides else f"{sweep.place}: {name}"
        check_known(name, known, f"{flag}: no model of the sweep has this setting")

    variants = []
    for row in sweep.rows:
        grid = {name: values for name, values in sweep.grid.items() if name in has[row.name]}
        variants += [_Variant(row, dict(zip(grid, point, strict=True))) for point in itertools.product(*grid.values())]
    for position, variant in enumerate(variants):
        row = variant.row
        *first, last = (
            {name: value for name, value in level.items() if name in has[row.name]}
            for level in (sweep.settings, column.settings, overrides)
        )
        with _faults_of(sweep, row):
            point = with_anchored_paths(sweep.place, variant.point)
            settings = presets[row.name].overridden(_merged(*first, row.settings, point, last))
            build_model(settings)
            check_one_kind_of_text(settings)
            for metric in column.metrics:
                check_known(metric, known_metrics(settings.evaluation), f"'{metric}' is not among the metrics")
        published = {
            split: {
                name: figure for name, figure in zip(column.metrics, figures, strict=True) if not math.isnan(figure)
            }
            for split, figures in row.published.get(column.name, {}).items()
        }
        caption = Caption(
            sweep=sweep.title,
            note=sweep.note,
            column=column.title,
            name=variant.name,
            order=(order, position),
            against=_against(variant, variants),
            metrics=column.metrics,
            splits=column.splits,
            published=published,
        )
        folder = Path(_folder_name(column.name), _folder_name(variant.name))
        yield row.name, Cell(folder, settings, caption)


def _merged(*levels: Overrides) -> Overrides:
    """Returns the settings of all levels, of which the later win. Words and text features are one choice."""
    merged: Overrides = {}
    for level in levels:
        if any(level.get(name) for name in _TEXT):
            merged = {name: value for name, value in merged.items() if name not in _TEXT}
        merged |= level
    return merged


def _against(variant: _Variant, variants: Sequence[_Variant]) -> str:
    """Returns the name of the row that this one is tested against, at the same point of the grid."""
    agreeing = (
        other.name
        for other in variants
        if other.row.name == variant.row.against
        and all(variant.point.get(name, value) == value for name, value in other.point.items())
    )
    return next(agreeing, "")


def _reason_to_skip(column: Column, cells: Sequence[Cell], flagged: Collection[str]) -> str:
    """Returns why the column cannot be run, or the empty string if it can."""
    for cell in cells:
        data = cell.settings.data
        if lacks_features(cell.settings):
            return f"no features were given (--features={column.name}=PATH)"
        # A path from the command line that does not exist is a mistake, which preparing the data will report.
        streams = stream_paths(data.features) if data.features and "data.features" not in flagged else []
        if not all(path.exists() for path in streams):
            return f"its features are not at {data.features} (--features={column.name}=PATH)"
        if data.text_features and "data.text_features" not in flagged and not Path(data.text_features).exists():
            return f"its text features are not at {data.text_features} (--text_features={column.name}=PATH)"
    return ""


@contextlib.contextmanager
def _faults_of(sweep: Sweep, row: Row) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{sweep.place}, row '{row.name}': {error}") from None


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w+=.-]+", "_", name)[-_NAME_LENGTH:].strip("._") or "unnamed"
