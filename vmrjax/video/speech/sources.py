"""Finds the subtitles that a video has, beside it and inside it, and ranks them."""

import collections
import contextlib
import functools
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import iso639
import numpy as np
from av.stream import Disposition
from iso639.exceptions import DeprecatedLanguageValue, InvalidLanguageValue

from vmrjax._support.errors import UserError, damage_errors
from vmrjax._support.memo import remembered
from vmrjax.data.features.listing import SUBTITLE_SUFFIXES, is_named_as_sound
from vmrjax.data.features.selection import Selection
from vmrjax.data.video_ids import has_video_extension
from vmrjax.video.containers import open_media

# What may stand between a video's name and its subtitles' suffix, besides a language.
_MARKS = {"auto", "captions", "cc", "default", "forced", "sdh", "subs", "subtitles", "transcript", "und"}
# Whisper, YouTube or everyday use call these otherwise than ISO 639 does.
_SPELLINGS = {"jw": "jv", "iw": "he", "greek": "el", "cantonese": "yue", "fil": "tl", "nb": "no", "nob": "no"}
_WITHOUT_TWO_LETTERS = ("haw", "yue")


class Subtitles(NamedTuple):
    # A file beside the video, or the number of a track inside it.
    place: Path | int
    language: str
    # Forced subtitles translate only a few foreign lines.
    is_forced: bool
    is_default: bool


class Tracks(NamedTuple):
    """What a file's header says that it holds."""

    has_pictures: bool
    has_sound: bool
    seconds: float
    spoken_language: str
    texts: list[Subtitles]
    # The codecs of subtitles that are not text.
    unread: list[str]


def language_code(tag: str) -> str:
    """Returns `de` for `de`, `de-AT`, `ger`, `deu` or `German`, and "" for what is no language."""
    first = re.split("[-_]", tag.strip().lower())[0]
    for spelling in (_SPELLINGS.get(first, first), first.title()):
        with contextlib.suppress(InvalidLanguageValue, DeprecatedLanguageValue):
            language = iso639.Lang(spelling)
            if code := language.pt1 or (language.pt3 in _WITHOUT_TWO_LETTERS and language.pt3):
                return _SPELLINGS.get(code, code)
    return ""


def tracks_of(video: Path) -> Tracks:
    """Is remembered, so that a repeated `extract` opens no video."""

    def read() -> dict[str, np.ndarray]:
        texts, unread = [], []
        with damage_errors(video, lambda cause: f"{video}: it cannot be read ({cause})."), open_media(video) as media:
            for track in media.container.streams.subtitles:
                if track.codec_context and track.codec_context.codec.text_sub:
                    is_forced = Disposition.forced in track.disposition or _is_forced(track.metadata.get("title", ""))
                    is_default = Disposition.default in track.disposition
                    texts.append((track.index, language_code(track.language or ""), is_forced, is_default))
                else:
                    unread.append(track.codec_context.name if track.codec_context else "unknown")
            spoken = language_code(media.sounds[0].language or "") if media.sounds else ""
            found = [media.stream is not None, bool(media.sounds), media.likely_seconds, spoken, texts, unread]
        return {"json": np.array(json.dumps(found))}

    tracks = Tracks(*json.loads(str(remembered("tracks", [video.absolute()], (), read)["json"])))
    return tracks._replace(texts=list(map(Subtitles._make, tracks.texts)))


def ranked(subtitles: Iterable[Subtitles], wanted: str, spoken: str) -> list[Subtitles]:
    """Returns the subtitles, best first. docs/how-to/search-speech.md states the rule."""

    def rank(one: Subtitles) -> tuple[object, ...]:
        file = one.place if isinstance(one.place, Path) else None
        is_unnamed = bool(file and not one.language)
        liking = [bool(wanted) and one.language == wanted, is_unnamed, bool(spoken) and one.language == spoken]
        liking += [bool(file), one.language == "en", one.is_default]
        kind = SUBTITLE_SUFFIXES.index(file.suffix.lower()) if file else one.place
        return one.is_forced, [not liked for liked in liking], kind, len(str(one.place)), str(one.place)

    return sorted(subtitles, key=rank)


class Neighbours:
    """What lies beside videos. Each folder is listed once."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._in = functools.cache(self._list)

    def subtitles(self, video: Path) -> list[Subtitles]:
        by_owner = self._in(video.parent)[1]
        return [one for name in (video.name, video.stem) for one in by_owner.get(_folded(name), ())]

    def is_sound_track(self, file: Path) -> bool:
        """Returns whether this is the sound of a video of the same name, which has the same words already."""
        for video in self._in(file.parent)[0].get(_folded(file.stem), ()) if is_named_as_sound(file.name) else ():
            with contextlib.suppress(UserError):
                if self.subtitles(video) or tracks_of(video).has_sound:
                    return True
        return False

    def _list(self, folder: Path) -> tuple[dict[str, list[Path]], dict[str, list[Subtitles]]]:
        videos, by_owner = collections.defaultdict(list), collections.defaultdict(list)
        files = []
        # A folder may allow its files to be read, and not to be listed.
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            files = [Path(entry) for entry in entries if not self._selection.passes_over(Path(entry))]
        media = [file for file in files if has_video_extension(file.name) or is_named_as_sound(file.name)]
        owners = {_folded(name) for file in media for name in (file.name, file.stem)}
        for file in files:
            if has_video_extension(file.name):
                videos[_folded(file.stem)].append(file)
            elif file.suffix.lower() in SUBTITLE_SUFFIXES and not file.is_dir():
                owner, tags = _folded(file.stem), list[str]()
                # `talk.en.srt` is of `talk.en.mp4` if there is one, and otherwise of `talk.mp4`.
                while owner not in owners and "." in owner and _is_tag(owner.rpartition(".")[2]):
                    owner, _, tag = owner.rpartition(".")
                    tags.insert(0, tag)
                language = next(filter(None, map(language_code, tags)), "")
                by_owner[owner].append(Subtitles(file, language, "forced" in tags, "default" in tags))
        return videos, by_owner


def _is_tag(tag: str) -> bool:
    return tag in _MARKS or bool(language_code(tag))


def _is_forced(title: str) -> bool:
    return bool(re.search(r"(?<!non-)\bforced\b", title, re.IGNORECASE))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
