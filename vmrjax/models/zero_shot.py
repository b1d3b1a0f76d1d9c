"""Zero-shot search, as a model. `predict` with no model is the same code."""

import collections
import dataclasses
import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from vmrjax._support.ranges import NotNegative, Positive
from vmrjax.models.base.configurable import EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.models.base.prior import Fitted, Prior
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.decoder import Course, Decoder
from vmrjax.ops.evidence import Cues
from vmrjax.ops.expected_iou import Decoding
from vmrjax.ops.shots import shot_around
from vmrjax.ops.stretches import GROWN, find_stretches, peaks

# Where moments are ranked by their means, only the videos with the highest peaks are decoded: this many at least.
_DECODED = 24

Curve = Float[np.ndarray, " rows"]


class Searchable(Protocol):
    @property
    def duration(self) -> float: ...
    @property
    def directions(self) -> Float[np.ndarray, "rows width"]: ...
    @property
    def cues(self) -> Cues: ...
    def similarity(self, sentence: Float[np.ndarray, " width"]) -> Curve: ...


class Place(NamedTuple):
    """A moment, by the index of its video and by its rows."""

    video: int
    first: int
    stop: int
    # The mean cosine inside, but never above that of a better moment.
    score: float
    # How high the smoothed cosine, less the rows' bias, peaks inside.
    height: float


@dataclasses.dataclass(frozen=True)
class ZeroShot(Prior):
    """No training: finds where the frames look most like the sentence. Both must come from one encoder."""

    # The median of the prior on a moment's length. 0 switches the prior off.
    seconds: NotNegative = Decoder().typical_seconds
    spread: Positive = Decoder().spread  # That prior's scale, in log seconds.
    # Whether it finds the scene among the shots first, and then the action inside a long shot.
    by_shots: bool = True
    # `thresholds` is a plain baseline, which grows each peak of the cosine until it drops.
    rule: Literal["evidence", "thresholds"] = "evidence"
    # `peaks` compares videos by their highest cosine, less each frame's affinity to unrelated sentences, and gives one
    # answer for a shot. `means` is a baseline, which compares the mean cosines inside all moments.
    ranking: Literal["peaks", "means"] = "peaks"
    decoding: Annotated[Decoding, FROM_THE_RUN] = "expected_iou"

    uses_video: ClassVar[bool] = True
    presets: ClassVar[Presets] = {
        EVERY_DATASET: {
            "data.words": "auto",
            "data.shared_space": "yes",
            "train.calibrate": True,
            "evaluation.decoding": "expected_iou",
        },
        "custom": {"data.words": "auto"},
    }

    def fit(self, examples: Sequence[Example]) -> Fitted:
        """Learns nothing. A checkpoint must hold something, so it holds the prior."""
        return {"seconds": np.float32(self.seconds)}

    def given(self, fitted: Fitted) -> Self:
        """Returns the search with what was fitted."""
        return self

    def curve(self, video: Searchable, sentence: Float[np.ndarray, " width"], bias: Curve | float = 0.0) -> Curve:
        """Returns how well each row matches, as a cosine. The rows' `bias` is yet to be taken off."""
        return video.similarity(sentence)

    def course(self, video: Searchable, sentence: Float[np.ndarray, " width"]) -> Course | None:
        """Returns how the moment unfolds, which only labels can tell."""
        return None

    def decoder(self, sentence: Float[np.ndarray, " width"]) -> Decoder:
        return Decoder(self.seconds, self.spread, self.decoding == "expected_iou", self.by_shots)

    @property
    def is_by_peaks(self) -> bool:
        return self.rule == "evidence" and self.ranking == "peaks"

    def videos_needed(self, count: int) -> int:
        """Returns how many of the videos with the highest peaks can give one of the best `count` moments."""
        return count if self.is_by_peaks else max(count, GROWN if self.rule == "thresholds" else _DECODED)

    def find(
        self,
        videos: Sequence[Searchable],
        sentence: Float[np.ndarray, " width"],
        count: int,
        biases: Sequence[Curve] | None = None,
        per_video: int | None = None,
        in_pieces: bool = False,
    ) -> list[Place]:
        """Returns up to `count` disjoint moments, best first. With `in_pieces`, one shot may give several."""
        taken_off: Sequence[Curve | float] = [0.0] * len(videos) if biases is None else biases
        cosines = [self.curve(video, sentence, bias) for video, bias in zip(videos, taken_off, strict=True)]
        fair = [own - bias for own, bias in zip(cosines, taken_off, strict=True)]
        # The bias makes videos compare. One video is searched as a run scores it, which has no bank.
        at_peaks = self.is_by_peaks and len(videos) > 1
        curves, decoder = fair if at_peaks else cosines, self.decoder(sentence)

        def moments(at: int) -> Iterator[Place]:
            video, free, smooth = videos[at], np.ones(len(fair[at]), bool), peaks(curves[at])
            heights = peaks(fair[at]).astype(np.float32)
            row_seconds = video.duration / len(free)
            around = heights if at_peaks else None
            course = self.course(video, sentence)
            spans = decoder.spans(curves[at], video.directions, video.cues, row_seconds, free, around, course)
            for _ in range(per_video or count):
                if not free.any():
                    return
                # An empty place holds the moment's rank, so that it is decoded only if its turn comes.
                yield Place(at, 0, 0, np.inf, float(heights[free].max()))
                first, stop = next(spans)
                score = float(cosines[at][first:stop].mean(dtype=np.float64))
                yield Place(at, first, stop, score, float(heights[first:stop].max()))
                if self.is_by_peaks and not in_pieces:
                    free[slice(*shot_around((first, stop), smooth, video.directions, video.cues, row_seconds))] = False

        if self.rule == "thresholds":
            grown = collections.defaultdict(list)
            for at, (first, stop, score) in find_stretches(cosines, max(GROWN, count)):
                grown[at].append(Place(at, first, stop, score, float(peaks(fair[at])[first:stop].max())))
            each: list[Iterable[Place]] = [own[:per_video] for own in grown.values()]
        else:
            likeliest = np.argsort([-np.float32(peaks(curve).max()) for curve in curves], kind="stable")
            each = [moments(at) for at in likeliest[: self.videos_needed(count)].tolist()]
        key = operator.attrgetter("height" if self.is_by_peaks else "score")
        merged = heapq.merge(*map(_in_order, each), key=key, reverse=True)
        return list(_in_order(itertools.islice((place for place in merged if place.stop), count)))


def _in_order(places: Iterable[Place]) -> Iterator[Place]:
    """Lowers each score to those before it."""
    return itertools.accumulate(places, lambda last, own: own._replace(score=min(last.score, own.score)))
