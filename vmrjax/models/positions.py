"""The fixed code for a moment's place in its video."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from vmrjax.errors import UserError


def check_position_width(width: int) -> None:
    if width % 4:
        raise UserError(f"--config.model.width={width} must be a multiple of 4, for the position code.")


def position_code(
    cells: Real[Array | np.ndarray, "*shape 2"], clips: Real[Array, "*#shape"] | int, width: int
) -> Float[Array, "*shape width"]:
    """DCM's p (section 3.1): the sines and cosines of the first clip's angle, then those of the last clip's."""
    angles = 2 * jnp.pi * (jnp.asarray(cells) + 1) / (jnp.asarray(clips)[..., None] + 1e-6)
    phases = angles[..., None] / 10_000 ** (4 * jnp.arange(width // 4) / width)
    return jnp.stack([jnp.sin(phases), jnp.cos(phases)], axis=-1).reshape(*angles.shape[:-1], width)
