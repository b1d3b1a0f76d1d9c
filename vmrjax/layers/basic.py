"""Small layers that behave and start as their PyTorch counterparts do, since the papers' results depend on that."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from vmrjax._support.errors import UserError
from vmrjax.ops.kernels.lstm import recur

# The variance from the mean of squares would cancel.
LayerNorm = functools.partial(nn.LayerNorm, use_fast_variance=False)


def torch_uniform(fan_in: float) -> nn.initializers.Initializer:
    """Returns PyTorch's default initialiser for weights and biases alike, which is uniform in ±1/√fan_in."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32, out_sharding=None: jax.random.uniform(key, shape, dtype, -bound, bound)


class Dense(nn.Module):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "*batch inputs"], then: Callable[[Array], Array] = lambda outputs: outputs
    ) -> Float[Array, "*batch features"]:
        """Returns `then(inputs·W + b)` for a linear `then`. It acts on the weights, which have fewer rows."""
        initialise = torch_uniform(inputs.shape[-1])
        outputs = inputs @ then(self.param("kernel", initialise, (inputs.shape[-1], self.features)))
        return outputs + then(self.param("bias", initialise, (self.features,))) if self.use_bias else outputs


def normalise(values: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Returns x / max(‖x‖, 10⁻¹²). The maximum is taken before the root, so that the gradient at zero is finite."""
    return values * jax.lax.rsqrt(jnp.maximum(jnp.sum(values**2, axis=-1, keepdims=True), 1e-24))


def split_heads(values: Float[Array, "batch steps width"], heads: int) -> Float[Array, "batch heads steps width/heads"]:
    return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(values: Float[Array, "batch heads steps width"]) -> Float[Array, "batch steps heads*width"]:
    return values.swapaxes(1, 2).reshape(values.shape[0], values.shape[2], -1)


class Lstm(nn.Module):
    """One unidirectional layer. It keeps PyTorch's two biases, which under Adam move twice as fast as one."""

    width: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "batch steps inputs"]) -> Float[Array, "batch steps width"]:
        initialise = torch_uniform(self.width)
        gates = 4 * self.width
        input_kernel = self.param("input_kernel", initialise, (inputs.shape[-1], gates))
        hidden_kernel = self.param("hidden_kernel", initialise, (self.width, gates))
        bias = self.param("input_bias", initialise, (gates,)) + self.param("hidden_bias", initialise, (gates,))
        # The inputs of all steps are projected in one product.
        projected = inputs.swapaxes(0, 1) @ input_kernel + bias
        return recur(projected, hidden_kernel.astype(projected.dtype)).swapaxes(0, 1)


def check_position_width(width: int) -> None:
    if width % 4:
        raise UserError(f"--config.model.width={width} must be a multiple of 4, for the position code.")


def position_code(
    indices: Real[Array | np.ndarray, "*shape 2"], clips: Real[Array, "*#shape"] | int, width: int
) -> Float[Array, "*shape width"]:
    """Returns DCM's p (section 3.1): the sines and cosines of the first clip's angle, then those of the last clip's."""
    angles = 2 * jnp.pi * (jnp.asarray(indices) + 1) / (jnp.asarray(clips)[..., None] + 1e-6)
    phases = angles[..., None] / 10_000 ** (4 * jnp.arange(width // 4) / width)
    return jnp.stack([jnp.sin(phases), jnp.cos(phases)], axis=-1).reshape(*angles.shape[:-1], width)
