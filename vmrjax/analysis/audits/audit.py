"""Audits labels, and with them a file of predictions or a model, for location bias."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError
from vmrjax._support.tables import counts_note
from vmrjax.analysis import seen_videos
from vmrjax.analysis.audits import findings, label_bias
from vmrjax.analysis.audits.baselines import BlindBaselines, fit_priors
from vmrjax.analysis.audits.content import ContentProbe, probe_content
from vmrjax.analysis.audits.watching import analyse_answers, probe
from vmrjax.analysis.documents.page import Document, as_json_values, output_folder
from vmrjax.analysis.labels import ALL, Labels, read_labels
from vmrjax.analysis.outcomes import count_videos, prediction_files, predictions_by_split, videos_of
from vmrjax.analysis.scoring.predictions import read_predictions
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.odd_times import check_answer_times
from vmrjax.data.dataset import Dataset
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.data.splitting import shared_videos
from vmrjax.inference.predictor import Predictor
from vmrjax.metrics.protocols import Spans
from vmrjax.ops.queries import Query

Place = str | os.PathLike[str]

# The share of videos without a duration up to which there is a verdict. Each moves a guess by its own share at most.
_MOST_GUESSED = 0.01
_FACTS = "audit.json"
# A verdict is about the first of these splits that is there.
_JUDGED = ("test_iid", "test", "val", "test_ood", ALL, "train")


@dataclasses.dataclass
class _Subject:
    """What is audited: labels, and perhaps a system's answers."""

    labels: Labels
    # Where the labels are, if they are in files.
    place: Path | None
    # What the priors are fitted on, and what they are scored on. With a model, these are its own splits.
    train: list[Query] | None
    scored: dict[str, list[Query]]
    # The system's name, and its answers by split.
    name: str = "This system"
    answers: dict[str, Spans] = dataclasses.field(default_factory=dict)
    # A model also has a predictor, and the data that it can be asked about.
    predictor: Predictor | None = None
    dataset: Dataset | None = None
    content: ContentProbe | None = None


def audit(
    annotations: Place | None = None,
    out: Place | None = None,
    *,
    predictions: Place | None = None,
    model: Place | None = None,
    overrides: Mapping[str, Any] | None = None,
    seen: Place | None = None,
    missing_are_misses: bool = False,
) -> Document:
    """Audits annotations, and with them any system's `predictions`, or a `model`: a work directory or an export.

    A work directory brings its own data. `out` gets `index.html` and `audit.json`.
    """
    if predictions and model:
        raise UserError("Give --predictions or --model, not both.")
    inputs = [Path(place).expanduser() for place in (annotations, predictions, seen) if place]
    if out is not None:
        output_folder(out := Path(out).expanduser(), _FACTS, (), inputs)
    listed = seen_videos.read_seen(Path(seen).expanduser()) if seen else None
    place = Path(annotations).expanduser() if annotations else None
    if model:
        subject = _open_model(Path(model), place, overrides or {})
    elif place:
        subject = _open_labels(place, overrides or {})
    else:
        raise UserError("--annotations is required, unless --model names a work directory.")
    if predictions:
        subject.answers = _read_answers(Path(predictions).expanduser(), subject.scored, missing_are_misses)
    by_split = _baselines_by_split(subject)
    unseen_videos, notes = _add_unseen_splits(subject, by_split, listed)
    if subject.dataset:
        splits = subject.dataset.splits
        skipped = {name: split.provenance.skipped for name, split in splits.items() if name in subject.scored}
        notes += counts_note("Queries that were skipped for lack of features, and count in no figure", skipped)
    document = _document(subject, by_split, unseen_videos, notes)
    if out is not None:
        document.write(out, _FACTS, {}, inputs)
    return document


def _open_labels(place: Path, overrides: Mapping[str, Any]) -> _Subject:
    labels = read_labels(place, overrides)
    scored = {split: queries for split, queries in labels.splits.items() if split != "train"}
    return _Subject(labels, place, labels.splits.get("train") if scored else None, scored or labels.splits)


def _read_answers(place: Path, splits: Mapping[str, list[Query]], missing_are_misses: bool) -> dict[str, Spans]:
    files = prediction_files(place)
    answers: dict[str, Spans] = {}
    # A run's folder also answers the inserted splits, which annotations lack.
    for path in [path for path in files if path.stem not in INSERTED_SPLITS] or files:
        for split, found in predictions_by_split(path, read_predictions(path), splits, missing_are_misses).items():
            if split in answers:
                raise UserError(f"{place}: more than one file answers {split}. Name one of them.")
            answers[split] = [one.moments for one in found]
            check_answer_times(path, splits[split], answers[split])
    return answers


def _open_model(model: Path, place: Path | None, overrides: Mapping[str, Any]) -> _Subject:
    from vmrjax.training.evaluation.evaluate import open_evaluation

    if place:
        overrides = {**overrides, "data.annotations": place.resolve()}
    evaluation = open_evaluation(model, overrides)
    settings, dataset = evaluation.saved.run.settings, evaluation.dataset
    predictor = evaluation.predictor()
    data, conventions = settings.data, settings.evaluation
    own = {name: split for name, split in dataset.splits.items() if name in _JUDGED}
    splits = {name: [example.as_query() for example in split.examples] for name, split in own.items()}
    if place := Path(data.annotations) if data.annotations else None:
        reading = {f"data.{name}": value for name, value in vars(data).items() if name in vars(ReadOptions()) and value}
        durations = {example.video.name: example.video.duration for split in own.values() for example in split.examples}
        labels = read_labels(place, reading, durations)
        labels = dataclasses.replace(labels, conventions=conventions, contents=dataset.contents)
    else:
        files = {name: split.provenance.annotations for name, split in own.items()}
        labels = Labels(data.dataset, conventions, splits, splits, files)
    # On other data, a model reads only the test files.
    train = splits.get("train") or labels.splits.get("train")
    scored = {name: queries for name, queries in splits.items() if name != "train"}
    if "train" not in splits and len(labels.splits) == 1:
        train = None
    tests = [name for name in scored if name.startswith("test")]
    answers: dict[str, Spans] = {name: predictor.predict(own[name].examples) for name in tests}
    content = probe_content(evaluation.fitted, [example for name in tests for example in own[name].examples])
    return _Subject(labels, place, train, scored, settings.model.name, answers, predictor, dataset, content)


