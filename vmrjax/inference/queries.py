"""Reads and checks what a search is asked, before anything is encoded.

A filter has one name in the command, in Python and over HTTP, so its errors give that name without dashes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support import limits
from vmrjax._support.errors import UserError, suggestion
from vmrjax._support.text_files import filled_lines, parse_rows, read_text
from vmrjax.data.encoded import PICTURES, SPEECH

# A sentence, or a picture's vector.
Query = str | Float[np.ndarray, " width"]
# Names of streams, or one text with commas between them.
Streams = str | Sequence[str] | None

_STREAMS = PICTURES, SPEECH


def check_query(query: Query, top_k: int) -> None:
    is_vector = isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind == "f"
    if not is_vector:
        check_sentence(query)
    if top_k < 1:
        raise UserError(f"--top_k={top_k}: expected 1 or more.")


def check_sentence(sentence: object) -> None:
    if not isinstance(sentence, str):
        raise UserError(f"The query is {sentence!r:.40}, and not a sentence.")
    if not any(map(str.isalnum, sentence)):
        raise UserError("The query is empty: it has no letter or digit. Describe what is seen or said.")


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise UserError(f"--threshold={threshold:g}: expected a strength between 0 and 1, such as 0.5.")


def read_per_video(given: int | str | None) -> int | None:
    if given is None or not (text := str(given).strip()):
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise UserError(f"per_video={text:.40}: expected a whole number, 1 or more.")
    return int(text)


def read_stream_names(given: Streams) -> list[str]:
    """Returns the streams that are asked for by name. None are, if all that there are should be searched."""
    parts = given.split(",") if isinstance(given, str) else given or ()
    names = [name for part in parts if (name := part.strip().lower())]
    for name in names:
        if name not in _STREAMS:
            raise UserError(f"streams: there is no stream {name!r:.40}. {suggestion(name, _STREAMS)}")
    return names


def read_queries(path: Path) -> list[str]:
    """Returns a text file's queries, one for each line that is not blank."""

    def checked(line: str) -> str:
        if not any(map(str.isalnum, line)):
            raise ValueError("the query has no letter or digit")
        if len(line) > limits.SENTENCE_CHARACTERS:
            raise ValueError(f"the query is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
        return line.strip()

    if not (queries := parse_rows(path, filled_lines(read_text(path)), checked)):
        raise UserError(f"{path}: the file holds no queries. Write one on each line.")
    return queries
