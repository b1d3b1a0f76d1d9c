"""Finds finished runs, with the captions that a sweep left beside them, and tells which of them are comparable."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, check_format, first_few
from vmrjax._support.files import write_atomic
from vmrjax._support.text_files import read_json
from vmrjax.analysis.scoring.predictions import read_predictions
from vmrjax.config.loading import build_model
from vmrjax.config.settings import FOR_THE_MACHINE, PLACES, Settings
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.splitting import in_distribution
from vmrjax.data.video_ids import bare_id
from vmrjax.inference.record import RunRecord
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import Spans
from vmrjax.ops.queries import Query
from vmrjax.storage.results import Results
from vmrjax.storage.workdir import Workdir

VAL = "val"
FAILURE_FILE = "failed.txt"
_CAPTION_FILE = "row.json"
_CAPTION_FORMAT = 1
# These settings change no figure, or only through the data, which has its own fingerprints.
_IMMATERIAL = ("seed", "train.log_every", "data.hold_out", "data.exact", "data.mend", *FOR_THE_MACHINE)
# Only a method brings an estimator.
_OF_AN_ESTIMATOR = ("train.estimator_speed", "train.estimator_limit")
# These fingerprints describe a model, and not its data.
_MODEL_FINGERPRINTS = ("words", "init_from")
_SPLIT_FACTS = ("n", "annotations", "insert_seconds", "insert_at", "left_out")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Caption:
    """What a sweep leaves beside a row's runs, so that a report can name the row and give its published figures."""

    sweep: str = ""
    note: str = ""
    column: str = ""
    name: str = ""
    # The positions of the column and of the row.
    order: Sequence[int] = ()
    against: str = ""
    metrics: Sequence[str] = ()
    splits: Sequence[str] = ()
    # Split → metric → figure.
    published: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)

    def write(self, folder: Path) -> None:
        # Reading comes first, since it refuses a file of that name that is no caption.
        self.read(folder)
        stored = {"format": _CAPTION_FORMAT, **dataclasses.asdict(self)}
        write_atomic(folder / _CAPTION_FILE, json.dumps(stored, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Caption":
        """Returns the folder's caption, or an empty one if it has none."""
        if not (path := folder / _CAPTION_FILE).exists():
            return cls()
        stored = read_json(path)
        try:
            check_format(path, stored["format"], _CAPTION_FORMAT)
            return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
        except (KeyError, TypeError):
            raise UserError(f"{path}: the file is damaged. Delete it, and repeat the sweep command.") from None


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    workdir: Workdir
    record: RunRecord
    results: Results
    caption: Caption

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def is_network(self) -> bool:
        return bool(self.record.steps)

    @property
    def is_blind_in_windows(self) -> bool:
        """Tells whether a blind model was trained in windows, which version 0.1 allowed and which cripples it."""
        with contextlib.suppress(UserError):
            return bool(self.record.window_seconds) and not build_model(self.settings).uses_video
        return False

    @functools.cached_property
    def data_key(self) -> str:
        """Returns a key that is equal for runs with the same labels, features, splits and conventions."""
        fingerprints = self.record.fingerprints
        content = {name: digest for name, digest in fingerprints.items() if name not in _MODEL_FINGERPRINTS}
        splits = {split: [found.get(name) for name in _SPLIT_FACTS] for split, found in self.results.items()}
        # One table can be split in several ways.
        tested = read_predictions(self.workdir.predictions_file(in_distribution(self.results)))
        held_out = [self.settings.data.validation_share, sorted({bare_id(found.video or "") for found in tested})]
        conventions = [getattr(self.settings.evaluation, name) for name in vars(Conventions())]
        return json.dumps([content, splits, held_out, conventions], sort_keys=True)

    @functools.cached_property
    def choices(self) -> dict[str, Any]:
        """Returns the settings that can change a figure. They are equal for runs that differ only in their seed."""
        idle = (*PLACES, *_IMMATERIAL, *(() if self.settings.model.methods else _OF_AN_ESTIMATOR))
        return {name: value for name, value in self.settings.flat().items() if name not in idle} | {
            # Word vectors count by their content.
            "data.words": self.record.fingerprints.get("words", "")[:8],
            "data.window_seconds": self.record.window_seconds or 0.0,
            "init_from": bool(self.settings.init_from),
            "model.precision": self.record.precision,
        }

    def shown(self, setting: str) -> str:
        """Returns the value of one of its choices as a reader knows it."""
        if setting == "data.words":
            return (
                Path(self.settings.data.text_features or self.settings.data.words).name if self.is_network else "none"
            )
        value = self.choices.get(setting)
        return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)

    def labels(self, with_val: bool = False) -> dict[str, list[Query]]:
        """Returns the queries of `train` and the test splits. A run that stored none needs its data where it was."""
        files = {split: self.workdir.labels_file(split) for split in ("train", *[VAL] * with_val, *self.results)}
        if all(path.exists() for path in files.values()):
            read = {split: read_annotations(path).queries for split, path in files.items()}
            return {split: [query for query in queries if not query.is_absent] for split, queries in read.items()}
        from vmrjax.data.prepare import prepare_dataset

        try:
            dataset = prepare_dataset(self.settings)
        except UserError as error:
            raise UserError(f"{self.workdir.path} holds no labels, and its data cannot be read: {error}") from None
        if dataset.fingerprints.items() - self.record.fingerprints.items():
            raise UserError(f"{self.workdir.path} holds no labels, and its data has changed since it was trained.")
        return {split: [example.as_query() for example in dataset.splits[split].examples] for split in files}

    def answers(self, split: str, queries: Sequence[Query]) -> tuple[Spans, Sequence[Sequence[float]]] | None:
        """Returns each query's moments and any saliency. A run that was fitted to `val` too has none for that."""
        path = self.workdir.predictions_file(split)
        if split == VAL and not path.exists():
            from vmrjax.training.evaluation.evaluate import open_evaluation

            # Version 0.1 stored none.
            return open_evaluation(self.workdir.path, {}).answers_on_validation()
        predictions = read_predictions(path)
        if [bare_id(found.video or "") for found in predictions] != [bare_id(query.video) for query in queries]:
            raise UserError(
                f"{path} does not answer the queries of {split} one by one. "
                "Delete the run's metrics.json, and repeat its command to score it again."
            )
        return [found.moments for found in predictions], [found.saliency for found in predictions if found.saliency]


def find_runs(places: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """Returns the finished runs in or below these folders, and a note for each kind that is left out."""
    runs = []
    left_out: dict[str, list[str]] = {"failed": [], "are not finished": []}
    for place in places:
        if not place.is_dir():
            raise UserError(f"{place}: no such folder. Name a work directory, or a folder of them.")
    unlisted: list[OSError] = []
    folders = (folder for place in places for folder in _work_directories(place, unlisted.append))
    for path in {folder.resolve(): folder for folder in folders}.values():
        workdir = Workdir(path)
        if workdir.is_finished:
            runs.append(Run(workdir, workdir.read_run(), workdir.read_metrics(), Caption.read(path.resolve().parent)))
        else:
            state = "failed" if (path / FAILURE_FILE).exists() else "are not finished"
            left_out[state].append(str(Path(*path.resolve().parts[-3:])))
    notes = [
        f"{len(left):,} run(s) {state}, and are left out: {first_few(left, 3)}."
        for state, left in left_out.items()
        if left
    ]
    notes += [
        f"{Path(error.filename).name} cannot be listed ({error.strerror}), so any runs in it are left out."
        for error in unlisted
    ]
    for note in notes:
        _log.warning("%s", note)
    return runs, notes


def _work_directories(place: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    visited = set()
    for folder, children, files in os.walk(place, onerror=on_error, followlinks=True):
        is_run = FAILURE_FILE in files or ("config.json" in files and "training_videos.json" in files)
        is_new = Path(folder).resolve() not in visited
        visited.add(Path(folder).resolve())
        children[:] = sorted(children) if is_new and not is_run else []
        if is_run:
            yield Path(folder)
