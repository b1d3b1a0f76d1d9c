"""What is said in a video, and the files in which a library and the cache keep it.

A library's transcripts are in its hidden folder `.speech`, under their videos' hashes. So they need no care when a
video is moved, copied, replaced or set aside. A name also has the hash of the words, which a listing thus gives.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from vmrjax._support.errors import UserError, check_format, file_errors
from vmrjax._support.files import write_atomic

SPEECH = "speech"
FOLDER = ".speech"
_FORMAT = 1
_NAME = re.compile(r"([0-9a-f]{64})\.([0-9a-f]{32})\.([a-z]*)\.json")
# With the colour codes of a terminal.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]")
_TRANSCRIPTS_KEPT = 64


class Cue(NamedTuple):
    """One line of plain text, and its seconds in the video."""

    start: float
    end: float
    text: str


class Source(NamedTuple):
    """Where words came from: subtitles beside the video, a track inside it, or a model that listened to it."""

    kind: Literal["file", "track", "model"]
    # The file's name, the track's number, or the model's name.
    name: str
    # The file's SHA-256, or the model's fingerprint.
    digest: str = ""

    def __str__(self) -> str:
        return f"subtitle track {self.name}" if self.kind == "track" else self.name


@dataclasses.dataclass(frozen=True)
class Transcript:
    # In the order of their starts. There are none if a model heard no speech.
    cues: tuple[Cue, ...] = dataclasses.field(repr=False)
    # As in `en`, or empty if it is not known.
    language: str
    origin: Source

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.language, self.cues]).encode()).hexdigest()[:32]

    def between(self, start: float, end: float) -> list[Cue]:
        """Returns the cues that overlap those seconds."""
        return [cue for cue in self.cues if cue.start < end and cue.end > start]


class Speech:
    """A video's stream `speech`. `digest` is the hash of its words, and `library` the folder that holds them."""

    library: Path | None = None

    def __init__(self, transcript: Transcript) -> None:
        self._transcript, self.digest, self.language = transcript, transcript.digest, transcript.language

    @property
    def transcript(self) -> Transcript:
        return self._transcript

    @property
    def origin(self) -> Source:
        return self.transcript.origin


class _OnDisk(Speech):
    """A library's transcript. It is read when it is needed, and kept only for a while."""

    def __init__(self, file: Path, digest: str, language: str) -> None:
        self.file, self.digest, self.language, self.library = file, digest, language, file.parent.parent

    @property
    def transcript(self) -> Transcript:
        return _read_named(self.file, self.digest)


class Transcripts:
    """A library's transcripts, by their videos' SHA-256."""

    def __init__(self, library: Path) -> None:
        self._folder = library / FOLDER
        self._stored: dict[str, list[_OnDisk]] = {}
        with file_errors(self._folder, "open the transcripts"):
            names = sorted(os.listdir(self._folder)) if self._folder.is_dir() else []  # noqa: PTH208  (far quicker)
        for name in filter(None, map(_NAME.fullmatch, names)):
            self._stored.setdefault(name[1], []).append(_OnDisk(self._folder / name[0], name[2], name[3]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    @property
    def version(self) -> list[str]:
        """What differs once any video's words do."""
        return sorted(one.file.name for own in self._stored.values() for one in own)

    def speech(self, video_sha256: str) -> Speech | None:
        """Returns the stream, without reading it, or None if the video has no words."""
        return next((one for one in self._stored.get(video_sha256, ()) if one.digest != _digest_of_silence(one)), None)

    def read(self, video_sha256: str) -> Transcript | None:
        """Returns the transcript, even one without cues, or None if there is none that is whole."""
        for one in self._stored.get(video_sha256, ()):
            if (found := read_transcript(one.file)) and found.digest == one.digest:
                return found
        return None

    def put(self, video_sha256: str, transcript: Transcript | None) -> None:
        """Stores a video's transcript in the place of any other. With None, the video is left without one."""
        now = []
        if transcript:
            file = self._folder / f"{video_sha256}.{transcript.digest}.{transcript.language}.json"
            now = [_OnDisk(file, transcript.digest, transcript.language)]
            if read_transcript(file) != transcript:
                write_transcript(file, transcript)
        for former in self._stored.pop(video_sha256, ()):
            if all(former.file != one.file for one in now):
                with file_errors(former.file, "replace this transcript"):
                    former.file.unlink(missing_ok=True)
        if now:
            self._stored[video_sha256] = now


def cues_of(lines: Iterable[tuple[float, float, str]]) -> tuple[Cue, ...]:
    """Returns the lines that have text as cues, in order, to the millisecond and with plain spaces."""
    cues = (
        Cue(
            round(max(float(start), 0.0), 3), round(max(float(end), 0.0), 3), " ".join(_CONTROLS.sub(" ", text).split())
        )
        for start, end, text in lines
    )
    return tuple(sorted((cue for cue in cues if cue.text), key=lambda cue: cue.start))


def write_transcript(path: Path, transcript: Transcript) -> None:
    stored = {"format": _FORMAT, "language": transcript.language, "origin": transcript.origin._asdict()}
    write_atomic(path, json.dumps(stored | {"cues": transcript.cues}) + "\n")


def read_transcript(path: Path) -> Transcript | None:
    """Returns None if the file is missing or damaged."""
    damage = ValueError, KeyError, TypeError
    with file_errors(path, "read the transcript"), contextlib.suppress(FileNotFoundError, *damage):
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], _FORMAT)
        return Transcript(tuple(map(Cue._make, stored["cues"])), stored["language"], Source(**stored["origin"]))
    return None


@functools.lru_cache(_TRANSCRIPTS_KEPT)
def _read_named(path: Path, digest: str) -> Transcript:
    transcript = read_transcript(path)
    if not transcript or transcript.digest != digest:
        raise UserError(f"{path} is damaged, or has changed since the library was opened. Repeat `vmrjax extract`.")
    return transcript


def _digest_of_silence(speech: Speech) -> str:
    return Transcript((), speech.language, Source("model", "")).digest
