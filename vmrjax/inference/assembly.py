"""From a saved model to its `Predictor`, for the splits of a dataset or for any video."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from vmrjax._support.errors import MachineError, UnreadableQueryError, UserError, first_few
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax.config.loading import build_model, for_search
from vmrjax.data.dataset import Dataset
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.records import Origin
from vmrjax.data.text.sentences import sentence_vocabulary, vocabulary_for_queries
from vmrjax.data.text.vocabulary import Vocabulary, tokenise
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.inference.predictor import FittedPrior, Predictor
from vmrjax.inference.presence import Calibration, Presence
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.inference.routed import Routed
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.windowed import Shortlist, Windowed
from vmrjax.inference.with_prototypes import WithPrototypes
from vmrjax.models.base.model import Model
from vmrjax.models.base.prior import Prior, Vector
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.models.inputs.windows import Windows, seen_in
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.tokens import LONGEST_WORD

_SEARCH_BATCH, _SEARCH_ANSWERS = 8, 20
# An imported model's videos are unknown. The benchmarks' last half a minute to a few minutes.
_ASSUMED_SECONDS, _ASSUMED_LONGEST = 60.0, 900.0
# A video may be this much longer than any of the model's own, and still be taken whole.
_MARGIN = 1.25

_log = logging.getLogger(__name__)


def for_dataset(saved: SavedModel, dataset: Dataset) -> Predictor:
    """Returns the model as it was fitted, on all devices. Its vocabulary must already hold the dataset's words."""
    settings, vocabulary = saved.run.settings, saved.vocabulary
    model, count = build_model(settings, vocabulary), settings.evaluation.answers_needed
    if isinstance(model, ZeroShot):
        assert vocabulary is not None
        return Similarity(_vectors_in(lambda _: vocabulary), count, dataset.origin, model.given(saved.params))
    if isinstance(model, Prior):
        return FittedPrior(model, saved.params, count)
    assert vocabulary is not None
    compiled = CompiledNetwork(model, make_mesh(), count, settings.train.deterministic, bool(saved.prototypes))
    shapes = shapes_for(model, dataset, vocabulary, saved.run.window_seconds)
    network = Network(compiled, saved.params, lambda _: vocabulary, shapes, settings.evaluation.batch_size)
    if not (saved.run.window_seconds or saved.prototypes):
        return network
    windows, whole_seconds = Windows(saved.run.window_seconds or math.inf), 0 if saved.run.window_seconds else math.inf
    return _merging(saved)(network, windows, model.backbone.merge_threshold, count, whole_seconds)


def for_any_video(saved: SavedModel, encoders: Encoders) -> Predictor:
    """Returns the predictor that answers for the run, on one device, for any sentence and videos of any length."""
    run, model = saved.run, build_model(for_search(saved.run.settings), saved.vocabulary)
    shares_text = _has_shared_text(saved)
    vector_of = _vectors_in(_QueryWords(saved, encoders)) if shares_text else encoders.sentence_vector
    similarity = Similarity(
        vector_of,
        origin=run.origin,
        model=zero_shot_of(run),
        encoders=encoders if run.origin and not shares_text else None,
    )
    as_untaught = dataclasses.replace(similarity, has_own_presence=True) if similarity.encoders else None
    if isinstance(model, Prior) and model.is_taught and not run.presence:
        return (as_untaught or similarity).with_params(saved.params)
    if isinstance(model, ZeroShot):
        return with_validation(run, similarity.with_params(saved.params), None)
    if isinstance(model, Prior):
        inner: Predictor = FittedPrior(model, saved.params, _SEARCH_ANSWERS)
    else:
        inner = network_for_search(model, saved, encoders)
    return with_validation(run, for_libraries(saved, inner, similarity, encoders), similarity, as_untaught)


def zero_shot_of(run: RunRecord) -> ZeroShot:
    """Returns the search that the run is, or that chooses places for it."""
    model = build_model(for_search(run.settings))
    return model if isinstance(model, ZeroShot) else ZeroShot(**run.zero_shot)


def network_for_search(model: Model, saved: SavedModel, encoders: Encoders) -> Network:
    mesh = make_mesh(jax.local_devices()[:1])
    compiled = CompiledNetwork(model, mesh, _SEARCH_ANSWERS, as_candidates=bool(saved.prototypes))
    shapes = PadShapes(model.backbone.input_rows, 0, LONGEST_WORD)
    return Network(compiled, replicate(saved.params, mesh), _QueryWords(saved, encoders), shapes, _SEARCH_BATCH)


def for_libraries(saved: SavedModel, fitted: Predictor, similarity: Similarity, encoders: Encoders) -> Predictor:
    """Lets a fitted model search videos of any length and number."""
    run = saved.run
    model, threshold, knows_absence = build_model(run.settings), 1.0, bool(run.window_seconds)
    if isinstance(model, Model):
        threshold = model.backbone.merge_threshold
        knows_absence |= any(method.teaches_absence for method in model.methods.values())
    whole_seconds = _MARGIN * (run.longest_seconds or _ASSUMED_LONGEST) if model.uses_video else math.inf
    return _merging(saved)(
        fitted,
        Windows(run.window_seconds or run.typical_seconds or _ASSUMED_SECONDS),
        threshold,
        _SEARCH_ANSWERS,
        whole_seconds=0.0 if run.window_seconds else whole_seconds,
        shortlist=Shortlist(similarity, knows_absence, lambda origin: encoders.of(origin).logit_scale),
    )


