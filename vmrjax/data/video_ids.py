"""The ways in which one video's id is written: with or without a folder, `v_` in front, or an extension."""

import collections
import re
import unicodedata
from collections.abc import Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_EXTENSION = re.compile(r"\.(3g[p2]|asf|avi|dv|flv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|webm|wmv)$", re.IGNORECASE)


def has_video_extension(name: str) -> bool:
    return bool(_EXTENSION.search(name))


def without_extension(video: str) -> str:
    return _EXTENSION.sub("", unicodedata.normalize("NFC", video)).removesuffix(".")


def spellings(video: str) -> list[str]:
    """Most exact first. An id may itself begin with `v_`, so that is tried as written before it is added or removed."""
    stem = without_extension(video)
    parts = re.split(r"[/\\]", stem)
    tails = ["/".join(parts[first:]) for first in range(len(parts))]
    return list(dict.fromkeys([video, stem, f"v_{stem}", stem.removeprefix("v_"), *tails]))


class NameIndex(Generic[Item]):
    """Ids are looked up among the names that are there, so none can name a path of its own."""

    def __init__(self, named: Iterable[tuple[str, Item]]) -> None:
        self._exact, self._loose, self._last = (collections.defaultdict[str, list[Item]](list) for _ in range(3))
        for name, item in named:
            self._exact[name].append(item)
            self._loose[without_extension(name)].append(item)
            self._last[without_extension(name).rpartition("/")[2]].append(item)

    def find(self, video: str) -> list[Item]:
        """An id without a folder also finds what lies in a subfolder."""
        found = (index[name] for name in spellings(video) for index in (self._exact, self._loose) if name in index)
        return next(found, self._last.get(without_extension(video), []))
