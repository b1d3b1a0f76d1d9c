"""The addresses that the page and other programs call. `docs/serve.md` lists them."""

import asyncio
import functools
import math
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.library import Library
from vmrjax.inference.answers import as_json
from vmrjax.inference.presence import FOOTAGE_POWER
from vmrjax.inference.retriever import Query
from vmrjax.serving import media
from vmrjax.serving.archive import Archive, about, id_of
from vmrjax.serving.history import Author
from vmrjax.serving.labelling import Labelling
from vmrjax.serving.routing import Asked, number, route
from vmrjax.serving.store import LabelStore
from vmrjax.serving.teaching import Teacher
from vmrjax.video.frames import pictures_at
from vmrjax.video.library import file_of

_MOST_MOMENTS, _LISTED_VIDEOS = 100, 24
# Further searches, and further videos to decode, wait for their turn. Memory thus does not grow with the callers.
_AT_ONCE = 2
# Below these odds, the page says that nothing matches well. They are taken for this much footage at most, since in an
# archive even a clear match has low odds.
_UNLIKELY_ODDS, _JUDGED_HOURS = 0.15, 0.5


class Api:
    def __init__(self, archive: Archive, labels: LabelStore, teacher: Teacher) -> None:
        self._archive, self._labels, self._teacher = archive, labels, teacher
        self._labelling = Labelling(archive, labels)
        self._frame_vector = functools.lru_cache(self._encode_frame)

    def routes(self) -> list[BaseRoute]:
        searching, decoding, playing = (asyncio.Semaphore(_AT_ONCE) for _ in range(3))
        return [
            route("GET /api/search", self.search, searching),
            route("GET /api/moments", self.moments, searching),
            route("GET /api/status", self.status),
            route("GET /api/videos", self.videos),
            route("GET /api/videos/{id}", self.video),
            route("GET /api/videos/{id}/timeline", self.timeline, searching),
            route("GET /api/labels", self._labelling.labels),
            route("POST /api/labels", self._labelling.save),
            route("POST /api/labels/undo", lambda asked: self._labelling.step(asked, is_redo=False)),
            route("POST /api/labels/redo", lambda asked: self._labelling.step(asked, is_redo=True)),
            route("POST /api/teach", self.teach),
            route("POST /api/teach/stop", lambda _: self._teacher.stop()),
            route("POST /api/teach/back", lambda asked: self._teacher.go_back(asked.get("from"))),
            route("POST /api/teach/forward", lambda asked: self._teacher.go_forward(asked.get("from"))),
            route("POST /api/export", self._labelling.export, asyncio.Semaphore(1)),
            route("GET /media/{id}", lambda asked: media.whole(self._video(asked["id"]))),
            route("GET /media/{id}/picture", self.picture, decoding),
            route("GET /media/{id}/piece/{number:int}", self.piece, playing),
            Mount("/", _Page(directory=Path(__file__).with_name("page"), html=True)),
        ]

    def search(self, asked: Asked) -> dict[str, Any]:
        sentence = _sentence(asked)
        return as_json(sentence, self._teacher.retriever.search_library(self._library(), sentence, _count(asked)))

    def moments(self, asked: Asked) -> dict[str, Any]:
        library = self._library()
        matches = self._teacher.retriever.search_library(library, self._query(asked), _count(asked))
        moments = [vars(match) | {"video": about(match.video)} for match in matches]
        least_odds = _UNLIKELY_ODDS / max(library.hours / _JUDGED_HOURS, 1) ** FOOTAGE_POWER
        is_unlikely = matches.presence is not None and matches.presence < least_odds * (1 - matches.presence)
        frame = about(self._video(asked["like"])) if "like" in asked else None
        found = {"moments": moments, "presence": matches.presence, "unsearched": matches.unsearched}
        return found | {"is_unlikely": is_unlikely, "frame": frame}

    def status(self, _: Asked) -> dict[str, Any]:
        archive = self._archive
        library, indexing = archive.shelf.library, archive.indexing
        return {
            "library": {"name": archive.name, "videos": len(library.videos), "hours": library.hours},
            "error": archive.error,
            "indexing": vars(indexing) | {"progress": indexing.progress and indexing.progress._asdict()},
            "teaching": self._teacher.status(),
            "labels": {"version": self._labels.sync(), "troubles": self._labels.troubles},
            "exporting": self._labelling.exporting.copy(),
        }

    def videos(self, asked: Asked) -> dict[str, Any]:
        part = asked.get("containing", "").casefold()
        found = [video for video in self._archive.shelf.library.videos if part in video.name.casefold()]
        first = min(int(number(asked, "page", 1, math.inf, 1)) - 1, max(len(found) - 1, 0) // _LISTED_VIDEOS)
        shown = found[first * _LISTED_VIDEOS :][:_LISTED_VIDEOS]
        return {"videos": [about(video) for video in shown], "count": len(found), "page_size": _LISTED_VIDEOS}

    def video(self, asked: Asked) -> dict[str, Any]:
        video = self._video(asked["id"])
        return about(video) | {"is_plain": media.may_play_as_it_is(video), "piece_seconds": media.PIECE_SECONDS}

    def timeline(self, asked: Asked) -> dict[str, Any]:
        scores = self._teacher.retriever.timeline(self._video(asked["id"]), self._query(asked))
        return {"outline": media.outline(scores)}

    def teach(self, _: Asked) -> None:
        self._teacher.start(self._labels.read(Author()).labels, self._archive.shelf)

    def picture(self, asked: Asked) -> Response:
        video = self._video(asked["id"])
        return media.thumbnail(video, min(number(asked, "at", 0, math.inf, 0), video.duration))

    def piece(self, asked: Asked) -> Response:
        return media.piece(self._video(asked["id"]), asked["number"])

    def _library(self) -> Library:
        if not (library := self._archive.shelf.library).videos:
            raise HTTPException(503, "No video is indexed yet.")
        return library

    def _video(self, id: object) -> EncodedVideo:
        return self._archive.shelf.video(id)

    def _query(self, asked: Asked) -> Query:
        """Returns the sentence, or the vector of the frame that `like` and `at` name."""
        if "like" not in asked:
            return _sentence(asked)
        video = self._video(asked["like"])
        return self._frame_vector(id_of(video), min(number(asked, "at", 0, math.inf), video.duration))

    def _encode_frame(self, id: str, second: float) -> Query:
        """The library's rows are a second or more apart, so the nearest may be of another shot."""
        video = self._video(id)
        (picture,) = pictures_at(file_of(video), [second])
        return self._teacher.retriever.encode_picture(picture, video)


class _Page(StaticFiles):
    """A browser asks each time whether its copy is still right, so an upgrade never mixes two versions."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _sentence(asked: Asked) -> str:
    if len(sentence := asked.get("query", "")) > limits.SENTENCE_CHARACTERS:
        raise UserError(f"The query is over the limit of {limits.SENTENCE_CHARACTERS:,} characters.")
    return sentence


def _count(asked: Asked) -> int:
    return int(number(asked, "top_k", 1, _MOST_MOMENTS, 5))
