"""The part that all models share which score a map of proposals."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import BelowOne, Count, NotNegative, Proportion
from vmrjax.layers.basic import Dense, position_code
from vmrjax.layers.clips import changes_from_mean
from vmrjax.layers.dropout import dropout
from vmrjax.layers.proposals import Algorithm, ProposalMap
from vmrjax.layers.text import SentenceEncoder, Text
from vmrjax.losses.matching import proposal_labels, proposal_loss, ranking_loss
from vmrjax.models.base.backbone import NO_PROPOSAL, Backbone, Cells, Decoded, Term
from vmrjax.models.base.configurable import Presets
from vmrjax.models.inputs.batches import Arrays, PadShapes
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.expected_iou import SHARPNESS
from vmrjax.ops.grid import Grid, clip_count, shared_grid
from vmrjax.ops.nms import NO_ANSWER, nms
from vmrjax.ops.resampling import distinct_rows

Logits = Float[Array, "queries proposals"]


class MapBackbone(Backbone):
    """A backbone that scores a map of proposals. A subclass supplies only `match`, which returns their logits."""

    rows: Count = 256  # The time steps that a video is resampled to. The defaults here are 2D-TAN's.
    clips: Count = 16  # N, the clips that those are averaged into.
    clip_seconds: NotNegative = 0.0  # If not 0, a clip lasts this long, and the map grows with the video, as on DiDeMo.
    sparse: bool = False  # Whether proposals longer than 16 clips thin out.
    text_layers: Count = 3  # The LSTMs that encode the query.
    iou_low: BelowOne = 0.5  # The IoU whose label is 0.
    iou_high: Proportion = 1.0  # The IoU whose label is 1.
    nms: Proportion = 0.45  # The IoU threshold of non-maximum suppression.
    # Whether a time step is read as its change from the video's mean, at unit variance.
    centre: bool = False
    feature_dropout: BelowOne = 0.0  # The share of feature values that are dropped.
    # The weight of a cross-entropy among a video's proposals, beside each one's own.
    ranking_weight: NotNegative = 0.0
    # All paths have the same weights. `auto` is `winograd` on a CPU in float32, and otherwise `direct`.
    convolution: Algorithm = "auto"

    presets: ClassVar[Presets] = {
        "didemo": {"model.clip_seconds": 5.0, "model.iou_low": 0.7},
        # None of the models' authors used it. Labels are in steps of two seconds, so a clip is one of the 75 rows.
        "qvhighlights": {"model.rows": 75, "model.clips": 75, "model.sparse": True},
        "tacos": {"model.clips": 128, "model.sparse": True, "model.iou_low": 0.3, "model.iou_high": 0.7},
        ("toy", "custom"): {"model.text_layers": 1},
        # As published, they learn too little from real features for a method to build on. See `docs/results/trial.md`.
        "custom": {
            "model.centre": True,
            "model.feature_dropout": 0.3,
            "model.ranking_weight": 1.0,
            "dcm.identity_start": True,
            "dcm.detach_location": True,
            "dcm.frobenius_weight": 0.0,
            "dfm.identity_start": True,
            "dfm.detach_location": True,
        },
    }
    resolution_setting: ClassVar[str] = "clips"
    reads_unit_rows: ClassVar[bool] = True
    scores_compare: ClassVar[bool] = True
    has_large_arrays: ClassVar[bool] = True

    def setup(self) -> None:
        self.clip_projection = Dense(self.width)
        self.cell_projection = Dense(self.width)
        self.proposal_map = ProposalMap()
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
    def padded_rows(self, video: Video, pad_shapes: PadShapes) -> int:
        return min(pad_shapes.rows, self.clips_of(video) * (self.rows // self.clips))

    @nn.nowrap
    def describe_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        return {"clip_rows": self._resampling(video)[1]}

    @nn.nowrap
    def _resampling(self, video: Video) -> tuple[Int[np.ndarray, " edges"], Int[np.ndarray, "clips each"]]:
        """Returns the edges of the rows that are read, and the rows that each clip averages."""
        clips, each = self.clips_of(video), self.rows // self.clips
        if self.clip_seconds and video.rows == clips:
            return np.arange(clips + 1), np.arange(clips, dtype=np.int32)[:, None].repeat(each, axis=1)
        edges, copied = distinct_rows(video.rows, clips * each)
        return edges, copied.reshape(clips, each)

    def label_size(self, video: Video, pad_shapes: PadShapes) -> int:
        return self.clips_of(video)

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        return {"labels": proposal_labels(spans, self.grid(size), self.iou_low, self.iou_high)}

    def score_map(self, output: Float[np.ndarray, " proposals"], video: Video) -> Float[np.ndarray, "clips clips"]:
        return self.grid(self.clips_of(video)).unpack(np.asarray(nn.sigmoid(output)), fill=np.nan)

    def encode_videos(self, videos: Arrays) -> Cells:
        rows = videos["rows"]
        shares = nn.one_hot(videos["clip_rows"], rows.shape[1], dtype=rows.dtype).mean(axis=2)
        if self.centre:
            rows = changes_from_mean(rows, shares.mean(axis=1))[0]
        clips = shares @ nn.relu(self.clip_projection(dropout(self, rows, self.feature_dropout)))
        grid = self.grid(clips.shape[1])
        return Cells(self.propose(clips, grid), jnp.ones((len(clips), len(grid)), bool), grid)

    def propose(self, clips: Float[Array, "videos clips width"], grid: Grid) -> Float[Array, "videos proposals width"]:
        return self.proposal_map(clips, grid)

    def project(self, proposals: Cells) -> Cells:
        return proposals.with_values(self.cell_projection(proposals.values))

    def positions(self, proposals: Cells) -> Float[Array, "1 proposals width"]:
        return position_code(proposals.grid.indices, proposals.grid.clips, self.width)[None]

    def places(self, proposals: Cells) -> Float[np.ndarray, "1 proposals 2"]:
        return proposals.grid.edges[None] / proposals.grid.clips

    def encode_queries(self, words: Text) -> Text:
        return self.sentence(words)

    def loss(self, output: Logits, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        terms = {"bce": Term(proposal_loss(output, targets["labels"], weights=weights))}
        if self.ranking_weight:
            terms["ranking"] = Term(ranking_loss(output, targets["labels"], weights=weights), self.ranking_weight)
        return terms

    def decode(self, output: Logits, proposals: Cells, count: int) -> Decoded:
        # Logits keep their order where the sigmoid would round to 0 or 1.
        edges, logits = nms(output, proposals.grid.edges, self.nms, count)
        scores = jnp.where(logits == -jnp.inf, NO_ANSWER, nn.sigmoid(logits))
        return Decoded(edges, scores, jnp.full(len(output), proposals.grid.clips))

    def logits(self, output: Logits, proposals: Cells) -> Float[Array, "queries clips clips"]:
        return proposals.grid.unpack(output, NO_PROPOSAL)

    def span_logits(self, output: Logits, proposals: Cells) -> Logits:
        return SHARPNESS * nn.log_sigmoid(output)
