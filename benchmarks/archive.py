"""How a large library opens and answers, and how often its index agrees with the exact search.

    python -m benchmarks.archive --workdir=DIR [--hours=100,1000] [--minutes=10] [--data=DIR]

The timed libraries are generated: videos of `--minutes`, of random scenes. An hour takes 6 MB in `--workdir`. With
`--data`, the agreement is measured on the real CLIP features of Charades, with their real sentences.
"""

import os
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import vmrjax
from vmrjax._support.tables import Table
from vmrjax.data.bank import SENTENCES, Bank
from vmrjax.data.encoded import PICTURES
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.listing import read_records
from vmrjax.data.features.records import Origin, Record, digest_of, write_recorded
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.resampling import unit_rows
from vmrjax.video.encoders.encoder import Encoder
from vmrjax.video.index import Index
from vmrjax.video.library import read_library

_SCENE_SECONDS, _COMPARED, _TOP = 10, 300, 10
# They are unlike each other, or their videos would be in memory from the query before.
_QUERIES = [
    "a dog jumps into a lake", "fireworks over the harbour", "someone chops onions", "a red tractor ploughs a field",
    "children build a snowman", "a violinist on a stage", "the goalkeeper dives", "a chart of share prices",
    "an aeroplane lands in fog", "a bride throws her bouquet", "hands fold a paper crane", "a lion yawns",
    "traffic on a bridge", "a surgeon puts on gloves", "a cartoon robot waves",
]  # fmt: skip


def store(path: Path, rows: np.ndarray, origin: Origin) -> None:
    digest = digest_of(rows)
    write_recorded(path, rows, Record(origin, len(rows), str(path.parent), f"{path.stem}.mp4", digest, digest))


def generate(folder: Path, hours: int, seconds: int, encoder: Encoder) -> None:
    origin, random = Origin(encoder.name, encoder.fingerprint, 1.0), np.random.default_rng(0)
    noise = 0.3 * random.standard_normal((2 * seconds, encoder.width), np.float32)
    for number in range(hours * 3600 // seconds):
        if not (path := folder / f"{number // 600}" / f"{number}.npy").exists():
            scenes = np.random.default_rng(number).standard_normal(
                (seconds // _SCENE_SECONDS, encoder.width), np.float32
            )
            rows = scenes.repeat(_SCENE_SECONDS, axis=0) + noise[number % seconds :][:seconds]
            store(path, rows.astype(np.float16), origin)


def _gigabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**30


def _timed(folder: Path) -> list[str]:
    """Runs in a new process. The encoder is loaded first, so that its memory and its time are told apart."""
    retriever = vmrjax.load()
    some = retriever.encode_video(next(folder.rglob("*.npy")))
    retriever.search(some, "a first query")
    before, started = _gigabytes(), time.perf_counter()
    library = retriever.open_library(folder)
    opening, most, whole, encoding = time.perf_counter() - started, _gigabytes(), [], []
    for query in _QUERIES:
        started = time.perf_counter()
        retriever.search_library(library, query)
        whole.append(time.perf_counter() - started)
        retriever.timeline(some, f"{query} at night")
        encoding.append(time.perf_counter() - started - whole[-1])
        most = max(most, _gigabytes())
    return [f"{figure:.2f}" for figure in (opening, most - before, *map(statistics.median, (whole, encoding)))]


def timings(workdir: Path, hours: list[int], minutes: int = 10) -> str:
    rows = [["hours", "indexing, s", "opening, s", "GB beside the encoder", "a query, s", "of which its sentence"]]
    folder, spent = workdir / f"generated_{minutes}", 0.0
    for own in sorted(hours):
        generate(folder, own, 60 * minutes, Encoder("siglip", may_download=True))
        started = time.perf_counter()
        Index(folder, read_records(folder)[0], Encoders("siglip").bank)
        spent += time.perf_counter() - started
        # Or the gigabytes that were just generated would be written out while the queries are timed.
        os.sync()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append([f"{own:,}", f"{spent:.0f}", *process.submit(_timed, folder).result()])
    return Table.of(rows).as_text()


def agreement(data: Path, workdir: Path, queries: int = _COMPARED) -> np.ndarray:
    """Returns, for each query, the share of the exact search's best moments that the index gives too."""
    folder = workdir / "charades"
    for path in sorted((data / "charades_clip").glob("*.npy")):
        store(folder / path.name, np.load(path), Origin("clip", "public", 1.0))
    with np.load(data / "charades_clip_text.npz") as stored:
        vectors = unit_rows(np.random.default_rng(0).permutation(stored["vectors"]).astype(np.float32))
    # Other sentences of Charades stand in for the bank, so that no encoder is needed.
    bank, shared = Bank(vectors[-len(SENTENCES) :]), []
    Index(folder, read_records(folder)[0], lambda _: bank)
    libraries = [read_library(folder, exact=is_exact) for is_exact in (True, False)]
    assert not libraries[1].in_memory

    def best(library: vmrjax.Library, vector: np.ndarray) -> set[tuple[str, int, int]]:
        videos = library.candidates(lambda: vector, _TOP, by_bank=True)
        places = ZeroShot().find(videos, vector, _TOP, [video.streams[PICTURES].bias(bank) for video in videos])
        return {(videos[place.video].name, place.first, place.stop) for place in places}

    for vector in vectors[:queries]:
        shared.append(len(best(libraries[0], vector) & best(libraries[1], vector)) / _TOP)
    return np.array(shared)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    if given.data:
        shared = agreement(Path(given.data), Path(given.workdir))
        print(f"{shared.mean():.1%} of the top {_TOP} agree, and all for {np.mean(shared == 1):.1%} of the queries")
    if given.hours:
        print(timings(Path(given.workdir), list(map(int, given.hours)), given.minutes))


if __name__ == "__main__":
    flags.DEFINE_string("workdir", None, "A new folder for the libraries.", required=True)
    flags.DEFINE_list("hours", ["100", "1000"], "The sizes to time.")
    flags.DEFINE_integer("minutes", 10, "The length of each video.", lower_bound=1)
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.")
    app.run(main)
