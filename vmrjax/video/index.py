"""Finds the videos of a large library in which a query peaks highest, without reading the others.

The index is derived data, in the library's hidden folder `.index`. Each of its files is written whole, never changes,
and names its videos by their features' hashes. So writers need no lock, and a lost or damaged file is made again.
"""

import collections
import contextlib
import hashlib
import logging
import os
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vmrjax._support.errors import MachineError, UserError, damage_errors
from vmrjax._support.files import LEFTOVERS, write_arrays
from vmrjax._support.progress import track
from vmrjax.data.features.records import Record, read_verified
from vmrjax.ops.resampling import Features, to_float32, unit_rows
from vmrjax.ops.stretches import peaks

FOLDER = ".index"
# Fewer rows than the first, ten hours' at one a second, are searched exactly. One file takes about the second.
FEWEST_ROWS, _ROWS_IN_A_FILE = 36_000, 180_000
_SUFFIX = ".v1.npz"
# Rows are smoothed over three, so every second one still has something of them all.
_STRIDE = 2
# Product quantisation gives four bits to each pair of dimensions.
_DIMENSIONS_IN_A_CODE, _BITS = 2, 4
_TRAINING_ROWS, _TRAINING_ROUNDS = 4096, 10
# So many times the videos that are wanted are looked at exactly, each at its best few places.
_SPARE, _PLACES = 10, 3
_ABANDONED_SECONDS = 3600

_log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """One file of the index."""

    codes: Any
    digests: list[str]
    rows: list[int]
    # Where each video's codes begin, and where the last one's end.
    edges: Int[np.ndarray, " videos+1"]
    # For each code, a checksum of the rows around it. The first files of this format have none.
    checks: Int[np.ndarray, " codes"] | None


