"""A video, and a query about it."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from vmrjax.ops.queries import Highlights, Query
from vmrjax.ops.resampling import Features
from vmrjax.ops.spans import Span

_NOT_LETTERS = re.compile(r"[\W_]+")


@dataclasses.dataclass(frozen=True)
class Video:
    """A video whose features are read on demand. `rows` counts its time steps, and is 0 without features."""

    name: str
    duration: float
    rows: int
    read: Callable[[], Features] = dataclasses.field(compare=False, repr=False)
    # For a window, the second of the whole video at which it starts.
    offset: float = 0.0


@dataclasses.dataclass(frozen=True)
class Example:
    """A query, with its true moments in seconds."""

    video: Video
    sentence: str
    spans: tuple[Span, ...]
    # As in a `Query`. A copy whose moment was moved has none.
    highlights: Highlights | None = dataclasses.field(default=None, repr=False, compare=False)

    @functools.cached_property
    def summed_grades(self) -> Int[np.ndarray, " clips+1"]:
        """The sum of the annotators' grades of each clip, or −1 where they gave none, as after the last."""
        given = self.highlights or {}
        return np.array([round(sum(given.get(clip, (-1,)))) for clip in range(max(given, default=0) + 2)])

    @functools.cached_property
    def gist(self) -> str:
        """The sentence in a form that ignores its case, spacing and punctuation."""
        return gist_of(self.sentence)

    @classmethod
    def without_features(cls, query: Query) -> "Example":
        assert query.duration
        video = Video(query.video, query.duration, 0, lambda: np.zeros((0, 1), np.float32))
        return cls(video, query.sentence, query.spans)

    def as_query(self) -> Query:
        return Query(self.video.name, self.sentence, self.spans, self.video.duration, highlights=self.highlights)


def gist_of(sentence: str) -> str:
    """Returns the sentence's letters and digits, which are the same whatever its case, spacing and punctuation."""
    return _NOT_LETTERS.sub("", unicodedata.normalize("NFKC", sentence).casefold())
