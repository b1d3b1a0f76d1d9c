"""Turns sentences into arrays. Frozen vectors are looked up here, on the host, so they are no part of a model."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support.downloads import vector_file
from vmrjax._support.errors import MachineError, UserError, damage_errors, first_few
from vmrjax._support.files import write_arrays
from vmrjax.config.settings import DataSettings
from vmrjax.data.text.glove import first_vectors, read_vectors
from vmrjax.models.inputs.examples import gist_of
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.tokens import PADDING, RESERVED_IDS, UNKNOWN, Tokens

LEARNED, ENCODED, AUTO = "learned", "siglip", "auto"
# The tokenizer that goes with ENCODED, and with `data.text_features`.
WHOLE_SENTENCES = "sentence"
# It stands for the fingerprint of the unknown encoder behind `data.text_features`.
PRECOMPUTED = "precomputed"
# One encoder's vectors for one sentence are this close. A full stop moves CLIP's to about 0.99, and another sentence
# about the same kind of video to about 0.8.
SAME_COSINE = 0.97
# VSLNet's rule.
_LEAST_CHARACTER_COUNT = 5
# How far into a file of vectors an export's words reach.
MORE_WORDS = 100_000

_log = logging.getLogger(__name__)


def as_one_word(sentence: str) -> str:
    return " ".join(sentence.lower().split())


def matches_among(known: Sequence[str], sentences: Iterable[str]) -> dict[str, int]:
    """Returns where each sentence is among the known ones, or else where one with the same `gist_of` is."""
    exact = {sentence: index for index, sentence in reversed(list(enumerate(known)))}
    wanted = list(sentences)
    alike = {} if exact.keys() >= set(wanted) else {gist_of(one): index for one, index in exact.items()}
    found = {one: exact[one] if one in exact else alike.get(gist_of(one)) for one in wanted}
    return {sentence: index for sentence, index in found.items() if index is not None}


@functools.lru_cache(maxsize=2**17)
def tokenise(sentence: str, tokenizer: str) -> tuple[str, ...]:
    """Returns the sentence's tokens, in lower case.

    `whitespace` is 2D-TAN's rule, which leaves all punctuation attached but a final full stop. `nltk` is VSLNet's,
    which makes tokens of punctuation. `spaces` is Lighthouse's, which leaves the full stop attached too.
    """
    if tokenizer == WHOLE_SENTENCES:
        return (as_one_word(sentence),)
    if tokenizer == "spaces":
        return tuple(sentence.lower().split())
    if tokenizer == "nltk":
        from nltk.tokenize import NLTKWordTokenizer

        return tuple(NLTKWordTokenizer().tokenize(sentence.lower()))
    return tuple(sentence.lower().strip().removesuffix(".").split())


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    tokenizer: str
    max_words: int
    words: tuple[str, ...]
    vectors: Float[np.ndarray, "words word_width"]
    alphabet: str
    # If the words are whole sentences, the fingerprint of the encoder that read them, or PRECOMPUTED.
    encoder: str = ""
    # For a model that reads text features token by token, each sentence's tokens. Its vector is then their mean's.
    tokens: Mapping[str, Float[np.ndarray, "tokens word_width"]] | None = None

    @property
    def is_learned(self) -> bool:
        return self.vectors.shape[1] == 0

    @property
    def is_from_a_file(self) -> bool:
        return not (self.is_learned or self.encoder)

    @property
    def is_precomputed(self) -> bool:
        return self.encoder == PRECOMPUTED

    @property
    def model_fields(self) -> dict[str, int]:
        """Returns the rows of the tables that a model may have to learn, and whether it is given whole sentences."""
        learned_rows = RESERVED_IDS + len(self.words) if self.is_learned else 0
        tables = {"learned_rows": learned_rows, "alphabet_rows": RESERVED_IDS + len(self.alphabet)}
        return tables | {"whole_sentences": bool(self.encoder)}

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        tokens = (token for sentence in self.tokens or () for token in self._tokens_of(sentence))
        return {word: index for index, word in enumerate((*self.words, *tokens), RESERVED_IDS)}

    @functools.cached_property
    def _character_ids(self) -> dict[str, int]:
        return {character: index for index, character in enumerate(self.alphabet, RESERVED_IDS)}

    @functools.cached_property
    def _table(self) -> Float[np.ndarray, "ids word_width"]:
        return np.vstack([np.pad(self.vectors, ((RESERVED_IDS, 0), (0, 0))), *(self.tokens or {}).values()])

    def _tokens_of(self, sentence: str) -> tuple[str, ...]:
        """Returns a name for each token. No sentence `as_one_word` has a line break."""
        return tuple(f"{index}\n{sentence}" for index in range(len((self.tokens or {}).get(sentence, ()))))

    def split(self, sentence: str) -> tuple[str, ...]:
        """Returns the tokens that a model reads. There is at least one, so that a bare full stop gets an answer."""
        tokens = self._tokens_of(as_one_word(sentence)) if self.tokens else tokenise(sentence, self.tokenizer)
        return tokens[: self.max_words] or (sentence,)

    def encode(self, sentences: Sequence[str], length: int, word_length: int) -> Tokens:
        return self.encode_words([self.split(sentence) for sentence in sentences], length, word_length)

    def encode_words(self, sentences: Sequence[Sequence[str]], length: int, word_length: int) -> Tokens:
        words = [word for own in sentences for word in own]
        is_word = np.arange(length) < np.array([len(own) for own in sentences])[:, None]
        ids = np.full(is_word.shape, PADDING, np.int32)
        ids[is_word] = [self._ids.get(word, UNKNOWN) for word in words]
        lengths = np.zeros_like(ids)
        lengths[is_word] = [len(word) for word in words]
        characters = np.full((*ids.shape, word_length), PADDING, np.int32)
        spelled = map(self._character_ids.get, "".join(word[:word_length] for word in words), itertools.repeat(UNKNOWN))
        characters[np.arange(word_length) < lengths[..., None]] = np.fromiter(spelled, np.int32)
        return Tokens(ids, self._table[ids], characters)

    def knows(self, word: str) -> bool:
        return word in self._ids

    def only(self, words: Iterable[str]) -> "Vocabulary":
        """Returns a vocabulary of just these words. Their ids change, so this suits frozen vectors only."""
        kept = tuple(word for word in dict.fromkeys(words) if self.knows(word))
        rows = [self._ids[word] - RESERVED_IDS for word in kept]
        tokens = self.tokens and {sentence: self.tokens[sentence] for sentence in kept}
        return dataclasses.replace(self, words=kept, vectors=self.vectors[rows], tokens=tokens)

    def with_words_of(self, other: "Vocabulary", words: Iterable[str]) -> "Vocabulary":
        added = other.only(word for word in words if not self.knows(word))
        vectors = np.vstack([self.vectors, added.vectors.astype(np.float32)])
        tokens = None if self.tokens is None else {**self.tokens, **(added.tokens or {})}
        return dataclasses.replace(self, words=(*self.words, *added.words), vectors=vectors, tokens=tokens)

    def agrees_with(self, other: "Vocabulary") -> bool:
        """Returns whether the words that both know have the same vectors."""
        if self.is_precomputed and other.is_precomputed:
            return self._lies_in_space_of(other)
        if self.encoder or other.encoder:
            return self.encoder == other.encoder
        shared = self._ids.keys() & other._ids.keys()
        own, theirs = (known._table[[known._ids[word] for word in shared]] for known in (self, other))
        return np.array_equal(own, theirs)

    def _lies_in_space_of(self, other: "Vocabulary") -> bool:
        if self.vectors.shape[1] != other.vectors.shape[1]:
            return False
        rows = matches_among(self.words, other.words)
        own, theirs = self.vectors[list(rows.values())], other.only(rows).vectors
        cosines = np.sum(unit_rows(own) * unit_rows(theirs), axis=1)
        return not rows or bool(np.median(cosines) >= SAME_COSINE)

    def extended(self, path: Path, sentences: Iterable[str]) -> "Vocabulary":
        """Adds the sentences' new words from the file that the present vectors came from."""
        vectors, width = read_vectors(path, _count_words(sentences, self.tokenizer).keys() | set(self.words))
        words = tuple(sorted(vectors))
        table = np.array([vectors[word] for word in words], np.float32).reshape(-1, width)
        in_file = dataclasses.replace(self, words=words, vectors=table, encoder="")
        if width != self.vectors.shape[1] or not self.agrees_with(in_file):
            raise UserError(f"{path}: these are not the word vectors that the model was trained with. Name that file.")
        return self.with_words_of(in_file, words)

    def more_words(self, words: str) -> "Vocabulary":
        """Returns the other common words of the vector file that `data.words` names, in float16."""
        path = vector_file(words)
        # This raises unless the present vectors came from that file.
        self.extended(path, [])
        vectors = {word: vector for word, vector in first_vectors(path, MORE_WORDS).items() if not self.knows(word)}
        table = np.array(list(vectors.values()), np.float32).reshape(-1, self.vectors.shape[1])
        limit = np.finfo(np.float16).max
        return dataclasses.replace(self, words=tuple(vectors), vectors=table.clip(-limit, limit).astype(np.float16))

    def more_words_or_none(self, words: str) -> "Vocabulary | None":
        """Returns `more_words`, or None with a warning if the file is gone or has changed."""
        try:
            return self.more_words(words)
        except MachineError:
            raise
        except UserError as error:
            _log.warning("Only the run's own words are known. %s", error)
            return None

    def report(self, sentences: Sequence[str]) -> None:
        """Logs how much of the text the model cannot read."""
        if self.encoder:
            return
        tokens = {sentence: tokenise(sentence, self.tokenizer) for sentence in sentences}
        known = {sentence: sum(word in self._ids for word in words) for sentence, words in tokens.items()}
        total = sum(len(tokens[sentence]) for sentence in sentences)
        unknown = 100 * (total - sum(known[sentence] for sentence in sentences)) / max(total, 1)
        origin = "learned from train" if self.is_learned else f"with vectors of width {self.vectors.shape[1]}"
        _log.info("Words: %s %s; %.1f%% of tokens are unknown", f"{len(self.words):,}", origin, unknown)
        if unread := [repr(sentence) for sentence, count in known.items() if count == 0]:
            _log.warning("%d sentence(s) have no known word, and get a guess: %s", len(unread), first_few(unread))
        if long := sum(len(words) > self.max_words for words in tokens.values()):
            _log.warning("%d sentence(s) are cut to %d words (--config.data.max_words)", long, self.max_words)


