"""The files of a run. Each is written whole or not at all."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from vmrjax import __version__
from vmrjax._support.downloads import VECTOR_SETS
from vmrjax._support.errors import UserError, check_format, file_errors
from vmrjax._support.files import LEFTOVERS, unused_path, write_atomic
from vmrjax._support.text_files import read_json
from vmrjax.config.overrides import flatten
from vmrjax.config.settings import FOR_THE_MACHINE, PLACES, ReadOptions, Settings
from vmrjax.data.annotations.writing import as_lighthouse
from vmrjax.data.features.source import stream_paths
from vmrjax.data.published_encoders import ENCODERS
from vmrjax.data.text.vocabulary import ENCODED, LEARNED, Vocabulary, read_vocabulary, write_vocabulary
from vmrjax.data.training_videos import TrainingVideos, hashed_id
from vmrjax.inference.prototypes import Prototypes
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.spans import Moment
from vmrjax.storage.checkpoints import Checkpoints
from vmrjax.storage.logs import own_paths
from vmrjax.storage.migrations.runs import FORMAT, record_of
from vmrjax.storage.prototypes import PROTOTYPES, read_prototypes, write_prototypes
from vmrjax.storage.results import Results

_ABOUT = ("format", "versions", "fingerprints", "run")
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "numpy", "tensorflow-datasets", "grain")
# The length is compared in steps, and the way that labels are read through their fingerprints.
_FREE = ("train.epochs", "train.steps", *FOR_THE_MACHINE, *(f"data.{name}" for name in vars(ReadOptions())))
_LOCK = ".lock"


class InUseError(UserError):
    """Another process holds the work directory."""


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise UserError(f"{path}: a work directory must be a local folder.")
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._config = self.path / "config.json"
        self._metrics = self.path / "metrics.json"
        self._vocabulary = self.path / "vocabulary.npz"
        self._training_videos = self.path / "training_videos.json"
        self._seen = self.path / "seen_videos.json"
        self._time = self.path / "time.json"
        self.submission = self.path / "submission"
        self._by_split = (self.path / "predictions", self.path / "labels", self.submission)

    @property
    def has_run(self) -> bool:
        return self._config.exists()

    @property
    def is_finished(self) -> bool:
        return self._metrics.exists()

    @property
    def has_results(self) -> bool:
        """Returns whether a step was taken. A run that failed before that may be tried again with other settings."""
        log = own_paths(self.path)[0]
        return self.is_finished or self.checkpoints.folder.exists() or (log.exists() and log.stat().st_size > 0)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with file_errors(self.path, "write in the work directory", "Choose another --workdir."):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InUseError(f"{self.path}: another run is using this work directory. Choose another.") from None
            for folder in (self.path, *self._by_split):
                for leftover in folder.glob(LEFTOVERS):
                    leftover.unlink()
        try:
            yield
        finally:
            lock.release()

    def refuse_other(self, settings: Settings, fingerprints: Mapping[str, str] | None = None, steps: int = 0) -> None:
        """Raises unless the folder is free, or holds this very run, or a shorter one."""
        if not self.has_run:
            self._refuse_foreign_files()
        if not (stored := self.read_earlier_run()):
            return
        old, new = (flatten(one.as_stored()) for one in (stored.settings, settings))
        names = [name for name in old | new if _differs(name, old.get(name), new.get(name))]
        differences = []
        if fingerprints is not None:
            before = stored.fingerprints
            changed = [name for name in {**before, **fingerprints} if before.get(name) != fingerprints.get(name)]
            differences = [f"  {name}: the content differs" for name in changed]
            if steps < (stored.steps or 0) and not changed:
                names += [name for name in ("train.epochs", "train.steps") if old[name] != new[name]]
                differences = [f"  A run of {stored.steps} steps can be made longer, but not cut to {steps}."]
        differences[:0] = [
            f"  {name}: {old.get(name, 'not set')} there, {new.get(name, 'not set')} here" for name in names
        ]
        if differences:
            raise UserError(
                f"{self._config} belongs to another run, which is left as it is:\n" + "\n".join(differences) + "\n"
                "Choose another --workdir, or repeat that run's settings to resume it."
            )

    def has_settings(self, settings: Settings) -> bool:
        """Returns whether the stored run has these settings, paths included, but for those that suit a machine."""
        stored, ignored = flatten(self.read_run().settings.as_stored()), dict.fromkeys(FOR_THE_MACHINE)
        return stored | ignored == flatten(_with_full_paths(settings)) | ignored

    def write_run(self, run: RunRecord) -> None:
        versions = {"vmrjax": __version__, "python": platform.python_version()}
        versions |= {library: importlib.metadata.version(library) for library in _LIBRARIES}
        if self.is_finished:
            # Only the places may have changed. The rest tells how the results were made.
            run, versions = (
                dataclasses.replace(self.read_run(), settings=run.settings),
                read_json(self._config)["versions"],
            )
        about = {"format": FORMAT, "versions": versions, "fingerprints": run.fingerprints, "run": run.stored_facts()}
        write_atomic(self._config, json.dumps(_with_full_paths(run.settings) | about, indent=2) + "\n")

    def read_run(self) -> RunRecord:
        if not self.has_run:
            raise UserError(f"{self._config}: no such file. Name a work directory that `vmrjax train` wrote.")
        stored = read_json(self._config)
        if isinstance(stored, dict) and isinstance(stored.get("format"), int):
            check_format(self._config, stored["format"], FORMAT)
        if not isinstance(stored, dict) or not all(name in stored for name in _ABOUT):
            raise UserError(f"{self._config}: this is not the config of a vmrjax run. Choose another --workdir.")
        return record_of(stored, {name: value for name, value in stored.items() if name not in _ABOUT})

    def read_earlier_run(self) -> RunRecord | None:
        """Returns the stored run, if there is one with results to keep to."""
        run = self.read_run() if self.has_run else None
        return run if self.has_results else None

    def write_vocabulary(self, vocabulary: Vocabulary) -> None:
        write_vocabulary(self._vocabulary, vocabulary)

    def write_prototypes(self, prototypes: Prototypes) -> None:
        """A finished run keeps those that its results were made with."""
        if not (self.is_finished and (self.path / PROTOTYPES).exists()):
            write_prototypes(self.path, prototypes)

    def read_model(self) -> SavedModel:
        """Returns the model of the best checkpoint. Nothing in the folder changes."""
        run = self.read_run()
        step, params, _ = Checkpoints(self.checkpoints.folder, read_only=True).best()
        vocabulary = prototypes = None
        if "words" in run.fingerprints:
            vocabulary = read_vocabulary(self._vocabulary, run.settings.data, "Repeat the train command to restore it.")
        if run.uses_prototypes:
            prototypes = read_prototypes(self.path, "Repeat the train command without that file, to restore it.")
        own = frozenset(map(hashed_id, read_json(self._training_videos)))
        return SavedModel(run, params, vocabulary, step, own, self.read_seen(), prototypes=prototypes)

    def reopen_if_shorter(self, steps: int) -> int | None:
        """Keeps a shorter run's figures under another name, and returns its length."""
        before = (self.read_run().steps or 0) if self.has_run else steps
        if before >= steps:
            return None
        if self.is_finished:
            with file_errors(self._metrics, "rename the file"):
                self._metrics.replace(unused_path(self.path / f"metrics_after_{before}_steps.json"))
        return before

    def write_training_videos(self, videos: set[str], seen: TrainingVideos) -> None:
        write_atomic(self._training_videos, json.dumps(sorted(videos)) + "\n")
        write_atomic(self._seen, json.dumps(seen.contents) + "\n")

    def read_seen(self) -> TrainingVideos:
        """Returns the videos that the model has seen. Version 0.1 recorded only the ids of the run's own."""
        if self._seen.exists():
            return TrainingVideos(read_json(self._seen))
        return TrainingVideos.of(read_json(self._training_videos) if self._training_videos.exists() else (), {})

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.jsonl"

    def write_predictions(
        self,
        split: str,
        examples: Sequence[Example],
        answers: Sequence[Sequence[Moment]],
        presence: list[float] | None,
        saliency: Sequence[Sequence[float]] = (),
    ) -> None:
        records: list[dict[str, Any]] = [
            {"video": example.video.name, "sentence": example.sentence, "moments": moments}
            for example, moments in zip(examples, answers, strict=True)
        ]
        for record, probability in zip(records, presence or (), strict=False):
            record["presence"] = probability
        for record, scores in zip(records, saliency, strict=False):
            record["pred_saliency_scores"] = scores
        write_atomic(self.predictions_file(split), "".join(json.dumps(record) + "\n" for record in records))

    def labels_file(self, split: str) -> Path:
        return self.path / "labels" / f"{split}.jsonl"

    def write_labels(self, split: str, examples: Sequence[Example]) -> None:
        """Writes a split's labels, so that the predictions can be judged where the data is not at hand."""
        write_atomic(self.labels_file(split), as_lighthouse([example.as_query() for example in examples]))

    def write_metrics(self, results: Results) -> None:
        write_atomic(self._metrics, json.dumps(results, indent=2) + "\n")

    def write_time(self, seconds: Mapping[str, float]) -> None:
        write_atomic(self._time, json.dumps(seconds, indent=2) + "\n")

    def read_metrics(self) -> Results:
        return read_json(self._metrics)

    def _refuse_foreign_files(self) -> None:
        ours = (self.checkpoints.folder, *own_paths(self.path), self._metrics, self._vocabulary, self._seen)
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path}: this is a file. Choose a folder as --workdir.")
        more = (self._training_videos, self._time, self.path / PROTOTYPES, *self._by_split)
        if taken := [path.name for path in (*ours, *more) if path.exists()]:
            raise UserError(
                f"{self.path} has no config.json, but holds {', '.join(taken)}, which a run would overwrite. "
                "Choose another --workdir."
            )


def _with_full_paths(settings: Settings) -> dict[str, Any]:
    full = {}
    if settings.data.features:
        full["data.features"] = ",".join(str(path.resolve()) for path in stream_paths(settings.data.features))
    for name, value in settings.flat().items():
        is_path = name in PLACES and name not in full and value not in ("", LEARNED, *VECTOR_SETS, *ENCODERS)
        if is_path and Path(value).expanduser().exists():
            full[name] = str(Path(value).expanduser().resolve())
    return settings.overridden(full).as_stored()


def _differs(name: str, old: Any, new: Any) -> bool:
    if name in PLACES:
        return old != new and (
            (name == "data.words" and bool({LEARNED, ENCODED} & {old, new}))
            or (name == "init_from" and "" in (old, new))
        )
    return old != new and name not in _FREE
