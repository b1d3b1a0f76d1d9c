"""Baselines that never see the video and need no gradients: they answer from where the training moments lie."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from vmrjax.data.examples import Example
from vmrjax.models.verbs import verbs_of
from vmrjax.moments.grid import Grid, clip_count, shared_grid
from vmrjax.moments.nms import suppress
from vmrjax.moments.spans import TIE, Moment, iou

Fitted = dict[str, Any]

# As many as a rank can ask for.
_KEPT = 100
# Continuous spans are rounded to this many parts of the video, for NMS on integers.
_RESOLUTION = 100_000


@dataclasses.dataclass(frozen=True)
class Prior:
    """What it fits is a ranked list of spans for any query, and perhaps one more for each frequent verb."""

    def fit(self, examples: Sequence[Example]) -> Fitted:
        raise NotImplementedError

    def best_iou(self, example: Example) -> float:
        """How near the best possible answer comes to the truth."""
        return 1.0

    def seconds_spanned(self, duration: float, parts: int) -> float:
        """What the fitted spans are shares of."""
        return duration

    def predict(self, fitted: Fitted, examples: Sequence[Example], count: int) -> list[list[Moment]]:
        verbs = {verb: row for row, verb in enumerate(json.loads(np.asarray(fitted["verbs"]).tobytes()), 1)}
        shares = np.asarray(fitted["edges"]) / int(fitted["parts"])
        ranked = [
            [(start, end, score) for (start, end), score in zip(spans, scores, strict=True) if score >= 0][:count]
            for spans, scores in zip(shares.tolist(), np.asarray(fitted["scores"]).tolist(), strict=True)
        ]
        answers = []
        for example in examples:
            row = next((verbs[verb] for verb in verbs_of(example.sentence) if verb in verbs), 0) if verbs else 0
            duration = self.seconds_spanned(example.video.duration, int(fitted["parts"]))
            answers.append([Moment(start * duration, end * duration, score) for start, end, score in ranked[row]])
        return answers


@dataclasses.dataclass(frozen=True)
class PredictAll(Prior):
    """The whole video."""

    def best_iou(self, example: Example) -> float:
        return float(shared_grid(1).overlaps(example.video.duration, example.spans)[0])

    def fit(self, examples: Sequence[Example]) -> Fitted:
        return _fitted([_ranked(np.array([[0, 1]]), np.ones(1), nms=0)], parts=1)


@dataclasses.dataclass(frozen=True)
class FrequencyPrior(Prior):
    """DCM's Freq-Prior. A cell's score is the share of training moments that it overlaps by more than `min_iou`."""

    clips: int
    # If not 0, a clip lasts this long instead, however much noise is put in front of the video.
    clip_seconds: float
    sparse: bool
    min_iou: float
    nms: float

    def best_iou(self, example: Example) -> float:
        return float(self._grid(example).overlaps(example.video.duration, example.spans).max())

    def seconds_spanned(self, duration: float, parts: int) -> float:
        return parts * self.clip_seconds or duration

    def _grid(self, example: Example) -> Grid:
        return shared_grid(clip_count(example.video.duration, self.clips, self.clip_seconds), self.sparse)

    def fit(self, examples: Sequence[Example]) -> Fitted:
        grid, moments = self._grid(examples[0]), _normalised(examples)
        shares = np.array([np.mean(iou(cell, moments) > self.min_iou + TIE) for cell in grid.spans(1.0)])
        return _fitted([_ranked(grid.edges, shares, self.nms)], grid.clips)


@dataclasses.dataclass(frozen=True)
class KdePrior(Prior):
    """Otani et al. (BMVC 2020): draws from a Gaussian kernel density over (start, length), ranked by that density."""

    seed: int
    draws: int
    per_verb: bool
    verbs: int
    nms: float

    def fit(self, examples: Sequence[Example]) -> Fitted:
        by_verb = collections.defaultdict(list)
        for example in examples if self.per_verb else ():
            for verb in verbs_of(example.sentence)[:1]:
                by_verb[verb].append(example)
        frequent = sorted(by_verb, key=lambda verb: (-len(by_verb[verb]), verb))[: self.verbs]
        random = np.random.default_rng(self.seed)
        groups = [examples, *(by_verb[verb] for verb in frequent)]
        return _fitted([self._draw(_normalised(group), random) for group in groups], _RESOLUTION, frequent)

    def _draw(
        self, moments: Float[np.ndarray, "moments 2"], random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.stats import gaussian_kde

        points = np.stack([moments[:, 0], moments[:, 1] - moments[:, 0]])
        # Fewer than three moments, or moments on a line, have no density in the plane without a little jitter.
        points = np.tile(points, 3 if len(moments) < 3 else 1)
        density = gaussian_kde(points + random.normal(0, 1 / _RESOLUTION, points.shape))
        edges = np.empty((0, 2), int)
        while len(edges) < self.draws:
            start, length = density.resample(self.draws, random)
            drawn = np.round(np.clip(np.stack([start, start + length], axis=1), 0, 1) * _RESOLUTION).astype(int)
            edges = np.concatenate([edges, drawn[drawn[:, 0] < drawn[:, 1]]])[: self.draws]
        heights = density(np.stack([edges[:, 0], edges[:, 1] - edges[:, 0]]) / _RESOLUTION)
        return _ranked(edges, heights / max(heights.max(), 1e-300), self.nms)


def _normalised(examples: Sequence[Example]) -> Float[np.ndarray, "moments 2"]:
    return np.concatenate([np.array(example.spans) / example.video.duration for example in examples])


def _ranked(
    edges: Int[np.ndarray, "spans 2"], scores: Float[np.ndarray, " spans"], nms: float
) -> tuple[Int[np.ndarray, "kept 2"], Float[np.ndarray, " kept"]]:
    kept, kept_scores = suppress(scores[None], edges, nms, _KEPT)
    return kept[0], np.maximum(kept_scores[0], -1)


def _fitted(lists: Sequence[tuple[np.ndarray, np.ndarray]], parts: int, verbs: Sequence[str] = ()) -> Fitted:
    """Arrays only, in the types that a checkpoint gives back."""
    return {
        "edges": np.stack([edges for edges, _ in lists]).astype(np.int32),
        "scores": np.stack([scores for _, scores in lists]).astype(np.float32),
        "parts": np.array(parts, np.int32),
        "verbs": np.frombuffer(json.dumps(verbs).encode(), np.uint8),
    }
