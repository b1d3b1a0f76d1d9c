"""Writes a file or a folder whole or not at all, and says where downloads and caches are kept."""

import contextlib
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vmrjax._support.errors import UserError, file_errors

# What a killed process leaves behind.
LEFTOVERS = ".*.[0-9]*.partial"
# The bytes that such files begin with.
ZIP_MAGIC, GZIP_MAGIC = b"PK\x03\x04", b"\x1f\x8b"


def partial_path(path: Path) -> Path:
    """Returns a path beside this one that no other writer has, hidden so that no reader takes it for a result."""
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().int % 10**12}.partial")


@contextlib.contextmanager
def making_folder(folder: Path) -> Iterator[None]:
    """Makes the folder and its parents. Those that it made are removed again if nothing was put into them."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in made:
            with contextlib.suppress(OSError):
                path.rmdir()


def write_atomic(path: Path, content: str | bytes) -> None:
    partial = partial_path(path)
    with file_errors(path, "write the file"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                # A private file stays so. Some file systems have no modes.
                with contextlib.suppress(OSError):
                    shutil.copymode(path, partial)
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def write_arrays(path: Path, **arrays: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    write_atomic(path, content.getvalue())


@contextlib.contextmanager
def staging_folder(inside: Path) -> Iterator[Path]:
    """Yields a hidden folder inside that one. Whatever has not been moved out of it by the end is deleted."""
    with making_folder(inside):
        partial = partial_path(inside / "new")
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def new_folder(out: Path, what: str) -> Iterator[Path]:
    """Yields a folder to fill, which then gets the name `out`. Nothing that is there already is replaced."""
    with file_errors(out, f"write {what}", "Choose another --out."):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UserError(f"{out} is there already, and is left as it is. Choose another --out.")
        with staging_folder(out.resolve().parent) as partial:
            yield partial
            partial.replace(out.resolve())


def unused_path(path: Path) -> Path:
    """Returns the first of `NAME.SUFFIX`, `NAME-2.SUFFIX`, `NAME-3.SUFFIX` and so on that is free."""
    found, number = path, 1
    while os.path.lexists(found):
        number += 1
        found = path.with_stem(f"{path.stem}-{number}")
    return found


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def home_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vmrjax"
    return Path(os.environ.get("VMRJAX_HOME") or cache).expanduser()
