"""Lays a batch's real steps end to end, so that the layers which treat each step alone skip the padding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Padded = Float[Array, "batch steps width"]
Packed = Float[Array, "*rows width"]


class Packing(NamedTuple):
    """The default leaves the batch as it is, which is the plain form."""

    # Where each packed row lies among the batch's steps, and the other way round.
    sources: Int[Array, " room"] | None = None
    places: Int[Array, "batch steps"] | None = None

    @classmethod
    def of(cls, mask: Bool[Array, "batch steps"], mean_steps: int) -> "Packing":
        """The caller promises that a row of `mask` has at most `mean_steps` real steps on average."""
        if mean_steps >= mask.shape[1]:
            return cls()
        is_real = mask.ravel()
        real, padding = jnp.cumsum(is_real), jnp.cumsum(~is_real)
        places = jnp.where(is_real, real, real[-1] + padding) - 1
        sources = jnp.zeros_like(places).at[places].set(jnp.arange(len(places)), unique_indices=True)
        return cls(sources[: len(mask) * mean_steps], places.reshape(mask.shape))

    def pack(self, values: Padded) -> Packed:
        if self.places is None:
            return values
        return _moved(values.reshape(-1, values.shape[-1]), self.sources, self.places.ravel())

    def unpack(self, values: Packed) -> Padded:
        if self.places is None:
            return values
        return _moved(values, self.places.ravel(), self.sources).reshape(*self.places.shape, -1)


@jax.custom_vjp
def _moved(rows: Packed, index: Int[Array, " taken"], inverse: Int[Array, " rows"]) -> Packed:
    """Returns `rows[index]`, with zeros beyond them. No row is taken twice, so the gradient needs no scatter."""
    return rows.at[index].get(mode="fill", fill_value=0)


_moved.defvjp(
    lambda rows, index, inverse: (_moved(rows, index, inverse), (inverse, index)),
    lambda indices, grad: (_moved(grad, *indices), None, None),
)
