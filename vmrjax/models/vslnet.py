"""VSLNet: Span-based Localizing Network for Natural Language Video Localization (Zhang et al., ACL 2020)."""

import functools
import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import BelowOne, Count, NotNegative, Proportion
from vmrjax.layers.basic import LayerNorm, Lstm, join_heads, position_code, split_heads
from vmrjax.layers.dropout import dropout
from vmrjax.layers.text import Text, WordVectors
from vmrjax.models.base.backbone import Backbone, Cells, Decoded, Term
from vmrjax.models.base.configurable import ACTIVITYNET, EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.models.inputs.batches import Arrays
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.grid import shared_grid
from vmrjax.ops.nms import NO_ANSWER, nms
from vmrjax.ops.precision import at_least_float32
from vmrjax.ops.resampling import distinct_edges
from vmrjax.ops.spans import iou
from vmrjax.ops.tokens import PADDING, RESERVED_IDS, UNKNOWN, Tokens

# Window width and channels of each convolution over a word's characters.
CHARACTER_FILTERS = ((1, 10), (2, 20), (3, 30), (4, 40))
ENCODER_CONVOLUTIONS = 4
DEPTHWISE_KERNEL = 7
_STRETCHES = 8
_MASKED_LOGIT = -1e30
# IoUs that are this close differ by rounding alone.
_TIES = {"float64": 1e-12, "float32": 1e-5}
_HIGHLIGHT_POSITIVE_WEIGHT = 2.0

xavier = nn.initializers.xavier_uniform()
Dense = functools.partial(nn.Dense, kernel_init=xavier)


class Boundaries(NamedTuple):
    """Logits for each clip."""

    start: Float[Array, "queries clips"]
    end: Float[Array, "queries clips"]
    highlight: Float[Array, "queries clips"]
    mask: Bool[Array, "queries clips"]


