"""The settings of a run as typed values, with their defaults and ranges. `docs/config.md` explains each.

A backbone's or a method's own settings are the fields of its class; see `vmrjax.models.base.configurable`.
"""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from vmrjax._support.errors import UserError, suggestion
from vmrjax._support.ranges import (
    NOT_NEGATIVE,
    BelowOne,
    Count,
    NotNegative,
    Positive,
    Range,
    check_range,
    each,
    type_parts,
)
from vmrjax.config.overrides import flatten, override
from vmrjax.metrics.conventions import PROTOCOLS, Conventions
from vmrjax.ops.expected_iou import Decoding

_SEED = Range(lambda value: 0 <= value < 2**32, "a whole number from 0 to 4294967295")
_FRAME_RATE = Range(lambda value: 0.01 <= value <= 10_000, "frames per second, such as 25")
_TIMECODE = Range(
    lambda value: bool(re.fullmatch(r"(\d\d?([:;]\d\d){3})?", str(value))), "a timecode, such as 01:00:00:00"
)
_ROW_SECONDS = Range(lambda value: 1e-4 <= value <= 3600, "the seconds that one row covers")
_INSIDE_0_AND_1 = Range(lambda value: 0 < value < 1, "a number between 0 and 1")
_METRIC = Range(lambda value: isinstance(value, str), "the name of a metric")
_TWO_LENGTHS = Range(
    lambda values: len(values) in (0, 2) and all(0 < value <= 36_000 for value in values),
    "two lengths of up to ten hours, in seconds, such as 10,15",
)
# Where the data lies is no part of a run. What it holds is compared through its fingerprints.
PLACES = (
    "data.annotations",
    "data.features",
    "data.videos",
    "data.encoder",
    "data.words",
    "data.text_features",
    "init_from",
)
# These suit a run to its machine, and change its figures by rounding at most.
FOR_THE_MACHINE = (
    "train.loader",
    "train.workers",
    "train.steps_per_call",
    "train.checkpoint_every",
    "evaluation.batch_size",
)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The settings that settle an ambiguous file of labels. An empty one leaves it to the file."""

    video_column: str = ""
    sentence_column: str = ""
    start_column: str = ""
    end_column: str = ""
    length_column: str = ""
    duration_column: str = ""
    split_column: str = ""
    time_unit: Literal["", "seconds", "milliseconds", "minutes", "hours", "frames"] = ""
    label_frame_rate: Annotated[float | None, _FRAME_RATE] = None
    clock: Literal["", "m:s", "h:m"] = ""
    decimal: Literal["", "point", "comma"] = ""
    encoding: str = ""
    sheet: str = ""
    spans_column: str = ""
    qid_column: str = ""
    # In nested JSON, the path to the queries, such as `database.*.annotations.*`.
    records: str = ""
    # The timecode of every video's first frame. If it is empty, each video's own is read from its file.
    start_timecode: Annotated[str, _TIMECODE] = ""
    # The videos, or the features whose records lead to them.
    videos: str = ""
    features: str = ""


@dataclasses.dataclass(frozen=True)
class DataSettings(ReadOptions):
    dataset: str = ""
    annotations: str = ""
    # Whether each of several streams is scaled to length 1 before they are joined.
    unit_streams: bool = True
    encoder: str = "siglip"
    frames_per_second: float = 1.0
    # Whether every frame of `videos` is encoded, or only key frames. Features say so themselves.
    exact: bool = False
    seconds_per_row: Annotated[float | None, _ROW_SECONDS] = None
    missing: Literal["error", "skip"] = "error"
    words: str = "glove.6B"
    # Vectors of the sentences, made beforehand. They take the place of `words`.
    text_features: str = ""
    tokenizer: Literal["whitespace", "nltk", "spaces"] = "whitespace"
    max_words: Count = 128
    shared_space: Literal["auto", "yes", "no"] = "auto"
    validation_share: Annotated[float, _INSIDE_0_AND_1] = 0.1
    hold_out: Literal["by_content", "by_hash", "by_rank"] = "by_rank"
    swap_val_and_test: bool = False
    one_annotator: bool = False
    insert_seconds: Annotated[tuple[float, ...], _TWO_LENGTHS] = ()
    insert_at: Literal["start", "end"] = "start"
    insert_below_share: Positive | None = None
    # 0 is no windows. None sizes them from the labels, if the model's grid needs them.
    window_seconds: NotNegative | None = 0.0
    blind_window_share: BelowOne = 0.5
    windows_per_query: Count = 6


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    backbone: str = ""
    methods: tuple[str, ...] = ()
    width: Count = 512
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "auto"

    @property
    def name(self) -> str:
        """The MODEL of `DATASET:MODEL`."""
        return "+".join([self.backbone, *self.methods])


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    epochs: Count = 25
    steps: Count | None = None
    batch_size: Count = 32
    accumulate: Count = 1
    learning_rate: Positive = 1e-4
    schedule: Literal["constant", "linear"] = "constant"
    # After every so many epochs the rate drops to a tenth. 0 is never.
    drop_every: Annotated[int, NOT_NEGATIVE] = 0
    weight_decay: NotNegative = 0.0
    decayed: Literal["matrices", "all"] = "matrices"
    clip_norm: NotNegative = 0.0
    estimator_speed: Positive = 10.0
    # The highest rate that this may give. 0 is no limit.
    estimator_limit: NotNegative = 0.0
    deterministic: bool = False
    loader: Literal["auto", "resident", "stream"] = "auto"
    workers: Annotated[int | None, NOT_NEGATIVE] = None
    steps_per_call: Count | None = None
    log_every: Count = 10
    # None is once a minute.
    checkpoint_every: Count | None = None
    validations_per_epoch: Count = 1
    patience: Annotated[int, NOT_NEGATIVE] = 0
    fall_back: bool = False
    calibrate: bool = False
    select_on: Literal["val", "test"] = "val"
    select_by: Annotated[tuple[str, ...], each(_METRIC)] = ("R@1,IoU=0.5", "R@1,IoU=0.7")


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Conventions):
    decoding: Decoding = "likeliest"
    batch_size: Count = 64


_SECTIONS = {"data": DataSettings, "model": ModelSettings, "train": TrainSettings, "evaluation": EvaluationSettings}


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: Annotated[int, _SEED] = 0
    init_from: str = ""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    # The backbone's and the methods' own settings, such as `model.kernel` and `dcm.heads`. The registry checks them.
    of_parts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, config: ConfigDict) -> "Settings":
        """Checks a user's config, and returns its values."""
        if lacking := [name for name in _SECTIONS if name not in config]:
            raise UserError(f"The config has no '{lacking[0]}'. Start from vmrjax.load_config('DATASET:MODEL').")
        return cls.from_flat(flatten(config.to_dict()))

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> "Settings":
        """Checks values that are given by their dotted names. Those that are not given keep their defaults."""
        known, of_parts = cls().flat(), {}
        given: dict[str, dict[str, Any]] = {section: {} for section in ("", *_SECTIONS)}
        for name, value in flat.items():
            section, _, field = name.rpartition(".")
            value = tuple(value) if isinstance(value, list) else value
            if name in known:
                check_range(_SECTIONS.get(section, cls), field, name, value)
                given[section][field] = value
            elif section in _SECTIONS and section != "model":
                raise UserError(f"Unknown setting '{name}'. {suggestion(name, known)}")
            else:
                of_parts[name] = value
        return cls(**given[""], **{name: kind(**given[name]) for name, kind in _SECTIONS.items()}, of_parts=of_parts)

    def flat(self) -> dict[str, Any]:
        sections = {name: vars(getattr(self, name)) for name in _SECTIONS}
        return flatten({"seed": self.seed, "init_from": self.init_from, **sections}) | dict(self.of_parts)

    def as_config(self) -> ConfigDict:
        config = ConfigDict()
        for name, value in self.flat().items():
            *sections, field = name.split(".")
            place = config
            for section in sections:
                if section not in place:
                    place[section] = ConfigDict()
                place = place[section]
            if value is None:
                # An unset number must keep its type for an override.
                is_whole = bool(sections) and int in type_parts(_SECTIONS.get(sections[0], object), field)
                value = placeholder(int if is_whole else float)
            place[field] = value
        return config.lock()

    def as_stored(self) -> dict[str, Any]:
        """Returns the sections as JSON holds them."""
        return json.loads(json.dumps(self.as_config().to_dict()))

    def overridden(self, overrides: Mapping[str, Any]) -> "Settings":
        """Returns a copy with these changes, which may be values or the text of flags."""
        return Settings.of(override(self.as_config(), overrides))


def conventions_for(protocol: str, overrides: Mapping[str, Any]) -> Conventions:
    """Returns the conventions for labels whose format has that protocol, unless the overrides name another."""
    return Settings().overridden(PROTOCOLS[overrides.get("evaluation.protocol", protocol)] | dict(overrides)).evaluation
