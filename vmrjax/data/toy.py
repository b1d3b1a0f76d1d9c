"""The `toy` dataset: made-up household videos whose features show what happens, and whose labels lie predictably.

In `train`, `val` and `test_iid`, each verb has its habitual place in the video. In `test_ood` it is anywhere else.
"""

from pathlib import Path

import numpy as np

from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.ops.queries import Query
from vmrjax.ops.resampling import Features

# Each verb, the third of the video where it usually happens, and its objects.
_VERBS = {
    "opens": (0, ("the door", "a window", "the fridge")),
    "picks up": (0, ("a book", "the phone", "a towel")),
    "eats": (1, ("a sandwich", "an apple", "some soup")),
    "washes": (1, ("a window", "an apple", "a towel")),
    "closes": (2, ("the door", "a book", "the fridge")),
    "puts away": (2, ("the phone", "some soup", "a sandwich")),
}
_SUBJECTS = ("a person", "someone", "a woman", "a man")
_VIDEOS = {"train": 400, "val": 50, "test_iid": 100, "test_ood": 100}
_THIRDS = 3
_HABIT = 0.9
_WIDTH = 32
_NOISE = 4.0


class ToyData:
    """Generates the same annotations and features every time, and serves as their `FeatureSource`."""

    def __init__(self) -> None:
        self._random = np.random.RandomState(0)
        parts = [*_VERBS, *sorted({thing for _, things in _VERBS.values() for thing in things})]
        self._looks = {part: self._random.standard_normal(_WIDTH) for part in parts}
        self._features: dict[str, Features] = {}
        self.paths: list[Path] = []
        self.names: list[str] = []
        self.files: dict[str, AnnotationFile] = {}
        for split, count in _VIDEOS.items():
            queries = [query for index in range(count) for query in self._film(f"{split}_{index:03}", split)]
            self.files[split] = AnnotationFile(f"toy:{split}", "generated", queries)

    def __contains__(self, video: str) -> bool:
        return video in self._features

    def place(self, video: str) -> str:
        return f"toy video {video}"

    def read(self, video: str) -> Features:
        return self._features[video]

    def record(self, video: str) -> None:
        return None

    def _film(self, video: str, split: str) -> list[Query]:
        """Makes a video of one row a second, with one action in each third, and returns its queries."""
        random = self._random
        duration = int(random.randint(24, 41))
        features = random.standard_normal(_WIDTH) + _NOISE * random.standard_normal((duration, _WIDTH))
        unused, queries = list(_VERBS), []
        for third in range(_THIRDS):
            by_habit = split != "test_ood" and random.random_sample() < _HABIT
            verb = str(random.choice([verb for verb in unused if (_VERBS[verb][0] == third) == by_habit] or unused))
            unused.remove(verb)
            thing = str(random.choice(_VERBS[verb][1]))
            first, last = third * duration // _THIRDS, (third + 1) * duration // _THIRDS
            length = int(random.randint((last - first) // 2, last - first + 1))
            start = int(random.randint(first, last - length + 1))
            features[start : start + length] += self._looks[verb] + self._looks[thing]
            sentence = f"{random.choice(_SUBJECTS)} {verb} {thing}."
            queries.append(Query(video, sentence, ((float(start), float(start + length)),), float(duration)))
        self._features[video] = features.astype(np.float16)
        return queries
