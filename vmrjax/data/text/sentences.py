"""A vector for a whole sentence stands in as that sentence's only word.

An encoder makes it (`--config.data.words=siglip`), or it was made beforehand (`--config.data.text_features`).
"""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vmrjax._support.errors import UserError, file_errors, first_few
from vmrjax._support.memo import remembered
from vmrjax._support.progress import track
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoders import Encoders, is_folder_of
from vmrjax.data.features.listing import is_of_sound, recorded_files
from vmrjax.data.features.records import read_record
from vmrjax.data.published_encoders import short_name
from vmrjax.data.text.precomputed import Rows, direction_of, read_text_features
from vmrjax.data.text.vocabulary import (
    AUTO,
    ENCODED,
    LEARNED,
    PRECOMPUTED,
    WHOLE_SENTENCES,
    Vocabulary,
    as_one_word,
    matches_among,
)

if TYPE_CHECKING:
    from vmrjax.data.video_extra import Encoder

# The standard deviation of GloVe's entries, so that the same learning rates serve.
_SPREAD = 0.4
# How many of a model's stored sentences an encoder is tried on.
_TRIED = 5

_log = logging.getLogger(__name__)


def sentence_vocabulary(encoder: "Encoder", sentences: Iterable[str]) -> Vocabulary:
    empty = Vocabulary(WHOLE_SENTENCES, 1, (), np.zeros((0, encoder.width), np.float32), "", encoder.fingerprint)
    return with_sentences(empty, encoder, sentences)


def with_sentences(known: Vocabulary, encoder: "Encoder", sentences: Iterable[str]) -> Vocabulary:
    if known.encoder != encoder.fingerprint:
        raise UserError(f"{encoder.name} is not the encoder that read this model's sentences. Name that one.")
    added = sorted(set(map(as_one_word, sentences)) - set(known.words))
    if not added:
        return known

    def encode() -> dict[str, np.ndarray]:
        return {"vectors": np.stack([encoder.encode_sentence(one) for one in track(added, "Encoding", "sentences")])}

    found = remembered("sentences", [encoder.weights_file], added, encode) if len(added) > 1 else encode()
    if long := [repr(sentence[:40]) for sentence in added if len(encoder.pieces(sentence)) > encoder.most_pieces]:
        _log.warning("The encoder reads only %d word pieces, so it cuts %s", encoder.most_pieces, first_few(long, 3))
    vectors = found["vectors"] * np.float32(_SPREAD * encoder.width**0.5)
    return dataclasses.replace(known, words=(*known.words, *added), vectors=np.vstack([known.vectors, vectors]))


def precomputed_vocabulary(data: DataSettings, sentences: Iterable[str], as_tokens: bool = False) -> Vocabulary:
    """With `as_tokens`, the tokens are kept, unless the files have just one vector for each sentence."""
    rows = read_text_features(data, set(map(as_one_word, sentences)), as_tokens=as_tokens)
    return _of_rows(rows, data.max_words if as_tokens and any(len(own) > 1 for own in rows.values()) else 0)


def without_sentences(width: int, max_words: int) -> Vocabulary:
    """Returns the vocabulary of a model that reads tokens, and knows none yet."""
    return Vocabulary(WHOLE_SENTENCES, max_words, (), np.zeros((0, width), np.float32), "", PRECOMPUTED, {})


def with_text_features(own: Vocabulary, data: DataSettings, sentences: Iterable[str], tests_only: bool) -> Vocabulary:
    """Adds the vectors in `data.text_features` to a model's precomputed ones, which they must be comparable with."""
    known, new = stored_and_new(own, sentences)
    if not (rows := read_text_features(data, new, {*own.words, *known.words}, tests_only, own.tokens is not None)):
        return known
    if own.tokens is not None and all(len(tokens) == 1 for tokens in rows.values()):
        raise UserError(
            f"{data.text_features}: it has one vector for each sentence, and the model reads their tokens. "
            "Name a folder of qidID.npz files with `last_hidden_state`."
        )
    found = _of_rows(rows, _most_tokens(own))
    if not own.agrees_with(found):
        widths = found.vectors.shape[1], own.vectors.shape[1]
        fault = "have width {}, and the model's {}".format(*widths) if len(set(widths)) > 1 else "are not the model's"
        raise UserError(f"{data.text_features}: these vectors {fault}. Use text features from the same encoder.")
    if own.words and not matches_among(own.words, found.words):
        _log.warning(
            "%s has none of the model's sentences to compare. If its encoder is another, the answers mean nothing",
            data.text_features,
        )
    return known.with_words_of(found, new)


