"""The backbones and methods by name, and the model that a config describes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from ml_collections import ConfigDict

from vmrjax.debias.dcm import Dcm
from vmrjax.debias.method import Method
from vmrjax.debias.model import Model
from vmrjax.errors import UserError, suggestion
from vmrjax.models.backbone import Backbone
from vmrjax.models.tcn import Tcn

Part = TypeVar("Part")

BACKBONES: dict[str, type[Backbone]] = {"tcn": Tcn}
METHODS: dict[str, type[Method]] = {"dcm": Dcm}


def build_model(config: ConfigDict, learned_rows: int = 0) -> Model:
    shared = {**config.model, "learned_rows": learned_rows}
    backbone = _build("backbone", config.model.backbone, BACKBONES, shared)
    backbone.check()
    methods = {
        name: _build("method", name, METHODS, {**shared, **config.get(name, {})}) for name in config.model.methods
    }
    for method in methods.values():
        method.check(backbone)
    return Model(backbone, methods)


def _build(kind: str, name: str, known: Mapping[str, type[Part]], settings: Mapping[str, Any]) -> Part:
    if name not in known:
        raise UserError(f"Unknown {kind} '{name}'. {suggestion(name, known)}")
    part: Any = known[name]
    return part(**{field.name: settings[field.name] for field in dataclasses.fields(part) if field.name in settings})
