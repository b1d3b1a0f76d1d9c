"""The queries that a submission to QVHighlights' challenge answers. Those of its test split have no spans."""

from pathlib import Path
from typing import Any

from vmrjax._support.downloads import fetched_folder
from vmrjax._support.text_files import parse_json_or_lines, parse_rows, read_text
from vmrjax.data.annotations import values
from vmrjax.data.annotations.reader import records_in
from vmrjax.data.annotations.times import Times
from vmrjax.ops.queries import Query

FILES = {split: f"highlight_{split}_release.jsonl" for split in ("val", "test")}
_KEYS = ("qid", "query", "vid", "duration")


def read_submitted(folder: str) -> dict[str, list[Query]]:
    """Returns the queries of those of the two files that are there, without their labels."""
    root = Path(folder).expanduser() if folder else fetched_folder("qvhighlights")
    return {split: _read(root / name) for split, name in FILES.items() if (root / name).is_file()}


def _read(path: Path) -> list[Query]:
    def parse(record: Any) -> Query:
        if not isinstance(record, dict) or any(record.get(key) is None for key in _KEYS):
            raise ValueError(f"expected an object with {', '.join(_KEYS)}")
        video, sentence = values.identifier(record["vid"]), values.sentence(record["query"])
        return Query(video, sentence, (), Times().duration(record["duration"]), qid=values.query_id(record["qid"]))

    return parse_rows(path, records_in(parse_json_or_lines(read_text(path), path)), parse)
