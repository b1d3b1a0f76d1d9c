"""Lists the videos or queries in files of features, and reads an array only when it is asked for."""

import contextlib
import functools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from vmrjax._support.errors import UserError, damage_errors, file_errors, first_few
from vmrjax._support.pickles import PickledArray, read_pickled_arrays
from vmrjax._support.torch_files import read_torch_file
from vmrjax.data.features.arrays import VIDEO, Kind, as_features, check_shape, features_key
from vmrjax.data.features.listing import is_of_sound, recorded_files
from vmrjax.ops.resampling import Features

ADVICE = VIDEO.advice
FOR_ONE_VIDEO = (".npy", ".npz", ".pt", ".pth")
_FOR_MANY = (".h5", ".hdf5", ".hdf", ".pickle", ".pkl")

# Reads one array, given its place for messages.
Reader = Callable[[str, Kind], Any]


class Entry(NamedTuple):
    name: str
    place: str
    file: Path
    reader: Reader
    kind: Kind

    def read(self) -> Features:
        with _reading(self.place):
            return as_features(np.asarray(self.reader(self.place, self.kind)), self.place, self.kind)


def read_one(path: Path) -> Features:
    return _file_entry(path.stem, path, VIDEO).read()


def list_entries(path: Path, kind: Kind = VIDEO) -> list[Entry]:
    """Returns the videos in a file or a folder. Files of many videos count only where there are no files of one."""
    with file_errors(path, "open the features", kind.advice):
        if not path.is_dir():
            path.stat()
            return _entries_in(path, kind)
        # Hidden files include the `._NAME` that macOS leaves beside each copy.
        files = sorted(file for file in path.iterdir() if not file.name.startswith(".") and not is_of_sound(file))
        # `extract` mirrors the subfolders of its videos. Other subfolders are not ours to guess about.
        deeper = [file for file in recorded_files(path) if file.parent != path and not is_of_sound(file)]
    entries = [_file_entry(file.stem, file, kind) for file in files if file.suffix.lower() in FOR_ONE_VIDEO]
    entries += [_file_entry(file.relative_to(path).with_suffix("").as_posix(), file, kind) for file in deeper]
    if not entries:
        # DCM ships a pickle for each split.
        entries = [entry for file in files if file.suffix.lower() in _FOR_MANY for entry in _entries_in(file, kind)]
    if not entries:
        seen = first_few([f"{file.name}/" if file.is_dir() else file.name for file in files], 3) or "nothing"
        if kind is VIDEO and any(file.is_dir() for file in files):
            seen += ". If each subfolder has one video's windows or frames, join them, in order, into one array"
        raise UserError(f"{path}: no feature files there. It holds {seen}. {kind.advice}")
    return entries


def _file_entry(name: str, file: Path, kind: Kind) -> Entry:
    return Entry(name, str(file), file, functools.partial(_read_file, file), kind)


def _reading(place: str) -> contextlib.AbstractContextManager[None]:
    return damage_errors(place, lambda cause: f"{place}: the features are not a whole array of numbers ({cause}).")


def _read_file(path: Path, place: str, kind: Kind) -> Any:
    if path.suffix.lower() == ".npy":
        return _read_npy(lambda: path.open("rb"), place, kind)
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            return members[features_key(members, place, kind)](place, kind)
    saved = read_torch_file(path)
    return saved[features_key(list(map(str, saved)), place, kind)] if isinstance(saved, dict) else saved


def _read_npy(open_file: Callable[[], IO[bytes]], place: str, kind: Kind) -> np.ndarray:
    npy = np.lib.format
    with open_file() as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        check_shape(shape, dtype, place, kind)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _members(archive: zipfile.ZipFile) -> dict[str, Reader]:
    openers = {name.removesuffix(".npy"): functools.partial(archive.open, name) for name in archive.namelist()}
    return {name: functools.partial(_read_npy, opener) for name, opener in openers.items()}


def _entries_in(path: Path, kind: Kind) -> list[Entry]:
    import h5py

    readers: dict[str, Reader]
    with _reading(str(path)):
        if h5py.is_hdf5(path):
            file = h5py.File(path, "r", locking=False)
            readers = {name: functools.partial(_read_hdf5, file, name) for name in file}
        elif path.suffix.lower() == ".npz":
            readers = _members(zipfile.ZipFile(path))
        elif path.suffix.lower() in (".pickle", ".pkl", ".pt", ".pth"):
            saved = read_torch_file(path) if path.suffix.lower().startswith(".pt") else read_pickled_arrays(path)
            if not isinstance(saved, dict):
                raise UserError(f"{path}: expected a dictionary from the {kind.owners}' ids to arrays. {kind.advice}")
            readers = {str(name): functools.partial(_unpack, found) for name, found in saved.items()}
        else:
            raise UserError(f"{path}: this is no whole file of many {kind.owners}' features. {kind.advice}")
    return [Entry(name, f"{path}, {name}", path, reader, kind) for name, reader in readers.items()]


def _unpack(found: Any, place: str, kind: Kind) -> Any:
    if isinstance(found, dict):
        found = found[features_key(list(map(str, found)), place, kind)]
    if isinstance(found, PickledArray):
        check_shape(found.shape, found.dtype, place, kind)
        return found.read()
    if not isinstance(found, np.ndarray):
        raise UserError(f"{place}: expected an array, found {type(found).__name__}.")
    return found


def _read_hdf5(group: Any, name: str, place: str, kind: Kind) -> np.ndarray:
    """Reads a video's dataset, or the one in its group. Links into other files are never followed."""
    import h5py

    elsewhere = UserError(f"{place}: this entry is a link, or keeps its data in another file. Store the array itself.")
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise elsewhere
    found = group[name]
    if isinstance(found, h5py.Group):
        return _read_hdf5(found, features_key(list(found), place, kind), place, kind)
    if found.external or found.is_virtual:
        raise elsewhere
    check_shape(found.shape, found.dtype, place, kind)
    return found[()]
