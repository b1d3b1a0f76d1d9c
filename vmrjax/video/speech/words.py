"""Gets the words of a video: from its subtitles, or else from Whisper. What takes long is cached by content."""

import contextlib
import functools
import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vmrjax._support.errors import UserError, damage_errors, file_errors, first_few, suggestion
from vmrjax._support.files import home_folder, staging_folder
from vmrjax._support.text_files import read_bytes
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.features.records import SOUND, ChangingError, Content, Record, content_of, digest_of
from vmrjax.data.features.selection import Selection
from vmrjax.data.published_encoders import GENERATION, PREPARATION, SETTINGS, TOKENIZER, WEIGHTS, WHISPERS
from vmrjax.data.transcripts import SPEECH, Source, Speech, Transcript, read_transcript, write_transcript
from vmrjax.video.containers import open_media
from vmrjax.video.dates import recording_time
from vmrjax.video.encoders.files import first_file, published_folder
from vmrjax.video.encoders.outcome import Meter, ModelError
from vmrjax.video.ffmpeg_io import kind_of
from vmrjax.video.sounds import sound_between
from vmrjax.video.speech.sources import Neighbours, Subtitles, language_code, ranked, tracks_of
from vmrjax.video.speech.subtitles import parse_subtitles, read_track

if TYPE_CHECKING:
    from vmrjax.video.speech.whisper import Whisper

NO_ROWS = np.zeros((0, 1), np.float16)
_CONVERTED = "model.bin"
_DETECTED = "auto"
# Subtitles may outlast their video by this much, since a header's duration can be an estimate.
_SLACK_SECONDS = 30
_SECONDS_BETWEEN_REPORTS = 10

_log = logging.getLogger(__name__)


class SubtitlesError(UserError):
    def __init__(self, file: Path, cause: UserError) -> None:
        super().__init__(str(cause))
        self.file = file


def with_speech_settings(
    selection: Selection, transcribe: bool | None, language: str | None, whisper: str | None
) -> Selection:
    """Returns the selection with those that are given, after a check of each."""
    if language is not None:
        if not (code := language_code(language)) and language not in (_DETECTED, ""):
            raise UserError(f"--language={language}: expected a language such as de or German, or {_DETECTED}.")
        language = code
    if whisper:
        known = {spelling: name for name in WHISPERS for spelling in (name, f"openai/{name}", name.partition("-")[2])}
        if whisper not in known and not Path(whisper).expanduser().is_dir():
            raise UserError(f"--whisper={whisper}: no such model or folder. {suggestion(whisper, WHISPERS)}")
        if not (selection.transcribe if transcribe is None else transcribe):
            raise UserError("--whisper names the model for --transcribe. Give that too.")
        whisper = known.get(whisper) or str(Path(whisper).expanduser().resolve())
    return selection.changed(None, transcribe=transcribe, language=language, whisper=whisper)


