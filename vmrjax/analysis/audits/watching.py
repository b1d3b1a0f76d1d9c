"""Tests whether a system watches: from its answers alone, and for a model by changing its videos."""

import dataclasses
import statistics
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vmrjax._support.errors import UserError
from vmrjax.analysis.audits.baselines import ALLOWANCE, IOU, WORTH_HAVING, BlindBaselines, Hits
from vmrjax.analysis.outcomes import best_spans, durations_of, relative_spans
from vmrjax.data.dataset import Dataset
from vmrjax.data.insertion import Footage, insert_noise
from vmrjax.data.splitting import in_distribution
from vmrjax.inference.predictor import Predictor
from vmrjax.metrics.protocols import Spans
from vmrjax.metrics.uncertainty import Difference
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.resampling import Features
from vmrjax.ops.spans import iou
from vmrjax.training.evaluation.blind_guess import WORD_PRIOR

Rows = Int[np.ndarray, " rows"]

_PERMUTATIONS = 10
# ρ, as fractions of the median duration. Sixths are whole segments on DiDeMo.
_SHIFTS = (1 / 6, 1 / 3, 1 / 2, 1)
# The one that a verdict goes by. It is DCM's larger ρ on Charades.
JUDGED_SHIFT = 1 / 2
# Common and rare places are picked within groups of about this many moments of like length.
_GROUP = 9

# These limits are set on the made-up systems of `benchmarks/verdicts.py`.
# A blind system that knows the words or the durations better than our prior gains up to two points in rare places.
_RARE_ALLOWANCE = 3.0
# The lower of two recalls is even with the higher if it is this share of it. Even a fair system does a little better at
# a video's edge, which is a boundary for free.
_EVEN_PLACES, _EVEN_SIDES = 0.8, 0.9

# A curve with the insertion behind the video has this after its name.
BEHIND = "_behind"


class AnswerAnalysis(NamedTuple):
    """What a system's answers show, in percent of the queries."""

    # `watches`, `leans`, `guesses` or `unclear`.
    verdict: str
    recall: float
    prior: str
    blind: float
    margin: Difference
    # Recall in the third of the moments that the prior expects most, and least, among moments of like length.
    common: float
    rare: float
    common_above_rare: Difference
    # What the rare ones score above the same answers, permuted among queries with the same blind guess.
    rare_above_chance: Difference
    # How often the answer, and the truth, is the prior's own guess.
    answers_at_prior: float
    truths_at_prior: float

    def leans(self, even: float = _EVEN_PLACES) -> bool:
        return _is_uneven(self.common, self.rare, self.common_above_rare, even)

    def could_lean(self) -> bool:
        """Returns whether the interval leaves room for a gap that would count."""
        return not self.common_above_rare.high < (1 - _EVEN_PLACES) * self.common


def analyse_answers(baselines: BlindBaselines, answers: Spans) -> AnswerAnalysis:
    """Judges a system by its answers. It watches if it beats every prior, or finds moments that no prior expects."""
    hits = baselines.hits(answers)
    prior, blind = baselines.best_prior
    random = np.random.default_rng(0)
    common, rare = _common_and_rare(baselines, random)
    at_common, at_rare = float(hits[common].mean()), float(hits[rare].mean())
    gap = _unpaired_difference(baselines, hits, common, rare)

    durations = durations_of(baselines.queries)
    places = best_spans(answers) / durations
    guessed = best_spans(baselines.guesses.answers[WORD_PRIOR]) / durations
    permuted = (places[_permutation_within(guessed, random)] * durations for _ in range(_PERMUTATIONS))
    by_chance = np.mean([baselines.hits(spans[:, None].tolist()) for spans in permuted], axis=0)
    margin = baselines.difference(hits, blind)
    rare_gain = baselines.difference(hits, by_chance, rare)
    if margin.low > ALLOWANCE or rare_gain.low > _RARE_ALLOWANCE:
        verdict = "leans" if _is_uneven(at_common, at_rare, gap, _EVEN_PLACES) else "watches"
    else:
        # The margin cannot settle it, since a weak watcher may well score less than a guess.
        verdict = "guesses" if rare_gain.high <= WORTH_HAVING else "unclear"
    at_prior = (_percent_agreeing(spans, guessed) for spans in (places, relative_spans(baselines.queries)))
    return AnswerAnalysis(
        verdict, float(hits.mean()), prior, float(blind.mean()), margin, at_common, at_rare, gap, rare_gain, *at_prior
    )


