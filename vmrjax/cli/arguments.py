"""Parses a command's own absl flags, and collects the `--config.NAME=VALUE` overrides beside them."""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from vmrjax._support.errors import UserError, suggestion
from vmrjax.config.presets import run_user_file
from vmrjax.video.encoders.files import ENCODERS

ENCODER_HELP = f"{', '.join(ENCODERS)}, or a folder with such a model."
STABLEHLO_HELP = "Add model.stablehlo, which runs without vmrjax."
MISSING_HELP = "A query with no prediction: error or miss."
SEEN_HELP = "A list of videos that the features' encoder saw. Adds figures without them."
_OVERRIDE = "--config."
# A later setting overrides an earlier one, as scripts expect. Whoever repeats one of these means both.
_NAMING_INPUT = (
    *("annotations", "checkpoint", "features", "model", "predictions", "queries", "query", "seen", "video", "videos"),
    *("columns", "models", "ranks", "rows", "seeds", "split", "splits", "thresholds"),
)


def parse(
    known: flags.FlagValues,
    arguments: Sequence[str],
    usage: str,
    *,
    required: Sequence[str] = (),
    overrides: bool = False,
    positional: list[str] | None = None,
) -> dict[str, str]:
    """Sets the flags in `known`, and returns the overrides. Other arguments go to `positional`, or are refused."""
    if "--help" in arguments or "-h" in arguments:
        print(f"{usage.strip()}\n\nFlags:")
        for name in known:
            # absl appends a line of its own to the help of a flag that can be repeated.
            help_text, _, _ = known[name].help.partition(";\n")
            print(f"  --{name:<17}{help_text}")
        sys.exit(0)
    own, found = _take_overrides(arguments) if overrides else (list(arguments), {})
    known.unparse_flags()
    try:
        stray = known(["vmrjax", *own])[1:]
    except flags.UnrecognizedFlagError as error:
        flag = f"--{error.flagname}"
        near = suggestion(flag, [f"--{name}" for name in known])
        hint = f" Settings are written as {_OVERRIDE}SECTION.NAME=VALUE." if overrides else ""
        raise UserError(f"Unknown flag {flag}. {near}{hint}") from None
    except flags.Error as error:
        raise UserError(f"{error}.") from None
    for name in known:
        if name in _NAMING_INPUT and known[name].present > 1 and not isinstance(known[name], flags.MultiFlag):
            raise UserError(
                f"--{name} is given {known[name].present} times, and all but the last would be ignored. Give one."
            )
    if positional is not None:
        positional.extend(stray)
    elif stray:
        raise UserError(f"Unexpected argument '{stray[0]}'. Values are given as --FLAG=VALUE; see --help.")
    for name in required:
        if not known[name].value:
            raise UserError(f"--{name} is required. {known[name].help}")
    return found


def share_of(known: flags.FlagValues) -> tuple[int, int]:
    """Returns this worker's number, and how many there are."""
    if (known.index is None) != (known.count is None):
        raise UserError("--index and --count go together: this worker is number INDEX of COUNT, from 0.")
    return known.index or 0, known.count or 1


def define_plugins(known: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "plugin", [], "A Python file that registers your own models. Can be repeated.", flag_values=known
    )


def load_plugins(paths: Sequence[str]) -> None:
    """Runs the files. This is the only way that a user's code gets to run: no run or export can name a file."""
    for path in paths:
        run_user_file(Path(path).expanduser())


def named_paths(values: Sequence[str]) -> list[tuple[str, str]]:
    """Splits each `NAME=PATH`. A bare path, which may itself hold an equals sign, has the empty name."""
    is_bare = ("=" not in value or Path(value).expanduser().exists() for value in values)
    return [("", value) if bare else value.partition("=")[::2] for value, bare in zip(values, is_bare, strict=True)]


def _take_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    own, overrides, waiting = [], {}, list(arguments)
    while waiting:
        argument = waiting.pop(0)
        if not argument.startswith(_OVERRIDE):
            own.append(argument)
            continue
        name, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
        if not equals:
            if not waiting or waiting[0].startswith("--"):
                raise UserError(f"{argument} has no value. Write {argument}=VALUE.")
            value = waiting.pop(0)
        overrides[name] = value
    return own, overrides
