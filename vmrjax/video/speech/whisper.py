"""Writes down speech with Whisper, which CTranslate2 runs on the CPU with 8-bit weights."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ctranslate2 import StorageView
from faster_whisper import WhisperModel
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens
from jaxtyping import Float32

from vmrjax._support.errors import UserError, damage_errors
from vmrjax._support.machine import usable_cores
from vmrjax.data.transcripts import Cue, cues_of
from vmrjax.video.speech.sentences import is_finished
from vmrjax.video.speech.voices import RATE, Sound, Window, voiced_windows

# Each step of the decoder reads all of its weights, so windows that are decoded together share that cost.
_BATCH = 6
_MOST_THREADS = 8
_MOST_TOKENS = 220
# Whisper's own rule for a window without speech: it says so, and is unsure of its words (Radford et al., §4.5).
_NO_SPEECH, _LEAST_LOG_PROBABILITY = 0.6, -1.0
# A window is in the language of those before it, unless it is long and another is this likely.
_SURE, _TELLING_SECONDS = 0.9, 8
# The same tokens five times or more, and in all at least so many, are a loop.
_REPEATS, _SHORTEST_LOOP = re.compile(r"(.+?)\1{4,}", re.DOTALL), 16
# More than the longer half of any window, so none is halved twice.
_HALVED_ABOVE_SECONDS = 18
# Alignment gives a pause to the word after it.
_LONGEST_WORD_SECONDS = 0.8
# No word begins later than this in its cue, so that a cue's start is also that of any phrase in it.
_CUE_SECONDS = 1.5
# Where Whisper departs from ISO 639.
_OWN_CODES = {"jv": "jw"}


class _Encoded(NamedTuple):
    window: Window
    states: Float32[np.ndarray, "1 1500 width"]
    # The probability of each language.
    languages: dict[str, float]


def load_whisper(folder: Path, language: str) -> Any:
    """Loads a model in CTranslate2's format, which must know the language if one is named."""
    with damage_errors(folder, lambda cause: f"{folder}: this model is damaged ({cause}). Delete or replace it."):
        model = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=min(usable_cores(), _MOST_THREADS))
    code = _OWN_CODES.get(language, language)
    if code and (code not in model.supported_languages or model.hf_tokenizer.token_to_id(f"<|{code}|>") is None):
        raise UserError(f"--language={language}: this model of Whisper does not know it. Pass --language=auto.")
    return model


