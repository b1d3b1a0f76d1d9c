"""Reads pickles without running anything that they name, and leaves the bytes of their arrays on the disk."""

import collections
import dataclasses
import math
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from vmrjax._support.errors import UserError

# Shorter strings are names and keys; longer ones are arrays' contents.
_LONGEST_NAME = 255


@dataclasses.dataclass(frozen=True)
class _Stretch:
    """Bytes that were passed over. Protocol 2 stores them as text."""

    path: Path
    offset: int
    size: int
    is_text: bool

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            content = file.read(self.size)
        return content.decode().encode("latin-1") if self.is_text else content


def _counted(width: int, is_text: bool, short: Callable[[bytes], Any]) -> Callable[[Any], None]:
    """Returns the handler of an opcode whose data follows a length of `width` bytes. It skips long data."""

    def load(unpickler: Any) -> None:
        size = int.from_bytes(unpickler.read(width), "little")
        if size <= _LONGEST_NAME:
            unpickler.append(short(unpickler.read(size)))
        else:
            unpickler.append(_Stretch(unpickler.path, unpickler.file.tell(), size, is_text))
            unpickler.file.seek(size, os.SEEK_CUR)

    return load


class InertUnpickler(pickle._Unpickler):
    """Answers each name that a pickle asks for with a stand-in that does nothing, and refuses any other.

    The Python implementation, unlike the one in C, can skip long strings, and allocates nothing on a file's word.
    """

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        # Frames are only a hint for buffering, and would hide where in the file an array lies.
        pickle.FRAME[0]: lambda unpickler: unpickler.read(8),
        pickle.BINBYTES[0]: _counted(4, False, bytes),
        pickle.BINBYTES8[0]: _counted(8, False, bytes),
        pickle.BYTEARRAY8[0]: _counted(8, False, bytes),
        pickle.BINSTRING[0]: _counted(4, False, lambda content: content.decode("latin-1")),
        pickle.BINUNICODE[0]: _counted(4, True, bytes.decode),
        pickle.BINUNICODE8[0]: _counted(8, True, bytes.decode),
        pickle.LONG4[0]: _counted(4, False, lambda content: int.from_bytes(content, "little", signed=True)),
    }

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin-1")
        self.file, self.path = file, path

    def stand_in(self, module: str, name: str) -> Any:
        """Returns what takes the place of a name, or None if the name is not allowed."""
        if (module, name) == ("collections", "OrderedDict"):
            return lambda *items: collections.OrderedDict(*items)
        return None

    def find_class(self, module: str, name: str) -> Any:
        if (found := self.stand_in(module, name)) is None:
            raise UserError(
                f"{self.path}: loading this file would run {module!s:.60}.{name!s:.60}, and vmrjax runs no code from a "
                "pickle. Save the arrays alone, in a plain dictionary."
            )
        return found


class _DType:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def real(self) -> np.dtype:
        if not re.fullmatch(r"[<>=|][a-zA-Z]\d{1,3}", self.order + self.code):
            raise ValueError(f"unknown type {self.code!r:.20}")
        # Pickles give a text type's length in characters, and `O8` for what NumPy now calls `O`.
        return np.dtype(object if self.code.startswith("O") else self.order + self.code)


class PickledArray:
    """An array's description. Its values are read on demand."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, dtype, self._is_fortran, self._content = state
        self.shape = tuple(map(int, shape))
        self.dtype = dtype.real()

    def read(self) -> np.ndarray:
        content = self._content.read() if isinstance(self._content, _Stretch) else self._content
        values = np.frombuffer(_as_bytes(content), self.dtype, math.prod(self.shape))
        return values.reshape(self.shape, order="F" if self._is_fortran else "C")


def _as_bytes(content: Any) -> Any:
    return content.encode("latin-1") if isinstance(content, str) else content


def _from_buffer(content: Any, dtype: _DType, shape: tuple[int, ...], order: str, axes: Any = None) -> PickledArray:
    if axes is not None:
        raise ValueError("an array's axes are stored out of order; save np.ascontiguousarray(array)")
    array = PickledArray()
    array.__setstate__((1, shape, dtype, order == "F", content))
    return array


class _ArrayUnpickler(InertUnpickler):
    dispatch = InertUnpickler.dispatch | {pickle.READONLY_BUFFER[0]: lambda _: None}

    def stand_in(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _encoding: _as_bytes(text)
        if module.partition(".")[0] != "numpy":
            return super().stand_in(module, name)
        # Functions, not classes, so that a pickle cannot change what later ones are given.
        return {
            "ndarray": "ndarray",
            "dtype": lambda *arguments: _DType(*arguments),
            "_reconstruct": lambda *_: PickledArray(),
            "_frombuffer": lambda *arguments: _from_buffer(*arguments),
            "scalar": lambda dtype, content: np.frombuffer(_as_bytes(content), dtype.real(), 1)[0].item(),
        }.get(name)


def read_pickled_arrays(path: Path) -> Any:
    """Returns what was pickled, with a `PickledArray` for each NumPy array."""
    with path.open("rb") as file:
        return _ArrayUnpickler(file, path).load()
