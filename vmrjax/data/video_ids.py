"""Tells which video an id means, whether or not it is written with a folder, `v_` in front, or an extension."""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")

EXTENSIONS = (
    *("3g2", "3gp", "asf", "avi", "divx", "dv", "f4v", "flv", "gif", "m2t", "m2ts", "m4v", "mkv", "mod", "mov", "mp4"),
    *("mpeg", "mpg", "mts", "mxf", "ogm", "ogv", "qt", "tod", "ts", "vob", "vro", "webm", "wmv"),
)
_EXTENSION = re.compile(rf"\.({'|'.join(EXTENSIONS)})$", re.IGNORECASE)


def has_video_extension(name: str) -> bool:
    return bool(_EXTENSION.search(name))


def without_extension(video: str) -> str:
    return _EXTENSION.sub("", unicodedata.normalize("NFC", video)).removesuffix(".")


def bare_id(video: str) -> str:
    """Returns the id without its extension and its `v_`. Its folders stay, since they tell videos apart."""
    *folders, name = _parts(video)
    return "/".join([*folders, name.removeprefix("v_")])


def folder_of(video: str) -> str:
    """Returns the name of the last folder in the id, or the empty string."""
    return "".join(_parts(video)[-2:-1])


def spellings(video: str) -> list[str]:
    """Returns the ways to write an id, most exact first. It may really begin with `v_`, so it is tried as written."""
    stem, parts = without_extension(video), _parts(video)
    tails = ["/".join(parts[first:]) for first in range(len(parts))]
    return list(dict.fromkeys([video, stem, f"v_{stem}", stem.removeprefix("v_"), *tails]))


def first_spellings(videos: Iterable[str], place: Callable[[str], str] = lambda video: "") -> dict[str, str]:
    """Maps each id of one set of labels to the first id that means the same video.

    `a` and `a.mp4` are one video, unless there is an `a.mov` too, or their features are at different `place`s.
    `cam1/a` and `cam2/a` never are.
    """
    groups = collections.defaultdict(list)
    for video in dict.fromkeys(videos):
        groups[bare_id(video), place(video)].append(video)
    found = {}
    for group in groups.values():
        extensions = {video: "".join(_EXTENSION.findall(video)).lower() for video in group}
        is_one = len(set(extensions.values()) - {""}) <= 1
        for video in group:
            found[video] = next(other for other in group if is_one or extensions[other] == extensions[video])
    return found


def match_videos(videos: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Maps each id of one file to the same video's id in another. Ids that are absent or in doubt are left out."""
    index = NameIndex((name, name) for name in dict.fromkeys(known))
    firsts = first_spellings(videos)
    found = {video: names[0] for video in firsts if len(names := index.find(video)) == 1}
    claims = collections.defaultdict(set)
    for video, name in found.items():
        claims[name].add(firsts[video])
    # Of `cam1/a` and `cam2/a`, at most one can be the `a` of the other file.
    return {video: name for video, name in found.items() if len(claims[name]) == 1 or firsts.get(name) == firsts[video]}


class NameIndex(Generic[Item]):
    """Looks ids up among the names that exist, so that no id can name a path of its own."""

    def __init__(self, named: Iterable[tuple[str, Item]]) -> None:
        self._exact, self._loose, self._last = (collections.defaultdict[str, list[Item]](list) for _ in range(3))
        for name, item in named:
            parts = _parts(name)
            self._exact[name].append(item)
            self._loose["/".join(parts)].append(item)
            for first in range(1, len(parts)):
                self._last["/".join(parts[first:])].append(item)

    def find(self, video: str) -> list[Item]:
        """Returns the items with that name. Failing that, it tries names with more folders in front, then fewer."""
        own, stem = spellings(video), "/".join(_parts(video))
        places = [(index, name) for name in own for index in (self._exact, self._loose)]
        whole = [(index, name) for index, name in places if bare_id(name) == bare_id(video)]
        return next((index[name] for index, name in (*whole, (self._last, stem), *places) if name in index), [])


def _parts(video: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", without_extension(video)) if part not in ("", ".")] or [video]
