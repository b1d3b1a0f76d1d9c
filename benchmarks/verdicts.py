"""How often an audit's verdict is wrong, on made-up systems whose truth is known, answering real labels.

    python -m benchmarks.verdicts [--split=val] [--videos=300] [--trials=20] LABELS ...

Each of LABELS is a dataset's folder or a table, with a `train` split. A trial draws some of a split's videos and a
system's luck anew, and takes two verdicts: that of its answers alone, and that of a model whose video can be changed.
The limits in `vmrjax/analysis/audits/watching.py` are set with `--split=val`.
"""

import collections
import dataclasses
import itertools
import math
import operator
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax._support.tables import Table
from vmrjax.analysis.audits.baselines import BlindBaselines, Hits, fit_priors
from vmrjax.analysis.audits.watching import JUDGED_SHIFT, AnswerAnalysis, Sides, analyse_answers, model_verdict
from vmrjax.analysis.labels import Labels, read_labels
from vmrjax.analysis.outcomes import best_spans, durations_of, relative_spans, videos_of
from vmrjax.metrics.uncertainty import Difference
from vmrjax.models.inputs.examples import Example
from vmrjax.models.word_prior import WordPrior, words_of
from vmrjax.ops.queries import Query

Places = Float[np.ndarray, "queries 2"]

# Trials draw from at most this many of a split's videos, and this many queries of each.
_MOST_VIDEOS, _MOST_QUERIES = 1500, 30
_DECOYS = 4
_LIMITS = (2 / 3, 0.75, 0.8, 0.9, 1.0)
_VERDICTS = ("watches", "leans", "guesses", "unclear")


@dataclasses.dataclass(frozen=True)
class View:
    """All that a made-up system may know of its queries. Times are in the seconds of the videos that it is shown."""

    # Where a perfect watcher would answer.
    truths: Places
    durations: Float[np.ndarray, "queries 1"]
    # The share of each video that is its own, and not other footage.
    own_share: Float[np.ndarray, "queries 1"]
    # The median length of the training moments.
    usual_seconds: float
    # Blind answers as shares of the video, by name.
    guesses: dict[str, Places]

    def lengthened(self, front: float, behind: float) -> "View":
        durations = self.durations + front + behind
        return dataclasses.replace(
            self, truths=self.truths + front, durations=durations, own_share=self.durations / durations
        )

    def anywhere(self, random: np.random.Generator, seconds: Float[np.ndarray, "queries 1"] | float) -> Places:
        seconds = np.minimum(seconds, self.durations)
        return random.random(self.durations.shape) * (self.durations - seconds) + seconds * np.array([0, 1])


System = Callable[[View, np.random.Generator], Places]


def jittered(spread: Callable[[View], Float[np.ndarray, "queries 1"] | float]) -> System:
    """Moves each end of the truth by a normal error, and keeps it inside the video."""

    def answer(view: View, random: np.random.Generator) -> Places:
        return np.clip(np.sort(view.truths + spread(view) * random.normal(size=view.truths.shape)), 0, view.durations)

    return answer


def jittered_by(share_of_usual: float) -> System:
    return jittered(lambda view: share_of_usual * view.usual_seconds)


def distracted(odds: float) -> System:
    """Answers anywhere at these odds, which grow with the video's length."""

    def answer(view: View, random: np.random.Generator) -> Places:
        is_right = random.random(view.durations.shape) < view.own_share / (view.own_share + odds)
        return np.where(is_right, jittered_by(1 / 8)(view, random), view.anywhere(random, view.usual_seconds))

    return answer


def guessing(name: str) -> System:
    return lambda view, _: view.guesses[name] * view.durations


def mixed(share: float) -> System:
    """Gives the words' likeliest place for this share of the queries, and watches for the rest."""

    def answer(view: View, random: np.random.Generator) -> Places:
        is_guess = random.random(view.durations.shape) < share
        return np.where(is_guess, guessing("word_prior")(view, random), jittered_by(1 / 4)(view, random))

    return answer


def choosing(pull: float) -> System:
    """Weighs noisy evidence for the truth and for decoys, less `pull` times their distance from the words' place."""

    def answer(view: View, random: np.random.Generator) -> Places:
        decoys = (view.anywhere(random, view.usual_seconds) for _ in range(_DECOYS))
        spans = np.stack([jittered_by(1 / 8)(view, random), *decoys])
        distances = np.abs(spans / view.durations - view.guesses["word_prior"]).mean(axis=-1)
        scores = random.normal(size=distances.shape) - pull * distances
        scores[0] += 1.5
        return spans[scores.argmax(axis=0), np.arange(len(view.truths))]

    return answer


