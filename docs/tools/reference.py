"""Writes the reference pages for the commands, the settings and the Python API from the code. `make docs` runs it."""

import ast
import dataclasses
import functools
import importlib
import inspect
import itertools
import re
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vmrjax
from vmrjax.cli.main import COMMANDS
from vmrjax.config.settings import SECTIONS, Settings
from vmrjax.models.base import registry
from vmrjax.models.base.configurable import Configurable, fields_of, settings_of

FOLDER = Path(__file__).parents[1] / "reference"
_GENERATED = "<!-- `make docs` writes this page from the code. Edit the code. -->"
# The classes that users get from a call, and never name.
_RETURNED = {"models": ["vmrjax.models.base.model:Model"], "": ["vmrjax.training.job:Job"]}
# The public methods of each class that has any. The others serve the package itself.
_METHODS = {
    "Backbone": "encode_videos encode_queries match loss decode check positions span_logits",
    "Document": "tables pictures",
    "EncodedVideo": "date status",
    "Grid": "indices mask spans pack unpack",
    "Job": "initial_state batches step",
    "Library": "narrowed folders",
    "Method": "check draw sample project pair intervene loss terms",
    "Model": "loss predict in_its_precision",
    "Retriever": "search search_library find_all encode_video encode_picture open_library module variables "
    "encode_words score_map",
    "Swept": "hours",
}


def pages() -> dict[Path, str]:
    writers = {"commands": _commands, "settings": _settings, "api": _api}
    return {FOLDER / f"{name}.md": "\n\n".join([*write(), _GENERATED]) + "\n" for name, write in writers.items()}


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "A mistake in the input exits with status 2 and a message on standard error. With `--json`, standard output is "
        "JSON alone. `--plugin=FILE` registers [your own models](../tutorials/your-own-method.md) wherever one is used."
    )
    for name in COMMANDS:
        flags = importlib.import_module(f"vmrjax.cli.{name}").FLAGS
        yield f"## {name}"
        yield f"```text\n{flags.help(without=['plugin'])}\n```"


def _settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Pass one as `--config.NAME=VALUE`. Datasets and models change these defaults: "
        "`vmrjax list --config=DATASET:MODEL` shows the result."
    )
    yield _list(Settings, {"seed": "seed", "init_from": "init_from"})
    for section, owner in SECTIONS.items():
        yield f"## {section}"
        yield _list(owner, {field: f"{section}.{field}" for field in fields_of(owner)})
    models = {name: (registry.classes_of(name)["model"], "model") for name in registry.summaries("backbone")}
    models |= {name: (registry.classes_of(f"tcn+{name}")[name], name) for name in registry.summaries("method")}
    # A setting stands once, with the class that declares it.
    for owner in dict.fromkeys(base for part, _ in models.values() for base in part.__mro__[::-1] if _is_ours(base)):
        users = {name: section for name, (part, section) in models.items() if issubclass(part, owner)}
        name = next((name for name, (part, _) in models.items() if part is owner), None)
        section = users[name] if name else "model" if "model" in users.values() else "METHOD"
        declared = settings_of(owner, section).items() if dataclasses.is_dataclass(owner) else ()
        if own := {field: setting for field, setting in declared if field in _comments(owner) and field != "width"}:
            yield f"## {name or ', '.join(users)}"
            yield _list(owner, own)


def _list(owner: type, settings: dict[str, str]) -> str:
    lines = []
    for field, setting in settings.items():
        meaning = next(filter(None, (_comments(base).get(field) for base in owner.__mro__ if _is_ours(base))), None)
        if meaning is None:
            raise ValueError(f"{owner.__name__}.{field} needs a comment that says what it means.")
        default = fields_of(owner)[field]
        literal = typing.get_type_hints(owner)[field]
        choices = typing.get_args(literal) if typing.get_origin(literal) is typing.Literal else ()
        others = ", ".join(f"`{choice}`" for choice in choices if choice not in ("", default))
        lines.append(f"- `{setting}{_as_flag(default)}`{others and f' (or {others})'}: {meaning}")
    return "\n".join(lines)


def _as_flag(default: Any) -> str:
    if default in (None, "", ()):
        return ""
    if isinstance(default, tuple):
        return f"={default!r}" if isinstance(default[0], str) else f"={','.join(map(str, default))}"
    return f"={str(default).lower() if isinstance(default, bool) else default}"


