"""Zero-shot search, as a model. `predict` with no model is the same code."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal, Protocol

import numpy as np
from jaxtyping import Float

from vmrjax._support.ranges import NotNegative, Positive
from vmrjax.models.base.configurable import EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.models.base.prior import Fitted, Prior
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.evidence import Cues, Decoder
from vmrjax.ops.expected_iou import Decoding
from vmrjax.ops.stretches import GROWN, Stretch, find_stretches, peaks

# In a library, only the videos with the highest peaks are decoded: this many, unless more answers are asked for.
DECODED = 24


class Searchable(Protocol):
    @property
    def duration(self) -> float: ...
    @property
    def cues(self) -> Cues: ...
    def similarity(self, sentence: Float[np.ndarray, " width"]) -> Float[np.ndarray, " rows"]: ...


@dataclasses.dataclass(frozen=True)
class ZeroShot(Prior):
    """No training: finds where the frames look most like the sentence. Both must come from one encoder."""

    # The median of the prior on a moment's length. 0 switches the prior off.
    seconds: NotNegative = Decoder().typical_seconds
    spread: Positive = Decoder().spread  # That prior's scale, in log seconds.
    # `thresholds` is a plain baseline, which grows each peak of the cosine until it drops.
    rule: Literal["evidence", "thresholds"] = "evidence"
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

    def find(
        self, videos: Sequence[Searchable], sentence: Float[np.ndarray, " width"], count: int
    ) -> list[tuple[int, Stretch]]:
        """Returns up to `count` disjoint moments, best first, each with the index of its video."""
        curves = [video.similarity(sentence) for video in videos]
        if self.rule == "thresholds":
            return find_stretches(curves, max(GROWN, count))[:count]
        likeliest = np.argsort([-peaks(curve).max() for curve in curves], kind="stable")[: max(DECODED, count)]
        each = (zip(itertools.repeat(int(at)), self._moments(videos[at], curves[at])) for at in likeliest)
        return list(itertools.islice(heapq.merge(*each, key=lambda found: -found[1].score), count))

    def _moments(self, video: Searchable, cosines: Float[np.ndarray, " rows"]) -> Iterator[Stretch]:
        """Yields one video's moments. A score is the mean cosine inside, but never above that of a better moment."""
        decoder, score = Decoder(self.seconds, self.spread, self.decoding == "expected_iou"), np.inf
        for first, stop in decoder.spans(cosines, video.cues, video.duration / len(cosines)):
            score = min(score, float(cosines[first:stop].mean(dtype=np.float64)))
            yield Stretch(first, stop, score)
