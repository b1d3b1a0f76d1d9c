"""The cheapest assignment of a few targets to slots, without a call to the host or a loop of unknown length."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# The work doubles with each target.
MOST_TARGETS = 8


def cheapest_assignment(costs: Float[Array, "slots targets"]) -> Int[Array, " targets"]:
    """Returns each target's own slot. The plain form is SciPy's `linear_sum_assignment`.

    It goes through the slots, and keeps the cheapest way to serve each subset of the targets with those so far.
    """
    slots, targets = costs.shape
    if targets == 1:
        return costs.argmin(axis=0)
    subsets, bits = np.arange(2**targets)[:, None], 1 << np.arange(targets)
    # The new slot serves no target, or one of the subset's.
    before = np.hstack([subsets, subsets & ~bits])
    is_possible = np.hstack([np.ones_like(subsets), subsets & bits]) > 0

    def offer(kept: tuple[Array, Array], slot: Array) -> tuple[tuple[Array, Array], None]:
        totals, chosen = kept
        ways = jnp.where(is_possible, totals[before] + jnp.pad(costs[slot], (1, 0)), jnp.inf)
        way = ways.argmin(axis=1, keepdims=True)
        earlier = chosen[jnp.take_along_axis(before, way, axis=1)[:, 0]]
        return (ways.min(axis=1), jnp.where(way - 1 == np.arange(targets), slot, earlier)), None

    totals = jnp.full(len(subsets), jnp.inf, costs.dtype).at[0].set(0)
    (_, chosen), _ = jax.lax.scan(offer, (totals, jnp.zeros((len(subsets), targets), int)), jnp.arange(slots))
    return chosen[-1]
