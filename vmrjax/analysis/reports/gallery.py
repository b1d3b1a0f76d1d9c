"""Draws the pictures of a results table: its labels, its accuracy by kind of query, and single queries."""

import collections
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from vmrjax._support.errors import UserError
from vmrjax.analysis.documents.pictures import Picture
from vmrjax.analysis.figures.answers import draw_answers
from vmrjax.analysis.figures.charts import Curve, colours_for, draw_bars, draw_curves, draw_locations, location_picture
from vmrjax.analysis.outcomes import relative_spans, rows_by_word
from vmrjax.analysis.reports.results import ResultsTable
from vmrjax.analysis.reports.runs import VAL
from vmrjax.analysis.seen_videos import UNSEEN
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.inference.predictor import ScoreMap
from vmrjax.models.base.verbs import verbs_of
from vmrjax.ops.queries import Query
from vmrjax.storage.logs import read_log
from vmrjax.storage.results import short_name

_TEMPORAL_WORDS = ("before", "after", "while", "then")
_VERBS_SHOWN, _LEAST_USES = 8, 10
_LENGTH_GROUPS = 5
_CURVE_POINTS = 60
_MOST_SCORE_MAPS = 4
_SEEDS = "A line is the mean over seeds, and a faint one is a seed."
_DEPENDENCE = {"dcor": "distance correlation", "club": "CLUB's bound on the mutual information"}

_log = logging.getLogger(__name__)


