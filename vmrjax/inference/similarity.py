"""Zero-shot search as a `Predictor`: `ZeroShot`, with a source of sentence vectors."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import PICTURES, EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.records import Origin
from vmrjax.inference.answers import Match
from vmrjax.inference.predictor import Answers, Predictor, Timeline, Wanted
from vmrjax.inference.presence import Calibration, Presence
from vmrjax.inference.strength import judged
from vmrjax.models.base.prior import Fitted
from vmrjax.models.inputs.examples import Example
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.spans import Moment

if TYPE_CHECKING:
    from vmrjax.data.video_extra import Encoder

# From an encoder's own logit of a match to the log odds that a clip of `CLIP_SECONDS` holds the moment, by whether
# that logit has a bias, as SigLIP's has and CLIP's has not. `benchmarks/decoder.py` fits both on validation.
_CALIBRATIONS = {True: Calibration(0.47, 4.5), False: Calibration(0.29, -7.2)}
CLIP_SECONDS = 15.0


@dataclasses.dataclass(frozen=True, eq=False)
class Similarity(Predictor):
    # Gives a sentence's vector, of length 1, in the space of features of that origin.
    vector_of: Callable[[str, Origin | None], Float[np.ndarray, " width"]]
    # How many moments `predict` gives.
    count: int = 5
    # That of the examples' features. An `EncodedVideo` knows its own.
    origin: Origin | None = None
    model: ZeroShot = dataclasses.field(default_factory=ZeroShot)
    # Those that `vector_of` asks, if it does. With them, it takes off the rows' bias, and its answers have a strength.
    encoders: Encoders | None = None
    # Whether it gives the encoder's presence, which no labels have calibrated.
    has_own_presence: bool = False

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        """A benchmark's further answers are further guesses at one moment, so a shot may give several."""
        answers, plain = [], dataclasses.replace(self, encoders=None)
        for video, queries in itertools.groupby(examples, lambda example: example.video):
            encoded = [EncodedVideo(video.name, video.duration, video.read(), self.origin)]
            found = (plain.find(encoded, one.sentence, Wanted(self.count, in_pieces=True)) for one in queries)
            answers += [[Moment(*match[1:]) for match in matches] for matches in found]
        return answers

    def find(self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted) -> list[Match]:
        origin = videos[0].origin
        vector = self.vector_of(sentence, origin)
        if len(vector) != (width := videos[0].features.shape[1]):
            raise UserError(
                f"{videos[0].name}: the features have width {width}, and the encoder's {len(vector)}. "
                "Without a model, only the encoder's own features can be searched."
            )
        bank = self.encoders and self.encoders.bank(origin)
        biases = [video.streams[PICTURES].bias(bank) for video in videos] if bank else None
        places = self.model.find(videos, vector, wanted.count, biases, wanted.per_video, wanted.in_pieces)
        matches = [
            Match(videos[at], videos[at].seconds_at(first), videos[at].seconds_at(stop), score)
            for at, first, stop, score, _ in places
        ]
        if not self.encoders:
            return self.with_strengths(matches)
        return judged(matches, np.array([place.height for place in places]), sentence, self.encoders.of(origin))

    def timeline(self, video: EncodedVideo, sentence: str) -> Timeline:
        return self.model.curve(video, self.vector_of(sentence, video.origin))

    def presence_in(
        self, videos: Sequence[EncodedVideo], sentence: str, matches: Sequence[Match]
    ) -> Float[np.ndarray, " matches"] | None:
        if not (self.encoders and self.has_own_presence):
            return super().presence_in(videos, sentence, matches)
        calibration = untrained_calibration(self.encoders.of(videos[0].origin))
        return Presence(calibration, True, CLIP_SECONDS).among(videos, matches)

    def with_params(self, params: Fitted) -> "Similarity":
        return dataclasses.replace(self, model=self.model.given(params))


def untrained_calibration(encoder: "Encoder") -> Calibration:
    """Returns the line from that encoder's cosine to the log odds that a clip holds the moment."""
    slope, intercept = _CALIBRATIONS[encoder.logit_bias is not None]
    return Calibration(slope * encoder.logit_scale, slope * (encoder.logit_bias or 0) + intercept)
