"""Writes SIMULATED features for every Charades video: a .npy file each, with about one row a second.

    python -m benchmarks.simulate_charades --annotations=CHARADES --out=SIMULATED [--seed=0]

The sentences, spans and location bias of Charades-STA and Charades-CD stay real, and only the pixels are replaced.
A row is the sum of a vector for the video's scene, a verb's and an object's vector for each labelled action under way,
and slowly drifting noise. Actions are missed and their edges blurred, as with a real encoder. A figure that was
measured on these features must say "simulated".
"""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from absl import app, flags
from jaxtyping import Float

_MAPPING, _TABLES = "Charades_v1_mapping.txt", ("Charades_v1_train.csv", "Charades_v1_test.csv")
_WIDTH = 128
_DETECTION_RATE = 0.7
_EDGE_BLUR_SECONDS = 2.0
_ACTION_GAIN = 0.7
_NOISE_GAIN = 1.5
# The correlation of one row's noise with the next one's.
_NOISE_MEMORY = 0.8

Vectors = dict[str, Float[np.ndarray, " width"]]
Features = Float[np.ndarray, "rows width"]


def action_vectors(mapping: str, random: np.random.Generator) -> Vectors:
    """Returns a vector for each line `ACTION OBJECT VERB`. Actions that share a verb or an object are alike."""
    rows = [line.split() for line in mapping.splitlines()]
    parts = {name: random.standard_normal(_WIDTH) for name in sorted({name for row in rows for name in row[1:]})}
    return {action: _ACTION_GAIN * (parts[noun] + parts[verb]) for action, noun, verb in rows}


def simulate_video(
    duration: float, actions: str, vectors: Vectors, random: np.random.Generator, cut: float = 0.0
) -> Features:
    """Returns one video's rows in float16. `actions` is as in Charades' tables: `c092 11.9 21.2;c147 0.0 12.6`.

    The video begins at its second `cut`, and what came before that follows its end. The noise shows no seam.
    """
    count = max(2, round(duration))
    times = ((np.arange(count) + 0.5) * duration / count + cut) % duration
    noise = random.standard_normal((count, _WIDTH))
    for row in range(1, count):
        noise[row] = _NOISE_MEMORY * noise[row - 1] + np.sqrt(1 - _NOISE_MEMORY**2) * noise[row]
    features = random.standard_normal(_WIDTH) + _NOISE_GAIN * noise
    for label in filter(None, actions.split(";")):
        action, *edges = label.split()
        start, end = np.array(edges, float) + random.normal(0, _EDGE_BLUR_SECONDS, 2)
        if random.random() < _DETECTION_RATE:
            features[(times > start) & (times < end)] += vectors[action]
    return features.astype(np.float16)


def simulate_charades(
    annotations: Path, seed: int, signal: float, cuts: Mapping[str, float]
) -> Iterator[tuple[str, Features]]:
    """Yields each video's id and rows. All draw from one generator, so any change of order changes the features."""
    random = np.random.default_rng(seed)
    vectors = action_vectors((annotations / _MAPPING).read_text(encoding="utf-8"), random)
    vectors = {action: signal * vector for action, vector in vectors.items()}
    for name in _TABLES:
        with (annotations / name).open(encoding="utf-8", newline="") as table:
            for video in csv.DictReader(table):
                cut = cuts.get(video["id"], 0.0)
                yield video["id"], simulate_video(float(video["length"]), video["actions"], vectors, random, cut)


def write_features(
    annotations: Path, out: Path, seed: int, signal: float = 1.0, cuts: Mapping[str, float] | None = None
) -> int:
    """Writes `out/VIDEO.npy` for every video, and returns their number. `signal` scales the actions' vectors."""
    if missing := [name for name in (_MAPPING, *_TABLES) if not (annotations / name).is_file()]:
        raise app.UsageError(f"{annotations} lacks {', '.join(missing)}, of Charades' own annotations.", exitcode=2)
    # Real features have the same file names.
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise app.UsageError(f"{out} is not an empty folder. Give --out a new one.", exitcode=2)
    out.mkdir(parents=True, exist_ok=True)
    for video, features in simulate_charades(annotations, seed, signal, cuts or {}):
        np.save(out / f"{video}.npy", features)
    return len(list(out.iterdir()))


def main(_: list[str]) -> None:
    given = flags.FLAGS
    count = write_features(Path(given.annotations).expanduser(), Path(given.out).expanduser(), given.seed)
    print(f"Simulated features of {count:,} videos are in {given.out}")


if __name__ == "__main__":
    flags.DEFINE_string("annotations", None, "The folder of Charades' own annotations.", required=True)
    flags.DEFINE_string("out", None, "A new or empty folder for the features.", required=True)
    flags.DEFINE_integer("seed", 0, "The figures in docs/results/README.md are from 0.", lower_bound=0)
    app.run(main)
