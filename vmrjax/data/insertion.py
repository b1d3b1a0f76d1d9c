"""DCM's out-of-distribution test (section 4.1.3): rows in front of a video move its moments and nothing else."""

from collections.abc import Callable, Iterable

import numpy as np

from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.resampling import Features

INSERTED_SPLITS = ("test_ood1", "test_ood2")


def insert_noise(example: Example, seconds: float, at: str = "start") -> Example:
    """Returns the example with about `seconds` of standard-normal rows at the start or the end of its video."""
    # Every video gets the same noise, from the one generator whose stream NumPy never changes.
    return _insert(example, seconds, at, lambda rows, width: np.random.RandomState(0).standard_normal((rows, width)))


class Footage:
    """Rows from other videos. Unlike noise, they cannot be told from a video's own by their look alone."""

    def __init__(self, videos: Iterable[Video]) -> None:
        by_name = {video.name: video for video in videos}
        names = sorted(by_name)
        # Neighbours by name are often cut from one recording.
        self._videos = [by_name[names[index]] for index in np.random.RandomState(0).permutation(len(names))]
        self._places = {video.name: place for place, video in enumerate(self._videos)}

    def __len__(self) -> int:
        return len(self._videos)

    def other_than(self, video: Video, rows: int) -> Features:
        """Returns the same rows at every call: the start of another video, and of further ones if that is too short."""
        if len(self) < 2:
            raise ValueError("Footage from other videos needs at least two videos.")
        parts: list[Features] = []
        while not parts or sum(map(len, parts)) < rows:
            ahead = 1 + len(parts) % (len(self) - 1)
            parts.append(self._videos[(self._places[video.name] + ahead) % len(self)].read())
        return np.concatenate(parts)[:rows]

    def insert(self, example: Example, seconds: float, at: str = "start") -> Example:
        return _insert(example, seconds, at, lambda rows, _: self.other_than(example.video, rows))


def _insert(example: Example, seconds: float, at: str, make: Callable[[int, int], Features]) -> Example:
    """Inserts whole rows, and moves the times by their length. Without features, times move by `seconds`."""
    video = example.video
    added = round(seconds * video.rows / video.duration)
    shift = added * video.duration / video.rows if video.rows else seconds

    def read() -> Features:
        features = video.read()
        inserted = make(added, features.shape[1])
        return np.concatenate([inserted, features] if at == "start" else [features, inserted], dtype=np.float32)

    longer = Video(video.name, video.duration + shift, video.rows + added, read)
    moved = shift if at == "start" else 0
    return Example(longer, example.sentence, tuple((start + moved, end + moved) for start, end in example.spans))
