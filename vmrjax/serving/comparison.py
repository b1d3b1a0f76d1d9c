"""Measures a search on labels that it has not seen, and says whether one search is better than another."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vmrjax._support.errors import UnreadableQueryError
from vmrjax.data.encoded import PICTURES
from vmrjax.data.library import Library
from vmrjax.inference.answers import Found, Match
from vmrjax.inference.retriever import Retriever
from vmrjax.ops.spans import iou
from vmrjax.serving.lessons import Lesson

# Few people label what is absent, so these are asked of the whole library too.
_IN_NO_LIBRARY = (
    "a giraffe plays the piano on the moon",
    "a submarine surfaces in a wheat field",
    "a knight in armour irons a shirt under water",
    "penguins queue at a desert bus stop",
    "a volcano erupts inside a library",
    "an astronaut milks a dinosaur",
)
# In points. Every new calibration moves the presence a little.
_PRESENCE_SLACK = 5


class Figures(NamedTuple):
    """In percent, on the held-out labels."""

    mean_iou: float
    recall: float
    # How often a search of the whole library puts a video with that moment first.
    right_video: float
    # The mean presence of what is not there. None for a model that gives no presence.
    false_presence: float | None = None

    def is_better_than(self, other: "Figures") -> bool:
        own, theirs = self.false_presence, other.false_presence
        if own is not None and theirs is not None and own > theirs + _PRESENCE_SLACK:
            return False
        return self.mean_iou > other.mean_iou and self.recall >= other.recall and self.right_video >= other.right_video


def measure(
    retriever: Retriever, library: Library, held_out: Lesson, lesson: Lesson, go_on: Callable[[], None]
) -> Figures:
    """`go_on` is called before each search, and raises to end the measuring."""

    def best(where: Library, sentence: str) -> Found[Match]:
        go_on()
        try:
            return retriever.search_library(where, sentence, 1, streams=PICTURES)
        except UnreadableQueryError:
            return Found()

    spans = collections.defaultdict(list)
    for video, label in lesson:
        if label.start is not None:
            spans[video, label.sentence].append((label.start, label.end))
    overlaps, are_right = [], []
    chances = [best(library, sentence).presence for sentence in _IN_NO_LIBRARY]
    for video, label in held_out:
        found = best(Library((video,)), label.sentence)
        if label.start is None:
            chances.append(found.presence)
            continue
        truths = np.array(spans[video, label.sentence])
        overlaps.append(iou(np.array([found[0].start, found[0].end]), truths).max() if found else 0)
        are_right.append(any((match.video, label.sentence) in spans for match in best(library, label.sentence)))
    known = [chance for chance in chances if chance is not None]
    hits = [overlap > 0.5 for overlap in overlaps]
    return Figures(_percent(overlaps), _percent(hits), _percent(are_right), _percent(known) if known else None)


def _percent(shares: Sequence[float]) -> float:
    return round(100 * float(np.mean(shares)), 1)
