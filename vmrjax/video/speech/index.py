"""The index of what is said: one SQLite database with the words and the vectors of passages of half a minute.

It is derived data, and names transcripts by their hashes. Each is added in one transaction, so neither a kill nor a
second writer can leave half of one. A damaged database is made again. A library's is in its folder `.index`. The cache
has one for videos outside a library, and a copy for each library that cannot be written.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
import os
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int, Int8

from vmrjax._support.errors import MachineError, NewerFormatError, UserError
from vmrjax._support.files import home_folder
from vmrjax._support.machine import usable_cores
from vmrjax._support.progress import track
from vmrjax.data.transcripts import Cue, Speech, Transcripts
from vmrjax.ops.resampling import unit_rows
from vmrjax.video.index import FOLDER
from vmrjax.video.speech import sentences
from vmrjax.video.speech.sentences import WIDTH, Sentence, sentences_of, text_of
from vmrjax.video.speech.terms import is_english, tokens_of

Result = TypeVar("Result")

NAME = "speech.v1.sqlite"
STEMMED = "tokenize='porter ascii'"
_PASSAGE_SECONDS = 30
# A passage's id is its transcript's times this, plus its own number.
_PASSAGE_IDS = 2**24
# A passage is indexed with so many of the next tokens, so that the start of any phrase lies within one passage.
_OVERLAP = 8
# Few of a unit vector's components exceed a quarter.
_SCALE = 500
_SUMMARIES_AT_ONCE, _BUSY_SECONDS = 32, 60
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS transcripts(
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT UNIQUE, passages INT, awaits_encoder INT);
CREATE TABLE IF NOT EXISTS summaries(id INTEGER PRIMARY KEY, vectors BLOB);
CREATE TABLE IF NOT EXISTS passages(id INTEGER PRIMARY KEY, tokens TEXT, sentences BLOB, vectors BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS stems USING fts5(tokens, content=passages, content_rowid=id, {STEMMED});
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(tokens, content=passages, content_rowid=id, tokenize=ascii);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON passages BEGIN
    INSERT INTO stems(rowid, tokens) VALUES (new.id, new.tokens);
    INSERT INTO words(rowid, tokens) VALUES (new.id, new.tokens);
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON transcripts BEGIN
    DELETE FROM summaries WHERE id = old.id;
    DELETE FROM passages WHERE id >= old.id * {_PASSAGE_IDS} AND id < (old.id + 1) * {_PASSAGE_IDS};
END;
CREATE TRIGGER IF NOT EXISTS emptied AFTER DELETE ON passages BEGIN
    INSERT INTO stems(stems, rowid, tokens) VALUES ('delete', old.id, old.tokens);
    INSERT INTO words(words, rowid, tokens) VALUES ('delete', old.id, old.tokens);
END;
PRAGMA user_version = 1;
COMMIT;
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

_adding = threading.Lock()
_log = logging.getLogger(__name__)


class Stretch(NamedTuple):
    """Sentences that follow each other in one transcript."""

    sentences: list[Sentence]
    # None unless they are English.
    vectors: Float[np.ndarray, "sentences width"] | None


class Passages:
    """The indexed passages of some transcripts. A passage is known by its place among them, in `ids`."""

    def __init__(self, database: sqlite3.Connection, digests: Collection[str]) -> None:
        self._database = database
        rows = database.execute("SELECT id, passages, digest FROM transcripts WHERE passages ORDER BY id")
        self._held = [row for row in rows if row[2] in digests]
        counts = np.array([count for _, count, _ in self._held], int)
        # Where each transcript's passages begin, and where the last one's end.
        self.edges = np.cumsum([0, *counts])
        self.transcripts = np.repeat(np.arange(len(counts)), counts)
        firsts = np.array([number * _PASSAGE_IDS for number, _, _ in self._held], np.int64)
        self.ids = (firsts - self.edges[:-1])[self.transcripts] + np.arange(self.edges[-1])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def have_vectors(self) -> bool:
        summarised = {number for (number,) in self._database.execute("SELECT id FROM summaries")}
        return any(number in summarised for number, _, _ in self._held)

    def digest_at(self, passage: int) -> str:
        return self._held[self.transcripts[passage]][2]

    def with_term(self, term: str) -> Int[np.ndarray, " found"]:
        """Returns the passages that have a term, in any of its English forms."""
        return self._matching("stems", term)

    def with_start_of(self, phrase: Sequence[str]) -> Int[np.ndarray, " found"]:
        return self._matching("words", " ".join(phrase[:_OVERLAP]))

    def cosines(self, vector: Float[np.ndarray, " width"]) -> Float[np.ndarray, " passages"]:
        """Returns each passage's similarity to the vector, or 0 if it has no vector itself."""
        found, wanted = np.zeros(len(self), np.float32), {number for number, _, _ in self._held}
        rows = self._database.execute("SELECT * FROM summaries WHERE id BETWEEN ? AND ?", (min(wanted), max(wanted)))
        while batch := rows.fetchmany(_SUMMARIES_AT_ONCE):
            if held := {number: packed for number, packed in batch if number in wanted}:
                first, end = self.ids.searchsorted([min(held) * _PASSAGE_IDS, (max(held) + 1) * _PASSAGE_IDS])
                has_vector = np.isin(self.ids[first:end] // _PASSAGE_IDS, list(held))
                found[first:end][has_vector] = np.vecdot(_unpacked(held.values()), vector)
        return found / _SCALE

    def stretch(self, first: int, last: int) -> Stretch:
        """Reads those passages of one transcript."""
        rows = self._database.execute(
            "SELECT sentences, vectors FROM passages WHERE id BETWEEN ? AND ?", self.ids[[first, last]].tolist()
        ).fetchall()
        if len(rows) != last - first + 1:
            raise zlib.error("passages are missing")
        said = [json.loads(zlib.decompress(packed)) for packed, _ in rows]
        vectors = unit_rows(_unpacked(packed for _, packed in rows)) if rows[0][1] else None
        return Stretch([[*map(Cue._make, one)] for own in said for one in own], vectors)

    def around(self, passage: int, before: int, after: int) -> tuple[int, int]:
        """Returns the first and last passage within that reach, in the same transcript."""
        first, end = self.edges[self.transcripts[passage] :][:2].tolist()
        return max(passage - before, first), min(passage + after, end - 1)

    def _matching(self, table: str, phrase: str) -> Int[np.ndarray, " found"]:
        (listed,) = self._database.execute(
            f"SELECT group_concat(rowid) FROM {table} WHERE {table} MATCH ? AND rowid BETWEEN ? AND ?",
            (f'"{phrase}"', *self.ids[[0, -1]].tolist()),
        ).fetchone()
        ids = np.fromstring(listed or "", np.int64, sep=",")
        places = self.ids.searchsorted(ids)
        return places[self.ids[places] == ids]


def read_index(streams: Sequence[Speech], read: Callable[[Passages], Result]) -> Result:
    """Returns what `read` finds among the passages of these transcripts. Any that the index lacks are added first."""
    libraries = {stream.library for stream in streams}
    by_digest = {stream.digest: stream for stream in streams}

    def job(database: sqlite3.Connection) -> Result:
        _add_missing(database, by_digest)
        # One transaction, so that all is read from one state of the index.
        database.execute("BEGIN")
        return read(Passages(database, by_digest))

    return _with_database(libraries.pop() if len(libraries) == 1 else None, job)


def index_speech(library: Path) -> None:
    """Brings a library's index up to date: adds its new transcripts, and removes those that it no longer has."""

    def current() -> dict[str, Speech]:
        stored = Transcripts(library)
        return {speech.digest: speech for speech in map(stored.speech, stored) if speech}

    def job(database: sqlite3.Connection) -> None:
        held = {digest for (digest,) in database.execute("SELECT digest FROM transcripts")}
        # Listed after that, so that what another `extract` has just added is not taken for gone.
        streams = current()
        for digest in held - streams.keys():
            database.execute("DELETE FROM transcripts WHERE digest = ?", (digest,))
        _add_missing(database, streams)

    if current() or (library / FOLDER / NAME).exists():
        _with_database(library, job)


def _with_database(library: Path | None, job: Callable[[sqlite3.Connection], Result]) -> Result:
    """Does the job in the first place that allows it. A damaged database is deleted, and tried once more."""
    faults, earlier = [], None
    for path in _places(library):
        for _ in range(2):
            try:
                with contextlib.closing(_connect(path, earlier)) as database:
                    return job(database)
            except (OSError, sqlite3.DatabaseError, zlib.error) as error:
                faults.append(f"{path}: {error}")
                # The low byte is the error's kind. Errors that have no code are about text that cannot be decoded.
                if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 1) & 0xFF not in _DAMAGED:
                    earlier = earlier or path
                    break
                _warn_once(f"{path} is damaged ({error}), and is made again")
                with contextlib.suppress(OSError):
                    path.unlink()
    raise MachineError(f"Cannot write the index of speech anywhere. {'; '.join(dict.fromkeys(faults))}.")


