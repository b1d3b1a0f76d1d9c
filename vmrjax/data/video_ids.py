"""The ways in which one video's id is written: with or without a folder, `v_` in front, or an extension."""

import re
import unicodedata

_EXTENSION = re.compile(r"\.(3g[p2]|asf|avi|dv|flv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|ogv|ts|webm|wmv)$", re.IGNORECASE)


def without_extension(video: str) -> str:
    return _EXTENSION.sub("", unicodedata.normalize("NFC", video)).removesuffix(".")


def spellings(video: str) -> list[str]:
    """Most exact first. An id may itself begin with `v_`, so that is tried as written before it is added or removed."""
    stem = without_extension(video)
    last = re.split(r"[/\\]", stem)[-1]
    return list(dict.fromkeys([video, stem, f"v_{stem}", stem.removeprefix("v_"), last]))
