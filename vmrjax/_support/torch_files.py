"""Reads tensors from `torch.save`'s two formats, without PyTorch and without running anything that a pickle names."""

import dataclasses
import io
import math
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from vmrjax._support import limits
from vmrjax._support.errors import UserError, damage_errors, file_errors
from vmrjax._support.files import ZIP_MAGIC
from vmrjax._support.pickles import InertUnpickler

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# What training scripts keep their options in. Each is read as a dictionary.
_OPTIONS = (("easydict", "EasyDict"), ("argparse", "Namespace"))
_STORAGE_TYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": "bfloat16",
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


@dataclasses.dataclass(frozen=True, slots=True)
class _Storage:
    key: str
    kind: str


@dataclasses.dataclass(frozen=True, slots=True)
class _Tensor:
    """A view of a storage whose bytes have not been read yet."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, content: bytes) -> np.ndarray:
        values = np.frombuffer(content, _dtype_of(self.storage.kind))
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        count = math.prod(self.shape)
        has_negatives = min(self.offset, *self.shape, *self.strides, 0) < 0
        if has_negatives or count > len(values) or (count and last >= len(values)):
            raise ValueError("a tensor reaches outside its storage")
        strides = [stride * values.itemsize for stride in self.strides]
        array = np.lib.stride_tricks.as_strided(values[self.offset :], self.shape, strides)
        return np.array(array, np.float32 if self.storage.kind == "BFloat16Storage" else None)


class _TensorUnpickler(InertUnpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, path)
        self.storages: dict[str, _Storage] = {}

    def stand_in(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: self._tensor(storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return name
        if (module, name) == ("torch", "device"):
            return lambda kind, *_: kind
        if (module, name) in _OPTIONS:
            # A class of its own each time, so that a pickle cannot change what later ones are given.
            return type("Options", (dict,), {"__setstate__": dict.update})
        return super().stand_in(module, name)

    def _tensor(self, storage: _Storage, offset: int, shape: Sequence[int], strides: Sequence[int]) -> _Tensor:
        if math.prod(shape) > limits.ARRAY_VALUES:
            raise UserError(f"{self.path}: the shape {shape} is over the limit of {limits.ARRAY_VALUES:,} values.")
        return _Tensor(storage, offset, tuple(shape), tuple(strides))

    def persistent_load(self, identity: Any) -> _Storage:
        _, kind, key, _device, _size, *view = identity
        if any(view):
            raise ValueError("its storages are views, as before PyTorch 0.4")
        return self.storages.setdefault(key, _Storage(key, kind))


def read_torch_file(path: Path) -> Any:
    """Returns what was saved, with NumPy arrays for its tensors."""

    def message(cause: str) -> str:
        return f"{path}: not a whole file from torch.save ({cause}). Copy or download it again."

    with file_errors(path, "read the file"), path.open("rb") as file, damage_errors(path, message):
        is_archive = file.peek(4).startswith(ZIP_MAGIC)
        return _read_archive(file, path) if is_archive else _read_legacy(file, path)


def _read_archive(file: IO[bytes], path: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > 100 * path.stat().st_size:
            raise ValueError("it would unpack to more than a hundred times its size")
        folder = archive.namelist()[0].partition("/")[0]
        if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
            raise ValueError("it was saved on a big-endian machine")
        saved = _TensorUnpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), path).load()
        return _with_arrays(saved, lambda key: archive.read(f"{folder}/data/{key}"))


def _read_legacy(file: IO[bytes], path: Path) -> Any:
    """Reads five pickles (a magic number, a version, the machine, the object, the storages' keys), then storages."""
    magic, _version, _machine = (_TensorUnpickler(file, path).load() for _ in range(3))
    if magic != _LEGACY_MAGIC:
        raise ValueError("it does not begin as one")
    unpickler = _TensorUnpickler(file, path)
    saved = unpickler.load()
    contents = {}
    for key in _TensorUnpickler(file, path).load():
        (count,) = struct.unpack("<q", file.read(8))
        size = count * _dtype_of(unpickler.storages[key].kind).itemsize
        if not 0 <= size <= path.stat().st_size - file.tell():
            raise ValueError("it ends in the middle of a tensor")
        contents[key] = file.read(size)
    return _with_arrays(saved, contents.__getitem__)


def _with_arrays(saved: Any, content_of: Callable[[str], bytes]) -> Any:
    if isinstance(saved, _Tensor):
        return saved.read(content_of(saved.storage.key))
    if isinstance(saved, Mapping):
        return {key: _with_arrays(value, content_of) for key, value in saved.items()}
    return [_with_arrays(value, content_of) for value in saved] if isinstance(saved, list | tuple) else saved


def _dtype_of(kind: str) -> np.dtype:
    if kind == "BFloat16Storage":
        import jax  # noqa: F401  (teaches NumPy that type)
    return np.dtype(_STORAGE_TYPES[kind])
