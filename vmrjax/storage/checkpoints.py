"""Orbax checkpoints: the latest two, and the best on validation. They are tied to no devices."""

import contextlib
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from vmrjax._support.errors import (
    MachineError,
    NewerFormatError,
    UserError,
    check_format,
    damage_errors,
    file_errors,
    first_line,
)
from vmrjax._support.files import unused_path, write_atomic
from vmrjax.storage.trees import BEING_WRITTEN, Tree, files_below, read_tree, start_writing_step

FORMAT = 1
_ABOUT, _SCORE = "checkpoint.json", "score.json"

_log = logging.getLogger(__name__)


class Saved(NamedTuple):
    step: int
    params: Tree
    # The leaves of its state, in order. Empty where only the weights were asked for.
    optimiser: Sequence[Any] = ()


class Score(NamedTuple):
    value: float
    # False if the step was validated only because it was the last, which a longer run would not have done.
    is_regular: bool


class Checkpoints:
    """The checkpoints of a run. A step's folder gets its name only when it is whole.

    One that is damaged later is passed over, with a warning. Any other failure to read stops, and touches nothing.
    """

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder, self._read_only = folder, read_only
        self._writing: tuple[int, Callable[[], None]] | None = None

    @property
    def steps(self) -> list[int]:
        with file_errors(self.folder, "list the checkpoints"):
            names = [path.name for path in self.folder.iterdir()] if self.folder.exists() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, saved: Saved, score: Score | None = None) -> None:
        self.start_saving(saved, score)
        self.wait()

    def start_saving(self, saved: Saved, score: Score | None = None) -> None:
        """Returns while Orbax writes in the background, after waiting for the checkpoint before."""
        leaves = {f"{index:05}": leaf for index, leaf in enumerate(saved.optimiser)}
        trees = {name: tree for name, tree in {"params": saved.params, "optimiser": leaves}.items() if tree}

        def seal(partial: Path) -> None:
            about = {"format": FORMAT, "checksums": {name: _checksum(tree) for name, tree in trees.items()}}
            write_atomic(partial / _ABOUT, json.dumps(about | {"files": _file_checksums(partial)}))
            if score:
                write_atomic(partial / _SCORE, json.dumps(score._asdict()))

        self.wait()
        scores = self.scores() | ({saved.step: score} if score else {})
        regular = {step: one for step, one in scores.items() if one.is_regular}
        best = [*_ranked(scores)[:1], *_ranked(regular)[:1]]
        with self._errors_of_saving(saved.step):
            self._sweep()
            self.folder.mkdir(parents=True, exist_ok=True)
            self._writing = saved.step, start_writing_step(self.folder, saved.step, trees, seal, best)

    def wait(self) -> None:
        """Waits for any checkpoint that is being written, raises its error, and removes those that it replaces."""
        writing, self._writing = self._writing, None
        if writing:
            step, finish = writing
            with self._errors_of_saving(step):
                finish()
            self._sweep()

    def set_score(self, step: int, score: Score | None) -> None:
        path = self.folder / str(step) / _SCORE
        if score:
            write_atomic(path, json.dumps(score._asdict()))
        else:
            with file_errors(path, "remove the file"):
                path.unlink(missing_ok=True)

    def scores(self) -> dict[int, Score]:
        found = {}
        for step in self.steps:
            path = self.folder / str(step) / _SCORE
            with file_errors(path, "read the file"):
                try:
                    found[step] = Score(**json.loads(path.read_bytes()))
                except FileNotFoundError:
                    continue
                except (ValueError, TypeError) as error:
                    self._pass_over(step, first_line(error))
        return found

    def latest(self) -> Saved | None:
        # Reading the scores sets aside any checkpoint whose score is damaged.
        self.scores()
        return self._first_whole(self.steps[::-1], ("params", "optimiser"))

    def best_step(self) -> int:
        return _ranked(self.scores())[0]

    def best(self) -> Saved:
        if saved := self._first_whole(_ranked(self.scores()), ("params",)):
            return saved
        raise UserError(
            f"{self.folder}: no validated checkpoint there that can be read. Repeat the train command to finish the "
            "run; if it was finished, first restore that folder from a copy, or delete metrics.json."
        )

    def _first_whole(self, steps: Sequence[int], items: Sequence[str]) -> Saved | None:
        damaged: dict[int, str] = {}
        saved, doubt = None, None
        for step in steps:
            try:
                damaged[step] = self._damage(step, items)
                saved = None if damaged[step] else self._read(step, items)
            except (MachineError, NewerFormatError):
                raise
            except UserError as error:
                damaged[step], doubt = str(error), step
            if saved:
                break
        # Where no file is known to have changed, only a checkpoint that does read shows that the reader works.
        if doubt is not None and not saved:
            raise UserError(
                f"{self.folder}: there is no validated checkpoint there that can be read ({damaged[doubt]}), and all "
                "is left as it is. If Orbax and the disk are in order, restore that folder from a copy, or delete it."
            )
        for step, cause in damaged.items():
            if cause:
                self._pass_over(step, cause)
        if saved and saved.step != steps[0]:
            _log.warning("Falling back to the checkpoint of step %d", saved.step)
        return saved

    def _about(self, step: int) -> dict[str, Any]:
        path = self.folder / str(step) / _ABOUT
        with damage_errors(path, str):
            about = json.loads(path.read_bytes())
            check_format(path, about["format"], FORMAT)
        return about

    def _damage(self, step: int, items: Sequence[str]) -> str:
        """Names a file that is not as it was saved, or returns "". Version 0.1 kept no list of files to compare."""
        folder = self.folder / str(step)
        saved = self._about(step).get("files", {})
        with damage_errors(folder, str):
            found = _file_checksums(folder)
        changed = (name for name in saved if name.startswith(tuple(items)) and found.get(name) != saved[name])
        return next((f"{name} is missing or has changed" for name in changed), "")

    def _read(self, step: int, items: Sequence[str]) -> Saved:
        folder = self.folder / str(step)
        about = self._about(step)
        try:
            with damage_errors(folder, str):
                trees = {name: read_tree(folder / name) for name in items if name in about["checksums"]}
                if any(_checksum(tree) != about["checksums"][name] for name, tree in trees.items()):
                    raise ValueError("its content has changed")
        except UserError as error:
            if isinstance(error, MachineError) or "files" not in about:
                raise
            raise MachineError(
                f"{folder}: its files are whole, but Orbax cannot read them ({error}). They are left as they are. "
                "Check the installation and the disk, and try again."
            ) from None
        return Saved(step, trees["params"], jax.tree.leaves(trees.get("optimiser")))

    def _pass_over(self, step: int, cause: str) -> None:
        """Warns of a damaged checkpoint and renames it. It is not deleted, since a disk's fault may pass."""
        folder = self.folder / str(step)
        fate = ""
        if not self._read_only:
            aside = unused_path(folder.with_name(f"{step}.damaged"))
            with file_errors(folder, "set this damaged checkpoint aside"):
                folder.rename(aside)
            fate = f", and is set aside as {aside.name}"
        _log.warning("%s: this checkpoint is damaged (%s)%s", folder, cause, fate)

    def _sweep(self) -> None:
        for leftover in (*self.folder.glob(".*.partial"), *self.folder.glob(f"*{BEING_WRITTEN}")):
            shutil.rmtree(leftover, ignore_errors=True)

    @contextlib.contextmanager
    def _errors_of_saving(self, step: int) -> Iterator[None]:
        whole = [other for other in self.steps if other != step]
        start = f"goes on from step {whole[-1]}, which is whole" if whole else "starts again"
        advice = f"Put that right, and the same command {start}."
        try:
            with file_errors(self.folder, f"save the checkpoint of step {step}", advice):
                yield
        except UserError:
            self._sweep()
            raise


def _ranked(scores: dict[int, Score]) -> list[int]:
    """Returns the steps, best first. Of equally good checkpoints, the earliest wins."""
    return sorted(scores, key=lambda step: (-scores[step].value, step))


def _checksum(tree: Tree) -> int:
    total = 0
    for array in jax.tree.leaves(tree):
        total = zlib.crc32(array.tobytes(), total)
    return total


def _file_checksums(folder: Path) -> dict[str, int]:
    return {name: zlib.crc32(path.read_bytes()) for name, path in files_below(folder).items()}
