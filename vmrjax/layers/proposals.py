"""The map of proposals, and the 2D convolutional networks that run over it."""

import functools
from typing import Literal

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax.layers.basic import Dense, torch_uniform
from vmrjax.ops.grid import Grid
from vmrjax.ops.kernels.convolution import convolve
from vmrjax.ops.kernels.footprint import Footprint

Proposals = Float[Array, "batch proposals width"]
Algorithm = Literal["auto", "winograd", "direct", "plain"]


class ProposalMap(nn.Module):
    """Gives each proposal a feature: the maximum over its clips, or with `convolved` 2D-TAN's stacked convolutions."""

    convolved: bool = False

    @nn.compact
    def __call__(self, clips: Float[Array, "batch clips width"], grid: Grid) -> Proposals:
        chex.assert_shape(clips, (None, grid.clips, None))

        # Each length is an unpadded 1-D convolution of the length before it, with no activation.
        def join(level: int, members: list[Array]) -> Array:
            return Dense(clips.shape[-1], name=f"level_{level}")(jnp.concatenate(members, axis=-1))

        return grid.build_proposals(clips, join) if self.convolved else grid.max_pool(jnp.asarray(clips))


class TemporalCNN(nn.Module):
    """The 2D temporal CNN, φ of DCM's equation 7: convolutions with ReLUs, masked to the proposals after each."""

    layers: int = 3
    kernel: int = 5
    algorithm: Algorithm = "auto"

    @nn.compact
    def __call__(self, proposals: Proposals, grid: Grid) -> Proposals:
        chex.assert_shape(proposals, (None, len(grid), None))
        hidden = proposals.swapaxes(0, 1)
        for layer in range(self.layers):
            convolution = MapConvolution(self.algorithm, name=f"convolution_{layer}")
            hidden = nn.relu(convolution(hidden, same_cells(grid, self.kernel)))
        return hidden.swapaxes(0, 1)


class TemporalAdjacentNetwork(nn.Module):
    """2D-TAN's network. Its mask grows with each layer, and an output is divided by its number of unmasked inputs."""

    layers: int = 8
    kernel: int = 5
    # A factor on each layer's output. A narrow network learns only with about the window's area.
    gain: float = 1.0
    algorithm: Algorithm = "auto"

    @nn.compact
    def __call__(self, proposals: Proposals, grid: Grid) -> Proposals:
        chex.assert_shape(proposals, (None, len(grid), None))
        hidden = proposals.swapaxes(0, 1)
        for layer, (footprint, counts) in enumerate(shrinking_stack(grid, self.kernel, self.layers)):
            convolution = MapConvolution(self.algorithm, name=f"convolution_{layer}")
            hidden = nn.relu(convolution(hidden, footprint)) * jnp.asarray(
                self.gain / counts[:, None, None], hidden.dtype
            )
        return hidden.swapaxes(0, 1)


class MapConvolution(nn.Module):
    """A width-preserving layer with a bias, initialised as in PyTorch."""

    algorithm: str

    @nn.compact
    def __call__(
        self, proposals: Float[Array, "given batch width"], footprint: Footprint
    ) -> Float[Array, "wanted batch width"]:
        size, width = footprint.kernel, proposals.shape[-1]
        initialise = torch_uniform(size * size * width)
        kernel = self.param("kernel", initialise, (size, size, width, width))
        return convolve(proposals, kernel, footprint, self.algorithm) + self.param("bias", initialise, (width,))


@functools.cache
def same_cells(grid: Grid, kernel: int) -> Footprint:
    """Returns the footprint of a size-preserving convolution whose result is masked to the grid."""
    return Footprint(grid.indices, grid.indices, kernel)


@functools.cache
def shrinking_stack(grid: Grid, kernel: int, layers: int) -> list[tuple[Footprint, Int[np.ndarray, " wanted"]]]:
    """Returns each layer's footprint, and for each of its outputs the number of unmasked inputs in the window.

    The original pads the map once and lets it shrink, while its mask grows by a window each layer. Layer l therefore
    needs just the places within min(l, L − l) windows of a valid one: the rest are zero, or never reach an answer.
    """
    reach = kernel // 2
    margin = layers * reach
    masks = [np.pad(grid.mask, margin)]
    counts = []
    for _ in range(layers):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(masks[-1], reach), (kernel, kernel))
        counts.append(windows.sum(axis=(2, 3)))
        masks.append(counts[-1] > 0)
    between = [np.argwhere(masks[min(layer, layers - layer)]) - margin for layer in range(1, layers)]
    needed = [grid.indices, *between, grid.indices]
    return [
        (Footprint(given, wanted, kernel), count[*(wanted + margin).T])
        for given, wanted, count in zip(needed[:-1], needed[1:], counts, strict=True)
    ]
