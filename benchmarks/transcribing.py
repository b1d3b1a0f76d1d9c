"""What transcribing costs, how true its words and their times are, and whether it makes words up.

    python -m benchmarks.transcribing --data=DIR [--parts=talks,long,no_speech] [--minutes=20] [--whisper=whisper-base]

`talks` compares DIR/talks/videos with DIR/talks/captions. `long` repeats their sound, and follows the memory.
`no_speech` listens to generated sound, and to the files in --music. No transcript is taken from the cache.
"""

import re
import tempfile
import time
import wave
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from absl import app, flags
from nltk import edit_distance

from benchmarks.workers import peak_bytes
from vmrjax._support.tables import Table
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.features.records import content_of
from vmrjax.data.features.selection import Selection
from vmrjax.data.transcripts import SPEECH, Cue, Speech, Transcript
from vmrjax.video.containers import open_media
from vmrjax.video.sounds import sound_between
from vmrjax.video.speech.search import search_speech
from vmrjax.video.speech.sources import tracks_of
from vmrjax.video.speech.subtitles import parse_subtitles
from vmrjax.video.speech.voices import RATE, Sound
from vmrjax.video.speech.words import Words

_PHRASE_WORDS, _NEAR_SECONDS = 4, 2


def words_in(cues: Iterable[Cue]) -> list[str]:
    """Case and punctuation aside, every difference counts: also `5` for `five`, and an `uh` that is left out."""
    return re.findall(r"[\w']+", " ".join(cue.text for cue in cues).lower())


def timed(words: Words, file: Path) -> tuple[Transcript, float]:
    """Returns the transcript, and the CPU's seconds for it, with hashing and decoding."""
    started = time.process_time()
    return words.transcribe(file, content_of(file), lambda seconds: None), time.process_time() - started


def offsets(captions: Sequence[Cue], transcript: Transcript) -> Iterator[float | None]:
    """Quotes each caption's first words, if they are said once, and yields how far off the answer starts, or None."""
    video = EncodedVideo("talk", captions[-1].end, {SPEECH: Speech(transcript)})
    whole = f" {' '.join(words_in(captions))} "
    for at, caption in enumerate(captions):
        phrase = " ".join(words_in(captions[at : at + 3])[:_PHRASE_WORDS])
        if len(phrase.split()) == _PHRASE_WORDS and whole.count(f" {phrase} ") == 1:
            found = search_speech([video], f'"{phrase}"', 1)
            yield abs(found[0].start - caption.start) if found else None


def talks(words: Words, data: Path) -> Table:
    rows, totals, every = [], np.zeros(4), []

    def row(name: str, figures: np.ndarray, quoted: list[float | None]) -> list[str]:
        (seconds, used, count, wrong), off = figures, np.array([one for one in quoted if one is not None])
        costs = f"{seconds:.0f}", f"{60 * used / seconds:.1f}", f"{100 * wrong / count:.1f}"
        places = f"{len(off)} of {len(quoted)}", str((off <= _NEAR_SECONDS).sum()), f"{np.median(off):.1f}"
        return [name, *costs, *places, f"{off.max():.1f}"]

    for video in sorted((data / "talks" / "videos").iterdir()):
        file = data / "talks" / "captions" / f"{video.stem}.srt"
        captions, (transcript, used) = parse_subtitles(file.read_bytes(), file), timed(words, video)
        truth = words_in(captions)
        figures = np.array(
            [tracks_of(video).seconds, used, len(truth), edit_distance(truth, words_in(transcript.cues))]
        )
        quoted = list(offsets(captions, transcript))
        rows.append(row(video.stem, figures, quoted))
        totals, every = totals + figures, every + quoted
    heads = ["", "seconds", "CPU-minutes an hour", "words that differ, %", "quotations found", "within 2 s"]
    return Table.of([[*heads, "median, s", "worst, s"], *rows, row("all", totals, every)], (0,))


