"""What validation settles after training: which jobs the model keeps, and what its scores say of presence."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np

from vmrjax.data.dataset import Dataset
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.inference.assembly import for_dataset, for_libraries, likeness, similarity_for
from vmrjax.inference.predictor import Answers, Predictor
from vmrjax.inference.presence import best_scores, calibrate, mismatched
from vmrjax.inference.record import Fallback, RunRecord, SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.resampling import unit_rows
from vmrjax.training.evaluation.results import measure

_LIBRARY_VIDEOS, _LIBRARY_QUERIES = 50, 100
# This share of the labels' own sentences may count as unlike them.
_OUTLIERS = 0.01
# A smaller ratio of odds between a few queries may be chance.
_CLEAR_RATIO = 2
# The centre is stored to four decimals, and an encoder rounds differently on another machine.
_DECIMALS, _ROUNDING = 4, 1e-3

_log = logging.getLogger(__name__)


def with_prototypes_if_better(saved: SavedModel, dataset: Dataset, plain: Predictor) -> tuple[SavedModel, Predictor]:
    """Returns the model and its predictor, with the prototypes only if they improve on `plain`."""
    run, prototypes = saved.run, saved.prototypes
    examples = dataset.splits[run.chosen_on or "val"].examples if prototypes else ()
    if prototypes and any(prototypes.class_of(one.sentence) is not None for one in examples):
        weighed = for_dataset(saved, dataset)
        before, after = (_merit(run, examples, one.predict(examples, "Validating")) for one in (plain, weighed))
        _log.info(
            "Prototypes of the %s sentences that recur take %s on %s from %.1f to %.1f, so they are %s",
            *(f"{len(prototypes.sentences):,}", " + ".join(run.settings.train.select_by), run.chosen_on),
            *(before, after, "used" if after > before else "not used"),
        )
        if after > before:
            return saved._replace(run=dataclasses.replace(run, uses_prototypes=True)), weighed
    return saved._replace(prototypes=None), plain


def validated(saved: SavedModel, dataset: Dataset, fitted: Predictor) -> RunRecord:
    """Returns the run with who answers which job, and with the calibration of each."""
    run = saved.run
    similarity = similarity_for(saved, dataset) if run.chosen_on else None
    train, name = run.settings.train, run.chosen_on or "val"
    if not (similarity or train.calibrate):
        return run
    examples, absent = dataset.splits[name].examples, dataset.splits[name].absent
    wrong = [*absent, *mismatched(examples)] if train.calibrate else []
    if train.calibrate and not wrong:
        _log.warning("No video of %s lacks a moment, so there is no probability of presence", name)

    def presence_of(predictor: Predictor, answers: Answers) -> tuple[float, ...] | None:
        if not wrong:
            return None
        are_cosines = isinstance(predictor, Similarity)
        return tuple(calibrate(best_scores(answers, are_cosines), best_scores(predictor.predict(wrong), are_cosines)))

    answers = fitted.predict(examples)
    if similarity is None:
        return dataclasses.replace(run, presence=presence_of(fitted, answers))
    untrained = similarity.predict(examples)
    fallback = Fallback(presence_of(similarity, untrained))
    # On a tie, what was not fitted to a few labels is the safer choice.
    if train.fall_back and _merit(run, examples, answers) <= _merit(run, examples, untrained):
        return dataclasses.replace(run, keeps_zero_shot=True, presence=fallback.presence, fallback=fallback)
    run = dataclasses.replace(run, presence=presence_of(fitted, answers))
    if not run.is_validated_by_job:
        return run
    if train.fall_back:
        fallback = _with_unlike_sentences(fallback, similarity, dataset.splits["train"].examples, examples)
        if absent and wrong:
            fallback = _with_odds_of_the_unlike(fallback, similarity, examples, wrong)
    # Only `extract` makes libraries, and its features have an origin.
    if dataset.origin:
        searching = for_libraries(saved, fitted, similarity, Encoders(run.settings.data.encoder))
        fallback = _with_library(fallback, searching, similarity, dataset, examples)
    return dataclasses.replace(run, fallback=fallback)


def _merit(run: RunRecord, examples: Sequence[Example], answers: Answers) -> float:
    """Returns the sum of the metrics that the checkpoint was chosen by."""
    found = measure(examples, answers, run.settings.evaluation)
    return round(sum(found[name] for name in run.settings.train.select_by), _DECIMALS)


def _with_unlike_sentences(
    fallback: Fallback, similarity: Similarity, train: Sequence[Example], examples: Sequence[Example]
) -> Fallback:
    """Leaves to zero-shot search what is less like the labels than nearly all of their own sentences."""
    vectors = np.array([similarity.vector_of(one.sentence, similarity.origin) for one in train], np.float64)
    centre = unit_rows(vectors.mean(axis=0, keepdims=True))[0].round(_DECIMALS).tolist()
    alike = np.array([likeness(similarity, one.sentence, centre) for one in examples])
    least = min(np.quantile(alike, _OUTLIERS), np.quantile(vectors @ centre, _OUTLIERS))
    note = "Sentences unlike the labels are answered by zero-shot search."
    limit = float(least) - _ROUNDING
    return fallback._replace(centre=centre, least_likeness=limit, notes=[note], keeps_own_presence=True)


def _with_odds_of_the_unlike(
    fallback: Fallback, similarity: Similarity, present: Sequence[Example], absent: Sequence[Example]
) -> Fallback:
    """Weighs, by Bayes' rule, how much more often an absent query is unlike the labels than a present one is."""
    unlike = [
        sum(likeness(similarity, one.sentence, fallback.centre) < fallback.least_likeness for one in queries)
        for queries in (present, absent)
    ]
    # Each kind gets one more such query for each as many as there are present ones, so that none means no change.
    ratio = (unlike[0] + 1) / (unlike[1] * len(present) / len(absent) + 1)
    if ratio >= 1 / _CLEAR_RATIO:
        return fallback
    note = f"The absent labels make such a sentence {1 / ratio:.0f} times less likely to be there, in odds."
    return fallback._replace(unlike_log_odds=math.log(ratio), keeps_own_presence=False, notes=[*fallback.notes, note])


def _with_library(
    fallback: Fallback, trained: Predictor, untrained: Predictor, dataset: Dataset, examples: Sequence[Example]
) -> Fallback:
    """Lets the model choose the videos of a library only if it does so clearly better, by a sign test."""
    labelled = (*examples, *dataset.splits["train"].examples)
    chosen = list({one.video.name: one.video for one in labelled}.values())[:_LIBRARY_VIDEOS]
    library = [EncodedVideo(video.name, video.duration, video.read(), dataset.origin) for video in chosen]
    asked = [one for one in examples if one.video in chosen][:_LIBRARY_QUERIES]
    right = {(one.video.name, one.gist) for one in labelled}
    own, other = (
        np.array([(predictor.search(library, one.sentence, 1)[0].video.name, one.gist) in right for one in asked])
        for predictor in (trained, untrained)
    )
    is_better = own.sum() - other.sum() > 2 * math.sqrt((own != other).sum())
    note = (
        f"In a library of {len(library)} videos, the model chose the right one for {own.sum()} of {len(asked)} "
        f"validation queries, and zero-shot search for {other.sum()}. "
        + ("So the model chooses the videos." if is_better else "So zero-shot search keeps choosing the videos.")
    )
    return fallback._replace(chooses_videos=not is_better, notes=[*fallback.notes, note])
