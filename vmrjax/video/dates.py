"""When a video was recorded, by its own tags or else by its file."""

import contextlib
import datetime
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax._support.memo import remembered
from vmrjax.data.features.records import Record
from vmrjax.video.containers import open_video

# Best first. A program that rewrites a file sets `creation_time` anew, and keeps the others.
_TAGS = ("com.apple.quicktime.creationdate", "date_recorded", "date", "creation_time", "modification_date")
_OFFSET_TAG = "com.samsung.android.utc_offset"
# A format's clock, or a camera's that was never set, starts on the first day of one of these years.
_EPOCHS = (1601, 1904, 1970, 1980, 2000, 2001)
_DAY = datetime.timedelta(days=1)


def recording_time(*tags: Mapping[str, str]) -> str:
    """Returns the time in a container's and its streams' tags in ISO 8601, or "". It is local if they say where."""
    named = {name.lower(): value.strip() for own in reversed(tags) for name, value in own.items()}
    for name in _TAGS:
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            time = datetime.datetime.fromisoformat(named[name])
            universal = time.astimezone(datetime.UTC) if time.tzinfo else time.replace(tzinfo=datetime.UTC)
            is_unset = any(one.year in _EPOCHS and (one.month, one.day) == (1, 1) for one in (time, universal))
            if is_unset or universal > datetime.datetime.now(datetime.UTC) + _DAY:
                continue
            with contextlib.suppress(KeyError, ValueError):
                time = universal.astimezone(datetime.datetime.strptime(named[_OFFSET_TAG], "%z").tzinfo)
            return time.isoformat(timespec="seconds")
    return ""


def stated_time(video: Path) -> str:
    def read() -> dict[str, np.ndarray]:
        with open_video(video) as opened:
            return {"time": np.array(recording_time(opened.container.metadata, opened.stream.metadata))}

    return str(remembered("recorded", [video.absolute()], (), read)["time"])


def recording_day(record: Record) -> datetime.date | None:
    """Returns the day that the video states, or else that of its file's last change before it was extracted."""
    stated, changed = record.recorded, record.video_stamp.partition(" ")[2]
    if record.format < 5 and record.status() == "there":
        with contextlib.suppress(UserError, OSError):
            changed = changed or str(record.path.stat().st_mtime_ns)
            stated = stated_time(record.path)
    if stated:
        return datetime.datetime.fromisoformat(stated).date()
    return datetime.datetime.fromtimestamp(int(changed) // 10**9).astimezone().date() if changed else None
