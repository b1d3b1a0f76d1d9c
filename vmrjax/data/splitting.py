"""Makes the splits that a dataset lacks, by video."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable

from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.features.source import FeatureSource
from vmrjax.errors import UserError, first_few

Files = dict[str, AnnotationFile]


def in_distribution(splits: Iterable[str]) -> str:
    """The test split that the inserted splits are made from, and that the others are compared with."""
    return "test_iid" if "test_iid" in splits else "test"


def hold_out(files: Files, features: FeatureSource | None, share: float) -> tuple[Files, list[str]]:
    """Takes `val` and `test` out of `train` where they are missing, and names those that it took.

    Videos are chosen by a hash of their id, so that seeds and the order of the rows make no difference.
    """
    wanted = [split for split in ("val", in_distribution(files)) if split not in files and "train" in files]
    if not wanted:
        return files, []
    train = files["train"]
    videos = {query.video for query in train.queries if features is None or query.video in features}
    if len(videos) <= len(wanted):
        raise UserError(
            f"{train.name}: {len(videos)} usable video(s) are too few to hold {' and '.join(wanted)} out of train. "
            "Add videos, or give the splits in a split column."
        )
    ranked = sorted(videos, key=lambda video: hashlib.sha256(video.encode()).digest())
    count = min(max(1, round(share * len(ranked))), (len(ranked) - 1) // len(wanted))
    homes = {
        video: split for index, split in enumerate(wanted) for video in ranked[index * count : (index + 1) * count]
    }
    made = {
        split: dataclasses.replace(
            train, queries=[query for query in train.queries if homes.get(query.video, "train") == split]
        )
        for split in ("train", *wanted)
    }
    return dict(sorted((files | made).items(), key=lambda item: (item[0] != "train", item[0] != "val"))), wanted


def shared_videos(videos: dict[str, set[str]]) -> list[str]:
    """A sentence for each pair of splits that has videos in common."""
    return [
        f"{len(shared):,} video(s) are in both {first} and {second}: {first_few(sorted(shared), 3)}"
        for first, second in itertools.combinations(videos, 2)
        if (shared := videos[first] & videos[second])
    ]
