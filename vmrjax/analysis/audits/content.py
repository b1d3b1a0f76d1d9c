"""Probes a network's content vectors: do they tell where a proposal lies, and still what happens in it?

DCM and DFM aim at no to the first and yes to the second. Every figure is on videos that the probe was not fitted on.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vmrjax.inference.predictor import Content, Predictor
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.spans import iou

_MOST_QUERIES, _PROPOSALS_EACH = 1000, 16
_FOLDS = 5
# Random features, so that a location that no linear map reads is found too.
_RANDOM_FEATURES = 256
# The ridge's penalties to choose among, for each row. They are few, so choosing flatters the figure little.
_PENALTIES = (1e-3, 1e-1, 10)


class ContentProbe(NamedTuple):
    """In percent."""

    # The share of the variance of a proposal's middle and length that its vector explains. Clips have one length.
    middle: float
    length: float | None
    # How often the true proposal's vector fits its own sentence better than another. Chance is 50.
    action: float | None


def probe_content(predictor: Predictor, examples: Sequence[Example]) -> ContentProbe | None:
    """Returns None for a predictor that has no proposals, and for too few videos."""
    random = np.random.default_rng(0)
    chosen = [examples[row] for row in np.sort(random.permutation(len(examples))[:_MOST_QUERIES])]
    names, videos = np.unique([example.video.name for example in chosen], return_inverse=True)
    if len(names) < _FOLDS:
        return None
    sampled, true, are_clips = [], [], True
    for example in chosen:
        if (found := predictor.content(example)) is None:
            return None
        seen, (vectors, places) = found
        are_clips &= bool(np.ptp(np.diff(places)) < 1e-6)
        rows = random.integers(len(vectors), size=_PROPOSALS_EACH)
        sampled.append(Content(vectors[rows], places[rows]))
        true.append(vectors[iou(places * seen.video.duration, np.array(seen.spans[0])).argmax()])
    vectors, places = map(np.concatenate, zip(*sampled, strict=True))
    folds = videos % _FOLDS
    middle, length = variance_explained(
        vectors, np.c_[places.mean(axis=1), np.diff(places)], folds.repeat(_PROPOSALS_EACH)
    )
    action = sentence_matching(np.array(true), [example.sentence for example in chosen], folds)
    return ContentProbe(float(middle), None if are_clips else float(length), action)


def variance_explained(
    vectors: Float[np.ndarray, "rows width"], targets: Float[np.ndarray, "rows count"], folds: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, " count"]:
    """Returns R² in percent, and 0 where the probe does no better than the mean."""
    errors = np.min([((guess - targets) ** 2).mean(axis=0) for guess in _cross_fitted(vectors, targets, folds)], axis=0)
    return 100 * np.maximum(1 - errors / np.maximum(targets.var(axis=0), 1e-12), 0)


def sentence_matching(
    vectors: Float[np.ndarray, "rows width"], sentences: Sequence[str], folds: Int[np.ndarray, " rows"]
) -> float | None:
    """Returns how often the words that a vector predicts are nearer its own sentence's than another's, in percent."""
    said = [set(re.findall(r"\w+", sentence.lower())) for sentence in sentences]
    words = sorted(set().union(*said))
    bags = np.array([[word in own for word in words] for own in said], float)
    # Pairs are of one fold, since another fold's sentences are what this one's probe was fitted on.
    is_pair = (folds[:, None] == folds) & np.array([[own != other for other in said] for own in said])
    if not is_pair.any():
        return None

    def matched(guess: Float[np.ndarray, "rows words"]) -> float:
        # Two vectors are matched to their two sentences, so that a word that is always predicted cancels.
        fits = guess @ bags.T
        margins = np.diag(fits)[:, None] + np.diag(fits) - fits - fits.T
        return float(50 + 50 * np.sign(margins.round(9))[is_pair].mean())

    return max(map(matched, _cross_fitted(vectors, bags, folds)))


def _cross_fitted(
    vectors: Float[np.ndarray, "rows width"], targets: Float[np.ndarray, "rows count"], folds: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "penalties rows count"]:
    """Returns each fold's targets as a ridge regression on the other folds predicts them."""
    vectors = (vectors - vectors.mean(axis=0, dtype=np.float64)) / (vectors.std(axis=0, dtype=np.float64) + 1e-9)
    random, width = np.random.default_rng(0), vectors.shape[1]
    hidden = vectors @ random.normal(0, width**-0.5, (width, _RANDOM_FEATURES)) + random.normal(size=_RANDOM_FEATURES)
    inputs, guesses = np.c_[vectors, np.maximum(hidden, 0)], np.empty((len(_PENALTIES), *targets.shape))
    for fold in np.unique(folds):
        own, others = folds == fold, folds != fold
        centre, usual = inputs[others].mean(axis=0), targets[others].mean(axis=0)
        known = inputs[others] - centre
        covariance, cross = known.T @ known / len(known), known.T @ (targets[others] - usual) / len(known)
        for guess, penalty in zip(guesses, _PENALTIES, strict=True):
            weights = np.linalg.solve(covariance + penalty * np.eye(len(covariance)), cross)
            guess[own] = usual + (inputs[own] - centre) @ weights
    return guesses
