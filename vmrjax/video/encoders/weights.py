"""Reads an encoder's weights, in the layouts that transformers saves."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import EllipsisType
from typing import Any

import jax  # noqa: F401  (teaches NumPy bfloat16, in which some copies are saved)
import numpy as np
from jaxtyping import Float
from safetensors import safe_open

from vmrjax._support.errors import damage_errors, file_errors
from vmrjax._support.torch_files import read_torch_file
from vmrjax.data.published_encoders import PICKLED_WEIGHTS, WEIGHTS
from vmrjax.video.encoders.files import first_file

Tree = dict[str, Any]


class Weights:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, first_file(folder, WEIGHTS, PICKLED_WEIGHTS)
        with self._tensors() as tensors:
            self.names = frozenset(tensors)

    def fingerprint(self, ignored: str | tuple[()] = ()) -> str:
        """Returns a hash that all copies of a model share. It reads each tensor's first row, which training changes.

        Tensors whose names end in `ignored` are left out.
        """
        digest = hashlib.sha256()
        with self._tensors() as tensors:
            for name in sorted(name for name in self.names if not name.endswith(ignored)):
                tensor = tensors[name]
                digest.update((tensor[:1] if tensor.ndim > 1 else tensor[...]).tobytes())
        return digest.hexdigest()[:16]

    def tensor(self, name: str) -> np.ndarray:
        with self._tensors() as tensors:
            return np.asarray(tensors[name][...], np.float32)

    def rows(self, name: str, rows: list[int]) -> Float[np.ndarray, "rows width"]:
        """Reads only those rows of a table. A multilingual table of word pieces is half of its model."""
        with self._tensors() as tensors:
            return np.stack([tensors[name][row : row + 1][0] for row in rows]).astype(np.float32)

    def tree(self, prefix: str) -> Tree:
        """Returns the tensors under a name, nested and named as Flax expects them."""
        tree: Tree = {}
        for name in (name for name in self.names if name.startswith(f"{prefix}.")):
            *path, last = name.removeprefix(f"{prefix}.").split(".")
            array = self.tensor(name)
            if last == "weight" and array.ndim == 4:
                # A convolution that steps from patch to patch is a product with the flattened patch.
                array = array.transpose(0, 2, 3, 1).reshape(len(array), -1)
            if last == "weight":
                last, array = ("kernel", array.T) if array.ndim > 1 else ("scale", array)
            functools.reduce(lambda branch, key: branch.setdefault(key, {}), path, tree)[last] = array
        return tree

    def reading(self) -> contextlib.AbstractContextManager[None]:
        fault = f"{self.folder}: this encoder's files are damaged, or do not fit together"
        advice = "Delete them, and download or copy them again."
        return damage_errors(self.folder, lambda cause: f"{fault} ({cause}). {advice}")

    @contextlib.contextmanager
    def _tensors(self) -> Iterator[Mapping[str, Any]]:
        """Yields the tensors by name. Those of safetensors are read only as they are sliced.

        That file is opened anew each time, since pages that were read count as our memory until it is closed.
        """
        if self.path.name == PICKLED_WEIGHTS:
            with self.reading():
                yield self._unpickled
            return
        with file_errors(self.path, "read the encoder"):
            # safetensors says "no such file" whatever kept it from opening one.
            self.path.open("rb").close()
        with self.reading(), safe_open(self.path, "np") as file:
            yield {name: _Unread(file, name) for name in file.keys()}  # noqa: SIM118

    @functools.cached_property
    def _unpickled(self) -> Mapping[str, np.ndarray]:
        return read_torch_file(self.path)


class _Unread:
    """A tensor in an open safetensors file, which is indexed as an array is. Older slices do not take `...`."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name

    @property
    def ndim(self) -> int:
        return len(self._file.get_slice(self._name).get_shape())

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        return self._file.get_tensor(self._name) if rows is ... else self._file.get_slice(self._name)[rows]