def build_vocabulary(data: DataSettings, train: Sequence[str], every: Iterable[str]) -> Vocabulary:
    """Returns a run's vocabulary. What is learned comes from `train` alone; frozen vectors cover `every` sentence."""
    counts = _count_words(train, data.tokenizer)
    characters = collections.Counter("".join(counts.elements()))
    alphabet = "".join(sorted(character for character, count in characters.items() if count >= _LEAST_CHARACTER_COUNT))
    if data.words == LEARNED:
        words = sorted(counts)
        table = np.zeros((len(words), 0), np.float32)
    else:
        path = vector_file(data.words)
        vectors, _ = read_vectors(path, _count_words(every, data.tokenizer).keys())
        if not vectors:
            raise UserError(
                f"{path}: no word of the annotations has a vector there. "
                "Name a file for their language in --config.data.words, or pass --config.data.words=learned."
            )
        words = sorted(vectors)
        table = np.stack([vectors[word] for word in words])
    return Vocabulary(data.tokenizer, data.max_words, tuple(words), table, alphabet)


def _count_words(sentences: Iterable[str], tokenizer: str) -> collections.Counter[str]:
    return collections.Counter(word for sentence in sentences for word in tokenise(sentence, tokenizer))


def write_vocabulary(path: Path, vocabulary: Vocabulary) -> None:
    arrays = {"text": np.frombuffer(_text_of(vocabulary), np.uint8), "vectors": vocabulary.vectors}
    if vocabulary.tokens is not None:
        tokens = [vocabulary.tokens[sentence] for sentence in vocabulary.words]
        arrays |= {
            "tokens": np.vstack([vocabulary.vectors[:0], *tokens]),
            "ends": np.cumsum([*map(len, tokens)], dtype=int),
        }
    write_arrays(path, **arrays)


