"""Moves the moment in training, so that where it lies says nothing. This method is ours."""

import collections
import math
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from vmrjax._support.ranges import Proportion
from vmrjax.methods.base.method import Method
from vmrjax.models.inputs.arrays import ArrayDraft
from vmrjax.models.inputs.batches import Arrays, Draft
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.inputs.splices import Piece, Splice
from vmrjax.models.inputs.windows import pick

# Without features, a moment moves by whole hundredths of its video.
_ROWS_WITHOUT_FEATURES = 100
# In float32, an edge may lie this many steps beside the whole number that it stands for.
_ROUNDING = 1e-3


class Shift(Method):
    """Ours: moves each training moment to a random place in its video. Fits every backbone.

    A video slides along its own length, so no shape changes. What falls off one end comes back at the other.
    """

    share: Proportion = 1.0  # The share of training videos that are moved.
    footage: Proportion = 1.0  # How often the gap is filled from another video, and not from the video's other end.
    # Where that video is drawn from. Both are uniform draws, and `batch` reads no further features.
    donors: Literal["batch", "dataset"] = "batch"

    draws_stored_rows: ClassVar[bool] = True

    @property
    def moves_moments(self) -> bool:
        return True

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        rows_of = collections.defaultdict(list)
        for row, index in enumerate(draft.video_index):
            rows_of[index].append(row)
        for index, video in enumerate(draft.videos[: len(draft.examples)]):
            if random.random() >= self.share:
                continue
            step = video.duration / (video.rows or _ROWS_WITHOUT_FEATURES)
            by = _draw_rows([draft.queries[row] for row in rows_of[index]], step, random)
            donor = pick(draft.examples if self.donors == "batch" else draft.pool.examples, random).video
            uses_donor = random.random() < self.footage and donor.name != video.name
            draft.videos[index] = moved = _slid(video, by, donor if uses_donor else None, random.random())
            for row in rows_of[index]:
                spans = tuple((start + by * step, end + by * step) for start, end in draft.queries[row].spans)
                draft.queries[row] = Example(moved, draft.queries[row].sentence, spans)
        return {}

    def sample(self, draft: ArrayDraft) -> tuple[ArrayDraft, Arrays]:
        """Does the same on the device, with the batch's other videos as the donors."""
        count, steps = len(draft.video), draft.steps
        moves, how_far, uses_donor, which, place = jax.random.uniform(self.make_rng("sample"), (5, count))
        edges = draft.spans * steps[draft.video_index, None, None]
        is_span = edges[..., 1] > edges[..., 0]
        first = (
            jnp.asarray(steps, float).at[draft.video_index].min(edges[..., 0].min(1, where=is_span, initial=jnp.inf))
        )
        last = jnp.zeros(count).at[draft.video_index].max(edges[..., 1].max(1))
        least, most = jnp.ceil(-first - _ROUNDING), jnp.floor(steps - last + _ROUNDING)
        can_move = (moves < self.share) & (least <= 0) & (most >= 0)
        by = jnp.where(can_move, least + jnp.floor(how_far * (most - least + 1)), 0).astype(int)

        index, rows, donors = jnp.arange(draft.video.shape[1]), jnp.arange(count), (which * count).astype(int)
        source = index - by[:, None]
        is_gap = (source < 0) | (source >= steps[:, None])
        is_filled = is_gap & ((uses_donor < self.footage) & ~draft.shares_video[rows, donors])[:, None]
        origins = jnp.where(is_filled, donors[:, None], rows[:, None])
        source += is_filled * (place * steps[donors]).astype(int)[:, None]
        video = jnp.where((index < steps[:, None])[..., None], draft.video[origins, source % steps[origins]], 0)
        return draft._replace(
            video=video, spans=draft.spans + is_span[..., None] * (by / steps)[draft.video_index, None, None]
        ), {}


def _draw_rows(queries: list[Example], step: float, random: np.random.Generator) -> int:
    """Any shift that keeps all their moments whole. A window that lacks one stays, or its label could slide in."""
    edges = [edge / step for query in queries for span in query.spans for edge in span]
    least, most = math.ceil(-min(edges) - 1e-6), math.floor(queries[0].video.duration / step - max(edges) + 1e-6)
    return int(random.integers(least, most + 1)) if least <= 0 <= most else 0


def _slid(video: Video, by: int, donor: Video | None, place: float) -> Video:
    if not (by and video.rows):
        return video
    own, cut = Splice.of(video), -by % video.rows
    front, back = own.between(cut, video.rows), own.between(0, cut)
    if donor:
        filling = (Piece(donor, int(place * max(donor.rows - abs(by) + 1, 1)), abs(by)),)
        front, back = (filling, back) if by > 0 else (front, filling)
    return Video(video.name, video.duration, video.rows, Splice(own.origin, front + back), video.offset)
