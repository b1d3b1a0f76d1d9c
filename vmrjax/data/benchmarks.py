"""Which files make up each benchmark, under the names that its authors ship."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vmrjax.data.annotations import Query, read_charades_durations, read_charades_text, read_video_json
from vmrjax.data.downloads import fetched_folder
from vmrjax.errors import UserError, file_errors, first_few, suggestion


class AnnotationFile(NamedTuple):
    name: str
    digest: str
    queries: list[Query]


class Benchmark(NamedTuple):
    files: dict[str, str]
    read: Callable[[Path], list[Query]]


def _read_charades_sta(path: Path) -> list[Query]:
    table = path.with_name(f"Charades_v1_{path.stem.rpartition('_')[2]}.csv")
    if not table.exists():
        raise UserError(f"{table}: no such file. It holds the durations of the videos in {path.name}; put it there.")
    return read_charades_text(path, read_charades_durations(table))


BENCHMARKS = {
    "charades_sta": Benchmark({split: f"charades_sta_{split}.txt" for split in ("train", "test")}, _read_charades_sta),
    "charades_cd": Benchmark(
        {split: f"charades_{split}.json" for split in ("train", "val", "test_iid", "test_ood")}, read_video_json
    ),
}


def read_benchmark(dataset: str, folder: str, tests_only: bool = False) -> dict[str, AnnotationFile]:
    """Each split's queries, as written."""
    if dataset not in BENCHMARKS:
        raise UserError(f"Unknown dataset '{dataset}'. {suggestion(dataset, BENCHMARKS)}")
    benchmark = BENCHMARKS[dataset]
    names = {split: name for split, name in benchmark.files.items() if split.startswith("test") or not tests_only}
    advice = f"Set --config.data.annotations to the folder that holds {', '.join(names.values())}."
    root = Path(folder).expanduser() if folder else fetched_folder(dataset)
    if not folder and not root.exists():
        raise UserError(f"No annotations were given for {dataset}. {advice} Or run `vmrjax fetch {dataset}`.")
    with file_errors(root, "open the annotation folder", advice):
        present = {path.name for path in root.iterdir()}
    if absent := [name for name in names.values() if name not in present]:
        raise UserError(f"{root}: no {first_few(absent)} there. {advice}")
    return {split: _read_file(root / name, benchmark.read) for split, name in names.items()}


def _read_file(path: Path, read: Callable[[Path], list[Query]]) -> AnnotationFile:
    queries = read(path)
    if not queries:
        raise UserError(f"{path}: the file holds no queries. Copy or download it again.")
    # The queries count too, because their durations may come from another file.
    return AnnotationFile(path.name, hashlib.sha256(path.read_bytes() + repr(queries).encode()).hexdigest(), queries)
