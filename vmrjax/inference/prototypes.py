"""What the sentences that recur among the labels look like, and which of them share a video and compete for its time.

It is a linear discriminant, fitted in closed form. From a few examples of each sentence it errs in other ways than a
network does, so the two are better together than either is alone.
"""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Shaped
from scipy import special

from vmrjax.data.training_videos import hashed_id
from vmrjax.models.inputs.examples import Example, Video, gist_of
from vmrjax.ops.evidence import LEAST_SPREAD
from vmrjax.ops.resampling import even_edges, resample, seconds_inside
from vmrjax.ops.spans import Span

# A sentence recurs if this many videos have it. The table of their shares grows with the square of their number.
_LEAST_VIDEOS, _MOST_SENTENCES = 2, 1000
_STEPS_IN_A_MOMENT = 6
# The logit of a standard deviation of likeness to a prototype.
_SHARPNESS = 3.0
# A step counts for a moment above these log odds, and if it is among the best that fill so many of its usual lengths.
# Without the second rule, a sentence that has no rivals would claim half of the video.
_LEAST_LOG_ODDS, _MOST_LENGTHS = -2.0, 2.5
# No step is trusted beyond these log odds, against or for.
_LIMITS = -4.0, 11.0
# The weight of a step's evidence, beside the network's logit.
_WEIGHT = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Prototypes:
    """The classes are the sentences, and then the footage that none of them describes."""

    # Hashes, so that an export holds no sentence.
    sentences: Shaped[np.ndarray, " sentences"]
    directions: Float[np.ndarray, "classes width"]
    # The share of the time that each class takes, in the videos that have the sentence.
    shares: Float[np.ndarray, "sentences classes"]
    # For how long a sentence holds in such a video.
    seconds: Float[np.ndarray, " sentences"]
    step_seconds: Float[np.ndarray, ""]

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self | None:
        """Returns None if no sentence recurs."""
        videos_with = collections.Counter(gist for _, gist in dict.fromkeys((one.video, one.gist) for one in examples))
        gists = [gist for gist, videos in videos_with.most_common(_MOST_SENTENCES) if videos >= _LEAST_VIDEOS]
        classes = {gist: index for index, gist in enumerate(gists)}
        if not (recurring := [one for one in examples if one.gist in classes]):
            return None
        spans: dict[Video, dict[int, list[Span]]] = collections.defaultdict(lambda: collections.defaultdict(list))
        for one in recurring:
            spans[one.video][classes[one.gist]] += one.spans
        step = statistics.median(end - start for one in recurring for start, end in one.spans) / _STEPS_IN_A_MOMENT
        count, width = len(gists), recurring[0].video.read().shape[1]
        sums, steps, scatter = np.zeros((count + 1, width)), np.zeros(count + 1), np.zeros((width, width))
        shares, seconds = np.zeros((count, count + 1)), np.zeros(count)
        for video, by_class in spans.items():
            changes, own = _changes(video, step), list(by_class)
            covered = np.array([_covered(by_class[index], video.duration, len(changes)) for index in own])
            members = np.vstack([covered, (1 - covered.sum(axis=0)).clip(0)])
            members /= members.sum(axis=0)
            sums[[*own, count]] += members @ changes
            steps[[*own, count]] += members.sum(axis=1)
            scatter += changes.T @ changes
            shares[np.ix_(own, [*own, count])] += members.mean(axis=1)
            seconds[own] += covered.mean(axis=1) * video.duration
        # The features have unit variance, so this shrinks their covariance halfway to a sphere.
        covariance = scatter / steps.sum() + np.eye(width)
        directions = np.linalg.solve(covariance, sums.T / steps.clip(LEAST_SPREAD)).T
        videos = np.array([videos_with[gist] for gist in gists])
        fitted = (directions, shares / videos[:, None], seconds / videos, np.array(step))
        return cls(np.array([hashed_id(gist) for gist in gists]), *(array.astype(np.float32) for array in fitted))

    def class_of(self, sentence: str) -> int | None:
        return self._classes.get(hashed_id(gist_of(sentence)))

    def logits(self, video: Video, sentence: str, spans: Float[np.ndarray, "spans 2"]) -> Float[np.ndarray, " spans"]:
        """Returns the evidence that each span, in seconds, is the sentence's moment. It is 0 unless that recurs."""
        if (own := self.class_of(sentence)) is None:
            return np.zeros(len(spans))
        rivals = np.setdiff1d(np.flatnonzero(self.shares[own]), own)
        classes = np.append(own, rivals)
        likeness = _changes(video, float(self.step_seconds)) @ self.directions[classes].T
        if not (rivals.size and likeness[:, 0].any()):
            return np.zeros(len(spans))
        logits = _SHARPNESS * likeness / (likeness.std(axis=0) + LEAST_SPREAD) + np.log(self.shares[own, classes])
        log_odds = logits[:, 0] - special.logsumexp(logits[:, 1:], axis=1)
        claimed = min(_MOST_LENGTHS * self.seconds[own] / video.duration, 1)
        evidence = np.clip(log_odds - max(_LEAST_LOG_ODDS, np.quantile(log_odds, 1 - claimed)), *_LIMITS)
        edges = np.linspace(0, video.duration, len(evidence) + 1)
        so_far = np.interp(spans, edges, np.append(0, evidence.cumsum()) * edges[1] / self.step_seconds)
        return _WEIGHT * (so_far[:, 1] - so_far[:, 0])

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        return {sentence: index for index, sentence in enumerate(self.sentences.tolist())}


def _changes(video: Video, step_seconds: float) -> Float[np.ndarray, "steps width"]:
    """Returns the video in steps of about that length, less its mean, at unit variance."""
    rows = video.read()
    steps = resample(rows, even_edges(len(rows), max(round(video.duration / step_seconds), 1)), to_unit=True)
    changes = steps - steps.mean(axis=0, dtype=np.float64).astype(steps.dtype)
    # What is left of a still video is rounding.
    return changes / spread if (spread := changes.std()) > LEAST_SPREAD else np.zeros_like(changes)


def _covered(spans: Sequence[Span], duration: float, steps: int) -> Float[np.ndarray, " steps"]:
    """Returns the share of each step that lies in the spans."""
    return np.sum([seconds_inside(span, duration, steps) / (duration / steps) for span in spans], axis=0).clip(0, 1)
