"""All that a run needs before its first step: checked settings, the data, the words, the job and the predictor."""

import dataclasses
import logging
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from vmrjax._support.errors import UserError, check_known
from vmrjax._support.sharding import make_mesh
from vmrjax.config.loading import build_model, model_values, preset, with_defaults, with_settled_parts
from vmrjax.config.settings import PLACES, DataSettings, Settings
from vmrjax.data.dataset import Dataset
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.stores import ADVICE
from vmrjax.data.prepare import prepare_dataset, with_wrong_answers
from vmrjax.data.splitting import in_distribution
from vmrjax.data.text.sentences import precomputed_vocabulary, sentence_vocabulary, with_settled_words
from vmrjax.data.text.vocabulary import ENCODED, Vocabulary, build_vocabulary, vocabulary_fingerprint
from vmrjax.inference.assembly import for_dataset, shapes_for
from vmrjax.inference.predictor import Predictor
from vmrjax.inference.prototypes import Prototypes
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.inference.streams import measured_streams
from vmrjax.metrics.protocols import metric_names
from vmrjax.models.base.backbone import Backbone
from vmrjax.models.base.model import Model
from vmrjax.models.base.prior import Prior
from vmrjax.models.inputs.examples import Example
from vmrjax.models.inputs.windows import Windows
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.precision import choose_arithmetic
from vmrjax.storage.migrations.runs import dataset_as_begun, record_as_begun, window_as_begun
from vmrjax.training import hosts
from vmrjax.training.job import Job
from vmrjax.training.mesh import check_batch_size
from vmrjax.training.oracle_recall import choose_window

_log = logging.getLogger(__name__)


class Setup(NamedTuple):
    dataset: Dataset
    model: Model | Prior
    # These two have no weights yet. The predictor chooses the checkpoint, and does so without any prototypes.
    unfitted: SavedModel
    predictor: Predictor
    # None for a prior, which is fitted in one go.
    job: Job | None


def lacks_features(settings: Settings) -> bool:
    data = settings.data
    return build_model(settings).uses_video and not (data.features or data.videos) and data.dataset != "toy"


def check_has_features(settings: Settings) -> None:
    if lacks_features(settings):
        raise UserError(f"{settings.model.backbone} needs video features. {ADVICE} Or set --config.data.videos.")


def check_one_kind_of_text(settings: Settings) -> None:
    """The preset's own words give way to text features. Any others were asked for."""
    data = settings.data
    if data.text_features and data.words not in ("", preset(f"{data.dataset}:{settings.model.name}").data.words):
        raise UserError(
            f"--config.data.text_features takes the place of --config.data.words={data.words}. Give only one of them."
        )


def settled(settings: Settings) -> Settings:
    """Returns the settings with each `auto` decided."""
    return with_settled_parts(dataclasses.replace(settings, data=with_settled_words(settings.data)))


def checked_settings(settings: Settings, earlier: RunRecord | None = None) -> Settings:
    """Refuses what cannot be trained, before any data is read. Returns the settings `settled`."""
    check_has_features(settings)
    check_one_kind_of_text(settings)
    model, fresh = build_model(settings), settled(settings).flat()
    settings = settled(with_defaults(settings, earlier.kept_defaults if earlier else {}))
    if kept := [f"{name}={value}" for name, value in settings.flat().items() if value != fresh.get(name)]:
        _log.info("The run goes on as it began, with %s", ", ".join(kept))
    if settings.train.calibrate and not model.uses_video:
        raise UserError(f"--config.train.calibrate: {settings.model.backbone} never sees the video.")
    scores_spans = isinstance(model, Model) and type(model.backbone).span_logits is not Backbone.span_logits
    if settings.train.prototypes and not (scores_spans and model.uses_video):
        raise UserError(
            f"--config.train.prototypes: {settings.model.backbone} is no network that scores every span of a video. "
            "Use robust, tcn, cmi, tan or vslnet."
        )
    if settings.data.wrong_answers and not (isinstance(model, Prior) and model.is_taught):
        raise UserError(f"--config.data.wrong_answers: only few_shot learns from them, and not {settings.model.name}.")
    hosts.check_same("settings", {name: value for name, value in settings.flat().items() if name not in PLACES})
    if isinstance(model, Prior):
        if settings.init_from:
            raise UserError(f"--config.init_from: {settings.model.backbone} has no weights to start from.")
        return settings
    check_batch_size(settings.train, make_mesh())
    for name in settings.train.select_by:
        check_known(
            name, metric_names(settings.evaluation), f"--config.train.select_by: '{name}' is not among the metrics"
        )
    return settings