# By the right verdict. On Charades, the usual length is 7 s, so the first three jitters are of 1, 3 and 5 s.
SYSTEMS: dict[str, dict[str, System]] = {
    "watches": {
        "truth, jitter 1/8 of the usual length": jittered_by(1 / 8),
        "truth, jitter 3/8": jittered_by(3 / 8),
        "truth, jitter 3/4": jittered_by(3 / 4),
        "truth, jitter 1/3 of its own length": jittered(lambda view: np.diff(view.truths) / 3),
        "truth, jitter 1/10 of the video": jittered(lambda view: view.durations / 10),
        "truth one time in three, or anywhere": distracted(2),
        "truth among decoys": choosing(0),
    },
    "leans": {
        "the prior 1/4 of the time": mixed(1 / 4),
        "the prior 1/2 of the time": mixed(1 / 2),
        "the prior 3/4 of the time": mixed(3 / 4),
        "truth among decoys, pulled by the prior": choosing(10),
    },
    "guesses": {
        "word_prior": guessing("word_prior"),
        "freq_prior": guessing("freq_prior"),
        "a prior on word pairs and duration": guessing("richer"),
        "the video's first seconds": lambda view, _: np.minimum([0, view.usual_seconds], view.durations),
        "anywhere": lambda view, random: view.anywhere(random, view.usual_seconds),
    },
}


class Trial(NamedTuple):
    answered: AnswerAnalysis
    lost_to_swap: Difference
    sides: Sides

    @property
    def verdicts(self) -> tuple[str, str]:
        """Returns the verdict of the answers alone, and that of a model."""
        return self.answered.verdict, model_verdict(self.lost_to_swap, self.sides, self.answered)


class Bench:
    """One split of real labels, with what the blind systems answer there."""

    def __init__(self, labels: Labels, split: str) -> None:
        train, random = labels.splits["train"], np.random.default_rng(0)
        by_video = collections.defaultdict(list)
        for query in labels.splits[split]:
            by_video[query.video].append(query)
        videos = random.permutation(sorted(by_video))[:_MOST_VIDEOS]
        queries = [
            by_video[name][row] for name in videos for row in random.permutation(len(by_video[name]))[:_MOST_QUERIES]
        ]
        guesses = fit_priors(train, labels.conventions.protocol, 1)(queries)
        self._baselines = BlindBaselines(split, queries, labels.conventions, guesses)
        answers = guesses.answers | {"richer": _richer_guesses(train, queries)}
        self._guesses = {name: best_spans(found) / durations_of(queries) for name, found in answers.items()}
        self._usual_seconds = float(np.median(np.diff(relative_spans(train)) * durations_of(train)))

    def trials(self, system: System, videos: int, count: int) -> Iterator[Trial]:
        names = np.array(videos_of(self._baselines.queries))
        for seed in range(count):
            drawn = np.random.default_rng(seed).permutation(np.unique(names))[:videos]
            yield self._trial(system, np.flatnonzero(np.isin(names, drawn)).tolist(), seed)

    def _trial(self, system: System, rows: list[int], seed: int) -> Trial:
        baselines = self._baselines.part(self._baselines.split, rows)
        queries, durations = baselines.queries, durations_of(baselines.queries)
        guesses = {name: places[rows] for name, places in self._guesses.items()}
        view = View(
            relative_spans(queries) * durations, durations, np.ones_like(durations), self._usual_seconds, guesses
        )

        def answers(shown: View) -> list[list[list[float]]]:
            # A model's luck stays the same when its video changes.
            return system(shown, np.random.default_rng([seed, 1]))[:, None].tolist()

        def hits_with(front: float, behind: float) -> Hits:
            moved = [
                Query(one.video, "", tuple((a + front, b + front) for a, b in one.spans), one.duration + front + behind)
                for one in queries
            ]
            return baselines.hits(answers(view.lengthened(front, behind)), moved)

        own = answers(view)
        # In the wrong video, what looks most like the moment lies anywhere.
        wrong = dataclasses.replace(view, truths=view.anywhere(np.random.default_rng([seed, 2]), np.diff(view.truths)))
        seconds = JUDGED_SHIFT * float(np.median(list({one.video: one.duration for one in queries}.values())))
        return Trial(
            analyse_answers(baselines, own),
            baselines.difference(baselines.hits(own), baselines.hits(answers(wrong))),
            Sides.of(baselines, seconds, hits_with(seconds, 0), hits_with(0, seconds)),
        )


