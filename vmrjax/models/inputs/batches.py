"""A batch is drafted as examples, which methods may add to, and then turned into arrays of static shapes."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.inputs.windows import Windows, seen_in
from vmrjax.ops.tokens import LONGEST_WORD, SHORTEST_WORD, Tokens

Arrays = dict[str, Any]

_ROW_STEP, _WORD_STEP = 8, 32
_STANDARD_ERRORS = 2
# So much of a packed step is attention, which still follows the padded length.
_UNPACKED_SHARE = 0.25


class Tokeniser(Protocol):
    @property
    def max_words(self) -> int: ...
    def split(self, sentence: str) -> tuple[str, ...]: ...


class Batch(NamedTuple):
    """A table of videos, and a table of queries that point into it. What methods add follows the examples."""

    videos: Arrays
    tokens: Tokens
    targets: Arrays
    video_index: Int[np.ndarray, " queries"]
    # The rows of the queries that were sampled for this step.
    examples: Int[np.ndarray, " examples"]
    # What each method drew, under its name.
    drawn: dict[str, Arrays]


class PadShapes(NamedTuple):
    """The sizes that every batch of a run is padded to, so that the step compiles once for each."""

    rows: int
    words: int
    characters: int
    # Smaller numbers of rows, in rising order, for the training batches that fit in one.
    fewer_rows: tuple[int, ...] = ()
    # Unless 0, the videos of a batch have at most so many rows on average. `fitted_to` withdraws that where untrue.
    mean_rows: int = 0

    @classmethod
    def of(cls, examples: Iterable[Example], vocabulary: Tokeniser) -> "PadShapes":
        examples = list(examples)
        sentences = [vocabulary.split(example.sentence) for example in examples]
        longest_word = max(len(word) for words in sentences for word in words)
        characters = min(max(longest_word, SHORTEST_WORD), LONGEST_WORD)
        return cls(max(example.video.rows for example in examples), max(map(len, sentences)), characters)

    def with_room_for(self, examples: Sequence[Example], vocabulary: Tokeniser) -> "PadShapes":
        """Returns these sizes, grown to hold the examples. They grow in large steps, since each one compiles anew."""
        rows = max(example.video.rows for example in examples)
        words = max(len(vocabulary.split(example.sentence)) for example in examples)
        rows = self.rows if rows <= self.rows else 2 ** math.ceil(math.log2(rows))
        if words <= self.words:
            return self._replace(rows=rows)
        return self._replace(rows=rows, words=min(math.ceil(words / _WORD_STEP) * _WORD_STEP, vocabulary.max_words))

    def with_fewer_rows(self, examples: Sequence[Example], batch_size: int) -> "PadShapes":
        """Adds the size that saves most padding."""
        lengths, sizes = _sorted_rows(examples), range(_ROW_STEP, self.rows, _ROW_STEP)
        choices = [self._replace(fewer_rows=tuple(sorted({*self.fewer_rows, size}))) for size in sizes]
        return min(choices, key=lambda choice: choice._padded_rows(lengths, batch_size), default=self)

    def with_mean_rows(self, examples: Sequence[Example], batch_size: int) -> "PadShapes":
        """Adds a mean that nearly every batch keeps to."""
        lengths = _sorted_rows(examples).clip(max=self.rows)
        return self._replace(mean_rows=math.ceil(lengths.mean() + _STANDARD_ERRORS * lengths.std() / batch_size**0.5))

    def cost(self, examples: Sequence[Example], batch_size: int) -> float:
        """Returns the time of an average step, where one that is padded to `rows` takes 1."""
        padded = self._padded_rows(_sorted_rows(examples), batch_size)
        packed = min(self.mean_rows or padded, padded)
        return (_UNPACKED_SHARE * padded + (1 - _UNPACKED_SHARE) * packed) / self.rows

    def fitted_to(self, videos: Sequence[Video]) -> "PadShapes":
        if self.mean_rows and sum(min(video.rows, self.rows) for video in videos) > self.mean_rows * len(videos):
            return self._replace(mean_rows=0)
        longest = max(video.rows for video in videos)
        return self._replace(rows=next((rows for rows in self.fewer_rows if rows >= longest), self.rows))

    def _padded_rows(self, lengths: Int[np.ndarray, " examples"], batch_size: int) -> float:
        """Returns the rows that a batch is padded to on average. `lengths` are in rising order."""
        fitting = (np.searchsorted(lengths, self.fewer_rows, side="right") / len(lengths)) ** batch_size
        return float(np.diff(fitting, prepend=0, append=1) @ [*self.fewer_rows, self.rows])


def _sorted_rows(examples: Sequence[Example]) -> Int[np.ndarray, " examples"]:
    return np.sort([example.video.rows for example in examples])


class Pool:
    """The training examples and absent queries, for methods to draw from, and the windows that they are seen in."""

    def __init__(
        self, examples: Sequence[Example], windows: Windows | None = None, absent: Sequence[Example] = ()
    ) -> None:
        self.examples, self.windows, self.absent = examples, windows, absent
        self.by_video: dict[str, list[Example]] = collections.defaultdict(list)
        for example in examples:
            self.by_video[example.video.name].append(example)
        # An absent query is about the video of some example, or about one that never comes into a batch.
        self.absent_by_video: dict[str, list[Example]] = {}
        self.absent_elsewhere: list[Example] = []
        for query in absent:
            if query.video.name in self.by_video:
                self.absent_by_video.setdefault(query.video.name, []).append(query)
            else:
                self.absent_elsewhere.append(query)

    @functools.cached_property
    def most_spans(self) -> int:
        return max(len(example.spans) for example in self.examples)

    @functools.cached_property
    def gists_by_video(self) -> dict[str, set[str]]:
        return {name: {example.gist for example in examples} for name, examples in self.by_video.items()}


@dataclasses.dataclass
class Draft:
    """The batch that `Method.draw` gets. A method must add as many videos and queries at one step as at any other."""

    pool: Pool
    examples: Sequence[Example]
    random: np.random.Generator
    videos: list[Video] = dataclasses.field(default_factory=list)
    queries: list[Example] = dataclasses.field(default_factory=list)
    video_index: list[int] = dataclasses.field(default_factory=list)
    # What each method drew, under its name.
    drawn: dict[str, Arrays] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for example in self.examples:
            self.add_query(example, self.add_video_of(example))

    def add_video_of(self, example: Example) -> int:
        windows = self.pool.windows
        self.videos.append(windows.draw(example, self.random) if windows else example.video)
        return len(self.videos) - 1

    def add_query(self, example: Example, video_index: int) -> int:
        self.queries.append(seen_in(example, self.videos[video_index]))
        self.video_index.append(video_index)
        return len(self.queries) - 1


def stack(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def spans_and_rows(
    queries: Sequence[Example], count: int = 0
) -> tuple[Float[np.ndarray, "queries spans 2"], Int[np.ndarray, " queries"]]:
    """Returns the spans as shares of their videos, and those videos' rows. Each query's repeat to fill `count`."""
    count = count or max(len(query.spans) for query in queries)
    spans = np.array([(query.spans * count)[:count] for query in queries])
    durations = np.array([query.video.duration for query in queries])
    return spans / durations[:, None, None], np.array([query.video.rows for query in queries], np.int32)
