"""Writes a file whole or not at all."""

import contextlib
import io
import os
from pathlib import Path

import numpy as np

from vmrjax.errors import file_errors


def write_whole(path: Path, content: str | bytes) -> None:
    # Hidden, so that no reader of the folder takes it for a result; and this process's own.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with file_errors(path, "write the file"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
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
    write_whole(path, content.getvalue())
