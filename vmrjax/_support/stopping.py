"""Handles SIGTERM and Ctrl-C: at once where nothing would be lost, and after the next checkpoint in training."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator

from vmrjax._support.errors import Stopped


@dataclasses.dataclass
class StopRequest:
    # 0 until one arrives.
    signal: int = 0


def stopping_at_once() -> contextlib.AbstractContextManager[None]:
    def stop(number: int) -> None:
        raise Stopped(number)

    return _handling(stop)


@contextlib.contextmanager
def stopping_later() -> Iterator[StopRequest]:
    """Notes a signal for the caller to act on. Only a second Ctrl-C interrupts; schedulers repeat their SIGTERM."""
    request = StopRequest()

    def note(number: int) -> None:
        if request.signal and number == signal.SIGINT:
            raise Stopped(number)
        request.signal = number

    with _handling(note):
        yield request


@contextlib.contextmanager
def _handling(handle: Callable[[int], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
