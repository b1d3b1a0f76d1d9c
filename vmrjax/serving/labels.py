"""A label, and the checks that it passes before it is stored."""

import math
import secrets
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax._support.printing import FORMULA

SHORTEST_SECONDS = 0.1
# People round a video's length up.
_OVERRUN_SECONDS = 1.0
_SAME_SECONDS = 0.01


class ConflictError(UserError):
    """The labels are no longer as the page saw them."""

    def __init__(self, message: str, id: str = "") -> None:
        super().__init__(message)
        # The label that is in the way.
        self.id = id


class Label(NamedTuple):
    # What the video was last called.
    video: str
    # Both are None if the moment is absent from the video.
    start: float | None
    end: float | None
    sentence: str
    # The span was offered for the sentence, and is not its moment.
    is_wrong: bool = False
    # The video's SHA-256. It is empty for a row of the table whose video has not been in the library yet.
    digest: str = ""
    id: str = ""
    revision: int = 0
    # The cells of the columns that its user added.
    notes: Mapping[str, str] = {}
    # The page's key of the search result that it was made from.
    answer: str = ""
    is_deleted: bool = False
    # The sentence is about what is said, so no model of pictures may be trained on it.
    is_spoken: bool = False

    @classmethod
    def of(cls, video: Any, start: Any, end: Any, sentence: Any, is_wrong: Any = False) -> "Label":
        """Returns the label in its one spelling, or raises a `ValueError`."""
        if not isinstance(video, str) or not video.strip():
            raise ValueError("the video is empty")
        if not isinstance(sentence, str) or not any(map(str.isalnum, sentence)):
            raise ValueError("the sentence has no letter or digit")
        if len(sentence) > limits.SENTENCE_CHARACTERS:
            raise ValueError(f"the sentence is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
        sentence = " ".join("".join(filter(_is_text, sentence)).split())
        if sentence.startswith("'") and FORMULA.match(sentence[1:]):
            sentence = sentence[1:].strip()
        if start is None and end is None and not is_wrong:
            return cls(video.removeprefix("./"), None, None, sentence)
        are_numbers = all(type(time) in (int, float) for time in (start, end))
        if not are_numbers or not 0 <= round(start, 3) < round(end, 3) < math.inf:
            raise ValueError("the start must be 0 or more seconds, and the end later")
        if end > limits.SECONDS:
            raise ValueError(f"the end is over the limit of {limits.SECONDS:,} seconds")
        return cls(video.removeprefix("./"), float(round(start, 3)), float(round(end, 3)), sentence, bool(is_wrong))

    @property
    def claim(self) -> dict[str, Any]:
        """What it says of its video, which is what the page changes and undoes."""
        names = ("start", "end", "sentence", "is_wrong", "is_spoken", "is_deleted")
        return {name: getattr(self, name) for name in names}

    @property
    def gist(self) -> tuple[Any, ...]:
        """Labels that share this are repeats of each other."""
        return self.digest or self.video, *self.claim.values()

    def check_within(self, duration: float) -> None:
        if self.start is None or self.end is None:
            return
        if self.start >= duration or self.end > duration + _OVERRUN_SECONDS:
            raise ValueError(f"{self.video} ends at {duration:.1f} s, and the label at {self.end:g} s")
        if round(self.end - self.start, 3) < SHORTEST_SECONDS:
            raise ValueError(f"a moment lasts at least {SHORTEST_SECONDS} s")

    def contradiction(self, other: "Label") -> str:
        """Returns what the other label says against this one, or ''."""
        if (self.digest, self.sentence, self.is_spoken) != (other.digest, other.sentence, other.is_spoken):
            return ""
        if self.start is None or self.end is None or other.start is None or other.end is None:
            if self.is_wrong or other.is_wrong or self.start == other.start:
                return ""
            return "this is not in the video" if other.start is None else f"this is at {other.start:g} s in the video"
        if self.is_wrong == other.is_wrong or abs(self.start - other.start) + abs(self.end - other.end) > _SAME_SECONDS:
            return ""
        return f"this moment is {'wrong' if other.is_wrong else 'right'}"


def new_id() -> str:
    """The letter keeps a spreadsheet from taking it for a number."""
    return f"L{secrets.token_hex(6)}"


def _is_text(character: str) -> bool:
    """Control and formatting codes are not, but for the two joiners that Persian and emoji are spelled with."""
    return (
        character.isspace() or character in "\u200c\u200d" or unicodedata.category(character) not in ("Cc", "Cf", "Cs")
    )
