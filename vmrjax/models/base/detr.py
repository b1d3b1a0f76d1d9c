"""What Moment-DETR and QD-DETR share: their inputs, heads, matching, losses and decoding, as Lighthouse has them.

Sections and equations are Moment-DETR's (Lei et al., NeurIPS 2021). A slot is the paper's moment query, and its window
is a centre and a width, as shares of the video.
"""

import functools
import logging
import statistics
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import NOT_NEGATIVE, BelowOne, Count, NotNegative, Range
from vmrjax.layers.basic import Dense, check_position_width
from vmrjax.layers.dropout import dropout
from vmrjax.layers.text import Text
from vmrjax.layers.transformer import PADDED, Encoder, Mlp, Norm, Sizes, sinusoids
from vmrjax.models.base.backbone import Backbone, Cells, Decoded, Term
from vmrjax.models.base.configurable import ACTIVITYNET, EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.models.base.detr_targets import draw_targets, sample_targets
from vmrjax.models.inputs.batches import Arrays, Draft, PadShapes
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.kernels.assignment import MOST_TARGETS, cheapest_assignment
from vmrjax.ops.kernels.packing import Packed, Packing
from vmrjax.ops.precision import at_least_float32
from vmrjax.ops.resampling import even_edges
from vmrjax.ops.spans import iou
from vmrjax.ops.tokens import Tokens

Windows = Float[Array, "*shape 2"]

FOREGROUND = 0
# More than any video of TACoS has, of which Lighthouse cuts none.
ALL_CLIPS = 1024
# The length of this array alone matters: it is `PadShapes.mean_rows`, as a compiled step can know it.
_ROOM = "room"
_FEW = Range(lambda value: 1 <= value <= MOST_TARGETS, f"from 1 to {MOST_TARGETS}")
# Rows may cover this much more or less than `clip_seconds`, since extractors round the end of a video.
_RATE_SLACK = 1.25
_FASTER = {"train.learning_rate": 2e-4, "train.drop_every": 40, "model.saliency_weight": 4.0}

_log = logging.getLogger(__name__)


class Slots(NamedTuple):
    """Each decoder layer's answers, and each clip's saliency."""

    logits: Float[Array, "queries layers slots 2"]
    windows: Float[Array, "queries layers slots 2"]
    saliency: Float[Array, "queries clips"]
    mask: Bool[Array, "queries clips"]
    # In QD-DETR's training, the saliency for another query.
    rival_saliency: Float[Array, "queries clips"] | None = None


