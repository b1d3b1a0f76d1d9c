"""Stops XLA from fusing two loops where that would repeat work."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def unfused(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """Calls `function` on arrays that are in memory, and puts its result in memory.

    On a CPU, XLA would compute an elementwise result again for every read of it. `optimization_barrier` is removed
    before that is decided.
    """
    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")
