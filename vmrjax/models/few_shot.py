"""Zero-shot search, corrected by a few labels. It is fitted in one go, by kernel ridge regression on the sentences."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from vmrjax._support.ranges import NotNegative, Positive
from vmrjax.models.base.configurable import EVERY_DATASET, Presets
from vmrjax.models.base.prior import Fitted, Vector
from vmrjax.models.inputs.examples import Example
from vmrjax.models.zero_shot import Curve, Place, Searchable, ZeroShot
from vmrjax.ops.evidence import LEAST_SPREAD, TYPICAL_SECONDS
from vmrjax.ops.resampling import seconds_inside, to_float32, unit_rows
from vmrjax.ops.spans import Span
from vmrjax.ops.stretches import peaks

# The untaught prior on length counts as this many labels.
_LENGTH_LABELS = 3


@dataclasses.dataclass(frozen=True)
class FewShot(ZeroShot):
    """For a few labels: zero-shot search that learns how long moments last, and what sets them apart in their videos.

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
        """Regresses each moment's look, and the log of its length, on its sentence. A wrong one's look is negated."""
        sentences, looks, lengths = [], [], []
        for examples, weight in ((right, 1), (wrong, -self.wrong_weight)):
            for example in examples:
                changes = _changes(unit_rows(to_float32(example.video.read())))
                for span in example.spans:
                    sentences.append(vector_of(example.sentence))
                    looks.append(weight * _shares(span, example.video.duration, len(changes)) @ changes)
                    lengths += [np.log((span[1] - span[0]) / self.seconds)] if weight > 0 else []
        longer = sum(lengths) / (len(lengths) + _LENGTH_LABELS)
        residuals = np.pad(np.array(lengths) - longer, (0, len(looks) - len(lengths)))
        known = np.array(sentences, np.float32)
        kernel = self._kernel(known @ known.T) + self.ridge * np.eye(len(known))
        solved = np.linalg.solve(kernel, np.column_stack([looks, residuals])).astype(np.float32)
        return {"sentences": known, "looks": solved[:, :-1], "lengths": solved[:, -1], "longer": np.float32(longer)}

    def given(self, fitted: Fitted) -> Self:
        return dataclasses.replace(self, fitted={name: np.asarray(array) for name, array in fitted.items()})

    def curve(self, video: Searchable, sentence: Vector, bias: Curve | float = 0.0) -> Curve:
        """Returns a curve with the cosine's own spread and peak, so that the ranking and the strengths still hold."""
        cosines = video.similarity(sentence)
        if not self.fitted or np.ptp(cosines) < LEAST_SPREAD:
            return cosines
        seen = _changes(video.directions) @ self._predicted("looks", sentence)
        taught = cosines / cosines.std() + self.gain * seen.astype(np.float64)
        taught *= cosines.std() / max(taught.std(), LEAST_SPREAD)
        # Peaks compare in float32. There this one is the cosine's to the bit, so videos that tie keep their order.
        return taught + (np.float32(peaks(cosines - bias).max()) - peaks(taught - bias).max())

    def find(self, videos: Sequence[Searchable], sentence: Vector, *more: Any, **named: Any) -> list[Place]:
        longer = self.fitted["longer"] + self._predicted("lengths", sentence) if self.fitted else 0
        own = dataclasses.replace(self, seconds=self.seconds * float(np.exp(longer)))
        return ZeroShot.find(own, videos, sentence, *more, **named)

    def _predicted(self, name: str, sentence: Vector) -> Float[np.ndarray, "*width"]:
        return self._kernel(self.fitted["sentences"] @ sentence) @ self.fitted[name]

    def _kernel(self, cosines: Float[np.ndarray, "*pairs"]) -> Float[np.ndarray, "*pairs"]:
        return np.exp((cosines - 1) / self.bandwidth)


def _changes(directions: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
    """Returns the rows less their mean, at a mean squared length of 1."""
    changes = directions - directions.mean(axis=0)
    return changes / (np.sqrt(np.vecdot(changes, changes).mean()) + 1e-4)


def _shares(span: Span, duration: float, rows: int) -> Float[np.ndarray, " rows"]:
    """Returns the share of the span that lies in each row."""
    return seconds_inside(span, duration, rows) / (span[1] - span[0])
