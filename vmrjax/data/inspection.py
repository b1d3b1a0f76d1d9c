"""Shows how annotations and features were read, for a person to check before training."""

import collections
import statistics
from typing import Any

from vmrjax._support.errors import first_few
from vmrjax._support.printing import printable
from vmrjax._support.tables import Table
from vmrjax.config.settings import DataSettings
from vmrjax.data.annotations.folders import read_tables
from vmrjax.data.annotations.queries import clipped_spans
from vmrjax.data.sources import contested, durations_of, with_features
from vmrjax.data.splitting import shared_videos
from vmrjax.ops.queries import Query

_ROWS_SHOWN = 5
_FATES = {
    "clipped": "run past their video, and will be clipped",
    "dropped": "are empty, and will be dropped",
    "absent": "are absent: the moment is not in the video",
    "contested": "of those also have a moment there, so training leaves them out",
}


def inspect(data: DataSettings) -> dict[str, Any]:
    """Returns counts, doubts, and every query as written. Of several spans, `start` and `end` give the first."""
    written = read_tables(data.annotations, data)
    files, surveyed = with_features(written, data, only_shows=True)
    as_written = [query for file in written for query in file.queries]
    queries = [query for file in files for query in file.queries]
    videos = list(dict.fromkeys(query.video for query in queries))
    durations = durations_of(queries)
    features = None
    if surveyed:
        features = {
            "videos": len(surveyed.rows),
            "width": surveyed.width,
            "rows": _spread(list(surveyed.rows.values())),
            "seconds_per_row": data.seconds_per_row or surveyed.rate(durations),
            "missing": [video for video in videos if video not in surveyed.rows],
            "disagreeing": surveyed.disagreements(durations, data.seconds_per_row),
        }
    by_split = collections.defaultdict(set)
    for query in queries:
        if query.split:
            by_split[query.split].add(query.video)
    return {
        "files": [
            {
                "name": f.name,
                "format": f.format,
                "columns": f.columns,
                "queries": len(f.queries),
                "left_out": f.left_out,
            }
            for f in files
        ],
        "queries": len(queries),
        "videos": len(videos),
        "splits": collections.Counter(query.split for query in queries if query.split),
        "shared_videos": shared_videos(by_split, surveyed.contents if surveyed else None),
        "durations": _spread(list(durations.values())),
        "without_duration": [video for video in videos if video not in durations],
        "moments": _spread([end - start for query in queries for start, end in clipped_spans(query)]),
        "clipped": [_row(query) for query in queries if clipped_spans(query) not in ((), query.spans)],
        "dropped": [_row(query) for query in queries if not clipped_spans(query) and not query.is_absent],
        "features": features,
        "rows": [_row(query) for query in as_written if not query.is_absent],
        "absent": [_row(query) for query in as_written if query.is_absent],
        "contested": list(
            map(_row, contested([one for one in queries if one.is_absent], filter(clipped_spans, queries)))
        ),
    }


def _row(query: Query) -> dict[str, Any]:
    if query.is_absent:
        return {"video": query.video, "sentence": query.sentence}
    row = {"video": query.video, "start": query.spans[0][0], "end": query.spans[0][1], "sentence": query.sentence}
    return row | {"spans": query.spans} if len(query.spans) > 1 else row


def _spread(values: list[float]) -> dict[str, float] | None:
    return {"least": min(values), "median": statistics.median(values), "most": max(values)} if values else None


def describe(found: dict[str, Any]) -> str:
    """Returns what `inspect` found as text for a terminal."""
    lines = []
    for file in found["files"]:
        lines.append(f"{file['name']}: {file['format']}, {file['queries']:,} queries")
        lines += [f"  {role:<9} from {name!r}" for role, name in file["columns"].items()]
        lines += [f"  left out: {count:,} {printable(kind)}" for kind, count in file["left_out"].items()]
    splits = ", ".join(f"{split} {count:,}" for split, count in found["splits"].items())
    lines += ["", f"{found['queries']:,} queries on {found['videos']:,} videos", f"Splits: {splits or 'none given'}"]
    lines += [f"Warning: {sentence}" for sentence in found["shared_videos"]]
    lines += [
        f"Moments: {_spread_text(found['moments'], 's') if found['moments'] else 'none'}",
        f"Videos: {_spread_text(found['durations'], 's')}",
    ]
    lines += _listed("No duration", found["without_duration"])
    if found["rows"]:
        lines += ["", "First rows:", _first_rows(found["rows"])]
    for kind, fate in _FATES.items():
        if found[kind]:
            lines += ["", f"{len(found[kind]):,} {fate}:", _first_rows(found[kind])]
    if features := found["features"]:
        rate = f", {features['seconds_per_row']:.3g} s a row" if features["seconds_per_row"] else ""
        lines += ["", f"Features: {features['videos']:,} videos, width {features['width']}{rate}"]
        lines += [f"Lengths: {_spread_text(features['rows'], 'rows')}", *_listed("No features", features["missing"])]
        lines += _listed("Length does not fit the duration", features["disagreeing"])
    return "\n".join(lines)


def _listed(heading: str, videos: list[str]) -> list[str]:
    return [f"{heading}, {len(videos):,} video(s): {printable(first_few(videos, 3))}"] if videos else []


def _spread_text(spread: dict[str, float] | None, unit: str) -> str:
    if not spread:
        return "unknown"
    return f"{spread['least']:.5g} to {spread['most']:.5g} {unit}, median {spread['median']:.5g}"


def _first_rows(rows: list[dict[str, Any]]) -> str:
    times = ["start", "end"] if "start" in rows[0] else []
    cells = [
        [f"  {printable(row['video'])}", *(f"{row[time]:.2f}" for time in times), printable(row["sentence"])[:80]]
        for row in rows[:_ROWS_SHOWN]
    ]
    return Table.of([["  video", *times, "sentence"], *cells], text_columns=(0, len(times) + 1)).as_text()
