"""What this process may use of its machine."""

import os


def usable_cores() -> int:
    """Returns the cores that it may run on. A scheduler's job has fewer than the machine."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
