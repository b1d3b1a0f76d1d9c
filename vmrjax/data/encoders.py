"""Chooses the encoder that goes with some features, and loads it."""

import functools
import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax.data.bank import Bank
from vmrjax.data.features.records import Origin
from vmrjax.data.published_encoders import short_name
from vmrjax.data.video_extra import video_extra

if TYPE_CHECKING:
    from vmrjax.data.video_extra import Encoder

_SENTENCES_KEPT = 64

_log = logging.getLogger(__name__)


class Encoders:
    """Loads each encoder once. `stored` is a model's `data.encoder`, and `asked` one that the user named instead."""

    def __init__(self, stored: str, asked: str | None = None) -> None:
        self._stored, self.asked = stored, asked
        self._loaded: dict[str, Encoder] = {}
        self._banks: dict[str, Bank] = {}
        self._loading, self._banking = threading.Lock(), threading.Lock()
        # A page asks for the moments and then for each video's timeline, while other callers ask for theirs.
        self.sentence_vector = functools.lru_cache(_SENTENCES_KEPT)(self._sentence_vector)

    def name_for(self, origin: Origin | None) -> str:
        if self.asked:
            return self.asked
        if origin is None:
            return self._stored
        if short_name(origin.encoder):
            return origin.encoder
        if not is_folder_of(origin, self._stored):
            raise UserError(f"This needs {origin}, which was a local folder. Name that folder in --encoder.")
        return self._stored

    def of(self, origin: Origin | None, may_download: bool = False) -> "Encoder":
        name = self.name_for(origin)
        key = short_name(name) or name
        with self._loading:
            if key not in self._loaded:
                self._loaded[key] = video_extra().Encoder(name, may_download)
        return self._loaded[key]

    def of_features(self, origin: Origin | None) -> "Encoder":
        """Returns the encoder whose vectors compare with those features."""
        encoder = self.of(origin)
        if origin and origin.fingerprint != encoder.fingerprint:
            raise UserError(f"These features are by {origin}, not by {encoder.name}. Name their encoder in --encoder.")
        return encoder

    def bank(self, origin: Origin | None) -> Bank:
        encoder = self.of_features(origin)
        with self._banking:
            if encoder.fingerprint not in self._banks:
                self._banks[encoder.fingerprint] = Bank.of(encoder)
        return self._banks[encoder.fingerprint]

    def _sentence_vector(self, sentence: str, origin: Origin | None) -> Float[np.ndarray, " width"]:
        encoder = self.of_features(origin)
        if len(encoder.pieces(sentence)) > encoder.most_pieces:
            _log.warning("The query is cut to its first %d word pieces", encoder.most_pieces)
        encoder.check_knows(sentence)
        return encoder.encode_sentence(sentence)


def is_folder_of(origin: Origin, encoder: str) -> bool:
    """Returns whether `encoder` is a folder with the name that those features record."""
    folder = Path(encoder).expanduser()
    return folder.is_dir() and folder.resolve().name == origin.encoder
