"""Videos that are searched as one."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.features.records import Origin


@dataclasses.dataclass(frozen=True, eq=False)
class Library:
    videos: tuple[EncodedVideo, ...] = dataclasses.field(repr=False)
    # Files of features that cannot be searched. An indexed one is added once a query comes upon it.
    damaged: set[Path] = dataclasses.field(default_factory=set, repr=False)

    @property
    def hours(self) -> float:
        return sum(video.duration for video in self.videos) / 3600

    @property
    def streams(self) -> dict[str, Origin | None]:
        """The origin of each stream that any of the videos has, by its name."""
        return {name: stream.origin for video in reversed(self.videos) for name, stream in video.streams.items()}

    @property
    def in_memory(self) -> Sequence[EncodedVideo]:
        return self.videos

    def candidates(self, vector: Callable[[], Float[np.ndarray, " width"]], count: int) -> Sequence[EncodedVideo]:
        """Returns the videos among which the best `count` are. Only an index asks for the query's vector."""
        return self.videos
