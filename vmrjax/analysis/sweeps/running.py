"""Trains a sweep's unfinished runs and carries on past those that fail, or only estimates how long they take."""

import collections
import contextlib
import dataclasses
import logging
import math
import os
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError
from vmrjax._support.files import write_atomic
from vmrjax._support.printing import printable
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax._support.tables import Table
from vmrjax.analysis.reports.runs import FAILURE_FILE
from vmrjax.analysis.sweeps.file import checked_seeds, read_sweep
from vmrjax.analysis.sweeps.plan import Cell, make_plan
from vmrjax.config.loading import with_defaults
from vmrjax.config.settings import Settings
from vmrjax.data.prepare import prepare_dataset
from vmrjax.inference.record import RunRecord
from vmrjax.storage.workdir import InUseError, Workdir
from vmrjax.training.setup import checked_settings, set_up, settled
from vmrjax.training.train import train_run
from vmrjax.training.trainer import Trainer

Place = str | os.PathLike[str]

_SECONDS_PER_HOUR = 3600
_WARMUP_STEPS = 2
# Steps are timed in fives, until they add up to this or are that many.
_STEPS_AT_ONCE, _ENOUGH_SECONDS, _ENOUGH_STEPS = 5, 2.0, 40
_SCORED_BATCHES = 2

_log = logging.getLogger(__name__)


class Timing(NamedTuple):
    steps: int
    seconds_a_step: float
    # This covers reading, training, validating and scoring, with compiled code at hand.
    seconds: float


@dataclasses.dataclass
class Swept:
    """What became of a sweep's runs. Each is named by its work directory."""

    trained: list[Path] = dataclasses.field(default_factory=list)
    finished_before: list[Path] = dataclasses.field(default_factory=list)
    # Another process was training these.
    busy: list[Path] = dataclasses.field(default_factory=list)
    failed: dict[Path, str] = dataclasses.field(default_factory=dict)
    # By name, with the reason.
    skipped_columns: dict[str, str] = dataclasses.field(default_factory=dict)
    # After a dry run: for each row's folder, how many runs are left, and the time of one.
    timings: dict[Path, tuple[int, Timing]] = dataclasses.field(default_factory=dict)

    @property
    def hours(self) -> float:
        """Returns how long a dry run expects the remaining runs to take."""
        return sum(runs * timing.seconds for runs, timing in self.timings.values()) / _SECONDS_PER_HOUR

    def summary(self) -> str:
        counts = {"trained": self.trained, "finished before": self.finished_before, "failed": self.failed}
        if self.busy:
            counts["in use by another process"] = self.busy
        listed = ", ".join(f"{len(runs):,} {state}" for state, runs in counts.items())
        return "\n".join([f"Runs: {listed}.", *self._skips()])

    def estimate(self) -> str:
        rows = [["row", "runs", "steps", "seconds a step", "hours"]]
        for folder, (runs, (steps, a_step, seconds)) in self.timings.items():
            name = str(Path(*folder.parts[-2:]))
            rows.append([name, str(runs), f"{steps:,}", f"{a_step:.3g}", f"{runs * seconds / _SECONDS_PER_HOUR:.2f}"])
        total = (
            f"About {self.hours:.3g} hours on this machine, for {sum(runs for runs, _ in self.timings.values()):,} "
            f"run(s); {len(self.finished_before):,} are finished. Runs that resume or stop early take less."
        )
        return "\n".join([Table.of(rows).as_text(), total, *self._skips()])

    def as_json(self, is_dry_run: bool) -> dict[str, Any]:
        timings = {str(folder): {"runs": runs, **timing._asdict()} for folder, (runs, timing) in self.timings.items()}
        failed = {str(folder): cause for folder, cause in self.failed.items()}
        return vars(self) | {"failed": failed, "timings": timings, "hours": self.hours if is_dry_run else None}

    def _skips(self) -> list[str]:
        return [printable(f"Skipped {column}: {reason}.") for column, reason in self.skipped_columns.items()]


def sweep(
    config: Place,
    workdir: Place,
    overrides: Mapping[str, Any] | None = None,
    *,
    annotations: Mapping[str, Place] | None = None,
    features: Mapping[str, Place] | None = None,
    text_features: Mapping[str, Place] | None = None,
    seeds: Sequence[int] = (),
    columns: Sequence[str] = (),
    rows: Sequence[str] = (),
    index: int = 0,
    count: int = 1,
    dry_run: bool = False,
) -> Swept:
    """Runs a TOML file, or a built-in sweep, into `workdir/COLUMN/ROW/seed-N`. A run that fails raises nothing.

    `annotations`, `features` and `text_features` are keyed by column or by dataset. Of `count` workers, this is number
    `index`.
    """
    if not 0 <= index < count:
        raise UserError(f"--index={index} must be 0 or more, and below --count={count}.")
    file = read_sweep(config)
    root = Workdir(workdir).path
    seeds = checked_seeds(list(seeds), "--") if seeds else file.seeds
    places = {
        "data.annotations": annotations or {},
        "data.features": features or {},
        "data.text_features": text_features or {},
    }
    plan = make_plan(file, overrides or {}, places, columns, rows)
    reasons = [f"{column}: {reason}" for column, reason in plan.skipped.items()]
    if not plan.cells:
        raise UserError("\n  ".join(["No column of this sweep can be run.", *reasons]))
    for reason in reasons:
        _log.warning("Skipping the column %s", reason)

    # A row's seeds go to different workers, which evens out their loads. Each then takes one seed after another.
    own = [(cell, seed) for cell in plan.cells for seed in seeds][index::count]
    swept, waiting = Swept(skipped_columns=plan.skipped), []
    for cell, seed in sorted(own, key=lambda both: seeds.index(both[1])):
        folder = root / cell.folder / f"seed-{seed}"
        settings = _with_defaults_of_row(cell.settings.overridden({"seed": seed}), folder)
        if _is_done(Workdir(folder), settings):
            swept.finished_before.append(folder)
            if not dry_run:
                cell.caption.write(folder.parent)
        else:
            waiting.append((cell, folder, settings))
    (_time if dry_run else _train)(waiting, swept)
    return swept