class Detr(Backbone):
    width: Count = 256
    whole_sentences: Annotated[bool, FROM_THE_RUN] = False
    heads: Count = 8  # The heads of each attention.
    feed_forward: Count = 1024  # The width of the feed-forward layers.
    encoder_layers: Count = 2  # The depth of the encoder.
    decoder_layers: Count = 2  # The depth of the decoder.
    slots: Count = 10  # The decoder's moment queries, each of which proposes one span.
    dropout: BelowOne = 0.1  # Inside the transformer.
    input_dropout: BelowOne = 0.5  # In the projections of clips and words.
    max_clips: Count = 75  # The time steps of a longer video are averaged to fit.
    # The seconds that a time step must cover, to which answers are rounded. At 0, any rate will do.
    clip_seconds: NotNegative = 0.0
    # As in Lighthouse: time steps past `max_clips` are cut off, yet answers are fractions of the whole video.
    cut_videos: bool = False
    # Answers are clamped to this second, unless it is 0, or to the end of a longer video that is not cut.
    latest_second: NotNegative = 0.0
    unit_clips: bool = True  # Whether clip features are scaled to length 1.
    unit_tokens: bool = True  # Whether the tokens of text features are scaled to length 1.
    # How many sets of features were joined, each at length 1. At 0 it is taken from `data.features`.
    streams: Annotated[int, NOT_NEGATIVE] = 0
    max_windows: Annotated[int, _FEW] = 5  # The most true spans of a query that training uses.
    span_weight: NotNegative = 10.0  # The weight of the L1 loss on spans.
    giou_weight: NotNegative = 1.0  # The weight of their generalised IoU.
    label_weight: NotNegative = 4.0  # The weight of the slots' cross-entropy.
    background_weight: NotNegative = 0.1  # In that cross-entropy, the weight of an unmatched slot.
    saliency_weight: NotNegative = 1.0  # The weight of the saliency loss.
    margin: NotNegative = 0.2  # The margin of its hinge.

    reads_tokens: ClassVar[bool] = True
    packs_rows: ClassVar[bool] = True
    takes_mixed_labels: ClassVar[bool] = False
    learns_slope: ClassVar[bool] = False
    resolution_setting: ClassVar[str] = "max_clips"
    presets: ClassVar[Presets] = {
        EVERY_DATASET: {
            "data.tokenizer": "spaces",
            "data.max_words": 32,
            "train.epochs": 200,
            "train.batch_size": 32,
            "train.weight_decay": 1e-4,
            "train.decayed": "all",
            "train.clip_norm": 0.1,
            "evaluation.batch_size": 100,
        },
        "qvhighlights": {"model.clip_seconds": 2.0, "model.latest_second": 150.0},
        ("charades_sta", "charades_cd"): _FASTER | {"model.clip_seconds": 1.0, "model.latest_second": 150.0},
        ACTIVITYNET: {"model.clip_seconds": 2.0},
        "tacos": _FASTER
        | {"model.clip_seconds": 2.0, "model.max_clips": ALL_CLIPS, "data.max_words": 100, "evaluation.batch_size": 32},
        "didemo": {"data.one_annotator": True},
        ("toy", "custom"): {"model.heads": 4, "model.feed_forward": 128, "train.learning_rate": 1e-3},
    }
    for_search: ClassVar[Mapping[str, Any]] = {"model.cut_videos": False}

    @classmethod
    def settled(cls, settings: dict[str, Any], streams: int, shared_space: bool) -> dict[str, Any]:
        return {"model.streams": settings["model.streams"] or streams or 1}

    def setup(self) -> None:
        self.clip_projection = InputProjection(self.width, self.input_dropout)
        self.word_projection = InputProjection(self.width, self.input_dropout)
        self.encoder = Encoder(self.sizes, self.encoder_layers)
        self.class_head, self.span_head = Dense(2), Mlp(3, 2, Dense)

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.heads, self.feed_forward, self.dropout, self.learns_slope)

    @property
    def input_rows(self) -> int:
        return self.max_clips

    @property
    def max_bucket_length(self) -> int:
        return self.max_clips

    def check(self) -> None:
        check_position_width(self.width)
        if self.width % self.heads:
            raise UserError(
                f"--config.model.width={self.width} must be a multiple of --config.model.heads={self.heads}."
            )
        if self.max_windows > self.slots:
            raise UserError(
                f"--config.model.max_windows={self.max_windows} must not exceed --config.model.slots={self.slots}."
            )

    @nn.nowrap
    def check_videos(self, videos: Sequence[Video]) -> None:
        if not self.clip_seconds:
            return
        seconds = statistics.median(video.duration / video.rows for video in videos)
        if not 1 / _RATE_SLACK < seconds / self.clip_seconds < _RATE_SLACK:
            raise UserError(
                f"A row of these features covers {seconds:.3g} s, but --config.model.clip_seconds is "
                f"{self.clip_seconds:g}. Train with --config.model.clip_seconds=0, which takes any rate and length."
            )
        if self.cut_videos and any(video.rows > _RATE_SLACK * self.max_clips for video in videos):
            _warn_of_cut_videos(self.max_clips * self.clip_seconds)

    @nn.nowrap
    def best_iou(self, example: Example) -> float:
        step, spans = self.clip_seconds, np.array(example.spans)
        return float(iou(np.round(spans / step) * step, spans).max()) if step else 1.0

    @nn.nowrap
    def row_edges(self, video: Video) -> Real[np.ndarray, " edges"]:
        clips = min(video.rows, self.max_clips)
        return even_edges(video.rows, clips) if self._is_averaged(video) else np.arange(clips + 1)

    @nn.nowrap
    def describe_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        length = self.padded_rows(video, pad_shapes)
        return {"mask": np.arange(length) < video.rows, _ROOM: np.zeros(pad_shapes.mean_rows or length, bool)}

    @nn.nowrap
    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        return {}

    @nn.nowrap
    def draw_targets(self, draft: Draft, pad_shapes: PadShapes) -> Arrays:
        videos = [query.video for query in draft.queries]
        clips = np.minimum([video.rows for video in videos], self.max_clips)
        seconds = np.array([self._seconds_of_a_clip(video) for video in videos])
        return draw_targets(draft, clips, seconds, self.padded_rows(videos[0], pad_shapes), self.max_windows)

    def sample_targets(self, spans: Float[Array, "queries spans 2"], rows: Int[Array, " queries"], size: int) -> Arrays:
        # So that the draws do not depend on the padding.
        draws = jax.random.uniform(self.make_rng("sample"), (len(spans), self.max_clips))[:, :size]
        return sample_targets(spans[:, : self.max_windows], rows.clip(max=self.max_clips), draws)

    @nn.nowrap
    def in_seconds(self, shares: Float[np.ndarray, "count 2"], video: Video) -> Float[np.ndarray, "count 2"]:
        spans, step = shares * video.duration, self.clip_seconds
        if not step:
            return spans.clip(0, video.duration)
        latest = self.latest_second if self.cut_videos else max(self.latest_second, video.duration)
        spans = spans.round(4).clip(0, latest) if self.latest_second else spans.round(4)
        return np.round(spans / step) * step + 0.0

    @nn.nowrap
    def saliency_at(
        self, output: Slots, video: Video, times: Float[np.ndarray, " times"]
    ) -> Float[np.ndarray, " times"]:
        saliency = np.asarray(output.saliency)[output.mask]
        return saliency[(times / self._seconds_of_a_clip(video)).astype(int).clip(max=len(saliency) - 1)]

    def read_clips(self, videos: Arrays) -> Float[Array, "videos clips features+2"]:
        """Returns the rows, with each stream at length 1, and each clip's start and end as shares of its video."""
        rows, mask = videos["rows"], videos["mask"]
        times = (np.arange(mask.shape[1])[:, None] + np.arange(2)) / mask.sum(axis=1)[:, None, None]
        scaled = _nearly_unit(rows) * max(self.streams, 1) ** 0.5 if self.unit_clips else rows
        return jnp.concatenate([scaled, times * mask[..., None]], axis=-1).astype(rows.dtype)

    def encode_videos(self, videos: Arrays) -> Cells:
        mask, room = jnp.asarray(videos["mask"]), jnp.asarray(videos[_ROOM])
        packing = Packing.of(mask, room.shape[1])
        clips = self.clip_projection(packing.pack(self.read_clips(videos)), packing)
        return Cells(packing.unpack(clips), mask, extras={_ROOM: room})

    def packing(self, encoded: Cells, mask: Bool[Array, "batch steps"]) -> Packing:
        """Returns the packing for steps that are these videos' clips, and any number of others for each."""
        return Packing.of(mask, encoded.extras[_ROOM].shape[1] + mask.shape[1] - encoded.mask.shape[1])

    def clip_positions(self, encoded: Cells) -> Float[Array, "videos clips width"]:
        shares = jnp.arange(1, encoded.mask.shape[1] + 1) / (encoded.mask.sum(axis=1, keepdims=True) + 1e-6)
        return sinusoids(shares, self.width).astype(encoded.values.dtype)

    def embed_words(self, tokens: Tokens) -> Text:
        vectors, mask = super().embed_words(tokens)
        return Text(_nearly_unit(vectors) if self.whole_sentences and self.unit_tokens else vectors, mask)

    def encode_queries(self, words: Text) -> Text:
        return Text(self.word_projection(words.values), words.mask)

    def matching(
        self, logits: Float[Array, "slots 2"], windows: Windows, true: Windows, is_true: Bool[Array, " windows"]
    ) -> Int[Array, " windows"]:
        """Equations 1 and 2: gives each true window a slot. Padding takes a spare one, at no cost."""
        own = windows[:, None]
        costs = self.span_weight * jnp.abs(own - true).sum(axis=-1) - self.giou_weight * generalised_iou(own, true)
        costs -= self.label_weight * nn.softmax(logits)[:, FOREGROUND, None]
        return cheapest_assignment(jax.lax.stop_gradient(jnp.where(is_true, costs, 0)))

    def loss(self, output: Slots, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Equations 3 to 5, summed over the decoder's layers."""
        true, is_true = jnp.asarray(targets["windows"], output.windows.dtype), targets["is_window"]
        by_layer = jax.vmap(self.matching, (0, 0, None, None))
        slots = jax.vmap(by_layer)(output.logits, output.windows, true, is_true)
        matched = jnp.take_along_axis(output.windows, slots[..., None], axis=2)
        shares = (is_true * weights[:, None])[:, None] / is_true.sum()
        span = jnp.sum(shares * jnp.abs(matched - true[:, None]).mean(axis=-1))
        giou = jnp.sum(shares * (1 - generalised_iou(matched, true[:, None])))
        is_taken = jnp.any((slots[..., None] == np.arange(self.slots)) & is_true[:, None, :, None], axis=2)
        foreground, background = jnp.moveaxis(-nn.log_softmax(output.logits), -1, 0)
        label = jnp.where(is_taken, foreground, self.background_weight * background).mean(axis=2).sum(axis=1)
        high, low = (jnp.take_along_axis(output.saliency, targets[name], 1) for name in ("positives", "negatives"))
        hinge = nn.relu(self.margin + low - high).sum(axis=1)
        return {
            "span": Term(span, self.span_weight),
            "giou": Term(giou, self.giou_weight),
            "label": Term(jnp.mean(weights * label), self.label_weight),
            "saliency_hinge": Term(jnp.mean(weights * hinge), self.saliency_weight),
        }

    def decode(self, output: Slots, encoded: Cells, count: int) -> Decoded:
        """Ranks the last layer's windows by their probability of being a moment. There is no NMS."""
        scores, order = jax.lax.top_k(nn.softmax(output.logits[:, -1])[..., FOREGROUND], min(count, self.slots))
        edges = jnp.stack(_edges(jnp.take_along_axis(output.windows[:, -1], order[..., None], axis=1)), axis=-1)
        return Decoded(edges, scores, jnp.ones(len(scores), int))

    @nn.nowrap
    def _is_averaged(self, video: Video) -> bool:
        return video.rows > self.max_clips and not (self.cut_videos and self.clip_seconds)

    @nn.nowrap
    def _seconds_of_a_clip(self, video: Video) -> float:
        if self._is_averaged(video):
            return video.duration / self.max_clips
        return self.clip_seconds or video.duration / video.rows


class InputProjection(nn.Module):
    """Section 4.1: two layers, each after a norm and dropout."""

    width: int
    dropout: float

    @nn.compact
    def __call__(self, inputs: Packed, packing: Packing = PADDED) -> Packed:
        drop = functools.partial(dropout, self, rate=self.dropout, rows=packing.sources)
        hidden = nn.relu(Dense(self.width, name="layer_0")(drop(Norm(name="norm_0")(inputs))))
        return Dense(self.width, name="layer_1")(drop(Norm(name="norm_1")(hidden)))


def generalised_iou(first: Windows, second: Windows) -> Float[Array, "*shape"]:
    """Returns the IoU, less the share of the two windows' hull that neither covers (Rezatofighi et al., 2019)."""
    (start, end), (other_start, other_end) = _edges(first), _edges(second)
    shared = nn.relu(jnp.minimum(end, other_end) - jnp.maximum(start, other_start))
    union = first[..., 1] + second[..., 1] - shared
    hull = jnp.maximum(end, other_end) - jnp.minimum(start, other_start)
    return shared / union - (hull - union) / hull


def _edges(windows: Windows) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    return windows[..., 0] - windows[..., 1] / 2, windows[..., 0] + windows[..., 1] / 2


def _nearly_unit(rows: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
    return (rows / (jnp.linalg.norm(at_least_float32(rows), axis=-1, keepdims=True) + 1e-5)).astype(rows.dtype)


@functools.cache
def _warn_of_cut_videos(seconds: float) -> None:
    _log.warning(
        "Some videos, or their copies with inserted noise, are longer than %g s. As in Lighthouse, the model sees only "
        "their start, and its answers are stretched over the whole. --config.model.cut_videos=false shows it all",
        seconds,
    )
