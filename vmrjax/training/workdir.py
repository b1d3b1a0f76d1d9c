"""The files of a run. Each is written whole or not at all."""

import contextlib
import hashlib
import importlib.metadata
import io
import json
import os
import platform
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from vmrjax import __version__
from vmrjax.config.overrides import flatten
from vmrjax.config.presets import from_stored, to_stored
from vmrjax.data.downloads import VECTOR_SETS
from vmrjax.data.examples import Example
from vmrjax.data.features.source import stream_paths
from vmrjax.data.text_files import read_json
from vmrjax.data.vocabulary import LEARNED, Vocabulary
from vmrjax.errors import UserError, file_errors
from vmrjax.evaluation.table import Results
from vmrjax.moments.spans import Moment

FORMAT = 1
_ABOUT = ("format", "versions", "fingerprints", "run")
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "tensorflow-datasets", "grain")
# Where the data lies is no part of a run; what it holds is compared through its fingerprints.
_PLACES = ("data.annotations", "data.features", "data.words")
_LOCK = ".lock"
_PARTIAL = ".partial"


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise UserError(f"{path}: a work directory must be a local folder.")
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.train_log = StepLog(self.path / "train.jsonl")
        self.validation_log = StepLog(self.path / "validation.jsonl")
        self._config, self._metrics = self.path / "config.json", self.path / "metrics.json"
        self._vocabulary = self.path / "vocabulary.npz"
        self._training_videos = self.path / "training_videos.json"

    @property
    def has_run(self) -> bool:
        return self._config.exists()

    @property
    def is_finished(self) -> bool:
        return self._metrics.exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with file_errors(self.path, "write in the work directory", "Choose another --workdir."):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UserError(f"{self.path}: another run is using this work directory. Choose another.") from None
        try:
            yield
        finally:
            lock.release()

    def refuse_other(self, config: ConfigDict, fingerprints: dict[str, str] | None = None) -> None:
        """Raises unless the folder is free, or holds this very run."""
        if not self.has_run:
            self._refuse_foreign_files()
            return
        stored = self._read_record()
        old, new = (flatten(settings) for settings in (_settings(stored), to_stored(config)))
        differences = [
            f"  {name}: {old.get(name, 'not set')} there, {new.get(name, 'not set')} here"
            for name in old | new
            if old.get(name) != new.get(name) and (name not in _PLACES or LEARNED in (old.get(name), new.get(name)))
        ]
        if fingerprints is not None:
            before = stored["fingerprints"]
            changed = [name for name in before | fingerprints if before.get(name) != fingerprints.get(name)]
            differences += [f"  {name}: the content differs" for name in changed]
        if differences:
            raise UserError(
                f"{self._config} belongs to another run, which is left as it is:\n" + "\n".join(differences) + "\n"
                "Choose another --workdir, or repeat that run's settings to resume it."
            )

    def write_run(
        self, config: ConfigDict, fingerprints: dict[str, str], run: dict[str, Any], vocabulary: Vocabulary | None
    ) -> None:
        settings = to_stored(config)
        if config.data.features:
            settings["data"]["features"] = ",".join(str(path.resolve()) for path in stream_paths(config.data.features))
        for name in ("annotations", "words"):
            place = Path(settings["data"][name]).expanduser()
            if settings["data"][name] not in ("", LEARNED, *VECTOR_SETS) and place.exists():
                settings["data"][name] = str(place.resolve())
        versions = {"vmrjax": __version__, "python": platform.python_version()}
        versions |= {library: importlib.metadata.version(library) for library in _LIBRARIES}
        about = {"format": FORMAT, "versions": versions, "fingerprints": fingerprints, "run": run}
        _write(self._config, json.dumps(settings | about, indent=2) + "\n")
        if vocabulary:
            arrays = io.BytesIO()
            np.savez(arrays, text=np.frombuffer(_text_of(vocabulary), np.uint8), vectors=vocabulary.vectors)
            _write(self._vocabulary, arrays.getvalue())

    def read_run(self) -> tuple[ConfigDict, dict[str, Any]]:
        """The run's config, and what else `config.json` records."""
        if not self.has_run:
            raise UserError(f"{self._config}: no such file. Name a work directory that `vmrjax train` wrote.")
        stored = self._read_record()
        return from_stored(_settings(stored)), {name: stored[name] for name in _ABOUT}

    def read_vocabulary(self, data: ConfigDict) -> Vocabulary:
        try:
            with np.load(self._vocabulary) as arrays:
                text, vectors = json.loads(arrays["text"].tobytes()), arrays["vectors"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self._vocabulary}: cannot read it ({error}). Repeat the train command to restore it."
            ) from None
        return Vocabulary(data.tokenizer, data.max_words, tuple(text["words"]), vectors, text["alphabet"])

    def write_training_videos(self, videos: set[str]) -> None:
        _write(self._training_videos, json.dumps(sorted(videos)) + "\n")

    def read_training_videos(self) -> set[str]:
        return set(read_json(self._training_videos))

    def write_predictions(self, split: str, examples: Sequence[Example], answers: Sequence[Sequence[Moment]]) -> None:
        lines = (
            json.dumps({"video": example.video.name, "sentence": example.sentence, "moments": moments}) + "\n"
            for example, moments in zip(examples, answers, strict=True)
        )
        _write(self.path / "predictions" / f"{split}.jsonl", "".join(lines))

    def write_metrics(self, results: Results) -> None:
        _write(self._metrics, json.dumps(results, indent=2) + "\n")

    def read_metrics(self) -> Results:
        return read_json(self._metrics)

    def _read_record(self) -> dict[str, Any]:
        stored = read_json(self._config)
        if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
            raise UserError(
                f"{self._config}: format {stored['format']} is newer than this vmrjax's {FORMAT}. Upgrade it."
            )
        if not isinstance(stored, dict) or not all(name in stored for name in _ABOUT):
            raise UserError(f"{self._config}: this is not the config of a vmrjax run. Choose another --workdir.")
        return stored

    def _refuse_foreign_files(self) -> None:
        ours = (self.checkpoints, self.train_log.path, self.validation_log.path, self._metrics, self._vocabulary)
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path}: this is a file. Choose a folder as --workdir.")
        if taken := [path.name for path in (*ours, self._training_videos, self.path / "predictions") if path.exists()]:
            raise UserError(
                f"{self.path} has no config.json, but holds {', '.join(taken)}, which a run would overwrite. "
                "Choose another --workdir."
            )


class StepLog:
    """A JSON line for each logged step."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, line: dict[str, Any]) -> None:
        with file_errors(self.path, "write the log"), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def rewind(self, step: int) -> None:
        """Forgets what came after the checkpoint that a run resumes from, a torn last line included."""
        kept = []
        for line in self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []:
            with contextlib.suppress(ValueError):
                if line.endswith(b"\n") and json.loads(line)["step"] <= step:
                    kept.append(line)
        _write(self.path, b"".join(kept))


def vocabulary_fingerprint(vocabulary: Vocabulary) -> str:
    return hashlib.sha256(_text_of(vocabulary) + vocabulary.vectors.tobytes()).hexdigest()


def _text_of(vocabulary: Vocabulary) -> bytes:
    return json.dumps({"words": vocabulary.words, "alphabet": vocabulary.alphabet}).encode()


def _settings(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name not in _ABOUT}


def _write(path: Path, content: str | bytes) -> None:
    partial = path.with_name(path.name + _PARTIAL)
    with file_errors(path, "write the file"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
