"""Small layers that behave and start as their PyTorch counterparts do, since the papers' results depend on that."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def torch_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for weights and biases alike: uniform in ±1/√fan_in."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32, out_sharding=None: jax.random.uniform(key, shape, dtype, -bound, bound)


class Dense(nn.Module):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "*batch inputs"], then: Callable[[Array], Array] = lambda outputs: outputs
    ) -> Float[Array, "*batch features"]:
        """`then` is a linear map to follow. It is applied to the weights, which have fewer rows than a batch."""
        initialise = torch_uniform(inputs.shape[-1])
        outputs = inputs @ then(self.param("kernel", initialise, (inputs.shape[-1], self.features)))
        return outputs + then(self.param("bias", initialise, (self.features,))) if self.use_bias else outputs


def at_least_float32(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """For what bfloat16's eight bits would spoil: logits, losses and distances."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def normalise(values: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """x / max(‖x‖, 10⁻¹²), with the maximum taken before the root so that the gradient at zero is finite."""
    return values * jax.lax.rsqrt(jnp.maximum(jnp.sum(values**2, axis=-1, keepdims=True), 1e-24))


def split_heads(values: Float[Array, "batch steps width"], heads: int) -> Float[Array, "batch heads steps width/heads"]:
    return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(values: Float[Array, "batch heads steps width"]) -> Float[Array, "batch steps heads*width"]:
    return values.swapaxes(1, 2).reshape(values.shape[0], values.shape[2], -1)
