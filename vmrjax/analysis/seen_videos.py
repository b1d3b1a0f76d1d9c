"""Reads lists of videos that a feature extractor was trained on, and splits the test videos by them."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.downloads import fetched_folder
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import filled_lines, parse_json_or_lines, parse_rows, read_bytes, read_text
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.columns import find_columns
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.annotations.sheets import SEPARATORS
from vmrjax.data.annotations.values import identifier, is_blank, tidy
from vmrjax.data.annotations.workbooks import read_workbook
from vmrjax.data.video_ids import NameIndex, has_video_extension, without_extension
from vmrjax.ops.queries import Query

# This is added to the name of a split.
UNSEEN = ", unseen videos"
CHARADES_CD_FILE = "charades_test_ood.json"
_CHARADES_CD_NOTE = (
    "Of Charades-CD's 1,442 test_ood videos, 1,156 are Charades training videos, which I3D features that were "
    "fine-tuned on Charades may have seen."
)
_ADVICE = (
    "For the figures on the others alone, pass --seen=Charades_v1_train.csv (vmrjax fetch charades_sta brings it)."
)
_CHARADES_TRAIN = "Charades_v1_train.csv"
_HEADER_ROWS = 5
_LONGEST_LINE = 100_000


class UnseenPart(NamedTuple):
    """The rows of a split whose videos are not listed as seen, and how many videos there are of each kind."""

    rows: list[int]
    unseen_videos: int
    seen_videos: int

    @property
    def is_new_split(self) -> bool:
        return bool(self.unseen_videos and self.seen_videos)


def read_seen(path: Path) -> frozenset[str]:
    """Returns the ids in annotations, in a table's column of ids or else its first, or in a plain list."""
    if path.suffix.lower() == ".xlsx":
        sheets = [[cells for _, cells in rows] for rows in read_workbook(read_bytes(path), path).values()]
        ids = [video for rows in sheets for video in _in_column(rows, _id_column(rows))]
    elif path.suffix.lower() in (".json", ".jsonl"):
        listed = parse_json_or_lines(read_text(path), path)
        is_plain = isinstance(listed, list) and all(isinstance(video, str | int) for video in listed)
        ids = listed if is_plain else [query.video for query in read_annotations(path).queries]
    else:
        ids = _in_text(read_text(path))
    texts = [("an id", video) for video in ids if not is_blank(video)]
    named = [video for video in parse_rows(path, texts, _id) if video]
    if not named:
        raise UserError(f"{path}: the file lists no videos.")
    return frozenset(map(without_extension, named))


def _id(cell: Any) -> str:
    # A line of text need not be an id at all, so it is only tidied.
    return tidy(cell) if isinstance(cell, str) else identifier(cell)


def _in_text(text: str) -> list[str]:
    lines = [line[:_LONGEST_LINE] for _, line in filled_lines(text)]
    separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in lines))
    rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    if header := _id_column(rows):
        return _in_column(rows, header)
    # A plain list has whole lines, and Charades-STA's text the first word of each.
    words = [line.split()[0] for line in lines if not has_video_extension(line.strip())]
    return [*_in_column(rows, None), *lines, *words]


def _id_column(rows: list[list[Any]]) -> tuple[int, int] | None:
    """Returns the row and the column of the heading that most clearly stands for videos."""
    headings = [
        (found["video"].doubt, row, column)
        for row, cells in enumerate(rows[:_HEADER_ROWS])
        for column, cell in enumerate(cells)
        if "video" in (found := find_columns([cell], ReadOptions()))
    ]
    return min(headings)[1:] if headings else None


def _in_column(rows: list[list[Any]], header: tuple[int, int] | None) -> list[Any]:
    row, column = header or (-1, 0)
    return [cells[column] for index, cells in enumerate(rows) if index != row and column < len(cells)]


def charades_train_list(folder: Path | None) -> Path | None:
    """Returns Charades' own list of training videos, if it lies beside Charades-CD's files or was fetched."""
    near = (folder, folder.resolve().parent / "charades_sta") if folder else ()
    places = (place / _CHARADES_TRAIN for place in (*near, fetched_folder("charades_sta")))
    return next((place for place in places if place.is_file()), None)


def charades_cd_notes(seen: frozenset[str] | None) -> list[str]:
    return [_CHARADES_CD_NOTE, _ADVICE] if seen is None else [_CHARADES_CD_NOTE]


def unseen_part(queries: Sequence[Query], seen: frozenset[str]) -> UnseenPart:
    """Returns the part of a split that is not listed. An id that might mean a listed video counts as seen."""
    listed = NameIndex((video, video) for video in seen)
    videos = {query.video for query in queries}
    unseen = {video for video in videos if not listed.find(video)}
    rows = [row for row, query in enumerate(queries) if query.video in unseen]
    return UnseenPart(rows, len(unseen), len(videos - unseen))
