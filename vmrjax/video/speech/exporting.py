"""Writes the words of a library, or of one video, as files of subtitles."""

import collections
import os
from pathlib import Path

from vmrjax._support.errors import UserError
from vmrjax._support.outputs import OutputFolder
from vmrjax.data.features.listing import read_records
from vmrjax.data.features.records import content_of
from vmrjax.data.features.selection import Selection
from vmrjax.data.transcripts import Speech, Transcripts
from vmrjax.video.speech.sources import tracks_of
from vmrjax.video.speech.subtitles import as_subtitles
from vmrjax.video.speech.words import Words, with_speech_settings

SUFFIXES = (".srt", ".vtt")


def write_subtitles(
    video: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "srt",
    transcribe: bool | None = None,
    language: str | None = None,
    whisper: str | None = None,
) -> list[Path]:
    """Writes `NAME.LANGUAGE.srt` or `.vtt` into the folder `out` for each video with words, and returns the files.

    `video` is a library, or one file, to which the last three arguments apply. None of the user's files is replaced.
    """
    place, folder = Path(video).expanduser(), OutputFolder(Path(out).expanduser(), "subtitles", accumulates=True)
    if (suffix := f".{format}") not in SUFFIXES:
        raise UserError(f"--format={format}: expected srt or vtt.")
    folder.check()
    if not place.is_dir():
        settings = with_speech_settings(Selection(), transcribe, language, whisper)
        tracks_of(place)
        transcript = Words(settings).of(place, content_of(place))
        if transcript and not transcript.cues:
            raise UserError(f"{place}: no speech is heard in it.")
        if not transcript:
            raise UserError(f"{place}: it has no {'sound' if transcribe else 'subtitles. Pass --transcribe'}.")
        spoken = {place.name: Speech(transcript)}
    elif transcribe or language or whisper:
        raise UserError(f"{place} is a folder. Run `vmrjax extract --transcribe` first, and name its library here.")
    else:
        spoken = _of_library(place)
    stems = collections.Counter(str(Path(name).with_suffix("")).lower() for name in spoken)
    written = []
    with folder.writing() as staging:
        for name, speech in spoken.items():
            stem = str(Path(name).with_suffix(""))
            written.append(
                ".".join(filter(None, [stem if stems[stem.lower()] == 1 else name, speech.language])) + suffix
            )
            (staging / written[-1]).parent.mkdir(parents=True, exist_ok=True)
            (staging / written[-1]).write_bytes(as_subtitles(speech.transcript.cues, suffix).encode())
    return [folder.path / name for name in written]


def _of_library(library: Path) -> dict[str, Speech]:
    """Names come from the features' files where videos of several cards share one, and never lead out of the folder."""
    stored, spoken = Transcripts(library), {}
    for path, record in read_records(library)[0].items():
        if speech := stored.speech(record.video_sha256):
            name = path.relative_to(library).with_name(Path(record.video).name).as_posix()
            spoken[path.relative_to(library).as_posix() if name in spoken else name] = speech
    if not spoken:
        raise UserError(f"{library}: no words are stored there. Run `vmrjax extract --transcribe` first.")
    return spoken
