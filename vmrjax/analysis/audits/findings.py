"""Puts an audit's findings on its page: the verdicts in plain words, and the evidence as tables and pictures."""

from collections.abc import Mapping, Sequence

from vmrjax._support.tables import Table, figure, interval
from vmrjax.analysis.audits.baselines import IOU, BlindBaselines
from vmrjax.analysis.audits.content import ContentProbe
from vmrjax.analysis.audits.label_bias import Bias, SplitFacts, TellingWord, worst_spans
from vmrjax.analysis.audits.watching import BEHIND, AnswerAnalysis, ProbeResults
from vmrjax.analysis.documents.page import Section, Verdict
from vmrjax.analysis.documents.pictures import Picture
from vmrjax.analysis.figures.charts import colours_for, draw_sides, location_picture
from vmrjax.analysis.labels import ALL, Labels
from vmrjax.analysis.outcomes import best_spans, durations_of, headline_recalls, relative_spans
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import Spans
from vmrjax.metrics.uncertainty import Difference
from vmrjax.ops.queries import Query
from vmrjax.storage.results import conventions_notes, short_name
from vmrjax.training.evaluation.blind_guess import PRIORS, WORD_PRIOR

_LABELS_VERDICTS = {
    "biased": ("bad", "These labels can be guessed without watching."),
    "unbiased": ("good", "Where these moments lie gives little away."),
    "unclear": ("mixed", "There are too few videos to tell whether these labels can be guessed."),
}
_SYSTEM_VERDICTS = {
    "watches": ("good", "{} watches the video."),
    "leans": ("mixed", "{} watches the video, but leans on where moments usually lie."),
    "guesses": ("bad", "{} guesses: nothing shows that it watches the video."),
    "unclear": ("mixed", "{} may or may not watch: there are too few videos to tell."),
}

# System → split → metric → figure.
Scores = Mapping[str, Mapping[str, Mapping[str, float]]]

_CURVES = {"footage": "with other footage", "noise": "with noise", WORD_PRIOR: "a blind guess"}


def no_verdict(guessed_durations: int, leaks: int) -> Verdict:
    """A video that is taken to end with its last label gives that label's end away, to every guess."""
    reasons = (
        f"{guessed_durations:,} videos have no duration. Below they are taken to end with their last label, which "
        "makes moments look late and guesses too good. Add a duration column, or pass --videos."
    )
    reasons += " Some videos are in more than one split." if leaks else ""
    return Verdict("mixed", "Without the videos' durations there is no verdict.", reasons)


def labels_verdict(bias: Bias, leaks: int) -> Verdict:
    reasons = (
        f"A guess that never sees the video finds {bias.blind:.0f}% of the moments{_in(bias.split)}. "
        f"If moments of the same lengths lay anywhere, it would find {bias.if_scattered:.0f}%."
    )
    if bias.verdict == "biased":
        reasons += " Only what a model scores above that guess shows that it watches."
    if leaks:
        reasons += " Some videos are in more than one split."
    return Verdict(*_LABELS_VERDICTS[bias.verdict], reasons)


def system_verdict(name: str, split: str, answered: AnswerAnalysis, probed: ProbeResults | None) -> Verdict:
    verdict = (probed or answered).verdict
    tone, headline = _SYSTEM_VERDICTS[verdict]
    reasons = (
        f"It finds {answered.recall:.0f}% of the moments{_in(split)}, and the best blind guess {answered.blind:.0f}%"
        f"{_gap('a margin', answered.margin)}. At equal lengths, it finds {answered.common:.0f}% of those in common "
        f"places and {answered.rare:.0f}% of those in rare ones{_gap('a gap', answered.common_above_rare)}."
    )
    if probed:
        sides = probed.sides
        reasons += (
            f" Given the wrong video, it still finds {probed.swapped.recall:.0f}%. With {sides.seconds:.3g} s of other "
            f"footage in front it finds {sides.front:.0f}%, and with the same footage behind {sides.behind:.0f}%"
            f"{_gap('a gap', sides.front_above_behind)}."
        )
    if verdict == "watches" and answered.could_lean():
        reasons += " There are too few videos to rule out that it also leans on where moments usually lie."
    return Verdict(tone, headline.format(name), reasons)


def _gap(noun: str, difference: Difference) -> str:
    value, bounds = _signed(difference)
    return f": {noun} of {value} points" + (f" (95%: {bounds})" if bounds else "")


def _signed(difference: Difference) -> list[str]:
    return [figure(difference.value, signed=True), interval(difference.low, difference.high, signed=True)]


def _in(split: str) -> str:
    return "" if split == ALL else f" in {split}"


def answers_section(answered: Mapping[str, AnswerAnalysis], baselines: BlindBaselines, answers: Spans) -> Section:
    header = ["split", "found", "blind", "margin", "95% interval", "common places", "rare places"]
    header += ["answers at the guess", "truths at the guess"]
    rows = []
    for split, found in answered.items():
        by_place = map(figure, (found.common, found.rare, found.answers_at_prior, found.truths_at_prior))
        rows.append([split, figure(found.recall), figure(found.blind), *_signed(found.margin), *by_place])
    notes = [
        f"In percent. A moment is found if the best answer overlaps it by an IoU of {IOU}. Intervals are over videos.",
        "Common and rare places are the thirds of the moments that the sentence makes most and least likely, among "
        "moments of like length.",
        "A system that follows the prior answers at the blind guess more often than the truth lies there.",
    ]
    places = {
        "truths": relative_spans(baselines.queries),
        "answers": best_spans(answers) / durations_of(baselines.queries),
    }
    picture = location_picture("answers", f"Where the truths and the answers lie, in {baselines.split}.", places)
    title = "The answers"
    return Section(title, [Table(title, header, rows, notes=notes), picture])


