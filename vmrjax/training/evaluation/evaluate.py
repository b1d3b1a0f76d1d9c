"""`evaluate`: a saved model, tried on its own data again or on other data."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, first_few
from vmrjax._support.outputs import OutputFolder
from vmrjax.config.loading import build_model
from vmrjax.config.presets import dataset_settings
from vmrjax.config.settings import DataSettings, ReadOptions, Settings
from vmrjax.data.annotations.folders import read_tables
from vmrjax.data.prepare import prepare_dataset
from vmrjax.data.published_encoders import short_name
from vmrjax.inference.assembly import for_dataset
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.inference.streams import check_joined, in_order
from vmrjax.storage.exports import read_model
from vmrjax.storage.migrations.outputs import files_of_evaluate
from vmrjax.storage.results import Results
from vmrjax.storage.workdir import Workdir
from vmrjax.training.evaluation.results import Evaluation
from vmrjax.training.evaluation.submission import submit
from vmrjax.training.evaluation.words import with_new_vectors, with_new_words
from vmrjax.training.setup import check_has_features

Place = str | os.PathLike[str]

_NAMING_THE_DATA = ("dataset", "annotations", "features", "videos")
# Everything else was fixed by training.
_FREE_IN_EVALUATION = (
    *(f"data.{name}" for name in (*_NAMING_THE_DATA, "encoder", "frames_per_second", "words", "missing", "insert_")),
    *(f"data.{name}" for name in ("text_features", "seconds_per_row", "swap_val_and_test", *vars(ReadOptions()))),
    *("evaluation.", "model.convolution", "model.precision", "model.cut_videos"),
)

_log = logging.getLogger(__name__)


def evaluate(workdir: Place, overrides: Mapping[str, Any] | None = None, out: Place | None = None) -> Results:
    """Scores a run's best checkpoint or an export, on other data with overrides such as `{"data.features": PATH}`.

    The model's own files are left alone. Predictions and metrics are written to `out`, if it is given.
    """
    if out is None:
        return open_evaluation(workdir, overrides or {}).score(None)
    if Workdir(out).has_run:
        raise UserError(f"{out} holds a run, whose results are never overwritten. Choose another --out.")
    target = OutputFolder(Workdir(out).path, "evaluate", recognise=files_of_evaluate)
    target.check(["metrics.json"])
    evaluation = open_evaluation(workdir, overrides or {})
    if annotations := evaluation.saved.run.settings.data.annotations:
        target = dataclasses.replace(target, inputs=[Path(annotations).expanduser()])
    with target.writing() as folder:
        submit(evaluation, Workdir(folder))
        return evaluation.score(Workdir(folder))


def open_evaluation(model: Place, overrides: Mapping[str, Any]) -> Evaluation:
    """Reads a work directory or an export, and prepares its own data or that which the overrides name."""
    saved = read_model(model)
    trained, settings = saved.run, _settings_for(saved.run, overrides)
    check_has_features(settings)
    data = settings.data
    is_other_data = any(getattr(data, name) != getattr(trained.settings.data, name) for name in _NAMING_THE_DATA)
    dataset = prepare_dataset(settings, tests_only=is_other_data and not _is_the_training_table(data, saved))
    if replaced := saved.seen.replaced_among((one.video.name for one in dataset.all_examples()), dataset.contents):
        _log.warning("These have the id of a training video, but other content: %s", first_few(replaced, 3))
    changed = [name for name, digest in dataset.fingerprints.items() if trained.fingerprints.get(name) != digest]
    if changed and trained.fingerprints and not is_other_data:
        _log.warning("The data has changed since training: %s", ", ".join(changed))
    if build_model(settings).uses_video:
        doubt = trained.check_features(data.features or data.videos, dataset.feature_width, dataset.origin)
        if "features" in changed:
            first = next(iter(dataset.all_examples())).video
            check_joined(trained.streams, data.unit_streams, first.read(), data.features)
        if doubt and "features" in changed:
            _log.warning("%s", doubt)
    if vocabulary := saved.vocabulary:
        if vocabulary.is_precomputed or "data.text_features" in overrides:
            vocabulary = with_new_vectors(vocabulary, dataset, data, overrides)
        elif set(changed) - {"features"} or vocabulary.encoder or "data.words" in overrides:
            # An imported VSLNet has all the vectors that the original had, and its own for any other word.
            more = saved.more_words or (vocabulary.only(()) if trained.steps is None else None)
            vocabulary = with_new_words(vocabulary, more, dataset, data, insist="data.words" in overrides)
        vocabulary.report(dataset.sentences(tests_only=True))
    saved = saved._replace(run=dataclasses.replace(trained, settings=settings), vocabulary=vocabulary)
    return Evaluation(saved, dataset, for_dataset(saved, dataset))


def _settings_for(run: RunRecord, overrides: Mapping[str, Any]) -> Settings:
    implied: dict[str, Any] = {"data.videos": ""} if "data.features" in overrides else {}
    if "data.videos" in overrides:
        implied["data.features"] = ""
        if run.origin:
            implied["data.frames_per_second"] = run.origin.rate
            implied |= {"data.encoder": run.origin.encoder} if short_name(run.origin.encoder) else {}
    if (dataset := overrides.get("data.dataset", run.settings.data.dataset)) != run.settings.data.dataset:
        # Another dataset brings its own insertion and its own protocol.
        own = ("data.insert_seconds", "data.insert_below_share", "evaluation.")
        brought = {name: value for name, value in dataset_settings(dataset).flat().items() if name.startswith(own)}
        run = dataclasses.replace(run, settings=Settings.from_flat(run.settings.flat() | brought))
    settings = run.settings.overridden(implied | dict(overrides))
    if fixed := [name for name in overrides if not name.startswith(_FREE_IN_EVALUATION)]:
        raise UserError(f"--config.{fixed[0]} was fixed by training. Only the data and the metrics can change here.")
    if "data.features" in overrides:
        settings = settings.overridden({"data.features": in_order(run.streams, settings.data.features)})
    return settings


def _is_the_training_table(data: DataSettings, saved: SavedModel) -> bool:
    """Wherever that table lies now, it must be split as it was for training, and not be taken as all test."""
    files = read_tables(data.annotations, data) if data.dataset == "custom" else []
    return saved.was_trained_within(query.video for file in files for query in file.queries)
