"""The one error type for a user's mistake, the phrases that its messages share, and a request to stop."""

import contextlib
import difflib
import os
from collections.abc import Iterable, Iterator, Sequence


class UserError(Exception):
    """Something that the user can put right. The command prints the message and exits 2."""


class NewerFormatError(UserError):
    """A later release wrote the file, so it is not damaged, and must be left as it is."""


def check_format(path: os.PathLike[str], found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(f"{path}: format {found} is newer than this vmrjax's {known}. Upgrade it.")


class Stopped(KeyboardInterrupt):
    """SIGTERM or Ctrl-C. The command prints the message, and exits as a shell expects for that signal."""

    def __init__(self, signal: int, saved_step: int | None = None) -> None:
        saved = "from what was last saved" if saved_step is None else f"from step {saved_step}, which is saved"
        super().__init__(f"Interrupted. The same command goes on {saved}.")
        self.status, self.by_all_hosts = 128 + signal, saved_step is not None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all when none is near."""
    known = sorted(known)
    # Flags share long prefixes, so a right last part in the wrong section is the best clue.
    same_ending = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = difflib.get_close_matches(name, same_ending or known, n=1, cutoff=0.0 if same_ending else 0.6)
    # In a name of three letters, two swapped ones look like less of a match than they are.
    nearest = [other for other in known if sorted(other) == sorted(name.lower())] or nearest
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def first_few(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def several(problems: Sequence[str], advice: str, shown: int = 10) -> UserError:
    """One error for many faults, so that a user can mend them in one go."""
    rest = [f"... and {len(problems) - shown:,} more."] if len(problems) > shown else []
    return UserError("\n".join([*problems[:shown], *rest, advice]))


@contextlib.contextmanager
def file_errors(path: os.PathLike[str] | str, action: str, advice: str = "") -> Iterator[None]:
    """Turns the system's refusal into a message such as `PATH: cannot read the annotations: Permission denied.`"""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot {action}: {error.strerror or error}. {advice}".rstrip()) from error
