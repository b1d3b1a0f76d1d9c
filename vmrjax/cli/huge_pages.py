"""Asks glibc for huge pages.

XLA maps a step's scratch memory afresh at every call. In pages of 4 KB, faulting it in takes up to a third of the step.
"""

import contextlib
import os
import sys
from pathlib import Path

_VARIABLE, _TUNABLE = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"
_KERNEL_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def ask_for_huge_pages() -> bool:
    """Affects the processes that start from now on. False if it would change nothing, or the user has chosen."""
    tunables = os.environ.get(_VARIABLE, "")
    with contextlib.suppress(OSError):
        if _TUNABLE not in tunables and "[madvise]" in _KERNEL_SETTING.read_text():
            os.environ[_VARIABLE] = f"{tunables}:{_TUNABLE}=1".removeprefix(":")
            return True
    return False


def restart_with_huge_pages() -> None:
    """glibc reads its settings only when a program starts. The process keeps its id."""
    # A profiler, a debugger or a script that calls `main` would be lost.
    is_the_command = Path(sys.orig_argv[1]).name == "vmrjax" or sys.orig_argv[1:3] == ["-m", "vmrjax"]
    if is_the_command and ask_for_huge_pages():
        with contextlib.suppress(OSError):
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
