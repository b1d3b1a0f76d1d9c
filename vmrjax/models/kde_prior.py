"""The prior of Otani et al. (BMVC 2020)."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import scipy
from jaxtyping import Float

from vmrjax._support.ranges import Count, Proportion
from vmrjax.models.base.configurable import FROM_THE_RUN
from vmrjax.models.base.prior import Fitted, Prior, as_fitted, normalised_spans, ranked
from vmrjax.models.base.verbs import verbs_of
from vmrjax.models.inputs.examples import Example

# Continuous spans are rounded to this many parts of the video, for NMS on integers.
_RESOLUTION = 100_000
_FEWEST_POINTS = 3


@dataclasses.dataclass(frozen=True)
class KdePrior(Prior):
    """Blind: draws from a density of the training moments, or from one for each verb. Needs no features or words.

    The density is a Gaussian kernel estimate over start and length, and also ranks the draws.
    """

    seed: Annotated[int, FROM_THE_RUN] = 0
    draws: Count = 100  # How many spans are drawn.
    per_verb: bool = False  # Whether the query's first verb, by an English dictionary, chooses the density.
    verbs: Count = 50  # How many of the commonest verbs get one.
    nms: Proportion = 0.45  # The IoU threshold of non-maximum suppression.

    def fit(self, examples: Sequence[Example]) -> Fitted:
        by_verb = collections.defaultdict(list)
        for example in examples:
            if self.per_verb and (verbs := verbs_of(example.sentence)):
                by_verb[verbs[0]].append(example)
        frequent = sorted(by_verb, key=lambda verb: (-len(by_verb[verb]), verb))[: self.verbs]
        random = np.random.default_rng(self.seed)
        groups = [examples, *(by_verb[verb] for verb in frequent)]
        return as_fitted([self._draw(normalised_spans(group), random) for group in groups], _RESOLUTION, frequent)

    def _draw(
        self, moments: Float[np.ndarray, "moments 2"], random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        points = np.stack([moments[:, 0], moments[:, 1] - moments[:, 0]])
        # Fewer than three moments, or moments on a line, have no density in the plane without a little jitter.
        if len(moments) < _FEWEST_POINTS:
            points = np.tile(points, _FEWEST_POINTS)
        density = scipy.stats.gaussian_kde(points + random.normal(0, 1 / _RESOLUTION, points.shape))
        edges = np.empty((0, 2), int)
        while len(edges) < self.draws:
            start, length = density.resample(self.draws, random)
            drawn = np.round(np.clip(np.stack([start, start + length], axis=1), 0, 1) * _RESOLUTION).astype(int)
            edges = np.concatenate([edges, drawn[drawn[:, 0] < drawn[:, 1]]])[: self.draws]
        heights = density(np.stack([edges[:, 0], edges[:, 1] - edges[:, 0]]) / _RESOLUTION)
        return ranked(edges, heights / max(heights.max(), 1e-300), self.nms)
