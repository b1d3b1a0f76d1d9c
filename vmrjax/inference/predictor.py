"""The `Predictor`: a fitted model as everything that asks it sees it."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.answers import Match
from vmrjax.metrics.highlights import saliency_of
from vmrjax.models.base.prior import Fitted, Prior
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.spans import Moment

if TYPE_CHECKING:
    from vmrjax.inference.presence import Presence

# For each query, its moments, best first.
Answers = list[list[Moment]]
# A score for each of QVHighlights' clips.
Saliency = list[float]
Timeline = Float[np.ndarray, " points"]
# It is indexed by first and last clip, and holds NaN where there is no proposal.
ScoreMap = Float[np.ndarray, "clips clips"]

_TIMELINE_POINTS = 2000


class Content(NamedTuple):
    """The vectors of one video's proposals as they meet the query, and where each lies, as shares of the video."""

    vectors: Float[np.ndarray, "proposals width"]
    places: Float[np.ndarray, "proposals 2"]


@dataclasses.dataclass(frozen=True)
class Wanted:
    """How many answers a search gives at most: in all, and of one video."""

    count: int
    per_video: int | None = None
    # Whether zero-shot search may give several answers for one shot.
    in_pieces: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """Answers queries. It never changes, so threads can share it. A kind of predictor need only supply `predict`."""

    calibrated: "Presence | None" = dataclasses.field(default=None, kw_only=True)

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        """Returns each example's moments, in the seconds of its video. `description` labels the progress bar."""
        raise NotImplementedError

    def find(self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted) -> list[Match]:
        """Returns the best moments for one sentence among all these videos."""
        answers = self.predict([Example(video.as_video(), sentence, ()) for video in videos], "Searching")
        return self.best_matches(zip(videos, answers, strict=True), wanted)

    def search(self, videos: Sequence[EncodedVideo], sentence: str, count: int) -> list[Match]:
        """Returns `find`'s best `count`, from whichever videos."""
        return self.find(videos, sentence, Wanted(count))

    def best_matches(self, found: Iterable[tuple[EncodedVideo, Sequence[Moment]]], wanted: Wanted) -> list[Match]:
        matches = [
            Match(video, start, min(end, video.duration), score)
            for video, moments in found
            for start, end, score in moments[: wanted.per_video]
        ]
        return self.with_strengths(sorted(matches, key=lambda match: -match.score)[: wanted.count])

    def with_strengths(self, matches: list[Match]) -> list[Match]:
        """Gives each match its calibrated chance. None is faint, since a run's labels may be too few to back that."""
        if not self.calibrated:
            return matches
        chances = self.calibrated.of([[match[1:]] for match in matches]).tolist()
        return [dataclasses.replace(match, strength=own) for match, own in zip(matches, chances, strict=True)]

    def timeline(self, video: EncodedVideo, sentence: str) -> Timeline:
        """Returns scores at even steps through the video."""
        return timeline_of(self.predict([Example(video.as_video(), sentence, ())], "Searching")[0], video.duration)

    def presence(self, examples: Sequence[Example], answers: Answers) -> Float[np.ndarray, " queries"] | None:
        """Returns the probability that each example's moment is there at all, or None without a calibration."""
        return self.calibrated.of(answers) if self.calibrated else None

    def presence_in(
        self, videos: Sequence[EncodedVideo], sentence: str, matches: Sequence[Match]
    ) -> Float[np.ndarray, " matches"] | None:
        """Returns the presence that each of `find`'s matches would give as the best, in that much footage."""
        return self.calibrated.among(videos, matches) if self.calibrated else None

    def saliency(self, examples: Sequence[Example], answers: Answers) -> list[Saliency]:
        """Returns the model's own scores of highlights. Without a head for them, its answers stand in."""
        return [saliency_of(moments, one.video.duration) for one, moments in zip(examples, answers, strict=True)]

    def score_map(self, example: Example) -> ScoreMap | None:
        """Returns every proposal's score for a picture, or None if the answer is not read from one map."""
        return None

    def content(self, example: Example) -> tuple[Example, Content] | None:
        """Returns the example as a network sees it, and its proposals. Other predictors have none."""
        return None

    def with_params(self, params: Any) -> Self:
        """Returns the same predictor with other weights. It shares this one's compiled code."""
        return dataclasses.replace(self, params=params)  # type: ignore[call-arg]


@dataclasses.dataclass(frozen=True, eq=False)
class FittedPrior(Predictor):
    prior: Prior
    params: Fitted
    count: int

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        return self.prior.predict(self.params, examples, self.count)


def timeline_of(moments: Iterable[Moment], duration: float) -> Timeline:
    """Returns, at even steps through the video, the best score of the moments that lie there."""
    scores = np.zeros(_TIMELINE_POINTS)
    for start, end, score in moments:
        covered = scores[int(start / duration * len(scores)) : math.ceil(end / duration * len(scores))]
        np.maximum(covered, score, out=covered)
    return scores
