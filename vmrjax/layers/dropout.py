"""Dropout whose mask is a hash of the key and each element's index.

JAX's generators are strong enough for cryptography, and XLA compiles their rounds into every operation that reads a
mask: that was most of VSLNet's compile time. A hash is as good here, and is the same on any number of devices.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

# Which of the batch's equal shards is being traced, and of how many.
_SHARD: contextvars.ContextVar[tuple[Array | int, int]] = contextvars.ContextVar("shard", default=(0, 1))


def dropout(
    module: nn.Module,
    values: Float[Array, "*shape"],
    rate: float,
    batch_axis: int = 0,
    rows: Int[Array, " rows"] | None = None,
) -> Float[Array, "*shape"]:
    """Drops values only if the module was applied with a `dropout` key, as in training.

    Packed values get the mask that they would have had as those `rows` of the padded batch.
    """
    if rate == 0 or not module.has_rng("dropout"):
        return values
    kept = kept_mask(module.make_rng("dropout"), values.shape, rate, batch_axis, rows)
    return jnp.where(kept, values * (1 / (1 - rate)), 0)


def kept_mask(
    key: Array, shape: tuple[int, ...], rate: float, batch_axis: int = 0, rows: Int[Array, " rows"] | None = None
) -> Bool[Array, "*shape"]:
    first, second = jax.random.key_data(key)[:2]
    shard, shards = _SHARD.get()
    stretch = jnp.uint32(math.prod(shape[batch_axis:]))
    index = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    if rows is not None:
        index = rows.astype(jnp.uint32)[:, None] * shape[1] + jax.lax.iota(jnp.uint32, shape[1])
    if shards > 1:
        # Each element's index in the whole batch's array, where the shards' stretches take turns.
        index += stretch * (index // stretch * (shards - 1) + jnp.uint32(shard))
    return _scramble(_scramble(index + first) ^ second) >= jnp.uint32(rate * 2**32)


@contextlib.contextmanager
def as_shard(index: Array, shards: int) -> Iterator[None]:
    """Gives the arrays traced inside it the masks of this one of the batch's equal shards, for `pmap`."""
    token = _SHARD.set((index, shards))
    try:
        yield
    finally:
        _SHARD.reset(token)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Applies MurmurHash3's finaliser, in which each bit flips about half of the others."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
