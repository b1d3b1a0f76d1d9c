"""Draws one query: the truth and each system's answer on a timeline, and the models' score maps."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmrjax.analysis.documents.pictures import label
from vmrjax.analysis.figures.charts import Colours
from vmrjax.inference.predictor import ScoreMap
from vmrjax.ops.queries import Query

_ROW_INCHES = 0.25
_MAP_INCHES = 2.9
_BAR_HEIGHT = 0.6


def draw_answers(
    query: Query, answers: Mapping[str, Sequence[float]], maps: Mapping[str, ScoreMap], colours: Colours
) -> Figure:
    """Draws each system's best span from `answers`, and below them the score maps of those that are in `maps`."""
    heights = [1 + _ROW_INCHES * (len(answers) + 1), *([_MAP_INCHES] if maps else [])]
    figure = Figure(figsize=(max(7, _MAP_INCHES * len(maps)), sum(heights)))
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    _timeline(parts[0].add_subplot(), query, answers, colours)
    for index, (name, scores) in enumerate(maps.items()):
        _score_map(parts[1].add_subplot(1, len(maps), index + 1), query, name, answers[name], scores)
    return figure


def _timeline(axes: Axes, query: Query, answers: Mapping[str, Sequence[float]], colours: Colours) -> None:
    for start, end in query.spans:
        axes.barh(0, end - start, _BAR_HEIGHT, start, color="black", alpha=1 if len(query.spans) == 1 else 0.5)
        axes.axvspan(start, end, color="black", alpha=0.08, linewidth=0)
    for row, (name, (start, end)) in enumerate(answers.items(), 1):
        axes.barh(row, end - start, _BAR_HEIGHT, start, color=colours[name])
    axes.set_yticks(range(len(answers) + 1), ["truth", *(label(name, 30) for name in answers)])
    axes.set(xlim=(0, query.duration), ylim=(len(answers) + 0.6, -0.6), xlabel="seconds")
    axes.set_title(f"“{label(query.sentence, 75)}”")


def _score_map(axes: Axes, query: Query, name: str, answer: Sequence[float], scores: ScoreMap) -> None:
    duration = query.duration or 1
    # Proposal (i, j) starts at clip i and ends after clip j; each square is centred on those two times.
    half = duration / len(scores) / 2
    image = axes.imshow(scores, origin="lower", extent=(half, duration + half, -half, duration - half), vmin=0)
    starts, ends = zip(*query.spans, strict=True)
    axes.plot(ends, starts, "o", markersize=11, markerfacecolor="none", mec="red", mew=2, label="truth")
    axes.plot(answer[1], answer[0], "kx", markersize=6, mew=2, label="answer")
    axes.set(title=label(name, 26), xlabel="end (seconds)", ylabel="start (seconds)")
    axes.legend(loc="upper left", handletextpad=0.2, borderaxespad=0)
    axes.figure.colorbar(image, ax=axes, shrink=0.75)
