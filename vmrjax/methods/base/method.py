"""What a method may change. Every hook has a default that changes nothing."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax._support.errors import UserError
from vmrjax.layers.text import Text
from vmrjax.models.base.backbone import Backbone, Cells, Term
from vmrjax.models.base.configurable import Configurable
from vmrjax.models.inputs.arrays import ArrayDraft
from vmrjax.models.inputs.batches import Arrays, Batch, Draft

# Parameters under this name have an objective and an optimiser of their own.
ESTIMATOR = "estimator"
HOOKS = ("draw", "sample", "project", "pair", "intervene", "loss", "terms")


class Pairing(NamedTuple):
    """Queries to be matched against videos of the batch. All pairings of a step share one pass through the model."""

    # Appended to the names of the backbone's loss terms; empty for the examples against their own videos.
    name: str
    video_index: Int[Array, " queries"]
    queries: Text
    # The losses against these targets are added, each query with its weight.
    targets: Sequence[tuple[Arrays, Float[Array, " queries"]]]
    weight: float = 1.0


class Method(Configurable, nn.Module):
    """A change to a backbone or to its training. A subclass overrides at least one hook.

    Its fields with defaults are its settings, under its own name. Those without are filled from `config.model`.
    """

    # Advice for a model in which another method replaces the projection too.
    without_projection: ClassVar[str] = ""
    # Set it beside a `draw` that uses only the pool's sentences and videos, as they are. The data can then stay on the
    # device. Without it, a method with a `draw` of its own has whole batches made on the host.
    draws_stored_rows: ClassVar[bool] = True

    @property
    def teaches_absence(self) -> bool:
        """Whether the model learns from it to score a video that lacks the moment low, whatever its length."""
        return False

    @property
    def replaces_projection(self) -> bool:
        """Whether `project` is to be called instead of the backbone's. Only one method of a model can say so."""
        return False

    @property
    def moves_moments(self) -> bool:
        """Such a method draws last, so that it moves the queries that the others have added too."""
        return False

    def check(self, backbone: Backbone) -> None:
        """Raises a `UserError`, with the reason, if the method does not fit the backbone."""

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        """On the host: changes the draft's videos and queries, or adds some. `pair` gets what it returns as `drawn`."""
        return {}

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        """Takes the place of `draw` when the model is given arrays. It draws within the batch, by the key `sample`."""
        if type(self).draw is not Method.draw:
            raise UserError(f"{type(self).__name__} draws on the host. To train on arrays, it needs `sample` too.")
        return draft, {}

    def project(self, encoded: Cells, backbone: Backbone) -> Cells:
        """Runs once for each video, without the query."""
        raise NotImplementedError

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        """In training: adds pairings, or changes their weights. The first is the examples' own."""
        return pairings

    def intervene(self, encoded: Cells, queries: Text) -> Cells:
        """Changes the encoded videos given the query, in training and in scoring alike."""
        return encoded

    def loss(self, logits: Any, targets: Arrays, queries: Text, encoded: Cells) -> tuple[Any, dict[str, Term]]:
        """In training alone: returns the logits for the backbone's loss to take, and further losses.

        A map model's logits are (queries, proposals), and so is `targets["labels"]`. It is called for the pairs that
        other methods add too, but only the losses of the batch's own examples count.
        """
        return logits, {}

    def terms(self, encoded: Cells, backbone: Backbone) -> dict[str, Term]:
        """Further losses, on the projected proposals or clips of the batch's own videos."""
        return {}


def take_rows(arrays: Any, index: Int[Array, "..."] | slice) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[index], arrays)
