"""Zero-shot search's decoder: it finds the scene among a video's shots, and then the action inside a long shot."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vmrjax.ops import evidence
from vmrjax.ops.evidence import ACTION, LEAST_SPREAD, SPREAD, TYPICAL_SECONDS, Cues, Weights
from vmrjax.ops.expected_iou import VOTERS, best_by_expected_iou
from vmrjax.ops.profiles import Profiles
from vmrjax.ops.shots import is_lively, shot_edges

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    PerRow = Float[np.ndarray, " rows"]

# Every span up to this long is a candidate. Of the longer ones, only the best that opens or closes at each row is.
_SHORT_SECONDS = 24
# Only so many of the likeliest spans are weighed by their variety, which takes their rows' whole width.
_SHORTLIST = 300
# A hump counts up to this many standard deviations, or a span would gain by overhanging a sharp, clear match.
_BEND = 1
# A scene's typical length, and the length beyond which a shot is searched inside, in typical actions.
_SCENE, _LONG_SHOT = 1.125, 3.25


class Course(NamedTuple):
    """What labels say of how an action unfolds: a curve that rises across it, and one that is highest at its ends."""

    curves: Float[np.ndarray, "rows 2"]
    # The logits of that trend and that bend, in units of each curve's spread in the shot.
    weights: Float[np.ndarray, " 2"]


class Decoder(NamedTuple):
    typical_seconds: float = TYPICAL_SECONDS
    spread: float = SPREAD
    by_expected_iou: bool = True
    # Without it, one pass over the whole video takes the default `Weights`.
    by_shots: bool = True
    action: Weights = ACTION
    scene: Weights = Weights(oddity=0, motion=0, lead=0, steepness=2, gain=0.08, scan=0.6, cut=2.8)

    def spans(
        self,
        cosines: PerRow,
        directions: Float[np.ndarray, "rows width"],
        cues: Cues,
        row_seconds: float,
        free: Bool[np.ndarray, " rows"] | None = None,
        heights: PerRow | None = None,
        course: Course | None = None,
    ) -> Iterator[tuple[int, int]]:
        """Yields disjoint spans, best first, as their first row and the row after their last, until no row is left.

        Each span's rows are cleared in `free`, where the caller may clear more before it asks for the next. With
        `heights`, each span holds the highest row that was left.
        """
        rows = len(cosines)
        free = np.ones(rows, bool) if free is None else free
        if np.ptp(cosines) < LEAST_SPREAD:
            free[:] = False
            yield 0, rows
            return
        cuts = shot_edges(directions) if self.by_shots else np.array([0, rows])

        @functools.cache
        def stretch(start: int, end: int, has_cuts: bool) -> _Stretch:
            weights, seconds = (self.scene, _SCENE) if has_cuts else (self.action if self.by_shots else Weights(), 1)
            own, within = slice(start, end), Cues(*(cue[:, start:end] for cue in cues))
            decoder = self._replace(typical_seconds=seconds * self.typical_seconds)
            unfolding = course._replace(curves=course.curves[own]) if course and not has_cuts else None
            return _Stretch(decoder, weights, cosines[own], directions[own], within, row_seconds, unfolding)

        def is_long(start: int, end: int) -> bool:
            return (end - start) * row_seconds > _LONG_SHOT * self.typical_seconds > 0

        @functools.cache
        def holds_actions(start: int, end: int) -> bool:
            """A short shot is one moment, and so is one in which nothing happens."""
            return (2 * (end - start) > rows or is_long(start, end)) and is_lively(directions[start:end])

        def best(start: int, end: int, peak: int | None) -> tuple[int, int]:
            has_cuts = bool(np.any((start < cuts) & (cuts < end)))
            found = stretch(start, end, has_cuts).best(free[start:end], None if peak is None else peak - start)
            first, stop = (start + row for row in found)
            if not has_cuts:
                return first, stop
            shares = np.diff(cuts.clip(first, stop)) / (stop - first)
            shot = cuts[shares.argmax() :][:2].tolist()
            if shares.max() > 0.5 and (peak is None or shot[0] <= peak < shot[1]) and holds_actions(*shot):
                return best(shot[0], shot[1], peak)
            # Beside something far below them all, such as noise, any scenes look alike. So they are compared again.
            if shares.max() < 1 and rows / 2 < stop - first < end - start and is_long(first, stop):
                return best(first, stop, peak)
            return first, stop

        while free.any():
            first, stop = best(0, rows, None if heights is None else int(np.where(free, heights, -np.inf).argmax()))
            free[first:stop] = False
            yield first, stop


class _Stretch:
    """The logits of the spans of a video, or of one shot, in units of its own spread."""

    def __init__(
        self,
        decoder: Decoder,
        weights: Weights,
        cosines: PerRow,
        directions: Float[np.ndarray, "rows width"],
        cues: Cues,
        row_seconds: float,
        course: Course | None,
    ) -> None:
        self._directions = directions
        every = np.ones((1, len(cosines)), bool)
        self._weights, self._row_seconds, self._voters = weights, row_seconds, VOTERS if decoder.by_expected_iou else 1
        self._likeness = evidence.likeness_of(cosines[None].astype(np.float64), cues, every, weights)
        self._opens, self._closes = (logits[0] for logits in evidence.end_logits(cues, every, weights))
        self._scanned = np.concatenate([[0], np.cumsum(evidence.scan_curve(self._likeness, every, weights))])
        seconds = np.arange(1, len(cosines) + 1) * row_seconds
        self._prior = evidence.length_prior(seconds, decoder.typical_seconds, decoder.spread)
        self._profiles = Profiles(self._likeness.curve.T) if weights.hump else None
        self._course = course and Profiles(course.weights * course.curves / (course.curves.std(axis=0) + LEAST_SPREAD))

    def best(self, free: Bool[np.ndarray, " rows"], peak: int | None) -> tuple[int, int]:
        opens, closes, scanned, row_seconds = self._opens, self._closes, self._scanned, self._row_seconds
        by_row = evidence.row_evidence(self._likeness, free[None], self._weights)[0] * min(row_seconds, 1)
        # A row that is taken outweighs all others, so no span across it can be the best for its end.
        through = np.cumsum(np.where(free, by_row, -np.abs(by_row).sum() - opens.max() - closes.max() - 1))
        opening = opens - np.concatenate([[0], through[:-1]])
        closing = closes + through
        firsts, lasts = _candidates(opening, closing, max(round(_SHORT_SECONDS / row_seconds), 1))
        if peak is not None:
            are_around = (firsts <= peak) & (peak <= lasts)
            firsts, lasts = firsts[are_around], lasts[are_around]
        taken = np.concatenate([[0], np.cumsum(~free)])
        logits = opening[firsts] + closing[lasts] + self._prior[lasts - firsts]
        totals = scanned[lasts + 1] - scanned[firsts]
        logits += evidence.scan_statistic(totals, lasts + 1 - firsts, len(free), row_seconds)
        logits[taken[firsts] != taken[lasts + 1]] = -np.inf
        edges = np.stack([firsts, lasts + 1], axis=1)
        if self._course:
            _, trend, bend = self._course.of(edges)
            logits += trend[:, 0] + bend[:, 1]
        if self._profiles:
            logits -= self._weights.hump * self._profiles.of(edges).bend[:, 0].clip(-_BEND, _BEND)
        if self._weights.variety:
            edges, logits = _likeliest(edges, logits, _SHORTLIST)
            logits += self._weights.variety * self._variety(edges)
        edges, logits = _likeliest(edges, logits, self._voters)
        first, stop = best_by_expected_iou(edges[None], logits[None])[0].tolist()
        return first, stop

    @functools.cached_property
    def _sums(self) -> tuple[Float[np.ndarray, "rows+1 width"], Float[np.ndarray, " rows+1"]]:
        """The running sums of the rows' changes from their mean, and of the changes' squares."""
        changes = np.pad(self._directions - self._directions.mean(axis=0), ((1, 0), (0, 0)))
        return changes.cumsum(axis=0), np.vecdot(changes, changes).cumsum(dtype=np.float64)

    def _variety(self, edges: Int[np.ndarray, "spans 2"]) -> Float[np.ndarray, " spans"]:
        (sums, squares), (firsts, stops) = self._sums, edges.T
        totals, lengths = sums[stops] - sums[firsts], stops - firsts
        variances = (squares[stops] - squares[firsts] - np.vecdot(totals, totals) / lengths) / lengths
        return evidence.variety(variances, squares[-1] / len(self._directions), lengths)


def _likeliest(
    edges: Int[np.ndarray, "spans 2"], logits: Float[np.ndarray, " spans"], count: int
) -> tuple[Int[np.ndarray, "kept 2"], Float[np.ndarray, " kept"]]:
    kept = np.argpartition(-logits, min(count, len(logits)) - 1)[:count]
    return edges[kept], logits[kept]


def _candidates(
    opening: PerRow, closing: PerRow, short: int
) -> tuple[Int[np.ndarray, " spans"], Int[np.ndarray, " spans"]]:
    """Returns the first and the last rows of all spans of up to `short` rows, and of the best longer ones."""
    rows = np.arange(len(opening))
    firsts, extra = np.nonzero(rows[:, None] + np.arange(min(short, len(rows))) < len(rows))
    best_first = _best_so_far(opening)
    best_last = len(rows) - 1 - _best_so_far(closing[::-1])[::-1]
    long = np.unique(np.concatenate([best_first * len(rows) + rows, rows * len(rows) + best_last]))
    long_firsts, long_lasts = np.divmod(long[long % len(rows) - long // len(rows) >= short], len(rows))
    return np.concatenate([firsts, long_firsts]), np.concatenate([firsts + extra, long_lasts])


def _best_so_far(values: PerRow) -> Int[np.ndarray, " rows"]:
    """Returns, for each row, the row up to it with the highest value."""
    return np.maximum.accumulate(np.where(values == np.maximum.accumulate(values), np.arange(len(values)), 0))
