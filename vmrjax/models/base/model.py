"""A backbone and its methods, joined into the one model that trains and answers."""

import contextlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey
from jaxtyping import Array, Bool, Float, Int

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import Positive
from vmrjax.layers.clips import valid_first
from vmrjax.layers.dropout import as_shard
from vmrjax.layers.text import Text
from vmrjax.methods.base.method import ESTIMATOR, Method, Pairing, take_rows
from vmrjax.models.base.backbone import Backbone, Cells, Decoded, Term
from vmrjax.models.inputs.arrays import ArrayDraft, Words, read_videos, read_words
from vmrjax.models.inputs.batches import Arrays, Batch
from vmrjax.ops.expected_iou import VOTERS, Decoding, best_by_expected_iou
from vmrjax.ops.kernels.forms import FRUGAL
from vmrjax.ops.nms import NO_ANSWER, nms
from vmrjax.ops.precision import MATRIX_PRODUCTS, Precision, for_compute, for_losses
from vmrjax.ops.spans import iou
from vmrjax.ops.tokens import Tokens

Params = dict[str, Any]
Steps = Float[Array, "batch steps features"]
StepMask = Bool[Array, "batch steps"]
WordMask = Bool[Array, "batch words"]

# So many of the answers that NMS keeps apart can all be near copies of one other span.
_SPARE_ANSWERS = 4
# Where the backbone's own draws are in `Batch.drawn`. No method can have this name.
DRAWN_TARGETS = "model"
# The hooks that work on the host alone, each with its counterpart for the device.
_READING = {"prepare_video": "row_edges", "prepare_target": "label"}


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    estimator_loss: Float[Array, ""]
    terms: dict[str, Float[Array, ""]]
    # The backbone's output for each pairing, by its name.
    outputs: dict[str, Any]