def _common_and_rare(baselines: BlindBaselines, random: np.random.Generator) -> tuple[Rows, Rows]:
    """Returns the thirds of the moments that the prior expects most and least, with the same lengths in both.

    Long moments are both more expected and easier for any system. So the thirds are taken within groups that are alike
    in their share of the video, and then in seconds.
    """
    shares = np.diff(relative_spans(baselines.queries))[:, 0]
    seconds = shares * durations_of(baselines.queries)[:, 0]

    def ordered(rows: Rows, values: Float[np.ndarray, " queries"]) -> Rows:
        return rows[np.lexsort((random.random(len(rows)), values[rows]))]

    count = max(1, len(shares) // _GROUP)
    # The prior goes by shares, so those are matched more finely.
    by_seconds = max(1, round(count ** (1 / 3)))
    common, rare = [], []
    for band in np.array_split(ordered(np.arange(len(shares)), shares), count // by_seconds):
        for group in np.array_split(ordered(band, seconds), by_seconds):
            by_expectation, third = ordered(group, baselines.guesses.expected), max(1, len(group) // 3)
            common.append(by_expectation[-third:])
            rare.append(by_expectation[:third])
    return np.concatenate(common), np.concatenate(rare)


def _unpaired_difference(baselines: BlindBaselines, hits: Hits, first: Rows, second: Rows) -> Difference:
    """Returns the recall of some rows minus that of as many others, with its interval over videos."""
    rows = np.union1d(first, second)
    # Without its mean, a recall that both sides share adds nothing to the interval.
    weighted = (hits - hits[rows].mean()) * len(rows) / len(first)
    in_first, in_second = (np.isin(np.arange(len(hits)), side) for side in (first, second))
    return baselines.difference(weighted * in_first, weighted * in_second, rows)


def _is_uneven(higher: float, lower: float, difference: Difference, even: float) -> bool:
    """Returns whether the second recall is below the first by much, and beyond doubt."""
    return lower < even * higher and difference.low > ALLOWANCE


def _percent_agreeing(first: Float[np.ndarray, "queries 2"], second: Float[np.ndarray, "queries 2"]) -> float:
    return 100 * float((iou(first, second) > IOU).mean())


def _permutation_within(
    guessed: Float[np.ndarray, "queries 2"], random: np.random.Generator
) -> Int[np.ndarray, " queries"]:
    """Permutes queries that have the same blind guess. That costs a blind system nothing, and a watcher its hits."""
    keys = np.round(guessed, 6).T
    donors = np.empty(len(guessed), int)
    donors[np.lexsort(keys)] = np.lexsort((random.random(len(guessed)), *keys))
    return donors


class Perturbation(NamedTuple):
    recall: float
    loss: Difference
    # How many of the best answers stay where they were, in percent.
    unmoved: float


class Sides(NamedTuple):
    """Recall with the same footage in front of each video, and behind it. Only the moments' places differ."""

    seconds: float
    front: float
    behind: float
    front_above_behind: Difference

    @classmethod
    def of(cls, baselines: BlindBaselines, seconds: float, front: Hits, behind: Hits) -> "Sides":
        return cls(seconds, float(front.mean()), float(behind.mean()), baselines.difference(front, behind))

    def leans(self, even: float = _EVEN_SIDES) -> bool:
        """A model may favour late places as well as early ones."""
        gap = self.front_above_behind
        negated = gap._replace(value=-gap.value, low=-gap.high, high=-gap.low)
        return _is_uneven(self.front, self.behind, gap, even) or _is_uneven(self.behind, self.front, negated, even)


class ProbeResults(NamedTuple):
    verdict: str
    swapped: Perturbation
    shuffled: Perturbation
    # ρ, from 0, and the recall with that much `noise` or `footage` in front, and that of `word_prior`; and the same
    # with it behind.
    seconds: list[float]
    curves: dict[str, list[float]]
    sides: Sides


def probe(
    predictor: Predictor, dataset: Dataset, baselines: BlindBaselines, answers: Spans, answered: AnswerAnalysis
) -> ProbeResults:
    """Judges a model by its answers on swapped, shuffled and shifted videos of the usual test split."""
    usual = dataset.splits[in_distribution(dataset.splits)]
    footage = Footage(example.video for example in usual.examples)
    if len(footage) < 2:
        raise UserError(f"{usual.provenance.annotations}: one test video cannot be swapped for another. Add some.")
    hits = baselines.hits(answers)

    def perturbed(read: Callable[[Video], Features]) -> Perturbation:
        changed = predictor.predict([_with_rows(example, read) for example in usual.examples])
        found = baselines.hits(changed)
        unmoved = _percent_agreeing(best_spans(changed), best_spans(answers))
        return Perturbation(float(found.mean()), baselines.difference(hits, found), unmoved)

    median = statistics.median({example.video.name: example.video.duration for example in usual.examples}.values())
    seconds = [share * median for share in _SHIFTS]
    guesses = baselines.guesses.answers[WORD_PRIOR]
    guessed = best_spans(guesses) / durations_of(baselines.queries)
    found: dict[str, list[Hits]] = {}
    for suffix, at in (("", "start"), (BEHIND, "end")):
        for filling, insert in (("noise", insert_noise), ("footage", footage.insert)):
            longer = [[insert(example, length, at) for example in usual.examples] for length in seconds]
            moved = [[example.as_query() for example in examples] for examples in longer]
            found[filling + suffix] = [hits, *map(baselines.hits, map(predictor.predict, longer), moved)]
        # The same guesses, stretched over the longer videos.
        stretched = ((guessed * durations_of(queries))[:, None].tolist() for queries in moved)
        found[WORD_PRIOR + suffix] = [baselines.hits(guesses), *map(baselines.hits, stretched, moved)]
    curves = {name: [float(each.mean()) for each in curve] for name, curve in found.items()}
    judged = 1 + _SHIFTS.index(JUDGED_SHIFT)
    sides = Sides.of(baselines, JUDGED_SHIFT * median, found["footage"][judged], found["footage" + BEHIND][judged])
    swapped = perturbed(lambda video: footage.other_than(video, video.rows))
    verdict = model_verdict(swapped.loss, sides, answered)
    return ProbeResults(verdict, swapped, perturbed(_shuffled), [0.0, *seconds], curves, sides)


def model_verdict(lost_to_swap: Difference, sides: Sides, answered: AnswerAnalysis) -> str:
    # A model that loses nothing with the wrong video does not watch, whatever it scores.
    if not lost_to_swap.low > ALLOWANCE:
        return "guesses" if lost_to_swap.high < WORTH_HAVING else "unclear"
    return "leans" if sides.leans() or answered.leans() else "watches"


def _with_rows(example: Example, read: Callable[[Video], Features]) -> Example:
    return dataclasses.replace(example, video=dataclasses.replace(example.video, read=lambda: read(example.video)))


def _shuffled(video: Video) -> Features:
    return np.random.default_rng(zlib.crc32(video.name.encode())).permutation(video.read())
