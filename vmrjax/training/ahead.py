"""Takes the steps in a thread of their own, so that they go on while the caller logs, validates, draws and saves."""

import concurrent.futures
import contextlib
import contextvars
import queue
import sys
import threading
from collections.abc import Iterator

from vmrjax.training.trainer import Taken

# Each is a copy of the state on a device. With so many still to be dealt with, the steps wait at the next.
_SNAPSHOTS_AHEAD = 2
# By default a busy thread keeps the interpreter for 5 ms at a time, which is longer than an accelerator's step.
_SWITCH_SECONDS = 1e-4


@contextlib.contextmanager
def running_ahead(steps: Iterator[Taken]) -> Iterator[Iterator[Taken]]:
    """Yields the same steps in order, and then any error of theirs. On leaving, those not asked for are dropped."""
    taken: queue.SimpleQueue[Taken | None] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(_SNAPSHOTS_AHEAD), threading.Event()

    def take() -> None:
        try:
            for step in steps:
                if step.snapshot:
                    room.acquire()
                if abandoned.is_set():
                    return
                taken.put(step)
        finally:
            taken.put(None)

    def hand_over(taking: concurrent.futures.Future[None]) -> Iterator[Taken]:
        while step := taken.get():
            yield step
            if step.snapshot:
                room.release()
        taking.result()

    usual = sys.getswitchinterval()
    with concurrent.futures.ThreadPoolExecutor(1, "steps") as thread:
        try:
            sys.setswitchinterval(_SWITCH_SECONDS)
            yield hand_over(thread.submit(contextvars.copy_context().run, take))
        finally:
            sys.setswitchinterval(usual)
            abandoned.set()
            room.release()