def _with_defaults_of_row(settings: Settings, folder: Path) -> Settings:
    """Returns the settings with the defaults that the row was begun with, which its further seeds keep too."""
    runs: list[RunRecord] = []
    for seed in (folder, *sorted(folder.parent.glob("seed-*"))):
        with contextlib.suppress(UserError):
            runs += filter(None, [Workdir(seed).read_earlier_run()])
    # A further seed has the row's defaults as settings of its own.
    defaults = (kept for run in runs for kept in run.kept_defaults.items() if kept in runs[0].settings.flat().items())
    return with_defaults(settings, dict(defaults))


def _is_done(workdir: Workdir, settings: Settings) -> bool:
    """Tells without reading the data whether a run is done. If a setting or a path differs, training looks closer."""
    with contextlib.suppress(UserError):
        return workdir.is_finished and workdir.has_settings(settled(settings))
    return False


def _train(waiting: Sequence[tuple[Cell, Path, Settings]], swept: Swept) -> None:
    faults: dict[str, str] = {}
    for number, (cell, folder, settings) in enumerate(waiting, 1):
        data = repr((settings.data, settings.evaluation.labels))
        if data not in faults:
            faults[data] = _fault_in_data(settings)
        if faults[data]:
            swept.failed[folder] = faults[data]
            continue
        _log.info("\n== Run %d of %d: %s ==", number, len(waiting), folder)
        try:
            train_run(settings, Workdir(folder))
            cell.caption.write(folder.parent)
            (folder / FAILURE_FILE).unlink(missing_ok=True)
            swept.trained.append(folder)
        except InUseError:
            _log.info("Another process is training it")
            swept.busy.append(folder)
        except Exception as error:
            swept.failed[folder] = _note_failure(folder, error)


def _fault_in_data(settings: Settings) -> str:
    """Prepares the data and returns its fault, if any, so that a fault is met once and not by every run."""
    try:
        prepare_dataset(settings)
    except UserError as error:
        _log.warning("%s", error)
        return str(error)
    return ""


def _note_failure(folder: Path, error: Exception) -> str:
    is_users = isinstance(error, UserError)
    message = str(error) if is_users else f"{type(error).__name__}: {error} (see {FAILURE_FILE})"
    _log.warning("This run failed, and the sweep goes on. %s", message)
    # A finished run that was refused for its other settings is still a good run.
    if not Workdir(folder).is_finished:
        with contextlib.suppress(UserError):
            write_atomic(folder / FAILURE_FILE, f"{message}\n{'' if is_users else traceback.format_exc()}")
    return message


def _time(waiting: Sequence[tuple[Cell, Path, Settings]], swept: Swept) -> None:
    left = collections.Counter(folder.parent for _, folder, _ in waiting)
    for row, settings in {folder.parent: settings for _, folder, settings in waiting}.items():
        _log.info("\n== Timing %s ==", row)
        try:
            swept.timings[row] = left[row], _time_run(settings)
        except UserError as error:
            swept.failed[row] = str(error)


def _time_run(settings: Settings) -> Timing:
    """Times a few steps and batches. It writes only the caches of data and compiled code, which the run will use."""
    settings = checked_settings(settings)
    set_up(settings)
    started = time.perf_counter()
    setup = set_up(settings)
    reading = time.perf_counter() - started
    job, mesh = setup.job, make_mesh()
    if not job:
        return Timing(0, 0.0, reading)

    # The first batches of a run may be padded further than most.
    with job.feed.for_mesh(range(job.steps // 2, 2 * job.steps), mesh) as batches:
        trainer = Trainer(job, mesh, replicate(job.initial_state(), mesh), 0, batches)
        list(trainer.run(min(_WARMUP_STEPS, job.steps - 1), StopRequest()))
        warm = trainer.pace
        while trainer.done < min(_ENOUGH_STEPS, job.steps) and trainer.pace.since(warm).seconds < _ENOUGH_SECONDS:
            list(trainer.run(min(trainer.done + _STEPS_AT_ONCE, job.steps), StopRequest()))
    a_step = settings.train.batch_size / trainer.pace.since(warm).queries_per_second

    validated = setup.dataset.splits[setup.unfitted.run.chosen_on or "val"].examples
    sample = validated[: _SCORED_BATCHES * settings.evaluation.batch_size]
    predictor = setup.predictor.with_params(trainer.state.params)
    predictor.predict(sample[:1])
    started = time.perf_counter()
    predictor.predict(sample)
    a_query = (time.perf_counter() - started) / len(sample)
    validations = math.ceil(job.steps / job.schedule.validate_every)
    scored = validations * len(validated) + sum(len(split.examples) for split in setup.dataset.tests.values())
    return Timing(job.steps, a_step, reading + job.steps * a_step + scored * a_query)
