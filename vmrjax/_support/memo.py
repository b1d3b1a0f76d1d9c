"""Remembers what was read from large files, until they change, so that a second run need not read them again."""

import contextlib
import hashlib
import time
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax._support.files import home_folder, write_arrays

_FORMAT = 1
# A file's times are too coarse to show a second change that soon after the first.
_SETTLED_SECONDS = 2

Arrays = dict[str, np.ndarray]


def remembered(kind: str, files: Iterable[Path], question: object, compute: Callable[[], Arrays]) -> Arrays:
    """Returns what `compute` does, from a memo if the files and the `question` are as they were."""
    stamp = _stamp_of(files)
    if stamp is None:
        return compute()
    key = hashlib.sha256(repr((_FORMAT, stamp, question)).encode()).hexdigest()
    path = home_folder() / "memos" / f"{kind}-{key}.npz"
    # A memo that cannot be read or written is done without.
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    arrays = compute()
    with contextlib.suppress(UserError):
        write_arrays(path, **arrays)
    return arrays


def _stamp_of(files: Iterable[Path]) -> list[tuple[object, ...]] | None:
    """Returns what changes whenever a file does, even if its time is put back, or None if that cannot be told."""
    try:
        found = [(str(path), path.stat()) for path in files]
    except OSError:
        return None
    if not found or any(time.time() - status.st_ctime < _SETTLED_SECONDS for _, status in found):
        return None
    return [(name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in found]
