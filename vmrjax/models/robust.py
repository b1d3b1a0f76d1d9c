"""Our own model, which has no position to learn: each row gives evidence, and a span is scored from its rows'."""

from typing import Annotated, Any, ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from vmrjax._support.ranges import BelowOne, Count, NotNegative, Positive, Proportion
from vmrjax.layers.basic import Dense, join_heads, normalise, split_heads
from vmrjax.layers.clips import changes_from_mean, sharpened, shot_means
from vmrjax.layers.dropout import dropout
from vmrjax.layers.text import Text
from vmrjax.losses.matching import contrastive_loss, ranking_loss
from vmrjax.models.base.backbone import NO_PROPOSAL, Backbone, Cells, Decoded, Term
from vmrjax.models.base.configurable import EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.models.base.offsets import as_offsets, log_votes, offset_loss, true_offsets
from vmrjax.models.base.untrained import PerRow, PerSpan, by_evidence, span_lengths, span_totals, span_variety
from vmrjax.models.inputs.batches import Arrays, PadShapes
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.evidence import ACTION, Cues, Weights, cues_of, likeness_of, row_evidence
from vmrjax.ops.grid import shared_grid
from vmrjax.ops.kernels.softplus import softplus
from vmrjax.ops.nms import NO_ANSWER, nms
from vmrjax.ops.precision import at_least_float32
from vmrjax.ops.spans import iou

# The label is IoU, scaled from the first to the second.
_IOU_LOW, _IOU_HIGH = 0.3, 0.9
_WORD_DROPOUT = 0.1
# Lengths from a third of a second to ten minutes, in log seconds.
_LENGTHS = np.arange(-1, 7, 0.5)
# Scaled by this, the trust in the encoder can be undone in a hundred steps, if it misreads the sentences.
TRUST_GAIN = 30
# A SigLIP cosine of this much more or less is a clear difference.
CLEAR = 0.05
# Scaled by this, the few weights for lengths keep up with the rest under Adam.
_LENGTH_GAIN, _QUERY_LENGTH_GAIN = 5, 0.3
_LOGIT_OFFSET = 2
# The odds of the spans around a moment add up to about e², where it is as likely there as not.
_NEAR_COPIES = 2
# At this gain, the evidence of a soft action spans the range of tanh.
_HINT_GAIN = 2
# The weight in a row's evidence of its product with the query, which the contrastive loss trains.
_AGREEMENT_GAIN = 0.5
# The weight in an answer of the log of a span's share of the rows' votes.
_VOTE_WEIGHT = 0.5
# It searches all of a video's shots at once. Summed over its rows, a shot that stands out would beat any action in it.
_ACROSS_SHOTS = ACTION._replace(gain=0, cut=Weights().cut)
# Their values if unset: where it must learn what words look like, and in a shared space. There it has zero-shot search
# to build on, and fitting a few labels closely does harm.
_LEFT_TO_THE_SPACE = {
    "model.dropout": (0.5, 0.75),
    "model.contrastive_weight": (1.0, 0.0),
    "model.presence_weight": (1.0, 0.0),
    "model.sharpening": (0.0, 0.65),
    "model.offset_weight": (0.0, 1.0),
}

Rows = Float[Array, "videos rows features"]
Means = Float[Array, "videos #rows features"]
Hidden = Float[Array, "members queries rows width"]


class Guidance(NamedTuple):
    """What the rows' cosines with the sentence add: inputs for each row, logits, and `SpanScores.untrained`."""

    hints: list[PerRow]
    logits: Float[Array, "queries #rows #rows"] | float = 0.0
    untrained: PerSpan | None = None


