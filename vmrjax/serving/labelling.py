"""The addresses by which the page reads, changes and exports labels."""

import math
import re
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import PICTURES, SPEECH
from vmrjax.data.features.records import Status
from vmrjax.inference.answers import Match
from vmrjax.serving.archive import Archive, Shelf, about
from vmrjax.serving.exports import exported
from vmrjax.serving.history import Author
from vmrjax.serving.labels import ConflictError, Label, new_id
from vmrjax.serving.lessons import FEWEST_MOMENTS, FEWEST_VIDEOS, lacking, lesson_of, outlook
from vmrjax.serving.media import speech_of
from vmrjax.serving.routing import Asked, number
from vmrjax.serving.store import REPLACED, LabelStore
from vmrjax.video.editing import Chosen

_SHOWN = ("id", "revision", "start", "end", "sentence", "is_wrong", "is_spoken", "answer")


class Labelling:
    def __init__(self, archive: Archive, store: LabelStore, teaching: Mapping[str, str]) -> None:
        """`teaching` holds the settings that Teach trains with."""
        self._archive, self._store, self._teaching = archive, store, teaching
        # How many clips of each tab's export are done, and of how many.
        self.exporting: dict[str, tuple[int, int]] = {}

    def labels(self, asked: Asked) -> dict[str, Any]:
        stored, shelf = self._store.read(_author(asked)), self._archive.shelf
        one_of_each = {label.digest or label.video: label for label in stored.labels}
        videos = {key: _video_of(label, shelf) for key, label in one_of_each.items()}
        places = {key: place for place, key in enumerate(videos)}
        return stored._asdict() | {
            "labels": [
                {name: getattr(label, name) for name in _SHOWN} | {"video": places[label.digest or label.video]}
                for label in stored.labels
            ],
            "videos": list(videos.values()),
            "file": str(self._store.path),
            "needed": {"moments": FEWEST_MOMENTS, "videos": FEWEST_VIDEOS},
            "lacking": lacking(lesson := lesson_of(stored.labels, shelf)),
            "outlook": outlook(lesson, self._teaching),
        }

    def save(self, asked: Asked) -> dict[str, Any]:
        """Adds a label to the `video` of that id, or with a `revision`, changes or deletes the label of that `id`."""
        revision = int(number(asked, "revision", 0, math.inf, 0))
        id = str(asked.get("id")) if revision else new_id()
        if asked.get("is_deleted"):
            label = Label("", None, None, "", is_deleted=True)
        else:
            video = self._archive.shelf.video(asked.get("video"))
            try:
                label = Label.of(video.name, *(asked.get(name) for name in ("start", "end", "sentence", "is_wrong")))
            except ValueError as error:
                raise UserError(f"The label is not saved: {error}.") from None
            assert video.record is not None
            label = label._replace(digest=video.record.video_sha256, answer=str(asked.get("answer") or ""))
            label = label._replace(is_spoken=bool(asked.get("is_spoken")) or PICTURES not in video.streams)
        saved = self._store.save(label._replace(id=id, revision=revision), _author(asked))
        return self.labels(asked) | {"changed": [saved.id]}

    def step(self, asked: Asked, is_redo: bool) -> dict[str, Any]:
        changed = self._store.step(_author(asked), is_redo)
        sentence = changed[0].sentence if changed else ""
        return self.labels(asked) | {"changed": [label.id for label in changed], "sentence": sentence}

    def export(self, asked: Asked) -> Response:
        """Each moment is a label's id and revision, or an object with a video's id, a start, an end and a sentence."""
        if not isinstance(moments := asked.get("moments"), list) or not moments:
            raise UserError("There is no moment to export.")
        labels = {label.id: label for label in self._store.read(Author()).labels}
        chosen = [self._chosen(one) if isinstance(one, dict) else self._labelled(one, labels) for one in moments]
        kind, tab = str(asked.get("format")), _author(asked).name
        handles = number(asked, "handles", 0, math.inf, 0)
        try:
            return exported(chosen, kind, lambda *done: self.exporting.update({tab: done}), handles)
        finally:
            self.exporting.pop(tab, None)

    def _chosen(self, moment: Asked) -> Chosen:
        video = self._archive.shelf.video(moment.get("id"))
        start, end = (number(moment, name, 0, math.inf) for name in ("start", "end"))
        if start >= min(end, video.duration):
            raise UserError(f"{video.name} has nothing from {start:g} to {end:g} s.")
        strength = None if moment.get("strength") is None else number(moment, "strength", 0, 1)
        stream, words = SPEECH if moment.get("stream") == SPEECH else PICTURES, ""
        if moment.get("has_words") and (speech := speech_of(video)):
            # The card may have been trimmed, so its words are read again.
            words = " ".join(cue.text for cue in speech.transcript.between(start, end))
        score = number(moment, "score", -1e9, 1e9, 0)
        match = Match(video, start, min(end, video.duration), score, stream, words, strength)
        return Chosen(str(moment.get("sentence", "")), match)

    def _labelled(self, named: Any, labels: dict[str, Label]) -> Chosen:
        if not isinstance(named, list) or len(named) != 2:
            raise UserError("A moment is a label's id and revision, or an object with an id, a start and an end.")
        label = labels.get(str(named[0]))
        if not label or label.revision != named[1] or not (video := self._archive.shelf.by_digest.get(label.digest)):
            raise ConflictError("Nothing was exported: a label has just changed elsewhere. Look at it, and try again.")
        spoken = {"stream": SPEECH, "has_words": True} if label.is_spoken else {}
        return self._chosen(about(video) | label.claim | spoken)


def _author(asked: Asked) -> Author:
    name = re.sub(r"\W", "", str(asked.get("tab", "")), flags=re.ASCII)[:64]
    return Author(name, int(number(asked, "since", 0, math.inf))) if "since" in asked else Author(name)


def _video_of(label: Label, shelf: Shelf) -> dict[str, Any]:
    """One that has left the library has no id."""
    if video := shelf.by_digest.get(label.digest):
        return about(video)
    status: Status = "replaced" if label.video.endswith(REPLACED) else "gone"
    return {"id": None, "name": label.video.removesuffix(REPLACED), "status": status}
