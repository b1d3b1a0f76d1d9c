"""Works out what someone changed in a table, and applies that to the labels as they are now."""

import collections
from collections.abc import Mapping, Sequence

from vmrjax.serving.labels import Label, new_id

# Fields that only change together.
_PARTS = (("digest", "video"), ("start", "end", "is_wrong", "is_spoken"), ("sentence",))


def with_ids(rows: Sequence[Label], before: Mapping[str, Label], now: Mapping[str, Label]) -> list[Label]:
    """Gives each row an id of its own. A row that was copied has another's, and one that was typed has none."""
    known = {**now, **before}
    unchanged_first = sorted(
        range(len(rows)), key=lambda at: rows[at].id not in known or known[rows[at].id].gist != rows[at].gist
    )
    owners = {rows[at].id: at for at in reversed(unchanged_first) if rows[at].id.startswith("L")}
    unowned = collections.defaultdict(list)
    for label in (*before.values(), *now.values()):
        if label.id not in owners and not label.is_deleted:
            for gist in (label.gist, label._replace(digest="").gist):
                unowned[gist].append(label.id)
    found = []
    for at, row in enumerate(rows):
        if owners.get(row.id) != at:
            same = (id for gist in (row.gist, row._replace(digest="").gist) for id in unowned[gist] if id not in owners)
            row = row._replace(id=next(same, "") or new_id())
            owners[row.id] = at
        found.append(row)
    return found


def merged(rows: Sequence[Label], before: Mapping[str, Label], now: Mapping[str, Label]) -> list[Label]:
    """Returns the labels that the rows change. `before` is the table that its user began with.

    Only the cells that differ from it count, so an old copy takes back nothing that the page has done since.
    """
    changed = []
    for row in rows:
        if not (current := now.get(row.id)):
            changed.append(row._replace(revision=1))
            continue
        old, new = before.get(row.id, current), current
        if row.digest == old.digest != "" or (row.video == old.video and "" in (row.digest, old.digest)):
            row = row._replace(video=old.video, digest=old.digest)
        for part in _PARTS:
            if any(getattr(row, name) != getattr(old, name) for name in part):
                new = new._replace(**{name: getattr(row, name) for name in part}, is_deleted=False)
        notes = {key: row.notes.get(key, "") for key in (*row.notes, *old.notes)}
        notes = {**current.notes, **{key: cell for key, cell in notes.items() if cell != old.notes.get(key, "")}}
        new = new._replace(notes={key: cell for key, cell in notes.items() if cell})
        if row.id not in before:
            new = new._replace(is_deleted=False)
        if new != current:
            changed.append(new._replace(revision=current.revision + (new.gist != current.gist)))
    return changed


def deleted(rows: Sequence[Label], before: Mapping[str, Label], now: Mapping[str, Label]) -> list[Label]:
    """Returns the labels whose rows were taken out. One that the page has changed since stays."""
    missing = before.keys() - {row.id for row in rows}
    unchanged = (label for id, label in now.items() if id in missing and label.claim == before[id].claim)
    return [label._replace(is_deleted=True, revision=label.revision + 1) for label in unchanged]
