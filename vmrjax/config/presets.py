"""The files in `configs/`, which are the datasets' presets and the sweeps, and a user's own Python files."""

import functools
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from vmrjax._support.errors import UserError, check_known
from vmrjax.config.settings import Settings


class DatasetPreset(NamedTuple):
    summary: str
    # What the field usually does on this dataset. A model's own presets come first.
    usual: Mapping[str, Any]
    # What holds for every model, unless its class has an entry for this very dataset.
    settings: Mapping[str, Any]


@functools.cache
def dataset_presets() -> dict[str, DatasetPreset]:
    found = {}
    for path in sorted((_preset_folder() / "datasets").glob("*.py")):
        names = runpy.run_path(str(path))
        found[path.stem] = DatasetPreset(names["__doc__"].splitlines()[0], names.get("USUAL", {}), names["SETTINGS"])
    return found


def dataset_settings(dataset: str) -> Settings:
    """Returns the settings of a dataset alone, for work that needs no model."""
    check_known(dataset, dataset_presets(), f"Unknown dataset '{dataset}'")
    return Settings.from_flat({"data.dataset": dataset, **dataset_presets()[dataset].settings})


def sweep_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_preset_folder() / "sweeps").glob("*.toml"))}


def run_user_file(path: Path, then: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """Runs a Python file that the user named, and `then` on what it defines. A fault is reported by its line."""
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    try:
        return then(runpy.run_path(str(path)))
    except UserError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error


def config_from_file(path: Path, argument: str) -> ConfigDict:
    def call(namespace: dict[str, Any]) -> Any:
        if "get_config" not in namespace:
            return None
        return namespace["get_config"](argument) if argument else namespace["get_config"]()

    config = run_user_file(path, call)
    if not isinstance(config, ConfigDict):
        raise UserError(
            f"{path}: a config file defines get_config(), which returns a config; "
            "start from vmrjax.load_config('DATASET:MODEL')."
        )
    return config.lock()


def _preset_folder() -> Path:
    """A checkout keeps the presets beside the package; a wheel carries them inside it."""
    package = Path(__file__).parents[1]
    return package / "_configs" if (package / "_configs").is_dir() else package.parent / "configs"
