"""Softplus without `log1p`, which XLA does not vectorise on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logits = Float[Array, "*shape"]


@jax.custom_jvp
def softplus(logits: Logits) -> Logits:
    """Returns log(1 + eˣ) to within 10⁻⁷. Its slope, which is all that training reads, is exact."""
    return jnp.maximum(logits, 0) + jnp.log(1 + jnp.exp(-jnp.abs(logits)))


@softplus.defjvp
def _with_slope(primals: tuple[Logits], tangents: tuple[Logits]) -> tuple[Logits, Logits]:
    return softplus(primals[0]), jax.nn.sigmoid(primals[0]) * tangents[0]
