"""Starts real processes, and ends only those."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "vmrjax"]
_PATIENCE_SECONDS = 300


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("VMRJAX_REQUIRE_REFERENCE") else pytest.skip)(f"needs {name}")
    return path


def run(*arguments, cwd=None, status=0, **environment):
    finished = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, cwd=cwd, env=os.environ | environment
    )
    assert finished.returncode == status, finished.stderr
    return finished


def after(preamble):
    """The command, in a process that first runs some code."""
    return [sys.executable, "-c", f"import sys\n{preamble}\nfrom vmrjax.cli.main import main\nmain(sys.argv[1:])"]


def peak_megabytes(*arguments):
    """The command's peak memory. `ru_maxrss` would not do, since it starts from the peak of the tests' own process."""
    report = after(
        f"sys.path.append({str(Path(__file__).parents[1])!r})\n"
        "import atexit, benchmarks.workers\n"
        "atexit.register(lambda: print(benchmarks.workers.peak_bytes()))"
    )
    return int(run(*report, *arguments).stdout.split()[-1]) / 2**20


def signalled_in(function, call, signal="SIGKILL"):
    """The command, in a process that gets a signal as `MODULE:OWNER.NAME` is entered for the given time."""
    owner, _, name = function.replace(":", ".").rpartition(".")
    return after(
        "import itertools, os, pkgutil, signal, time\n"
        f"owner, calls = pkgutil.resolve_name({owner!r}), itertools.count(1)\n"
        f"original = getattr(owner, {name!r})\n"
        "def wrapped(*arguments, **options):\n"
        f"    if next(calls) == {call}:\n"
        f"        os.kill(os.getpid(), signal.{signal})\n"
        # Only the main thread runs a handler.
        "        time.sleep(1)\n"
        "    return original(*arguments, **options)\n"
        f"setattr(owner, {name!r}, wrapped)"
    )


@contextlib.contextmanager
def started(*arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, arguments)), text=True, env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    """Its status, output and messages. The limit is against a hang, and no test of speed."""
    printed = process.communicate(timeout=_PATIENCE_SECONDS)
    return process.returncode, *printed


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
