"""Zero-shot search, corrected by a few labels. It is fitted in one go, by kernel ridge regression on the sentences."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float

from vmrjax._support.ranges import NotNegative, Positive
from vmrjax.models.base.configurable import EVERY_DATASET, Presets
from vmrjax.models.base.prior import Fitted, Vector
from vmrjax.models.inputs.examples import Example
from vmrjax.models.zero_shot import Curve, Searchable, ZeroShot
from vmrjax.ops.decoder import Course, Decoder
from vmrjax.ops.evidence import LEAST_SPREAD, TYPICAL_SECONDS
from vmrjax.ops.profiles import Profiles
from vmrjax.ops.resampling import to_float32, unit_rows
from vmrjax.ops.spans import Span
from vmrjax.ops.stretches import peaks

# The untaught prior on length counts as this many labels.
_LENGTH_LABELS = 3
# For a familiar query, the best answers are a little longer than the labels' median, and vary by this share as much.
_LONGER, _SPREAD_SHARE = 1.1, 0.5
# This share of the labels' mean sentence is taken off a familiar query. What all of them say sets no moment apart.
_CENTRING = 0.6
# Its curve, which the labels have corrected, counts this many times as much against the picture's variety.
_TRUST = 2.0
# The weight of a moment's trend and bend, as a share of `gain`.
_COURSE_SHARE = 0.7


@dataclasses.dataclass(frozen=True)
class FewShot(ZeroShot):
    """For a few labels: zero-shot search that learns how long moments last, how they look, and how they unfold.

    It moves moments within their videos, and ranks the videos as zero-shot search does.
    """

    seconds: Positive = TYPICAL_SECONDS  # The median length of a moment, before any label is seen.
    gain: NotNegative = 15.0  # The weight of what the labels show, against the sentence's own cosine.
    bandwidth: Positive = 0.1  # A label counts e times less for each so much by which its sentence's cosine is lower.
    ridge: Positive = 5.0  # This many labels of one sentence have half of the full effect.
    wrong_weight: NotNegative = 0.5  # The weight of a wrong answer, against a right one.
    fitted: Fitted = dataclasses.field(default_factory=dict, compare=False, repr=False)

    is_taught: ClassVar[bool] = True
    # Its scores keep the encoder's own presence, and no label is spent on validation.
    presets: ClassVar[Presets] = {EVERY_DATASET: {"train.calibrate": False}}

    def fit_on(self, right: Sequence[Example], wrong: Sequence[Example], vector_of: Callable[[str], Vector]) -> Fitted:
        """Regresses each moment's `Profile`, and the log of its length, on its sentence.

        A wrong one's mean is negated, and the rest of it counts as 0.
        """
        sentences, profiles, lengths = [], [], []
        for examples, weights in ((right, (1, 1, 1)), (wrong, (-self.wrong_weight, 0, 0))):
            for example in examples:
                changes = _changes(unit_rows(to_float32(example.video.read())))
                for span in example.spans:
                    sentences.append(vector_of(example.sentence))
                    profiles.append(np.ravel(np.diag(weights) @ _profile(changes, span, example.video.duration)))
                    lengths += [np.log((span[1] - span[0]) / self.seconds)] if examples is right else []
        count = len(lengths) + _LENGTH_LABELS
        longer = sum(lengths) / count
        residuals = np.array(lengths) - longer
        spread = np.sqrt((_SPREAD_SHARE**2 * residuals @ residuals + _LENGTH_LABELS * self.spread**2) / count)
        known = np.array(sentences, np.float32)
        kernel = self._kernel(known @ known.T) + self.ridge * np.eye(len(known))
        targets = np.column_stack([profiles, np.pad(residuals, (0, len(known) - len(lengths)))])
        solved = np.linalg.solve(kernel, targets).astype(np.float32)
        looks, courses = np.split(solved[:, :-1], [known.shape[1]], axis=1)
        of_all = {"longer": np.float32(longer), "spread": np.float32(spread)}
        return {"sentences": known, "looks": looks, "courses": courses, "lengths": solved[:, -1], **of_all}

    def given(self, fitted: Fitted) -> Self:
        return dataclasses.replace(self, fitted={name: np.asarray(array) for name, array in fitted.items()})

    def curve(self, video: Searchable, sentence: Vector, bias: Curve | float = 0.0) -> Curve:
        """Returns a curve with the cosine's own spread and peak, so that the ranking and the strengths still hold."""
        cosines = video.similarity(sentence)
        if not self.fitted or np.ptp(cosines) < LEAST_SPREAD:
            return cosines
        # A sentence sees about 1/√width of how frames differ. A video's own spread would depend on its other shots.
        look = self.gain / len(sentence) ** 0.5 * self._predicted("looks", sentence)
        query = sentence - _CENTRING * self._familiarity(sentence) * self.fitted["sentences"].mean(axis=0) + look
        taught = (video.directions @ query.astype(np.float32)).astype(np.float64)
        taught *= cosines.std() / max(taught.std(), LEAST_SPREAD)
        # Peaks compare in float32. There this one is the cosine's to the bit, so videos that tie keep their order.
        return taught + (np.float32(peaks(cosines - bias).max()) - peaks(taught - bias).max())

    def course(self, video: Searchable, sentence: Vector) -> Course | None:
        if not self.fitted:
            return None
        directions = self._predicted("courses", sentence).reshape(2, -1)
        # Where labels are few or disagree, these are short.
        weights = _COURSE_SHARE * self.gain * np.linalg.norm(directions, axis=1)
        return Course(video.directions @ unit_rows(directions).T, weights)

    def decoder(self, sentence: Vector) -> Decoder:
        untaught = super().decoder(sentence)
        if not self.fitted:
            return untaught
        familiarity, action = self._familiarity(sentence), untaught.action
        longer = float(self.fitted["longer"] + self._predicted("lengths", sentence))
        return untaught._replace(
            typical_seconds=self.seconds * math.exp(longer) * _LONGER**familiarity,
            spread=self.spread + familiarity * (float(self.fitted["spread"]) - self.spread),
            action=action._replace(scan=action.scan * _TRUST**familiarity),
        )

    def _familiarity(self, sentence: Vector) -> float:
        """Returns 0 for a sentence unlike every label's, and nearly 1 for one that many are like."""
        alike = float(self._kernel(self.fitted["sentences"] @ sentence).sum())
        return alike / (alike + self.ridge)

    def _predicted(self, name: str, sentence: Vector) -> Float[np.ndarray, "*width"]:
        return self._kernel(self.fitted["sentences"] @ sentence) @ self.fitted[name]

    def _kernel(self, cosines: Float[np.ndarray, "*pairs"]) -> Float[np.ndarray, "*pairs"]:
        return np.exp((cosines - 1) / self.bandwidth)


def _changes(directions: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
    """Returns the rows less their mean, at a mean squared length of 1."""
    changes = directions - directions.mean(axis=0)
    return changes / (np.sqrt(np.vecdot(changes, changes).mean()) + 1e-4)


def _profile(changes: Float[np.ndarray, "rows width"], span: Span, duration: float) -> Float[np.ndarray, "3 width"]:
    """Returns the profile of the rows nearest to the span, which are one at least."""
    first, stop = (round(edge * len(changes) / duration) for edge in span)
    rows = changes[min(first, len(changes) - 1) : max(stop, first + 1)]
    return np.concatenate(Profiles(rows).of(np.array([[0, len(rows)]])))
