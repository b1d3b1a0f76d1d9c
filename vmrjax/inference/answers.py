"""What a search returns, and how it is put into words and JSON."""

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from vmrjax._support.printing import clock_time, printable
from vmrjax._support.tables import Table
from vmrjax.data.encoded import PICTURES, STATUS_NOTES, EncodedVideo

Item = TypeVar("Item")
Other = TypeVar("Other")

_FAIR, _STRONG = 0.25, 0.6
_WORDS_WIDTH, _WORDS_LINES = 96, 3


@dataclasses.dataclass(frozen=True)
class Match:
    """A moment in one of a library's videos. It unpacks as (video, start, end, score)."""

    video: EncodedVideo
    start: float
    end: float
    score: float
    stream: str = PICTURES
    # What is said there, if speech found it.
    words: str = ""
    # From 0 to 1: about the share of true queries whose best answer was weaker, on validation. None if unknown.
    strength: float | None = None
    # Whether it is under a floor that right answers hardly ever are, by a measurement. If all are, nothing matches.
    is_faint: bool = False

    def __iter__(self) -> Iterator[Any]:
        return iter((self.video, self.start, self.end, self.score))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


class Found(list[Item]):
    """A list of moments or matches, best first, with the search's `nothing_matches`, `notes` and `presence`."""

    def __init__(
        self,
        items: Iterable[Item] = (),
        presence: float | None = None,
        unsearched: Iterable[str] = (),
        nothing_matches: bool = False,
        undated: int = 0,
        remarks: Iterable[str] = (),
    ) -> None:
        super().__init__(items)
        # The probability that the moment is anywhere in the pictures that were searched, if a calibration gives one.
        self.presence = presence
        # A library's files of features that are damaged, and so gave no answer.
        self.unsearched = sorted(unsearched)
        # Whether all the answers are faint.
        self.nothing_matches = nothing_matches
        # How many videos `after` or `before` left out for having no date.
        self.undated = undated
        self._remarks = list(remarks)

    def holding(self, items: Iterable[Other]) -> "Found[Other]":
        """Returns the same search's outcome with other items."""
        return Found(items, self.presence, self.unsearched, self.nothing_matches, self.undated, self._remarks)

    @property
    def notes(self) -> list[str]:
        """What to say beside the answers."""
        notes = self._remarks.copy()
        if self.nothing_matches:
            notes.append("Nothing matches. These are only the nearest." if self else "Nothing matches.")
        if self.undated:
            notes.append(f"{self.undated:,} video(s) have no recording date, and were not searched.")
        return notes


def strength_word(strength: float | None) -> str:
    if strength is None:
        return ""
    return "strong" if strength >= _STRONG else "fair" if strength >= _FAIR else "weak"


def as_json(query: str, matches: Found[Match]) -> dict[str, Any]:
    """Returns what `predict --json` prints."""
    return {
        "query": query,
        "moments": [match[1:] for match in matches],
        "videos": [match.video.name for match in matches],
        "status": [match.video.status() for match in matches],
        "streams": [match.stream for match in matches],
        "words": [match.words for match in matches],
        "strengths": [match.strength for match in matches],
        "nothing_matches": matches.nothing_matches,
        "notes": matches.notes,
        "presence": matches.presence,
        "unsearched": matches.unsearched,
        "undated": matches.undated,
    }


def as_text(matches: Found[Match], names_videos: bool) -> str:
    """Returns what `predict` prints: a table with what is said under each row, and then any notes."""
    if not matches:
        return "\n".join(matches.notes)
    statuses = [STATUS_NOTES[match.video.status()] for match in matches]
    figures = {
        "": [str(rank) for rank in range(1, len(matches) + 1)],
        "start": [clock_time(match.start) for match in matches],
        "end": [clock_time(match.end) for match in matches],
        "score": [f"{match.score:.3f}" for match in matches],
    }
    if all(match.strength is not None for match in matches):
        # Two streams' scores do not compare, and their strengths do.
        del figures["score"]
    texts = {
        "strength": [
            "" if one.strength is None else f"{one.strength:.2f} {strength_word(one.strength)}" for one in matches
        ],
        "stream": [match.stream for match in matches],
        "video": [
            " ".join(filter(None, [printable(match.video.name) if names_videos else "", note and f"({note})"]))
            for match, note in zip(matches, statuses, strict=True)
        ],
    }
    columns = figures | {name: cells for name, cells in texts.items() if any(cells)}
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    header, *lines = Table.of(rows, range(len(figures), len(columns))).as_text().splitlines()
    said = (textwrap.wrap(printable(match.words), _WORDS_WIDTH, max_lines=_WORDS_LINES) for match in matches)
    shown = ["\n    ".join([line, *words]) for line, words in zip(lines, said, strict=True)]
    return "\n".join([header, *shown, *map(printable, matches.notes)])
