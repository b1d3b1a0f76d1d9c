"""Checks every video's features before anything trains."""

import collections
import dataclasses
import hashlib
import logging
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from vmrjax.data.features.records import Origin, Record
from vmrjax.data.features.source import FeatureSource
from vmrjax.data.memo import remembered
from vmrjax.data.video_ids import without_extension
from vmrjax.errors import UserError, first_few, several
from vmrjax.progress import track

# A length disagrees with a duration when it is off by more than both of these.
_SLACK_ROWS, _SLACK_SHARE = 3, 0.1

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FeatureSurvey:
    rows: dict[str, int]
    width: int
    dtype: type[np.floating]
    digest: str
    # For features that vmrjax extracted: how, and each video's seconds.
    origin: Origin | None
    durations: dict[str, float]

    def rate(self, durations: Mapping[str, float]) -> float | None:
        """The usual seconds for each row, or None if the rows are no measure of time."""
        rates = [duration / self.rows[video] for video, duration in durations.items() if video in self.rows]
        is_resampled = len(set(self.rows.values())) == 1
        return statistics.median(rates) if rates and not is_resampled else None

    def disagreements(self, durations: Mapping[str, float], stated_rate: float | None) -> list[str]:
        """The videos whose features are too short or too long for their duration, which would misplace their labels."""
        rate = stated_rate or self.rate(durations)
        return [
            f"{video} ({self.rows[video]} rows, {self.rows[video] * rate:.1f} s, for {duration:.1f} s)"
            for video, duration in durations.items()
            if rate
            and video in self.rows
            and abs(self.rows[video] * rate - duration) > max(_SLACK_ROWS * rate, _SLACK_SHARE * duration)
        ]


def survey(source: FeatureSource, videos: Sequence[str]) -> FeatureSurvey:
    """Reads every video once, to check it and to hash it, unless the files are as they were at an earlier survey."""
    _refuse_shared_features(source, videos)
    found = remembered("features", source.paths, list(videos), lambda: _read_all(source, videos))
    rows = dict(zip(videos, found["rows"].tolist(), strict=True))
    records = {video: record for video in videos if (record := source.record(video))}
    durations = {video: record.duration for video, record in records.items()}
    origin = _one_origin(source, records, videos)
    return FeatureSurvey(rows, len(found["row"]), found["row"].dtype.type, str(found["digest"]), origin, durations)


def _one_origin(source: FeatureSource, records: Mapping[str, Record], videos: Sequence[str]) -> Origin | None:
    if not records:
        return None
    first, usual = next((video, record.origin) for video, record in records.items())
    for video, record in records.items():
        if record.origin.fingerprint != usual.fingerprint:
            raise UserError(
                f"{source.place(video)} was made by {record.origin}, but {source.place(first)} by {usual}. "
                "Extract all videos with one encoder."
            )
    if lacking := [video for video in videos if video not in records]:
        _log.warning("Only some features record their encoder. These are taken to share it: %s", first_few(lacking))
    return usual


def _read_all(source: FeatureSource, videos: Sequence[str]) -> dict[str, np.ndarray]:
    digest = hashlib.sha256()
    shapes, dtypes, problems = {}, {np.dtype(np.float16)}, []
    for video in track(videos, "Checking features", "videos"):
        try:
            features = source.read(video)
        except UserError as error:
            problems.append(str(error))
            continue
        shapes[video] = features.shape
        dtypes.add(features.dtype)
        digest.update(repr((video, features.shape, features.dtype.str)).encode())
        digest.update(features.data)
    widths = collections.Counter(width for _, width in shapes.values())
    usual = max(widths, key=widths.__getitem__, default=0)
    problems += [
        f"{source.place(video)}: the features have width {width}, but {widths[usual]:,} other videos have {usual}."
        for video, (_, width) in shapes.items()
        if width != usual
    ]
    if problems:
        raise several(problems, "Extract these videos again, or remove them and pass --config.data.missing=skip.")
    return {
        "rows": np.array([shapes[video][0] for video in videos]),
        "row": np.zeros(usual, np.result_type(*dtypes)),
        "digest": np.array(digest.hexdigest()),
    }


def _refuse_shared_features(source: FeatureSource, videos: Sequence[str]) -> None:
    """Ids match without their folder, so `day1/a.mp4` and `day2/a.mp4` would both find `a.npy`."""
    owners: dict[str, str] = {}
    for video in videos:
        owner = owners.setdefault(source.place(video), video)
        if len({without_extension(name).removeprefix("v_") for name in (owner, video)}) > 1:
            raise UserError(
                f"{source.place(video)} would serve both {owner} and {video}. "
                "Give each video an id of its own, and features under that name."
            )