class Whisper:
    def __init__(self, load: Callable[[], Any]) -> None:
        """`load` gives the model. It is not called until there is a voice to listen to."""
        self._load = load

    def transcribe(self, sound: Iterable[Sound], language: str) -> tuple[tuple[Cue, ...], str]:
        """Returns the cues, and the language of most of them. Unless one is named, it is detected."""
        coming = (self._encode(window, language) for window in voiced_windows(sound))
        cues: list[Cue] = []
        votes, spoken = collections.defaultdict[str, float](float), collections.Counter[str]()
        while batch := list(itertools.islice(coming, _BATCH)):
            for one in batch:
                for code, chance in one.languages.items():
                    votes[code] += chance * len(one.window.sound)
            languages = [_language_of(one, max(votes, key=votes.__getitem__)) for one in batch]
            for own, words in self._decode(batch, languages):
                cues += in_cues(words)
                spoken[own] += len(words)
        return cues_of(cues), language or (spoken.most_common(1)[0][0] if cues else "")

    @functools.cached_property
    def _model(self) -> Any:
        return self._load()

    def _tokenizer(self, language: str) -> Any:
        code = _OWN_CODES.get(language, language)
        return Tokenizer(self._model.hf_tokenizer, self._model.model.is_multilingual, "transcribe", code)

    def _encode(self, window: Window, language: str) -> _Encoded:
        """Takes one window, since the encoder gains no speed from a batch, and would need far more memory."""
        states = self._model.encode(pad_or_trim(self._model.feature_extractor(window.sound)))
        languages = {language or "en": 1.0}
        if not language and self._model.model.is_multilingual:
            languages = {token.strip("<|>"): chance for token, chance in self._model.model.detect_language(states)[0]}
        return _Encoded(window, np.array(states), languages)

    def _decode(self, batch: Sequence[_Encoded], languages: Sequence[str]) -> Iterator[tuple[str, list[Cue]]]:
        """Yields the language and the timed words of each window that has any."""
        tokenizers = list(map(self._tokenizer, languages))
        results = self._model.model.generate(
            StorageView.from_array(np.concatenate([one.states for one in batch])),
            [[*tokenizer.sot_sequence, tokenizer.no_timestamps] for tokenizer in tokenizers],
            beam_size=1,
            max_length=2 * _MOST_TOKENS,
            suppress_tokens=get_suppressed_tokens(tokenizers[0], [-1]),
            return_scores=True,
            return_no_speech_prob=True,
        )
        for one, language, tokenizer, result in zip(batch, languages, tokenizers, results, strict=True):
            if result.no_speech_prob > _NO_SPEECH and result.scores[0] < _LEAST_LOG_PROBABILITY:
                continue
            tokens = [token for token in result.sequences_ids[0] if token < tokenizer.eot]
            kept = without_loops(tokens)
            is_derailed = kept != tokens or len(result.sequences_ids[0]) >= _MOST_TOKENS
            if is_derailed and len(one.window.sound) > _HALVED_ABOVE_SECONDS * RATE:
                yield from self._decode([self._encode(half, language) for half in one.window.halves()], [language] * 2)
            elif any(map(str.isalnum, tokenizer.decode(kept))):
                yield language, self._timed(one, tokenizer, kept)

    def _timed(self, encoded: _Encoded, tokenizer: Any, tokens: list[int]) -> list[Cue]:
        """Returns each word with the seconds at which the decoder attends to it, and with the space before it."""
        offset, frames = encoded.window.start, len(encoded.window.sound) // self._model.feature_extractor.hop_length
        (words,) = self._model.find_alignment(tokenizer, [tokens], StorageView.from_array(encoded.states), frames)
        return [
            Cue(offset + max(word["start"], word["end"] - _LONGEST_WORD_SECONDS), offset + word["end"], word["word"])
            for word in words
        ]


def without_loops(tokens: Sequence[int]) -> list[int]:
    """Leaves one of each run of repeats that is too long to have been said."""
    text = _REPEATS.sub(lambda run: run[0] if len(run[0]) < _SHORTEST_LOOP else run[1], "".join(map(chr, tokens)))
    return list(map(ord, text))


def in_cues(words: Iterable[Cue]) -> list[Cue]:
    """Joins words into short cues. None runs over the end of a sentence, and none begins with its punctuation."""
    cues: list[Cue] = []
    for word in words:
        if cues and not any(map(str.isalnum, word.text)):
            cues[-1] = cues[-1]._replace(text=cues[-1].text + word.text)
        elif cues and (_goes_on(cues[-1], word) or _is_same_word(cues[-1], word)):
            cues[-1] = Cue(cues[-1].start, word.end, cues[-1].text + word.text)
        else:
            cues.append(word)
    return [cue._replace(end=max(cue.end, cue.start + 0.1)) for cue in cues]


def _goes_on(cue: Cue, word: Cue) -> bool:
    return word.start - cue.start <= _CUE_SECONDS and not is_finished([cue])


def _is_same_word(cue: Cue, word: Cue) -> bool:
    """Returns whether the word is the rest of one such as `3.5` or `e-mail`."""
    return word.text[:1].isascii() and not word.text[:1].isspace() and cue.text[-1:].isascii()


def _language_of(encoded: _Encoded, usual: str) -> str:
    language, chance = max(encoded.languages.items(), key=lambda pair: pair[1])
    return language if chance > _SURE and len(encoded.window.sound) > _TELLING_SECONDS * RATE else usual
