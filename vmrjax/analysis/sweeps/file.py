"""Reads a sweep's TOML file, which `docs/how-to/make-a-table.md` describes."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmrjax._support.downloads import VECTOR_SETS
from vmrjax._support.errors import UserError, check_known, suggestion
from vmrjax._support.text_files import read_text, without_code_fences
from vmrjax.config.overrides import flatten
from vmrjax.config.presets import sweep_files
from vmrjax.config.settings import PLACES
from vmrjax.data.features.source import stream_paths
from vmrjax.data.published_encoders import ENCODERS
from vmrjax.data.text.vocabulary import AUTO, ENCODED, LEARNED

Overrides = dict[str, Any]

# The keys that each kind of table takes, with their types.
_SHOWN = {"metrics": list, "splits": list}
_TOP = {"title": str, "note": str, "dataset": str, "seeds": list, "models": list, **_SHOWN}
_TOP |= dict.fromkeys(("settings", "grid", "columns", "rows"), dict)
_COLUMN = {"title": str, "dataset": str, "settings": dict, **_SHOWN}
_ROW = {"model": str, "against": str, "settings": dict, "published": dict}
_DEFAULT_SEEDS = (0, 1, 2)
# These values of a setting are names, and not paths.
_NOT_PATHS = ("", AUTO, LEARNED, ENCODED, *VECTOR_SETS, *ENCODERS)
_KINDS: dict[type, str] = {str: "text in quotes", list: "a list in brackets", dict: "a table"}


@dataclasses.dataclass(frozen=True)
class Column:
    """One dataset with one set of features."""

    name: str
    title: str
    dataset: str
    settings: Overrides
    metrics: list[str]
    splits: list[str]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    model: str
    against: str
    settings: Overrides
    # Column → split → a figure for each of the column's metrics.
    published: dict[str, dict[str, list[float]]]


@dataclasses.dataclass(frozen=True)
class Sweep:
    place: Path
    title: str
    note: str
    seeds: list[int]
    settings: Overrides
    grid: dict[str, list[Any]]
    columns: list[Column]
    rows: list[Row]


def read_sweep(name: str | os.PathLike[str]) -> Sweep:
    """Reads a file, or the built-in sweep of that name."""
    path = sweep_files().get(os.fspath(name), Path(name).expanduser())
    if not path.exists() and not path.suffix:
        check_known(os.fspath(name), sweep_files(), f"{name}: no such sweep or file")
    text = read_text(path)
    # A note may hold fences of its own.
    text = without_code_fences(text) if text.lstrip().startswith("```") else text
    try:
        return _parse(path, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: this is not valid TOML: {error}. {_advice(text, error)}") from None
    except RecursionError:
        raise UserError(f"{path}: its brackets are nested too deeply, or are left open.") from None
    except ValueError as error:
        raise UserError(f"{path}: {str(error).removesuffix('.')}.") from None


def checked_seeds(seeds: list[Any], prefix: str) -> list[int]:
    if not seeds or any(type(seed) is not int or seed < 0 for seed in seeds) or len(set(seeds)) < len(seeds):
        raise UserError(f"{prefix}seeds = {seeds}: expected different whole numbers, such as [0, 1, 2].")
    return seeds


def _advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if re.search("[\xa0\u200b\u3000“”‘’]", line):
        return f"Retype its curly quotes or special spaces as plain ones: {line!a:.80}"
    if "\\" in line:
        return "A path with backslashes needs single quotes."
    return "Names with + or spaces need quotes."


def _parse(path: Path, top: dict[str, Any]) -> Sweep:
    _check_keys(top, _TOP, "the file")
    tables = top.get("columns") or {top.get("dataset", ""): {}}
    columns = [_column(path, name, table, top) for name, table in tables.items()]
    tables = {model: {} for model in _texts(top, "models")} | top.get("rows", {})
    rows = [_row(path, name, table, columns, list(tables)) for name, table in tables.items()]
    if not rows:
        raise ValueError('there is nothing to run. Add models = ["tcn", "tcn+dcm"], or a [rows.NAME] table')
    grid = _flat(top.get("grid", {}))
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"[grid] {name}: expected a list of values")
    seeds = checked_seeds(top.get("seeds", list(_DEFAULT_SEEDS)), f"{path}: ")
    settings = with_anchored_paths(path, _flat(top.get("settings", {})))
    return Sweep(path, top.get("title", path.stem), top.get("note", ""), seeds, settings, grid, columns, rows)


def _column(path: Path, name: str, table: Any, top: Mapping[str, Any]) -> Column:
    _check_keys(table, _COLUMN, f"[columns.{name}]")
    own = {key: top[key] for key in ("dataset", *_SHOWN) if key in top} | table
    if not own.get("dataset"):
        where = f"[columns.{name}]" if name else "the file"
        raise ValueError(f'{where} names no dataset. Add dataset = "charades_cd"')
    settings = with_anchored_paths(path, _flat(own.get("settings", {})))
    return Column(name, own.get("title", name), own["dataset"], settings, *(_texts(own, key) for key in _SHOWN))


def _row(path: Path, name: str, table: Any, columns: list[Column], names: list[str]) -> Row:
    where = f'[rows."{name}"]'
    _check_keys(table, _ROW, where)
    if (against := table.get("against", "")) and (against not in names or against == name):
        raise ValueError(f"{where}: against = '{against}' names no other row. {suggestion(against, {*names} - {name})}")
    metrics = {column.name: column.metrics for column in columns}
    for column, splits in table.get("published", {}).items():
        if column not in metrics or not isinstance(splits, dict):
            raise ValueError(f"{where}: expected published.COLUMN.SPLIT, with a column of {', '.join(metrics)}")
        for split, figures in splits.items():
            is_numbers = isinstance(figures, list) and all(type(figure) in (int, float) for figure in figures)
            if not is_numbers or len(figures) != len(metrics[column]):
                raise ValueError(
                    f"{where}: published.{column}.{split} needs a number, or nan, for each of the column's "
                    f"{len(metrics[column])} metrics"
                )
    settings = with_anchored_paths(path, _flat(table.get("settings", {})))
    return Row(name, table.get("model", name), against, settings, table.get("published", {}))


def _check_keys(table: Any, kinds: Mapping[str, type], where: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{where} has an unknown key '{key}'. {suggestion(key, kinds)}")
        if not isinstance(value, kinds[key]):
            raise ValueError(f"in {where}, {key} must be {_KINDS[kinds[key]]}")


def _texts(table: Mapping[str, Any], key: str) -> list[str]:
    if not all(isinstance(item, str) for item in table.get(key, [])):
        raise ValueError(f"{key} must list names in quotes")
    return table.get(key, [])


def _flat(table: Mapping[str, Any]) -> Overrides:
    settings = flatten(table)
    if "seed" in settings:
        raise ValueError("seed is no setting here. List them as seeds = [0, 1, 2]")
    return settings


def with_anchored_paths(path: Path, settings: Overrides) -> Overrides:
    """Returns the settings with their paths counted from the folder of the sweep's file."""

    def anchored(name: str, value: Any) -> Any:
        if name not in PLACES or not isinstance(value, str) or value in _NOT_PATHS:
            return value
        is_streams = name == "data.features" and not (path.parent / value).exists()
        parts = stream_paths(value) if is_streams else [Path(value).expanduser()]
        return ",".join(str(path.parent / part) for part in parts)

    return {name: anchored(name, value) for name, value in settings.items()}
