"""How annotations and features were read, for a person to check before training."""

import collections
import statistics
from typing import Any

from ml_collections import ConfigDict

from vmrjax.data.annotations.queries import Query, ReadOptions, clipped_spans
from vmrjax.data.custom import read_tables
from vmrjax.data.features.source import open_features
from vmrjax.data.features.survey import survey
from vmrjax.data.sources import durations_of, with_durations
from vmrjax.data.splitting import shared_videos


def inspect(data: ConfigDict) -> dict[str, Any]:
    """`rows` has every query as written. Of several spans, `start` and `end` give the first, and `spans` all."""
    files = read_tables(data.annotations, ReadOptions.of(data))
    videos = list(dict.fromkeys(query.video for file in files for query in file.queries))
    features = None
    if data.features:
        source = open_features(data.features)
        surveyed = survey(source, [video for video in videos if video in source])
        files = [with_durations(file, surveyed, data.seconds_per_row) for file in files]
        durations = durations_of(query for file in files for query in file.queries)
        features = {
            "videos": len(surveyed.rows),
            "width": surveyed.width,
            "rows": _spread(list(surveyed.rows.values())),
            "seconds_per_row": data.seconds_per_row or surveyed.rate(durations),
            "missing": [video for video in videos if video not in surveyed.rows],
            "disagreeing": surveyed.disagreements(durations, data.seconds_per_row),
        }
    queries = [query for file in files for query in file.queries]
    durations, by_split = durations_of(queries), collections.defaultdict(set)
    for query in queries:
        by_split[query.split].add(query.video)
    return {
        "files": [{"name": f.name, "format": f.format, "columns": f.columns, "queries": len(f.queries)} for f in files],
        "queries": len(queries),
        "videos": len(videos),
        "splits": collections.Counter(query.split for query in queries if query.split),
        "shared_videos": shared_videos({split: found for split, found in by_split.items() if split}),
        "durations": _spread(list(durations.values())),
        "without_duration": [video for video in videos if video not in durations],
        "moments": _spread([end - start for query in queries for start, end in clipped_spans(query)]),
        "clipped": [_row(query) for query in queries if clipped_spans(query) not in ((), query.spans)],
        "dropped": [_row(query) for query in queries if not clipped_spans(query)],
        "features": features,
        "rows": list(map(_row, queries)),
    }


def _row(query: Query) -> dict[str, Any]:
    row = {"video": query.video, "start": query.spans[0][0], "end": query.spans[0][1], "sentence": query.sentence}
    return row | {"spans": query.spans} if len(query.spans) > 1 else row


def _spread(values: list[float]) -> dict[str, float] | None:
    return {"least": min(values), "median": statistics.median(values), "most": max(values)} if values else None
