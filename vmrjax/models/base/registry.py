"""The model that a name such as `tcn+dcm` stands for.

A built-in backbone or method is the file of that name in `models/` or `methods/`, with a class of that name in it. Such
a file is imported only when it is used, since most import JAX.
"""

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vmrjax._support.errors import UserError, check_known
from vmrjax._support.ranges import check_range
from vmrjax.models.base.configurable import EVERY_DATASET, REQUIRED, Configurable, fields_of, presets_of, settings_of
from vmrjax.models.base.prior import Prior

if TYPE_CHECKING:
    from vmrjax.models.base.model import Model

Kind = Literal["backbone", "method"]
# By their sections of the config: each method under its name, and then the backbone under `model`.
Classes = dict[str, type[Configurable]]

# A stored run may name in this setting a class that takes its backbone's place. Migrations list them, by their paths.
VARIANT = "model.variant"
VARIANTS: dict[str, str] = {}

_FOLDERS: dict[Kind, str] = {"backbone": "models", "method": "methods"}
_REGISTERED: dict[Kind, Classes] = {kind: {} for kind in _FOLDERS}
# A method's settings could not be told from these parts of a config.
_RESERVED_NAMES = ("seed", "init_from", "data", "model", "train", "evaluation")
_OF_ANY_MODEL = {"precision": "float32", "decoding": "likeliest", "seconds_per_step": 1.0}


def create(name: str, **settings: Any) -> "Model":
    """Returns a backbone with any methods, such as `tcn+dcm`, as a Flax module with the papers' defaults.

    A setting is a field of the backbone or of a method, or `precision`, `decoding` or `seconds_per_step`. Where two
    have the same field, it is the backbone's, and a method's is given under its name, as in `dcm={"heads": 2}`.
    """
    classes = classes_of(name)
    if issubclass(classes["model"], Prior):
        raise UserError(f"{name} has no weights, so it is no Flax module. `vmrjax.train` fits it.")
    flat = defaults_of(classes)
    for part in classes.values():
        flat |= presets_of(part, EVERY_DATASET, flat)
    shared = _OF_ANY_MODEL | {"decoding": flat.get("evaluation.decoding", "likeliest")}
    for key, value in settings.items():
        if key in classes and isinstance(value, Mapping):
            flat |= {_setting_named(f"{key}.{field}", classes): one for field, one in value.items()}
        elif key in _OF_ANY_MODEL or (key in fields_of(classes["model"]) and f"model.{key}" not in flat):
            shared[key] = value
        else:
            flat[_setting_named(key, classes)] = value
    try:
        return build(name, flat, section_of(flat, "model") | shared)
    except UserError as error:
        raise UserError(re.sub(r"--config\.(model\.|data\.|evaluation\.)?", "", str(error))) from None


