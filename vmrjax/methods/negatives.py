"""Queries put to the wrong video, in which no moment is right: DCM's counterfactual loss (equation 11), on its own."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import NotNegative
from vmrjax.methods.base.method import Method, Pairing, take_rows
from vmrjax.models.base.backbone import Backbone
from vmrjax.models.inputs.arrays import ArrayDraft, choose
from vmrjax.models.inputs.batches import Arrays, Batch, Draft
from vmrjax.models.inputs.examples import Example
from vmrjax.models.inputs.windows import pick


def draw_from_batch(wrong_rows: Iterable[Sequence[int]], random: np.random.Generator) -> Arrays:
    """For each example, one of the rows whose video is wrong for it, which is encoded already. With none, weight 0."""
    index, found = zip(*((pick(rows, random), 1) if rows else (0, 0) for rows in wrong_rows), strict=True)
    return {"video_index": np.array(index, np.int32), "found": np.array(found, np.float32)}


def sample_from_batch(key: Array, is_wrong: Bool[Array, "queries videos"]) -> Arrays:
    """Does what `draw_from_batch` does, on the device."""
    index, found = choose(key, is_wrong)
    return {"video_index": index, "found": found.astype(float)}


def with_negatives(pairings: list[Pairing], drawn: Arrays, weight: float) -> list[Pairing]:
    own = pairings[0]
    nowhere = [(jax.tree.map(jnp.zeros_like, own.targets[0][0]), drawn["found"])]
    return [*pairings, Pairing("negative", drawn["video_index"], own.queries, nowhere, weight)]


def draw_labelled(draft: Draft, random: np.random.Generator) -> Arrays:
    """Adds queries that are labelled as absent, weighted so that an epoch counts each at most once on average.

    Each example's video gets one of its own. It is encoded already, and whatever other methods do to it is then no sign
    of presence. Videos that have no moment at all are added to the batch.
    """
    pool, rows, weights = draft.pool, [], []
    # A target must be made for every row, so each borrows spans. `pair` puts zeros in its place.
    for row, example in enumerate(draft.examples if pool.absent_by_video else ()):
        own = pool.absent_by_video.get(example.video.name, [])
        sentence = pick(own, random).sentence if own else example.sentence
        rows.append(draft.add_query(Example(example.video, sentence, example.spans), draft.video_index[row]))
        weights.append(min(1, len(own) / len(pool.by_video[example.video.name])))
    due = len(draft.examples) * min(1, len(pool.absent_elsewhere) / len(pool.examples))
    for _ in range(math.ceil(due)):
        query = pick(pool.absent_elsewhere, random)
        anywhere = Example(query.video, query.sentence, ((0.0, query.video.duration),))
        rows.append(draft.add_query(anywhere, draft.add_video_of(anywhere)))
        weights.append(due / math.ceil(due))
    return {"absent_rows": np.array(rows, np.int32), "absent_weights": np.array(weights, np.float32)}


class Negatives(Method):
    """DCM's counterfactual loss alone: in another video, no moment is right. Nor is any for an absent query."""

    weight: NotNegative = 1.0  # The weight of the counterfactual loss.

    draws_stored_rows: ClassVar[bool] = True

    @property
    def teaches_absence(self) -> bool:
        return self.weight > 0

    def check(self, backbone: Backbone) -> None:
        if not (backbone.uses_video and backbone.scores_compare):
            raise UserError("this backbone cannot answer that a moment is nowhere. Use robust, tcn, cmi or tan")

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        """Unlike in DCM, a video that is labelled with the same sentence is no wrong one."""
        if not self.weight:
            return {}
        said = [draft.pool.gists_by_video[example.video.name] for example in draft.examples]
        gists = [example.gist for example in draft.examples]
        drawn = draw_from_batch(([row for row, own in enumerate(said) if gist not in own] for gist in gists), random)
        return drawn | draw_labelled(draft, random) if draft.pool.absent else drawn

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        if not self.weight:
            return draft, {}
        own = jax.tree.leaves(take_rows(draft.tokens, slice(len(draft.video))))
        says_the_same = jnp.all(
            jnp.stack([(part[:, None] == part).all(range(2, part.ndim + 1)) for part in own]), axis=0
        )
        return draft, sample_from_batch(self.make_rng("sample"), ~(says_the_same @ draft.shares_video))

    def pair(self, pairings: list[Pairing], drawn: Arrays, batch: Batch, backbone: Backbone) -> list[Pairing]:
        if not self.weight:
            return pairings
        pairings = with_negatives(pairings, drawn, self.weight)
        if (rows := drawn.get("absent_rows")) is None:
            return pairings
        video_index, tokens, targets = take_rows((batch.video_index, batch.tokens, batch.targets), rows)
        queries = backbone.encode_queries(backbone.embed_words(tokens))
        # A loss is a mean over its rows, and one of these is to count as much as an example.
        nowhere = [(jax.tree.map(jnp.zeros_like, targets), drawn["absent_weights"] * len(rows) / len(batch.examples))]
        return [*pairings, Pairing("absent", video_index, queries, nowhere, self.weight)]