def similarity_for(saved: SavedModel, dataset: Dataset) -> Similarity | None:
    """Returns zero-shot search on that dataset, or None without sentence vectors in its features' space."""
    settings, vocabulary, origin = saved.run.settings, saved.vocabulary, dataset.origin
    if not (_has_shared_text(saved) or (origin and vocabulary and vocabulary.encoder == origin.fingerprint)):
        if not origin:
            return None
        try:
            encoder = Encoders(settings.data.encoder).of(origin)
        except MachineError:
            raise
        except UserError as error:
            _log.info("There is no zero-shot score. %s", error)
            return None
        if encoder.fingerprint != origin.fingerprint:
            return None
        vocabulary = sentence_vocabulary(encoder, dataset.sentences())
    assert vocabulary is not None
    vector_of = _vectors_in(lambda _: vocabulary)
    return Similarity(vector_of, settings.evaluation.answers_needed, origin, ZeroShot(**saved.run.zero_shot))


def with_validation(
    run: RunRecord, fitted: Predictor, similarity: Similarity | None, as_untaught: Similarity | None = None
) -> Predictor:
    """Adds what validation settled: the probability of presence, and the jobs that go to `similarity`.

    `as_untaught` is the same search with the encoder's own presence, for sentences of which the labels tell nothing.
    """

    def calibrated(predictor: Predictor, line: Sequence[float] | None) -> Predictor:
        if not line:
            return predictor
        are_cosines, longest = isinstance(predictor, Similarity), run.longest_seconds or math.inf
        presence = Presence(Calibration(*line), are_cosines, longest)
        return dataclasses.replace(predictor, calibrated=presence)

    fallback = run.fallback
    if not (run.keeps_zero_shot or (fallback and (fallback.centre or similarity))):
        return calibrated(fitted, run.presence)
    if similarity is None:
        raise UserError("This run leaves queries to zero-shot search, so it needs features that `vmrjax extract` made.")
    if run.keeps_zero_shot or fallback is None:
        return calibrated(similarity, run.presence)

    def is_like_the_labels(sentence: str) -> bool:
        return not fallback.centre or likeness(similarity, sentence, fallback.centre) >= fallback.least_likeness

    line = fallback.presence
    untrained, for_the_unlike = (
        calibrated(similarity, line and (line[0], line[1] + more)) for more in (0, fallback.unlike_log_odds)
    )
    if as_untaught and line and fallback.keeps_own_presence:
        for_the_unlike = as_untaught
    trained = calibrated(fitted, run.presence)
    return Routed(trained, untrained, is_like_the_labels, not fallback.chooses_videos, for_the_unlike)


def likeness(similarity: Similarity, sentence: str, centre: Sequence[float]) -> float:
    return float(similarity.vector_of(sentence, similarity.origin) @ np.asarray(centre))


def _merging(saved: SavedModel) -> Callable[..., Windowed]:
    if not saved.prototypes:
        return Windowed
    decoding = saved.run.settings.evaluation.decoding
    return functools.partial(WithPrototypes, prototypes=saved.prototypes, decoding=decoding)


def _has_shared_text(saved: SavedModel) -> bool:
    own = saved.vocabulary
    return bool(own and own.is_precomputed and own.tokens is None and saved.run.settings.data.shared_space == "yes")


def _vectors_in(vocabulary_for: Callable[[Sequence[str]], Vocabulary]) -> Callable[[str, Origin | None], Vector]:
    return lambda sentence, _: unit_rows(vocabulary_for([sentence]).encode([sentence], 1, 1).vectors[0])[0]


def shapes_for(model: Model, dataset: Dataset, vocabulary: Vocabulary, window_seconds: float | None) -> PadShapes:
    """Returns sizes that hold every split. It raises if the videos of one cannot share a batch."""
    splits = [split.examples for split in dataset.splits.values()]
    if window_seconds:
        splits = [tuple(seen_in(one, Windows(window_seconds).first(one.video)) for one in split) for split in splits]
    for examples in splits:
        model.backbone.check_videos([example.video for example in examples])
    return PadShapes.of(itertools.chain(*splits), vocabulary)


class _QueryWords:
    """Gives a vocabulary for a user's own sentences, and says what the model cannot read in them."""

    def __init__(self, saved: SavedModel, encoders: Encoders) -> None:
        assert saved.vocabulary is not None
        self._saved, self._own, self._encoders = saved, saved.vocabulary, encoders

    def __call__(self, sentences: Sequence[str]) -> Vocabulary:
        own, sentences = self._own, list(dict.fromkeys(sentences))
        if own.encoder:
            return vocabulary_for_queries(own, self._encoders, sentences)
        words = [word for sentence in sentences for word in tokenise(sentence, own.tokenizer)]
        if own.is_from_a_file:
            own = own.only(words).with_words_of(self._more_words, words)
        words = [word for word in words if any(map(str.isalnum, word))]
        unknown = [word for word in words if not own.knows(word)]
        if len(unknown) == len(words):
            raise UnreadableQueryError(
                f"The model knows no word of the query: {first_few(unknown)}. Use words like those of its labels."
            )
        if 2 * len(unknown) >= len(words):
            _log.warning("The model does not know most of the query, and reads it without: %s", first_few(unknown))
        if any(len(tokenise(sentence, own.tokenizer)) > own.max_words for sentence in sentences):
            _log.warning("The query is cut to its first %d words", own.max_words)
        return own

    @functools.cached_property
    def _more_words(self) -> Vocabulary:
        """A work directory knows the same words as its export would."""
        found = self._saved.more_words or self._own.more_words_or_none(self._saved.run.settings.data.words)
        return found or self._own.only(())
