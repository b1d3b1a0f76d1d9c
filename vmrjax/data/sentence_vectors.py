"""`--config.data.words=siglip`: the encoder's vector for a whole sentence stands in as that sentence's only word."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from vmrjax.data.memo import remembered
from vmrjax.data.vocabulary import WHOLE_SENTENCES, Vocabulary, tokenise
from vmrjax.errors import UserError, first_few
from vmrjax.progress import track
from vmrjax.video.encoder_files import WEIGHTS

if TYPE_CHECKING:
    from vmrjax.video.encoder import Encoder

# That of GloVe's entries, so that the same learning rates serve.
_SPREAD = 0.4

_log = logging.getLogger(__name__)


def sentence_vocabulary(encoder: "Encoder", sentences: Iterable[str]) -> Vocabulary:
    empty = Vocabulary(WHOLE_SENTENCES, 1, (), np.zeros((0, encoder.width), np.float32), "", encoder.fingerprint)
    return with_sentences(empty, encoder, sentences)


def with_sentences(known: Vocabulary, encoder: "Encoder", sentences: Iterable[str]) -> Vocabulary:
    if known.encoder != encoder.fingerprint:
        raise UserError(f"{encoder.name} is not the encoder that read this model's sentences. Name that one.")
    added = sorted({word for sentence in sentences for word in tokenise(sentence, WHOLE_SENTENCES)} - set(known.words))
    if not added:
        return known

    def encode() -> dict[str, np.ndarray]:
        return {"vectors": np.stack([encoder.encode_sentence(one) for one in track(added, "Encoding", "sentences")])}

    found = remembered("sentences", [encoder.folder / WEIGHTS], added, encode) if len(added) > 1 else encode()
    if long := [repr(sentence[:40]) for sentence in added if len(encoder.pieces(sentence)) > encoder.most_pieces]:
        _log.warning("The encoder reads only %d word pieces, so it cuts %s", encoder.most_pieces, first_few(long, 3))
    vectors = found["vectors"] * np.float32(_SPREAD * encoder.width**0.5)
    return dataclasses.replace(known, words=(*known.words, *added), vectors=np.vstack([known.vectors, vectors]))
