"""The videos that a model was trained on, kept so that it is not tested on them unawares."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping

from vmrjax.data.video_ids import EXTENSIONS, bare_id, spellings


@dataclasses.dataclass(frozen=True)
class TrainingVideos:
    # From the hash of each id, which may be a path or a private name, to the hash of its content, or to nothing.
    contents: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, videos: Iterable[str], contents: Mapping[str, str]) -> "TrainingVideos":
        return cls({hashed_id(video): contents.get(video, "") for video in sorted(videos)})

    def __or__(self, other: "TrainingVideos") -> "TrainingVideos":
        """Returns the union. If a video was replaced in between, both of its contents are kept."""
        replaced = {
            f"{key}:{content}": content
            for key, content in self.contents.items()
            if other.contents.get(key, content) != content
        }
        return TrainingVideos({**self.contents, **replaced, **other.contents})

    def among(self, videos: Iterable[str], contents: Mapping[str, str]) -> list[str]:
        """Returns the videos that have a training video's content, or its id in any spelling.

        `cam2/a` may be the training video `a`, unless both contents are known, and differ.
        """
        known = set(self.contents.values()) - {""}

        def is_seen(video: str) -> bool:
            own = contents.get(video, "")
            return own in known or any(
                is_same_id or not _differ(own, self.contents[key]) for key, is_same_id in self._keys_of(video)
            )

        return sorted(filter(is_seen, set(videos)))

    def replaced_among(self, videos: Iterable[str], contents: Mapping[str, str]) -> list[str]:
        """Returns the videos that have exactly a training video's id, but other content."""
        return sorted(
            video for video in set(videos) if _differ(contents.get(video, ""), self.contents.get(hashed_id(video), ""))
        )

    def _keys_of(self, video: str) -> Iterator[tuple[str, bool]]:
        endings = ("", *(f".{case(extension)}" for extension in EXTENSIONS for case in (str.lower, str.upper)))
        for name in spellings(video):
            for key in filter(self.contents.__contains__, (hashed_id(name + ending) for ending in endings)):
                yield key, bare_id(name) == bare_id(video)


def hashed_id(video: str) -> str:
    return hashlib.sha256(video.encode()).hexdigest()[:16]


def _differ(first: str, second: str) -> bool:
    """Returns whether two hashes show different content. A hash of a file says nothing about a hash of rows."""
    return first != second and first.partition(":")[0] == second.partition(":")[0]
