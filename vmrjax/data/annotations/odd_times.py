"""Notices times that fit their videos so badly that they cannot be seconds."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.ops.queries import Query

# An end this far beyond its video is no rounding.
_PAST_THE_END = 1.2
# For each unit: the least that the latest ends are, as a multiple of the duration, and the flag for labels.
_LARGE_UNITS = (
    (300, "milliseconds", "pass --config.data.time_unit=milliseconds"),
    (5, "frames", "pass --config.data.label_frame_rate=RATE"),
)
# With fewer different ends than this, that all are early or late may be chance.
_ENOUGH = 10

_log = logging.getLogger(__name__)


class _Oddity(NamedTuple):
    fault: str
    # The unit that would explain it, and the flag for labels in that unit.
    unit: str
    flag: str
    is_sure: bool


def check_label_times(place: object, queries: Sequence[Query], *, is_trusted: bool) -> None:
    """Refuses labels that cannot be seconds. If that is in doubt, or the user has named their unit, it only warns."""
    queries = [query for query in queries if not query.is_absent]
    ends = [max(end for _, end in query.spans) for query in queries]
    if odd := _likely_unit(ends, [query.duration for query in queries], tolerated=0.5):
        message = f"{place}: {odd.fault}. Are the times in {odd.unit}? If so, {odd.flag or 'convert them to seconds'}"
        if not is_trusted and (odd.is_sure or len(set(ends)) >= _ENOUGH):
            raise UserError(f"{message}. If they are right as they are, pass --config.data.time_unit=seconds.")
        _log.warning("%s", message)


def check_answer_times(place: object, queries: Sequence[Query], answers: Sequence[Sequence[Sequence[float]]]) -> None:
    """Refuses answers that cannot be seconds, and warns of those that may just be bad."""
    pairs = [(query, moments[0][1]) for query, moments in zip(queries, answers, strict=True) if moments]
    ends = [end for _, end in pairs]
    durations = [query.duration for query, _ in pairs]
    latest = max(end for query in queries for _, end in query.spans)
    # A video without a duration lasts at least until its last label, so there only a far larger unit shows.
    if not any(durations) and ends and np.median(ends) > _LARGE_UNITS[-1][0] * latest > 0:
        durations = [latest] * len(ends)
    if odd := _likely_unit(ends, durations, tolerated=0.1):
        message = (
            f"{place}: {odd.fault}. Are the answers in {odd.unit}? Times must be seconds, of the video as labelled"
        )
        labelled = [max(end for _, end in query.spans) for query, _ in pairs]
        # Labels that are just as odd were vouched for.
        if odd.is_sure and len(set(ends)) >= _ENOUGH and not _likely_unit(labelled, durations, tolerated=0.5):
            raise UserError(f"{message}.")
        _log.warning("%s", message)


def _likely_unit(ends: Sequence[float], durations: Sequence[float | None], tolerated: float) -> _Oddity | None:
    known = [(end, duration) for end, duration in zip(ends, durations, strict=True) if duration]
    shares = np.array([end / duration for end, duration in known])
    is_short = bool(known) and np.median([duration for _, duration in known]) <= 2
    are_many = len(set(ends)) >= _ENOUGH
    if ends and 0 < max(ends) <= 1 and not is_short:
        return _Oddity("all moments end within the first second", "shares of the video, or in hours", "", are_many)
    # Times in minutes never pass a sixtieth of their video.
    if len(known) >= _ENOUGH and 0 < shares.max() <= _PAST_THE_END / 60:
        flag = "pass --config.data.time_unit=minutes"
        return _Oddity("all moments lie in the first fiftieth of their video", "minutes", flag, are_many)
    if not known or (late := np.mean(shares > _PAST_THE_END)) <= tolerated:
        return None
    fault = f"{late:.0%} of the moments end far beyond their video"
    for least, unit, flag in _LARGE_UNITS:
        if np.quantile(shares, 0.9) >= least and (max(ends) > 100 or unit == "milliseconds"):
            return _Oddity(fault, unit, flag, bool(np.median(shares) >= least))
    return _Oddity(fault, "percent, in frames or rows of features, or those of a longer video", "", False)
