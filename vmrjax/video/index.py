"""Finds the videos of a large library in which a query peaks highest, without reading the others.

The index is derived data, in the library's hidden folder `.index`. Each of its files is written whole, never changes,
and names its videos by their features' hashes. So writers need no lock, and a lost or damaged file is made again.
"""

import contextlib
import hashlib
import heapq
import logging
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from vmrjax._support.errors import MachineError, UserError, damage_errors
from vmrjax._support.files import LEFTOVERS, write_arrays
from vmrjax._support.progress import track
from vmrjax.data import bank
from vmrjax.data.features.records import Origin, Record, read_verified
from vmrjax.ops.resampling import Features, to_float32, unit_rows
from vmrjax.ops.stretches import peaks

FOLDER = ".index"
# Fewer rows than the first, ten hours' at one a second, are searched exactly. One file takes about the second.
FEWEST_ROWS, _ROWS_IN_A_FILE = 36_000, 180_000
_SUFFIX = f".v2.{bank.VERSION}.npz"
# Rows are smoothed over three, so every second one still has something of them all.
_STRIDE = 2
# Product quantisation gives four bits to each pair of dimensions.
_DIMENSIONS_IN_A_CODE, _BITS = 2, 4
_TRAINING_ROWS, _TRAINING_ROUNDS = 4096, 10
# So many places are looked at exactly beyond those of the videos that are wanted, and of one video so many at most.
_SPARE, _PLACES = 720, 8
_ABANDONED_SECONDS = 3600

_log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """One file of the index."""

    codes: Any
    digests: list[str]
    rows: list[int]
    # Where each video's codes begin, and where the last one's end.
    edges: Int[np.ndarray, " videos+1"]
    # For each code, a checksum of the rows around it.
    checks: Int[np.ndarray, " codes"]
    biases: Float[np.ndarray, " rows"]