def _places(library: Path | None) -> Iterator[Path]:
    name = NAME
    if library:
        yield library / FOLDER / NAME
        name = f"{hashlib.sha256(os.fsencode(library.resolve())).hexdigest()[:32]}.{NAME}"
    cached = home_folder() / "speech" / name
    if library:
        _warn_once(f"The index of speech cannot be written in {library}, so it is kept in {cached.parent}")
    yield cached
    _warn_once(f"{cached} cannot be written. Until it can be, each command makes the index of speech again")
    yield Path(_temporary_folder().name) / name


def _connect(path: Path, earlier: Path | None) -> sqlite3.Connection:
    """Opens a database. A new one starts as a copy of the earlier one, if that can be read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as on_failure:
        database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
        on_failure.callback(database.close)
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            if earlier and os.access(earlier, os.R_OK):
                with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(earlier)) as source:
                    source.execute("BEGIN")
                    source.execute("SELECT 1 FROM transcripts")
                    source.backup(database)
            database.executescript(_SCHEMA)
        on_failure.pop_all()
    return database


def _add_missing(database: sqlite3.Connection, streams: dict[str, Speech]) -> None:
    def missing() -> list[Speech]:
        awaits = dict(database.execute("SELECT digest, awaits_encoder FROM transcripts"))
        return [
            stream
            for digest, stream in streams.items()
            if digest not in awaits or (awaits[digest] and sentences.sentence_encoder())
        ]

    if not missing():
        return
    with _adding, ThreadPoolExecutor(usable_cores()) as threads:
        for stream in track(missing(), "Indexing speech", "videos"):
            try:
                cues = stream.transcript.cues
            except (MachineError, NewerFormatError):
                raise
            except UserError as error:
                _warn_once(f"{error} Until then, its words are not searched")
                continue
            # If the database cannot be written, this says so before anything is encoded for it.
            database.executescript("BEGIN IMMEDIATE; PRAGMA user_version = 1; ROLLBACK")
            said = sentences_of(cues)
            needs_vectors = is_english(tokens_of(text_of(cues)), stream.language)
            encode = sentences.sentence_encoder() if needs_vectors else None
            vectors = np.stack(list(threads.map(encode, map(text_of, said)))) if encode else None
            _store(database, stream.digest, Stretch(said, vectors), needs_vectors and not encode)


def _store(database: sqlite3.Connection, digest: str, whole: Stretch, awaits_encoder: bool) -> None:
    said, vectors = whole
    firsts = [0]
    for at, sentence in enumerate(said):
        if sentence[0].start - said[firsts[-1]][0].start >= _PASSAGE_SECONDS:
            firsts.append(at)
    parts = [slice(*ends) for ends in itertools.pairwise([*firsts, len(said)])]
    tokens = [tokens_of(" ".join(map(text_of, said[part]))) for part in parts]
    every, ends = list(itertools.chain(*tokens)), itertools.accumulate(map(len, tokens))
    rows = [
        (
            " ".join(every[end - len(own) : end + _OVERLAP]),
            zlib.compress(json.dumps(said[part]).encode()),
            None if vectors is None else _packed(vectors[part]),
        )
        for part, own, end in zip(parts, tokens, ends, strict=True)
    ]
    with database:
        database.execute("BEGIN IMMEDIATE")
        database.execute("DELETE FROM transcripts WHERE digest = ?", (digest,))
        added = database.execute("INSERT INTO transcripts VALUES (NULL, ?, ?, ?)", (digest, len(rows), awaits_encoder))
        number = added.lastrowid or 0
        database.executemany(
            "INSERT INTO passages VALUES (?, ?, ?, ?)",
            [(number * _PASSAGE_IDS + at, *row) for at, row in enumerate(rows)],
        )
        if vectors is not None:
            summaries = _packed(unit_rows(np.add.reduceat(vectors, firsts)))
            database.execute("INSERT INTO summaries VALUES (?, ?)", (number, summaries))


def _packed(vectors: Float[np.ndarray, "count width"]) -> bytes:
    """Returns a byte for each component. zlib compresses nothing here, and gives the checksum that SQLite lacks."""
    return zlib.compress(np.rint(np.clip(_SCALE * vectors, -127, 127)).astype(np.int8).tobytes(), 0)


def _unpacked(packed: Iterable[bytes]) -> Float[np.ndarray, "count width"]:
    rounded: Int8[np.ndarray, " values"] = np.frombuffer(b"".join(map(zlib.decompress, packed)), np.int8)
    return rounded.reshape(-1, WIDTH).astype(np.float32)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
