"""Checks every video's features before anything trains."""

import collections
import dataclasses
import hashlib
import logging
import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from vmrjax._support.errors import MachineError, UserError, first_few, several
from vmrjax._support.memo import remembered
from vmrjax._support.progress import track
from vmrjax.data.features.records import Origin, Record, digest_of
from vmrjax.data.features.source import FeatureSource
from vmrjax.data.video_ids import first_spellings, folder_of, without_extension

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
    # For each video, a hash of its file where that is recorded, and otherwise of its rows.
    contents: dict[str, str]

    def rate(self, durations: Mapping[str, float]) -> float | None:
        """Returns the usual seconds for each row, or None if the rows are no measure of time."""
        rates = [duration / self.rows[video] for video, duration in durations.items() if video in self.rows]
        is_resampled = len(set(self.rows.values())) == 1
        return statistics.median(rates) if rates and not is_resampled else None

    def disagreements(self, durations: Mapping[str, float], stated_rate: float | None) -> list[str]:
        """Lists the videos whose features are too short or too long for their duration, which misplaces labels."""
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
    # Two kinds of source give other rows for the same files.
    found = remembered("survey", source.paths, [type(source).__name__, *videos], lambda: _read_all(source, videos))
    rows = dict(zip(videos, found["rows"].tolist(), strict=True))
    records = {video: record for video in videos if (record := source.record(video))}
    durations = {video: record.duration for video, record in records.items()}
    origin = _one_origin(source, records, videos)
    _warn_of_other_videos(records)
    contents = {video: f"rows:{digest}" for video, digest in zip(videos, found["digests"].tolist(), strict=True)}
    contents |= {video: f"video:{record.video_sha256[:16]}" for video, record in records.items()}
    return FeatureSurvey(
        rows, len(found["row"]), found["row"].dtype.type, str(found["digest"]), origin, durations, contents
    )


def present_videos(source: FeatureSource, videos: Iterable[str], setting: str, place: str) -> list[str]:
    """Returns the videos that have features. If none does, it raises an error that says what is there instead."""
    videos = list(dict.fromkeys(videos))
    if present := [video for video in videos if video in source]:
        return present
    stems = tuple(without_extension(video) for video in videos)
    in_parts = [name for name in source.names if name.startswith(stems)]
    advice = f"Check that --config.data.{setting} belongs to these annotations."
    if in_parts and setting == "features":
        advice = (
            "If these are windows or frames of the videos, join each video's, in order, into one array named after it."
        )
    lack = "features" if setting == "features" else "a usable file"
    raise UserError(
        f"{place}: none of the {len(videos):,} annotated videos has {lack} there: {first_few(videos, 3)}. "
        f"It holds {first_few(in_parts or source.names, 3)}. {advice}"
    )


def _warn_of_other_videos(records: Mapping[str, Record]) -> None:
    if replaced := [str(record.path) for record in records.values() if record.was_replaced()]:
        _log.warning(
            "These videos were replaced after their features were made; repeat `vmrjax extract`: %s",
            first_few(replaced),
        )
    elsewhere = [
        f"{video} (from {record.path})"
        for video, record in records.items()
        if folder_of(video) not in ("", record.path.parent.name)
    ]
    if elsewhere:
        _log.warning(
            "Check that these ids get their own video, since its folder is another: %s", first_few(elsewhere, 3)
        )


def _one_origin(source: FeatureSource, records: Mapping[str, Record], videos: Sequence[str]) -> Origin | None:
    if not records:
        return None
    first, usual = next((video, record.origin) for video, record in records.items())
    for video, record in records.items():
        if not record.origin.agrees_with(usual):
            raise UserError(
                f"{source.place(video)} was made by {record.origin}, but {source.place(first)} by {usual}. "
                "Extract all videos with one encoder, at one rate, and all or none with --exact."
            )
    if lacking := [video for video in videos if video not in records]:
        _log.warning("Only some features record their encoder. These are taken to share it: %s", first_few(lacking))
    return usual


def _read_all(source: FeatureSource, videos: Sequence[str]) -> dict[str, np.ndarray]:
    digest = hashlib.sha256()
    dtypes = {np.dtype(np.float16)}
    shapes, digests, problems = {}, [], []
    for video in track(videos, "Checking features", "videos"):
        try:
            features = source.read(video)
        except MachineError:
            raise
        except UserError as error:
            problems.append(str(error))
            continue
        shapes[video] = features.shape
        dtypes.add(features.dtype)
        digest.update(repr((video, features.shape, features.dtype.str)).encode())
        digest.update(features.data)
        digests.append(digest_of(features)[:16])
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
        "digests": np.array(digests),
    }


def _refuse_shared_features(source: FeatureSource, videos: Sequence[str]) -> None:
    """Raises if two videos find the same features, as `day1/a.mp4` and `day2/a.mp4` both find `a.npy`."""
    owners: dict[str, str] = {}
    firsts = first_spellings(videos, source.place)
    for video in videos:
        owner = owners.setdefault(source.place(video), video)
        if firsts[owner] != firsts[video]:
            raise UserError(
                f"{source.place(video)} would serve both {owner} and {video}. "
                "Give each video an id of its own, and features under that name."
            )
