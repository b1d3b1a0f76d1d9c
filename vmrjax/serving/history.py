"""The labels' database. Each change adds a version, and no earlier one is ever removed.

It uses SQLite's rollback journal, since the write-ahead log does not work on a network share.
"""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.errors import MachineError, UserError, check_format
from vmrjax.serving.labels import Label

FORMAT = 1
_LATEST = 2**62
_SECONDS_TO_WAIT = 30
_SCHEMA = (
    # `step` is 'done' or 'undone' for a change that can be undone or redone. `stepper` did that last, in `stepped`.
    """CREATE TABLE changes (
        version INTEGER PRIMARY KEY, time TEXT DEFAULT CURRENT_TIMESTAMP, author TEXT,
        step TEXT, stepper TEXT, stepped INTEGER
    )""",
    "CREATE INDEX steps ON changes (step, stepped)",
    # A label is JSON, in which a file's name need not be Unicode.
    "CREATE TABLE revisions (version INTEGER, id TEXT, label TEXT, PRIMARY KEY (id, version))",
    "CREATE INDEX versions ON revisions (version)",
    "CREATE TABLE tables (name TEXT PRIMARY KEY, state TEXT)",
    f"PRAGMA user_version = {FORMAT}",
)


class Author(NamedTuple):
    """A tab. It undoes its own changes, those from before it was opened, and those that are nobody's own."""

    name: str = ""
    # The version that it first saw.
    since: int = _LATEST


class Step(NamedTuple):
    version: int
    # Each label before the change and after it.
    pairs: list[tuple[Label, Label]]


class History:
    """The database during one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    @property
    def version(self) -> int:
        return self._execute("SELECT COALESCE(MAX(version), 0) FROM changes").fetchone()[0]

    def labels(self, version: int = _LATEST) -> dict[str, Label]:
        """Returns the labels of that version by id, oldest first, with those that were deleted."""
        rows = self._execute("SELECT id, label FROM revisions WHERE version <= ? ORDER BY rowid", (version,))
        return {id: _parsed(label) for id, label in dict(rows.fetchall()).items()}

    def add(self, author: str, labels: Iterable[Label]) -> None:
        """Stores these as one change, unless there are none."""
        if labels := list(labels):
            version = self._execute("INSERT INTO changes (author) VALUES (?)", (author,)).lastrowid
            for label in labels:
                self._execute(
                    "INSERT INTO revisions VALUES (?, ?, ?)", (version, label.id, json.dumps(label._asdict()))
                )

    def mark(self, version: int, step: str | None, stepper: str) -> None:
        update = "UPDATE changes SET step = ?, stepper = ?, stepped = ? WHERE version = ?"
        self._execute(update, (step, stepper, self.version, version))

    def forget_undone(self, author: Author) -> None:
        self._execute("UPDATE changes SET step = NULL WHERE step = 'undone' AND (stepper = ? OR stepped <= ?)", author)

    def last(self, step: str, author: Author) -> Step | None:
        """Returns the change that this author would undo, for 'done', or redo, for 'undone'."""
        within_reach = "step = ? AND (stepper IN ('', ?) OR stepped <= ?)"
        query = f"SELECT version FROM changes WHERE {within_reach} ORDER BY stepped DESC LIMIT 1"
        if not (found := self._execute(query, (step, *author)).fetchone()):
            return None
        earlier = "SELECT label FROM revisions WHERE id = new.id AND version < new.version ORDER BY version DESC"
        rows = self._execute(f"SELECT ({earlier}), label FROM revisions AS new WHERE version = ?", found)
        pairs = [(_parsed(old) if old else _parsed(new)._replace(is_deleted=True), _parsed(new)) for old, new in rows]
        return Step(found[0], pairs)

    def table_state(self, name: str) -> dict[str, Any]:
        found = self._execute("SELECT state FROM tables WHERE name = ?", (json.dumps(name),)).fetchone()
        return json.loads(found[0]) if found else {}

    def set_table_state(self, name: str, state: dict[str, Any]) -> None:
        self._execute("REPLACE INTO tables VALUES (?, ?)", (json.dumps(name), json.dumps(state)))


@contextlib.contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator[History]:
    """Yields the database, which is made if need be. All that is written is on disk at the end, or none of it."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            (found,) = database.execute("PRAGMA user_version").fetchone()
            check_format(path, found, FORMAT)
            for statement in () if found else _SCHEMA:
                database.execute(statement)
            yield History(database)
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise MachineError(f"{path}: cannot use the labels just now: {error}. Nothing was changed.") from error
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"{path} is damaged ({error}). Move it away, and the labels are read from their table, with no history."
        ) from error


# One change reads all labels several times.
@functools.lru_cache(2**16)
def _parsed(stored: str) -> Label:
    return Label(**json.loads(stored))
