"""Layer normalisation (Ba et al., 2016) with its gradient written out."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vmrjax.models.layers import at_least_float32

_EPSILON = 1e-6

Values = Float[Array, "*batch width"]
Vector = Float[Array, " width"]


class LayerNorm(nn.Module):
    """Has the parameters of Flax's, and like it works in at least float32."""

    @nn.compact
    def __call__(self, values: Values) -> Values:
        scale = self.param("scale", nn.initializers.ones, values.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, values.shape[-1:])
        dtype = jnp.result_type(values, scale)
        return _normalise(*(at_least_float32(array.astype(dtype)) for array in (values, scale, bias))).astype(dtype)


@jax.custom_vjp
def _normalise(values: Values, scale: Vector, bias: Vector) -> Values:
    return _forward(values, scale, bias)[0]


def _forward(values: Values, scale: Vector, bias: Vector) -> tuple[Values, tuple[Values, Array, Vector]]:
    centred = values - values.mean(axis=-1, keepdims=True)
    inverse_spread = jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + _EPSILON)
    normed = centred * inverse_spread
    return normed * scale + bias, (normed, inverse_spread, scale)


def _backward(saved: tuple[Values, Array, Vector], result_grad: Values) -> tuple[Values, Vector, Vector]:
    """For the means in the gradient, autodiff would have XLA copy the scale to the size of the batch."""
    normed, inverse_spread, scale = saved
    along, batch = result_grad * normed, tuple(range(normed.ndim - 1))

    def scaled_mean(values: Values) -> Float[Array, "*batch 1"]:
        return jnp.matmul(values, scale / len(scale), precision=jax.lax.Precision.HIGHEST)[..., None]

    values_grad = (result_grad * scale - scaled_mean(result_grad) - normed * scaled_mean(along)) * inverse_spread
    return values_grad, along.sum(axis=batch), result_grad.sum(axis=batch)


_normalise.defvjp(_forward, _backward)