def _baselines_by_split(subject: _Subject) -> dict[str, BlindBaselines]:
    name, conventions = subject.labels.name, subject.labels.conventions
    for split, queries in subject.scored.items():
        if subject.train is None and count_videos(queries) < 2:
            raise UserError(f"{name}: '{split}' has one video, and there is no train split to guess from.")
    guess = fit_priors(subject.train, conventions.protocol, conventions.answers_needed)
    return {
        split: BlindBaselines(split, queries, conventions, guess(queries)) for split, queries in subject.scored.items()
    }


def _add_unseen_splits(
    subject: _Subject, by_split: dict[str, BlindBaselines], listed: frozenset[str] | None
) -> tuple[dict[str, int], list[str]]:
    """Adds the splits of unseen videos to the baselines and the answers. Returns their sizes in videos, and notes."""
    notes = []
    if subject.labels.files.get("test_ood") == seen_videos.CHARADES_CD_FILE:
        if listed is None and (path := seen_videos.charades_train_list(subject.place)):
            listed = seen_videos.read_seen(path)
        notes.append(" ".join(seen_videos.charades_cd_notes(listed)))
    if listed is None:
        return {}, notes
    counts = {}
    for split in (split for split in subject.scored if split != "val" or split in subject.answers):
        part = seen_videos.unseen_part(subject.scored[split], listed)
        counts[split] = part.unseen_videos
        if part.is_new_split:
            name = split + seen_videos.UNSEEN
            by_split[name] = by_split[split].part(name, part.rows)
            if split in subject.answers:
                subject.answers[name] = [subject.answers[split][row] for row in part.rows]
    shown = ", ".join(f"{count:,} in {split}" for split, count in counts.items())
    return counts, [*notes, f"Videos that are not listed as seen: {shown}."]


def _document(
    subject: _Subject, by_split: Mapping[str, BlindBaselines], unseen_videos: Mapping[str, int], notes: list[str]
) -> Document:
    labels, answers = subject.labels, subject.answers
    usual = by_split[_judged_split(by_split)]
    bias = label_bias.bias_of(usual, subject.train)
    split_facts = label_bias.split_facts(labels)
    words = label_bias.telling_words(next(iter(labels.splits.values())))
    videos = {split: set(videos_of(queries)) for split, queries in labels.as_written.items()}
    leaks = shared_videos(videos, labels.contents)
    scores = {
        name: {split: found.metrics(found.guesses.answers[name]) for split, found in by_split.items()}
        for name in usual.guesses.answers
    }
    facts: dict[str, Any] = {
        "queries": {split: len(queries) for split, queries in labels.as_written.items()},
        "baselines": dict(scores),
        "bias": bias,
        "splits": split_facts,
        "words": words,
        "leaks": leaks,
        "unseen_videos": unseen_videos,
        "guessed_durations": labels.guessed_durations,
        **labels.conventions.named(),
    }
    verdict = bias.verdict
    verdicts = [findings.labels_verdict(bias, len(leaks))]
    sections = []
    if answers:
        split = _judged_split(answers)
        analyses = {name: analyse_answers(by_split[name], found) for name, found in answers.items()}
        sections.append(findings.answers_section(analyses, by_split[split], answers[split]))
        probes = None
        if subject.predictor and subject.dataset:
            probes = probe(subject.predictor, subject.dataset, by_split[split], answers[split], analyses[split])
            sections.append(findings.probes_section(probes, split))
        if subject.content:
            sections.append(findings.content_section(subject.content))
        scores["audited system"] = metrics = {name: by_split[name].metrics(found) for name, found in answers.items()}
        facts["system"] = {"split": split, "metrics": metrics, "answers": analyses, "probes": probes}
        facts["system"]["content"] = subject.content
        verdict = (probes or analyses[split]).verdict
        verdicts.insert(0, findings.system_verdict(subject.name, split, analyses[split], probes))
    if labels.guessed_durations > _MOST_GUESSED * len(set().union(*videos.values())) and not subject.dataset:
        verdict, verdicts = "unclear", [findings.no_verdict(labels.guessed_durations, len(leaks))]
    elif labels.guessed_durations:
        notes = [*notes, f"{labels.guessed_durations:,} videos have no duration, and end with their last label here."]
    sections += [
        findings.scores_section(scores, labels.conventions, subject.train is None, notes),
        findings.places_section(labels, split_facts, words),
        findings.faults_section(labels, split_facts, leaks),
    ]
    summary = " ".join(f"{one.headline} {one.reasons}" for one in verdicts)
    facts = {"verdict": verdict, "summary": summary, "notes": notes} | facts
    return Document(f"Audit of {labels.name}", verdicts, sections, as_json_values(facts))


def _judged_split(splits: Mapping[str, object]) -> str:
    return next(split for split in _JUDGED if split in splits)
