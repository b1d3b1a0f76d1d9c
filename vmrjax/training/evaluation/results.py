"""A model on a dataset, and its figures on the test splits."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from vmrjax._support.errors import first_few
from vmrjax.data.dataset import Dataset
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.data.splitting import in_distribution
from vmrjax.data.training_videos import TrainingVideos
from vmrjax.inference.assembly import similarity_for, with_validation
from vmrjax.inference.predictor import Answers, FittedPrior, Predictor, Saliency
from vmrjax.inference.presence import mismatched, presence_metrics
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.highlights import highlight_metrics
from vmrjax.metrics.protocols import compute_metrics, drops, query_metrics
from vmrjax.metrics.rejection import Replies, rejection_metrics
from vmrjax.metrics.uncertainty import estimate
from vmrjax.models.inputs.examples import Example
from vmrjax.storage.results import Results, headline_metrics
from vmrjax.storage.workdir import Workdir
from vmrjax.training.evaluation.blind_guess import best_blind_guess
from vmrjax.training.hosts import on_first

_log = logging.getLogger(__name__)


def measure(examples: Sequence[Example], answers: Answers, conventions: Conventions) -> dict[str, float]:
    truths, durations = [example.spans for example in examples], [example.video.duration for example in examples]
    return compute_metrics(answers, truths, durations, conventions)


def warn_of_seen(seen: TrainingVideos, dataset: Dataset, who: str) -> frozenset[str]:
    """Returns the test videos that are among those seen."""
    tested = {example.video.name for split in dataset.tests.values() for example in split.examples}
    if leaked := seen.among(tested, dataset.contents):
        _log.warning("%s was trained on %s of these test videos: %s", who, f"{len(leaked):,}", first_few(leaked, 3))
    return frozenset(leaked)


def _saliency(predictor: Predictor, examples: Sequence[Example], answers: Answers) -> list[Saliency]:
    """Returns none unless every example has grades to hold it to."""
    return predictor.saliency(examples, answers) if all(example.highlights for example in examples) else []


class Evaluation:
    """`fitted` is the predictor that training left, which validation may set aside for zero-shot search."""

    def __init__(self, saved: SavedModel, dataset: Dataset, fitted: Predictor) -> None:
        self.saved, self.dataset, self.fitted = saved, dataset, fitted
        self._is_taught = isinstance(fitted, Similarity) and fitted.model.is_taught
        self._leaked = warn_of_seen(saved.seen, dataset, "The model")

    def predictor(self) -> Predictor:
        """Returns the predictor that answers for the run."""
        run = self.saved.run
        return with_validation(run, self.fitted, self._similarity if run.keeps_zero_shot or run.fallback else None)

    def score(self, out: Workdir | None) -> Results:
        """Returns the figures of each test split. `metrics.json` is written last, since it marks a finished run."""
        run = self.saved.run
        predictor, conventions, results = self.predictor(), run.settings.evaluation, Results()
        more: dict[str, dict[str, Any]] = {}
        for name, split in self.dataset.tests.items():
            answers = predictor.predict(split.examples)
            results[name], more[name] = measure(split.examples, answers, conventions), {}
            presence = predictor.presence(split.examples, answers)
            if presence is not None and name not in INSERTED_SPLITS and (wrong := mismatched(split.examples)):
                absence = predictor.presence(wrong, predictor.predict(wrong))
                assert absence is not None
                more[name] |= presence_metrics(presence, absence)
            asked, chances = split.examples, presence
            if saliency := _saliency(predictor, asked, answers):
                more[name] |= highlight_metrics([example.as_query() for example in asked], saliency)
            if split.absent:
                others = predictor.predict(split.absent)
                absent, truths = Replies(others, predictor.presence(split.absent, others)), [one.spans for one in asked]
                more[name] |= rejection_metrics(Replies(answers, presence), truths, absent, conventions)
            if run.settings.data.dataset == "custom" or run.settings.train.fall_back:
                more[name] |= self._beside(run, split.examples, answers, results[name])
            if count := len(self._leaked & {example.video.name for example in split.examples}):
                more[name]["videos_trained_on"] = count
            if out:
                if split.absent:
                    asked, answers = (*asked, *split.absent), [*answers, *others]
                    chances = predictor.presence(asked, answers)
                listed = None if chances is None else chances.tolist()
                on_first(out.write_predictions, name, asked, answers, listed, saliency)
        usual = in_distribution(results)
        about: dict[str, Any] = conventions.named() | {"step": self.saved.step, "chosen_on": run.chosen_on}
        about |= {"notes": list(run.fallback.notes)} if run.fallback and run.fallback.notes else {}
        for name, split in self.dataset.tests.items():
            results[name] |= drops(results[usual], results[name]) if name != usual else {}
            results[name] |= more[name] | dataclasses.asdict(split.provenance) | split.insertion | about
        if out:
            if on_first(lambda: out.has_run) and (validated := self.answers_on_validation()):
                answers, saliency = validated
                on_first(out.write_predictions, "val", self.dataset.splits["val"].examples, answers, None, saliency)
            for name, split in self.dataset.splits.items():
                on_first(out.write_labels, name, split.examples)
            on_first(out.write_metrics, results)
        return results

    def answers_on_validation(self) -> tuple[Answers, list[Saliency]] | None:
        """Returns None if there is no `val`, or if its videos were held out of a `train` that was used whole."""
        is_prior = isinstance(self.fitted, FittedPrior) or self._is_taught
        is_whole = is_prior or self.saved.run.chosen_on not in (None, "val")
        if "val" not in self.dataset.splits or (self.dataset.held_out and is_whole):
            return None
        predictor, examples = self.predictor(), self.dataset.splits["val"].examples
        answers = predictor.predict(examples, "Validating")
        return answers, _saliency(predictor, examples, answers)

    @functools.cached_property
    def _similarity(self) -> Similarity | None:
        return similarity_for(self.saved, self.dataset)

    def _beside(
        self, run: RunRecord, examples: Sequence[Example], answers: Answers, found: Mapping[str, float]
    ) -> dict[str, Any]:
        """Returns intervals, and the figures to beat: a few labels may teach less than the encoder or a guess knew."""
        conventions, videos = run.settings.evaluation, [example.video.name for example in examples]
        truths, durations = [one.spans for one in examples], [one.video.duration for one in examples]
        values = query_metrics(answers, truths, durations, conventions)
        shown = headline_metrics(found, conventions.protocol) if len(set(videos)) > 1 else []
        beside: dict[str, Any] = {"intervals": {name: list(estimate(values[name][None], videos)[2:]) for name in shown}}
        name, other = ("trained", self.fitted) if run.keeps_zero_shot else ("zero_shot", self._similarity)
        if other and (self._is_taught or not isinstance(self.fitted, Similarity)):
            beside[name] = measure(examples, other.predict(examples), conventions)
        if run.settings.data.dataset == "custom" and (guess := best_blind_guess(self.dataset, examples, conventions)):
            beside["blind"] = guess.metrics | {"name": guess.name}
        return beside
