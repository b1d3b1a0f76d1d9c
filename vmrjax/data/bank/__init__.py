"""A bank of unrelated sentences, which tells how well a row matches any sentence at all.

Some pictures lie near most sentences, and would lead a library's answers whatever is asked. A row's bias is a share of
its soft maximum over the bank, and is taken off its cosine wherever videos are compared (as in the inverted softmax).
"""

import contextlib
import dataclasses
import hashlib
import logging
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError
from vmrjax._support.files import home_folder, write_arrays
from vmrjax._support.progress import track
from vmrjax.ops.resampling import Features

if TYPE_CHECKING:
    from vmrjax.data.video_extra import Encoder

_FOLDER = Path(__file__).parent
SENTENCES = (_FOLDER / "sentences.txt").read_text("utf-8").splitlines()
# `benchmarks/library.py` compares other values on validation.
SHARE, SHARPNESS = 0.7, 50.0
# What is stored under this name is made again if any of the three changes.
VERSION = hashlib.sha256(repr((SENTENCES, SHARE, SHARPNESS)).encode()).hexdigest()[:8]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    vectors: Float[np.ndarray, "sentences width"]
    share: float = SHARE
    sharpness: float = SHARPNESS

    @classmethod
    def of(cls, encoder: "Encoder") -> "Bank":
        """The default encoder's vectors come with the package. Another's are made once, and kept in the cache."""
        path = home_folder() / "banks" / file_name(encoder)
        for stored in (_FOLDER / path.name, path):
            with (
                contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
                stored.open("rb") as file,
            ):
                return cls(np.load(file)["vectors"].astype(np.float32))
        vectors = encode(encoder)
        try:
            write_arrays(path, vectors=vectors)
        except UserError as error:
            _log.warning("%s Until it can be, the bank of sentences is encoded at each start", error)
        return cls(vectors.astype(np.float32))

    def bias(self, directions: Features) -> Float[np.ndarray, " rows"]:
        cosines = directions @ self.vectors.T
        highest = cosines.max(axis=1, keepdims=True)
        spread = np.log(np.exp(self.sharpness * (cosines - highest)).sum(axis=1)) / self.sharpness
        return self.share * (highest[:, 0] + spread)


def file_name(encoder: "Encoder") -> str:
    return f"{encoder.fingerprint}.{VERSION}.npz"


def encode(encoder: "Encoder") -> Float[np.ndarray, "sentences width"]:
    shown = track(SENTENCES, "Encoding the bank of sentences, once for this encoder", "sentences")
    return np.array([encoder.encode_sentence(sentence) for sentence in shown], np.float16)
