"""Fits the probability that a moment is in a video at all to the best answer's score, and measures that fit."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.answers import Match
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.spans import Span

Scores = Float[np.ndarray, " queries"]

# Stretches of footage resemble each other, so twice as much is less than twice the chances of a false match.
# `benchmarks/decoder.py` fits this power on validation.
FOOTAGE_POWER = 0.7
_BINS = 10
# A small split gets several wrong videos for each query.
_ENOUGH_PAIRS, _MOST_EACH = 300, 5
_TRIES = 20
_LEAST_SCORE = 1e-7


class Calibration(NamedTuple):
    """Platt scaling, for a video that is as likely to hold the moment as not."""

    slope: float
    intercept: float

    def __call__(self, scores: Scores, chances: float = 1) -> Scores:
        """Returns probabilities. A video with more `chances` for a high score than in the fit needs a higher one."""
        return special.expit(self.slope * _log_odds(scores) + self.intercept - np.log(chances))


class Presence(NamedTuple):
    """Turns a predictor's scores into the probability that the moment is there at all."""

    calibration: Calibration
    scores_are_cosines: bool
    # Footage beyond this length brings more chances of a high score without the moment.
    longest_seconds: float

    def of(self, answers: Sequence[Sequence[Sequence[Any]]], chances: float = 1) -> Scores:
        return self.calibration(best_scores(answers, self.scores_are_cosines), max(1, chances))

    def among(self, videos: Sequence[EncodedVideo], matches: Sequence[Match]) -> Scores:
        chances = (sum(video.duration for video in videos) / self.longest_seconds) ** FOOTAGE_POWER
        return self.of([[match[1:]] for match in matches], chances)


def best_scores(answers: Sequence[Sequence[Sequence[Any]]], are_cosines: bool) -> Scores:
    """Returns each query's best score, between 0 and 1. A cosine may be negative, and counts as the log odds."""
    scores = np.array([moments[0][-1] if moments else 0.0 for moments in answers])
    return special.expit(scores) if are_cosines else scores


def calibrate(present: Scores, absent: Scores) -> Calibration:
    """Fits Platt scaling. His softened targets keep a few well-separated examples from giving certainty."""
    from scipy import optimize

    evidence, _, weights = _balanced(_log_odds(present), _log_odds(absent))
    targets = np.repeat([1 - 1 / (len(present) + 2), 1 / (len(absent) + 2)], [len(present), len(absent)])
    centre, spread = evidence.mean(), evidence.std() or 1.0

    def loss(line: Float[np.ndarray, "2"]) -> float:
        logits = line[0] * (evidence - centre) / spread + line[1]
        return weights @ (np.logaddexp(0, logits) - targets * logits)

    slope, intercept = optimize.minimize(loss, [1.0, 0.0], bounds=[(0, None), (None, None)]).x
    return Calibration(float(slope / spread), float(intercept - slope * centre / spread))


def presence_metrics(present: Scores, absent: Scores) -> dict[str, float]:
    """Returns the AUROC of these probabilities and their calibration error over ten equal bins, in percent."""
    probabilities, truths, weights = _balanced(present, absent)
    gaps = np.bincount(np.minimum(probabilities * _BINS, _BINS - 1).astype(int), weights * (probabilities - truths))
    # How many absent ones each present one outranks. A tie counts half.
    below = [np.searchsorted(np.sort(absent), present, side) for side in ("left", "right")]
    area = np.mean(below) / len(absent)
    return {"presence AUROC": 100 * float(area), "presence ECE": 100 * float(np.abs(gaps).sum())}


def mismatched(examples: Sequence[Example]) -> list[Example]:
    """Returns the queries, put to other videos of the split that are not labelled with their sentence.

    Where there is no such video, a query gets its own with the moment cut out.
    """
    videos = list({example.video.name: example.video for example in examples}.values())
    labelled: dict[tuple[str, str], list[Span]] = collections.defaultdict(list)
    for example in examples:
        labelled[example.video.name, example.gist] += example.spans
    random = np.random.default_rng(0)
    each = min(math.ceil(_ENOUGH_PAIRS / len(examples)), _MOST_EACH)
    found = []
    for example in examples:
        drawn = (videos[index] for index in random.choice(len(videos), min(_TRIES, len(videos)), replace=False))
        wrong = [video for video in drawn if (video.name, example.gist) not in labelled][:each]
        wrong = wrong or _without(example, labelled[example.video.name, example.gist])
        found += [Example(video, example.sentence, ()) for video in wrong]
    return found


def _without(example: Example, spans: Sequence[Span]) -> list[Video]:
    """Returns the example's video with the spans cut out, or no video if nothing would be left."""
    video = example.video
    edges = np.linspace(0, video.duration, video.rows + 1)
    kept = np.all([(edges[1:] <= start) | (edges[:-1] >= end) for start, end in spans], axis=0)
    if not kept.any():
        return []
    # Videos are told apart by name, not by what they read.
    name = f"{video.name} without {example.gist}"
    return [Video(name, video.duration * float(kept.mean()), int(kept.sum()), lambda: video.read()[kept], video.offset)]


def _balanced(present: Scores, absent: Scores) -> tuple[Scores, Scores, Scores]:
    """Returns the values, their truths, and weights that give each of the two kinds half."""
    sizes = [len(present), len(absent)]
    return np.concatenate([present, absent]), np.repeat([1.0, 0.0], sizes), np.repeat(0.5 / np.array(sizes), sizes)


def _log_odds(scores: Scores) -> Scores:
    return special.logit(np.clip(scores, _LEAST_SCORE, 1 - _LEAST_SCORE))
