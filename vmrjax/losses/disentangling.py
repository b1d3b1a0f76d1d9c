"""The losses that keep location in one vector and content in another. Rows may have any leading axes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def masked_mean(values: Float[Array, "*rows"], mask: Bool[Array, "*rows"] | None) -> Float[Array, ""]:
    if mask is None:
        return values.mean()
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def zero_masked(values: Float[Array, "*rows width"], mask: Bool[Array, "*rows"] | None) -> Float[Array, "*rows width"]:
    """Zeroes the masked rows. It comes before any arithmetic, so that nothing in them can reach a gradient."""
    return values if mask is None else jnp.where(mask[..., None], values, 0)


def reconstruction_loss(
    location: Float[Array, "*rows width"],
    position: Float[Array, "*#rows width"],
    mask: Bool[Array, "*rows"] | None = None,
) -> Float[Array, ""]:
    """DFM's equation 4, and a term of DCM's 11: the mean of ‖l − p‖₂, with the 10⁻⁶ that PyTorch adds inside."""
    return masked_mean(_root(jnp.sum(zero_masked(location - position + 1e-6, mask) ** 2, axis=-1)), mask)


def decoder_loss(
    decoded: Float[Array, "*rows width"],
    original: Float[Array, "*rows width"],
    mask: Bool[Array, "*rows"] | None = None,
) -> Float[Array, ""]:
    """DFM's equation 7, −E log q(v | c), for a Gaussian of unit variance: the mean of ½‖v − g(c)‖², with v fixed."""
    return masked_mean(jnp.sum(zero_masked(jax.lax.stop_gradient(original) - decoded, mask) ** 2, axis=-1) / 2, mask)


def frobenius_norm(values: Float[Array, "*rows width"], mask: Bool[Array, "*rows"] | None = None) -> Float[Array, ""]:
    """Returns the norm of all rows together. DCM's released model has this term, and its paper does not."""
    return _root(jnp.sum(zero_masked(values, mask) ** 2))


def _root(squares: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.sqrt(jnp.maximum(squares, 1e-30))
