"""Turns sentences into arrays. Frozen vectors are looked up here, on the host, so they are no part of a model."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from vmrjax.data.examples import Example, Split
from vmrjax.data.glove import read_vectors
from vmrjax.errors import UserError, first_few

PADDING, UNKNOWN = 0, 1
_RESERVED = 2
LEARNED = "learned"

_log = logging.getLogger(__name__)


class Tokens(NamedTuple):
    ids: Int[np.ndarray, "queries words"]
    # Zero for padding and unknown words, and of width 0 when the model learns its own.
    vectors: Float[np.ndarray, "queries words word_width"]


def tokenise(sentence: str, tokenizer: str) -> list[str]:
    """2D-TAN's rule: lower case, split at spaces, and punctuation left attached except for a final full stop."""
    return sentence.lower().strip().removesuffix(".").split()


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    tokenizer: str
    max_words: int
    words: tuple[str, ...]
    vectors: Float[np.ndarray, "words word_width"]

    @property
    def is_learned(self) -> bool:
        return self.vectors.shape[1] == 0

    @property
    def learned_rows(self) -> int:
        """The size of the table that a model has to learn."""
        return _RESERVED + len(self.words) if self.is_learned else 0

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, _RESERVED)}

    @functools.cached_property
    def _table(self) -> Float[np.ndarray, "ids word_width"]:
        return np.pad(self.vectors, ((_RESERVED, 0), (0, 0)))

    def split(self, sentence: str) -> list[str]:
        """At least one token, so that even a bare full stop gets an answer."""
        return tokenise(sentence, self.tokenizer)[: self.max_words] or [sentence]

    def encode(self, sentences: Sequence[str], length: int) -> Tokens:
        ids = np.full((len(sentences), length), PADDING, np.int32)
        for row, sentence in zip(ids, sentences, strict=True):
            words = self.split(sentence)
            row[: len(words)] = [self._ids.get(word, UNKNOWN) for word in words]
        return Tokens(ids, self._table[ids])

    def extended(self, path: Path, examples: Iterable[Example]) -> "Vocabulary":
        """Adds the examples' new words from the file that the present vectors came from."""
        vectors, width = read_vectors(path, _distinct_words(examples, self.tokenizer) | set(self.words))
        shared = [word for word in self.words if word in vectors]
        if width != self.vectors.shape[1] or any(
            (vectors[word] != self._table[self._ids[word]]).any() for word in shared
        ):
            raise UserError(f"{path}: these are not the word vectors that the model was trained with. Name that file.")
        added = sorted(vectors.keys() - self._ids.keys())
        table = np.vstack([self.vectors, *(vectors[word] for word in added)])
        return dataclasses.replace(self, words=(*self.words, *added), vectors=table)

    def report(self, splits: dict[str, Split]) -> None:
        """Says how much of the text the model cannot read."""
        sentences = [example.sentence for split in splits.values() for example in split.examples]
        tokens = {sentence: tokenise(sentence, self.tokenizer) for sentence in sentences}
        known = {sentence: sum(word in self._ids for word in words) for sentence, words in tokens.items()}
        total = sum(len(tokens[sentence]) for sentence in sentences)
        unknown = total - sum(known[sentence] for sentence in sentences)
        origin = "learned from train" if self.is_learned else f"with vectors of width {self.vectors.shape[1]}"
        _log.info(
            "Words: %s %s; %.1f%% of tokens are unknown", f"{len(self.words):,}", origin, 100 * unknown / max(total, 1)
        )
        if unread := [repr(sentence) for sentence, count in known.items() if count == 0]:
            _log.warning(
                "No word is known in %d sentence(s), whose answers are guesses: %s", len(unread), first_few(unread)
            )
        if long := sum(len(words) > self.max_words for words in tokens.values()):
            _log.warning(
                "%d sentence(s) are cut to their first %d words (--config.data.max_words)", long, self.max_words
            )


def build_vocabulary(data: ConfigDict, train: Sequence[Example], every: Iterable[Example]) -> Vocabulary:
    """Learned words come from `train` alone. Frozen vectors are kept for every split, since they learn nothing."""
    if data.words == LEARNED:
        words = sorted(_distinct_words(train, data.tokenizer))
        return Vocabulary(data.tokenizer, data.max_words, tuple(words), np.zeros((len(words), 0), np.float32))
    path = vector_file(data.words)
    vectors, _ = read_vectors(path, _distinct_words(every, data.tokenizer))
    if not vectors:
        raise UserError(
            f"{path}: no word of the annotations has a vector there. "
            "Name a file for their language in --config.data.words, or pass --config.data.words=learned."
        )
    words = sorted(vectors)
    return Vocabulary(data.tokenizer, data.max_words, tuple(words), np.stack([vectors[word] for word in words]))


def vector_file(words: str) -> Path:
    if words in ("", "glove.6B"):
        raise UserError(
            "No word vectors were given. Pass --config.data.words=FILE (the authors used GloVe 6B, 300 wide), "
            "or --config.data.words=learned."
        )
    return Path(words).expanduser()


def _distinct_words(examples: Iterable[Example], tokenizer: str) -> set[str]:
    return {word for sentence in {example.sentence for example in examples} for word in tokenise(sentence, tokenizer)}
