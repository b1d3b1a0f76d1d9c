"""A sentence about a video, with its true moments."""

import dataclasses
from collections.abc import Mapping

from vmrjax.ops.spans import Span

# The spans of a sentence that is about nothing in the video. Datasets write them so, and fingerprints hash them.
ABSENT = ((0.0, 0.0),)
Highlights = Mapping[int, tuple[int, ...]]


@dataclasses.dataclass(frozen=True, slots=True)
class Query:
    """One sentence about one video. Its spans, in seconds, are its true windows or its annotators' opinions."""

    video: str
    sentence: str
    spans: tuple[Span, ...]
    duration: float | None = None
    split: str | None = None
    qid: str | None = None
    # QVHighlights' grades: each annotator's, from 0 to 4, by the index of the clip. Fingerprints leave them out.
    highlights: Highlights | None = dataclasses.field(default=None, repr=False, compare=False)
    # The SHA-256 of the video that was labelled, if the page's table gives it.
    footage: str = dataclasses.field(default="", repr=False, compare=False)

    @property
    def is_absent(self) -> bool:
        """Whether the label says that the moment is not in the video."""
        return self.spans == ABSENT
