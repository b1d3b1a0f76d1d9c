"""What Teach makes of the labels: which it can use, which videos it holds out, and which model it fits."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import PICTURES, EncodedVideo
from vmrjax.models.inputs.examples import gist_of
from vmrjax.serving.archive import Shelf, id_of
from vmrjax.serving.labels import Label

Lesson = list[tuple[EncodedVideo, Label]]

FEWEST_MOMENTS, FEWEST_VIDEOS = 20, 5
_SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
# A network is trained on this many moments, or on sentences that have this many each.
_FOR_A_NETWORK, _REPEATS = 500, 4


def lesson_of(labels: Sequence[Label], shelf: Shelf) -> Lesson:
    """Returns the labels that training can use, each with its video. That must be there, with the same content.

    Training sees only pictures, so it has no use for a label of what is said, or of a file of sound.
    """
    labelled = {digest: shelf.by_digest[digest] for digest in {one.digest for one in labels} & shelf.by_digest.keys()}
    videos = {digest: one for digest, one in labelled.items() if PICTURES in one.streams and one.status() == "there"}
    located = ((videos.get(label.digest), label) for label in labels if not label.is_spoken)
    return [(video, label) for video, label in located if video and (label.start or 0) < video.duration]


def moments_of(lesson: Lesson) -> Lesson:
    return [(video, label) for video, label in lesson if label.start is not None and not label.is_wrong]


def lacking(lesson: Lesson) -> dict[str, int]:
    """Returns how many more moments, and videos with moments, training needs."""
    videos = [video for video, _ in moments_of(lesson)]
    return {"moments": max(FEWEST_MOMENTS - len(videos), 0), "videos": max(FEWEST_VIDEOS - len(set(videos)), 0)}


def outlook(lesson: Lesson, settings: Mapping[str, str]) -> dict[str, Any]:
    """Returns the model that suits the labels, and what their gain depends on: their number, and if sentences repeat.

    A user who gave `settings` for anything but the data meant a network.
    """
    gists = [gist_of(label.sentence) for _, label in moments_of(lesson)]
    repeats = len(gists) >= _REPEATS * len(set(gists)) > 0
    is_network = repeats or len(gists) >= _FOR_A_NETWORK or not all(name.startswith("data.") for name in settings)
    return {"model": "robust" if is_network else "few_shot", "moments": len(gists), "repeats": repeats}


def with_splits(splits: Mapping[str, str], lesson: Lesson) -> dict[str, str]:
    """Gives each new video with moments to the split that is furthest below its share."""
    moments = collections.Counter(id_of(video) for video, _ in moments_of(lesson))
    found = dict(splits)
    sizes = {split: sum(count for video, count in moments.items() if found.get(video) == split) for split in _SHARES}
    for video, count in moments.most_common():
        if video not in found:
            found[video] = min(_SHARES, key=lambda split: sizes[split] / _SHARES[split])
            sizes[found[video]] += count
    if empty := [split for split, size in sizes.items() if not size]:
        raise UserError(f"No video is left for {' or '.join(empty)}. Label moments in {len(empty)} more video(s).")
    return {id_of(video): "train" for video, _ in lesson} | found
