"""Times `vmrjax train` from the command to the table, with empty caches, on generated files in Charades-CD's layout."""

import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import CASES, generate

_CASE = CASES["tcn+dcm"]
# Videos and epochs. On an accelerator, the steps must last long enough to show whether they wait.
_ON_A_CPU, _ON_AN_ACCELERATOR = (32, 2), (1000, 10)
_SPLITS = ("val", "test_iid", "test_ood", *["train"] * 13)


def time_whole_run(platform: str, overrides: dict[str, str], folder: Path) -> dict[str, Any]:
    videos, epochs = _ON_A_CPU if platform == "cpu" else _ON_AN_ACCELERATOR
    queries = _write_data(folder, videos)
    places = {f"data.{name}": folder / name for name in ("annotations", "features", "words")}
    settings = [f"--config.{name}={value}" for name, value in ({"train.epochs": epochs} | places | overrides).items()]
    command = [sys.executable, "-m", "vmrjax", "train", "--config=charades_cd:tcn+dcm", f"--workdir={folder / 'run'}"]
    caches = {"VMRJAX_HOME": str(folder / "home"), "TFDS_DATA_DIR": str(folder / "prepared")}
    started = time.perf_counter()
    finished = subprocess.run([*command, *settings], env=os.environ | caches, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if finished.returncode:
        return {"failure": f"it ended with: {finished.stderr[-300:]}"}
    phases = json.loads((folder / "run" / "time.json").read_text())
    return {
        "title": f"A whole TCN+DCM run of {epochs} epochs",
        "queries": queries,
        "seconds": [seconds],
        "compile_seconds": phases["compiling"],
        "phases": phases,
    }


def _write_data(folder: Path, videos: int) -> int:
    """Returns the number of training queries."""
    examples, vocabulary = generate(_CASE, _CASE.settings_with({}), videos)
    splits: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name in ("annotations", "features"):
        (folder / name).mkdir(parents=True)
    for example in examples:
        video = example.video
        entries = splits[_SPLITS[int(video.name) % len(_SPLITS)]]
        if video.name not in entries:
            np.save(folder / "features" / f"{video.name}.npy", video.read())
            entries[video.name] = {"video_duration": video.duration, "timestamps": [], "sentences": []}
        entries[video.name]["timestamps"] += example.spans
        entries[video.name]["sentences"].append(example.sentence)
    for split, entries in splits.items():
        (folder / "annotations" / f"charades_{split}.json").write_text(json.dumps(entries))
    vectors = zip(vocabulary.words, vocabulary.vectors.round(4), strict=True)
    (folder / "words").write_text("".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors))
    return sum(len(entry["sentences"]) for entry in splits["train"].values())
