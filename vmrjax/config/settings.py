"""The settings of a run as typed values, with their defaults and ranges. Their comments make the docs' reference.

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
    "data.wrong_answers",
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

    # A table's column of videos: its name, its number, or `none`. The other columns are named alike.
    video_column: str = ""
    sentence_column: str = ""  # The column of sentences.
    start_column: str = ""  # The column of starts.
    end_column: str = ""  # The column of ends.
    length_column: str = ""  # The column of the moments' lengths.
    duration_column: str = ""  # The column of the videos' durations.
    split_column: str = ""  # The column that holds `train`, `val` or `test`.
    time_unit: Literal["", "seconds", "milliseconds", "minutes", "hours", "frames"] = ""  # The unit of plain numbers.
    label_frame_rate: Annotated[float | None, _FRAME_RATE] = None  # The rate that frames and timecodes count in.
    clock: Literal["", "m:s", "h:m"] = ""  # What a time with one colon means.
    decimal: Literal["", "point", "comma"] = ""  # The decimal mark.
    encoding: str = ""  # The encoding of the text, such as `cp1252`.
    sheet: str = ""  # The workbook's sheet of labels.
    spans_column: str = ""  # One column with both times.
    qid_column: str = ""  # The column of the queries' ids.
    # In nested JSON, the path to the queries, such as `database.*.annotations.*`.
    records: str = ""
    # The timecode of every video's first frame. If it is empty, each video's own is read from its file.
    start_timecode: Annotated[str, _TIMECODE] = ""
    videos: str = ""  # A folder of video files, which are encoded first.
    features: str = ""  # The videos' features. Several sets are joined, with commas between their paths.


@dataclasses.dataclass(frozen=True)
class DataSettings(ReadOptions):
    dataset: str = ""  # The DATASET of `DATASET:MODEL`.
    annotations: str = ""  # The folder of labels. For `custom`, also one file.
    wrong_answers: str = ""  # For `few_shot`, a table of spans that are not their sentence's moment.
    unit_streams: bool = True  # Whether each of several sets of features is scaled to length 1 before joining.
    encoder: str = "siglip"  # The encoder of `videos`.
    frames_per_second: float = 1.0  # The rate at which `videos` are encoded.
    exact: bool = False  # Whether every frame of `videos` is encoded, or only key frames.
    mend: bool = True  # Whether features of `videos` that an earlier version cached are brought up to date.
    # The seconds of one time step, for labels that give no durations.
    seconds_per_row: Annotated[float | None, _ROW_SECONDS] = None
    missing: Literal["error", "skip"] = "error"  # What becomes of videos without features.
    words: str = "glove.6B"  # A file of word vectors, `glove.6B`, `glove.840B`, `learned`, `siglip` or `auto`.
    text_features: str = ""  # Precomputed vectors of the sentences, in place of `words`.
    tokenizer: Literal["whitespace", "nltk", "spaces"] = "whitespace"  # Splits as 2D-TAN, VSLNet or Lighthouse.
    max_words: Count = 128  # Longer sentences are cut.
    # Whether sentence vectors and features lie in one space. `auto` goes by their recorded encoder.
    shared_space: Literal["auto", "yes", "no"] = "auto"
    # The share of training videos held out for each of `val` and `test` that a dataset lacks.
    validation_share: Annotated[float, _INSIDE_0_AND_1] = 0.1
    # How held-out videos are chosen. `by_rank` takes the exact share. The others keep a video's split as labels
    # are added, and `by_content` keeps copies of a video together.
    hold_out: Literal["by_content", "by_hash", "by_rank"] = "by_rank"
    swap_val_and_test: bool = False  # Tests on ActivityNet's val_1, as VSLNet's authors did.
    one_annotator: bool = False  # Trains on one of a query's spans, drawn once, as on DiDeMo.
    # The seconds of noise in `test_ood1` and `test_ood2`.
    insert_seconds: Annotated[tuple[float, ...], _TWO_LENGTHS] = ()
    insert_at: Literal["start", "end"] = "start"  # Where that noise goes.
    insert_below_share: Positive | None = None  # Those splits keep only moments under this share of their video.
    # The length of the windows that videos are cut into. 0 is no windows, and unset sizes them from the labels.
    window_seconds: NotNegative | None = 0.0
    blind_window_share: BelowOne = 0.5  # The share of training windows that lie anywhere, not on the moment.
    windows_per_query: Count = 6  # The windows that an epoch draws for each query.


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    backbone: str = ""  # The backbone of `DATASET:MODEL`.
    methods: tuple[str, ...] = ()  # Its methods.
    width: Count = 512  # The width of the hidden layers.
    # `auto` is `bfloat16` on a TPU or on an NVIDIA GPU from Ampere on, and otherwise `float32`.
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "auto"

    @property
    def name(self) -> str:
        """The MODEL of `DATASET:MODEL`."""
        return "+".join([self.backbone, *self.methods])


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    epochs: Count = 25  # An epoch is ⌈queries / batch size⌉ steps.
    steps: Count | None = None  # When set, it replaces `epochs`.
    batch_size: Count = 32  # The queries of a step, over all devices.
    accumulate: Count = 1  # Takes a batch in this many microbatches.
    learning_rate: Positive = 1e-4  # Adam's rate.
    schedule: Literal["constant", "linear"] = "constant"  # `linear` falls to zero.
    warmup: BelowOne = 0.0  # The share of the steps over which the rate rises from zero.
    drop_every: Annotated[int, NOT_NEGATIVE] = 0  # After every so many epochs the rate drops to a tenth. 0 is never.
    weight_decay: NotNegative = 0.0  # As in AdamW.
    decayed: Literal["matrices", "all"] = "matrices"  # Whether biases and norms decay too.
    clip_norm: NotNegative = 0.0  # The largest norm of the gradient. 0 is no limit.
    estimator_speed: Positive = 10.0  # The rate of CLUB's estimator, as a multiple of the model's.
    estimator_limit: NotNegative = 0.0  # The estimator's highest rate. 0 is no limit.
    deterministic: bool = False  # On a GPU, asks for kernels that repeat bit for bit.
    # `auto` keeps the data on the device if it takes at most 40% of its memory, or 512 MB on a CPU, and otherwise
    # streams it.
    loader: Literal["auto", "resident", "stream"] = "auto"
    # The processes that stream. Unset, it is one for every two cores beside an accelerator. At 0, threads do it.
    workers: Annotated[int | None, NOT_NEGATIVE] = None
    # Steps in one call, for data on the device. Unset, it is 8, or 1 for map models.
    steps_per_call: Count | None = None
    log_every: Count = 10  # In steps.
    checkpoint_every: Count | None = None  # In steps. Unset, it is once a minute.
    validations_per_epoch: Count = 1  # The last step is always validated.
    patience: Annotated[int, NOT_NEGATIVE] = 0  # Stops after this many validations without gain. 0 is never.
    fall_back: bool = False  # Answers by zero-shot search if the model does not beat it on validation.
    # Also fits prototypes of the sentences that recur, which weigh the network's spans if validation prefers that.
    prototypes: bool = False
    calibrate: bool = False  # Fits the probability that the moment is there at all.
    # The split that chooses the checkpoint. DCM's and VSLNet's authors chose on `test`.
    select_on: Literal["val", "test"] = "val"
    # The checkpoint with the highest sum of these metrics is kept.
    select_by: Annotated[tuple[str, ...], each(_METRIC)] = ("R@1,IoU=0.5", "R@1,IoU=0.7")
    # Each validation adds this much more to that sum than the one before, since the best on a small `val` is largely
    # chance. It does not apply with `patience`.
    later_bonus: NotNegative = 0.0


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Conventions):
    decoding: Decoding = "likeliest"  # The first answer: the likeliest span, or that of highest expected IoU.
    batch_size: Count = 64  # The videos or queries that are scored at once.


SECTIONS = {"data": DataSettings, "model": ModelSettings, "train": TrainSettings, "evaluation": EvaluationSettings}


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: Annotated[int, _SEED] = 0  # For the first weights, the order of the data, the methods' draws and dropout.
    init_from: str = ""  # Another run, whose best weights this one starts from.
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    # The backbone's and the methods' own settings, such as `model.kernel` and `dcm.heads`. The registry checks them.
    of_parts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, config: ConfigDict) -> "Settings":
        """Checks a user's config, and returns its values."""
        if lacking := [name for name in SECTIONS if name not in config]:
            raise UserError(f"The config has no '{lacking[0]}'. Start from vmrjax.load_config('DATASET:MODEL').")
        return cls.from_flat(flatten(config.to_dict()))

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> "Settings":
        """Checks values that are given by their dotted names. Those that are not given keep their defaults."""
        known, of_parts = cls().flat(), {}
        given: dict[str, dict[str, Any]] = {section: {} for section in ("", *SECTIONS)}
        for name, value in flat.items():
            section, _, field = name.rpartition(".")
            value = tuple(value) if isinstance(value, list) else value
            if name in known:
                check_range(SECTIONS.get(section, cls), field, name, value)
                given[section][field] = value
            elif section in SECTIONS and section != "model":
                raise UserError(f"Unknown setting '{name}'. {suggestion(name, known)}")
            else:
                of_parts[name] = value
        return cls(**given[""], **{name: kind(**given[name]) for name, kind in SECTIONS.items()}, of_parts=of_parts)

    def flat(self) -> dict[str, Any]:
        sections = {name: vars(getattr(self, name)) for name in SECTIONS}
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
                is_whole = bool(sections) and int in type_parts(SECTIONS.get(sections[0], object), field)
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
