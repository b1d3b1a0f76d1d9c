"""Reads annotations for an audit or a report: by split, clipped, and with no need of features."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError
from vmrjax.config.settings import DataSettings, Settings, conventions_for
from vmrjax.data.annotations.folders import read_tables
from vmrjax.data.annotations.queries import AnnotationFile, clip_queries
from vmrjax.data.annotations.values import split_in_name
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.data.sources import with_features
from vmrjax.data.video_extra import video_extra
from vmrjax.metrics.conventions import Conventions
from vmrjax.ops.queries import Query

ALL = "all"
_SPLIT_ORDER = ("train", "val", "test", "test_iid", "test_ood", ALL)
# As in `vmrjax train`.
_ACTIVITYNET_SPLITS = {"val_1.json": "val", "val_2.json": "test"}
# A guessed duration is at least this many seconds, since spans are divided by it.
_LEAST_DURATION = 1e-3

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Labels:
    name: str
    conventions: Conventions
    # Every query has a duration.
    splits: dict[str, list[Query]]
    # The same, before clipping.
    as_written: dict[str, list[Query]]
    files: dict[str, str]
    # How many videos have their last label's end standing in for their duration.
    guessed_durations: int = 0
    # Where there are features, a hash for each video.
    contents: Mapping[str, str] = dataclasses.field(default_factory=dict)


def read_labels(
    place: Path, overrides: Mapping[str, Any], known_durations: Mapping[str, float] | None = None
) -> Labels:
    """Reads a file or a folder. The protocol follows the annotations' format unless it is overridden."""
    settings = Settings().overridden(overrides)
    files = read_tables(str(place), settings.data)
    # A run's `labels` folder also has the inserted splits, which are no data of their own.
    files = [file for file in files if Path(file.name).stem not in INSERTED_SPLITS] or files
    files, surveyed = with_features(files, settings.data)
    # An absent moment has no place to be biased to.
    files = [dataclasses.replace(file, queries=[one for one in file.queries if not one.is_absent]) for file in files]
    conventions = conventions_for(files[0].protocol, overrides)
    durations = dict(known_durations or _durations_of_videos(files, settings.data))
    last_ends: dict[str, float] = {}
    for query in (query for file in files for query in file.queries):
        if query.duration:
            durations[query.video] = query.duration
        last_ends[query.video] = max(last_ends.get(query.video, _LEAST_DURATION), *(end for _, end in query.spans))
    if guessed := len(last_ends.keys() - durations.keys()):
        _log.warning("%s video(s) have no duration, so each is taken to end with its last label", f"{guessed:,}")
    durations = last_ends | durations

    written: dict[str, list[Query]] = {}
    names: dict[str, dict[str, None]] = {}
    for file in files:
        split_of_file = split_in_name(Path(file.name).stem) or ALL
        for query in file.queries:
            split = _ACTIVITYNET_SPLITS.get(file.name) or query.split or split_of_file
            whole = query if query.duration else dataclasses.replace(query, duration=durations[query.video])
            written.setdefault(split, []).append(whole)
            names.setdefault(split, {})[file.name] = None
    written = {split: written[split] for split in _SPLIT_ORDER if split in written}
    sources = {split: ", ".join(names[split]) for split in written}
    splits = {}
    for split, queries in written.items():
        is_clipped = conventions.labels == "clipped" or split == "train"
        splits[split] = clip_queries(queries)[0] if is_clipped else queries
        if not splits[split]:
            raise UserError(f"{sources[split]}: every span of {split} is empty, or lies outside its video.")
    contents = surveyed.contents if surveyed else {}
    return Labels(place.resolve().name, conventions, splits, written, sources, guessed, contents)


def _durations_of_videos(files: list[AnnotationFile], data: DataSettings) -> dict[str, float]:
    if not data.videos:
        return {}
    undated = list(dict.fromkeys(query.video for file in files for query in file.queries if not query.duration))
    videos = video_extra().VideoFiles(data, undated)
    return {video: seconds for video in undated if video in videos and (seconds := videos.seconds(video))}
