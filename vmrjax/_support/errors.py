"""The errors that a command reports, the phrases that their messages share, and the request to stop."""

import contextlib
import difflib
import errno
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

# These say that a name is wrong or a file is gone. The system's other refusals say nothing about the file.
_ABOUT_THE_FILE = (
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EINVAL,
)
# Libraries written in C++ or Rust give these as text.
_REFUSALS = (
    *(errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN),
    *(errno.ENOTCONN, errno.EHOSTDOWN, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS),
)
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory", "bad_alloc", "cannot allocate memory", "start new thread")
_LONGEST_CAUSE = 160


class UserError(Exception):
    """Something that the user can put right. The command prints the message and exits 2."""


class NewerFormatError(UserError):
    """A later release wrote the file, so it is not damaged, and must be left as it is."""


class UnreadableQueryError(UserError):
    """A model can read nothing of the query, so it would give the same answer to any other such."""


class MachineError(UserError):
    """The machine failed, perhaps only this once. Nothing may be skipped, replaced or called damaged because of it."""


def check_format(path: os.PathLike[str], found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(f"{path}: format {found} is newer than this vmrjax's {known}. Upgrade it.")


class Stopped(KeyboardInterrupt):
    """SIGTERM or Ctrl-C. The command prints the message, and exits as a shell expects for that signal."""

    def __init__(self, signal: int, saved_step: int | None = None) -> None:
        saved = "from what was last saved" if saved_step is None else f"from step {saved_step}, which is saved"
        super().__init__(f"Interrupted. The same command goes on {saved}.")
        self.signal, self.status = signal, 128 + signal
        self.by_all_hosts = saved_step is not None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known name, or lists them all when none is near."""
    known = sorted(known)
    # Flags share long prefixes, so a right last part in the wrong section is the best clue.
    same_ending = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = difflib.get_close_matches(name, same_ending or known, n=1, cutoff=0.0 if same_ending else 0.6)
    # In a name of three letters, two swapped ones look like less of a match than they are.
    nearest = [other for other in known if sorted(other) == sorted(name.lower())] or nearest
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def check_known(name: str, known: Collection[str], fault: str) -> None:
    """Raises unless the name is known. The message is `fault`, followed by the nearest name."""
    if name not in known:
        raise UserError(f"{fault}. {suggestion(name, set(known))}")


def first_few(names: Sequence[str], shown: int = 5) -> str:
    listed = ", ".join(names[:shown])
    return f"{listed} and {len(names) - shown:,} more" if len(names) > shown else listed


def several(problems: Sequence[str], advice: str, shown: int = 10) -> UserError:
    """Returns one error for many faults, so that a user can mend them in one go."""
    rest = [f"... and {len(problems) - shown:,} more."] if len(problems) > shown else []
    return UserError("\n".join([*problems[:shown], *rest, advice]))


@contextlib.contextmanager
def file_errors(path: os.PathLike[str] | str, action: str, advice: str = "") -> Iterator[None]:
    """Turns the system's refusal into a message such as `PATH: cannot read the annotations: Permission denied.`"""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(f"cannot {action}, {path}") from error
        kind = UserError if error.errno in _ABOUT_THE_FILE else MachineError
        raise kind(f"{path}: cannot {action}: {error.strerror or error}. {advice}".rstrip()) from error


@contextlib.contextmanager
def damage_errors(path: os.PathLike[str] | str, message: Callable[[str], str]) -> Iterator[None]:
    """Blames the file for what a library raises while reading it, unless the cause lies with the machine.

    `message` makes the text from the cause.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if refusal := system_refusal(error):
            raise MachineError(
                f"{path}: cannot read it just now: {refusal}. It is left as it is. Put that right, and try again."
            ) from error
        if is_out_of_memory(error):
            raise MemoryError(f"reading {path}") from error
        raise UserError(message(first_line(error))) from None


def system_refusal(error: BaseException) -> str | None:
    """Returns why the system or the installation refused, or None if that is not behind the error."""
    for cause in _causes(error):
        if isinstance(cause, ImportError):
            return f"a library cannot be imported ({first_line(cause)})"
        if isinstance(cause, OSError) and cause.errno and cause.errno not in (*_ABOUT_THE_FILE, errno.ENOMEM):
            return os.strerror(cause.errno)
        if named := [text for text in map(os.strerror, _REFUSALS) if text in str(cause)]:
            return named[0]
    return None


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError) or any(sign in str(cause).lower() for sign in _OUT_OF_MEMORY)
        for cause in _causes(error)
    )


def first_line(error: BaseException) -> str:
    """Returns the start of the error's text, without the source locations that TensorStore appends in brackets."""
    line = re.split(r"\n| \[(?=source|tensorstore|os_)", str(error).strip())[0]
    return line[:_LONGEST_CAUSE].rstrip(".") or type(error).__name__


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