def probes_section(probed: ProbeResults, split: str) -> Section:
    rows = [["as it is", figure(probed.curves["noise"][0]), "", "", ""]]
    for name, found in (("swapped for another", probed.swapped), ("shuffled", probed.shuffled)):
        lost = [figure(found.loss.value), interval(found.loss.low, found.loss.high)]
        rows.append([name, figure(found.recall), *lost, figure(found.unmoved)])
    title = "With the video changed"
    header = ["the video", "found", "lost", "95% interval", "answers that stay"]
    notes = [f"In percent, on {split}. The labels stay as they were, so a model that watches must lose."]
    curves = {name: (probed.curves[key], probed.curves[key + BEHIND]) for key, name in _CURVES.items()}
    caption = (
        "A longer video has more places to be wrong, so any model may fall. Only a gap between the same insertion in "
        "front (solid) and behind (dashed) shows a reliance on position."
    )
    axes = ("seconds inserted (ρ)", "% found")
    picture = Picture.of("shifts", caption, draw_sides, probed.seconds, curves, colours_for(list(curves)), *axes)
    return Section(title, [Table(title, header, rows, notes=notes), picture])


def content_section(probed: ContentProbe) -> Section:
    told = {
        "where its middle lies": (probed.middle, "0"),
        "how long it is": (probed.length, "0"),
        "which sentence it goes with": (probed.action, "50"),
    }
    rows = [[name, figure(value), chance] for name, (value, chance) in told.items() if value is not None]
    title = "What a proposal's content tells"
    notes = [
        "A probe reads the vector that meets the query, for each candidate moment or clip of videos that the probe was "
        "not fitted on. Places are in percent of their variance, and sentences in percent of pairs matched rightly.",
        "DCM and DFM aim to hide the place and keep the action. A model can also learn position later, from the edges "
        "of its map, so this takes no part in the verdict.",
    ]
    return Section(title, [Table(title, ["of a proposal", "told", "chance"], rows, notes=notes)])


def scores_section(scores: Scores, conventions: Conventions, is_cross_fitted: bool, notes: Sequence[str]) -> Section:
    splits = list(next(iter(scores.values())))
    metrics = [*headline_recalls(conventions), "mIoU"]

    def cell(found: Mapping[str, float] | None) -> str:
        return " / ".join(figure(found[metric]) for metric in metrics) if found else ""

    rows = [
        [name, PRIORS.get(name, ""), *(cell(found.get(split)) for split in splits)] for name, found in scores.items()
    ]
    fitted = "There is no train split to fit them on, so each fifth of the videos is guessed from the rest."
    about = [
        " / ".join(map(short_name, metrics)) + ".",
        *conventions_notes(conventions.named()),
        fitted if is_cross_fitted else "The guesses are fitted on train.",
    ]
    title = "What guessing scores"
    return Section(title, [Table(title, ["", "answers with", *splits], rows, range(2), about), *notes])


def places_section(labels: Labels, facts: Mapping[str, SplitFacts], words: Sequence[TellingWord]) -> Section:
    first, queries = next(iter(labels.splits.items()))
    header = ["split", "queries", "videos", "median length", "start in the first tenth", "end in the last"]
    rows, notes = [], []
    for split, found in facts.items():
        shares = (f"{share:.0f}%" for share in (found.median_length, found.starting_early, found.ending_late))
        rows.append([split, f"{len(labels.as_written[split]):,}", f"{found.videos:,}", *shares])
    if len(facts) > 1:
        header.append(f"distance from {first}")
        notes.append(f"Distance is the share of the moments that would have to move to lie as in {first}.")
        for row, (split, found) in zip(rows, facts.items(), strict=True):
            row.append("" if split == first else f"{found.distance:.0f}% (chance: {found.distance_by_chance:.0f}%)")
    notes.append("Files: " + "; ".join(dict.fromkeys(found.file for found in facts.values())) + ".")
    places = {split: relative_spans(found) for split, found in labels.splits.items()}
    title = "Where moments lie"
    blocks = (location_picture("locations", "The true moments.", places), Table(title, header, rows, notes=notes))
    if not words:
        return Section(title, [*blocks, "No word clearly gives the place away."])
    usual = 100 * places[first].mean(axis=0)
    rows = [[word, f"{count:,}", f"{start:.0f}%", f"{end:.0f}%"] for word, count, start, end in words]
    rows.append(["any sentence", f"{len(queries):,}", *(f"{share:.0f}%" for share in usual)])
    header = ["word", f"queries in {first}", "mean start", "mean end"]
    return Section(title, [*blocks, Table("Words that give the place away", header, rows, breaks=[len(words)])])


def faults_section(labels: Labels, facts: Mapping[str, SplitFacts], leaks: Sequence[str]) -> Section:
    blocks: list[str | Table] = [f"{leak}." for leak in leaks]
    if len(facts) > 1 and not leaks:
        blocks.append("No video is in two splits.")
    for kind, meaning in (
        ("clipped", "Spans that run past their video, and are clipped"),
        ("dropped", "Spans that are empty or outside their video, and are dropped"),
        ("repeated", "Rows that repeat another exactly"),
    ):
        counts = [f"{count:,} in {split}" for split, found in facts.items() if (count := getattr(found, kind))]
        blocks.append(f"{meaning}: {', '.join(counts) or 'none'}.")
    if worst := worst_spans(labels):
        header = ["split", "video", "sentence", "start", "end", "duration"]
        blocks.append(Table("The worst spans", header, [_span_row(*both) for both in worst], range(3)))
    return Section("Faults in the labels", blocks)


def _span_row(split: str, query: Query) -> list[str]:
    return [split, query.video, query.sentence, *(f"{time:.6g}" for time in (*query.spans[0], query.duration))]
