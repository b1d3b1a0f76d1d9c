"""Parses a command's own absl flags, and collects the `--config.NAME=VALUE` overrides beside them."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from absl import flags

from vmrjax._support.errors import UserError, suggestion
from vmrjax.config.presets import run_user_file
from vmrjax.data.published_encoders import ENCODERS, WHISPERS

# What a command may take beside its own flags.
Extra = Literal["overrides", "plugins", "positional"]

ENCODER_HELP = f"{', '.join(ENCODERS)}, or a folder with such a model."
STABLEHLO_HELP = "Add model.stablehlo, which runs without vmrjax."
MISSING_HELP = "Whether a query with no prediction is an error or counts as a miss."
SEEN_HELP = "A list of videos that the features' encoder saw. Adds figures without them."
SPEECH_FLAGS = ("transcribe", "language", "whisper")
_OVERRIDE = "--config."
# A later setting overrides an earlier one, as scripts expect. Whoever repeats one of these means both.
_NAMING_INPUT = (
    *("annotations", "checkpoint", "features", "model", "predictions", "queries", "query", "seen", "video", "videos"),
    *("columns", "models", "ranks", "rows", "seeds", "split", "splits", "thresholds"),
)


def _defining(define: Callable[..., object]) -> Callable[..., object]:
    return lambda self, *arguments, **options: define(*arguments, flag_values=self._known, **options)


class Flags:
    """A command's flags. Each is defined by its name, default and help, as in absl, and read as an attribute."""

    string, strings = _defining(flags.DEFINE_string), _defining(flags.DEFINE_multi_string)
    integer, number = _defining(flags.DEFINE_integer), _defining(flags.DEFINE_float)
    switch, choice = _defining(flags.DEFINE_bool), _defining(flags.DEFINE_enum)
    comma_list = _defining(flags.DEFINE_list)

    def __init__(self, usage: str | None, *, required: Sequence[str] = (), takes: Sequence[Extra] = ()) -> None:
        self._known, self._usage, self._required, self._takes = flags.FlagValues(), usage or "", required, takes
        self.overrides: dict[str, str] = {}
        self.positional: list[str] = []
        # What a flag means when it is given no value.
        self.when_bare: dict[str, str] = {}
        if "plugins" in takes:
            self.strings("plugin", [], "A Python file that registers your own models. Can be repeated.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._known, name)

    def __getitem__(self, name: str) -> Any:
        return self._known[name]

    def help(self, without: Sequence[str] = ()) -> str:
        names = [name for name in sorted(self._known, key="plugin".__eq__) if name not in without]
        # absl appends a line of its own to the help of a flag that can be repeated.
        lines = [f"  --{name:<17}" + self[name].help.partition(";\n")[0] for name in names]
        return "\n".join([self._usage.strip(), "", "Flags:", *lines])

    def parse(self, arguments: Sequence[str]) -> None:
        if "--help" in arguments or "-h" in arguments:
            print(self.help())
            sys.exit(0)
        arguments = [
            self.when_bare.get(argument, argument) if following.startswith("--") else argument
            for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False)
        ]
        own, self.overrides = _take_overrides(arguments) if "overrides" in self._takes else (arguments, {})
        self._known.unparse_flags()
        try:
            self.positional = self._known(["vmrjax", *own])[1:]
        except flags.UnrecognizedFlagError as error:
            flag = f"--{error.flagname}"
            near = suggestion(flag, [f"--{name}" for name in self._known])
            hint = f" Settings are written as {_OVERRIDE}SECTION.NAME=VALUE." if "overrides" in self._takes else ""
            raise UserError(f"Unknown flag {flag}. {near}{hint}") from None
        except flags.Error as error:
            raise UserError(f"{error}.") from None
        for name in self._known:
            if name in _NAMING_INPUT and self[name].present > 1 and not isinstance(self[name], flags.MultiFlag):
                raise UserError(
                    f"--{name} is given {self[name].present} times, and all but the last would be ignored. Give one."
                )
        if self.positional and "positional" not in self._takes:
            raise UserError(
                f"Unexpected argument '{self.positional[0]}'. Values are given as --FLAG=VALUE; see --help."
            )
        for name in self._required:
            if not self[name].value:
                raise UserError(f"--{name} is required. {self[name].help}")

    def given(self, *names: str, prefix: str = "") -> dict[str, Any]:
        """Returns the values of those of these flags that the user gave."""
        return {prefix + name: self[name].value for name in names if self[name].present}

    def share(self) -> tuple[int, int]:
        """Returns this worker's number, and how many there are."""
        if (self.index is None) != (self.count is None):
            raise UserError("--index and --count go together: this worker is number INDEX of COUNT, from 0.")
        return self.index or 0, self.count or 1

    def load_plugins(self) -> None:
        """Runs the files. This is the only way that a user's code gets to run: no run or export can name a file."""
        for path in self.plugin:
            run_user_file(Path(path).expanduser())


def add_speech_flags(own: Flags) -> None:
    own.switch("transcribe", None, "Write down the speech of videos that have no subtitles.")
    own.string("language", None, "The language to transcribe, or of the subtitles to take, as in de.")
    own.string("whisper", None, f"{', '.join(WHISPERS)}, or a folder.")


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
