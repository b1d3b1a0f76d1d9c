"""Whether a step is being traced for a CPU or for an accelerator, since some kernels have a form for each.

A CPU wants loops over blocks that fit its cache. An accelerator pays for each kernel that it launches, so it wants
few large ones.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

# By default, XLA runs all that it can at once on a CPU. That helps small operations, and costs large ones memory.
FRUGAL = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_PLATFORM: contextvars.ContextVar[str] = contextvars.ContextVar("platform", default="")


def is_for_cpu() -> bool:
    return (_PLATFORM.get() or jax.default_backend()) == "cpu"


@contextlib.contextmanager
def forms_for(platform: str) -> Iterator[None]:
    """Traces another platform's forms, so that they can be tested and compiled without it."""
    token = _PLATFORM.set(platform)
    try:
        yield
    finally:
        _PLATFORM.reset(token)


def unfused(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """Calls `function` on arrays that are in memory, and puts its result in memory.

    On a CPU, XLA would compute an elementwise result again for every read of it. `optimization_barrier` is removed
    before that is decided.
    """
    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")