class SpanScores(NamedTuple):
    by_member: Float[Array, "queries members rows rows"]
    mask: Bool[Array, "queries rows rows"]
    # Each row's own logit of lying in the moment.
    inside: Float[Array, "queries members rows"]
    # The encoded rows and the query, for the contrastive loss.
    rows: Float[Array, "queries members rows width"]
    query: Float[Array, "queries members width"]
    # What zero-shot search adds to each span. It ranks the answers, and takes no part in training.
    untrained: PerSpan | None = None
    # How many rows back and ahead each row puts the moment's ends. Their votes, too, only rank the answers.
    offsets: Float[Array, "queries members rows 2"] | None = None

    @property
    def logits(self) -> PerSpan:
        return self.by_member.mean(axis=-3)

    def ranking(self) -> PerSpan:
        """Returns the logits to answer by. The highest is the network's own, so that videos still compare."""
        own = jnp.where(self.mask, self.logits, -jnp.inf)
        opinions = [] if self.untrained is None else [self.untrained]
        if self.offsets is not None:
            votes = log_votes(self.offsets, self.inside, self.mask[..., None, 0, :])
            opinions.append(_VOTE_WEIGHT * votes.mean(axis=-3))
        if not opinions:
            return own
        both = sum(opinions, own)
        return both - both.max(axis=(-2, -1), keepdims=True) + own.max(axis=(-2, -1), keepdims=True)