class Gallery:
    def __init__(self, table: ResultsTable, metric: str, prefix: str) -> None:
        self._table, self._metric, self._prefix = table, metric, prefix
        self._colours = colours_for([system.name for system in table.systems])
        self._splits = [split for split in table.tests if any(split in system.outcomes for system in table.systems)]
        self._splits.sort(key=lambda split: split == VAL)
        self._usual = self._splits[0]

    def overview(self) -> Iterator[Picture | str]:
        table = self._table
        labelled = ({"train": table.train} if table.train else {}) | table.tests
        places = {split: relative_spans(queries) for split, queries in labelled.items() if not split.endswith(UNSEEN)}
        yield location_picture(f"{self._prefix}locations", "Where the true moments lie.", places)
        yield from self._verbs(*next(iter(labelled.items())))
        yield from self._drops()
        yield self._by_length()
        yield self._by_temporal_words()
        yield from self._learning()
        yield from self._dependence()

    def single_queries(self, count: int, containing: str) -> Iterator[Picture]:
        """Draws queries that are evenly spaced among those that fit, whatever the systems make of them."""
        splits = ["test_ood" if "test_ood" in self._splits else self._usual]
        if containing:
            splits = [split for split in self._splits if not split.endswith(UNSEEN)]
        fitting = [
            (split, row)
            for split in splits
            for row, query in enumerate(self._table.tests[split])
            if containing.casefold() in query.sentence.casefold()
        ]
        if not fitting:
            _log.warning("No query of %s contains %r", self._table.title, containing)
        count = min(count, len(fitting))
        chosen = [fitting[(2 * number + 1) * len(fitting) // (2 * count)] for number in range(count)]
        maps, trouble = self._score_maps(chosen)
        for number, (split, row) in enumerate(chosen):
            query = self._table.tests[split][row]
            answers = {one.name: one.answers[split][row] for one in self._table.systems if split in one.answers}
            caption = f"“{query.sentence}” in {query.video} ({split}): the first seed's answers.{trouble}"
            name = f"{self._prefix}query_{number + 1}"
            yield Picture.of(name, caption, draw_answers, query, answers, maps[number], self._colours)

    def _score_maps(self, chosen: Sequence[tuple[str, int]]) -> tuple[list[dict[str, ScoreMap]], str]:
        """Returns each query's score maps, and a note if some are missing. Only a few networks are compiled."""
        from vmrjax.training.evaluation.evaluate import open_evaluation

        maps: list[dict[str, ScoreMap]] = [{} for _ in chosen]
        networks = [system for system in self._table.systems if system.is_network]
        for system in networks[-_MOST_SCORE_MAPS:] if chosen else ():
            try:
                evaluation = open_evaluation(system.runs[0].workdir.path, {})
                predictor = evaluation.predictor()
                if evaluation.dataset.fingerprints.items() - system.runs[0].record.fingerprints.items():
                    raise UserError("The data has changed since training.")
            except UserError as error:
                _log.warning("No score maps for %s. %s", system.name, error)
                return maps, " Score maps need the runs' checkpoints and data, which are not all at hand."
            for found, (split, row) in zip(maps, chosen, strict=True):
                scores = predictor.score_map(evaluation.dataset.splits[split].examples[row])
                if scores is not None:
                    found[system.name] = scores
        return maps, ""

    def _verbs(self, split: str, queries: Sequence[Query]) -> Iterator[Picture]:
        rows, places = rows_by_word(queries, verbs_of), relative_spans(queries)
        frequent = sorted(rows, key=lambda verb: (-len(rows[verb]), verb))[:_VERBS_SHOWN]
        if groups := {f"“{verb}”": places[rows[verb]] for verb in frequent if len(rows[verb]) >= _LEAST_USES}:
            caption = f"Where the moments of the most frequent verbs lie, in {split}."
            yield Picture.of(f"{self._prefix}verbs", caption, draw_locations, groups)

    def _drops(self) -> Iterator[Picture]:
        shifted = [split for split in self._splits[1:] if split in ("test_ood", *INSERTED_SPLITS)]
        means = {
            system.name: {split: system.values(split, self._metric).mean() for split in system.outcomes}
            for system in self._table.systems
        }
        drops = {
            name: [100 * (1 - found.get(split, math.nan) / found[self._usual]) for split in shifted]
            for name, found in means.items()
            if found.get(self._usual) and found.keys() & shifted
        }
        if drops:
            caption = f"The share of its {short_name(self._metric)} on {self._usual} that each system loses elsewhere."
            if set(shifted) & set(INSERTED_SPLITS):
                caption += (
                    " Inserted noise also makes a video longer, which costs recall wherever it is put. "
                    "An audit of the model tells that from a reliance on position."
                )
            yield Picture.of(f"{self._prefix}drop", caption, draw_bars, shifted, drops, self._colours, "", "drop, %")

    def _by_length(self) -> Picture:
        lengths = np.round(100 * np.diff(relative_spans(self._table.tests[self._usual]))[:, 0], 1)
        bounds = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1), method="nearest"))
        group = np.searchsorted(bounds[1:-1], lengths, side="right")
        members = [group == number for number in np.unique(group)]
        groups = {f"{lengths[rows].min():g}–{lengths[rows].max():g}": rows for rows in members}
        return self._accuracy("length", "by the length of the true moment", groups, "% of the video (queries)")

    def _by_temporal_words(self) -> Picture | str:
        queries = self._table.tests[self._usual]
        groups = {"all": np.ones(len(queries), bool)} | {word: _using(word, queries) for word in _TEMPORAL_WORDS}
        if not any(groups[word].any() for word in _TEMPORAL_WORDS):
            return f"No sentence of {self._usual} has a word of time ({', '.join(_TEMPORAL_WORDS)})."
        return self._accuracy("temporal_words", "for sentences with a word of time", groups, "word (queries)")

    def _accuracy(
        self, name: str, subject: str, groups: Mapping[str, Bool[np.ndarray, " queries"]], xlabel: str
    ) -> Picture:
        heights = {
            system.name: [
                system.values(self._usual, self._metric)[:, rows].mean() if rows.any() else math.nan
                for rows in groups.values()
            ]
            for system in self._table.systems
            if self._usual in system.outcomes
        }
        ticks = [f"{group}\n({rows.sum():,})" for group, rows in groups.items()]
        metric = short_name(self._metric)
        caption = f"{metric} on {self._usual}, {subject}. Small groups are noisy."
        return Picture.of(self._prefix + name, caption, draw_bars, ticks, heights, self._colours, xlabel, metric)

    def _learning(self) -> Iterator[Picture]:
        metric = short_name(self._metric)
        if curves := self._curves("validation", self._metric):
            caption = f"{metric} on val in training. {_SEEDS} One that still rises at its end had more to learn."
            yield Picture.of(f"{self._prefix}learning", caption, draw_curves, curves, self._colours, "step", metric)

    def _dependence(self) -> Iterator[Picture]:
        for term, meaning in _DEPENDENCE.items():
            if curves := self._curves("train", term):
                caption = f"How much content and location depend on each other in training, by {meaning}. {_SEEDS}"
                yield Picture.of(self._prefix + term, caption, draw_curves, curves, self._colours, "step", term)

    def _curves(self, kind: str, name: str) -> dict[str, list[Curve]]:
        """Returns each seed's curve from its log of that kind. A run that chose on test has no curve on `val`."""
        curves = collections.defaultdict(list)
        for system in self._table.systems:
            for run in (run for run in system.runs if kind == "train" or run.record.chosen_on == VAL):
                if (log := read_log(run.workdir.path, kind)) and name in log[0]:
                    points = np.array([(line["step"], line[name]) for line in log], float)
                    parts = np.array_split(points, min(len(log), _CURVE_POINTS) if kind == "train" else len(log))
                    curves[system.name].append(np.transpose([part.mean(axis=0) for part in parts]).tolist())
        return curves


def _using(word: str, queries: Sequence[Query]) -> Bool[np.ndarray, " queries"]:
    return np.array([bool(re.search(rf"\b{word}\b", query.sentence, re.IGNORECASE)) for query in queries])