class VslNet(Backbone):
    """VSLNet (Zhang et al., ACL 2020): predicts the start and the end among highlighted clips.

    It has no proposals, only clips. With `batch_padding`, padding leaks into answers just as it does in the original.
    """

    width: Count = 128
    alphabet_rows: Annotated[int, FROM_THE_RUN] = RESERVED_IDS
    max_words: Annotated[int, FROM_THE_RUN] = 128
    max_positions: Count = 128  # The time steps of a longer video are resampled to fit.
    heads: Count = 8  # The heads of its self-attention.
    character_width: Count = 50  # The width of a character's embedding.
    dropout: BelowOne = 0.2  # Throughout the network.
    predictor: Literal["rnn", "transformer"] = "rnn"  # What predicts the start and the end.
    highlight_weight: NotNegative = 5.0  # The weight of the highlight loss.
    nms: Proportion = 0.5  # The IoU threshold of non-maximum suppression.
    batch_padding: bool = False  # Whether other examples' padding leaks into an answer, as in the original.

    presets: ClassVar[Presets] = {
        EVERY_DATASET: {
            "data.words": "glove.840B",
            "data.tokenizer": "nltk",
            "train.epochs": 100,
            "train.batch_size": 16,
            "train.schedule": "linear",
            "train.weight_decay": 0.01,
            "train.clip_norm": 1.0,
            "train.validations_per_epoch": 2,
            "train.select_by": ("R@1,IoU=0.7",),
        },
        ACTIVITYNET: {"model.character_width": 100},
        "tacos": {"model.nms": 0.5},
    }

    def setup(self) -> None:
        self.embedding = TokenEmbedding(
            self.width, self.learned_rows, self.alphabet_rows, self.character_width, self.dropout, self.batch_padding
        )
        self.clip_projection = Dense(self.width)
        encoder = functools.partial(Encoder, self.heads, self.max_positions, self.dropout, self.batch_padding)
        self.encoder, self.predictor_encoder = encoder(), encoder()

    @property
    def max_bucket_length(self) -> int:
        return self.max_positions

    @property
    def needs_tokens(self) -> bool:
        return self.learned_rows > 0 or self.alphabet_rows > RESERVED_IDS

    def check(self) -> None:
        if self.width % self.heads:
            raise UserError(
                f"--config.model.width={self.width} must be a multiple of --config.model.heads={self.heads}."
            )
        if self.max_words > self.max_positions:
            raise UserError(
                f"--config.data.max_words={self.max_words} must not exceed --config.model.max_positions="
                f"{self.max_positions}, since words and clips share VSLNet's table of positions."
            )

    @nn.nowrap
    def row_edges(self, video: Video) -> Int[np.ndarray, " edges"]:
        is_long = video.rows > self.max_positions
        return distinct_edges(video.rows, self.max_positions) if is_long else np.arange(video.rows + 1)

    def best_iou(self, example: Example) -> float:
        clips = min(example.video.rows, self.max_positions)
        spans = np.array([example.spans]) * clips / example.video.duration
        return float(best_clips(spans, np.array([clips]))[0][0])

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        clips = rows.clip(max=self.max_positions)
        _, start, end = best_clips(spans * clips[:, None, None], clips)
        # The highlight reaches a tenth of the length further. Whole numbers round it alike on any device.
        tenths = end - start + 1
        margin, index = (tenths + 4 + tenths // 10 % 2) // 10, np.arange(size)
        highlight = (index >= (start - margin)[:, None]) & (index <= (end + margin).clip(max=clips - 1)[:, None])
        return {"start": start, "end": end, "highlight": highlight}

    def score_map(self, output: Boundaries, video: Video) -> Float[np.ndarray, "clips clips"]:
        joint = np.outer(nn.softmax(output.start[output.mask]), nn.softmax(output.end[output.mask]))
        return np.where(np.triu(np.ones_like(joint, bool)), joint, np.nan)

    def encode_videos(self, videos: Arrays) -> Cells:
        mask = jnp.asarray(videos["mask"])
        clips = self.clip_projection(dropout(self, videos["rows"], self.dropout))
        return Cells(self.encoder(clips, mask), mask, shared_grid(mask.shape[1]))

    def positions(self, encoded: Cells) -> Float[Array, "videos clips width"]:
        index = np.arange(encoded.mask.shape[1])
        return position_code(np.stack([index, index], axis=1), encoded.mask.sum(axis=1, keepdims=True), self.width)

    def embed_words(self, tokens: Tokens) -> Text:
        return Text(self.embedding(tokens), jnp.asarray(tokens.ids) != PADDING)

    def encode_queries(self, words: Text) -> Text:
        return Text(self.encoder(*words), words.mask)

    @nn.compact
    def match(self, encoded: Cells, queries: Text) -> Boundaries:
        mask = encoded.mask
        fused = ContextQueryAttention(self.dropout, name="attention")(encoded.values, mask, queries)
        highlight = Dense(1, name="highlight")(fused)[..., 0]
        fused *= jnp.where(mask, nn.sigmoid(highlight), 0)[..., None]
        if self.predictor == "rnn":
            starting = Lstm(self.width, name="start_lstm")(fused)
            ending = Lstm(self.width, name="end_lstm")(starting)
        else:
            once = self.predictor_encoder(fused, mask)
            twice = self.predictor_encoder(once, mask)
            starting = LayerNorm(name="start_norm")(once)
            ending = LayerNorm(name="end_norm")(twice)

        def boundary(name: str, states: Array) -> Float[Array, "queries clips"]:
            hidden = nn.relu(Dense(self.width, name=f"{name}_hidden")(jnp.concatenate([states, fused], axis=-1)))
            return mask_logits(Dense(1, name=f"{name}_logit")(at_least_float32(hidden))[..., 0], mask)

        return Boundaries(boundary("start", starting), boundary("end", ending), highlight, mask)

    def loss(self, output: Boundaries, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Returns the boundaries' cross-entropy, and the highlight loss over all valid clips of the batch together."""
        chex.assert_equal_shape([*output, targets["highlight"]])
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels
        boundaries = cross_entropy(output.start, targets["start"]) + cross_entropy(output.end, targets["end"])
        per_clip = optax.sigmoid_binary_cross_entropy(output.highlight, targets["highlight"])
        per_clip *= jnp.where(targets["highlight"], _HIGHLIGHT_POSITIVE_WEIGHT, 1) * weights[:, None]
        highlight = jnp.where(output.mask, per_clip, 0).sum() / output.mask.sum()
        return {"boundary": Term(jnp.mean(weights * boundaries)), "highlight": Term(highlight, self.highlight_weight)}

    def decode(self, output: Boundaries, encoded: Cells, count: int) -> Decoded:
        """Returns the original's answer first, the argmax of P(start)·P(end). NMS supplies the others."""
        edges, kept = nms(self.span_logits(output, encoded), encoded.grid.edges, self.nms, count)
        return Decoded(edges, jnp.where(kept == -jnp.inf, NO_ANSWER, jnp.exp(kept)), output.mask.sum(axis=1))

    def span_logits(self, output: Boundaries, encoded: Cells) -> Float[Array, "queries proposals"]:
        first, last = encoded.grid.indices.T
        joint = nn.log_softmax(output.start)[:, first] + nn.log_softmax(output.end)[:, last]
        return jnp.where(output.mask[:, last], joint, -jnp.inf)


def best_clips(
    spans: Float[Any, "queries spans 2"], clips: Int[Any, " queries"]
) -> tuple[Float[Any, " queries"], Int[Any, " queries"], Int[Any, " queries"]]:
    """Returns the best IoU of any run of clips, and the first and last clip of the earliest that has it."""
    xp = spans.__array_namespace__()
    # The best run's edges lie next to the true ones.
    near = (xp.floor(spans).astype(np.int32)[..., None] + np.arange(-1, 2, dtype=np.int32)).reshape(len(spans), -1)
    near = near.clip(0, clips[:, None] - 1).astype(np.int32)
    first = xp.minimum(near[:, :, None], near[:, None]).reshape(len(spans), -1)
    last = xp.maximum(near[:, :, None], near[:, None]).reshape(len(spans), -1)
    found = iou(xp.stack([first, last + 1], axis=-1)[:, :, None], spans[:, None]).max(axis=2)
    best = found.max(axis=1, keepdims=True)
    is_best = found >= best - _TIES[found.dtype.name]
    start = xp.where(is_best, first, first.max()).min(axis=1)
    return best[:, 0], start, xp.where(is_best & (first == start[:, None]), last, last.max()).min(axis=1)


def mask_logits(logits: Float[Array, "*shape"], mask: Bool[Array, "*#shape"]) -> Float[Array, "*shape"]:
    return jnp.where(mask, logits, _MASKED_LOGIT)


class TokenEmbedding(nn.Module):
    """A word's vector and the maxima of four convolutions over its characters, projected to the model's width."""

    width: int
    learned_rows: int
    alphabet_rows: int
    character_width: int
    dropout: float
    batch_padding: bool

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "queries words width"]:
        vectors = WordVectors(self.learned_rows, name="words")(tokens)
        unknown = self.param("unknown_word", xavier, (1, vectors.shape[-1]))
        parts = [dropout(self, jnp.where(tokens.ids[..., None] == UNKNOWN, unknown, vectors), self.dropout)]

        table = self.param("characters", nn.initializers.normal(1.0), (self.alphabet_rows, self.character_width))
        is_character = tokens.characters != PADDING
        characters = dropout(self, jnp.where(is_character[..., None], table[tokens.characters], 0), self.dropout)
        lengths = is_character.sum(axis=-1, keepdims=True)
        if self.batch_padding:
            lengths = lengths.max()
        for window, channels in CHARACTER_FILTERS:
            kernel = self.param(f"character_kernel_{window}", xavier, (window, self.character_width, channels))
            bias = self.param(f"character_bias_{window}", nn.initializers.zeros, (channels,))
            starts = characters.shape[2] - window + 1
            responses = nn.relu(sum(characters[:, :, tap : tap + starts] @ kernel[tap] for tap in range(window)) + bias)
            # A word shorter than the window still has the first.
            inside = jnp.arange(starts) <= jnp.maximum(lengths - window, 0)
            parts.append(jnp.where(inside[..., None], responses, 0).max(axis=2))
        return Dense(self.width, name="projection")(jnp.concatenate(parts, axis=-1))


@jax.custom_vjp
def _convolve_depthwise(
    values: Float[Array, "batch length width"], kernel: Float[Array, "taps 1 width"]
) -> Float[Array, "batch length width"]:
    """Convolves each channel with its own taps. The plain form is a `SAME` convolution with one group a channel."""
    return functools.reduce(jnp.add, (shifted * tap for shifted, tap in zip(_shifted(values), kernel, strict=True)))


def _shifted(values: Float[Array, "batch length width"]) -> list[Float[Array, "batch length width"]]:
    reach = DEPTHWISE_KERNEL // 2
    padded = jnp.pad(values, ((0, 0), (reach, reach), (0, 0)))
    return [padded[:, tap : tap + values.shape[1]] for tap in range(DEPTHWISE_KERNEL)]


def _depthwise_backward(saved: tuple[Array, Array], result_grad: Array) -> tuple[Array, Array]:
    """Returns both gradients. Autodiff would keep all seven shifted copies, and make seven more on the way back."""
    values, kernel = saved
    # Adding stretches of the sequence first spares XLA a copy of each shifted array for the sum.
    stretches = math.gcd(values.shape[1], _STRETCHES)
    by_tap = [
        functools.reduce(jnp.add, jnp.split(values * shifted, stretches, axis=1)) for shifted in _shifted(result_grad)
    ]
    return _convolve_depthwise(result_grad, kernel[::-1]), jnp.stack(by_tap[::-1]).sum(axis=(1, 2))[:, None]


_convolve_depthwise.defvjp(lambda *both: (_convolve_depthwise(*both), both), _depthwise_backward)


class Encoder(nn.Module):
    """Learned positions, four depthwise-separable convolutions, self-attention and a dense layer, all residual."""

    heads: int
    max_positions: int
    dropout: float
    batch_padding: bool

    @nn.compact
    def __call__(
        self, values: Float[Array, "batch length width"], mask: Bool[Array, "batch length"]
    ) -> Float[Array, "batch length width"]:
        length, width = values.shape[1:]
        drop = functools.partial(dropout, self, rate=self.dropout)
        values += self.param("positions", nn.initializers.normal(1.0), (self.max_positions, width))[:length]
        # The original's convolutions read the padding up to the batch's longest row, and zeros beyond it.
        readable = mask.any(axis=0) if self.batch_padding else mask
        for layer in range(ENCODER_CONVOLUTIONS):
            normed = jnp.where(readable[..., None], LayerNorm(name=f"norm_{layer}")(values), 0)
            kernel = self.param(f"depthwise_{layer}", xavier, (DEPTHWISE_KERNEL, 1, width))
            spread = _convolve_depthwise(normed, kernel.astype(normed.dtype))
            values += drop(nn.relu(Dense(width, name=f"pointwise_{layer}")(spread)))

        normed = drop(LayerNorm(name="attention_norm")(values))
        query, key, value = (
            split_heads(Dense(width, name=name)(normed), self.heads) for name in ("query", "key", "value")
        )
        weights = nn.softmax(mask_logits(query * query.shape[-1] ** -0.5 @ key.mT, mask[:, None, None]))
        values += drop(join_heads(drop(weights) @ value))
        return values + drop(Dense(width, name="output")(drop(LayerNorm(name="output_norm")(values))))


class ContextQueryAttention(nn.Module):
    """Gives each clip the words that it attends to, the clips that share them, and the sentence as a whole."""

    dropout: float

    @nn.compact
    def __call__(
        self, clips: Float[Array, "batch clips width"], clip_mask: Bool[Array, "batch clips"], query: Text
    ) -> Float[Array, "batch clips width"]:
        width = clips.shape[-1]
        on_clip, on_word, on_product, pooling = (
            self.param(name, xavier, (width, 1)) for name in ("on_clip", "on_word", "on_product", "pooling")
        )
        some_clips = dropout(self, clips, self.dropout)
        some_words = dropout(self, query.values, self.dropout)
        similarity = some_clips @ on_clip + (some_words @ on_word).mT + (some_clips * on_product.T) @ some_words.mT
        over_words = nn.softmax(mask_logits(similarity, query.mask[:, None]), axis=2)
        over_clips = nn.softmax(mask_logits(similarity, clip_mask[..., None]), axis=1)
        attended = over_words @ query.values
        related = over_words @ (over_clips.mT @ clips)
        sentence = nn.softmax(mask_logits(query.values @ pooling, query.mask[..., None]), axis=1).mT @ query.values

        # Dense[Dense[V; A; V⊙A; V⊙B]; q̄]. Two linear layers in a row are one, and A's part can act on the few words.
        fusion, fusion_bias = _Weights(name="fusion")(4 * width, width)
        joining, bias = _Weights(name="with_sentence")(2 * width, width)
        on_clips, on_attended, on_products = jnp.split(fusion @ joining[:width], [width, 2 * width])
        per_clip = jnp.concatenate([clips, clips * attended, clips * related], axis=-1)
        per_query = sentence @ joining[width:] + fusion_bias @ joining[:width] + bias
        return (
            per_clip @ jnp.concatenate([on_clips, on_products]) + over_words @ (query.values @ on_attended) + per_query
        )


class _Weights(nn.Module):
    """The kernel and the bias of a `Dense`."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]]:
        return self.param("kernel", xavier, (inputs, outputs)), self.param("bias", nn.initializers.zeros, (outputs,))
