"""DCM's out-of-distribution test (section 4.1.3): noise in front of a video moves its moments and nothing else."""

import numpy as np

from vmrjax.data.examples import Example, Features, Video

INSERTED_SPLITS = ("test_ood1", "test_ood2")


def insert_noise(example: Example, seconds: float, at: str = "start") -> Example:
    """The example with about `seconds` of standard-normal rows at the start or the end of its video.

    Only whole rows can be inserted, so times move by those rows' length. Without features they move by `seconds`.
    """
    video = example.video
    added = round(seconds * video.rows / video.duration)
    shift = added * video.duration / video.rows if video.rows else seconds

    def read() -> Features:
        features = video.read()
        # Every video gets the same noise, from the one generator whose stream NumPy never changes.
        noise = np.random.RandomState(0).standard_normal((added, features.shape[1]))
        return np.concatenate([noise, features] if at == "start" else [features, noise], dtype=np.float32)

    longer = Video(video.name, video.duration + shift, video.rows + added, read)
    moved = shift if at == "start" else 0
    return Example(longer, example.sentence, tuple((start + moved, end + moved) for start, end in example.spans))
