"""Turns timecodes into seconds of their video, whose first frame a camera may have given any timecode."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.times import Timecode, Times
from vmrjax.data.features.listing import list_videos
from vmrjax.data.features.source import open_features
from vmrjax.data.video_extra import video_extra
from vmrjax.data.video_ids import NameIndex
from vmrjax.ops.queries import Query

_ZERO, _MIDNIGHT = "00:00:00:00", "24:00:00:00"
_HOUR = 3600
_NAME_THE_START = "pass the timecode of the first frame, as in --config.data.start_timecode=01:00:00:00 or 00:00:00:00"


class _Camera(NamedTuple):
    start: str = _ZERO
    seconds: float = math.inf


def from_first_frames(file: AnnotationFile, path: Path, options: ReadOptions) -> AnnotationFile:
    """Counts timecodes from `start_timecode`, or else from each camera's, or from 0 if only that fits the videos."""
    timed = [query for query in file.queries if _has_timecodes(query)] if options.label_frame_rate else []
    if not timed:
        return file
    videos = dict.fromkeys(query.video for query in timed)
    if options.start_timecode:
        cameras, advice = dict.fromkeys(videos, _Camera(options.start_timecode)), "Correct that, or start_timecode."
        choices = [cameras]
    else:
        known = _cameras(videos, options)
        _check_unknown_starts([query for query in timed if query.video not in known], path)
        cameras = dict.fromkeys(videos, _Camera()) | known
        choices = [cameras, {video: camera._replace(start=_ZERO) for video, camera in cameras.items()}]
        advice = f"Correct that or, if the labels count from elsewhere, {_NAME_THE_START}."
    times, faults = Times.of(options), []
    for choice in choices:
        try:
            queries = [_within(one, choice[one.video], times) if _has_timecodes(one) else one for one in file.queries]
            return dataclasses.replace(file, queries=queries)
        except ValueError as error:
            faults.append(error)
    raise UserError(f"{path}: {faults[0]}. {advice}")


def _has_timecodes(query: Query) -> bool:
    return not query.is_absent and all(isinstance(start, Timecode) for start, _ in query.spans)


def _first_timecode(query: Query) -> str:
    return next(start.text for start, _ in query.spans if isinstance(start, Timecode))


def _within(query: Query, camera: _Camera, times: Times) -> Query:
    """Returns the query in seconds of its video. Raises `ValueError` if it starts outside."""

    def seconds(text: str) -> float:
        # Some programs write a drop-frame camera's timecodes with colons.
        return times.seconds(";".join(text.rsplit(":", 1)) if ";" in camera.start else text, "timecode")

    origin = times.seconds(camera.start, f"start of {query.video} at")
    # A camera that counts the time of day may run through midnight.
    day = seconds(_MIDNIGHT)

    def since(time: Timecode) -> float:
        elapsed = seconds(time.text) - origin
        return round(elapsed + day * (elapsed < -day / 2), 9) if origin else elapsed

    spans = []
    for start, end in query.spans:
        assert isinstance(start, Timecode)
        spans.append((since(start), since(end) if isinstance(end, Timecode) else since(start) + end - start))
        if not 0 <= since(start) <= camera.seconds:
            length = f" and lasts {camera.seconds:.5g} s" if camera.seconds < math.inf else ""
            raise ValueError(f"{start.text} lies outside {query.video}, which starts at {camera.start}{length}")
    return dataclasses.replace(query, spans=tuple(spans))


def _check_unknown_starts(queries: Iterable[Query], path: Path) -> None:
    """Raises if a video's labels all begin after its end or, where that is not known, after its first hour."""
    by_video = collections.defaultdict(list)
    for query in queries:
        by_video[query.video].append(query)
    for video, own in by_video.items():
        first = min(own, key=lambda query: query.spans[0][0])
        if first.spans[0][0] >= (first.duration or _HOUR):
            raise UserError(
                f"{path}: the labels of {video} begin at {_first_timecode(first)}, so they seem to count from a "
                "camera's or a timeline's start, which is not known. Give the videos' folder in "
                f"--config.data.videos=FOLDER, or {_NAME_THE_START}."
            )


def _cameras(videos: Iterable[str], options: ReadOptions) -> dict[str, _Camera]:
    """Returns the start and the length of the videos whose files are at hand."""
    files: dict[str, Path] = {}
    if options.videos:
        index = NameIndex(list_videos(Path(options.videos).expanduser()).items())
        files = {video: found[0] for video in videos if len(found := index.find(video)) == 1}
    elif options.features:
        source = open_features(options.features)
        records = {video: record for video in videos if video in source and (record := source.record(video))}
        files = {video: one.path for video, one in records.items() if one.path.is_file() and not one.was_replaced()}
    cameras = {}
    for video, file in files.items():
        extra = video_extra()
        # A damaged video is reported where it is encoded, and may be skipped there.
        with contextlib.suppress(UserError), extra.open_video(file) as opened:
            # An impossible timecode stays as it is stated, and is named if the labels count from it.
            cameras[video] = camera = _Camera(opened.timecode or _ZERO, opened.likely_seconds or math.inf)
            cameras[video] = camera._replace(start=extra.start_at(opened, options.label_frame_rate))
    return cameras
