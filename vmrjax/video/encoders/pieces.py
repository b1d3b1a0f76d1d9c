"""Cuts text into word pieces, by a SentencePiece model or by the `tokenizer.json` of Hugging Face's tokenizers."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tokenizers
from sentencepiece import SentencePieceProcessor


class Tokenizer(NamedTuple):
    # Gives all the ids of a text, with no mark at its start or end.
    encode: Callable[[str], list[int]]
    id_of: Callable[[str], int | None]


def read_tokenizer(path: Path) -> Tokenizer:
    if path.suffix != ".json":
        model = SentencePieceProcessor(model_proto=path.read_bytes())
        return Tokenizer(model.encode, model.piece_to_id)
    stored = tokenizers.Tokenizer.from_buffer(path.read_bytes())
    # The file remembers how it was last called.
    stored.no_padding()
    stored.no_truncation()
    return Tokenizer(lambda text: stored.encode(text, add_special_tokens=False).ids, stored.token_to_id)