def _is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("vmrjax")


@functools.cache
def _source(owner: type) -> tuple[ast.ClassDef, list[str]]:
    text = inspect.getsource(sys.modules[owner.__module__])
    classes = (node for node in ast.parse(text).body if isinstance(node, ast.ClassDef))
    return next(node for node in classes if node.name == owner.__name__), text.splitlines()


@functools.cache
def _comments(owner: type) -> dict[str, str]:
    """Returns each field's comment, which stands beside it or above it, or ""."""
    (definition, lines), found = _source(owner), {}
    for node in definition.body:
        if isinstance(node, ast.AnnAssign):
            above = itertools.takewhile(lambda line: line.strip().startswith("#"), lines[node.lineno - 2 :: -1])
            beside = lines[node.lineno - 1].partition("  # ")[2]
            found[ast.unparse(node.target)] = beside or " ".join(line.strip()[2:] for line in reversed([*above]))
    return found


def _api() -> Iterator[str]:
    yield "# Python API"
    yield "Only these names are public. Brackets give an array's shape. Messages go to the `vmrjax` logger."
    for short in ("", "models", "layers", "losses", "metrics", "extend"):
        module = getattr(vmrjax, short) if short else vmrjax
        yield f"## {module.__name__}"
        if short:
            yield _prose(module.__doc__)
        members = {name: getattr(module, name) for name in module.__all__}
        for path in _RETURNED.get(short, ()):
            place, _, name = path.partition(":")
            members[name] = getattr(importlib.import_module(place), name)
        described = {name: one for name, one in members.items() if _is_ours(one) and _docstring(one)}
        for name, member in described.items():
            yield f"### {name}"
            yield from (
                _class(member) if inspect.isclass(member) else [f"`{_signature(member)}`", _prose(member.__doc__)]
            )
        if rest := [name for name, one in members.items() if name not in described and not inspect.ismodule(one)]:
            yield "Also: " + ", ".join(f"`{name}`" for name in rest) + "."
    yield from _for_editors()


def _for_editors() -> Iterator[str]:
    """The rest of `vmrjax.video` serves the package itself."""
    yield "## vmrjax.video"
    for name in ("write_moments", "write_clips", "write_subtitles"):
        function = getattr(importlib.import_module("vmrjax.video"), name)
        yield from (f"### {name}", f"`{_signature(function)}`", _prose(function.__doc__))


def _docstring(member: Any) -> str | None:
    """A dataclass without a docstring is given its signature as one."""
    return ast.get_docstring(_source(member)[0]) if inspect.isclass(member) else member.__doc__


def _class(owner: type) -> Iterator[str]:
    yield _prose(_docstring(owner))
    fields = [name for name in _comments(owner) if not name.startswith("_")]
    is_configured = issubclass(owner, Configurable) or owner.__name__ == "Model"
    items = ["- Fields: " + ", ".join(f"`{name}`" for name in fields) + "."] if fields and not is_configured else []
    for name in ["__call__"] * ("__call__" in vars(owner)) + _METHODS.get(owner.__name__, "").split():
        member = inspect.getattr_static(owner, name)
        head, text = (
            _signature(member) if inspect.isfunction(member) else name,
            " ".join((member.__doc__ or "").split()),
        )
        items.append(f"- `{head}`" + (text and f": {text}"))
    if items:
        yield "\n".join(items)


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        "*" * (1 + (one.kind is one.VAR_KEYWORD)) + name
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        else name + _shape(one.annotation) + _default(one.default)
        for name, one in signature.parameters.items()
        if name != "self"
    ]
    returned = _shape(signature.return_annotation)
    return f"{function.__name__}({', '.join(parameters)})" + (f" → {returned}" if returned else "")


def _shape(annotation: Any) -> str:
    shapes = (getattr(part, "dim_str", None) for part in (annotation, *typing.get_args(annotation)[:1]))
    is_one_array = typing.get_origin(annotation) not in (tuple, dict, list)
    shape = next((shape for shape in shapes if shape is not None), None) if is_one_array else None
    return "" if not shape else f"[{','.join(shape.replace('#', '').split())}]"


def _default(value: Any) -> str:
    if value is inspect.Parameter.empty:
        return ""
    return f"={value!r}" if isinstance(value, str | int | float | tuple | None) else "=…"


def _prose(docstring: str | None) -> str:
    return re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.cleandoc(docstring or ""))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
