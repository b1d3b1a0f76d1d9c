"""Compares encoders: how often a caption finds its own video in a library, what a frame costs, and the download.

python -m benchmarks.encoders --captions=captions.csv --videos=DIR [--split=val] [--encoders=siglip,siglip2]

The table has the columns `video`, `sentence` and `split`. Features that any earlier command made are in the cache, and
are not made again. Each encoder after the first is also compared with the first, on the same captions.
"""

import csv
import time
from pathlib import Path

import numpy as np
from absl import app, flags, logging
from jaxtyping import Float

import vmrjax
from vmrjax._support.progress import track
from vmrjax._support.tables import Table
from vmrjax.data.published_encoders import ENCODERS, short_name
from vmrjax.metrics.uncertainty import compare, estimate
from vmrjax.video.encoders.encoder import Encoder

CAPTIONS = flags.DEFINE_string("captions", None, "A CSV file with a caption for each video.", required=True)
VIDEOS = flags.DEFINE_string("videos", None, "The folder of the videos.", required=True)
SPLIT = flags.DEFINE_string("split", "val", "The rows to use. Their videos are the library.")
NAMES = flags.DEFINE_list("encoders", "siglip,siglip2", "Names or folders.")

_RANKS, _MOMENTS, _ROUNDS = (1, 5), 200, 5


def ranks_of(encoder: str, rows: list[dict[str, str]]) -> Float[np.ndarray, " captions"]:
    """Returns the rank of each caption's video, where a video stands at its best moment, or infinity for a miss."""
    retriever = vmrjax.load(encoder=encoder, exact=True)
    names = list(dict.fromkeys(row["video"] for row in rows))
    videos = {name: retriever.encode_video(Path(VIDEOS.value, name)) for name in track(names, encoder, "videos")}
    library, ranks = vmrjax.Library(tuple(videos.values())), []
    for row in track(rows, encoder, "captions"):
        matches = retriever.search_library(library, row["sentence"], _MOMENTS)
        found, right = list(dict.fromkeys(match.video for match in matches)), videos[row["video"]]
        ranks.append(found.index(right) + 1 if right in found else np.inf)
    return np.array(ranks)


def seconds_per_frame(encoder: Encoder) -> list[float]:
    """Returns the medians by the clock and by the processor's time, which other programs disturb less."""
    frames = np.random.default_rng(0).integers(256, size=(encoder.batch_size, 360, 640, 3), dtype=np.uint8)
    times = []
    for _ in range(1 + _ROUNDS):
        encoder.encode_pictures([encoder.resized(frame) for frame in frames])
        times.append((time.perf_counter(), time.process_time()))
    return [float(np.median(spent)) / len(frames) for spent in np.diff(times, axis=0).T]


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    with Path(CAPTIONS.value).open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == SPLIT.value]
    if not rows:
        raise app.UsageError(f"{CAPTIONS.value} has no rows of the split '{SPLIT.value}'.")
    videos, first = [row["video"] for row in rows], NAMES.value[0]
    hits = {name: 100.0 * (ranks_of(name, rows) <= np.array(_RANKS)[:, None, None]) for name in NAMES.value}
    table = [["", *(f"R@{rank}" for rank in _RANKS), "s a frame", "core-s a frame", "download"]]
    for name, own in hits.items():
        recalls = ["{0.mean:.1f} ({0.low:.1f} to {0.high:.1f})".format(estimate(one, videos)) for one in own]
        costs = [f"{seconds:.2f}" for seconds in seconds_per_frame(Encoder(name, may_download=True))]
        table.append([name, *recalls, *costs, ENCODERS[known].size if (known := short_name(name)) else ""])
    for name in NAMES.value[1:]:
        gains = (compare(own, other, videos) for own, other in zip(hits[name], hits[first], strict=True))
        cells = [f"{gain.value:+.1f} ({gain.low:+.1f} to {gain.high:+.1f})" for gain in gains]
        table.append([f"{name} - {first}", *cells, "", "", ""])
    print(f"{len(rows)} captions, in a library of {len(set(videos))} videos. Intervals are 95%, over videos.")
    print(Table.of(table).as_text())


if __name__ == "__main__":
    app.run(main)
