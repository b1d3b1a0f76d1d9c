"""Measures the loaders alone, on generated features of I3D's size that are read from TFDS.

    python -m benchmarks.loader [--models=tcn+dcm,robust] [--videos=500,5000] [--workers=1,2] [--workdir=DIR]

Rows are 1,024 wide, four to a second, and videos and sentences are as long as Charades'. No step is run.
"""

import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging

import vmrjax
from benchmarks.cases import Case, generate
from vmrjax._support.printing import align
from vmrjax.training.job import Job

_I3D = Case("", "charades_cd:tcn", feature_width=1024, rows_per_second=4)
_BATCH_SIZE = 32
_TESTED_VIDEOS = 20
_WARM_UP_BATCHES = 8


def write_data(folder: Path, videos: int, dtype: str) -> dict[str, Any]:
    """Writes a dataset in Charades-CD's layout, and returns the settings that name it."""
    examples, vocabulary = generate(_I3D, _I3D.settings_with({}), videos + 3 * _TESTED_VIDEOS)
    (features := folder / "features").mkdir(parents=True, exist_ok=True)
    random, by_video = np.random.default_rng(0), []
    for video, own in itertools.groupby(examples, lambda example: example.video):
        if not (path := features / f"{video.name}.npy").exists():
            np.save(path, random.standard_normal((video.rows, _I3D.feature_width), np.float32).astype(dtype))
        spans, sentences = zip(*((example.spans[0], example.sentence) for example in own), strict=True)
        by_video.append((video.name, {"video_duration": video.duration, "timestamps": spans, "sentences": sentences}))
    edges = itertools.pairwise([0, *range(videos, len(by_video) + 1, _TESTED_VIDEOS)])
    for split, (first, stop) in zip(("train", "val", "test_iid", "test_ood"), edges, strict=True):
        (folder / f"charades_{split}.json").write_text(json.dumps(dict(by_video[first:stop])))
    lines = (" ".join(map(str, (word, *row))) for word, row in zip(vocabulary.words, vocabulary.vectors, strict=True))
    (folder / "words.txt").write_text("\n".join(lines))
    return {"data.annotations": folder, "data.features": features, "data.words": folder / "words.txt"}


def pace(job: Job, resident: bool, seconds: float) -> tuple[float, float, float]:
    """Returns the queries for each second of this process's CPU and of the clock, and the bytes sent for a batch."""
    batches = job.batches(resident=resident)
    for _ in range(_WARM_UP_BATCHES):
        next(batches)
    count, sent, cpu, clock = 0, 0, time.process_time(), time.perf_counter()
    while time.perf_counter() - clock < seconds:
        sent += sum(array.nbytes for array in jax.tree.leaves(next(batches)) if isinstance(array, np.ndarray))
        count += 1
    queries = count * _BATCH_SIZE
    return queries / (time.process_time() - cpu), queries / (time.perf_counter() - clock), sent / count


def row_of(model: str, data: dict[str, Any]) -> list[str]:
    def job_with(workers: int) -> Job:
        settings = {"train.batch_size": _BATCH_SIZE, "train.steps": 10**6, "train.workers": workers}
        return vmrjax.make_job(vmrjax.load_config(f"charades_cd:{model}", data | settings))

    job, seconds = job_with(0), flags.FLAGS.seconds
    (pointed, _, small), (streamed, _, whole) = (pace(job, resident, seconds) for resident in (True, False))
    spread = [f"{pace(job_with(int(workers)), False, seconds)[1]:,.0f}" for workers in flags.FLAGS.workers]
    resident = [f"{pointed:,.0f}", f"{small / 1e3:.1f}", f"{job.feed.resident.size / 1e6:,.0f}"]
    return [model, *resident, f"{streamed:,.0f}", f"{whole / 1e6:.1f}", *spread]


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    header = ["Resident, a CPU second", "KB sent", "MB held", "Streaming, a CPU second", "MB sent"]
    header += [f"{workers} worker(s), a second" for workers in given.workers]
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Path(given.workdir or scratch).resolve()
        os.environ["TFDS_DATA_DIR"] = str(workdir / "prepared")
        for videos in map(int, given.videos):
            data = write_data(workdir / f"{videos}_{given.dtype}", videos, given.dtype)
            rows = [row_of(model, data) for model in given.models]
            print(align([[f"Queries; {videos:,} videos", *header], *rows]), end="\n\n", flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("models", "tcn+dcm,cmi+dcm,tan,tan+dfm,vslnet,vslnet+dfm,blind_tan,robust", "Whose batches.")
    flags.DEFINE_list("videos", "500,5000", "How many training videos. Charades has about 5,000.")
    flags.DEFINE_list("workers", "1,2", "The numbers of worker processes to stream through.")
    flags.DEFINE_enum("dtype", "float32", ["float32", "float16"], "How the features are stored.")
    flags.DEFINE_float("seconds", 3, "How long to time each loader.")
    flags.DEFINE_string("workdir", None, "A folder in which to keep the data for another time.")
    app.run(main)
