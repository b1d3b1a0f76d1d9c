"""Moves the moment in training, so that where it lies says nothing. This method is ours."""

import collections
import math
from typing import ClassVar, Literal

import numpy as np

from vmrjax.config.parts import EVERY_DATASET, Presets
from vmrjax.config.ranges import Proportion
from vmrjax.data.batches import Arrays, Draft
from vmrjax.data.examples import Example, Video
from vmrjax.data.splices import Piece, Splice
from vmrjax.data.windows import pick
from vmrjax.methods.shared.method import Method

# Without features, a moment moves by whole hundredths of its video.
_ROWS_WITHOUT_FEATURES = 100


class Shift(Method):
    """Ours: moves each training moment to a random place in its video. Fits every backbone.

    A video slides along its own length, so no shape changes. What falls off one end comes back at the other.
    """

    share: Proportion = 1.0
    # How often the gap is filled from another video instead.
    footage: Proportion = 1.0
    # Where that video is drawn. Another row of a shuffled batch is a uniform draw too, and has been read already.
    donors: Literal["batch", "dataset"] = "batch"

    former: ClassVar[Presets] = {EVERY_DATASET: {"shift.donors": "dataset"}}
    draws_stored_rows: ClassVar[bool] = True

    @property
    def moves_moments(self) -> bool:
        return True

    def draw(self, draft: Draft, random: np.random.Generator) -> Arrays:
        rows_of = collections.defaultdict(list)
        for row, index in enumerate(draft.video_index):
            rows_of[index].append(row)
        for index, video in enumerate(draft.videos[: len(draft.anchors)]):
            if random.random() >= self.share:
                continue
            step = video.duration / (video.rows or _ROWS_WITHOUT_FEATURES)
            by = _draw_rows([draft.queries[row] for row in rows_of[index]], step, random)
            donor = pick(draft.anchors if self.donors == "batch" else draft.pool.examples, random).video
            uses_donor = random.random() < self.footage and donor.name != video.name
            draft.videos[index] = moved = _slid(video, by, donor if uses_donor else None, random.random())
            for row in rows_of[index]:
                spans = tuple((start + by * step, end + by * step) for start, end in draft.queries[row].spans)
                draft.queries[row] = Example(moved, draft.queries[row].sentence, spans)
        return {}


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
