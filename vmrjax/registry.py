"""Names: the config that `DATASET:MODEL` stands for, and the model that settings describe.

A built-in backbone or method is the file of that name in `models/` or `methods/`, with a class of that name in it. Such
a file is imported only when it is used, since most import JAX.
"""

import ast
import dataclasses
import importlib
import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ml_collections import ConfigDict

from vmrjax.config.overrides import override
from vmrjax.config.parts import EVERY_DATASET, REQUIRED, Part, fields_of, former_of, presets_of, settings_of
from vmrjax.config.presets import config_from_file, dataset_presets
from vmrjax.config.ranges import check_range
from vmrjax.config.settings import Settings
from vmrjax.models.shared.prior import Prior
from vmrjax.support.errors import UserError, check_known
from vmrjax.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from vmrjax.model import Model

Kind = Literal["backbone", "method"]
_FOLDERS: dict[Kind, str] = {"backbone": "models", "method": "methods"}
_REGISTERED: dict[Kind, dict[str, type[Part]]] = {kind: {} for kind in _FOLDERS}


def register(name: str, part: type[Part]) -> None:
    """Makes a backbone, a prior or a method of your own available to `--config=DATASET:MODEL`.

    Its fields with defaults become `--config.model.FIELD`, or `--config.NAME.FIELD` for a method.
    """
    from vmrjax.methods.shared.method import Method

    if not inspect.isclass(part) or not issubclass(part, Part):
        raise UserError(f"register('{name}', ...) takes a subclass of Backbone, Prior or Method, not {part!r}.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"Cannot register '{name}': a name is made of lower-case letters, digits and underscores.")
    if name in Settings().as_stored() or any(name in _built_in(kind) for kind in _FOLDERS):
        raise UserError(f"Cannot register '{name}': vmrjax uses that name itself.")
    _REGISTERED["method" if issubclass(part, Method) else "backbone"][name] = part


def summaries(kind: Kind) -> dict[str, str]:
    """Returns the first line of each class's docstring, by its name. It imports none of them."""
    docstrings = {}
    for name, path in _built_in(kind).items():
        classes = (node for node in ast.parse(path.read_text("utf-8")).body if isinstance(node, ast.ClassDef))
        docstrings[name] = next(ast.get_docstring(node) for node in classes if _is_named(node.name, name))
    for name, part in _REGISTERED[kind].items():
        # A dataclass without a docstring is given its signature as one.
        docstrings[name] = "" if (part.__doc__ or "").startswith(f"{part.__name__}(") else part.__doc__
    return {name: (docstring or "").strip().partition("\n")[0] for name, docstring in docstrings.items()}


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns the config that `--config=NAME` gives, with overrides such as `{"model.width": 64}`.

    `name` is `DATASET:MODEL`, or a Python file that defines `get_config()`, as `FILE.py` or `FILE.py:ARGUMENT`.
    """
    name = os.fspath(name)
    file, _, argument = name.partition(".py:")
    if name.endswith(".py") or argument:
        config = config_from_file(Path(f"{file}.py" if argument else name), argument)
    else:
        config = preset(name).as_config()
    return override(config, overrides or {})


def preset(name: str) -> Settings:
    """Returns the defaults of `DATASET:MODEL`. `docs/config.md` gives the order in which their sources apply."""
    dataset, colon, model = ("custom:robust" if name == "custom" else name).partition(":")
    if not colon or not model:
        raise UserError(
            f"--config={name}: expected DATASET:MODEL, such as charades_cd:tcn+dcm, or the path of a .py file."
        )
    backbone_name, *names = model.split("+")
    if len(set(names)) < len(names):
        raise UserError(f"--config={name}: a method is named twice.")
    backbone = _find("backbone", backbone_name, f"--config={name}: unknown")
    own_methods = getattr(backbone, "own_methods", ())
    every_name = (*(own_methods if isinstance(own_methods, tuple) else ()), *names)
    methods = {method: _find("method", method, f"--config={name}: unknown") for method in every_name}
    check_known(dataset, dataset_presets(), f"--config={name}: unknown dataset '{dataset}'")

    flat = Settings().flat() | {"data.dataset": dataset, "model.backbone": backbone_name, "model.methods": tuple(names)}
    for section, part in (*methods.items(), ("model", backbone)):
        flat |= {setting: fields_of(part)[field] for field, setting in settings_of(part, section).items()}

    def apply(part: type[Part], key: str) -> None:
        for setting, value in presets_of(part, key, flat).items():
            check_known(setting, flat, f"{part.__name__}.presets: there is no setting '{setting}'")
            flat[setting] = value

    flat |= dataset_presets()[dataset].usual
    for method in methods.values():
        apply(method, EVERY_DATASET)
        apply(method, dataset)
    apply(backbone, EVERY_DATASET)
    flat |= dataset_presets()[dataset].settings
    apply(backbone, dataset)
    return Settings.from_flat(flat)


def with_settled_parts(settings: Settings) -> Settings:
    own = dict(settings.of_parts)
    found = _find("backbone", settings.model.backbone).settled(settings.data, own)
    return dataclasses.replace(settings, of_parts=own | found)


def with_former_defaults(settings: Settings, stored: Settings) -> Settings:
    """Where a setting is at a default here, and at an earlier one in the stored run, takes it as that run has it.

    The command that started a run thus also resumes it.
    """
    former = {"data.hold_out": stored.data.hold_out, "data.shared_space": "yes", "data.exact": True} | _former(settings)
    own, theirs = settings.flat(), stored.flat()
    today = preset(f"{settings.data.dataset}:{settings.model.name}").flat()
    kept = [
        name for name, then in former.items() if own.get(name) in (today[name], then) and theirs.get(name, then) == then
    ]
    others = {name: value for name, value in own.items() if name not in kept}
    return Settings.from_flat(others | {name: theirs[name] for name in kept if name in theirs})


def completed(settings: Settings) -> Settings:
    """Returns a stored run's settings with those that were added since, at the values that keep to what it did."""
    return Settings.from_flat(_former(settings) | settings.flat())


def for_search(settings: Settings) -> Settings:
    return Settings.from_flat(settings.flat() | dict(_find("backbone", settings.model.backbone).for_search))


def build_model(settings: Settings, vocabulary: Vocabulary | None = None) -> "Model | Prior":
    """Checks the backbone's and the methods' settings, and joins them.

    Without a vocabulary, the model is good for that check, and for frozen word vectors.
    """
    name, part = settings.model.backbone, _find("backbone", settings.model.backbone)
    flat = completed(settings).flat()
    shared = _section(flat, "model") | model_values(settings)
    if issubclass(part, Prior):
        if settings.model.methods:
            raise UserError(f"{name}+{settings.model.methods[0]} does not fit: {name} has no network to change.")
        if settings.evaluation.decoding != "likeliest" and "decoding" not in fields_of(part):
            raise UserError(f"--config.evaluation.decoding: {name} keeps a ranked list, and scores no spans to weigh.")
        return _build("backbone", name, flat, shared)

    import jax

    from vmrjax.kernels.precision import choose_arithmetic
    from vmrjax.model import Model

    shared |= (
        vocabulary.model_fields if vocabulary else {"learned_rows": 0, "alphabet_rows": 0, "whole_sentences": False}
    )
    shared["shared_space"] = shared["whole_sentences"] and settings.data.shared_space == "yes"
    shared["from_key_frames"] = not settings.data.exact and bool(settings.data.videos or settings.data.features)
    shared |= choose_arithmetic(shared, jax.devices()[0])
    backbone = _build("backbone", name, flat, shared)
    backbone.check()
    methods = {
        method: _build("method", method, flat, shared | _section(flat, method))
        for method in (*backbone.own_methods, *settings.model.methods)
    }
    for method, built in methods.items():
        try:
            built.check(backbone)
        except UserError as error:
            raise UserError(f"{name}+{method} does not fit: {str(error).removesuffix('.')}.") from None
    if len(projecting := [method for method, built in methods.items() if built.replaces_projection]) > 1:
        advice = "".join(methods[method].without_projection for method in projecting)
        raise UserError(
            f"{' and '.join(projecting)} do not fit together: each replaces the projection of the cells.{advice}"
        )
    return Model(backbone, methods, shared["precision"], settings.evaluation.decoding)


def model_values(settings: Settings) -> dict[str, Any]:
    """Returns what fills the fields of the backbone and its methods, by name."""
    others = {"seed": settings.seed, "max_words": settings.data.max_words, "decoding": settings.evaluation.decoding}
    return others | _section(settings.flat(), "model")


def _former(settings: Settings) -> dict[str, Any]:
    backbone = _find("backbone", settings.model.backbone)
    found: dict[str, Any] = {}
    names = (*getattr(backbone, "own_methods", ()), *settings.model.methods)
    for part in (*(_find("method", name) for name in names), backbone):
        found |= former_of(part, settings.data.dataset)
    return found


def _build(kind: Kind, name: str, flat: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    part = _find(kind, name)
    for field, setting in settings_of(part, "model" if kind == "backbone" else name).items():
        check_range(part, field, setting, flat.get(setting))
    for field, default in fields_of(part).items():
        if field not in values and default is REQUIRED:
            raise UserError(f"The {kind} '{name}' has a field '{field}' that the config lacks. Give it a default.")
    return part(**{field: values[field] for field in fields_of(part) if field in values})


def _find(kind: Kind, name: str, fault: str = "") -> type[Part]:
    if name in _REGISTERED[kind]:
        return _REGISTERED[kind][name]
    advice = "If it is your own, pass the file that registers it as --plugin=FILE"
    check_known(name, [*_built_in(kind), *_REGISTERED[kind]], f"{fault or 'Unknown'} {kind} '{name}'. {advice}")
    module = importlib.import_module(f"vmrjax.{_FOLDERS[kind]}.{name}")
    classes = (value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, Part))
    return next(part for part in classes if _is_named(part.__name__, name))


def _built_in(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / _FOLDERS[kind]).glob("[a-z]*.py"))}


def _is_named(class_name: str, name: str) -> bool:
    return class_name.lower() == name.replace("_", "")


def _section(flat: Mapping[str, Any], section: str) -> dict[str, Any]:
    return {name.removeprefix(f"{section}."): value for name, value in flat.items() if name.startswith(f"{section}.")}
