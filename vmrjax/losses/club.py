"""CLUB, an upper bound on mutual information (Cheng et al., ICML 2020), with a diagonal Gaussian as q(l | c)."""

from collections.abc import Mapping

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from vmrjax.layers.basic import torch_uniform
from vmrjax.losses.disentangling import masked_mean, zero_masked

Estimator = Mapping[str, Mapping[str, Array]]

_LEAST_VARIANCE = 1e-8


def init_club_estimator(key: Array, content_width: int, location_width: int, hidden: int = 256) -> Estimator:
    """Returns the parameters of two separate two-layer networks, for the mean and for the log-variance."""
    layers = {"hidden": (content_width, hidden), "output": (hidden, location_width)}
    keys = iter(jax.random.split(key, 8))
    return {
        network: {
            f"{layer}_{part}": torch_uniform(shape[0])(next(keys), shape if part == "kernel" else shape[1:])
            for layer, shape in layers.items()
            for part in ("kernel", "bias")
        }
        for network in ("mean", "log_variance")
    }


def predict_location(
    estimator: Estimator, content: Float[Array, "*rows content_width"]
) -> tuple[Float[Array, "*rows width"], Float[Array, "*rows width"]]:
    """Returns μ(c), and log σ²(c), which a tanh keeps within ±1."""

    def apply(network: Mapping[str, Array]) -> Array:
        hidden = jax.nn.relu(content @ network["hidden_kernel"] + network["hidden_bias"])
        return hidden @ network["output_kernel"] + network["output_bias"]

    return apply(estimator["mean"]), jnp.tanh(apply(estimator["log_variance"]))


def standardised(
    values: Float[Array, "*rows width"], mask: Bool[Array, "*rows"] | None = None
) -> Float[Array, "*rows width"]:
    """Gives each channel a mean of 0 and a variance of 1 over the rows, which changes no mutual information.

    The estimator's variance has a floor, so CLUB is a bound only for rows of about this scale: smaller ones would
    seem independent. At this scale it is one for Gaussians with a correlation of up to 0.997.
    """
    over_rows = jax.vmap(masked_mean, in_axes=(-1, None))
    values = zero_masked(values, mask)
    centred = zero_masked(values - over_rows(values, mask), mask)
    return centred * jax.lax.rsqrt(over_rows(centred**2, mask) + _LEAST_VARIANCE)


def pairwise_club(
    estimator: Estimator, content: Float[Array, "rows content_width"], location: Float[Array, "rows width"]
) -> Float[Array, ""]:
    """CLUB as its paper writes it: the mean over all rows a and b of log q(l_a | c_a) − log q(l_b | c_a)."""
    mean, log_variance = predict_location(estimator, content)
    log_q = -jnp.sum((location[None] - mean[:, None]) ** 2 / (2 * jnp.exp(log_variance[:, None])), axis=-1)
    return jnp.diag(log_q).mean() - log_q.mean()


def club_bound(
    estimator: Estimator,
    content: Float[Array, "*rows content_width"],
    location: Float[Array, "*rows width"],
    mask: Bool[Array, "*rows"] | None = None,
) -> Float[Array, ""]:
    """Returns CLUB's upper bound on MI(content; location), in nats. No gradient reaches the estimator."""
    # This is `pairwise_club` in linear time: the mean over b of (l_b − μ_a)² is Var(l) + (mean(l) − μ_a)².
    chex.assert_equal_shape_prefix([content, location], content.ndim - 1)
    location = zero_masked(location, mask)
    mean, log_variance = predict_location(jax.lax.stop_gradient(estimator), zero_masked(content, mask))
    over_rows = jax.vmap(masked_mean, in_axes=(-1, None))
    centre = over_rows(location, mask)
    unpaired = over_rows((location - centre) ** 2, mask) + (centre - mean) ** 2
    return masked_mean(jnp.sum((unpaired - (location - mean) ** 2) * jnp.exp(-log_variance), axis=-1) / 2, mask)


def club_estimator_loss(
    estimator: Estimator,
    content: Float[Array, "*rows content_width"],
    location: Float[Array, "*rows width"],
    mask: Bool[Array, "*rows"] | None = None,
) -> Float[Array, ""]:
    """Returns the mean of Σ_k [(l − μ)²/σ² + log σ²], which fits q(l | c). No gradient reaches c or l."""
    chex.assert_equal_shape_prefix([content, location], content.ndim - 1)
    content, location = jax.lax.stop_gradient((zero_masked(content, mask), zero_masked(location, mask)))
    mean, log_variance = predict_location(estimator, content)
    return masked_mean(jnp.sum((location - mean) ** 2 * jnp.exp(-log_variance) + log_variance, axis=-1), mask)