class Words:
    def __init__(self, settings: Selection) -> None:
        self._language, self._model = settings.language, settings.whisper or next(iter(WHISPERS))
        self.transcribes, self.neighbours = settings.transcribe, Neighbours(settings)

    def of(self, video: Path, content: Content) -> Transcript | None:
        """Returns the words of a video outside a library."""
        found, tracks = self.from_subtitles([video], content, None), tracks_of(video)
        if not found and self.transcribes and tracks.has_sound:
            with contextlib.closing(Meter("transcribing", {video: tracks.seconds})) as meter:
                advance = functools.partial(meter.advance, video)
                return self.heard_before(content, None) or self.transcribe(video, content, advance)
        if not found and tracks.unread:
            warn_of_unread([video.name])
        return found

    def from_subtitles(self, copies: Sequence[Path], content: Content, former: Transcript | None) -> Transcript | None:
        """Returns the best subtitles that have any words. The first copy has this content, and the others had it."""
        video, tracks = copies[0], tracks_of(copies[0])
        beside = (one for copy in copies for one in self.neighbours.subtitles(copy))
        for one in ranked([*beside, *tracks.texts], self._language, tracks.spoken_language):
            if isinstance(one.place, Path):
                found = _of_file(one, former, self._language)
            else:
                found = _of_track(one, video, content, former)
            if not found.cues:
                continue
            if found is not former and tracks.seconds and found.cues[-1].start > tracks.seconds + _SLACK_SECONDS:
                _log.warning(
                    "%s lasts %.0f s, but %s goes on until %.0f s. It may be another video's, or start at a timecode",
                    *(video, tracks.seconds, found.origin, found.cues[-1].end),
                )
            return found
        return None

    def heard_before(self, content: Content, former: Transcript | None) -> Transcript | None:
        """Returns what this model has made of this content, in the language that is asked for."""
        if former and former.origin == self._source and self._language in ("", former.language):
            return former
        return _cached(self._cache_path(content))

    def transcribe(self, video: Path, content: Content, advance: Callable[[float], object]) -> Transcript:
        """`advance` is told the seconds of each stretch of sound as it is taken."""
        from vmrjax.video.speech.voices import RATE, Sound

        def sound() -> Iterator[Sound]:
            untold = 0.0
            with open_media(video) as media:
                for block in sound_between(media, media.sounds[0], 0, math.inf, RATE, "mono"):
                    if (untold := untold + block.shape[1] / RATE) >= _SECONDS_BETWEEN_REPORTS:
                        advance(untold)
                        untold = 0
                    yield np.nan_to_num(block[0])

        cues, language = self._whisper.transcribe(sound(), self._language)
        return _stored(self._cache_path(content), Transcript(cues, language, self._source), video, content)

    def _cache_path(self, content: Content) -> Path:
        return _cache_path(f"{self._source.digest}-{self._language or _DETECTED}", content)

    @functools.cached_property
    def _source(self) -> Source:
        if published := WHISPERS.get(self._model):
            return Source("model", self._model, published.revision[:16])
        folder = Path(self._model)
        with _as_model_error():
            first_file(folder, TOKENIZER)
            return Source("model", folder.name, content_of(first_file(folder, _CONVERTED, WEIGHTS)).digest[:16])

    @functools.cached_property
    def _whisper(self) -> "Whisper":
        from vmrjax.video.speech.whisper import Whisper, load_whisper

        def load() -> object:
            with _as_model_error():
                return load_whisper(self._converted(), self._language)

        return Whisper(load)

    def _converted(self) -> Path:
        """Returns the model in CTranslate2's format. It is downloaded and converted once."""
        converted = home_folder() / "whisper" / self._source.digest
        if self._model not in WHISPERS and (Path(self._model) / _CONVERTED).exists():
            return Path(self._model)
        if not converted.exists():
            from vmrjax.video.speech.conversion import convert

            folder = published_folder(WHISPERS[self._model]) if self._model in WHISPERS else Path(self._model)
            for name in (SETTINGS, GENERATION, PREPARATION[0]):
                first_file(folder, name)
            with file_errors(converted, "store the model"), staging_folder(converted.parent) as staging:
                with damage_errors(folder, lambda cause: f"{folder}: this is no whole model of Whisper ({cause})."):
                    convert(folder, staging)
                # Another process may have been quicker.
                with contextlib.suppress(OSError):
                    staging.replace(converted)
        return converted


def read_video(
    path: Path,
    encode_pictures: Callable[[], EncodedVideo],
    transcribe: bool | None = False,
    language: str | None = None,
    whisper: str | None = None,
) -> EncodedVideo:
    """Returns one file with all of its streams. `encode_pictures` is not called for sound alone."""
    words, tracks = Words(with_speech_settings(Selection(), transcribe, language, whisper)), tracks_of(path)
    video = encode_pictures() if tracks.has_pictures else None
    try:
        transcript = words.of(path, content := content_of(path))
    except SubtitlesError as error:
        if not video:
            raise
        _log.warning("%s Until then, speech is not searched", error)
        return video
    if transcript and transcript.cues:
        record = video.record if video else sound_record(path, content).at(path, path.name)
        assert record is not None
        streams = {**(video.streams if video else {}), SPEECH: Speech(transcript)}
        return EncodedVideo(record.video, record.duration, streams, path=record.path, record=record)
    if not video:
        raise UserError(f"{path}: {why_wordless(is_transcribed=bool(transcript))}")
    if transcribe:
        _log.info("No speech is heard in %s", path)
    return video


