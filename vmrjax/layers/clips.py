"""From a padded video to a fixed number of clips."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from vmrjax.ops.precision import at_least_float32
from vmrjax.ops.shots import SURE_CUT_DISTANCE

# So many steps on either side lie around a step.
_REACH = 3


def pool_clips(
    video: Float[Array, "batch steps features"], mask: Bool[Array, "batch steps"], clips: int
) -> Float[Array, "batch clips features"]:
    """Returns the mean of each of `clips` equal stretches of a video's valid steps."""
    video, steps = valid_first(video, mask)
    return means_between(video, jnp.arange(clips + 1) * steps[:, None] / clips)


def changes_from_mean(
    video: Float[Array, "batch steps features"], weights: Float[Array, "batch steps"]
) -> tuple[Float[Array, "batch steps features"], Float[Array, "batch 1 features"]]:
    """Returns each step less its video's mean, at unit variance, and that mean. A video's `weights` sum to 1.

    Inside one scene, an encoder's features differ by little beside what they have in common.
    """
    values, weights = at_least_float32(video), at_least_float32(weights)[..., None]
    mean = jnp.sum(weights * values, axis=1, keepdims=True)
    variance = jnp.sum(weights * (values - mean) ** 2, axis=1, keepdims=True).mean(axis=2, keepdims=True)
    return ((values - mean) * jax.lax.rsqrt(variance + 1e-12)).astype(video.dtype), mean.astype(video.dtype)


def shot_means(
    directions: Float[Array, "batch steps features"], mask: Bool[Array, "batch steps"]
) -> Float[Array, "batch steps features"]:
    """Returns the mean of each step's shot, given an image encoder's features at unit length."""
    distances = jnp.linalg.norm(jnp.diff(directions, axis=1, prepend=directions[:, :1]), axis=2)
    shots = jnp.cumsum(distances > SURE_CUT_DISTANCE, axis=1)
    in_its_shot = ((shots[:, :, None] == shots[:, None]) & mask[:, None]).astype(directions.dtype)
    shares = in_its_shot / in_its_shot.sum(axis=2, keepdims=True).clip(1)
    return jnp.matmul(shares, directions, precision=jax.lax.Precision.HIGHEST)


def sharpened(
    video: Float[Array, "batch steps features"], mask: Bool[Array, "batch steps"], share: float
) -> Float[Array, "batch steps features"]:
    """Returns each valid step less a `share` of the mean around it, at the video's own size, and zeros elsewhere.

    Features drift slowly through a shot, and an action shows in what changes quickly. Padding must come last.
    """
    values, steps = jnp.where(mask[..., None], at_least_float32(video), 0), jnp.arange(video.shape[1])
    # The end steps are repeated, since a shorter window would tell a step where it lies.
    read = jnp.clip(steps[:, None] + jnp.arange(-_REACH, _REACH + 1), 0, mask.sum(axis=1)[:, None, None] - 1)
    around = jax.nn.one_hot(read, len(steps), dtype=values.dtype).mean(axis=2) * mask[..., None]
    sharp = values - share * jnp.matmul(around, values, precision=jax.lax.Precision.HIGHEST)
    return at_size_of(values, sharp).astype(video.dtype)


def at_size_of(
    video: Float[Array, "batch steps features"], filtered: Float[Array, "batch steps features"]
) -> Float[Array, "batch steps features"]:
    before, after = (jnp.sum(part**2, axis=(1, 2), keepdims=True) + 1e-12 for part in (video, filtered))
    return filtered * jnp.sqrt(before / after)


def valid_first(
    values: Shaped[Array, "batch steps *more"], mask: Bool[Array, "batch steps"]
) -> tuple[Shaped[Array, "batch steps *more"], Int[Array, " batch"]]:
    """Returns the valid steps in their order with zeros after them, and their number. That is at least 1."""
    values, mask = jnp.asarray(values), jnp.asarray(mask, bool)
    chex.assert_shape(mask, values.shape[:2])
    kept = jnp.where(mask.reshape(mask.shape + (1,) * (values.ndim - 2)), values, 0)
    order = jnp.argsort(~mask, axis=1, stable=True)
    return kept[jnp.arange(len(mask))[:, None], order], jnp.maximum(mask.sum(axis=1), 1)


def means_between(
    video: Float[Array, "batch steps features"], edges: Float[Array, "batch count+1"]
) -> Float[Array, "batch count features"]:
    """Returns the mean between each edge and the next, by overlap, or zeros where the two are the same."""
    low, high, step = edges[:, :-1, None], edges[:, 1:, None], jnp.arange(video.shape[1])
    shares = jnp.maximum(jnp.minimum(high, step + 1) - jnp.maximum(low, step), 0) / jnp.where(high > low, high - low, 1)
    return jnp.matmul(shares.astype(video.dtype), video, precision=jax.lax.Precision.HIGHEST)
