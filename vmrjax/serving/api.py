"""The addresses that the page and other programs call. `docs/how-to/use-the-page.md` lists them."""

import asyncio
import math
from pathlib import Path
from typing import Any

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax.data.encoded import PICTURES, EncodedVideo
from vmrjax.data.library import Library
from vmrjax.inference.answers import Found, Match, as_json, strength_word
from vmrjax.inference.queries import Query, read_stream_names
from vmrjax.serving import media
from vmrjax.serving.archive import Archive, about
from vmrjax.serving.guard import MOST_PICTURE_BYTES
from vmrjax.serving.history import Author
from vmrjax.serving.labelling import Labelling
from vmrjax.serving.pictures import Pictures
from vmrjax.serving.routing import FILE, Asked, check_names, number, route
from vmrjax.serving.store import LabelStore
from vmrjax.serving.teaching import Teacher

_MOST_MOMENTS, _LISTED_VIDEOS = 100, 24
# Further searches, and further videos to decode, wait for their turn. Memory thus does not grow with the callers.
_AT_ONCE = 2
# Parameters: which videos, which of their answers, a query of any kind, and the tab that changes labels.
_WHERE = "folder after before"
_NARROWING = f"{_WHERE} per_video streams"
_QUERY, _TAB = "query like at picture", "tab since"
_LABEL = "id revision video start end sentence is_wrong is_spoken is_deleted answer"
_PAGE = f"{_QUERY} {_NARROWING} count view find kind order page token"


