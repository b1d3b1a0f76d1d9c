"""A predictor that also says whether the moment is there at all."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.predictor import Answers, Match, Predictor, Saliency, ScoreMap, Timeline
from vmrjax.inference.presence import Calibration, best_scores
from vmrjax.models.inputs.examples import Example

# Stretches of footage resemble each other, so twice as much is less than twice the chances of a false match.
# `benchmarks/decoder.py` fits this power on validation.
FOOTAGE_POWER = 0.7


@dataclasses.dataclass(frozen=True, eq=False)
class Calibrated(Predictor):
    """Answers as `inner` does, and also says how likely it is that the moment is there at all."""

    inner: Predictor
    calibration: Calibration
    scores_are_cosines: bool
    # Footage beyond this length brings more chances of a high score without the moment.
    longest_seconds: float
    # If not, as in version 0.1, only the best match's video counts.
    allows_for_library: bool = True

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        return self.inner.predict(examples, description)

    def search(self, videos: Sequence[EncodedVideo], sentence: str, count: int) -> list[Match]:
        return self.inner.search(videos, sentence, count)

    def timeline(self, video: EncodedVideo, sentence: str) -> Timeline:
        return self.inner.timeline(video, sentence)

    def saliency(self, examples: Sequence[Example], answers: Answers) -> list[Saliency]:
        return self.inner.saliency(examples, answers)

    def score_map(self, example: Example) -> ScoreMap | None:
        return self.inner.score_map(example)

    def presence(self, examples: Sequence[Example], answers: Answers) -> Float[np.ndarray, " queries"]:
        return self.calibration(best_scores(answers, self.scores_are_cosines))

    def presence_in(
        self, videos: Sequence[EncodedVideo], sentence: str, matches: Sequence[Match]
    ) -> Float[np.ndarray, " matches"]:
        chances = matches[0].video.duration / self.longest_seconds
        if self.allows_for_library:
            chances = (sum(video.duration for video in videos) / self.longest_seconds) ** FOOTAGE_POWER
        scores = best_scores([[match] for match in matches], self.scores_are_cosines)
        return self.calibration(scores, max(1, chances))