def set_up(settings: Settings, earlier: RunRecord | None = None) -> Setup:
    """`earlier` is the run that this one resumes."""
    model, dataset = build_model(settings), dataset_as_begun(prepare_dataset(settings), earlier)
    dataset = with_wrong_answers(dataclasses.replace(dataset, fingerprints=dataset.run_fingerprints()), settings)
    absent = dataset.absent_in_training(is_whole=settings.train.select_on != "val")
    examples, fingerprints = training_examples(settings, dataset), dataset.fingerprints
    vocabulary, job, chosen_on = None, None, None
    if isinstance(model, ZeroShot):
        _check_shared_space(settings.data, dataset)
    if isinstance(model, Model | ZeroShot):
        as_tokens = isinstance(model, Model) and model.backbone.reads_tokens
        # A run that has begun goes on, whatever it was told of a shared space.
        data = dataclasses.replace(settings.data, shared_space="auto") if earlier else settings.data
        vocabulary = _vocabulary(data, examples, dataset, as_tokens)
        vocabulary.report(dataset.sentences())
        model = build_model(settings, vocabulary)
        fingerprints = fingerprints | {"words": vocabulary_fingerprint(vocabulary)}
    window = window_as_begun(choose_window(model, examples, settings), earlier)
    if isinstance(model, Model) and vocabulary:
        windows = Windows(window, settings.data.blind_window_share) if window else None
        pad_shapes = shapes_for(model, dataset, vocabulary, window)
        job = Job(settings, model, examples, vocabulary, pad_shapes, windows, absent)
        chosen_on = "val" if settings.train.select_on == "val" else in_distribution(dataset.splits)
    elif absent:
        _log.info("%s leaves the %s absent queries unused", settings.model.name, f"{len(absent):,}")
    rates = [example.video.duration / example.video.rows for example in examples if example.video.rows]
    arithmetic = choose_arithmetic(model_values(settings), jax.local_devices()[0])
    run = RunRecord(
        settings,
        fingerprints,
        dataset.feature_width,
        tfds_name=dataset.tfds_name,
        chosen_on=chosen_on,
        window_seconds=window,
        steps=job.steps if job else 0,
        origin=dataset.origin,
        typical_seconds=statistics.median(example.video.duration for example in examples),
        longest_seconds=max(example.video.duration for example in dataset.all_examples()),
        seconds_per_row=statistics.median(rates) if rates else None,
        precision=arithmetic["precision"],
        convolution=arithmetic["convolution"],
        zero_shot=dataclasses.asdict(ZeroShot()),
        streams=measured_streams(settings.data.features) if model.uses_video else (),
    )
    unfitted = SavedModel(record_as_begun(run, earlier), {}, vocabulary)
    prototypes = Prototypes.fit(examples) if settings.train.prototypes else None
    return Setup(dataset, model, unfitted._replace(prototypes=prototypes), for_dataset(unfitted, dataset), job)


def training_examples(settings: Settings, dataset: Dataset) -> Sequence[Example]:
    examples = dataset.splits["train"].examples if settings.train.select_on == "val" else dataset.whole_train()
    if not settings.data.one_annotator:
        return examples
    # Drawn once for the whole run, as DCM's authors did on DiDeMo.
    chosen = np.random.default_rng(settings.seed).integers([len(example.spans) for example in examples])
    return [
        dataclasses.replace(found, spans=(found.spans[index],)) for found, index in zip(examples, chosen, strict=True)
    ]


def _check_shared_space(data: DataSettings, dataset: Dataset) -> None:
    """Raises unless the sentences can be compared with the rows, which is all that `zero_shot` does."""
    needs = "zero_shot compares sentences with rows, so one encoder must have made both."
    if data.shared_space != "yes" or not (data.text_features or data.words == ENCODED):
        raise UserError(
            f"{needs} Give it --config.data.videos, or features that `vmrjax extract` made, or the sentences' vectors "
            "in --config.data.text_features, and leave --config.data.words and --config.data.shared_space out."
        )
    if data.text_features:
        return
    encoder, origin = Encoders(data.encoder).of(None), dataset.origin
    if encoder.width != dataset.feature_width or (origin and origin.fingerprint != encoder.fingerprint):
        raise UserError(f"{needs} These features are not by {encoder.name}. Name theirs in --config.data.encoder.")


def _vocabulary(data: DataSettings, train: Sequence[Example], dataset: Dataset, as_tokens: bool) -> Vocabulary:
    if data.text_features:
        return _text_features(data, dataset, as_tokens)
    if data.words != ENCODED:
        return build_vocabulary(data, [example.sentence for example in train], dataset.sentences())
    encoder = Encoders(data.encoder).of(None)
    _check_as_wide_as_the_rows(f"{encoder.name}'s sentences", encoder.width, data, dataset)
    if dataset.origin and dataset.origin.fingerprint != encoder.fingerprint:
        _log.warning(
            "The features are by %s, but --config.data.encoder reads the sentences with %s",
            dataset.origin,
            encoder.name,
        )
    return sentence_vocabulary(encoder, dataset.sentences())


def _text_features(data: DataSettings, dataset: Dataset, as_tokens: bool) -> Vocabulary:
    vocabulary = precomputed_vocabulary(data, dataset.sentences(), as_tokens)
    count, width = vocabulary.vectors.shape
    _log.info("Text features: %s sentences of width %d, in place of words", f"{count:,}", width)
    _check_as_wide_as_the_rows("the text features", width, data, dataset)
    if data.shared_space == "no" and dataset.feature_width == width and not as_tokens:
        _log.info("They are as wide as the rows. If one encoder made both, pass --config.data.shared_space=yes")
    return vocabulary


def _check_as_wide_as_the_rows(text: str, width: int, data: DataSettings, dataset: Dataset) -> None:
    if data.shared_space == "yes" and dataset.feature_width not in (0, width):
        raise UserError(
            f"--config.data.shared_space=yes: {text} have width {width} and the rows {dataset.feature_width}, so they "
            "share no space. Leave that setting out."
        )