class Index:
    def __init__(self, folder: Path, records: Mapping[Path, Record], bank_of: Callable[[Origin], bank.Bank]) -> None:
        """Opens the index of a library with these features, and first brings it up to date."""
        self._folder, self._bank_of = folder / FOLDER, bank_of
        records = {path: record for path, record in records.items() if record.has_pictures}
        self._files = {record.features_sha256: path for path, record in records.items()}
        self._parts: list[_Part] = []
        # The bias of each row of the indexed features.
        self.covered: dict[str, Float[np.ndarray, " rows"]] = {}
        self._checks: dict[str, Int[np.ndarray, " codes"]] = {}
        self._read_parts()
        waiting = {
            record.features_sha256: record.duration * record.origin.rate
            for record in records.values()
            if record.features_sha256 not in self.covered
        }
        is_writable = True
        for digests in track(list(_groups(waiting)), "Indexing", "parts"):
            if part := self._encode(digests):
                self._take(part)
                is_writable = is_writable and self._write(part)

    def best_videos(
        self, vector: Float[np.ndarray, " width"], count: int, among: Collection[str], by_bank: bool
    ) -> list[str]:
        """Returns those of the hashes `among` whose smoothed similarity to the vector peaks highest, best first.

        After them come those that might have, but whose files are not as they were indexed.
        """
        if len(among) <= count:
            return list(among)
        digests, around, near, are_inside, changed = [], [], [], [], []
        query = _joined(vector[None], np.array([-float(by_bank)]))
        for digest, places in self._likely_places(query, count, among).items():
            if not (read := self._read_checked(digest, len(vector), places)):
                changed.append(digest)
                continue
            around += read
            biases = self.covered[digest]
            near.append(biases.take(np.add.outer(places, range(-_STRIDE, _STRIDE + 1)), mode="clip"))
            are_inside += [(place > 0, True, place + 1 < len(biases)) for place in places]
            digests += [digest] * len(places)
        if not around:
            return changed
        rows = np.frombuffer(b"".join(around), np.float16).reshape(-1, len(vector))
        cosines = np.vecdot(unit_rows(to_float32(rows)), vector).reshape(len(digests), -1)
        heights = peaks((cosines - by_bank * np.concatenate(near)).T)[1:-1].T
        order = np.argsort(-np.where(are_inside, heights, -np.inf).max(axis=1), kind="stable")
        return list(dict.fromkeys(digests[at] for at in order))[:count] + changed

    def _read_checked(self, digest: str, width: int, places: Sequence[int]) -> list[bytes] | None:
        """Returns the rows around those places, or None unless they are the rows that were indexed."""
        try:
            read = _rows_around(self._files[digest], (len(self.covered[digest]), width), places)
        except OSError:
            return None
        expected = [self._checks[digest][place // _STRIDE] for place in places]
        return read if list(map(zlib.crc32, read)) == expected else None

    def _likely_places(self, query: Features, count: int, among: Collection[str]) -> dict[str, list[int]]:
        """Returns the videos with the best codes, `count` at least, each with the rows of its best few."""
        asked = [(part, np.array([digest in among for digest in part.digests])) for part in self._parts]
        asked = [(part, are_among) for part, are_among in asked if are_among.any()]
        total = sum(part.edges[-1] for part, _ in asked)
        share = sum(np.diff(part.edges)[are_among].sum() for part, are_among in asked) / total
        # The codes of the last of a few videos would lie very far down.
        enough = min(_SPARE + _PLACES * count, _PLACES * len(among) // 2)
        wanted = int(2 * enough / share)
        while True:
            places: dict[str, list[int]] = {}
            taken = 0
            for digest, row in _hits(asked, query, wanted):
                if taken >= enough and len(places) >= min(2 * count, len(among)):
                    return places
                if len(own := places.setdefault(digest, [])) < _PLACES:
                    own.append(row)
                    taken += 1
            if wanted >= total:
                return places
            # A few long videos took all the places.
            wanted *= 8

    def _read_parts(self) -> None:
        """Takes each whole file of this version of which at least half is of use. The others are deleted."""
        for path in sorted(self._folder.glob("*.v[12].*npz")):
            part = _read_part(path) if path.name.endswith(_SUFFIX) else None
            is_of_use = [one in self._files and one not in self.covered for one in part.digests] if part else []
            if part and 2 * np.diff(part.edges)[is_of_use].sum() >= part.edges[-1]:
                self._take(part)
            else:
                with contextlib.suppress(OSError):
                    path.unlink()
        for leftover in self._folder.glob(LEFTOVERS):
            with contextlib.suppress(OSError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                    leftover.unlink()

    def _take(self, part: _Part) -> None:
        self._parts.append(part)
        self.covered.update(zip(part.digests, np.split(part.biases, np.cumsum(part.rows[:-1], dtype=int)), strict=True))
        self._checks.update(zip(part.digests, np.split(part.checks, part.edges[1:-1]), strict=True))

    def _encode(self, digests: Sequence[str]) -> _Part | None:
        """Returns a part for those of the videos that can be read."""
        import faiss

        entries, biases, checks = {}, [], []
        for digest in digests:
            whole = read_verified(self._files[digest])
            if whole and whole[1].features_sha256 == digest and whole[0].dtype == np.float16:
                directions = unit_rows(to_float32(whole[0]))
                biases.append(self._bank_of(whole[1].origin).bias(directions))
                entries[digest] = _joined(peaks(directions)[::_STRIDE], peaks(biases[-1])[::_STRIDE])
                checks.append(_checksums(whole[0]))
        if not entries:
            return None
        edges, rows = np.cumsum([0, *map(len, entries.values())]), np.concatenate(list(entries.values()))
        width = rows.shape[1]
        codes = faiss.IndexPQFastScan(width, width // _DIMENSIONS_IN_A_CODE, _BITS, faiss.METRIC_INNER_PRODUCT)
        codes.pq.cp.niter = _TRAINING_ROUNDS
        codes.train(rows[np.linspace(0, len(rows) - 1, _TRAINING_ROWS).astype(int)])
        codes.add(rows)
        return _Part(
            codes, list(entries), list(map(len, biases)), edges, np.concatenate(checks), np.concatenate(biases)
        )

    def _write(self, part: _Part) -> bool:
        import faiss

        path = self._folder / f"{hashlib.sha256(''.join(part.digests).encode()).hexdigest()[:32]}{_SUFFIX}"
        try:
            write_arrays(path, **part._replace(codes=faiss.serialize_index(part.codes))._asdict())
        except UserError as error:
            _log.warning("%s Until it can be, the index is made again each time that the library is opened", error)
            return False
        return True


def _hits(
    parts: Sequence[tuple[_Part, Bool[np.ndarray, " videos"]]], query: Features, count: int
) -> Iterator[tuple[str, int]]:
    """Yields the video and the row of the best `count` codes, best first, but only for the videos that are marked."""
    found = [part.codes.search(query, min(count, part.codes.ntotal)) for part, _ in parts]
    scores = np.hstack([own for own, _ in found])[0]
    least = np.partition(scores, max(len(scores) - count, 0))[max(len(scores) - count, 0)]
    each = []
    for (part, are_marked), ((own,), (entries,)) in zip(parts, found, strict=True):
        own, entries = (values[(own >= least) & (entries >= 0)] for values in (own, entries))
        videos = part.edges.searchsorted(entries, "right") - 1
        kept, rows = are_marked[videos], _STRIDE * (entries - part.edges[videos])
        digests = map(part.digests.__getitem__, videos[kept].tolist())
        each.append(zip((-own[kept]).tolist(), digests, rows[kept].tolist(), strict=True))
    return ((digest, row) for _, digest, row in heapq.merge(*each))


def _groups(rows: Mapping[str, float]) -> Iterator[list[str]]:
    """Yields the videos of each new file. What is too little for one is left over."""
    group, total = [], 0.0
    for digest, count in rows.items():
        group.append(digest)
        total += count
        if total >= _ROWS_IN_A_FILE:
            yield group
            group, total = [], 0.0
    if total >= FEWEST_ROWS:
        yield group


def _read_part(path: Path) -> _Part | None:
    import faiss

    try:
        # The archive's checksums are tested as it is read.
        with damage_errors(path, str), path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
            lists = {name: arrays.pop(name).tolist() for name in ("digests", "rows")}
            return _Part(faiss.deserialize_index(arrays.pop("codes")), **lists, **arrays)
    except MachineError:
        raise
    except UserError:
        return None


def _rows_around(path: Path, shape: tuple[int, int], places: Sequence[int]) -> list[bytes]:
    """Reads five rows around each place, and repeats the first or last row for those beyond it.

    Rows are counted from the file's end, which spares its header.
    """
    found, (rows, size) = [], (shape[0], 2 * shape[1])
    with path.open("rb", buffering=0) as file:
        for place in places:
            before, after = min(place, _STRIDE), min(rows - 1 - place, _STRIDE)
            file.seek(size * (place - before - rows), os.SEEK_END)
            read = file.read(size * (before + 1 + after))
            found.append(read[:size] * (_STRIDE - before) + read + read[-size:] * (_STRIDE - after))
    return found


def _checksums(rows: Features) -> Int[np.ndarray, " codes"]:
    """Returns the CRC of what `_rows_around` reads at each place that has a code."""
    padded = np.ascontiguousarray(np.pad(rows, ((_STRIDE, _STRIDE), (0, 0)), "edge"))
    places = range(0, len(rows), _STRIDE)
    return np.array([zlib.crc32(padded[place : place + 2 * _STRIDE + 1].data) for place in places], np.uint32)


def _joined(rows: Features, biases: Float[np.ndarray, " rows"]) -> Features:
    """Returns the rows with their bias as one more dimension, which has a code to itself."""
    joined = np.pad(
        rows.astype(np.float32, copy=False),
        ((0, 0), (0, -rows.shape[1] % _DIMENSIONS_IN_A_CODE + _DIMENSIONS_IN_A_CODE)),
    )
    joined[:, -1] = biases
    return joined
