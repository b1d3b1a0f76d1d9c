"""The page's labels: a database that has the last word, and the tables that are kept in step with it."""

import contextlib
import datetime
import hashlib
import logging
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import MachineError, UserError, file_errors
from vmrjax._support.files import unused_path, write_atomic
from vmrjax._support.text_files import parse_rows, read_bytes
from vmrjax.serving import merging
from vmrjax.serving.archive import Archive
from vmrjax.serving.history import Author, History, transaction
from vmrjax.serving.labels import ConflictError, Label
from vmrjax.serving.table import Layout, Table, id_header, written

TABLE = "labels.csv"
# Ends the name of a video once other footage has taken that name, so that no reader of the table finds the latter.
REPLACED = " (replaced)"
# A spreadsheet may still be writing a file that is younger than this.
_SETTLING_SECONDS = 0.3

_log = logging.getLogger(__name__)


class Stored(NamedTuple):
    version: int
    labels: list[Label]
    can_undo: bool
    can_redo: bool


class _File(NamedTuple):
    path: Path
    # `train` would take wrong answers for moments, and what is said for what is seen. So each kind has its own table.
    is_wrong: bool
    is_spoken: bool
    # For the table of a folder within the served one, which is only read: what to put before its videos' names.
    folder: str = ""

    @property
    def name(self) -> str:
        return self.folder + self.path.name