class Model(nn.Module):
    """A backbone with its methods. Calling it, `loss` and `predict` take padded arrays.

    Masks may have gaps, and masking a step or a word equals deleting it. `words` are vectors, or `Tokens` for a model
    that has learned words or characters. Dropout is on only with a `dropout` key.
    """

    backbone: Backbone
    methods: Mapping[str, Method]
    precision: Precision = "float32"
    decoding: Decoding = "likeliest"
    # What one step of an array covers, for a backbone that knows how long moments last.
    seconds_per_step: Positive = 1.0

    def __call__(self, video: Steps, video_mask: StepMask, words: Words, word_mask: WordMask) -> Any:
        """Returns the logits. A map model's are (batch, N, N), by first and last clip, and −10⁹ without a proposal."""
        if self.is_initializing():
            # Some parameters serve only a loss.
            self.loss(video, video_mask, words, word_mask, np.tile([0.0, 1.0], (len(video), 1)))
        encoded, tokens = self._read(video, video_mask, words, word_mask)
        return self.backbone.logits(self.match(encoded, jnp.arange(len(video)), self.encode_queries(tokens)), encoded)

    def loss(
        self,
        video: Steps,
        video_mask: StepMask,
        words: Words,
        word_mask: WordMask,
        spans: Float[Array | np.ndarray, "batch *spans 2"],
        video_ids: Int[Array, " batch"] | None = None,
    ) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
        """Returns the training loss, and its terms before weighting. Methods use the random key `sample`.

        `spans` are fractions of each video's valid steps; of several, an empty one is padding. `video_ids` says which
        examples share a video: DFM mixes those, and DCM takes its negatives from the others. By default none do.
        The gradient also fits any estimator, such as CLUB's, whose own loss is among the terms but not in the sum.
        """
        count = len(video)
        ids = jnp.arange(count) if video_ids is None else jnp.asarray(video_ids)
        chex.assert_shape(spans, (count, ..., 2))
        chex.assert_shape(ids, (count,))
        tokens, spans = self._tokens(words, word_mask, count), jnp.asarray(spans, float).reshape(count, -1, 2)
        draft = ArrayDraft(*valid_first(video, video_mask), ids[:, None] == ids, tokens, spans, jnp.arange(count))
        drawn = {}
        for name, method in self.in_order_of_drawing():
            draft, drawn[name] = method.sample(draft)
        videos, size = read_videos(self.backbone, draft.video, draft.steps, self.seconds_per_step)
        labelled = draft.spans, draft.steps[draft.video_index], size
        targets = self.backbone.label(*labelled) | self.backbone.sample_targets(*labelled)
        outcome = self.objective(Batch(videos, draft.tokens, targets, draft.video_index, np.arange(count), drawn))  # type: ignore[arg-type]
        return outcome.loss + (outcome.estimator_loss - jax.lax.stop_gradient(outcome.estimator_loss)), outcome.terms

    def predict(
        self, video: Steps, video_mask: StepMask, words: Words, word_mask: WordMask, k: int = 5
    ) -> tuple[Float[Array, "batch k 2"], Float[Array, "batch k"]]:
        """Returns the best spans, as fractions of the valid steps, and their scores, best first.

        Where no further answer is left, the span is (0, 0) and its score −1.
        """
        encoded, tokens = self._read(video, video_mask, words, word_mask)
        (edges, scores, clips), _ = self.answer(encoded, jnp.arange(len(video)), tokens, k)
        return jnp.where(scores[..., None] < 0, 0, (edges / clips[:, None, None]).clip(0, 1)), scores

    @property
    def uses_video(self) -> bool:
        return self.backbone.uses_video

    @nn.nowrap
    def compile_options(self, deterministic: bool) -> dict[str, Any]:
        """Returns the options of `Compiled` that suit this model."""
        return {"deterministic": deterministic, "on_cpu": FRUGAL if self.backbone.has_large_arrays else None}

    @nn.nowrap
    def in_order_of_drawing(self) -> list[tuple[str, Method]]:
        return sorted(self.methods.items(), key=lambda named: named[1].moves_moments)

    @nn.nowrap
    def hooks_on_the_host(self) -> list[str]:
        """Returns the hooks of plug-ins that have no counterpart for data on the device, by class and name."""
        methods = (_on_the_host(method, {"draw": "draws_stored_rows"}) for method in self.methods.values())
        return [*_on_the_host(self.backbone, _READING), *itertools.chain(*methods)]

    @nn.nowrap
    def in_its_precision(self) -> contextlib.AbstractContextManager[None]:
        """A context that sets the precision of matrix products. Call `jax.grad` in it, for the backward pass."""
        return jax.default_matmul_precision(MATRIX_PRODUCTS[self.precision])

    @nn.nowrap
    def apply(self, variables: Any, *arguments: Any, **options: Any) -> Any:
        """Flax's `apply`, in the model's precision. An estimator's parameters stay as they are."""
        variables = jax.tree.map_with_path(
            lambda path, array: array if DictKey(ESTIMATOR) in path else for_compute(array, self.precision), variables
        )
        with self.in_its_precision():
            return super().apply(variables, *arguments, **options)

    @nn.nowrap
    def run(self, params: Params, method: Callable[..., Any], *arguments: Any, key: Array | None = None) -> Any:
        """Applies one of the methods below. Dropout is on when there is a key."""
        return self.apply({"params": params}, *arguments, method=method, rngs=None if key is None else {"dropout": key})

    def objective(self, batch: Batch, axis: str | None = None) -> Outcome:
        """The training loss, of `loss` and of `vmrjax train` alike.

        Under `pmap`, `axis` is its name, and `batch.videos` is this device's shard. Each device then encodes and
        matches its shard, and all compute the whole batch's loss.
        """
        with _on_this_device(axis):
            encoded = self.encode_videos(batch.videos)
        encoded = _from_all_devices(encoded, axis)
        targets = batch.targets | batch.drawn.get(DRAWN_TARGETS, {})
        batch = batch._replace(tokens=for_compute(batch.tokens, self.precision), targets=targets)
        examples = slice(len(batch.examples))
        video_index, tokens, targets = take_rows((batch.video_index, batch.tokens, batch.targets), examples)
        queries = self.backbone.queries_for_training(self.encode_queries(tokens))
        pairings = [Pairing("", video_index, queries, [(targets, jnp.ones(len(video_index)))])]
        for name, method in self.methods.items():
            pairings = method.pair(pairings, batch.drawn[name], batch, self.backbone)

        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *((p.video_index, p.queries) for p in pairings))
        with _on_this_device(axis):
            output = self.match(encoded, *_own_rows(joined, axis))
        output = _from_all_devices(output, axis)
        terms: dict[str, Term] = {}
        outputs, first = {}, 0
        for pairing in pairings:
            outputs[pairing.name] = take_rows(output, slice(first, first + len(pairing.video_index)))
            terms |= self._task_terms(outputs[pairing.name], pairing, for_losses(encoded.take(pairing.video_index)))
            first += len(pairing.video_index)
        # A draft starts with the examples' videos.
        for method in self.methods.values():
            terms |= method.terms(for_losses(take_rows(encoded, examples)), self.backbone)
        loss, estimator_loss = (
            jnp.asarray(sum(term.weight * term.value for term in terms.values() if term.fits_estimator == fits))
            for fits in (False, True)
        )
        return Outcome(loss, estimator_loss, {name: term.value for name, term in terms.items()}, outputs)

    def encode_videos(self, videos: Arrays) -> Cells:
        """Everything that does not depend on the query."""
        encoded = for_compute(self.backbone.encode_videos(for_compute(videos, self.precision)), self.precision)
        for method in self.methods.values():
            if method.replaces_projection:
                return method.project(encoded, self.backbone)
        return self.backbone.project(encoded)

    def encode_queries(self, tokens: Tokens) -> Text:
        return self.backbone.encode_queries(self.backbone.embed_words(for_compute(tokens, self.precision)))

    def match(self, encoded: Cells, video_index: Int[Array, " queries"], queries: Text) -> Any:
        encoded = encoded.take(video_index)
        for method in self.methods.values():
            encoded = method.intervene(encoded, queries)
        return for_losses(self.backbone.match(encoded, queries))

    def answer(
        self, encoded: Cells, video_index: Int[Array, " queries"], tokens: Tokens, count: int
    ) -> tuple[Decoded, Any]:
        """The best moments for each query, and the backbone's output that they were decoded from."""
        output = self.match(encoded, video_index, self.encode_queries(tokens))
        encoded = encoded.take(video_index)
        if self.decoding == "likeliest":
            return self.backbone.decode(output, encoded, count), output
        logits = self.backbone.span_logits(output, encoded)
        logits, voters = jax.lax.top_k(logits, min(VOTERS, logits.shape[1]))
        best = best_by_expected_iou(jnp.asarray(encoded.grid.edges)[voters], logits)
        decoded = self.backbone.decode(output, encoded, count + _SPARE_ANSWERS)
        return _led_by(best, decoded, self.backbone.merge_threshold), output

    def candidates(
        self, encoded: Cells, video_index: Int[Array, " queries"], tokens: Tokens, count: int
    ) -> tuple[Decoded, Any]:
        """As `answer`, but gives all the likeliest spans, and then those of NMS's `count` that are not among them."""
        output = self.match(encoded, video_index, self.encode_queries(tokens))
        encoded = encoded.take(video_index)
        logits, edges = self.backbone.span_logits(output, encoded), encoded.grid.edges
        highest, likeliest = jax.lax.top_k(logits, min(VOTERS, logits.shape[1]))
        apart, lower = nms(logits, edges, self.backbone.merge_threshold, count)
        logits = jnp.concatenate([highest, jnp.where(lower < highest[:, -1:], lower, -jnp.inf)], axis=1)
        spans = jnp.concatenate([jnp.asarray(edges)[likeliest], apart], axis=1)
        scores = jnp.where(logits == -jnp.inf, NO_ANSWER, nn.sigmoid(logits))
        return Decoded(spans, scores, self.backbone.decode(output, encoded, 1).clips), output

    def _task_terms(self, output: Any, pairing: Pairing, encoded: Cells) -> dict[str, Term]:
        losses = []
        of_methods: dict[str, Term] = {}
        for targets, weights in pairing.targets:
            logits = output
            for method in self.methods.values():
                logits, own = method.loss(logits, targets, for_losses(pairing.queries), encoded)
                of_methods |= own
            losses.append(self.backbone.loss(logits, targets, weights))
        suffix = f"_{pairing.name}" if pairing.name else ""
        return {
            name + suffix: Term(jnp.stack([loss[name].value for loss in losses]).sum(), term.weight * pairing.weight)
            for name, term in losses[0].items()
        } | ({} if pairing.name else of_methods)

    def _read(self, video: Steps, video_mask: StepMask, words: Words, word_mask: WordMask) -> tuple[Cells, Tokens]:
        tokens = self._tokens(words, word_mask, len(video))
        videos, _ = read_videos(self.backbone, *valid_first(video, video_mask), self.seconds_per_step)
        return self.encode_videos(videos), tokens

    def _tokens(self, words: Words, mask: WordMask, count: int) -> Tokens:
        if hooks := _on_the_host(self.backbone, _READING):
            raise UserError(f"{hooks[0]} runs on the host. To take arrays, a backbone needs `row_edges` and `label`.")
        if self.backbone.needs_tokens and not isinstance(words, Tokens):
            raise UserError("This model has learned words or characters. Pass the `Tokens` that `encode_words` gives.")
        chex.assert_shape(mask, (count, None))
        return read_words(words, mask)


