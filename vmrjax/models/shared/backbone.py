"""What every model offers the training loop and the methods."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from vmrjax.config.parts import FROM_THE_RUN, Part, Presets
from vmrjax.config.ranges import Count
from vmrjax.data.batches import Arrays, Draft, PadShapes, spans_and_rows, stack
from vmrjax.data.examples import Example, Video
from vmrjax.features.resampling import resample, to_float32
from vmrjax.models.shared.prior import NMS_BY_DATASET
from vmrjax.moments.grid import Grid
from vmrjax.support.errors import UserError
from vmrjax.text.vocabulary import Tokens


@flax.struct.dataclass
class Cells:
    """Encoded videos: a vector for each candidate moment or, in a model without candidates, for each clip."""

    values: Float[Array, "videos cells width"]
    mask: Bool[Array, "videos cells"]
    # A model without candidates leaves it empty.
    grid: Grid = flax.struct.field(pytree_node=False, default=Grid(0))
    # What a method keeps for its later steps. Each array has a row for each video.
    extras: Mapping[str, Array] = flax.struct.field(default_factory=dict)

    def take(self, index: Int[Array, " queries"]) -> "Cells":
        return jax.tree.map(lambda array: array[index], self)

    def with_values(self, values: Float[Array, "videos cells width"], **extras: Array) -> "Cells":
        return Cells(values, self.mask, self.grid, {**self.extras, **extras})


class Text(NamedTuple):
    """Embedded words, or an encoded query. A query that is a single vector has length 1."""

    values: Float[Array, "queries length width"]
    mask: Bool[Array, "queries length"]


class Term(NamedTuple):
    """One part of the loss. Its value is logged before weighting."""

    value: Float[Array, ""]
    weight: float = 1.0
    # Such a term trains only an estimator's parameters, and is no part of the model's own loss.
    fits_estimator: bool = False


class Decoded(NamedTuple):
    """Answers, best first, measured in clips. A score below 0 marks a place for which no answer was left."""

    edges: Real[Array, "queries count 2"]
    scores: Float[Array, "queries count"]
    clips: Int[Array, " queries"]


class Backbone(Part, nn.Module):
    """Encodes videos, encodes queries, matches them, and owns its loss and decoding.

    Its fields with defaults are its settings, under `config.model`.
    """

    width: Count = 512
    # The rows of the table of words to learn. It is 0 for frozen vectors.
    learned_rows: Annotated[int, FROM_THE_RUN] = 0

    presets: ClassVar[Presets] = NMS_BY_DATASET
    # The methods that are always on.
    own_methods: ClassVar[tuple[str, ...]] = ()
    # The setting that makes its candidates finer, for advice.
    resolution_setting: ClassVar[str] = "max_positions"
    # Whether rows are scaled to length 1 before `row_edges` applies.
    reads_unit_rows: ClassVar[bool] = False
    # Whether it saves work when it is told `PadShapes.mean_rows`.
    packs_rows: ClassVar[bool] = False
    # Whether its step has a loop with a round for each row, which a GPU should replay as part of one graph.
    loops_over_rows: ClassVar[bool] = False
    # Whether text features are read token by token, where their files have tokens.
    reads_tokens: ClassVar[bool] = False
    # Whether a mixture of two queries' losses teaches it something, as mixup needs.
    takes_mixed_labels: ClassVar[bool] = True

    def check(self) -> None:
        """Raises a `UserError` for settings that do not go together."""

    @property
    def watches(self) -> bool:
        """Says whether the model needs the videos' features."""
        return True

    @property
    def scores_compare(self) -> bool:
        """Says whether a score means the same in any video, so that the answers of several windows can be merged."""
        return False

    @property
    def costly_rows(self) -> int:
        """If not 0, a step's time follows `limits.rows` up to this many, so it is compiled for a few sizes."""
        return 0

    @property
    def has_large_arrays(self) -> bool:
        """Says whether each operation keeps all cores busy, so that running several at once would only cost memory."""
        return False

    @property
    def input_rows(self) -> int:
        """Returns the most rows that it reads of a video, or 0 if it has no limit."""
        return getattr(self, "rows", 0) or getattr(self, "max_positions", 0)

    @property
    def merge_threshold(self) -> float:
        """Returns the NMS threshold for merging the answers of several windows."""
        return getattr(self, "nms", 0.5)

    # On the host, in NumPy.

    def batch_key(self, video: Video) -> Hashable:
        """Videos can be scored in one batch only if this is the same for them."""
        return None

    def sample_seconds(self) -> float:
        """Returns the duration of a video that gives the usual shapes."""
        return 1.0

    def check_videos(self, videos: Sequence[Video]) -> None:
        """Raises a `UserError` if these videos cannot share a batch."""

    def best_iou(self, example: Example) -> float:
        """Returns the IoU of the best answer that the model could give, for its oracle recall."""
        return 1.0

    def prepare_video(self, video: Video, limits: PadShapes) -> Arrays:
        """Returns one video's arrays, in shapes that depend on `limits` alone."""
        return {name: values[0] for name, values in self.prepare_videos([video], limits).items()}

    def prepare_target(self, example: Example, limits: PadShapes) -> Arrays:
        """Returns the arrays that `loss` needs of one query."""
        return {name: values[0] for name, values in self.prepare_targets([example], limits).items()}

    # A backbone supplies either the two hooks above, or `row_edges`, `describe_video` and `label`. With the latter,
    # batches are made faster, and the training data can stay on the device.

    def row_edges(self, video: Video) -> Real[np.ndarray, " edges"]:
        """Returns places among the video's rows, at least a row apart. Its array `rows` is the means between them."""
        raise NotImplementedError

    @nn.nowrap
    def padded_rows(self, video: Video, limits: PadShapes) -> int:
        """Returns the length of that array, which zeros fill. At 0 there is none, and no features are read."""
        return min(limits.rows, self.input_rows or limits.rows)

    def describe_video(self, video: Video, limits: PadShapes) -> Arrays:
        """Returns the video's other arrays, from its number of rows and its duration alone."""
        return {}

    def label_size(self, video: Video, limits: PadShapes) -> int:
        """Returns the `size` for `label`, which is the same for all videos of a batch."""
        return self.padded_rows(video, limits)

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        """Returns `prepare_target` for a batch, in NumPy or JAX. Spans are shares of videos with so many `rows`."""
        raise NotImplementedError

    @nn.nowrap
    def prepare_videos(self, videos: Sequence[Video], limits: PadShapes) -> Arrays:
        """Returns a batch's videos by `row_edges`. Each one's rows are written straight into their place."""
        arrays = stack([self.describe_video(video, limits) for video in videos])
        length = self.padded_rows(videos[0], limits)
        for index, video in enumerate(videos if length else ()):
            features, edges = to_float32(video.read()), self.row_edges(video)
            if not index:
                arrays["rows"] = np.zeros((len(videos), length, features.shape[1]), features.dtype)
            resample(features, edges, self.reads_unit_rows, arrays["rows"][index, : len(edges) - 1])
        return arrays

    @nn.nowrap
    def prepare_targets(self, queries: Sequence[Example], limits: PadShapes) -> Arrays:
        return self.label(*spans_and_rows(queries), self.label_size(queries[0].video, limits))

    @nn.nowrap
    def draw_targets(self, draft: Draft, limits: PadShapes) -> Arrays:
        """Returns further targets, with a row for each query, that need chance. All methods have drawn by then."""
        return {}

    @nn.nowrap
    def in_seconds(self, shares: Float[np.ndarray, "count 2"], video: Video) -> Float[np.ndarray, "count 2"]:
        """Returns one query's answers, which were decoded as shares of the video."""
        return shares * video.duration

    def saliency_at(self, output: Any, video: Video, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, " times"]:
        """Returns how much of a highlight each of these seconds is for one query, if the model has a head for that."""
        raise NotImplementedError

    def score_map(self, output: Any, video: Video) -> Float[np.ndarray, "clips clips"] | None:
        """Returns one query's scores by first and last clip for a picture, with NaN where there is no candidate."""
        return None

    # On the device.

    def encode_videos(self, videos: Arrays) -> Cells:
        raise NotImplementedError

    def project(self, cells: Cells) -> Cells:
        """Takes the last step before the query comes in. A method that disentangles takes its place."""
        return cells

    def positions(self, cells: Cells) -> Float[Array, "#videos cells width"]:
        """Returns a fixed code for where each cell lies, which is DCM's p."""
        raise NotImplementedError

    def places(self, cells: Cells) -> Float[Array, "#videos cells 2"]:
        """Returns where each cell starts and ends, as shares of its video, for the audit's probe."""
        clips = np.arange(cells.mask.shape[1])[:, None] + np.arange(2)
        return clips / cells.mask.sum(axis=1)[:, None, None]

    def embed_words(self, tokens: Tokens) -> Text:
        raise NotImplementedError

    def encode_queries(self, words: Text) -> Text:
        raise NotImplementedError

    def queries_for_training(self, queries: Text) -> Any:
        """Returns what `match` is given in training. Unlike `match`, it sees the whole batch on every device."""
        return queries

    def match(self, cells: Cells, queries: Any) -> Any:
        """Pairs row with row, and returns arrays with a row for each pair."""
        raise NotImplementedError

    def loss(self, output: Any, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Returns the named losses. They are linear in `weights`, and the batch's mean when those are all 1."""
        raise NotImplementedError

    def decode(self, output: Any, cells: Cells, count: int) -> Decoded:
        raise NotImplementedError

    def span_logits(self, output: Any, cells: Cells) -> Float[Array, "queries cells"]:
        """Returns logits whose softmax is the belief in each span of `cells.grid`, for decoding by expected IoU."""
        raise UserError(f"--config.evaluation.decoding=expected_iou: {type(self).__name__} defines no span_logits.")