def register(name: str, part: type[Configurable]) -> None:
    """Makes a backbone, a prior or a method of your own available to `create` and `--config=DATASET:MODEL`.

    Its fields with defaults become `--config.model.FIELD`, or `--config.NAME.FIELD` for a method.
    """
    from vmrjax.methods.base.method import HOOKS, Method

    if not inspect.isclass(part) or not issubclass(part, Configurable):
        raise UserError(f"register('{name}', ...) takes a subclass of Backbone, Prior or Method, not {part!r}.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"Cannot register '{name}': a name is made of lower-case letters, digits and underscores.")
    if name in _RESERVED_NAMES or any(name in _built_in(kind) for kind in _FOLDERS):
        raise UserError(f"Cannot register '{name}': vmrjax uses that name itself.")
    if lacking := sorted(getattr(part, "__abstractmethods__", ())):
        raise UserError(f"Cannot register '{name}': {part.__name__} lacks {', '.join(lacking)}.")
    if issubclass(part, Method) and all(getattr(part, hook) is getattr(Method, hook) for hook in HOOKS):
        raise UserError(f"Cannot register '{name}': it would do nothing. Override one of {', '.join(HOOKS)}.")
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


def classes_of(name: str, source: str = "") -> Classes:
    """Returns the classes of `BACKBONE+METHOD+…`, with any methods that the backbone always has."""
    backbone_name, *names = name.split("+")
    if len(set(names)) < len(names):
        raise UserError(f"{source or name}: a method is named twice.")
    unknown = f"{source}: unknown" if source else "Unknown"
    backbone = _find("backbone", backbone_name, unknown)
    methods = (*getattr(backbone, "own_methods", ()), *names)
    return {method: _find("method", method, unknown) for method in methods} | {"model": backbone}


def defaults_of(classes: Classes) -> dict[str, Any]:
    """Returns the classes' own defaults, by their dotted names."""
    return {
        setting: fields_of(part)[field]
        for section, part in classes.items()
        for field, setting in settings_of(part, section).items()
    }


def build(name: str, flat: Mapping[str, Any], shared: Mapping[str, Any]) -> Any:
    """Returns the `Model` or `Prior`, once its settings in `flat` are checked. `shared` fills any class's fields."""
    classes = classes_of(name)
    backbone_name, backbone_class = name.partition("+")[0], classes.pop("model")
    if variant := flat.get(VARIANT):
        check_known(variant, VARIANTS, f"Unknown {VARIANT} '{variant}'")
        backbone_class = pkgutil.resolve_name(VARIANTS[variant])
    if issubclass(backbone_class, Prior):
        if classes:
            raise UserError(f"{name} does not fit: {backbone_name} has no network to change.")
        if shared["decoding"] != "likeliest" and "decoding" not in fields_of(backbone_class):
            raise UserError(f"--config.evaluation.decoding: {name} keeps a ranked list, and scores no spans to weigh.")
        return _instance(backbone_class, "model", flat, shared)

    import jax

    from vmrjax.models.base.model import Model
    from vmrjax.ops.precision import choose_arithmetic

    for field in _OF_ANY_MODEL:
        check_range(Model, field, f"model.{field}", shared.get(field))
    shared = {**shared, **choose_arithmetic(shared, jax.devices()[0])}
    backbone = _instance(backbone_class, "model", flat, shared)
    backbone.check()
    methods = {own: _instance(part, own, flat, shared | section_of(flat, own)) for own, part in classes.items()}
    for own, method in methods.items():
        try:
            method.check(backbone)
        except UserError as error:
            raise UserError(f"{backbone_name}+{own} does not fit: {str(error).removesuffix('.')}.") from None
    if len(projecting := [own for own, method in methods.items() if method.replaces_projection]) > 1:
        advice = "".join(methods[own].without_projection for own in projecting)
        raise UserError(
            f"{' and '.join(projecting)} do not fit together: each replaces the projection of the proposals.{advice}"
        )
    return Model(backbone, methods, **{field: shared[field] for field in _OF_ANY_MODEL if field in shared})


def section_of(flat: Mapping[str, Any], section: str) -> dict[str, Any]:
    return {name.removeprefix(f"{section}."): value for name, value in flat.items() if name.startswith(f"{section}.")}


def _setting_named(key: str, classes: Classes) -> str:
    known = defaults_of(classes)
    if found := [name for name in (key, f"model.{key}") if name in known]:
        return found[0]
    found = [name for name in known if name.endswith(f".{key}")]
    if len(found) > 1:
        raise UserError(
            f"'{key}' may be {' or '.join(found)}. Say which, as in {found[0].split('.')[0]}={{'{key}': …}}."
        )
    names = [name.partition(".")[2] if "." not in key else name for name in known]
    check_known(key, [*names, *_OF_ANY_MODEL], f"There is no setting '{key}'")
    return found[0]


def _instance(part: type[Configurable], section: str, flat: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    for field, setting in settings_of(part, section).items():
        check_range(part, field, setting, flat.get(setting))
    for field, default in fields_of(part).items():
        if field not in values and default is REQUIRED:
            raise UserError(f"{part.__name__} has a field '{field}' that the config lacks. Give it a default.")
    return part(**{field: values[field] for field in fields_of(part) if field in values})


def _find(kind: Kind, name: str, unknown: str) -> type[Configurable]:
    if name in _REGISTERED[kind]:
        return _REGISTERED[kind][name]
    advice = "If it is your own, pass the file that registers it as --plugin=FILE"
    check_known(name, [*_built_in(kind), *_REGISTERED[kind]], f"{unknown} {kind} '{name}'. {advice}")
    module = importlib.import_module(f"vmrjax.{_FOLDERS[kind]}.{name}")
    classes = (value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, Configurable))
    return next(part for part in classes if _is_named(part.__name__, name))


def _built_in(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parents[2] / _FOLDERS[kind]).glob("[a-z]*.py"))}


def _is_named(class_name: str, name: str) -> bool:
    return class_name.lower() == name.replace("_", "")
