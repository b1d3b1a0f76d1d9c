"""Each contender lives in a process of its own, so that its memory and its threads are its own."""

import contextlib
import multiprocessing
import pkgutil
import re
import resource
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def peak_bytes() -> int:
    """Returns the process's peak memory. Linux then starts the count again."""
    with contextlib.suppress(OSError):
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        Path("/proc/self/clear_refs").write_text("5")
        return int(peak) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class WorkerError(Exception):
    pass


class Worker:
    """Makes `MODULE:CLASS` there, and calls its methods, or those of `_Measured`."""

    def __init__(self, maker: str, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._line, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, maker, arguments))
        self._process.start()
        theirs.close()

    def call(self, name: str, *arguments: Any, patience: float | None = None) -> Any:
        try:
            self._line.send((name, arguments))
            if not self._line.poll(patience):
                self._process.kill()
                raise WorkerError(f"it was not ready after {patience:.0f} s")
            result = self._line.recv()
        except (EOFError, OSError):
            raise WorkerError("its process died") from None
        if isinstance(result, WorkerError):
            raise result
        return result

    def close(self) -> None:
        self._line.close()
        self._process.join()


class _Measured:
    def __init__(self, contender: Any) -> None:
        self._contender = contender

    def __getattr__(self, name: str) -> Any:
        return getattr(self._contender, name)

    def timed_run(self) -> float:
        started = time.perf_counter()
        self._contender.run()
        return time.perf_counter() - started

    def peak_memory(self) -> int:
        return self._contender.device_memory() or peak_bytes()


def _serve(line: Connection, maker: str, arguments: tuple[Any, ...]) -> None:
    contender = None
    with contextlib.suppress(EOFError):
        while True:
            name, more = line.recv()
            try:
                contender = contender or _Measured(pkgutil.resolve_name(maker)(*arguments))
                line.send(getattr(contender, name)(*more))
            except Exception as error:
                line.send(WorkerError(f"it raised {traceback.format_exception_only(error)[0].splitlines()[0][:300]}"))
    if contender:
        contender.close()
