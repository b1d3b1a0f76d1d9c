"""Times vmrjax beside the PyTorch baseline, on generated data, on whatever device each finds.

    make bench [ARGS='--cases=tan,vslnet,run --rounds=3 --rivals=eager --set=model.precision=float32']

The contenders start from the same weights, and must agree on a batch. They compile side by side, and are then timed in
turns, each with the device to itself. Every result is printed and written as it comes.
"""

import concurrent.futures
import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.cases import CASES, Case
from benchmarks.speed_table import OURS, Measures, report_of
from benchmarks.whole_run import time_whole_run
from benchmarks.workers import Worker, WorkerError
from vmrjax.cli.huge_pages import ask_for_huge_pages

_RUN, _EAGER = "run", "PyTorch"
_RIVALS = {
    "eager": _EAGER,
    "compile": "torch.compile",
    "graphs": "CUDA graphs",
    "compile+graphs": "torch.compile, CUDA graphs",
}
CHOSEN = flags.DEFINE_list("cases", [_RUN, *(name for name, case in CASES.items() if case.by_default)], "What to time.")
RIVALS = flags.DEFINE_list("rivals", list(_RIVALS), "PyTorch's modes. Graphs need a GPU. Empty, vmrjax runs alone.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed turns of each contender, after one to warm up.", lower_bound=1)
MINUTES = flags.DEFINE_float("minutes", None, "PyTorch's compilers get only what is left of these. On a GPU, 8.")
SETTINGS = flags.DEFINE_multi_string("set", [], "NAME=VALUE, a setting for both sides, such as model.width=64.")
JSON = flags.DEFINE_string("json", "bench.json", "A file for every measurement.")

_VMRJAX, _PYTORCH = "benchmarks.with_vmrjax:WithVmrjax", "benchmarks.with_pytorch:WithPytorch"
_LOSS_TOLERANCE = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}
# Fresh weights give all cells nearly the same score, so rounding decides the odd query's best.
_LEAST_SAME_ANSWERS = {"float32": 0.9, "tf32": 0.5, "bfloat16": 0.1}
_MINUTES_ON_AN_ACCELERATOR, _MINUTES_ON_A_CPU = 8, 120
# What a case's contenders may need of an accelerator together, and how long their turns may take there.
_BYTES_OF_A_CASE, _SECONDS_OF_TURNS = 15e9, 12
# PyTorch chooses its convolutions by timing them in its first steps, so those should not meet another's.
_FIRST_STEPS = threading.Lock()


class Race:
    """One case's contenders, each in a process of its own."""

    def __init__(self, case: Case, overrides: dict[str, str], rivals: list[str], scratch: Path) -> None:
        self._case, self._handover = case, scratch / f"{case.title}.pickle"
        self._workers = {OURS: Worker(_VMRJAX, case, overrides)}
        self._workers |= {_RIVALS[mode]: Worker(_PYTORCH, case, self._handover, mode) for mode in rivals}
        self.found: Measures = {name: {"seconds": []} for name in self._workers}

    def get_ready(self, deadline: float) -> None:
        """Has all compile at once. PyTorch's compilers are given up at the deadline."""
        expected = self._workers[OURS].call("hand_over", self._handover) if len(self._workers) > 1 else None

        def ready(name: str) -> None:
            with self._noting_failure(name) as worker:
                about = worker.call("describe")
                compiles = name == OURS or "compile" in name
                with contextlib.nullcontext() if compiles else _FIRST_STEPS:
                    if name == _EAGER:
                        _check_agreement(self._case, worker.call("check"), expected, about["precision"])
                    patience = max(deadline - time.monotonic(), 0) if compiles and name != OURS else None
                    self.found[name] |= about | {"compile_seconds": worker.call("warm_up", patience=patience)}

        with concurrent.futures.ThreadPoolExecutor(len(self._workers)) as threads:
            list(threads.map(ready, self._workers))

    def run(self) -> None:
        # The count starts again, without what compiling took.
        self._ask_each("peak_memory")
        for _ in range(ROUNDS.value):
            for name, seconds in self._ask_each("timed_run").items():
                self.found[name]["seconds"].append(seconds / self.found[name]["steps"])
        for name, peak in self._ask_each("peak_memory").items():
            self.found[name]["peak"] = peak
        self.found[OURS]["kernels"] = self._workers[OURS].call("slowest_kernels")

    def _ask_each(self, question: str) -> dict[str, Any]:
        answers = {}
        for name in [name for name, found in self.found.items() if "failure" not in found]:
            with self._noting_failure(name) as worker:
                answers[name] = worker.call(question)
        return answers

    @contextlib.contextmanager
    def _noting_failure(self, name: str) -> Iterator[Worker]:
        """The race goes on without any but vmrjax and eager PyTorch."""
        try:
            yield self._workers[name]
        except WorkerError as error:
            if name in (OURS, _EAGER):
                raise WorkerError(f"{name} failed: {error}") from None
            self._workers[name].close()
            self.found[name] = {"failure": str(error)}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def _check_agreement(case: Case, found: np.ndarray, expected: np.ndarray, precision: str) -> None:
    if case.scored:
        agrees = (found == expected).all(axis=1).mean() >= _LEAST_SAME_ANSWERS[precision]
    else:
        agrees = np.isclose(found, expected, rtol=_LOSS_TOLERANCE[precision], atol=0)
    if not agrees:
        raise WorkerError(f"the two disagree: PyTorch finds {found}, and vmrjax {expected}")


