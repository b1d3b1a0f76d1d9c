"""An LSTM layer whose loop over time holds only what is recurrent, with its gradient written out."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vmrjax.ops.kernels.forms import is_for_cpu
from vmrjax.ops.precision import at_least_float32

_STEPS_IN_A_ROUND = 16

Projected = Float[Array, "steps batch 4*width"]
States = Float[Array, "steps batch width"]


@jax.custom_vjp
def recur(projected: Projected, kernel: Float[Array, "width 4*width"]) -> States:
    """Returns the hidden state h after each step, starting from zeros.

    The plain form is PyTorch's: i, f, g, o = split(projected + h·kernel), c′ = σ(f)·c + σ(i)·tanh(g) and
    h′ = σ(o)·tanh(c′).
    """
    return _forward(projected, kernel)[0]


def _forward(projected: Projected, kernel: Array) -> tuple[States, tuple[Projected, States, States, Array]]:
    # σ(x) = ½ + ½·tanh(x/2), so one tanh serves all four gates: write (i), forget (f), candidate (g) and read (o).
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), len(kernel))

    def advance(state: tuple[Array, Array], sums: Array) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
        memory, hidden = state
        gates = jnp.tanh(scale * (sums + hidden @ kernel)) * scale + (1 - scale)
        write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
        memory = forget * memory + write * candidate
        hidden = (read * jnp.tanh(memory)).astype(kernel.dtype)
        return (memory, hidden), (gates, memory, hidden)

    zeros = jnp.zeros_like(projected[0, :, : len(kernel)])
    gates, memories, hiddens = jax.lax.scan(advance, (at_least_float32(zeros), zeros), projected, unroll=_unrolled())[1]
    return hiddens, (gates, memories, hiddens, kernel)


def _backward(saved: tuple[Projected, States, States, Array], hidden_grads: States) -> tuple[Projected, Array]:
    """Computes the kernel's gradient as one product after the loop, where autodiff would add to it at every step."""
    gates, memories, hiddens, kernel = saved
    write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
    squashed = jnp.tanh(memories)
    # How each gate's sum moves the memory or, for the last, the output.
    slopes = (
        candidate * write * (1 - write),
        _a_step_earlier(memories) * forget * (1 - forget),
        write * (1 - candidate**2),
        squashed * read * (1 - read),
    )
    transposed = kernel.T

    def retreat(grads: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        memory_grad, later_grad = grads
        hidden_grad, through_read, kept, *on_memory, on_output = step
        hidden_grad += later_grad
        memory_grad += hidden_grad * through_read
        by_gate = [*(slope * memory_grad for slope in on_memory), on_output * hidden_grad]
        sum_grad = jnp.concatenate(by_gate, axis=-1).astype(kernel.dtype)
        return (memory_grad * kept, sum_grad @ transposed), sum_grad

    zeros = jnp.zeros_like(memories[0]), jnp.zeros_like(hiddens[0])
    sum_grads = jax.lax.scan(
        retreat, zeros, (hidden_grads, read * (1 - squashed**2), forget, *slopes), reverse=True, unroll=_unrolled()
    )[1]
    # Written as autodiff writes the input kernel's gradient, so that the two share one transposed copy.
    return sum_grads, jnp.tensordot(sum_grads, _a_step_earlier(hiddens), axes=((0, 1), (0, 1))).T


def _unrolled() -> int:
    """On an accelerator, a loop's counter and its slices are kernels of their own."""
    return 1 if is_for_cpu() else _STEPS_IN_A_ROUND


def _a_step_earlier(states: States) -> States:
    return jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]])


recur.defvjp(_forward, _backward)
