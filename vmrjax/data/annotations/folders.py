"""Reads the user's own annotations, from one table or a folder of them, and sorts them into splits."""

import collections
import dataclasses
import hashlib
import logging
import re
from pathlib import Path

from vmrjax._support.errors import UserError, file_errors, first_few
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.reader import read_annotations
from vmrjax.data.annotations.values import split_in_name
from vmrjax.data.video_ids import bare_id

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".ndjson")
_OF_TOOLS = (".eaf", ".boris", ".edl", ".srt", ".vtt")
_MAIN_TESTS = {"test", "test_iid"}
# Hidden files, Excel's lock files, notes, and what benchmarks ship beside their annotations.
_NOT_ANNOTATIONS = re.compile(
    r"\.|~\$|readme|licen[cs]e|charades_v1_|charades\.json$|feature_shapes\.json$|.*\.vmrjax\.json$", re.IGNORECASE
)

_log = logging.getLogger(__name__)


def read_tables(place: str, options: ReadOptions) -> list[AnnotationFile]:
    """Reads a table, or all in a folder. There, a file's name gives the split of the rows that state none."""
    if not place:
        raise UserError("No annotations were given. Set --config.data.annotations to a table, or a folder of them.")
    root = Path(place).expanduser()
    if not root.is_dir():
        return [read_annotations(root, options)]
    with file_errors(root, "open the annotation folder"):
        named = sorted(path for path in root.iterdir() if path.is_file() and not _NOT_ANNOTATIONS.match(path.name))
    paths, others = ([path for path in named if path.suffix.lower() in kind] for kind in (_SUFFIXES, _OF_TOOLS))
    # Subtitles often lie beside a table without being labels, and so does the project that a table was exported from.
    if paths and others:
        shown = first_few([path.name for path in others], 3)
        _log.warning("%s: the tables are read, and not %s. Such files need a folder of their own", root, shown)
    if not (paths := paths or others):
        raise UserError(
            f"{root}: no tables there. They end in .csv, .tsv, .txt, .xlsx, .json, .jsonl, {', '.join(_OF_TOOLS)}."
        )
    files: list[AnnotationFile] = []
    for path in paths:
        file = read_annotations(path, options)
        if file.queries[0].video != path.stem:
            file = file.with_default_split(split_in_name(path.stem))
        if twin := next((other for other in files if other.queries == file.queries), None):
            raise UserError(f"{path} holds the same queries as {twin.name}, which would count twice. Keep one of them.")
        files.append(file)
    return files


def by_split(files: list[AnnotationFile], tests_only: bool) -> dict[str, AnnotationFile]:
    """Returns the queries of each split. Without splits, all are `train`, or `test` if `tests_only` is set."""
    files = _with_splits_of_videos(files)
    unsplit = [file.name for file in files if file.queries[0].split is None]
    if 0 < len(unsplit) < len(files):
        raise UserError(
            f"{first_few(unsplit)}: no split is given, though the other files have one. "
            "Add a split column, or put train, val or test in the file's name."
        )
    default = "test" if tests_only else "train"
    parts: dict[str, list[AnnotationFile]] = collections.defaultdict(list)
    for file in files:
        for split in dict.fromkeys(query.split for query in file.queries):
            queries = [query for query in file.queries if query.split == split]
            parts[split or default].append(dataclasses.replace(file, queries=queries))
    splits: dict[str, AnnotationFile] = {
        split: _joined(parts[split]) for split in ("train", "val", "test", "test_iid", "test_ood") if split in parts
    }
    if "val" in splits and not splits.keys() & _MAIN_TESTS:
        _log.warning("There is no test split, so val is scored as test. Checkpoints are chosen on videos out of train")
        splits["test"] = splits.pop("val")
    if tests_only:
        splits = {split: file for split, file in splits.items() if split.startswith("test")}
    if not splits.keys() & (_MAIN_TESTS if tests_only else {"train"}):
        raise UserError(
            f"{first_few([file.name for file in files])}: no query belongs to {default}. "
            "Add some, or pass --config.data.split_column=none to ignore a column of splits."
        )
    return splits


def _with_splits_of_videos(files: list[AnnotationFile]) -> list[AnnotationFile]:
    """Gives splits to a file that has only absent queries and names none: each video's own, or else `train`."""
    homes = {bare_id(query.video): query.split for file in files for query in file.queries if query.split}

    def placed(file: AnnotationFile) -> AnnotationFile:
        if not homes or any(query.split or not query.is_absent for query in file.queries):
            return file
        queries = [dataclasses.replace(one, split=homes.get(bare_id(one.video), "train")) for one in file.queries]
        return dataclasses.replace(file, queries=queries)

    return list(map(placed, files))


def _joined(files: list[AnnotationFile]) -> AnnotationFile:
    if len(files) == 1:
        return files[0]
    digest = hashlib.sha256("".join(file.digest for file in files).encode()).hexdigest()
    queries = [query for file in files for query in file.queries]
    return dataclasses.replace(
        files[0], name=first_few([file.name for file in files], 3), queries=queries, digest=digest
    )
