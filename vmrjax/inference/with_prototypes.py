"""A network whose likeliest spans, from all the windows of a video, are weighed again with `Prototypes`."""

import dataclasses

import numpy as np
from scipy import special

from vmrjax.inference.predictor import ScoreMap
from vmrjax.inference.prototypes import Prototypes
from vmrjax.inference.windowed import Windowed
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.expected_iou import VOTERS, Decoding, best_by_expected_iou
from vmrjax.ops.spans import Moment

# A score of 0 or 1 has no finite logit.
_SCORES = np.finfo(np.float32).tiny, 1 - np.finfo(np.float32).epsneg


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class WithPrototypes(Windowed):
    """`inner` must answer as `Model.candidates` does, with no near copies left out."""

    prototypes: Prototypes
    decoding: Decoding

    def score_map(self, example: Example) -> ScoreMap | None:
        return self.inner.score_map(example) if example.video.duration <= self.whole_seconds else None

    def _weighed(self, moments: list[Moment], video: Video, sentence: str) -> list[Moment]:
        """The highest score stays the network's own, so that videos compare and the presence holds."""
        found = np.array(moments)
        spans, own = found[:, :2], special.logit(found[:, 2].clip(*_SCORES))
        logits = own + self.prototypes.logits(video, sentence, spans)
        found[:, 2] = special.expit(logits - logits.max() + own.max())
        return list(map(Moment._make, found[np.argsort(-logits, kind="stable")].tolist()))

    def _merged(self, moments: list[Moment], duration: float, count: int) -> list[Moment]:
        if self.decoding == "expected_iou":
            voters = np.array(moments[:VOTERS])[None]
            start, end = best_by_expected_iou(voters[..., :2], special.logit(voters[..., 2].clip(*_SCORES)))[0].tolist()
            moments = [Moment(start, end, moments[0].score), *moments]
        return self._kept_apart(moments, duration, count)
