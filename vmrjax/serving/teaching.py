"""Trains on the page's labels in another process, and uses the new model only if it does better on held-out videos."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from vmrjax._support.errors import MachineError, UserError, check_format, damage_errors, file_errors, first_line
from vmrjax._support.files import LEFTOVERS, partial_path, unused_path, write_atomic
from vmrjax.data.annotations.writing import COLUMNS, as_table
from vmrjax.data.features.records import write_recorded
from vmrjax.data.library import Library
from vmrjax.inference.retriever import Retriever
from vmrjax.serving.archive import Shelf, id_of
from vmrjax.serving.comparison import measure
from vmrjax.serving.labels import ConflictError, Label
from vmrjax.serving.lessons import FEWEST_MOMENTS, FEWEST_VIDEOS, Lesson, lacking, lesson_of, outlook, with_splits
from vmrjax.storage.logs import read_log
from vmrjax.storage.workdir import Workdir

_MOST_COMPARED = 200
_STATE, _FORMAT = "state.json", 2

_log = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


@dataclasses.dataclass
class _State:
    # The folders of the models that were taken, oldest first. The last is in use.
    models: list[str] = dataclasses.field(default_factory=list)
    # A video keeps its split for good, so no model was ever trained on one that is held out.
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    outcome: dict[str, Any] | None = None
    # The models that "Go back" left, oldest first. Format 1 had none.
    undone: list[str] = dataclasses.field(default_factory=list)


class Teacher:
    def __init__(self, folder: Path, load: Callable[[Path | None], Retriever], settings: Mapping[str, str]) -> None:
        """`load` opens a taught model, or with None the one that the server began with. `settings` are for `train`."""
        self._folder, self._load, self.settings = folder, load, settings
        self._changing, self._work = threading.Lock(), folder
        self._state = self._read_state()
        # The export that was taught and is in use, and why it is not the latest, if it is not.
        self.model, self.retriever, self._notice = self._latest_that_opens(self._state.models)
        self._stage, self._error, self._is_stopped, self._was_stopped = "", "", False, False
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None

    def status(self) -> dict[str, Any]:
        done = None
        if self._stage == "Training":
            with contextlib.suppress(UserError, IndexError):
                run = self._work / "run"
                done = read_log(run, "train")[-1]["step"] / (Workdir(run).read_run().steps or 1)
        shown: dict[str, Any] = {"model": str(self.model or ""), "outcome": self._state.outcome}
        shown |= {"notice": self._notice, "can_go_forward": bool(self._state.undone)}
        return shown | {"stage": self._stage, "done": done, "error": self._error, "is_stopped": self._was_stopped}

    def start(self, labels: Sequence[Label], shelf: Shelf) -> None:
        lesson = lesson_of(labels, shelf)
        if any((more := lacking(lesson)).values()):
            raise UserError(
                f"Teaching needs {FEWEST_MOMENTS} moments in at least {FEWEST_VIDEOS} videos. "
                f"Lacking are {more['moments']} moment(s) and {more['videos']} video(s)."
            )
        with self._alone() as held:
            self._save(dataclasses.replace(self._state, splits=with_splits(self._state.splits, lesson)))
            self._stage, self._error, self._is_stopped, self._was_stopped = "Preparing", "", False, False
            self._thread = threading.Thread(target=self._run, args=(lesson, shelf.library, held.pop_all()), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        with self._changing:
            self._is_stopped = True
            if self._process and self._process.stdin:
                self._process.stdin.close()
        if self._thread:
            self._thread.join()

    def go_back(self, shown: object = None) -> None:
        """Takes the model that was in use before this one. `shown` is the one that the caller believes in use."""
        with self._alone():
            self._check_in_use(shown)
            if not self._state.models:
                raise UserError("No taught model is in use, so there is none to go back from.")
            self._keep_first(self._state.models.index(self.model.name) if self.model else 0)

    def go_forward(self, shown: object = None) -> None:
        with self._alone():
            self._check_in_use(shown)
            if not self._state.undone:
                raise UserError("There is no later model to go forward to.")
            self._keep_first(len(self._state.models) + 1)

    def _check_in_use(self, shown: object) -> None:
        if shown is not None and shown != str(self.model or ""):
            raise ConflictError("The model in use has just changed, so nothing more was done.")

    def _keep_first(self, count: int) -> None:
        names = [*self._state.models, *self._state.undone]
        opened = self._latest_that_opens(names[:count])
        self._save(dataclasses.replace(self._state, models=names[:count], undone=names[count:], outcome=None))
        self.model, self.retriever, self._notice = opened

    def _latest_that_opens(self, names: Sequence[str]) -> tuple[Path | None, Retriever, str]:
        """One that was moved stays on the list, so it is in use again once it is back."""
        notice = ""
        for model in (self._folder / name for name in reversed(names)):
            try:
                return model, self._load(model), notice
            except MachineError:
                raise
            except UserError as error:
                cause = str(error) if model.exists() else f"{model} is gone. To use it, put it back and start again."
                notice = f"A taught model cannot be opened, so the search does without it. {cause}"
                _log.warning("%s", notice)
        return None, self._load(None), notice

    @contextlib.contextmanager
    def _alone(self) -> Iterator[contextlib.ExitStack]:
        """Keeps out other requests and other servers, and takes in what those have stored."""
        with self._changing, contextlib.ExitStack() as held:
            with file_errors(self._folder, "keep taught models", "Start the server with another --labels."):
                self._folder.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(filelock.FileLock(self._folder / ".lock", blocking=False, thread_local=False))
                except filelock.Timeout:
                    raise UserError("Teaching is under way already. Wait for it, or stop it.") from None
            before, self._state = self._state.models, self._read_state()
            if self._state.models != before:
                self.model, self.retriever, self._notice = self._latest_that_opens(self._state.models)
            yield held

    def _run(self, lesson: Lesson, library: Library, held: contextlib.ExitStack) -> None:
        # The training of a server that was just killed may still be ending, so this one has another folder.
        work = self._work = partial_path(self._folder / "work")
        try:
            for leftover in self._folder.glob(LEFTOVERS):
                shutil.rmtree(leftover, ignore_errors=True)
            self._train(lesson, work)
            self._stage = "Comparing"
            self._compare([one for one in lesson if not one[1].is_wrong], library, work)
        except _StoppedError:
            self._was_stopped = True
        except Exception as error:
            self._error = str(error) if isinstance(error, UserError) else first_line(error)
            _log.warning("Teaching failed: %s", self._error)
        finally:
            shutil.rmtree(work, ignore_errors=True)
            with self._changing:
                held.close()
                self._stage = ""

    def _go_on(self) -> None:
        if self._is_stopped:
            raise _StoppedError

    def _train(self, lesson: Lesson, work: Path) -> None:
        """Trains on copies, which neither new labels nor `extract` can change meanwhile."""
        for video in {video for video, _ in lesson}:
            assert video.record is not None
            write_recorded(work / "features" / f"{id_of(video)}.npy", video.features, video.record)
        model, right, wrong = outlook(lesson, self.settings)["model"], [], []
        for video, label in lesson:
            row = dict(zip(COLUMNS, (id_of(video), label.start, label.end, label.sentence), strict=True))
            split = self._state.splits[id_of(video)]
            if not label.is_wrong:
                # It has no checkpoint to choose, so it learns from all but the videos that it is compared on.
                right.append(row | {"split": "train" if (model, split) == ("few_shot", "val") else split})
            elif model == "few_shot" and split != "test":
                wrong.append(row)
        places = {"data.features": work / "features"}
        for name, rows in {"annotations": right, "wrong_answers": wrong}.items():
            if rows:
                write_atomic(places.setdefault(f"data.{name}", work / f"{name}.csv"), as_table(rows))
        settings = [
            f"--config.{name}={value}" for name, value in {"train.log_every": 5, **self.settings, **places}.items()
        ]
        train = [sys.executable, "-m", "vmrjax", "train", f"--config=custom:{model}", f"--workdir={work / 'run'}"]
        command = [sys.executable, "-m", "vmrjax.serving.tethered", *train, *settings]
        # An accelerator stays with the server, which may be indexing.
        environment = os.environ | {"TFDS_DATA_DIR": str(work / "prepared"), "JAX_PLATFORMS": "cpu"}
        environment.pop("JAX_PLATFORM_NAME", None)
        log = self._folder / "train.log"
        with self._changing, log.open("wb") as file:
            self._go_on()
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment)
            self._process, self._stage = process, "Training"
        with process:
            process.wait()
        self._go_on()
        if process.returncode:
            cause = re.search(r"^Error: (.*)", log.read_text(errors="replace"), re.MULTILINE)
            said = cause[1] if cause else f"Training ended with status {process.returncode}."
            raise UserError(f"{said} Its messages are in {log}.")

    def _compare(self, lesson: Lesson, library: Library, work: Path) -> None:
        from vmrjax.storage.exports import export

        export(work / "run", work / "model")
        tested = [one for one in lesson if self._state.splits[id_of(one[0])] == "test"]
        moments = [one for one in tested if one[1].start is not None][:_MOST_COMPARED]
        held_out = moments + [one for one in tested if one[1].start is None][:_MOST_COMPARED]
        taught = self._load(work / "model")
        before, after = (measure(one, library, held_out, lesson, self._go_on) for one in (self.retriever, taught))
        is_taken = after.is_better_than(before)
        outcome = {"before": before._asdict(), "after": after._asdict(), "is_taken": is_taken, "labels": len(lesson)}
        outcome |= {"moments": len(moments), "videos": len({video for video, _ in moments})}
        with self._changing:
            self._go_on()
            state = dataclasses.replace(self._state, outcome=outcome)
            if is_taken:
                model = (work / "model").rename(unused_path(self._folder / "model"))
                # The name is free again if an earlier model was moved away.
                earlier = [name for name in state.models if name != model.name]
                state = dataclasses.replace(state, models=[*earlier, model.name], undone=[])
            self._save(state)
            if is_taken:
                self.model, self.retriever, self._notice = model, taught, ""

    def _save(self, state: _State) -> None:
        write_atomic(self._folder / _STATE, json.dumps({"format": _FORMAT, **vars(state)}, indent=1) + "\n")
        self._state = state

    def _read_state(self) -> _State:
        if not (path := self._folder / _STATE).exists():
            return _State()
        with damage_errors(path, lambda cause: f"{path} is damaged ({cause}). Delete it to begin untaught."):
            stored = json.loads(path.read_bytes())
            check_format(path, stored.pop("format"), _FORMAT)
            return _State(**stored)