class Index:
    def __init__(self, folder: Path, records: Mapping[Path, Record]) -> None:
        """Opens the index of a library with these features, and first brings it up to date."""
        self._folder = folder / FOLDER
        self._files = {record.features_sha256: path for path, record in records.items()}
        self._parts: list[_Part] = []
        # How many rows each of the indexed features has.
        self.covered: dict[str, int] = {}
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

    def best_videos(self, vector: Float[np.ndarray, " width"], count: int) -> list[str]:
        """Returns the hashes of the videos whose smoothed similarity to the vector peaks highest, best first.

        After them come those that might have, but whose files are not as they were indexed.
        """
        digests, around, are_inside, changed = [], [], [], []
        for digest, places in self._likely_places(vector, _SPARE * count).items():
            if not (read := self._read_checked(digest, len(vector), places)):
                changed.append(digest)
                continue
            around += read
            are_inside += [(place > 0, True, place + 1 < self.covered[digest]) for place in places]
            digests += [digest] * len(places)
        if not around:
            return changed
        rows = np.frombuffer(b"".join(around), np.float16).reshape(-1, len(vector))
        cosines = np.vecdot(unit_rows(to_float32(rows)), vector)
        heights = np.where(are_inside, peaks(cosines.reshape(len(digests), -1).T)[1:-1].T, -np.inf).max(axis=1)
        return list(dict.fromkeys(digests[at] for at in np.argsort(-heights, kind="stable")))[:count] + changed

    def _read_checked(self, digest: str, width: int, places: Sequence[int]) -> list[bytes] | None:
        """Returns the rows around those places, or None unless they are the rows that were indexed."""
        if digest not in self._checks:
            whole = read_verified(self._files[digest])
            if not whole or whole[1].features_sha256 != digest:
                return None
            self._checks[digest] = _checksums(whole[0])
        try:
            read = _rows_around(self._files[digest], (self.covered[digest], width), places)
        except OSError:
            return None
        expected = [self._checks[digest][place // _STRIDE] for place in places]
        return read if list(map(zlib.crc32, read)) == expected else None

    def _likely_places(self, vector: Float[np.ndarray, " width"], count: int) -> dict[str, list[int]]:
        """Returns the videos with the best codes, each with the rows of its best few."""
        total, wanted = sum(part.codes.ntotal for part in self._parts), _PLACES * count
        while True:
            places: dict[str, list[int]] = collections.defaultdict(list)
            for digest, row in self._hits(vector, wanted):
                if digest not in places and len(places) == count:
                    return places
                if len(places[digest]) < _PLACES:
                    places[digest].append(row)
            if wanted >= total:
                return places
            # A few long videos took all the places.
            wanted *= 8

    def _hits(self, vector: Float[np.ndarray, " width"], count: int) -> Iterator[tuple[str, int]]:
        """Yields the video and the row of the best codes, best first."""
        query = _padded(vector[None])
        scores, entries = zip(
            *(part.codes.search(query, min(count, part.codes.ntotal)) for part in self._parts), strict=True
        )
        homes = np.repeat(np.arange(len(scores)), [own.size for own in scores])
        order = np.argsort(-np.hstack(scores)[0], kind="stable")[:count]
        for home, entry in zip(homes[order].tolist(), np.hstack(entries)[0, order].tolist(), strict=True):
            _, digests, _, edges, _ = self._parts[home]
            video = int(edges.searchsorted(entry, "right")) - 1
            if entry >= 0 and digests[video] in self._files:
                yield digests[video], _STRIDE * (entry - int(edges[video]))

    def _read_parts(self) -> None:
        """Takes each file that is whole, and of which at least half is of use. The others are deleted."""
        for path in sorted(self._folder.glob(f"*{_SUFFIX}")):
            part = _read_part(path)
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
        self.covered.update(zip(part.digests, part.rows, strict=True))
        if part.checks is not None:
            self._checks.update(zip(part.digests, np.split(part.checks, part.edges[1:-1]), strict=True))

    def _encode(self, digests: Sequence[str]) -> _Part | None:
        """Returns a part for those of the videos that can be read."""
        import faiss

        entries, lengths, checks = {}, [], []
        for digest in digests:
            whole = read_verified(self._files[digest])
            if whole and whole[1].features_sha256 == digest and whole[0].dtype == np.float16:
                entries[digest] = _padded(peaks(unit_rows(to_float32(whole[0])))[::_STRIDE])
                lengths.append(len(whole[0]))
                checks.append(_checksums(whole[0]))
        if not entries:
            return None
        edges, rows = np.cumsum([0, *map(len, entries.values())]), np.concatenate(list(entries.values()))
        width = rows.shape[1]
        codes = faiss.IndexPQFastScan(width, width // _DIMENSIONS_IN_A_CODE, _BITS, faiss.METRIC_INNER_PRODUCT)
        codes.pq.cp.niter = _TRAINING_ROUNDS
        codes.train(rows[np.linspace(0, len(rows) - 1, _TRAINING_ROWS).astype(int)])
        codes.add(rows)
        return _Part(codes, list(entries), lengths, edges, np.concatenate(checks))

    def _write(self, part: _Part) -> bool:
        import faiss

        path = self._folder / f"{hashlib.sha256(''.join(part.digests).encode()).hexdigest()[:32]}{_SUFFIX}"
        try:
            write_arrays(
                path,
                codes=faiss.serialize_index(part.codes),
                digests=np.array(part.digests),
                rows=np.array(part.rows),
                edges=part.edges,
                checks=np.asarray(part.checks),
            )
        except UserError as error:
            _log.warning("%s Until it can be, the index is made again each time that the library is opened", error)
            return False
        return True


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
            return _Part(
                faiss.deserialize_index(stored["codes"]),
                stored["digests"].tolist(),
                stored["rows"].tolist(),
                stored["edges"],
                stored.get("checks"),
            )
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


def _padded(rows: Features) -> Features:
    return np.pad(rows.astype(np.float32, copy=False), ((0, 0), (0, -rows.shape[1] % _DIMENSIONS_IN_A_CODE)))
