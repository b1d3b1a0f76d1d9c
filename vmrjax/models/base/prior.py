"""Baselines that never see the video and need no gradients: they answer from where the training moments lie."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int, UInt8

from vmrjax.models.base.configurable import ACTIVITYNET, Configurable, Presets
from vmrjax.models.base.verbs import verbs_of
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.nms import NO_ANSWER, nms
from vmrjax.ops.spans import Moment

Fitted = dict[str, Any]
Vector = Float[np.ndarray, " width"]

# As many as a rank can ask for.
_KEPT = 100
# Each dataset's usual threshold, for any model that has one. At 1, DiDeMo's every span is ranked.
NMS_BY_DATASET: Presets = {
    (*ACTIVITYNET, "qvhighlights"): {"model.nms": 0.5},
    "didemo": {"model.nms": 1.0},
    "tacos": {"model.nms": 0.4},
}


@dataclasses.dataclass(frozen=True)
class Prior(Configurable):
    """A blind baseline. By default it fits one ranked list of spans, and perhaps one more for each frequent verb."""

    presets: ClassVar[Presets] = NMS_BY_DATASET
    uses_video: ClassVar[bool] = False
    # Whether it is meant to find moments, so that it is worth a warning if it cannot.
    aims_at_moments: ClassVar[bool] = True
    # Whether it is zero-shot search that right and wrong answers correct.
    is_taught: ClassVar[bool] = False

    def fit(self, examples: Sequence[Example]) -> Fitted:
        raise NotImplementedError

    def fit_on(self, right: Sequence[Example], wrong: Sequence[Example], vector_of: Callable[[str], Vector]) -> Fitted:
        """Returns what a run stores. Only a prior that `is_taught` gets wrong answers, and the sentences' vectors."""
        return self.fit(right)

    def best_iou(self, example: Example) -> float:
        """Returns how near the best possible answer comes to the truth."""
        return 1.0

    def seconds_spanned(self, duration: float, parts: int) -> float:
        """Returns the length in seconds of which the fitted spans are fractions."""
        return duration

    def predict(self, fitted: Fitted, examples: Sequence[Example], count: int) -> list[list[Moment]]:
        verbs = {verb: row for row, verb in enumerate(from_bytes(fitted["verbs"]), 1)}
        fractions = np.asarray(fitted["edges"]) / int(fitted["parts"])
        lists = [
            [(start, end, score) for (start, end), score in zip(spans, scores, strict=True) if score >= 0][:count]
            for spans, scores in zip(fractions.tolist(), np.asarray(fitted["scores"]).tolist(), strict=True)
        ]
        answers = []
        for example in examples:
            row = next((verbs[verb] for verb in verbs_of(example.sentence) if verb in verbs), 0) if verbs else 0
            duration = self.seconds_spanned(example.video.duration, int(fitted["parts"]))
            answers.append([Moment(start * duration, end * duration, score) for start, end, score in lists[row]])
        return answers


def normalised_spans(examples: Sequence[Example]) -> Float[np.ndarray, "moments 2"]:
    return np.concatenate([np.array(example.spans) / example.video.duration for example in examples])


def ranked(
    edges: Int[np.ndarray, "spans 2"], scores: Float[np.ndarray, " spans"], threshold: float
) -> tuple[Int[np.ndarray, "kept 2"], Float[np.ndarray, " kept"]]:
    kept, kept_scores = nms(scores[None], edges, threshold, _KEPT)
    return kept[0], np.maximum(kept_scores[0], NO_ANSWER)


def as_fitted(lists: Sequence[tuple[np.ndarray, np.ndarray]], parts: int, verbs: Sequence[str] = ()) -> Fitted:
    """Returns the ranked lists as arrays alone, in the types that a checkpoint gives back."""
    return {
        "edges": np.stack([edges for edges, _ in lists]).astype(np.int32),
        "scores": np.stack([scores for _, scores in lists]).astype(np.float32),
        "parts": np.array(parts, np.int32),
        "verbs": as_bytes(verbs),
    }


def as_bytes(words: Sequence[str]) -> UInt8[np.ndarray, " bytes"]:
    """Returns the words as an array, since a checkpoint holds no text."""
    return np.frombuffer(json.dumps(words).encode(), np.uint8)


def from_bytes(stored: UInt8[Any, " bytes"]) -> list[str]:
    return json.loads(np.asarray(stored).tobytes())
