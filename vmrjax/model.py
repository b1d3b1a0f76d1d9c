"""A backbone and its methods, joined into the one model that trains and answers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey
from jaxtyping import Array, Float, Int

from vmrjax.config.settings import Decoding
from vmrjax.data.batches import Arrays, Batch, Draft, PadShapes, Pool, stack
from vmrjax.data.examples import Example
from vmrjax.kernels.compilation import FRUGAL
from vmrjax.kernels.precision import MATRIX_PRODUCTS, for_compute, for_losses
from vmrjax.kernels.sharding import WHOLE, Shard
from vmrjax.methods.shared.method import ESTIMATOR, Method, Pairing, take_rows
from vmrjax.models.shared.backbone import Backbone, Cells, Decoded, Term, Text
from vmrjax.models.shared.dropout import as_shard
from vmrjax.moments.expected_iou import VOTERS, best_by_expected_iou, overlaps
from vmrjax.moments.nms import NO_ANSWER
from vmrjax.text.vocabulary import Tokens, Vocabulary

Params = dict[str, Any]

# So many of the answers that NMS keeps apart can all be near copies of one other span.
_SPARE_ANSWERS = 4
# Where the backbone's own draws are in `Batch.drawn`. No method can have this name.
DRAWN_TARGETS = "model"


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    estimator_loss: Float[Array, ""]
    terms: dict[str, Float[Array, ""]]
    # The backbone's output for each pairing, by its name.
    outputs: dict[str, Any]


class Model(nn.Module):
    backbone: Backbone
    methods: Mapping[str, Method]
    precision: str = "float32"
    decoding: Decoding = "likeliest"

    @property
    def watches(self) -> bool:
        return self.backbone.watches

    @nn.nowrap
    def compile_options(self, deterministic: bool) -> dict[str, Any]:
        """Returns the options of `Compiled` that suit this model."""
        return {"deterministic": deterministic, "on_cpu": FRUGAL if self.backbone.has_large_arrays else None}

    @nn.nowrap
    def hooks_on_the_host(self) -> list[str]:
        """Returns the hooks of plug-ins that have no counterpart for data on the device, by class and name."""
        pairs = [(self.backbone, "prepare_video", "row_edges"), (self.backbone, "prepare_target", "label")]
        pairs += [(method, "draw", "draws_stored_rows") for method in self.methods.values()]  # type: ignore[misc]
        found = []
        for part, hook, counterpart in pairs:
            owner = next(owner for owner in type(part).__mro__ if {hook, counterpart} & vars(owner).keys())
            if not vars(owner).get(counterpart):
                found.append(f"{owner.__name__}.{hook}")
        return found

    @nn.nowrap
    def draft(self, anchors: Sequence[Example], random: np.random.Generator, pool: Pool, limits: PadShapes) -> Draft:
        """On the host: lets each method draw, and then the backbone. No features are read."""
        draft = Draft(pool, anchors, random)
        for name, method in sorted(self.methods.items(), key=lambda named: named[1].moves_moments):
            draft.drawn[name] = method.draw(draft, random)
        if targets := self.backbone.draw_targets(draft, limits.fitted_to(draft.videos)):
            draft.drawn[DRAWN_TARGETS] = targets
        return draft

    @nn.nowrap
    def make_batch(
        self,
        anchors: Sequence[Example],
        random: np.random.Generator,
        pool: Pool,
        vocabulary: Vocabulary,
        limits: PadShapes,
        shard: Shard = WHOLE,
    ) -> Batch:
        """On the host: makes the arrays of a `draft`. Only `shard` of the videos is read."""
        draft = self.draft(anchors, random, pool, limits)
        backbone, limits, videos = self.backbone, limits.fitted_to(draft.videos), shard.of(draft.videos)
        if self.hooks_on_the_host():
            arrays = stack([backbone.prepare_video(video, limits) for video in videos])
            targets = stack([backbone.prepare_target(example, limits) for example in draft.queries])
        else:
            arrays, targets = backbone.prepare_videos(videos, limits), backbone.prepare_targets(draft.queries, limits)
        return Batch(
            videos=arrays,
            tokens=vocabulary.encode([example.sentence for example in draft.queries], limits.words, limits.characters),
            targets=targets,
            video_index=np.array(draft.video_index, np.int32),
            anchors=np.arange(len(anchors), dtype=np.int32),
            drawn=draft.drawn,
        )

    @nn.nowrap
    def in_its_precision(self) -> contextlib.AbstractContextManager[None]:
        """Put `jax.grad` inside this too: a `custom_vjp`'s backward pass is traced after `run` has returned."""
        return jax.default_matmul_precision(MATRIX_PRODUCTS[self.precision])

    @nn.nowrap
    def run(self, params: Params, method: Callable[..., Any], *arguments: Any, key: Array | None = None) -> Any:
        """Calls one of the methods below, in the model's precision. Dropout is on when there is a key."""
        params = jax.tree.map_with_path(
            lambda path, array: array if DictKey(ESTIMATOR) in path else for_compute(array, self.precision), params
        )
        with self.in_its_precision():
            rngs = None if key is None else {"dropout": key}
            return self.apply({"params": params}, *arguments, method=method, rngs=rngs)

    def __call__(self, batch: Batch, axis: str | None = None) -> Outcome:
        """The training loss.

        Under `pmap`, `axis` is its name, and `batch.videos` is this device's shard. Each device then encodes and
        matches its shard, and all compute the whole batch's loss.
        """
        with _on_this_device(axis):
            cells = self.encode_videos(batch.videos)
        cells = _from_all_devices(cells, axis)
        targets = batch.targets | batch.drawn.get(DRAWN_TARGETS, {})
        batch = batch._replace(tokens=for_compute(batch.tokens, self.precision), targets=targets)
        anchors = slice(len(batch.anchors))
        video_index, tokens, targets = take_rows((batch.video_index, batch.tokens, batch.targets), anchors)
        queries = self.backbone.queries_for_training(self.encode_queries(tokens))
        pairings = [Pairing("", video_index, queries, [(targets, jnp.ones(len(video_index)))])]
        for name, method in self.methods.items():
            pairings = method.pair(pairings, batch.drawn[name], batch, self.backbone)

        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *((p.video_index, p.queries) for p in pairings))
        with _on_this_device(axis):
            output = self.match(cells, *_own_rows(joined, axis))
        output = _from_all_devices(output, axis)
        terms: dict[str, Term] = {}
        outputs, first = {}, 0
        for pairing in pairings:
            outputs[pairing.name] = take_rows(output, slice(first, first + len(pairing.video_index)))
            terms |= self._task_terms(outputs[pairing.name], pairing)
            first += len(pairing.video_index)
        # A draft starts with the anchors' videos.
        for method in self.methods.values():
            terms |= method.terms(for_losses(take_rows(cells, anchors)), self.backbone)
        loss, estimator_loss = (
            jnp.asarray(sum(term.weight * term.value for term in terms.values() if term.fits_estimator == fits))
            for fits in (False, True)
        )
        return Outcome(loss, estimator_loss, {name: term.value for name, term in terms.items()}, outputs)

    def encode_videos(self, videos: Arrays) -> Cells:
        """Everything that does not depend on the query."""
        cells = for_compute(self.backbone.encode_videos(for_compute(videos, self.precision)), self.precision)
        for method in self.methods.values():
            if method.replaces_projection:
                return method.project(cells, self.backbone)
        return self.backbone.project(cells)

    def encode_queries(self, tokens: Tokens) -> Text:
        return self.backbone.encode_queries(self.backbone.embed_words(for_compute(tokens, self.precision)))

    def match(self, cells: Cells, video_index: Int[Array, " queries"], queries: Text) -> Any:
        cells = cells.take(video_index)
        for method in self.methods.values():
            cells = method.intervene(cells, queries)
        return for_losses(self.backbone.match(cells, queries))

    def answer(
        self, cells: Cells, video_index: Int[Array, " queries"], tokens: Tokens, count: int
    ) -> tuple[Decoded, Any]:
        """The best moments for each query, and the backbone's output that they were decoded from."""
        output = self.match(cells, video_index, self.encode_queries(tokens))
        cells = cells.take(video_index)
        if self.decoding == "likeliest":
            return self.backbone.decode(output, cells, count), output
        logits = self.backbone.span_logits(output, cells)
        logits, voters = jax.lax.top_k(logits, min(VOTERS, logits.shape[1]))
        best = best_by_expected_iou(jnp.asarray(cells.grid.edges)[voters], logits)
        decoded = self.backbone.decode(output, cells, count + _SPARE_ANSWERS)
        return _led_by(best, decoded, self.backbone.merge_threshold), output

    def _task_terms(self, output: Any, pairing: Pairing) -> dict[str, Term]:
        losses = [self.backbone.loss(output, targets, weights) for targets, weights in pairing.targets]
        suffix = f"_{pairing.name}" if pairing.name else ""
        return {
            name + suffix: Term(jnp.stack([loss[name].value for loss in losses]).sum(), term.weight * pairing.weight)
            for name, term in losses[0].items()
        }


def _led_by(best: Int[Array, "queries 2"], decoded: Decoded, threshold: float) -> Decoded:
    """Returns the answers less the spare ones, with `best` first and no near copy of it. It takes the top score."""
    shared = overlaps(best[:, None], decoded.edges)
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
