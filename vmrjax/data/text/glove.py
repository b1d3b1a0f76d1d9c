"""Reads word vectors in GloVe's text format as a stream, keeping only the words that are asked for."""

import codecs
import itertools
import json
from collections.abc import Callable, Iterator, Set
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UserError, file_errors
from vmrjax._support.files import GZIP_MAGIC, ZIP_MAGIC
from vmrjax._support.memo import remembered
from vmrjax._support.progress import progress_bar

_ADVICE = "Set --config.data.words to a text file with a word and its numbers on each line, or to 'learned'."

Vectors = dict[str, Float[np.ndarray, " width"]]


def read_vectors(path: Path, wanted: Set[str]) -> tuple[Vectors, int]:
    """Returns the vectors of the wanted words that the file has, and the width of its vectors."""
    return _remembered(path, sorted(wanted), lambda: wanted)


def first_vectors(path: Path, count: int) -> Vectors:
    """Returns the file's first `count` vectors, which are those of the commonest words."""

    def first_words() -> set[str]:
        return {line.split(None, 1)[0].decode(errors="replace") for _, line in itertools.islice(_lines(path), count)}

    return _remembered(path, count, first_words)[0]


def _remembered(path: Path, question: object, wanted: Callable[[], Set[str]]) -> tuple[Vectors, int]:
    def read() -> dict[str, np.ndarray]:
        vectors, width = _read(path, wanted())
        table = np.array(list(vectors.values()), np.float32).reshape(-1, width)
        return {"words": np.array(json.dumps(list(vectors)).encode()), "vectors": table}

    found = remembered("words", [path], question, read)
    return dict(zip(json.loads(found["words"].item()), found["vectors"], strict=True)), found["vectors"].shape[1]


def _read(path: Path, wanted: Set[str]) -> tuple[Vectors, int]:
    encoded = {word.encode() for word in wanted}
    vectors: Vectors = {}
    width, number, line = 0, 0, b""
    for number, line in _lines(path):
        if not width:
            fields = line.split()
            # word2vec's and fastText's text files open with their size.
            if len(fields) == 2 and all(map(bytes.isdigit, fields)):
                continue
            width = len(fields) - 1
            _parse(path, number, line, width)
        word = line.split(None, 1)[0]
        if word in encoded and (vector := _parse(path, number, line, width)) is not None:
            vectors[word.decode()] = vector
            encoded.remove(word)
    if not width:
        raise UserError(f"{path}: the file holds no vectors. {_ADVICE}")
    # A download that broke off shows in its last line.
    _parse(path, number, line, width)
    return vectors, width


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with (
        file_errors(path, "read the word vectors", _ADVICE),
        path.open("rb") as file,
        progress_bar(path.stat().st_size, "Reading word vectors", "B", unit_scale=True) as bar,
    ):
        opening = file.peek(4)
        if opening.startswith((ZIP_MAGIC, GZIP_MAGIC)):
            raise UserError(f"{path}: this is an archive. Unpack it, and name the .txt file inside.")
        if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UserError(f"{path}: the file is in UTF-16. Save it as UTF-8.")
        for number, line in enumerate(file, 1):
            bar.update(len(line))
            if not line.isspace():
                yield number, line.removeprefix(codecs.BOM_UTF8)


def _parse(path: Path, number: int, line: bytes, width: int) -> Float[np.ndarray, " width"] | None:
    """Returns a line's vector, or None if its name has spaces, as a few in GloVe 840B do. No token matches those."""
    fields = line.split()[1:]
    if len(fields) > width and not _is_number(fields[-width - 1]):
        return None
    where = f"{path}, line {number}"
    if len(fields) != width or not width:
        raise UserError(f"{where}: expected a word and {width or 'its'} numbers, found {len(fields)}. {_ADVICE}")
    try:
        with np.errstate(over="ignore"):
            vector = np.array([float(field) for field in fields], np.float32)
    except ValueError:
        culprit = next(field for field in fields if not _is_number(field))
        raise UserError(f"{where}: {culprit[:40].decode(errors='replace')!r} is not a number. {_ADVICE}") from None
    if not np.isfinite(vector).all():
        raise UserError(f"{where}: a value is not finite. Correct or remove the line.")
    return vector


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
