"""Reads and checks everything that a config names, and settles which queries belong to which split."""

import dataclasses
import hashlib
from pathlib import Path

from ml_collections import ConfigDict

from vmrjax.data.annotations import Query, clip_queries
from vmrjax.data.benchmarks import AnnotationFile, read_benchmark
from vmrjax.data.examples import Provenance
from vmrjax.data.features import FeatureFolder, FeatureSource, FeatureSurvey, survey
from vmrjax.data.toy import ToyData
from vmrjax.errors import UserError, first_few


@dataclasses.dataclass(frozen=True)
class Sources:
    queries: dict[str, list[Query]]
    provenance: dict[str, Provenance]
    held_out: bool
    features: FeatureSource | None
    survey: FeatureSurvey | None
    fingerprints: dict[str, str]


def read_sources(data: ConfigDict, tests_only: bool = False) -> Sources:
    files, features = _open(data, tests_only)
    fingerprints = {file.name: file.digest for file in files.values()}
    if features is not None:
        _check_missing(files, features, data)
    held_out = "train" in files and "val" not in files
    if held_out:
        files = _hold_out(files.pop("train"), features, data.validation_share) | files
    queries, provenance = {}, {}
    for split, file in files.items():
        present = [query for query in file.queries if features is None or query.video in features]
        queries[split], clipped, dropped = clip_queries(present)
        provenance[split] = Provenance(file.name, clipped, dropped, skipped=len(file.queries) - len(present))
        if not queries[split]:
            raise UserError(
                f"{file.name}: no query is left for {split}: {provenance[split].skipped:,} have no features in "
                f"{data.features or 'any folder'}, and {dropped:,} have an empty span. Every split needs at least one."
            )
    surveyed = None
    if features is not None:
        surveyed = survey(features, sorted({query.video for split in queries.values() for query in split}))
        fingerprints["features"] = surveyed.digest
    return Sources(queries, provenance, held_out, features, surveyed, fingerprints)


def _open(data: ConfigDict, tests_only: bool) -> tuple[dict[str, AnnotationFile], FeatureSource | None]:
    if data.dataset == "toy":
        if data.annotations or data.features:
            raise UserError("The toy dataset is generated and reads no files. Name the dataset that they belong to.")
        toy = ToyData()
        return toy.files, toy
    files = read_benchmark(data.dataset, data.annotations, tests_only)
    return files, FeatureFolder(Path(data.features).expanduser()) if data.features else None


def _check_missing(files: dict[str, AnnotationFile], features: FeatureSource, data: ConfigDict) -> None:
    named_in = {query.video: file.name for file in files.values() for query in file.queries}
    missing = [video for video in named_in if video not in features]
    examples = first_few([f"{video} ({named_in[video]})" for video in missing])
    if len(missing) == len(named_in):
        raise UserError(
            f"{data.features}: none of the {len(missing):,} annotated videos has features there: {examples}. "
            "Check that --config.data.features belongs to these annotations."
        )
    if missing and data.missing == "error":
        raise UserError(
            f"{data.features}: no features for {len(missing):,} of the {len(named_in):,} annotated videos: {examples}. "
            "Add them, or pass --config.data.missing=skip to leave their queries out."
        )


def _hold_out(train: AnnotationFile, features: FeatureSource | None, share: float) -> dict[str, AnnotationFile]:
    """Takes whole videos for `val`, chosen by a hash of the id, so that seeds and file order make no difference."""
    videos = {query.video for query in train.queries if features is None or query.video in features}
    ranked = sorted(videos, key=lambda video: hashlib.sha256(video.encode()).digest())
    chosen = set(ranked[: min(max(1, round(share * len(ranked))), len(ranked) - 1)])
    return {
        "train": train._replace(queries=[query for query in train.queries if query.video not in chosen]),
        "val": train._replace(queries=[query for query in train.queries if query.video in chosen]),
    }
