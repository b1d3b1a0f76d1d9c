"""What `score` takes for annotations and for predictions: a file, or a list of its rows or of plain spans."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError

Scored = str | os.PathLike[str] | Iterable[Any]


class Source(NamedTuple):
    place: Path
    # A list is read as the JSON file that would hold it, so the two cannot differ. This is None for a file.
    text: str | None = None
    # Plain spans name no query, and so pair by their order.
    is_plain: bool = False


def source_of(given: Scored, name: str, spans_key: str) -> Source:
    if isinstance(given, str | os.PathLike):
        return Source(Path(given).expanduser())
    try:
        if isinstance(given, Mapping):
            return Source(Path(name), _as_json(given))
        rows = list(given.tolist() if hasattr(given, "tolist") else given)
        if is_plain := not any(isinstance(row, Mapping) for row in rows):
            rows = [
                {"video": f"video {number}", "sentence": f"query {number}", spans_key: spans}
                | ({"presence": spans.presence} if hasattr(spans, "presence") else {})
                for number, spans in enumerate(rows, 1)
            ]
        return Source(Path(name), _as_json(rows), is_plain)
    except (TypeError, AttributeError, ValueError):
        raise UserError(
            f"{name}: expected a file, a list of its rows, or for each query a span or a list of spans, in seconds. "
            f"Found {given!r:.80}."
        ) from None


def _as_json(document: Any) -> str:
    return json.dumps(document, default=lambda value: dict(value) if isinstance(value, Mapping) else value.tolist())