def measure_all(overrides: dict[str, str], scratch: Path, results: dict[str, Measures]) -> None:
    def record(name: str, found: Measures) -> None:
        results[name] = found
        Path(JSON.value).write_text(json.dumps(results, indent=2) + "\n")
        print(report_of({name: found}), end="\n\n", file=sys.stderr, flush=True)

    started = time.monotonic()
    with contextlib.closing(Worker("benchmarks.with_vmrjax:Machine")) as machine:
        platform, device_bytes = machine.call("describe")
    end = started + 60 * (MINUTES.value or (_MINUTES_ON_A_CPU if platform == "cpu" else _MINUTES_ON_AN_ACCELERATOR))
    if _RUN in CHOSEN.value:
        record(_RUN, {OURS: time_whole_run(platform, overrides, scratch / _RUN)})
    # Eager PyTorch shows that the two sides agree.
    asked = {"eager", *RIVALS.value} if RIVALS.value else set()
    rivals = [mode for mode in _RIVALS if mode in asked and (platform == "gpu" or "graphs" not in mode)]
    names = [name for name in CHOSEN.value if name != _RUN]
    at_once = max(1, min((os.cpu_count() or 1) // max(len(rivals), 1), int(device_bytes // _BYTES_OF_A_CASE)))
    waves = [names[first : first + at_once] for first in range(0, len(names), at_once)]
    for index, wave in enumerate(waves):
        now = time.monotonic()
        deadline = now + (end - now) / (len(waves) - index) - _SECONDS_OF_TURNS * len(wave)
        with contextlib.ExitStack() as running, concurrent.futures.ThreadPoolExecutor(len(wave)) as threads:
            races = {name: Race(CASES[name], overrides, rivals, scratch) for name in wave}
            for race in races.values():
                running.callback(race.close)
            ready = {name: threads.submit(race.get_ready, deadline) for name, race in races.items()}
            concurrent.futures.wait(ready.values())
            for name, race in races.items():
                try:
                    ready[name].result()
                    race.run()
                except WorkerError as error:
                    race.found = {OURS: {"failure": str(error)}}
                record(name, race.found)
                race.close()


def main(arguments: list[str]) -> None:
    known = {"cases": (CHOSEN.value, [_RUN, *CASES]), "rivals": (RIVALS.value, list(_RIVALS))}
    for flag, (names, choices) in known.items():
        if unknown := [*arguments[1:], *(name for name in names if name not in choices)]:
            raise app.UsageError(f"Unknown: {', '.join(unknown)}. --{flag} takes any of {', '.join(choices)}.")
    # Both sides get huge pages, and on a GPU JAX must leave room for the others.
    ask_for_huge_pages()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    results: dict[str, Measures] = {}
    with tempfile.TemporaryDirectory() as scratch:
        # Empty caches, so that the times to compile are those of a first run.
        os.environ.update(VMRJAX_HOME=f"{scratch}/home", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor")
        measure_all(dict(setting.partition("=")[::2] for setting in SETTINGS.value), Path(scratch), results)
    print(report_of(results))
    print(f"{os.cpu_count()} cores, {ROUNDS.value} round(s). Every measurement is in {JSON.value}.")
    sys.exit(any("failure" in found[OURS] for found in results.values()))


if __name__ == "__main__":
    app.run(main)
