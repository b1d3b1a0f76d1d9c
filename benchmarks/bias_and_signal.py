"""Charades-CD with SIMULATED features, at a chosen strength of its location bias and of its signal.

Each video is cut at a second that no moment covers, and its two parts change places. So sentences, lengths and actions
stay real, and only the place changes. In `train`, `val` and `test_iid`, a share of the videos is cut where a moment
starts, which then opens the video. That share is the bias. All others, and all of `test_ood`, are cut at random.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from benchmarks.simulate_charades import write_features

_SPLITS = ("train", "val", "test_iid", "test_ood")
_CUTS_A_SECOND = 10

Spans = Float[np.ndarray, "moments 2"]


def choose_cut(spans: Spans, duration: float, is_biased: bool, share: float) -> float:
    """Returns the start of the first moment or, of the seconds that leave all moments whole, the one at `share`."""
    if is_biased:
        return float(spans[:, 0].min())
    seconds = np.arange(0, duration, 1 / _CUTS_A_SECOND)[:, None]
    free = seconds[~((spans[:, 0] < seconds) & (seconds < spans[:, 1])).any(axis=1), 0]
    return float(free[int(share * len(free))])


def after_cut(spans: Spans, duration: float, cut: float) -> Spans:
    return spans - cut + duration * (spans[:, :1] < cut)


def cut_videos(videos: Mapping[str, Any], bias: float, seed: Sequence[int]) -> tuple[dict[str, Any], dict[str, float]]:
    """Returns a split in Charades-CD's layout, and each video's cut. A greater bias only adds biased videos."""
    labels, cuts = {}, {}
    random, count = np.random.default_rng(seed), len(videos)
    ranks, shares = random.permutation(count) / count, random.random(count)
    for (name, video), rank, share in zip(videos.items(), ranks, shares, strict=True):
        duration = video["video_duration"]
        spans = np.clip(video["timestamps"], 0, duration)
        kept = spans[:, 0] < spans[:, 1]
        if kept.any():
            cuts[name] = choose_cut(spans[kept], duration, rank < bias, share)
            labels[name] = {
                "video_duration": duration,
                "timestamps": after_cut(spans[kept], duration, cuts[name]).round(3).tolist(),
                "sentences": np.array(video["sentences"])[kept].tolist(),
            }
    return labels, cuts


def write_dataset(charades: Path, charades_cd: Path, out: Path, bias: float, signal: float) -> None:
    """Writes the labels into `out`, and the features into `out/features`."""
    out.mkdir(parents=True, exist_ok=True)
    cuts: dict[str, float] = {}
    for number, split in enumerate(_SPLITS):
        name = f"charades_{split}.json"
        videos = json.loads((charades_cd / name).read_bytes())
        labels, own = cut_videos(videos, 0 if split == "test_ood" else bias, [0, number])
        (out / name).write_text(json.dumps(labels), encoding="utf-8")
        cuts |= own
    write_features(charades, out / "features", 0, signal, cuts)
