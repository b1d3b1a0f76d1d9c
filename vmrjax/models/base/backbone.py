"""What every model offers the training loop and the methods."""

import abc
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import Count
from vmrjax.layers.text import Text, WordVectors
from vmrjax.models.base.configurable import FROM_THE_RUN, Configurable, Presets
from vmrjax.models.base.prior import NMS_BY_DATASET
from vmrjax.models.base.reader import Reader
from vmrjax.models.inputs.batches import Arrays
from vmrjax.ops.grid import Grid
from vmrjax.ops.tokens import PADDING, Tokens

# Stands in the places of a square map that hold no proposal. Its sigmoid is 0.
NO_PROPOSAL = -1e9


@flax.struct.dataclass
class Cells:
    """Encoded videos: a vector for each proposal or, in a model without proposals, for each clip."""

    values: Float[Array, "videos proposals width"]
    mask: Bool[Array, "videos proposals"]
    # A model without proposals leaves it empty.
    grid: Grid = flax.struct.field(pytree_node=False, default=Grid(0))
    # What a method keeps for its later steps. Each array has a row for each video.
    extras: Mapping[str, Array] = flax.struct.field(default_factory=dict)

    def take(self, index: Int[Array, " queries"]) -> "Cells":
        return jax.tree.map(lambda array: array[index], self)

    def with_values(self, values: Float[Array, "videos proposals width"], **extras: Array) -> "Cells":
        return Cells(values, self.mask, self.grid, {**self.extras, **extras})


class Term(NamedTuple):
    """One part of the loss. Its value is logged before weighting."""

    value: Float[Array, ""]
    weight: float = 1.0
    # Such a term trains only an estimator's parameters, and is no part of the model's own loss.
    fits_estimator: bool = False


class Decoded(NamedTuple):
    """Answers, best first, measured in clips. An entry whose score is below 0 is padding."""

    edges: Real[Array, "queries count 2"]
    scores: Float[Array, "queries count"]
    clips: Int[Array, " queries"]


class Backbone(Reader, Configurable, nn.Module, abc.ABC):
    """Encodes videos, encodes queries, matches them, and owns its loss and decoding.

    A subclass supplies the five abstract methods, and `Reader.label`. All else has a default. Its fields with defaults
    are its settings, under `config.model`.
    """

    width: Count = 512
    # The rows of the table of words to learn. It is 0 for frozen vectors.
    learned_rows: Annotated[int, FROM_THE_RUN] = 0

    presets: ClassVar[Presets] = NMS_BY_DATASET
    # The methods that are always on.
    own_methods: ClassVar[tuple[str, ...]] = ()
    # The setting that makes its proposals finer, for advice.
    resolution_setting: ClassVar[str] = "max_positions"
    # Whether it needs the videos' features.
    uses_video: ClassVar[bool] = True
    # Whether a score means the same in any video, so that the answers of several windows can be merged.
    scores_compare: ClassVar[bool] = False
    # Whether a mixture of two queries' losses teaches it something, as mixup needs.
    takes_mixed_labels: ClassVar[bool] = True
    # Whether each operation keeps all cores busy, so that running several at once would only cost memory.
    has_large_arrays: ClassVar[bool] = False

    @abc.abstractmethod
    def encode_videos(self, videos: Arrays) -> Cells:
        """By default, `videos` has `rows`, which are (videos, steps, features), and their `mask`."""

    @abc.abstractmethod
    def encode_queries(self, words: Text) -> Text:
        """Returns a vector for each query, or for each of its words."""

    @abc.abstractmethod
    def match(self, encoded: Cells, queries: Any) -> Any:
        """Matches video i with query i, and returns arrays whose first axis is the pairs."""

    @abc.abstractmethod
    def loss(self, output: Any, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Returns the named losses. They are linear in `weights`, and the batch's mean when those are all 1."""

    @abc.abstractmethod
    def decode(self, output: Any, encoded: Cells, count: int) -> Decoded:
        """Returns the best `count` answers."""

    def check(self) -> None:
        """Raises a `UserError` for settings that do not go together."""

    @property
    def needs_tokens(self) -> bool:
        """Says whether it has learned words or characters, for which word vectors cannot stand in."""
        return self.learned_rows > 0

    @property
    def merge_threshold(self) -> float:
        """Returns the NMS threshold for merging the answers of several windows."""
        return getattr(self, "nms", 0.5)

    @nn.compact
    def embed_words(self, tokens: Tokens) -> Text:
        return Text(WordVectors(self.learned_rows, name="words")(tokens), jnp.asarray(tokens.ids) != PADDING)

    def project(self, encoded: Cells) -> Cells:
        """Takes the last step before the query comes in. A method that disentangles takes its place."""
        return encoded

    def positions(self, encoded: Cells) -> Float[Array, "#videos proposals width"]:
        """Returns a fixed code for where each proposal or clip lies, which is DCM's p."""
        raise NotImplementedError

    def queries_for_training(self, queries: Text) -> Any:
        """Returns what `match` is given in training. Unlike `match`, it sees the whole batch on every device."""
        return queries

    def logits(self, output: Any, encoded: Cells) -> Any:
        """Returns `match`'s output in the form that calling the model gives."""
        return output

    def span_logits(self, output: Any, encoded: Cells) -> Float[Array, "queries proposals"]:
        """Returns logits whose softmax is the belief in each span of `encoded.grid`, for decoding by expected IoU."""
        raise UserError(f"--config.evaluation.decoding=expected_iou: {type(self).__name__} defines no span_logits.")