def _richer_guesses(train: Sequence[Query], queries: Sequence[Query]) -> list[list[tuple[float, float, float]]]:
    """Returns the answers of a blind system that knows more than the audit's priors, as a blind network may."""

    def enriched(query: Query) -> Example:
        words = words_of(query.sentence)
        more = [
            *map("_".join, itertools.pairwise(words)),
            f"lasts_{round(3 * math.log2(1 + query.duration))}",
        ]
        return Example.without_features(dataclasses.replace(query, sentence=" ".join([*words, *more])))

    prior = WordPrior()
    return prior.predict(prior.fit(list(map(enriched, train))), list(map(enriched, queries)), 1)


# By the right verdict, the system's name, and the dataset.
Trials = dict[str, dict[str, dict[str, list[Trial]]]]


def _percent(outcomes: Iterable[bool]) -> float:
    return 100 * statistics.fmean(outcomes)


def _pooled(by_dataset: Mapping[str, list[Trial]]) -> list[Trial]:
    return list(itertools.chain(*by_dataset.values()))


def verdicts_table(found: Trials) -> str:
    rows = [["right verdict", "system", "recall", *_VERDICTS]]
    for truth, systems in found.items():
        for name, by_dataset in systems.items():
            trials = _pooled(by_dataset)
            recall = statistics.fmean(trial.answered.recall for trial in trials)
            rows.append([truth, name, f"{recall:.0f}", *(_rates(trials, verdict) for verdict in _VERDICTS)])
    return Table.of(rows, (0, 1)).as_text()


def datasets_table(found: Trials) -> str:
    rows = [["right verdict", "system"]]
    for truth, systems in found.items():
        for name, by_dataset in systems.items():
            rows[0][2:] = by_dataset
            rows.append([truth, name, *(_rates(trials, truth) for trials in by_dataset.values())])
    return Table.of(rows, (0, 1)).as_text()


def limits_table(found: Trials) -> str:
    fair, leaning = (list(map(_pooled, found[truth].values())) for truth in ("watches", "leans"))
    rows = [["limit", "places: false", "places: missed", "sides: false", "sides: missed"]]
    for limit in _LIMITS:
        rows.append([f"{limit:.2f}"])
        for test in map(operator.attrgetter, ("answered", "sides")):
            false = max(_percent(test(trial).leans(limit) for trial in trials) for trials in fair)
            missed = _percent(not test(trial).leans(limit) for trials in leaning for trial in trials)
            rows[-1] += [f"{false:.0f}", f"{missed:.0f}"]
    return Table.of(rows).as_text()


def _rates(trials: Sequence[Trial], verdict: str) -> str:
    return " / ".join(f"{_percent(trial.verdicts[kind] == verdict for trial in trials):.0f}" for kind in (0, 1))


def _benches(places: Sequence[str], wanted: str) -> Iterator[tuple[str, Bench]]:
    for place in places:
        labels = read_labels(Path(place), {})
        split = next((name for name in (wanted, f"{wanted}_iid", "val") if name in labels.splits), None)
        if not split or "train" not in labels.splits:
            raise UserError(f"{place}: these labels need the splits train and {wanted}.")
        yield f"{labels.name} {split}", Bench(labels, split)


def main(arguments: list[str]) -> None:
    given = flags.FLAGS
    if len(arguments) < 2:
        raise app.UsageError("Name the labels of at least one dataset.")
    try:
        benches = dict(_benches(arguments[1:], given.split))
    except UserError as error:
        sys.exit(str(error))
    found: Trials = {truth: {} for truth in SYSTEMS}
    for truth, systems in SYSTEMS.items():
        for name, system in systems.items():
            found[truth][name] = {
                dataset: list(bench.trials(system, given.videos, given.trials)) for dataset, bench in benches.items()
            }
    print(
        "Each verdict, in percent of the trials: from the answers alone / for a model.", verdicts_table(found), sep="\n"
    )
    print("\nThe right verdict, by dataset.", datasets_table(found), sep="\n")
    print(
        "\nOther limits for `leans`: false for the worst fair system, missed over all that lean.",
        limits_table(found),
        sep="\n",
    )


if __name__ == "__main__":
    flags.DEFINE_enum("split", "test", ["val", "test"], "Labels without a test split give val.")
    flags.DEFINE_integer("videos", 300, "How many videos a trial draws.", lower_bound=2)
    flags.DEFINE_integer("trials", 20, "For each system and dataset.", lower_bound=1)
    app.run(main)
