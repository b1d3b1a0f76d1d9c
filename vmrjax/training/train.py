"""`train`: the whole job, from a config to a table."""

import contextlib
import dataclasses
import functools
import logging
import os

import numpy as np
from ml_collections import ConfigDict

from vmrjax._support.errors import UserError
from vmrjax._support.files import write_atomic
from vmrjax._support.sharding import make_mesh
from vmrjax.config.loading import load_config
from vmrjax.config.settings import Settings
from vmrjax.data.training_videos import TrainingVideos
from vmrjax.inference.record import RunRecord
from vmrjax.inference.similarity import Similarity
from vmrjax.models.base.model import Params
from vmrjax.models.base.prior import Prior, Vector
from vmrjax.storage.checkpoints import Saved, Score
from vmrjax.storage.logs import Callback, named, own_paths
from vmrjax.storage.results import Results
from vmrjax.storage.warm_start import WarmStart
from vmrjax.storage.workdir import Workdir
from vmrjax.training import hosts
from vmrjax.training.evaluation.results import Evaluation, measure, warn_of_seen
from vmrjax.training.evaluation.submission import submit
from vmrjax.training.evaluation.validation import validated, with_prototypes_if_better
from vmrjax.training.job import Job
from vmrjax.training.loop import Loop
from vmrjax.training.setup import Setup, checked_settings, set_up, training_examples
from vmrjax.training.stopwatch import Stopwatch, describe_time

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict | str,
    workdir: str | os.PathLike[str],
    *,
    profile: bool = False,
    callback: Callback | None = None,
) -> Results:
    """Prepares the data, trains or resumes, and scores every test split. Returns what `metrics.json` holds.

    With `profile`, a few steps are traced into the work directory. `callback(figures, step)` is given each logged line,
    with names such as `train/loss` and `validation/mIoU`, and at the end the test splits', such as `test/mIoU`.
    """
    if not (callback is None or callable(callback)):
        raise UserError(f"callback must be a function of the figures and the step, not {callback!r:.60}.")
    folder = Workdir(workdir)
    results = train_run(_settings_of(config), folder, profile, callback)
    if callback and hosts.is_first():
        figures = {name: value for split, found in results.items() for name, value in named(split, found).items()}
        callback(figures, folder.read_run().steps or 0)
    return results


def make_job(config: ConfigDict | str) -> Job:
    """Prepares the data, and returns the first state, the batches and the step, for a training loop of your own."""
    settings = checked_settings(_settings_of(config))
    if not (job := set_up(settings).job):
        raise UserError(f"{settings.model.backbone} is fitted in one go, and has no training step. Use `vmrjax.train`.")
    if settings.init_from:
        raise UserError("init_from is done by `vmrjax.train`. Leave it empty in a loop of your own.")
    return job


def train_run(
    settings: Settings,
    folder: Workdir,
    profile: bool = False,
    callback: Callback | None = None,
    started: float | None = None,
) -> Results:
    """`started` is the reading of `time.perf_counter` at which the user began to wait, if that was before now."""
    stopwatch = Stopwatch(started)
    with contextlib.ExitStack() as lock:
        with stopwatch.spent_on("starting"):
            earlier = hosts.on_first(folder.read_earlier_run)
            settings = checked_settings(settings, earlier)
            hosts.on_first(folder.refuse_other, settings)
            setup = hosts.first_then_others(lambda: set_up(settings, earlier))
            hosts.check_same("data", dict(setup.unfitted.run.fingerprints))
            claimed = hosts.on_first(_claim, folder, setup, lock)
        if claimed is None:
            _log.info("%s is finished; nothing to train", folder.path)
            return hosts.on_first(folder.read_metrics)
        run, start = claimed
        if setup.job:
            first_weights = functools.partial(start.weights, vocabulary=setup.unfitted.vocabulary)
            loop = Loop(setup.job, make_mesh(), folder, functools.partial(_validate, setup), stopwatch, callback)
            loop.run(first_weights, profile)
        else:
            with stopwatch.spent_on("steps"):
                hosts.on_first(_fit_prior, setup, folder)
        with stopwatch.spent_on("scoring"):
            results = _score_best(setup, run, folder)
        seconds = stopwatch.seconds()
        hosts.on_first(folder.write_time, seconds)
        _log.info("%s", describe_time(seconds))
        return results


