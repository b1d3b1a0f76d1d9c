"""The part of `extract` that keeps a library's transcripts, and its files of sound alone, up to date."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from vmrjax._support.errors import UserError, first_few
from vmrjax.data.features.folder import SET_ASIDE, LibraryFolder
from vmrjax.data.features.listing import is_named_as_sound
from vmrjax.data.features.records import Content, read_verified
from vmrjax.data.transcripts import Transcript, Transcripts
from vmrjax.video.encoders.outcome import Extraction, Meter, Told, noting_failure
from vmrjax.video.speech.index import index_speech
from vmrjax.video.speech.sources import tracks_of
from vmrjax.video.speech.words import NO_ROWS, SubtitlesError, Words, sound_record, warn_of_unread, why_wordless

_log = logging.getLogger(__name__)


def is_sound(file: Path) -> bool:
    """Returns whether the file holds sound alone. Its name decides if it cannot be opened."""
    try:
        return not tracks_of(file).has_pictures
    except UserError:
        return is_named_as_sound(file.name)


class Keeper:
    def __init__(self, out: Path, library: LibraryFolder, words: Words, keep: bool, done: Extraction) -> None:
        self._library, self._words, self._keep, self._done = library, words, keep, done
        self._out, self._stored, self._aside = out, Transcripts(out), Transcripts(out / SET_ASIDE)
        self._known = {record.video_sha256 for record in library.records.values()}
        self._unheard: dict[str, tuple[Path, Content]] = {}
        self._unread: list[str] = []
        self._damaged: set[str] = set()

    @contextlib.contextmanager
    def noting_failure(self, name: str, file: Path) -> Iterator[None]:
        """Sound that nobody asked to have searched, such as music among footage, cannot fail."""
        with noting_failure(self._done, name):
            try:
                yield
            except UserError:
                if not is_named_as_sound(name) or self._words.transcribes or self._words.neighbours.subtitles(file):
                    raise
                self._done.without_words.append(name)

    def take_subtitles(self, name: str, video: Path, content: Content) -> None:
        """Stores the video's subtitles, or notes that it is to be transcribed. What is damaged changes nothing."""
        stored = self._stored.read(content.digest)
        former = stored or self._aside.read(content.digest)
        others = [record for record in self._library.records_of(content.digest) if record.path != video]
        at_hand = [record.path for record in others if record.status() == "there"]
        try:
            found = self._words.from_subtitles([video, *at_hand], content, former)
        except SubtitlesError as error:
            found = former
            self._damaged.add(name)
            if str(error) not in self._done.failed.values():
                own = f"{name} (subtitles)" if error.file == video else Path(name).with_name(error.file.name).as_posix()
                with noting_failure(self._done, own):
                    raise
        # Subtitles may still lie beside a copy that is out of reach.
        if not found and former and (former.origin.kind == "model" or len(at_hand) < len(others)):
            found = former
        if name not in self._damaged and (not found or found.origin.kind == "model"):
            tracks = tracks_of(video)
            if self._words.transcribes and tracks.has_sound:
                if not (heard := self._words.heard_before(content, former)):
                    self._unheard[name] = video, content
                found = heard or found
            elif tracks.unread and not found:
                self._unread.append(name)
        if found != stored:
            self._put(name, content, found)

    def settle_sounds(self, sounds: Mapping[str, tuple[Path, Content]]) -> None:
        """Settles those that wait for no transcript. It comes after all subtitles, which may lie beside a copy."""
        for name, (sound, content) in sounds.items():
            if not any(name in names for names in (self._unheard, self._done.failed, self._done.without_words)):
                with noting_failure(self._done, name):
                    self._settle(name, sound, content)

    def transcribe(self, told: Told) -> None:
        """Transcribes what has no words yet. Each transcript is stored before the next is begun."""
        if not (lengths := {video: tracks_of(video).seconds for video, _ in self._unheard.values()}):
            return
        _log.info("Transcribing %.1f min of sound, in %d of the files", sum(lengths.values()) / 60, len(lengths))
        with contextlib.closing(Meter("transcribing", lengths, told)) as meter:
            for name, (video, content) in self._unheard.items():
                with noting_failure(self._done, name):
                    # A copy of it may have been done meanwhile.
                    heard = self._words.heard_before(content, self._stored.read(content.digest))
                    advance = functools.partial(meter.advance, video)
                    self._put(name, content, heard or self._words.transcribe(video, content, advance))
                    if is_sound(video):
                        self._settle(name, video, content)
                meter.finish(video)

    def finish(self, files: int) -> None:
        """Sets aside the words of videos that have left the library, says what has none, and indexes the others."""
        for digest in self._known - {record.video_sha256 for record in self._library.records.values()}:
            if (transcript := self._stored.read(digest)) and transcript.cues:
                self._aside.put(digest, transcript)
                self._stored.put(digest, None)
        if self._unread:
            warn_of_unread(self._unread)
        if wordless := self._done.without_words:
            advice = "have no subtitles, and are left out. Put some of the same name beside them, or pass --transcribe"
            message = "have no speech that can be heard, and are left out" if self._words.transcribes else advice
            if len(wordless) == files and not self._library.records:
                raise UserError(f"There are no videos there. These files of sound {message}: {first_few(wordless)}.")
            _log.warning("These files of sound %s: %s", message, first_few(wordless))
        try:
            index_speech(self._out)
        except UserError as error:
            _log.warning("%s The words are stored, and are indexed when they are first searched", error)

    def _settle(self, name: str, sound: Path, content: Content) -> None:
        """Puts a file of sound alone into the library if it has words, and otherwise takes it out."""
        own = self._library.own_file(sound, content.digest)
        if not self._stored.speech(content.digest):
            if own and self._library.set_aside(own):
                self._done.removed.append(name)
            if name in self._damaged:
                return
            if not is_named_as_sound(name):
                raise UserError(f"{sound}: {why_wordless(self._words.transcribes)}")
            self._done.without_words.append(name)
        elif own and read_verified(own):
            self._done.skipped.append(name)
        else:
            self._library.add(name, sound, NO_ROWS, sound_record(sound, content), self._keep)
            self._done.written.append(name)

    def _put(self, name: str, content: Content, transcript: Transcript | None) -> None:
        before = self._stored.speech(content.digest)
        self._stored.put(content.digest, transcript)
        now = self._stored.speech(content.digest)
        if (before and before.digest) != (now and now.digest) and name not in self._done.new_words:
            self._done.new_words.append(name)
        if before and not now:
            _log.warning("%s has no subtitles any more, so its speech is no longer searched", name)