def stored_and_new(own: Vocabulary, sentences: Iterable[str]) -> tuple[Vocabulary, list[str]]:
    """Returns a vocabulary of the sentences that a model stores, in whatever spelling, and a list of the others."""
    wanted = list(dict.fromkeys(map(as_one_word, sentences)))
    rows = matches_among(own.words, wanted)
    tokens = own.tokens and {sentence: own.tokens[own.words[row]] for sentence, row in rows.items()}
    known = dataclasses.replace(own, words=tuple(rows), vectors=own.vectors[list(rows.values())], tokens=tokens)
    return known, [sentence for sentence in wanted if sentence not in rows]


def vocabulary_for_queries(own: Vocabulary, encoders: Encoders, sentences: Sequence[str]) -> Vocabulary:
    """Returns a vocabulary of a user's own sentences, for a model that reads whole ones."""
    known, new = stored_and_new(own, sentences) if own.is_precomputed else (own.only(()), list(sentences))
    if not new:
        return known
    if own.is_precomputed and not encoders.asked:
        stored = (
            f"Ask for one of its {len(own.words):,} sentences, such as {own.words[0]!r}, or name"
            if own.words
            else "Name"
        )
        raise UserError(
            f"The model was trained on precomputed text features, and has none for {first_few(list(map(repr, new)), 3)}"
            f". {stored} the encoder that made them in --encoder."
        )
    encoder = encoders.of(None)
    if own.is_precomputed:
        _check_made_by(own, encoder)
    for sentence in new:
        encoder.check_knows(sentence)
    if own.tokens is not None:
        return known.with_words_of(_encoded(own, encoder, new), new)
    return with_sentences(
        dataclasses.replace(known, encoder=encoder.fingerprint) if own.is_precomputed else known, encoder, new
    )


@functools.lru_cache(maxsize=1)
def _check_made_by(own: Vocabulary, encoder: "Encoder") -> None:
    tried = own.words[:: -(-len(own.words) // _TRIED)] if own.words else ["any sentence shows the width"]
    if not own.agrees_with(_encoded(own, encoder, tried)):
        raise UserError(
            f"{encoder.name} did not make this model's text features: it gives other vectors for the same sentences. "
            "Name the encoder that did in --encoder. No encoder gives the mean of a file's tokens."
        )


def _encoded(like: Vocabulary, encoder: "Encoder", sentences: Iterable[str]) -> Vocabulary:
    encode = encoder.encode_sentence if like.tokens is None else encoder.encode_tokens
    return _of_rows({sentence: np.atleast_2d(encode(sentence)) for sentence in sentences}, _most_tokens(like))


def _most_tokens(vocabulary: Vocabulary) -> int:
    return 0 if vocabulary.tokens is None else vocabulary.max_words


def _of_rows(rows: Rows, most_tokens: int) -> Vocabulary:
    sentences = tuple(sorted(rows))
    vectors = np.stack([direction_of(rows[sentence]) for sentence in sentences])
    scaled = (vectors * (_SPREAD * vectors.shape[1] ** 0.5)).astype(np.float32)
    tokens = {one: rows[one][:most_tokens].astype(np.float32) for one in sentences} if most_tokens else None
    return Vocabulary(WHOLE_SENTENCES, most_tokens or 1, sentences, scaled, "", PRECOMPUTED, tokens)


def with_settled_words(data: DataSettings) -> DataSettings:
    """Decides `auto` in `data.words` and `data.shared_space`, and takes `data.exact` from the features.

    The encoder of the features reads the sentences too, if it is known; otherwise words are learned. Sentences and rows
    share a space only if one encoder made both. Text features leave `data.words` empty, and only the user can know
    their space.
    """
    folder = Path(data.features).expanduser()
    origin = None
    if data.features and folder.is_dir():
        with file_errors(folder, "open the features"):
            record = next((read_record(file) for file in recorded_files(folder) if not is_of_sound(file)), None)
        origin = record.origin if record else None
    if not data.videos:
        data = dataclasses.replace(data, exact=origin is None or origin.is_exact)
    if data.text_features:
        return dataclasses.replace(data, words="", shared_space="yes" if data.shared_space == "yes" else "no")
    if data.words == AUTO:
        if origin and (published := short_name(origin.encoder)):
            data = dataclasses.replace(data, words=ENCODED, encoder=published)
        elif data.videos or (origin and is_folder_of(origin, data.encoder)):
            data = dataclasses.replace(data, words=ENCODED)
        else:
            data = dataclasses.replace(data, words=LEARNED)
    if data.shared_space != AUTO:
        return data
    is_shared = data.words == ENCODED and (
        data.videos or (origin and Encoders(data.encoder).of(None).fingerprint == origin.fingerprint)
    )
    return dataclasses.replace(data, shared_space="yes" if is_shared else "no")