def _score_best(setup: Setup, run: RunRecord, folder: Workdir) -> Results:
    step, params, _ = hosts.on_first(folder.checkpoints.best)
    saved = setup.unfitted._replace(run=run, params=params, step=step, seen=hosts.on_first(folder.read_seen))
    saved, fitted = with_prototypes_if_better(saved, setup.dataset, setup.predictor.with_params(params))
    run = validated(saved, setup.dataset, fitted)
    hosts.on_first(folder.write_run, run)
    evaluation = Evaluation(saved._replace(run=run), setup.dataset, fitted)
    submit(evaluation, folder)
    return evaluation.score(folder)


def _settings_of(config: ConfigDict | str) -> Settings:
    return Settings.of(load_config(config) if isinstance(config, str) else config)


def _validate(setup: Setup, params: Params) -> dict[str, float]:
    run = setup.unfitted.run
    examples = setup.dataset.splits[run.chosen_on or "val"].examples
    answers = setup.predictor.with_params(params).predict(examples, "Validating")
    return measure(examples, answers, run.settings.evaluation)


def _fit_prior(setup: Setup, folder: Workdir) -> None:
    """A prior has no steps to log and no checkpoint to choose, so no video is held out."""
    assert isinstance(setup.model, Prior)

    def vector_of(sentence: str) -> Vector:
        assert isinstance(setup.predictor, Similarity)
        return setup.predictor.vector_of(sentence, None)

    write_atomic(own_paths(folder.path)[0], "")
    if folder.checkpoints.latest() is None:
        fitted = setup.model.fit_on(setup.dataset.whole_train(), setup.dataset.wrong, vector_of)
        folder.checkpoints.save(Saved(0, {name: np.asarray(array) for name, array in fitted.items()}))
    folder.checkpoints.set_score(0, Score(0.0, is_regular=True))


def _claim(folder: Workdir, setup: Setup, lock: contextlib.ExitStack) -> tuple[RunRecord, WarmStart] | None:
    """Locks the work directory and records the run. Returns that record and what to start from, or None if done."""
    run, vocabulary = setup.unfitted.run, setup.unfitted.vocabulary
    settings, steps, start = run.settings, run.steps or 0, WarmStart.of(run.settings, folder)
    run = dataclasses.replace(run, fingerprints={**run.fingerprints, **start.fingerprints})
    if folder.is_finished and not os.access(folder.path, os.W_OK) and (folder.read_run().steps or 0) >= steps:
        folder.refuse_other(settings, run.fingerprints, steps)
        return None
    start.check(vocabulary)
    lock.enter_context(folder.locked())
    folder.refuse_other(settings, run.fingerprints, steps)
    if folder.is_finished and (folder.read_run().steps or 0) < steps:
        # A checkpoint that cannot be read just now must stop a longer run before the finished one is touched.
        folder.checkpoints.latest()
    if folder.checkpoints.steps and not folder.is_finished and (before := folder.read_run().precision) != run.precision:
        _log.warning("This run was in %s so far. Here it goes on in %s", before, run.precision)
    if (shorter := folder.reopen_if_shorter(steps)) and settings.train.schedule == "linear":
        _log.warning("The learning rate fell towards step %d. It now jumps to the slope of the longer run", shorter)
    videos = {example.video.name for example in training_examples(settings, setup.dataset)}
    videos |= {query.video.name for query in (setup.job.absent if setup.job else ())}
    inherited = folder.read_seen() if folder.has_results else TrainingVideos()
    if start.donor:
        inherited = start.donor.seen
        warn_of_seen(inherited, setup.dataset, "The run in init_from")
    folder.write_run(run)
    if vocabulary:
        folder.write_vocabulary(vocabulary)
    if setup.unfitted.prototypes:
        folder.write_prototypes(setup.unfitted.prototypes)
    folder.write_training_videos(videos, inherited | TrainingVideos.of(videos, setup.dataset.contents))
    return None if folder.is_finished else (run, start)
