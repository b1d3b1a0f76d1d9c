"""A dense layer's product, with the weights' gradient written out for a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vmrjax.ops.kernels.forms import is_for_cpu, unfused

Rows = Float[Array, "*batch width"]
Kernel = Float[Array, "inputs outputs"]


def product(inputs: Rows, kernel: Kernel) -> Rows:
    return _on_a_cpu(inputs, kernel) if is_for_cpu() else inputs @ kernel


@jax.custom_vjp
def _on_a_cpu(inputs: Rows, kernel: Kernel) -> Rows:
    return inputs @ kernel


def _backward(saved: tuple[Rows, Kernel], grad: Rows) -> tuple[Rows, Kernel]:
    """XLA would transpose the gradient while it computes it, element by element. The narrower side costs less."""
    inputs, kernel = saved
    rows, grads = (array.reshape(-1, array.shape[-1]) for array in (inputs, grad))
    if rows.shape[1] <= grads.shape[1]:
        kernel_grad = unfused(jnp.transpose, rows) @ grads
    else:
        kernel_grad = (unfused(jnp.transpose, grads) @ rows).T
    return (grad @ kernel.T).astype(inputs.dtype), kernel_grad.astype(kernel.dtype)


_on_a_cpu.defvjp(lambda *both: (_on_a_cpu(*both), both), _backward)
