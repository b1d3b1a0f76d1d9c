"""Changes a config by dotted names, with values given as Python objects or as the text of a flag."""

import ast
import copy
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from vmrjax._support.errors import UserError, suggestion

_CHOSEN_BY_PRESET = ("model.backbone", "model.methods")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"model": {"width": 64}}` as `{"model.width": 64}`."""
    flat = {}
    for key, value in settings.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value})
    return flat


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A changed copy of the config."""
    config = copy.deepcopy(config)
    known = flatten(config.to_dict())
    for name, value in overrides.items():
        flag = f"--config.{name}"
        if name not in known:
            raise UserError(f"Unknown flag {flag}. {suggestion(flag, (f'--config.{other}' for other in known))}")
        if name in _CHOSEN_BY_PRESET:
            raise UserError(f"{flag} brings settings of its own, so choose it in --config=DATASET:MODEL.")
        path, _, key = name.rpartition(".")
        section = config[path] if path else config
        try:
            # An unset number has lost its type if the config was stored.
            kind = section.get_type(key)
            section[key] = _convert(value, float if kind is type(None) else kind, like=known[name])
        except ValueError as error:
            raise UserError(f"{flag}={value}: expected {error}.") from None
    return config


def _convert(value: Any, kind: type, like: Any) -> Any:
    if kind is tuple:
        element = type(like[0]) if like else float
        return tuple(_convert(item, element, None) for item in _as_items(value, element))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    text = str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is str and isinstance(value, str):
            return value
        if kind in (int, float):
            return kind(text)
    except (KeyError, ValueError):
        pass
    raise ValueError(_EXPECTED.get(kind, kind.__name__))


def _as_items(value: Any, element: type) -> list[Any]:
    """Takes `(1, 2)`, `[1, 2]` and `1,2`. Metric names hold commas, so bare text is split at spaces instead."""
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value)
        except (SyntaxError, ValueError):
            return value.split() if element is str else value.replace(",", " ").split()
    return list(value) if isinstance(value, list | tuple) else [value]
