"""The precision and the convolution path that suit a device, and the casts of mixed precision."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# `auto` is resolved before a model is built.
Precision = Literal["auto", "float32", "tf32", "bfloat16"]
# Left to itself, an accelerator would round float32 products to TF32 or bfloat16. Under `bfloat16` the only float32
# products are those of logits and losses.
MATRIX_PRODUCTS = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "highest"}
# NVIDIA's Ampere. A T4 or a V100 has no bfloat16.
_FIRST_WITH_BFLOAT16 = 8.0


def choose_arithmetic(model: Mapping[str, Any], device: Any) -> dict[str, str]:
    """Returns `precision` and `convolution`, with each `auto` resolved for the device."""
    precision = model["precision"]
    path = model.get("convolution", "auto")
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16(device) else "float32"
    if path == "auto":
        path = best_convolution(is_on_cpu=device.platform == "cpu", is_bfloat16=precision == "bfloat16")
    return {"precision": precision, "convolution": path}


def best_convolution(*, is_on_cpu: bool, is_bfloat16: bool) -> str:
    """Winograd's transforms pay only on a CPU, and amplify bfloat16's rounding too much."""
    return "winograd" if is_on_cpu and not is_bfloat16 else "direct"


def for_compute(arrays: Any, precision: str) -> Any:
    if precision != "bfloat16":
        return arrays
    return jax.tree.map(lambda array: jnp.asarray(array, jnp.bfloat16) if _is_real(array) else array, arrays)


def for_losses(arrays: Any) -> Any:
    return jax.tree.map(lambda array: at_least_float32(array) if _is_real(array) else array, arrays)


def _is_real(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _has_bfloat16(device: Any) -> bool:
    # AMD's cards give a name here, not a number.
    capability = str(getattr(device, "compute_capability", ""))
    is_recent = capability.replace(".", "", 1).isdigit() and float(capability) >= _FIRST_WITH_BFLOAT16
    return device.platform == "tpu" or (device.platform == "gpu" and is_recent)


def at_least_float32(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Widens what bfloat16's eight bits would spoil, such as logits, losses and distances."""
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))
