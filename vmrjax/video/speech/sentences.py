"""Groups cues into sentences, and gives the meaning of English ones as vectors."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, damage_errors
from vmrjax.data.published_encoders import SENTENCE_ENCODER, TOKENIZER
from vmrjax.data.transcripts import Cue
from vmrjax.video.encoders.files import published_folder
from vmrjax.video.encoders.runtime import onnx_runtime

Sentence = Sequence[Cue]
# Returns a text's unit vector.
Encode = Callable[[str], Float[np.ndarray, " width"]]

WIDTH = SENTENCE_ENCODER.width
_MOST_PIECES = 256
# Speech without punctuation is cut after the first, and any speech at a pause of the second.
_LONG_SECONDS, _PAUSE_SECONDS = 6.0, 2.0
_FULL_STOPS, _CLOSING_MARKS = tuple(".?!…。？！؟।"), "\"'”’»)]」』 "

_log = logging.getLogger(__name__)


def sentences_of(cues: Iterable[Cue]) -> list[Sentence]:
    sentences: list[list[Cue]] = []
    for cue in cues:
        last = sentences[-1] if sentences else None
        if (
            not last
            or is_finished(last)
            or last[-1].end - last[0].start >= _LONG_SECONDS
            or cue.start - last[-1].end >= _PAUSE_SECONDS
        ):
            sentences.append([])
        sentences[-1].append(cue)
    return list(sentences)


def is_finished(sentence: Sentence) -> bool:
    return sentence[-1].text.rstrip(_CLOSING_MARKS).endswith(_FULL_STOPS)


def text_of(cues: Iterable[Cue]) -> str:
    return " ".join(cue.text for cue in cues)


@functools.cache
def sentence_encoder() -> Encode | None:
    """Returns the encoder, which is downloaded if need be. Without it, words can still be searched."""
    try:
        folder = published_folder(SENTENCE_ENCODER)
        with damage_errors(folder, lambda cause: f"{folder} is damaged: {cause}. Delete it, and repeat the command."):
            return _load(folder)
    except UserError as error:
        _log.warning("%s Until then, speech is searched by its words alone, and not by their meaning", error)
        return None


def _load(folder: Path) -> Encode:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_PIECES)
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    # One sentence is too little to share out. Indexing encodes several at once.
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(str(folder / SENTENCE_ENCODER.files[-1]), options, ["CPUExecutionProvider"])

    def encode(text: str) -> Float[np.ndarray, " width"]:
        """A text is alone in its batch, since the others would change how its states are rounded to 8 bits."""
        ids = np.array([tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return encode
