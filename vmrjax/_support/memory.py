"""Turns a lack of memory into a message that names the setting to lower."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

import jax

from vmrjax._support.errors import MachineError, is_out_of_memory

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEVICE_SHARE = 0.4
# On a CPU, streaming costs little beside a step, and keeps the memory flat.
_MOST_ON_A_CPU = 2**29


@contextlib.contextmanager
def memory_errors(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        if "NCCL" in str(error):
            advice = (
                "NCCL needs GPU memory beside JAX's. Set XLA_PYTHON_CLIENT_MEM_FRACTION lower; its default is 0.75."
            )
        detail = f" ({str(error).splitlines()[0][:200].rstrip('.')})" if str(error) else ""
        raise MachineError(f"Out of memory while {doing}{detail}. {advice}") from None


def check_fits(executable: jax.stages.Compiled) -> None:
    """Raises if a CPU program needs more memory than there is. Linux would start it, and later kill it silently."""
    sizes = executable.memory_analysis()
    if jax.default_backend() != "cpu" or sizes is None:
        return
    needed = (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes) * jax.local_device_count()
    if needed > (available := _machine_bytes()):
        raise MemoryError(f"it needs {needed / 1e9:.1f} GB, and this machine has {available / 1e9:.1f} GB")


def room_for_data() -> int:
    """Returns the bytes of training data that each device may hold, beside the weights and a step's scratch."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        # The data passes through the host's memory.
        return min(int(_DEVICE_SHARE * limit), _machine_bytes() // 2)
    return min(_MOST_ON_A_CPU, _machine_bytes() // 8) // jax.local_device_count()


def return_freed_memory() -> None:
    """Gives the system the hundreds of megabytes that the compiler has freed, which glibc would keep."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def _machine_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
