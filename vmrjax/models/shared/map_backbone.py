"""The part that all models share which score a map of candidate moments."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from vmrjax.config.parts import Presets
from vmrjax.config.ranges import BelowOne, Count, NotNegative, Proportion
from vmrjax.data.batches import Arrays, PadShapes
from vmrjax.data.examples import Example, Video
from vmrjax.features.resampling import distinct_rows, pad_to
from vmrjax.kernels.footprint import Footprint
from vmrjax.models.shared.backbone import Backbone, Cells, Decoded, Term, Text
from vmrjax.models.shared.layers import Dense, position_code
from vmrjax.models.shared.text import SentenceEncoder, WordVectors
from vmrjax.moments.expected_iou import SHARPNESS, overlaps
from vmrjax.moments.grid import Grid, clip_count, shared_grid
from vmrjax.moments.nms import NO_ANSWER, nms
from vmrjax.support.errors import UserError
from vmrjax.text.vocabulary import PADDING, Tokens

Logits = Float[Array, "queries cells"]


@functools.cache
def same_cells(grid: Grid, kernel: int) -> Footprint:
    """Returns the footprint of a size-preserving convolution whose result is masked to the grid."""
    return Footprint(grid.cells, grid.cells, kernel)


class MapBackbone(Backbone):
    """A backbone that scores a map of candidates. A subclass supplies `match`, which returns each cell's logit."""

    # The defaults are what 2D-TAN set, and every model of this kind inherited.
    rows: Count = 256
    clips: Count = 16
    # If not 0, a clip lasts this long instead, and the map grows with the video, as on DiDeMo.
    clip_seconds: NotNegative = 0.0
    sparse: bool = False
    text_layers: Count = 3
    iou_low: BelowOne = 0.5
    iou_high: Proportion = 1.0
    nms: Proportion = 0.45
    convolution: Literal["auto", "winograd", "direct", "plain"] = "auto"

    presets: ClassVar[Presets] = {
        "didemo": {"model.clip_seconds": 5.0, "model.iou_low": 0.7},
        # None of the models' authors used it. Labels are in steps of two seconds, so a clip is one of the 75 rows.
        "qvhighlights": {"model.rows": 75, "model.clips": 75, "model.sparse": True},
        "tacos": {"model.clips": 128, "model.sparse": True, "model.iou_low": 0.3, "model.iou_high": 0.7},
        ("toy", "custom"): {"model.text_layers": 1},
    }
    resolution_setting: ClassVar[str] = "clips"
    reads_unit_rows: ClassVar[bool] = True

    def setup(self) -> None:
        self.clip_projection = Dense(self.width)
        self.cell_projection = Dense(self.width)
        self.words = WordVectors(self.learned_rows)
        self.sentence = SentenceEncoder(self.width, self.text_layers)

    def check(self) -> None:
        if self.rows % self.clips:
            fitting = max(self.rows // self.clips, 1) * self.clips
            raise UserError(
                f"--config.model.clips={self.clips} must divide --config.model.rows={self.rows}, since each clip "
                f"averages the same number of rows. Try --config.model.rows={fitting}."
            )
        if self.iou_low >= self.iou_high:
            raise UserError(
                f"--config.model.iou_low={self.iou_low} must be below --config.model.iou_high={self.iou_high}."
            )

    @property
    def scores_compare(self) -> bool:
        return True

    @property
    def has_large_arrays(self) -> bool:
        return True

    def grid(self, clips: int) -> Grid:
        return shared_grid(clips, self.sparse)

    @nn.nowrap
    def clips_of(self, video: Video) -> int:
        return clip_count(video.duration, self.clips, self.clip_seconds)

    def batch_key(self, video: Video) -> int:
        return self.clips_of(video)

    def sample_seconds(self) -> float:
        return self.clip_seconds * self.clips or 1.0

    def check_videos(self, videos: Sequence[Video]) -> None:
        if other := next((video for video in videos if self.clips_of(video) != self.clips_of(videos[0])), None):
            raise UserError(
                f"--config.model.clip_seconds={self.clip_seconds:g} needs videos of one length, but "
                f"{videos[0].name} lasts {videos[0].duration:g} s and {other.name} {other.duration:g} s. Set it to 0."
            )

    def best_iou(self, example: Example) -> float:
        return float(self.grid(self.clips_of(example.video)).overlaps(example.video.duration, example.spans).max())

    @nn.nowrap
    def row_edges(self, video: Video) -> Int[np.ndarray, " edges"]:
        return self._resampling(video)[0]

    @nn.nowrap
    def padded_rows(self, video: Video, limits: PadShapes) -> int:
        return min(limits.rows, self.clips_of(video) * (self.rows // self.clips))

    @nn.nowrap
    def describe_video(self, video: Video, limits: PadShapes) -> Arrays:
        return {"averaging": pad_to(self._resampling(video)[1], self.padded_rows(video, limits), axis=1)}

    @nn.nowrap
    def _resampling(self, video: Video) -> tuple[Int[np.ndarray, " edges"], Float[np.ndarray, "clips read"]]:
        clips = self.clips_of(video)
        if self.clip_seconds and video.rows == clips:
            return np.arange(clips + 1), np.eye(clips, dtype=np.float32)
        return distinct_rows(video.rows, clips * (self.rows // self.clips), clips)

    def label_size(self, video: Video, limits: PadShapes) -> int:
        return self.clips_of(video)

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        """Returns each cell's IoU, scaled so that `iou_low` becomes 0 and `iou_high` 1 (2D-TAN's label)."""
        best = overlaps(size * spans[:, :, None], self.grid(size).edges).max(axis=1)
        return {"labels": ((best - self.iou_low) / (self.iou_high - self.iou_low)).clip(0, 1)}

    def score_map(self, output: Float[np.ndarray, " cells"], video: Video) -> Float[np.ndarray, "clips clips"]:
        return self.grid(self.clips_of(video)).unpack(np.asarray(nn.sigmoid(output)), fill=np.nan)

    def encode_videos(self, videos: Arrays) -> Cells:
        clips = videos["averaging"] @ nn.relu(self.clip_projection(videos["rows"]))
        grid = self.grid(clips.shape[1])
        return Cells(self.propose(clips, grid), jnp.ones((len(clips), len(grid)), bool), grid)

    def propose(self, clips: Float[Array, "videos clips width"], grid: Grid) -> Float[Array, "videos cells width"]:
        return grid.max_pool(clips)

    def project(self, cells: Cells) -> Cells:
        return cells.with_values(self.cell_projection(cells.values))

    def positions(self, cells: Cells) -> Float[Array, "1 cells width"]:
        return position_code(cells.grid.cells, cells.grid.clips, self.width)[None]

    def places(self, cells: Cells) -> Float[Array, "1 cells 2"]:
        return jnp.asarray(cells.grid.edges)[None] / cells.grid.clips

    def embed_words(self, tokens: Tokens) -> Text:
        return Text(self.words(tokens), jnp.asarray(tokens.ids) != PADDING)

    def encode_queries(self, words: Text) -> Text:
        return self.sentence(words)

    def loss(self, output: Logits, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Returns the binary cross-entropy over the valid cells (DCM, equation 10)."""
        chex.assert_equal_shape([output, targets["labels"]])
        per_query = optax.sigmoid_binary_cross_entropy(output, targets["labels"]).mean(axis=1)
        return {"bce": Term(jnp.mean(weights * per_query))}

    def decode(self, output: Logits, cells: Cells, count: int) -> Decoded:
        # Logits keep their order where the sigmoid would round to 0 or 1.
        edges, logits = nms(output, cells.grid.edges, self.nms, count)
        scores = jnp.where(logits == -jnp.inf, NO_ANSWER, nn.sigmoid(logits))
        return Decoded(edges, scores, jnp.full(len(output), cells.grid.clips))

    def span_logits(self, output: Logits, cells: Cells) -> Logits:
        return SHARPNESS * nn.log_sigmoid(output)
