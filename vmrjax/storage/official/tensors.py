"""How a tensor of an official checkpoint is described, and the usual layers' tensors."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np


class Size(NamedTuple):
    """An axis of length `times · name + plus`, where `name` is a size that the checkpoint has to tell us."""

    name: str
    times: int = 1
    plus: int = 0

    def length(self, sizes: Mapping[str, int]) -> int | str:
        """Returns the axis's length, or its name if the checkpoint did not tell it."""
        return self.times * sizes[self.name] + self.plus if self.name in sizes else self.name


Shape = tuple[Size | int, ...]


class Tensor(NamedTuple):
    theirs: str
    shape: Shape
    # The path among our parameters, or None for frozen word vectors, which are no part of them.
    ours: str | None
    arrange: Callable[[np.ndarray], np.ndarray] = np.transpose


class Layout(NamedTuple):
    model: str
    tensors: list[Tensor]
    # What the names alone tell of `config.model`.
    settings: dict[str, Any]


WIDTH, FEATURES, WORDS, KERNEL = Size("width"), Size("feature_width"), Size("word_width"), Size("kernel")


def count_layers(names: Collection[str], pattern: str) -> int:
    return max((int(found[1]) + 1 for name in names if (found := re.match(pattern, name))), default=0)


def as_matrix(array: np.ndarray) -> np.ndarray:
    """Rearranges (out, in, taps…) as (taps·in, out)."""
    return array.T.reshape(-1, len(array))


def with_bias(layer: Tensor) -> list[Tensor]:
    return [
        layer._replace(theirs=f"{layer.theirs}.weight", ours=f"{layer.ours}/kernel"),
        Tensor(f"{layer.theirs}.bias", layer.shape[:1], f"{layer.ours}/bias"),
    ]


def dense(
    theirs: str, ours: str, inputs: Size = WIDTH, outputs: Size | int = WIDTH, unit_axes: int = 0
) -> list[Tensor]:
    return with_bias(Tensor(theirs, (outputs, inputs, *[1] * unit_axes), ours, as_matrix))


def norm(theirs: str, ours: str, width: Size = WIDTH) -> list[Tensor]:
    return [Tensor(f"{theirs}.weight", (width,), f"{ours}/scale"), Tensor(f"{theirs}.bias", (width,), f"{ours}/bias")]