class Api:
    def __init__(self, archive: Archive, labels: LabelStore, teacher: Teacher) -> None:
        self._archive, self._labels, self._teacher = archive, labels, teacher
        self._labelling = Labelling(archive, labels, teacher.settings)
        self._pictures = Pictures(archive, lambda: teacher.retriever)

    def routes(self) -> list[BaseRoute]:
        searching, decoding, playing = (asyncio.Semaphore(_AT_ONCE) for _ in range(3))
        labelling = self._labelling
        return [
            route("GET /api/search", self.search, f"query top_k {_NARROWING}", searching),
            route("GET /api/moments", self.moments, f"{_QUERY} top_k {_NARROWING}", searching),
            route("POST /api/pictures", self.take_picture, f"name {FILE}", asyncio.Semaphore(1)),
            route("GET /api/status", self.status),
            route("GET /api/folders", lambda _: {"folders": self._archive.shelf.library.folders}),
            route("GET /api/videos", self.videos, f"containing page {_WHERE}"),
            route("GET /api/videos/{id}", self.video),
            route("GET /api/videos/{id}/timeline", self.timeline, f"{_QUERY} stream", searching),
            route("GET /api/videos/{id}/transcript", lambda asked: media.transcript(self._video(asked["id"]))),
            route("GET /api/labels", labelling.labels, _TAB),
            route("POST /api/labels", labelling.save, f"{_LABEL} {_TAB}"),
            route("POST /api/labels/undo", lambda asked: labelling.step(asked, is_redo=False), _TAB),
            route("POST /api/labels/redo", lambda asked: labelling.step(asked, is_redo=True), _TAB),
            route("POST /api/teach", self.teach),
            route("POST /api/teach/stop", lambda _: self._teacher.stop()),
            route("POST /api/teach/back", lambda asked: self._teacher.go_back(asked.get("from")), "from"),
            route("POST /api/teach/forward", lambda asked: self._teacher.go_forward(asked.get("from")), "from"),
            route("POST /api/export", labelling.export, f"format handles moments {_TAB}", asyncio.Semaphore(1)),
            route("GET /media/pictures/{id}", self.sent_picture, "key"),
            route("GET /media/{id}", lambda asked: media.whole(self._video(asked["id"])), "key"),
            route("GET /media/{id}/picture", self.picture, "at key", decoding),
            route("GET /media/{id}/piece/{number:int}", self.piece, "key", playing),
            Mount("/", _Page(directory=Path(__file__).with_name("page"), html=True)),
        ]

    def search(self, asked: Asked) -> dict[str, Any]:
        sentence = _sentence(asked)
        return as_json(sentence, self._found(self._library(), sentence, asked))

    def moments(self, asked: Asked) -> dict[str, Any]:
        library, query = self._library(), self._query(asked)
        found, left = self._found(library, query, asked), library.narrowed(**_given(asked, _WHERE))
        streams = read_stream_names(asked.get("streams")) if isinstance(query, str) else [PICTURES]
        videos = {video: _dated(video) for video in dict.fromkeys(match.video for match in found)}
        return {
            "moments": [
                vars(one) | {"video": videos[one.video], "grade": strength_word(one.strength)} for one in found
            ],
            "notes": found.notes,
            "searched": sum(not streams or any(name in video.streams for name in streams) for video in left.videos),
            "unsearched": found.unsearched,
            "frame": about(self._video(asked["like"])) if "like" in asked else None,
        }

    def take_picture(self, asked: Asked) -> dict[str, Any]:
        return {"id": self._pictures.add(asked[FILE], asked.get("name") or "The file")}

    def status(self, _: Asked) -> dict[str, Any]:
        archive, indexing = self._archive, self._archive.indexing
        return {
            "library": {"name": archive.name, **archive.shelf.summary},
            "error": archive.error,
            "indexing": vars(indexing) | {"progress": indexing.progress and indexing.progress._asdict()},
            "teaching": self._teacher.status(),
            "labels": {"version": self._labels.sync(), "troubles": self._labels.troubles},
            "exporting": self._labelling.exporting.copy(),
            "most_picture_bytes": MOST_PICTURE_BYTES,
        }

    def videos(self, asked: Asked) -> dict[str, Any]:
        part, library = asked.get("containing", "").casefold(), self._archive.shelf.library
        found = [video for video in library.narrowed(**_given(asked, _WHERE)).videos if part in video.name.casefold()]
        first = min(int(number(asked, "page", 1, math.inf, 1)) - 1, max(len(found) - 1, 0) // _LISTED_VIDEOS)
        shown = found[first * _LISTED_VIDEOS :][:_LISTED_VIDEOS]
        return {"videos": [_dated(video) for video in shown], "count": len(found), "page_size": _LISTED_VIDEOS}

    def video(self, asked: Asked) -> dict[str, Any]:
        video = self._video(asked["id"])
        return about(video) | media.how_to_play(video)

    def timeline(self, asked: Asked) -> dict[str, Any]:
        stream, *_ = read_stream_names([asked.get("stream", "")]) or [PICTURES]
        scores = self._teacher.retriever.timeline(self._video(asked["id"]), self._query(asked), stream)
        return {"outline": media.outline(scores)}

    def teach(self, _: Asked) -> None:
        self._teacher.start(self._labels.read(Author()).labels, self._archive.shelf)

    def picture(self, asked: Asked) -> Response:
        video = self._video(asked["id"])
        return media.thumbnail(media.jpeg_at(video, min(number(asked, "at", 0, math.inf, 0), video.duration)))

    def sent_picture(self, asked: Asked) -> Response:
        return media.thumbnail(self._pictures.sent(asked["id"]).thumbnail)

    def piece(self, asked: Asked) -> Response:
        return media.piece(self._video(asked["id"]), asked["number"])

    def _library(self) -> Library:
        if not (library := self._archive.shelf.library).videos:
            raise HTTPException(503, "No video is indexed yet.")
        return library

    def _video(self, id: object) -> EncodedVideo:
        return self._archive.shelf.video(id)

    def _query(self, asked: Asked) -> Query:
        """Returns the sentence, or the vector of a picture that was sent, or of the frame that `like` and `at` name."""
        if "picture" in asked:
            return self._pictures.sent(asked["picture"]).vector
        if "like" not in asked:
            return _sentence(asked)
        video = self._video(asked["like"])
        return self._pictures.frame(video, min(number(asked, "at", 0, math.inf), video.duration)).vector

    def _found(self, library: Library, query: Query, asked: Asked) -> Found[Match]:
        count = int(number(asked, "top_k", 1, _MOST_MOMENTS, 5))
        return self._teacher.retriever.search_library(library, query, count, **_given(asked, _NARROWING))


class _Page(StaticFiles):
    """A browser asks each time whether its copy is still right, so an upgrade never mixes two versions."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        try:
            check_names(QueryParams(scope["query_string"]).multi_items(), _PAGE.split() if path == "." else [])
        except UserError as error:
            return JSONResponse({"error": str(error)}, 400)
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _sentence(asked: Asked) -> str:
    if len(sentence := asked.get("query", "")) > limits.SENTENCE_CHARACTERS:
        raise UserError(f"The query is over the limit of {limits.SENTENCE_CHARACTERS:,} characters.")
    return sentence


def _given(asked: Asked, names: str) -> dict[str, Any]:
    return {name: asked[name] for name in names.split() if name in asked}


def _dated(video: EncodedVideo) -> dict[str, Any]:
    """The date may take opening the file, so only the few videos on a screen have it."""
    return about(video) | {"recorded": video.date and video.date.isoformat()}