class LabelStore:
    def __init__(self, path: Path, archive: Archive, encoding: str = "") -> None:
        """`path` is the table. `encoding` is its code page, if it is not in Unicode."""
        self.path, self._archive, self._encoding = path, archive, encoding
        self._database = path.with_name(f"{path.stem}.sqlite")
        inner = [(library / TABLE, folder) for folder, library in archive.inner_libraries.items()]
        self._files = [
            _File(table.with_stem(table.stem + spoken + wrong), bool(wrong), bool(spoken), folder)
            for table, folder in (*inner, (path, ""))
            for spoken in ("", "_spoken")
            for wrong in ("", "_wrong")
        ]
        self._syncing, self._in_step = threading.Lock(), object()
        # Why a table is not in step, for each that is not.
        self.troubles: list[str] = []
        with file_errors(path.parent, "keep the labels", "Start the server with another --labels."):
            path.parent.mkdir(parents=True, exist_ok=True)
            # The labels of a folder that may not be written are still shown, from a copy.
            self._scratch = None if os.access(path.parent, os.W_OK) else tempfile.TemporaryDirectory()
            if self._scratch:
                own, self._database = self._database, Path(self._scratch.name, self._database.name)
                if own.exists():
                    shutil.copyfile(own, self._database)
        with transaction(self._database, writes=True):
            pass
        self.sync()

    def read(self, author: Author) -> Stored:
        self.sync()
        with transaction(self._database) as history:
            labels = [label for label in history.labels().values() if not label.is_deleted]
            return Stored(history.version, labels, *(bool(history.last(step, author)) for step in ("done", "undone")))

    def save(self, label: Label, author: Author) -> Label:
        """Adds a label, or changes or deletes the one of that id and revision. Returns it as it is now on disk.

        To save what is there already changes nothing, so a request whose answer was lost can be sent again.
        """
        with self._changing() as history:
            labels = history.labels()
            old = labels.get(label.id)
            if old and (old.claim == label.claim or (old.is_deleted and label.is_deleted)):
                return old
            if label.revision != (old.revision if old else 0) or (label.is_deleted and not old):
                fate = "changed" if old and not old.is_deleted else "deleted"
                raise ConflictError(f"Nothing was saved: that label was {fate} elsewhere.", label.id)
            if old:
                label = old._replace(
                    **({"is_deleted": True} if label.is_deleted else label.claim), answer=label.answer or old.answer
                )
            if not label.is_deleted:
                self._check(label)
                for other in (other for other in labels.values() if not other.is_deleted and other.id != label.id):
                    if other.gist == label.gist and not old:
                        return other
                    if said := "the same" if other.gist == label.gist else label.contradiction(other):
                        raise ConflictError(f"Nothing was saved: another label says {said}.", other.id)
            history.forget_undone(author)
            history.add(author.name, [label := label._replace(revision=label.revision + 1)])
            history.mark(history.version, "done", author.name)
            return label

    def step(self, author: Author, is_redo: bool) -> list[Label]:
        """Undoes the last change, or redoes the last that was undone. Returns the labels that this changed."""
        with self._changing() as history:
            if not (step := history.last("undone" if is_redo else "done", author)):
                return []
            now = history.labels()
            pairs = step.pairs if is_redo else [(after, before) for before, after in step.pairs]
            changed = [
                now[wanted.id]._replace(**wanted.claim, revision=now[wanted.id].revision + 1)
                for expected, wanted in pairs
                if now[wanted.id].claim == expected.claim
            ]
            history.add(author.name, changed)
            history.mark(step.version, None if not changed else "done" if is_redo else "undone", author.name)
        if not changed:
            sentence = pairs[0][0].sentence
            raise ConflictError(f"The label “{sentence:.60}” has been changed elsewhere since, so it stays as it is.")
        return changed

    def sync(self) -> int:
        """Takes in what others did to the tables, follows the videos, and writes the tables. Returns the version."""
        with self._syncing:
            with transaction(self._database) as history:
                version = history.version
            library = self._archive.shelf, self._archive.indexing.is_running
            if self._in_step == (version, library, [_stamp(file.path) for file in self._files]):
                return version
            troubles: dict[_File, UserError] = {}
            stamps = {file: _stamp(file.path) for file in self._files}
            contents = {}
            for file in self._files:
                with _noting(troubles, file):
                    contents[file] = self._take_in(file)
            with transaction(self._database, writes=True) as history:
                history.add("library", self._followed(history))
            with transaction(self._database, writes=True) as history:
                version = history.version
                for file, content in contents.items():
                    with _noting(troubles, file):
                        if not file.folder and not self._scratch and self._write(history, file, content):
                            stamps[file] = _stamp(file.path)
            said = [str(error) for error in troubles.values()]
            for trouble in set(said) - set(self.troubles):
                _log.warning("%s", trouble)
            # What the machine refused, such as a file that Excel holds, is tried again at the next call.
            may_pass = any(isinstance(error, MachineError) for error in troubles.values())
            self.troubles, self._in_step = said, None if may_pass else (version, library, list(stamps.values()))
            return version

    @contextlib.contextmanager
    def _changing(self) -> Iterator[History]:
        if self._scratch:
            raise UserError(f"{self.path.parent} may not be written. Start the server with another --labels.")
        self.sync()
        with transaction(self._database, writes=True) as history:
            yield history
        self.sync()

    def _check(self, label: Label) -> None:
        if not (video := self._archive.shelf.by_digest.get(label.digest)):
            raise UserError(f"The label is not saved: {label.video} is not in the library.")
        try:
            label.check_within(video.duration)
        except ValueError as error:
            raise UserError(f"The label is not saved: {error}.") from None

    def _followed(self, history: History) -> Iterator[Label]:
        """Yields the labels whose video has a new name, or has come into the library."""
        shelf = self._archive.shelf
        taken = {video.name for video in shelf.library.videos}
        for label in history.labels().values():
            digest = label.digest or self._archive.digest_named(label.video)
            video = shelf.by_digest.get(digest)
            name = video.name if video else label.video + REPLACED * bool(digest and label.video in taken)
            found = label._replace(digest=digest, video=name)
            if found != label and not label.is_deleted:
                yield found

    def _take_in(self, file: _File) -> bytes | None:
        """Stores what someone else changed in the file, and returns its content."""
        with transaction(self._database, writes=True) as history:
            state = history.table_state(file.name)
            if (content := _content(file.path)) is None or _digest(content) == state.get("digest"):
                return content
            time.sleep(min(max(_SETTLING_SECONDS - (time.time() - _stamp(file.path)[0] / 1e9), 0), _SETTLING_SECONDS))
            if content != _content(file.path):
                raise MachineError(f"{file.path} is being written by another program.")
            now = history.labels()
            if not (table := Table(content, file.path, self._encoding, now.values())).is_blank:
                before = _begun_with(history, file, state, table.version)
                rows = self._rows(table, file, before, now, is_first=not state)
                history.add(file.name, merging.merged(rows, before, now))
                if gone := merging.deleted(rows, before, now):
                    history.add(file.name, gone)
                    history.mark(history.version, "done", "")
                layout = table.layout._replace(order=[row.id for row in rows])
                state |= {"layout": layout, "taken": {"version": table.version, "rows": rows}}
                if not file.folder and not self._scratch:
                    self._keep_copy(file.path)
            history.set_table_state(file.name, state | {"digest": _digest(content)})
            return content

    def _rows(
        self, table: Table, file: _File, before: dict[str, Label], now: dict[str, Label], is_first: bool
    ) -> list[Label]:
        """Returns the table's labels, each with an id and its video's digest. The first table is taken as it is."""
        placed = table.labels(before, file.is_wrong)
        named = (row._replace(video=file.folder + row.video, is_spoken=file.is_spoken) for _, row in placed)
        rows = [row._replace(digest=row.digest or self._archive.digest_named(row.video)) for row in named]
        rows = merging.with_ids(rows, before, now)
        # Only another name gives a label to another video. Its cell of footage may have been cleared or left out.
        olds = (before.get(row.id) or now.get(row.id) or row for row in rows)
        rows = [
            row._replace(digest=old.digest or row.digest) if row.video == old.video else row
            for row, old in zip(rows, olds, strict=True)
        ]

        def check(row: Label) -> None:
            video = self._archive.shelf.by_digest.get(row.digest)
            if video and not is_first and not (row.id in before and before[row.id].claim == row.claim):
                row.check_within(video.duration)

        parse_rows(file.path, zip((place for place, _ in placed), rows, strict=True), check)
        return rows

    def _keep_copy(self, table: Path) -> None:
        folder = self.path.with_name(f"{self.path.stem}.copies")
        with file_errors(folder, "keep a copy of the table"):
            folder.mkdir(exist_ok=True)
            name = f"{table.stem}_{datetime.datetime.now():%Y-%m-%d_%H%M%S}{table.suffix}"
            shutil.copy(table, unused_path(folder / name))

    def _write(self, history: History, file: _File, seen: bytes | None) -> bool:
        """Writes the table if it is out of date, and returns whether it was."""
        state, version = history.table_state(file.name), history.version
        labels = list(_rows_of(file, history.labels()).values())
        content = written(labels, Layout(*state.get("layout", ())), version)
        if seen is None and file.path != self.path and not labels:
            return False
        # The other table's changes are no reason to disturb a spreadsheet that has this one open.
        if seen == content.replace(id_header(version).encode(), id_header(state.get("version", version)).encode(), 1):
            return False
        if _content(file.path) != seen:
            raise MachineError(f"{file.path} is being written by another program.")
        write_atomic(file.path, content)
        history.set_table_state(file.name, state | {"digest": _digest(content), "version": version})
        # Whoever may not read the table may not read its labels elsewhere. Only a file's owner can see to that.
        with contextlib.suppress(OSError):
            mode = stat.S_IMODE(self.path.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR
            for path in (self._database, *([file.path] if seen is None else [])):
                path.chmod(mode)
        return True


def _begun_with(history: History, file: _File, state: dict[str, Any], version: int | None) -> dict[str, Label]:
    """Returns the rows that the table had when its user opened or last saved it."""
    if (taken := state.get("taken")) and (file.folder or taken["version"] == version):
        return {label.id: label for label in (Label(*row) for row in taken["rows"])}
    last = state.get("version", 0)
    return _rows_of(file, history.labels(last if version is None else min(version, last)))


def _rows_of(file: _File, labels: dict[str, Label]) -> dict[str, Label]:
    own = file.is_wrong, file.is_spoken, False
    return {id: label for id, label in labels.items() if (label.is_wrong, label.is_spoken, label.is_deleted) == own}


@contextlib.contextmanager
def _noting(troubles: dict[_File, UserError], file: _File) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        troubles[file] = error


def _content(path: Path) -> bytes | None:
    return read_bytes(path) if os.path.lexists(path) else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
    return (0,)
