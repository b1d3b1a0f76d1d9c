"""Makes training batches ahead with Grain, in threads or in worker processes."""

import contextlib
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from vmrjax._support.machine import usable_cores
from vmrjax.models.inputs.examples import Example

Made = TypeVar("Made")

_PREFETCHED = 4
_CORES_PER_THREAD = 4
_CORES_PER_WORKER, _MOST_WORKERS = 2, 16
# A worker's batches wait in shared memory: in its queue, on their way, and in the step.
_SHARED_MEMORY, _BATCHES_PER_WORKER = "/dev/shm", 4


@contextlib.contextmanager
def training_batches(
    examples: Sequence[Example],
    make: Callable[[Sequence[Example], np.random.Generator, int], Made],
    *,
    batch_size: int,
    seed: int,
    steps: range,
    workers: int | None = None,
    then: Callable[[Made], Any] = lambda made: made,
) -> Iterator[Iterator[Any]]:
    """Yields the batches of the given steps. Each depends on the seed and its step alone.

    They are cut from one shuffled pass after another, so every batch is full and no query is left out. So many
    `workers` make them, or at 0 threads, or at None the caller as it asks. `then` always runs in this process.
    """
    import grain

    order = grain.MapDataset.range(len(examples)).shuffle(seed).repeat()

    def make_step(step: int) -> Made:
        chosen = [examples[order[position]] for position in range(step * batch_size, (step + 1) * batch_size)]
        return make(chosen, np.random.default_rng([seed, step]), step)

    if workers is None or not steps:
        yield (then(make_step(step)) for step in steps)
        return
    made = grain.MapDataset.source(steps).map(make_step)
    if not workers:
        threads = min(_PREFETCHED, math.ceil(usable_cores() / _CORES_PER_THREAD))
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=_PREFETCHED)
        with contextlib.closing(iter(made.map(then).to_iter_dataset(options))) as batches:
            yield batches
        return
    in_turn = made.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    spread = in_turn.mp_prefetch(grain.MultiprocessingOptions(min(workers, len(steps))), _start_worker)
    with contextlib.closing(iter(spread)) as batches:
        with _without_main_script():
            first = [next(batches) for _ in steps[:workers]]
        yield (then(first.pop(0) if first else next(batches)) for _ in steps)


def workers_for(batch_bytes: int) -> int:
    """Returns as many workers as the cores and the shared memory allow. A container often has only 64 MB of that."""
    try:
        room = shutil.disk_usage(_SHARED_MEMORY).free // (_BATCHES_PER_WORKER * batch_bytes)
    except OSError:
        return 0
    workers = min(usable_cores() // _CORES_PER_WORKER, _MOST_WORKERS, room)
    return workers if workers > 1 else 0


@contextlib.contextmanager
def _without_main_script() -> Iterator[None]:
    """Keeps a new process from running the user's script again, which need not have a `__main__` guard."""
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _start_worker(index: int, count: int) -> None:
    """Leaves signals to the trainer, which needs batches to finish its steps, and ends when the trainer is killed."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