def _on_the_host(part: Backbone | Method, counterparts: Mapping[str, str]) -> list[str]:
    found = []
    for hook, counterpart in counterparts.items():
        owner = next(owner for owner in type(part).__mro__ if {hook, counterpart} & vars(owner).keys())
        if not vars(owner).get(counterpart):
            found.append(f"{owner.__name__}.{hook}")
    return found


def _led_by(best: Int[Array, "queries 2"], decoded: Decoded, threshold: float) -> Decoded:
    """Returns the answers less the spare ones, with `best` first and no near copy of it. It takes the top score."""
    shared = iou(best[:, None], decoded.edges)
    scores = jnp.where((shared > threshold) | (shared == 1), NO_ANSWER, decoded.scores)
    edges = jnp.concatenate([best[:, None], decoded.edges], axis=1)
    scores = jnp.concatenate([decoded.scores[:, :1], scores], axis=1)
    order = jnp.argsort(-scores, axis=1)[:, : -1 - _SPARE_ANSWERS]
    return Decoded(
        jnp.take_along_axis(edges, order[..., None], 1), jnp.take_along_axis(scores, order, 1), decoded.clips
    )


def _on_this_device(axis: str | None) -> contextlib.AbstractContextManager[None]:
    return as_shard(jax.lax.axis_index(axis), jax.lax.axis_size(axis)) if axis else contextlib.nullcontext()


def _from_all_devices(arrays: Any, axis: str | None) -> Any:
    return jax.lax.all_gather(arrays, axis, tiled=True) if axis else arrays


def _own_rows(arrays: Any, axis: str | None) -> Any:
    if axis is None:
        return arrays
    rows = len(jax.tree.leaves(arrays)[0])
    each = -(-rows // jax.lax.axis_size(axis))
    return take_rows(arrays, jnp.minimum(jax.lax.axis_index(axis) * each + jnp.arange(each), rows - 1))
