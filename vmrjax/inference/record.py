"""What is known about a run, and the weights that it left."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError
from vmrjax.config.settings import Settings
from vmrjax.data.features.records import Origin
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.data.training_videos import TrainingVideos
from vmrjax.inference.prototypes import Prototypes
from vmrjax.inference.streams import FeatureSet


class Fallback(NamedTuple):
    """The jobs that validation left to zero-shot search."""

    # Its slope and intercept for the presence, as in `RunRecord.presence`.
    presence: Sequence[float] | None = None
    # It answers a sentence whose cosine with the mean of the training sentences, `centre`, is under `least_likeness`.
    centre: Sequence[float] = ()
    least_likeness: float = -1.0
    chooses_videos: bool = True
    # What validation found, in sentences.
    notes: Sequence[str] = ()
    # What being unlike the labels adds to a sentence's log odds of presence. Only absent labels can tell.
    unlike_log_odds: float = 0.0
    # Whether a search gives such a sentence the encoder's own presence, since the labels tell nothing of it.
    keeps_own_presence: bool = False


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """For a model that was imported, all that is optional here is unknown."""

    settings: Settings
    # A hash of each annotation file, the features, the words and the weights that it started from.
    fingerprints: Mapping[str, str]

    # `config.json` and `export.json` hold the rest under `run`.
    feature_width: int
    tfds_name: str | None = None
    # The split that the checkpoint is chosen on, if there is a choice.
    chosen_on: str | None = None
    window_seconds: float | None = None
    steps: int | None = None
    origin: Origin | None = None
    typical_seconds: float | None = None
    longest_seconds: float | None = None
    seconds_per_row: float | None = None
    precision: str | None = None
    convolution: str | None = None
    # Whether validation preferred zero-shot search.
    keeps_zero_shot: bool = False
    # Whether validation preferred the network's answers with `SavedModel.prototypes`.
    uses_prototypes: bool = False
    # The slope and the intercept that turn the best answer's score into the probability that the moment is there.
    presence: Sequence[float] | None = None
    # Whether each job is validated.
    is_validated_by_job: bool = True
    # The fields of the `ZeroShot` that the run is compared with, and that shortlists for it.
    zero_shot: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    fallback: Fallback | None = None
    # The streams of features in the order in which they were joined, if there were several.
    streams: Sequence[FeatureSet] = ()
    # The defaults that it began with, which may no longer be the preset's. With them, its command resumes it.
    kept_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_stored(
        cls, flat: Mapping[str, Any], fingerprints: Mapping[str, str], run: Mapping[str, Any]
    ) -> "RunRecord":
        facts = {name: value for name, value in run.items() if name in _FACTS}
        facts["origin"] = Origin(**run["origin"]) if run["origin"] else None
        facts["fallback"] = Fallback(**run["fallback"]) if run["fallback"] else None
        facts["streams"] = tuple(FeatureSet(*one) for one in run["streams"])
        return cls(Settings.from_flat(flat), fingerprints, **facts)

    def stored_facts(self) -> dict[str, Any]:
        nested = {"origin": self.origin, "fallback": self.fallback}
        return {name: getattr(self, name) for name in _FACTS} | {
            name: value and value._asdict() for name, value in nested.items()
        }

    def check_features(self, place: object, width: int, origin: Origin | None) -> str | None:
        """Refuses features that the model cannot read. Returns a warning if it cannot tell, or the rate differs."""
        own = self.origin
        if own and origin and own.fingerprint != origin.fingerprint:
            raise UserError(
                f"{place}: these features are by {origin}, but the model was trained on those of {own}. "
                "Extract them with that encoder."
            )
        if width != self.feature_width:
            raise UserError(
                f"{place}: the features have width {width}, but the model was trained on {self.feature_width}. "
                "Use features from the same encoder."
            )
        if not (own and origin):
            unknown = "these features" if own else "the model's features" if origin else "these features or the model's"
            return f"{place}: no encoder is recorded for {unknown}. If the two differ, the answers mean nothing"
        if own.rate != origin.rate:
            return f"{place}: these features have {origin.rate:g} frames a second, and the model's had {own.rate:g}"
        if own.is_exact != origin.is_exact:
            way = "with" if own.is_exact else "without"
            return f"{place}: the model's features were extracted {way} --exact, and these not, so it may do worse"
        return None


_FACTS = [field.name for field in dataclasses.fields(RunRecord) if field.name not in ("settings", "fingerprints")]


class SavedModel(NamedTuple):
    """What a work directory or an export holds of its model. `vmrjax.inference.assembly` makes a `Predictor` of it."""

    run: RunRecord
    params: dict[str, Any]
    # None for a prior.
    vocabulary: Vocabulary | None
    step: int = 0
    # The hashes of the ids of the run's own training videos.
    training_videos: frozenset[str] = frozenset()
    # Those by their content too, and those of the runs that this one started from.
    seen: TrainingVideos = TrainingVideos()
    # An export's stand-in for the file of word vectors.
    more_words: Vocabulary | None = None
    prototypes: Prototypes | None = None

    def was_trained_within(self, videos: Iterable[str]) -> bool:
        """Whether these include all of its own training videos."""
        own = TrainingVideos(dict.fromkeys(self.training_videos, ""))
        return 0 < len(self.training_videos) <= len(own.among(videos, {}))
