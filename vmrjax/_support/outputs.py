"""Writes a command's results, replacing only what it can tell that it wrote, and never an input."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from vmrjax._support.errors import UserError, file_errors, first_few
from vmrjax._support.files import file_digest, staging_folder, write_atomic

# For each command, the files that it wrote in the folder, each with the hashes that it may have.
_MANIFEST = ".vmrjax-outputs"
Manifest = dict[str, dict[str, list[str]]]
_MARK_WITHIN_BYTES = 1000


@dataclasses.dataclass(frozen=True)
class OutputFolder:
    """A folder that may also hold the user's own files. One of ours that was edited since counts as the user's."""

    path: Path
    command: str
    # Files, or folders whose files were read.
    inputs: Sequence[Path] = ()
    # Version 0.1 kept no manifest, so this names its files by their content.
    recognise: Callable[[Path], Iterable[str]] = lambda folder: ()
    # Whether earlier results stay, as the clips of other queries do. Stale tables or figures would mislead.
    accumulates: bool = False
    # A pattern for the names of those that go all the same, since the new results take their place.
    supersedes: str = ""

    def check(self, names: Iterable[str] = ()) -> None:
        """Raises unless these files could be written now. Call it before the slow part."""
        with file_errors(self.path, "write there", "Choose another folder."):
            if self.path.exists() and not self.path.is_dir():
                raise UserError(f"{self.path}: this is a file. Choose a folder to write to.")
            manifest = self._manifest()
            present = [name for name in names if (self.path / name).exists()]
            if read := [name for name in present if self._is_input(name)]:
                raise UserError(
                    f"{self.path / read[0]} is an input, and would be overwritten. Write to another folder."
                )
            if foreign := [name for name in present if not self._is_ours(name, manifest)]:
                raise UserError(
                    f"{self.path} holds {first_few(foreign)}, which vmrjax did not write or which has changed since. "
                    "Nothing was replaced. Move that away, or write to another folder."
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder to fill. Its files move here once all are whole, and none is in the way."""
        self.check()
        with file_errors(self.path, "write there", "Choose another folder."), staging_folder(self.path) as staging:
            yield staging
            files = sorted(path for path in staging.rglob("*") if path.is_file())
            new = {path.relative_to(staging).as_posix(): [file_digest(path)] for path in files}
            self.check(name for name, digest in new.items() if self._is_input(name) or digest != self._digests(name))
            manifest = self._manifest()
            before = manifest.get(self.command, {})
            stale = [name for name in before if name not in new and self._is_ours(name, manifest)]
            # Both versions count as ours until the last file has moved, so a kill locks nobody out.
            self._record(manifest, before | {name: self._digests(name) + digest for name, digest in new.items()})
            for name in new:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            for name in new:
                (staging / name).replace(self.path / name)
            for name in stale:
                if (self.accumulates and not re.fullmatch(self.supersedes, name)) or self._is_input(name):
                    new[name] = before[name]
                else:
                    (self.path / name).unlink()
            self._record(manifest, new)

    def _is_input(self, name: str) -> bool:
        path = (self.path / name).resolve()
        return any(place.resolve() in (path, path.parent) for place in self.inputs) and path.exists()

    def _is_ours(self, name: str, manifest: Manifest) -> bool:
        is_inside = (self.path / name).resolve().is_relative_to(self.path.resolve())
        known = {digest for files in manifest.values() for digest in files.get(name, ())}
        return is_inside and not known.isdisjoint(self._digests(name))

    def _digests(self, name: str) -> list[str]:
        return [file_digest(self.path / name)] if (self.path / name).is_file() else []

    def _manifest(self) -> Manifest:
        # Whatever cannot be understood is not known to be ours.
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            if not (self.path / _MANIFEST).exists():
                return {self.command: {name: self._digests(name) for name in self.recognise(self.path)}}
            stored = json.loads((self.path / _MANIFEST).read_bytes())
            return {command: dict(files) for command, files in stored.items()}
        return {}

    def _record(self, manifest: Manifest, files: dict[str, list[str]]) -> None:
        write_atomic(self.path / _MANIFEST, json.dumps(manifest | {self.command: files}, indent=1) + "\n")


def has_mark(path: Path, mark: str) -> bool:
    """Returns whether the file has this text near its top, as every page of one kind does."""
    with file_errors(path, "read the file"), path.open("rb") as file:
        return mark.encode() in file.read(_MARK_WITHIN_BYTES)
