"""Small layers that behave and start as their PyTorch counterparts do, since the papers' results depend on that."""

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
    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        initialise = torch_uniform(inputs.shape[-1])
        outputs = inputs @ self.param("kernel", initialise, (inputs.shape[-1], self.features))
        return outputs + self.param("bias", initialise, (self.features,)) if self.use_bias else outputs


class Lstm(nn.Module):
    """One unidirectional layer. It keeps PyTorch's two biases, which under Adam move twice as fast as one."""

    width: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "batch steps inputs"]) -> Float[Array, "batch steps width"]:
        initialise, gates = torch_uniform(self.width), 4 * self.width
        input_kernel = self.param("input_kernel", initialise, (inputs.shape[-1], gates))
        hidden_kernel = self.param("hidden_kernel", initialise, (self.width, gates))
        bias = self.param("input_bias", initialise, (gates,)) + self.param("hidden_bias", initialise, (gates,))

        def advance(state: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
            memory, hidden = state
            write, forget, candidate, read = jnp.split(projected + hidden @ hidden_kernel, 4, axis=-1)
            memory = nn.sigmoid(forget) * memory + nn.sigmoid(write) * jnp.tanh(candidate)
            hidden = nn.sigmoid(read) * jnp.tanh(memory)
            return (memory, hidden), hidden

        # The inputs of all steps are projected in one product.
        projected = inputs.swapaxes(0, 1) @ input_kernel + bias
        zeros = jnp.zeros_like(projected[0, :, : self.width])
        return jax.lax.scan(advance, (zeros, zeros), projected)[1].swapaxes(0, 1)


def normalise(values: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """x / max(‖x‖, 10⁻¹²), with the maximum taken before the root so that the gradient at zero is finite."""
    return values * jax.lax.rsqrt(jnp.maximum(jnp.sum(values**2, axis=-1, keepdims=True), 1e-24))


def dropout(module: nn.Module, values: Float[Array, "*shape"], rate: float) -> Float[Array, "*shape"]:
    """Active only when the module was applied with a `dropout` key, which the training step alone supplies."""
    if rate == 0 or not module.has_rng("dropout"):
        return values
    kept = jax.random.bernoulli(module.make_rng("dropout"), 1 - rate, values.shape)
    return jnp.where(kept, values / (1 - rate), 0)


def split_heads(values: Float[Array, "batch steps width"], heads: int) -> Float[Array, "batch heads steps width/heads"]:
    return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(values: Float[Array, "batch heads steps width"]) -> Float[Array, "batch steps heads*width"]:
    return values.swapaxes(1, 2).reshape(values.shape[0], values.shape[2], -1)