def long(words: Words, data: Path, minutes: float, folder: Path) -> Table:
    def sound() -> Iterator[Sound]:
        while True:
            for video in sorted((data / "talks" / "videos").iterdir()):
                with open_media(video) as media:
                    yield from (block[0] for block in sound_between(media, media.sounds[0], 0, np.inf, RATE, "mono"))

    file, peaks, done = write_wave(folder / "long.wav", sound(), 60 * minutes), [0] * 4, 0.0

    def advance(seconds: float) -> None:
        nonlocal done
        if int(done + seconds) > int(done):
            quarter = min(int(4 * done / 60 / minutes), 3)
            peaks[quarter] = max(peaks[quarter], peak_bytes())
        done += seconds

    peak_bytes()
    started = time.process_time()
    words.transcribe(file, content_of(file), advance)
    cost = (time.process_time() - started) / minutes
    heads = [f"peak MB, quarter {quarter}" for quarter in range(1, 5)]
    return Table.of([["CPU-minutes an hour", *heads], [f"{cost:.1f}", *(f"{peak / 1e6:.0f}" for peak in peaks)]], ())


def without_speech(seconds: int) -> dict[str, Sound]:
    """The tune has a melody with vibrato, chords and drums."""
    random, times = np.random.default_rng(0), np.arange(seconds * RATE) / RATE
    noise = random.standard_normal(len(times))

    def notes(beat: float, lowest: float) -> Sound:
        pitches = lowest * 2 ** (random.choice([0, 2, 4, 7, 9, 12], int(seconds / beat) + 1) / 12)
        phase = 2 * np.pi * np.cumsum(pitches[(times / beat).astype(int)] * (1 + 0.01 * np.sin(36 * times))) / RATE
        return sum(np.sin(n * phase) / n for n in range(1, 9)) * np.exp(-2 * (times % beat) / beat)

    return {
        "silence": 0 * times,
        "a tone": 0.3 * np.sin(2 * np.pi * 440 * times),
        "a siren": 0.3 * np.sin(2 * np.pi * 700 * times + 600 * np.sin(3 * times)),
        "noise": 0.2 * noise,
        "rumble": 0.03 * np.convolve(noise, np.ones(40), "same") * (1.2 + np.sin(times)) / 2,
        "a tune": 0.12 * (notes(0.25, 262) + notes(1, 131) + notes(1, 196) + noise * np.exp(-40 * (times % 0.5))),
    }


def no_speech(words: Words, music: Sequence[Path], folder: Path) -> Table:
    files = [write_wave(folder / f"{name}.wav", [sound], 60) for name, sound in without_speech(60).items()]
    rows = [["", "seconds", "words", "CPU-minutes an hour"]]
    for file in [*files, *music]:
        (transcript, used), seconds = timed(words, file), tracks_of(file).seconds
        rows.append([file.stem, f"{seconds:.0f}", str(len(words_in(transcript.cues))), f"{60 * used / seconds:.1f}"])
    return Table.of(rows, (0,))


def write_wave(path: Path, blocks: Iterable[Sound], seconds: float) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for block in blocks:
            file.writeframes((np.clip(block, -1, 1) * 32767).astype("<i2").tobytes())
            if file.getnframes() >= seconds * RATE:
                break
    return path


def main(_: Sequence[str]) -> None:
    given = flags.FLAGS
    words, data = Words(Selection(transcribe=True, whisper=given.whisper)), Path(given.data)
    music = sorted(Path(given.music).iterdir()) if given.music else []
    # Loading the model is no part of an hour's cost.
    words._whisper._model  # noqa: B018
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict("os.environ", VMRJAX_HOME=folder):
        parts = {
            "talks": lambda: talks(words, data),
            "long": lambda: long(words, data, given.minutes, Path(folder)),
            "no_speech": lambda: no_speech(words, music, Path(folder)),
        }
        for part in given.parts:
            print(parts[part]().as_text(), end="\n\n", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder that holds `talks`.", required=True)
    flags.DEFINE_list("parts", ["talks", "long", "no_speech"], "What to measure.")
    flags.DEFINE_float("minutes", 20, "How long the sound of `long` is.")
    flags.DEFINE_string("music", None, "A folder of recordings without speech.")
    flags.DEFINE_string("whisper", "", "A model's name or folder.")
    app.run(main)
