"""A backbone and its methods, joined into the one model that trains and answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax.data.batches import Arrays, Batch, Draft, Limits, Pool, stack
from vmrjax.data.examples import Example
from vmrjax.data.vocabulary import Tokens, Vocabulary
from vmrjax.debias.method import Method, Pairing
from vmrjax.models.backbone import Backbone, Cells, Decoded, Term, Text


class Outcome(NamedTuple):
    loss: Float[Array, ""]
    estimator_loss: Float[Array, ""]
    terms: dict[str, Float[Array, ""]]
    # The backbone's output for each pairing, by its name.
    outputs: dict[str, Any]


def take_rows(arrays: Any, index: Int[Array, "..."] | slice) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[index], arrays)


class Model(nn.Module):
    backbone: Backbone
    methods: Mapping[str, Method]

    @nn.nowrap
    def make_batch(
        self,
        anchors: Sequence[Example],
        random: np.random.Generator,
        pool: Pool,
        vocabulary: Vocabulary,
        limits: Limits,
    ) -> Batch:
        """On the host: lets each method draw, then turns the examples into arrays."""
        draft = Draft(pool, anchors, random)
        drawn = {name: method.draw(draft, random) for name, method in self.methods.items()}
        return Batch(
            videos=stack([self.backbone.prepare_video(video, limits) for video in draft.videos]),
            tokens=vocabulary.encode([example.sentence for example in draft.queries], limits.words, limits.characters),
            targets=stack([self.backbone.prepare_target(example, limits) for example in draft.queries]),
            video_index=np.array(draft.video_index, np.int32),
            anchors=np.arange(len(anchors), dtype=np.int32),
            drawn=drawn,
        )

    def __call__(self, batch: Batch) -> Outcome:
        """The training loss. Dropout is on when a `dropout` key is supplied."""
        cells = self.encode_videos(batch.videos)
        anchors = slice(len(batch.anchors))
        video_index, tokens, targets = take_rows((batch.video_index, batch.tokens, batch.targets), anchors)
        pairings = [Pairing("", video_index, self.encode_queries(tokens), [(targets, jnp.ones(len(video_index)))])]
        for name, method in self.methods.items():
            pairings = method.pair(pairings, batch.drawn[name], batch, self.backbone)

        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *((p.video_index, p.queries) for p in pairings))
        output = self.match(cells, *joined)
        terms: dict[str, Term] = {}
        outputs, first = {}, 0
        for pairing in pairings:
            outputs[pairing.name] = take_rows(output, slice(first, first + len(pairing.video_index)))
            terms |= self._task_terms(outputs[pairing.name], pairing)
            first += len(pairing.video_index)
        for method in self.methods.values():
            terms |= method.terms(cells.take(video_index), self.backbone)
        loss, estimator_loss = (
            jnp.asarray(sum(term.weight * term.value for term in terms.values() if term.fits_estimator == fits))
            for fits in (False, True)
        )
        return Outcome(loss, estimator_loss, {name: term.value for name, term in terms.items()}, outputs)

    def encode_videos(self, videos: Arrays) -> Cells:
        """Everything that does not depend on the query."""
        cells = self.backbone.encode_videos(videos)
        for method in self.methods.values():
            if method.replaces_projection:
                return method.project(cells, self.backbone)
        return self.backbone.project(cells)

    def encode_queries(self, tokens: Tokens) -> Text:
        return self.backbone.encode_queries(self.backbone.embed_words(tokens))

    def match(self, cells: Cells, video_index: Int[Array, " queries"], queries: Text) -> Any:
        cells = cells.take(video_index)
        for method in self.methods.values():
            cells = method.intervene(cells, queries)
        return self.backbone.match(cells, queries)

    def answer(
        self, cells: Cells, video_index: Int[Array, " queries"], tokens: Tokens, count: int
    ) -> tuple[Decoded, Any]:
        """The best moments for each query, and the backbone's output that they were decoded from."""
        output = self.match(cells, video_index, self.encode_queries(tokens))
        return self.backbone.decode(output, cells.take(video_index), count), output

    def _task_terms(self, output: Any, pairing: Pairing) -> dict[str, Term]:
        losses = [self.backbone.loss(output, targets, weights) for targets, weights in pairing.targets]
        suffix = f"_{pairing.name}" if pairing.name else ""
        return {
            name + suffix: Term(jnp.stack([loss[name].value for loss in losses]).sum(), term.weight * pairing.weight)
            for name, term in losses[0].items()
        }
