"""Layer normalisation (Ba et al., 2016) with its gradient written out."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-6

Values = Float[Array, "*batch width"]
Vector = Float[Array, " width"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm(values: Values, scale: Vector, bias: Vector, epsilon: float = EPSILON) -> Values:
    """Returns (x − mean) / √(variance + ε) · scale + bias. The plain form is Flax's `LayerNorm`."""
    return _forward(values, scale, bias, epsilon)[0]


def _forward(
    values: Values, scale: Vector, bias: Vector, epsilon: float
) -> tuple[Values, tuple[Values, Array, Vector]]:
    centred = values - values.mean(axis=-1, keepdims=True)
    inverse_spread = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + epsilon)
    normed = centred * inverse_spread
    return normed * scale + bias, (normed, inverse_spread, scale)


def _backward(
    _epsilon: float, saved: tuple[Values, Array, Vector], result_grad: Values
) -> tuple[Values, Vector, Vector]:
    """Takes the gradient's means as products, for which autodiff would copy the scale to the size of the batch."""
    normed, inverse_spread, scale = saved
    along = result_grad * normed
    batch = tuple(range(normed.ndim - 1))

    def scaled_mean(values: Values) -> Float[Array, "*batch 1"]:
        return jnp.matmul(values, scale / len(scale), precision=jax.lax.Precision.HIGHEST)[..., None]

    values_grad = (result_grad * scale - scaled_mean(result_grad) - normed * scaled_mean(along)) * inverse_spread
    return values_grad, along.sum(axis=batch), result_grad.sum(axis=batch)


layer_norm.defvjp(_forward, _backward)