def sound_record(sound: Path, content: Content) -> Record:
    """Counts the duration, since that in the header of an MP3 may be a guess."""
    with open_media(sound) as media:
        own = (packet for packet in media.packets() if packet.stream.type == "audio" and packet.pts is not None)
        ends = (float((one.pts + (one.duration or 0)) * one.time_base) for one in own)  # type: ignore[operator]
        with damage_errors(sound, lambda cause: f"{sound}: the sound is damaged ({cause}). Copy it again."):
            seconds = max(ends, default=0) - media.origin
        recorded = recording_time(media.container.metadata)
        if kind_of(media.container) not in ("mp3", "aac") and 0 < seconds < media.likely_seconds - 1:
            _log.warning("%s ends after %.0f of its %.0f s. It may be cut short", sound, seconds, media.likely_seconds)
    if seconds <= 0:
        raise UserError(f"{sound}: the file holds no sound. If it was cut short, copy it again.")
    return Record(
        SOUND, round(seconds, 6), "", "", content.digest, digest_of(NO_ROWS), content.stamp, recorded=recorded
    )


def why_wordless(is_transcribed: bool) -> str:
    advice = "has no subtitles. Put some of the same name beside it, or pass --transcribe"
    return f"the file holds only sound, and {'no speech is heard in it' if is_transcribed else advice}."


def warn_of_unread(names: Sequence[str]) -> None:
    _log.warning(
        "The subtitles of these videos are pictures, as on a DVD, and are not read. Put subtitles of the same name "
        "beside them, or pass --transcribe: %s",
        first_few(names),
    )


def _of_file(subtitles: Subtitles, former: Transcript | None, likely_language: str) -> Transcript:
    file = Path(str(subtitles.place))
    with _blaming_subtitles(file):
        if not (content := read_bytes(file)).strip():
            _log.warning("%s is empty", file)
        origin = Source("file", file.name, hashlib.sha256(content).hexdigest())
        if former and former.origin == origin:
            return former
        return Transcript(
            parse_subtitles(content, file, subtitles.language or likely_language), subtitles.language, origin
        )


def _of_track(subtitles: Subtitles, video: Path, content: Content, former: Transcript | None) -> Transcript:
    origin, path = Source("track", str(subtitles.place)), _cache_path(f"track-{subtitles.place}", content)
    if found := former if former and former.origin == origin else _cached(path):
        return found
    with (
        _blaming_subtitles(video),
        damage_errors(video, lambda cause: f"{video}: {origin} cannot be read ({cause})."),
        open_media(video) as media,
    ):
        cues = read_track(media, int(origin.name))
    return _stored(path, Transcript(cues, subtitles.language, origin), video, content)


def _cache_path(way: str, content: Content) -> Path:
    return home_folder() / "transcripts" / way / f"{content.digest}.json"


def _cached(path: Path) -> Transcript | None:
    with contextlib.suppress(UserError):
        return read_transcript(path)
    return None


def _stored(path: Path, transcript: Transcript, video: Path, content: Content) -> Transcript:
    """Caches the transcript, unless the video has changed since it was hashed."""
    if content_of(video).version != content.version:
        raise ChangingError(video)
    with contextlib.suppress(UserError):
        write_transcript(path, transcript)
    return transcript


@contextlib.contextmanager
def _blaming_subtitles(file: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise SubtitlesError(file, error) from None


@contextlib.contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ModelError(str(error)) from None