def read_vocabulary(path: Path, data: DataSettings, advice: str) -> Vocabulary:
    with (
        damage_errors(path, lambda cause: f"{path}: cannot read it ({cause}). {advice}"),
        path.open("rb") as file,
        np.load(file) as arrays,
    ):
        text, vectors = json.loads(arrays["text"].tobytes()), arrays["vectors"]
        if "tokens" in arrays:
            tokens = dict(zip(text["words"], np.split(arrays["tokens"], arrays["ends"])[:-1], strict=True))
            return Vocabulary(WHOLE_SENTENCES, data.max_words, tuple(tokens), vectors, "", PRECOMPUTED, tokens)
    if encoder := text.get("encoder"):
        return Vocabulary(WHOLE_SENTENCES, 1, tuple(text["words"]), vectors, "", encoder)
    return Vocabulary(data.tokenizer, data.max_words, tuple(text["words"]), vectors, text["alphabet"])


def vocabulary_fingerprint(vocabulary: Vocabulary) -> str:
    digest = hashlib.sha256(_text_of(vocabulary))
    # An encoder rounds differently on another machine, so its own fingerprint stands for its vectors.
    if not vocabulary.encoder or vocabulary.is_precomputed:
        digest.update(vocabulary.vectors.tobytes())
    for tokens in (vocabulary.tokens or {}).values():
        digest.update(tokens.tobytes())
    return digest.hexdigest()


def _text_of(vocabulary: Vocabulary) -> bytes:
    fields = {"words": vocabulary.words, "alphabet": vocabulary.alphabet, "encoder": vocabulary.encoder}
    return json.dumps(fields).encode()