class Robust(Backbone):
    """Ours, and the one to use on your own data: it does not care where a moment lies, and says if it is absent.

    Nothing in it depends on a row's index, on the video's length, or on how far the video is padded.
    """

    width: Count = 64
    members: Count = 3  # This many networks train side by side, and answer with the mean of their logits.
    max_positions: Count = 48  # The time steps of a longer video are averaged to fit.
    layers: Count = 2  # The dilated convolutions.
    dropout: BelowOne | None = 0.5  # The share of feature values that are dropped.
    # The spread at which features are read. Below 1, their first layer starts small and learns more slowly.
    feature_scale: Positive = 1.0
    # The share of the mean around a time step that is taken off it, so that quick changes count for more than drift.
    sharpening: BelowOne | None = 0.0
    by_shots: bool = False  # Whether, in a shared space, each shot has a mean of its own in place of the video's.
    nms: Proportion = 0.5  # The IoU threshold of non-maximum suppression.
    cues: bool = True  # Whether it is told how unusual each time step is, and how fast the features change.
    variety: bool = False  # Whether, in a shared space, it goes by a span's variety in place of those two cues.
    # The weight of zero-shot search's logits in an answer, given a shared space.
    zero_shot_weight: NotNegative = 0.5
    # The power to which a span's scaled IoU is raised. A higher one favours the very best spans.
    label_power: Positive = 3.0
    bce_weight: NotNegative = 1.0  # The weight of each span's binary cross-entropy.
    row_weight: NotNegative = 1.0  # The weight of a loss on whether each time step lies in the moment.
    # The weight of a loss on telling the sentence from a moment's time steps, among those of the batch. With it,
    # their agreement also counts as evidence.
    contrastive_weight: NotNegative | None = 0.0
    # The weight of a loss on whether any span is right, which makes the windows of a long video compare.
    presence_weight: NotNegative | None = 0.0
    # The weight of a loss on how far the moment's ends lie from each of its time steps, which then vote on the answer.
    offset_weight: NotNegative | None = 0.0
    # Whether the sentence has a say in how long its moment is likely to last.
    length_by_query: bool = True
    # Whether a sentence comes as one vector, in the space of the rows.
    shared_space: Annotated[bool, FROM_THE_RUN] = False
    from_key_frames: Annotated[bool, FROM_THE_RUN] = False

    reads_unit_rows: ClassVar[bool] = True
    scores_compare: ClassVar[bool] = True
    own_methods: ClassVar[tuple[str, ...]] = ("negatives", "shift")
    presets: ClassVar[Presets] = {
        EVERY_DATASET: {
            "train.epochs": 10,
            "train.batch_size": 32,
            "train.learning_rate": 3e-3,
            "train.schedule": "linear",
            "train.weight_decay": 0.05,
            "train.calibrate": True,
            "train.fall_back": True,
            "evaluation.decoding": "expected_iou",
        },
        "custom": {
            "data.words": "auto",
            "train.learning_rate": 5e-3,
            "train.prototypes": True,
            "data.windows_per_query": 3,
            "model.layers": 3,
            "model.row_weight": 3.0,
            "model.feature_scale": 0.3,
            "model.variety": True,
            "model.by_shots": True,
            "train.later_bonus": 3.0,
            **dict.fromkeys(_LEFT_TO_THE_SPACE),
            "shift.share": 0.5,
        },
        ("charades_sta", "charades_cd"): {
            "model.width": 128,
            "model.members": 6,
            "model.max_positions": 64,
            "model.by_shots": True,
            "model.cues": False,
            "model.variety": True,
            "model.offset_weight": 1.0,
            "model.layers": 3,
            "model.dropout": 0.75,
            "model.feature_scale": 0.2,
            "model.sharpening": 0.65,
            "train.epochs": 16,
            "train.learning_rate": 5e-3,
            "train.weight_decay": 0.5,
            "train.later_bonus": 3.0,
        },
        "qvhighlights": {"model.max_positions": 75},
        "tacos": {"data.window_seconds": None},
    }

    @classmethod
    def settled(cls, settings: dict[str, Any], streams: int, shared_space: bool) -> dict[str, Any]:
        return {name: values[shared_space] for name, values in _LEFT_TO_THE_SPACE.items() if settings[name] is None}

    def setup(self) -> None:
        self.word_projection = self._for_each(Dense, in_axes=None)(2 * self.width)
        self.query_projection = self._for_each(Dense)(self.width)
        self.row_projection = self._for_each(Dense)(self.width)
        self.scene_projection = self._for_each(Dense)(self.width)

    @nn.nowrap
    def _for_each(self, layer: Any, in_axes: int | None = 0) -> Any:
        """Gives each member its own weights of a layer, whose inputs and outputs lead with an axis of members."""
        return layer if self.members == 1 else nn.vmap(layer, {"params": 0}, {"params": True}, in_axes, 0, self.members)

    @nn.nowrap
    def _copies(self, values: Float[Array, "*shape"]) -> Float[Array, "members *shape"]:
        return jnp.broadcast_to(values, (self.members, *values.shape))

    def best_iou(self, example: Example) -> float:
        rows = min(example.video.rows, self.max_positions)
        best = 0.0
        for start, end in np.array(example.spans) * rows / example.video.duration:
            # The best span's edges lie next to the true ones.
            firsts, stops = (np.clip([np.floor(edge), np.ceil(edge)], 0, rows) for edge in (start, end))
            best = max(best, iou(np.stack(np.meshgrid(firsts, stops), axis=-1), np.array([start, end])).max())
        return float(best)

    @nn.nowrap
    def describe_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        step = np.float32(video.duration / min(video.rows, self.max_positions))
        return super().describe_video(video, pad_shapes) | {"row_seconds": step}

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        spans = (spans * rows.clip(max=self.max_positions)[:, None, None]).astype(np.float32)
        edges = np.arange(size + 1, dtype=np.float32)
        # How much of the moment lies before each edge between rows.
        before = (edges - spans[..., :1]).clip(0, lengths := spans[..., 1:] - spans[..., :1])
        shared = (before[..., None, 1:] - before[..., :-1, None]).clip(0)
        best = (shared / (lengths[..., None] + (edges[1:] - edges[:-1, None]).clip(1) - shared)).max(axis=1)
        labels = ((best - _IOU_LOW) / (_IOU_HIGH - _IOU_LOW)).clip(0, 1) ** self.label_power
        shares = before[..., 1:] - before[..., :-1]
        offsets = {"offsets": true_offsets(spans, shares)} if self.offset_weight else {}
        return {"labels": labels, "inside": shares.max(axis=1), **offsets}

    def score_map(self, output: SpanScores, video: Video) -> Float[np.ndarray, "clips clips"]:
        rows = min(video.rows, self.max_positions)
        return np.where(output.mask, nn.sigmoid(output.ranking()), np.nan)[:rows, :rows]

    def encode_videos(self, videos: Arrays) -> Cells:
        """Encodes each row's change from its video's or shot's mean, which is kept apart: it says whether, not when."""
        rows = at_least_float32(jnp.asarray(videos["rows"]))
        mask = jnp.asarray(videos["mask"])
        changes, mean = self._changes(rows, mask)
        extras = {"row_seconds": jnp.asarray(videos["row_seconds"])}
        if self.shared_space:
            extras["rows"] = rows
            if self.variety:
                extras["variety"] = span_variety(normalise(rows), mask)
        changes, scene = (
            dropout(self, self._copies(part.astype(videos["rows"].dtype)), self.dropout or 0, batch_axis=1)
            for part in (self.feature_scale * changes, mean * rows.shape[-1] ** 0.5)
        )
        extras["scene"] = _joined(self.scene_projection(scene))
        if self.cues or self.shared_space:
            extras |= cues_of(normalise(rows), mask, self.from_key_frames)._asdict()
        return Cells(_joined(self.row_projection(changes)), mask, shared_grid(mask.shape[1]), extras)

    def _changes(self, rows: Rows, mask: Bool[Array, "videos rows"]) -> tuple[Rows, Means]:
        weights = mask / mask.sum(axis=1, keepdims=True)
        if self.by_shots and self.shared_space:
            # Beside the differences between shots, those inside one would be lost.
            mean = shot_means(directions := normalise(rows), mask)
            changes, _ = changes_from_mean(directions - mean, weights)
        else:
            changes, mean = changes_from_mean(rows, weights)
        return sharpened(changes, mask, self.sharpening) if self.sharpening else changes, mean

    def encode_queries(self, words: Text) -> Text:
        """Encodes a query as a bag of words, and appends the encoder's vector for the whole sentence if it has one."""
        hidden = nn.relu(self.word_projection(dropout(self, words.values, _WORD_DROPOUT)))
        hidden = hidden.reshape(self.members, *hidden.shape[-3:])
        query = _joined(self.query_projection((hidden * words.mask[..., None]).max(axis=2, keepdims=True)))
        values = jnp.concatenate([query, words.values[:, :1]], axis=-1) if self.shared_space else query
        return Text(values, words.mask[:, :1])

    @nn.compact
    def match(self, encoded: Cells, queries: Text) -> SpanScores:
        mask = encoded.mask
        is_span, lengths = mask[:, None] & np.tri(mask.shape[1], dtype=bool).T, span_lengths(mask.shape[1])
        query, sentence = jnp.split(queries.values, [self.members * self.width], axis=-1)
        query = self._for_each(nn.LayerNorm)(name="query_norm")(_apart(query, self.members))
        rows = _apart(encoded.values, self.members)
        fused = rows * query
        logits = self._by_length(encoded.extras["row_seconds"], query[:, :, 0], lengths) - _LOGIT_OFFSET
        guidance = Guidance([])
        if self.shared_space and sentence.shape[-1] == encoded.extras["rows"].shape[-1]:
            cosines = jnp.sum(encoded.extras["rows"] * normalise(at_least_float32(sentence)), axis=-1)
            guidance = self._guidance(cosines, encoded, is_span)
        # It is not told of cuts, or it would learn that moments begin where videos do.
        has_cues = self.cues and "variety" not in encoded.extras
        cues = [at_least_float32(encoded.extras[name]) for name in ("oddity", "motion") if has_cues]
        hidden, head = self._in_context(self._fuse(fused, cues + guidance.hints), mask), self._head()
        logits += guidance.logits
        opens, closes, summed, averaged = jnp.moveaxis(head(4, name="evidence")(at_least_float32(hidden)), -1, 0)
        if self.contrastive_weight:
            averaged += _AGREEMENT_GAIN * at_least_float32(fused).sum(axis=-1) / self.width**0.5
        scene = nn.relu(self._narrow("scene_fusion")(_apart(encoded.extras["scene"], self.members) * query))
        averaged += head(1, name="scene_evidence")(at_least_float32(scene))[..., 0]
        logits += opens[..., None] + closes[..., None, :] + span_totals(summed) / 4 + span_totals(averaged) / lengths
        inside = summed + averaged
        logits, inside, rows, query = (part.swapaxes(0, 1) for part in (logits, inside, rows, query[:, :, 0]))
        offsets = None
        if self.offset_weight:
            offsets = as_offsets(head(2, name="offsets")(at_least_float32(hidden))).swapaxes(0, 1)
        return SpanScores(logits, is_span, inside, rows, query, guidance.untrained, offsets)

    @nn.nowrap
    def _narrow(self, name: str) -> Any:
        return self._for_each(Dense)(self.width // 2 or 1, name=name)

    @nn.nowrap
    def _head(self) -> Any:
        return self._for_each(Dense)

    def _fuse(self, fused: Hidden, hints: list[PerRow]) -> Hidden:
        hidden = self._narrow("fusion")(fused)
        if hints:
            hidden += self._narrow("cues")(self._copies(jnp.stack(hints, axis=-1).astype(fused.dtype)))
        return nn.relu(hidden)

    def _guidance(self, cosines: PerRow, encoded: Cells, is_span: Bool[Array, "queries rows rows"]) -> Guidance:
        mask, cues = encoded.mask, Cues(*(at_least_float32(encoded.extras[name]) for name in Cues._fields))
        weights, varieties = (ACTION, at_least_float32(encoded.extras["variety"])) if self.variety else (Weights(), 0.0)
        likeness = likeness_of(cosines, cues, mask, weights)
        hints = [likeness.curve, jnp.tanh(_HINT_GAIN * row_evidence(likeness, mask, weights))]
        searched = _ACROSS_SHOTS if self.variety else weights
        untrained = by_evidence(searched, likeness, cues, varieties, encoded.extras["row_seconds"], is_span)
        # One logit for all spans alike. Encoders' cosines differ in level, so the first sets the zero.
        best = jnp.max(cosines, axis=1, where=mask, initial=-1)
        level = self.param("cosine_level", lambda _: best.mean().astype(jnp.float32))
        gain = 1 + TRUST_GAIN * self.param("cosine_trust", nn.initializers.zeros, ())
        return Guidance(
            hints,
            (gain * (best - jax.lax.stop_gradient(level)) / CLEAR)[:, None, None],
            self.zero_shot_weight * untrained,
        )

    def _in_context(self, hidden: Hidden, mask: Bool[Array, "queries rows"]) -> Hidden:
        """Applies dilated convolutions, padded with the end rows, since zeros would tell a row where it lies."""
        is_last = jnp.arange(mask.shape[1]) == mask.sum(axis=1, keepdims=True) - 1
        last = jnp.sum(hidden * is_last[..., None], axis=2, keepdims=True)
        reach = 2**self.layers - 1
        hidden = jnp.concatenate(
            [*[hidden[:, :, :1]] * reach, jnp.where(mask[..., None], hidden, last), *[last] * reach], 2
        )
        for layer in range(self.layers):
            step = 2**layer
            before, own, after = hidden[:, :, : -2 * step], hidden[:, :, step:-step], hidden[:, :, 2 * step :]
            convolution = self._for_each(Dense)(hidden.shape[-1], name=f"context_{layer}")
            hidden = own + nn.relu(convolution(jnp.concatenate([before, own, after], axis=-1)))
        return hidden

    def _by_length(
        self, row_seconds: Float[Array, " queries"], query: Float[Array, "members queries width"], lengths: np.ndarray
    ) -> Float[Array, "#members queries rows rows"]:
        """Returns a learned logit for each span's length in seconds, which does not depend on what lies around it."""
        counts = np.arange(1, len(lengths) + 1, dtype=np.float32)
        nearness = jnp.exp(-2 * (jnp.log(at_least_float32(row_seconds)[:, None] * counts)[..., None] - _LENGTHS) ** 2)
        by_count = nearness[None] @ (_LENGTH_GAIN * self.param("by_length", nn.initializers.zeros, _LENGTHS.shape))
        if self.length_by_query:
            own = self._for_each(nn.Dense)(len(_LENGTHS), kernel_init=nn.initializers.zeros, name="length")(query)
            by_count += _QUERY_LENGTH_GAIN * jnp.einsum("qck,mqk->mqc", nearness, at_least_float32(own))
        return by_count[..., lengths - 1]

    def loss(self, output: SpanScores, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Returns the cross-entropy among a video's spans, and each span's own, which lets videos be compared."""
        chex.assert_equal_shape([targets["labels"], output.mask])
        logits, mask = output.by_member, output.mask[:, None]
        ranking = jax.vmap(lambda own: ranking_loss(own, targets["labels"], output.mask, weights), in_axes=1)(logits)
        # The binary cross-entropy, as softplus(x) − xy.
        each = jnp.mean(softplus(logits) - targets["labels"][:, None] * logits, axis=(2, 3), where=mask)
        terms = {"bce": Term(jnp.mean(weights[:, None] * each), self.bce_weight), "ranking": Term(ranking.mean())}
        if self.row_weight:
            by_row = optax.sigmoid_binary_cross_entropy(output.inside, targets["inside"][:, None])
            terms["rows"] = Term(jnp.mean(weights[:, None] * by_row.mean(axis=2, where=mask[:, :, 0])), self.row_weight)
        if self.presence_weight:
            anywhere = jax.nn.logsumexp(logits, axis=(2, 3), where=mask) - _NEAR_COPIES
            best = targets["labels"].max(axis=(1, 2), where=output.mask, initial=0) ** (1 / self.label_power)
            by_member = optax.sigmoid_binary_cross_entropy(anywhere, best[:, None])
            terms["presence"] = Term(jnp.mean(weights[:, None] * by_member), self.presence_weight)
        if self.offset_weight and output.offsets is not None:
            inside = targets["inside"] * output.mask[:, 0]
            by_member = offset_loss(output.offsets, targets["offsets"][:, None], inside[:, None])
            terms["offsets"] = Term(jnp.mean(weights[:, None] * by_member), self.offset_weight)
        if self.contrastive_weight:
            inside = targets["inside"] * output.mask[:, 0]
            by_member = jax.vmap(contrastive_loss, (1, 1, None, None))(output.rows, output.query, inside, weights)
            terms["contrastive"] = Term(by_member.mean(), self.contrastive_weight)
        return terms

    def decode(self, output: SpanScores, encoded: Cells, count: int) -> Decoded:
        edges, kept = nms(output.ranking()[:, *encoded.grid.indices.T], encoded.grid.edges, self.nms, count)
        return Decoded(edges, jnp.where(kept == -jnp.inf, NO_ANSWER, nn.sigmoid(kept)), encoded.mask.sum(axis=1))

    def logits(self, output: SpanScores, encoded: Cells) -> PerSpan:
        return jnp.where(output.mask, output.ranking(), NO_PROPOSAL)

    def span_logits(self, output: SpanScores, encoded: Cells) -> Float[Array, "queries proposals"]:
        """Its loss makes them a belief as they are, so they need no `expected_iou.SHARPNESS`."""
        return output.ranking()[:, *encoded.grid.indices.T]


def _joined(values: Float[Array, "members batch rows width"]) -> Float[Array, "batch rows members*width"]:
    """Puts the members side by side, since the batch must lead in what a backbone's steps hand on."""
    return join_heads(values.swapaxes(0, 1))


def _apart(values: Float[Array, "batch rows members*width"], members: int) -> Float[Array, "members batch rows width"]:
    return split_heads(values, members).swapaxes(0, 1)
