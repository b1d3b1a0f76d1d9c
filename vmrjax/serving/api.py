"""The addresses that the page and other programs call. `docs/serve.md` lists them."""

import asyncio
import contextlib
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.calibrated import FOOTAGE_POWER
from vmrjax.inference.predictor import Match
from vmrjax.search.editing import Chosen
from vmrjax.search.library import Library
from vmrjax.search.playback import outline
from vmrjax.search.retriever import Query, as_json
from vmrjax.serving import media
from vmrjax.serving.archive import Archive, id_of
from vmrjax.serving.labels import ConflictError, Label, Labels
from vmrjax.serving.teaching import FEWEST_MOMENTS, FEWEST_VIDEOS, Teacher, lacking, lesson_of
from vmrjax.support import limits
from vmrjax.support.errors import MachineError, UserError

# A request's query, path and JSON body, by name.
Asked = Mapping[str, Any]

_MOST_MOMENTS, _MOST_EXPORTED, _LISTED_VIDEOS, _BARS = 100, 200, 24, 4000
# Further searches, and further videos to decode, wait for their turn. Memory thus does not grow with the callers.
_AT_ONCE = 2
# Below these odds, the page says that nothing matches well. They are taken for this much footage at most, since in an
# archive even a clear match has low odds.
_UNLIKELY_ODDS, _JUDGED_HOURS = 0.15, 0.5


class Api:
    def __init__(self, archive: Archive, labels: Labels, teacher: Teacher) -> None:
        self._archive, self._labels, self._teacher = archive, labels, teacher

    def routes(self) -> list[BaseRoute]:
        searching, decoding, playing = (asyncio.Semaphore(_AT_ONCE) for _ in range(3))
        return [
            _route("GET /api/search", self.search, searching),
            _route("GET /api/moments", self.moments, searching),
            _route("GET /api/status", self.status),
            _route("GET /api/videos", self.videos),
            _route("GET /api/videos/{id}", self.video),
            _route("GET /api/videos/{id}/timeline", self.timeline, searching),
            _route("GET /api/labels", self.labels),
            _route("POST /api/labels", self.change_label),
            _route("POST /api/teach", lambda _: self._teacher.start(self._labels.read(), self._archive.shelf)),
            _route("POST /api/teach/stop", lambda _: self._teacher.stop()),
            _route("POST /api/teach/back", lambda _: self._teacher.go_back()),
            _route("POST /api/export", self.export, asyncio.Semaphore(1)),
            _route("GET /media/{id}", lambda asked: media.whole(self._video(asked["id"]))),
            _route("GET /media/{id}/picture", self.picture, decoding),
            _route("GET /media/{id}/piece/{number:int}", self.piece, playing),
            Mount("/", _Page(directory=Path(__file__).with_name("page"), html=True)),
        ]

    def search(self, asked: Asked) -> dict[str, Any]:
        sentence = _sentence(asked)
        return as_json(sentence, self._teacher.retriever.search_library(self._library(), sentence, _count(asked)))

    def moments(self, asked: Asked) -> dict[str, Any]:
        library = self._library()
        matches = self._teacher.retriever.search_library(library, self._query(asked), _count(asked))
        moments = [match._asdict() | {"video": _about(match.video)} for match in matches]
        least_odds = _UNLIKELY_ODDS / max(library.hours / _JUDGED_HOURS, 1) ** FOOTAGE_POWER
        is_unlikely = matches.presence is not None and matches.presence < least_odds * (1 - matches.presence)
        return {"moments": moments, "presence": matches.presence, "is_unlikely": is_unlikely}

    def status(self, _: Asked) -> dict[str, Any]:
        archive = self._archive
        library, indexing = archive.shelf.library, archive.indexing
        return {
            "library": {"name": archive.name, "videos": len(library.videos), "hours": library.hours},
            "error": archive.error,
            "indexing": vars(indexing) | {"progress": indexing.progress and indexing.progress._asdict()},
            "teaching": self._teacher.status(),
            "labels": self._labels.version(),
        }

    def videos(self, asked: Asked) -> dict[str, Any]:
        part = asked.get("containing", "").casefold()
        found = [video for video in self._archive.shelf.library.videos if part in video.name.casefold()]
        return {"videos": [_about(video) for video in found[:_LISTED_VIDEOS]], "count": len(found)}

    def video(self, asked: Asked) -> dict[str, Any]:
        video = self._video(asked["id"])
        return _about(video) | {"is_plain": media.may_play_as_it_is(video), "piece_seconds": media.PIECE_SECONDS}

    def timeline(self, asked: Asked) -> dict[str, Any]:
        scores = self._teacher.retriever.timeline(self._video(asked["id"]), self._query(asked))
        return {"outline": outline((scores - scores.min()) / (np.ptp(scores) or 1), _BARS)}

    def labels(self, _: Asked) -> dict[str, Any]:
        version, labels, shelf = self._labels.version(), self._labels.read(), self._archive.shelf
        videos = {name: shelf.named(name) for name in {label.video for label in labels}}
        return {
            "labels": [label._asdict() for label in labels],
            "videos": {name: _about(video) for name, video in videos.items() if video},
            "file": str(self._labels.path),
            "version": version,
            "needed": {"moments": FEWEST_MOMENTS, "videos": FEWEST_VIDEOS},
            "lacking": lacking(lesson_of(labels, shelf)),
        }

    def change_label(self, asked: Asked) -> dict[str, Any]:
        old, new = (_label(asked[name]) if asked.get(name) else None for name in ("remove", "add"))
        if new and not (video := self._archive.shelf.named(new.video)):
            raise UserError(f"The label is not saved: {new.video} is not in the library.")
        if new and video and (new.start or 0) >= video.duration:
            raise UserError(f"The label is not saved: {video.name} ends at {video.duration:.1f} s.")
        self._labels.change(old, new)
        return self.labels(asked) | {"added": new and new._asdict()}

    def export(self, asked: Asked) -> Response:
        moments = asked.get("moments")
        if not isinstance(moments, list) or not 0 < len(moments) <= _MOST_EXPORTED:
            raise UserError(f"An export takes 1 to {_MOST_EXPORTED} moments.")
        chosen = []
        for moment in moments:
            if not isinstance(moment, dict):
                raise UserError("A moment is an object with an id, a start, an end and a sentence.")
            video = self._video(moment.get("id"))
            start, end = (_number(moment, name, 0, math.inf) for name in ("start", "end"))
            if start >= min(end, video.duration):
                raise UserError(f"{video.name} has nothing from {start:g} to {end:g} s.")
            match = Match(video, start, min(end, video.duration), _number(moment, "score", -1e9, 1e9, 0))
            chosen.append(Chosen(str(moment.get("sentence", "")), match))
        return media.exported(chosen, str(asked.get("format")))

    def picture(self, asked: Asked) -> Response:
        video = self._video(asked["id"])
        return media.thumbnail(video, min(_number(asked, "at", 0, math.inf, 0), video.duration))

    def piece(self, asked: Asked) -> Response:
        return media.piece(self._video(asked["id"]), asked["number"])

    def _library(self) -> Library:
        if not (library := self._archive.shelf.library).videos:
            raise HTTPException(503, "No video is indexed yet.")
        return library

    def _video(self, id: object) -> EncodedVideo:
        if not (video := self._archive.shelf.by_id.get(str(id))):
            raise HTTPException(404, "That video is not in the library.")
        return video

    def _query(self, asked: Asked) -> Query:
        """Returns the sentence, or the vector of the frame that `like` and `at` name."""
        if "like" not in asked:
            return _sentence(asked)
        video = self._video(asked["like"])
        row = int(_number(asked, "at", 0, math.inf) / video.duration * len(video.features))
        return video.directions[min(row, len(video.features) - 1)]


class _Page(StaticFiles):
    """A browser asks each time whether its copy is still right, so an upgrade never mixes two versions."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _route(address: str, handle: Callable[[Asked], Any], turns: asyncio.Semaphore | None = None) -> Route:
    """Runs `handle` in a thread, and sends what it returns or what is wrong as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            asked = {**request.query_params, **await _body(request), **request.path_params}
            async with turns or contextlib.nullcontext():
                # Thumbnails of an earlier search must not hold up those of this one.
                if await request.is_disconnected():
                    raise ClientDisconnect
                answer = await run_in_threadpool(handle, asked)
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException as error:
            return _json({"error": error.detail}, error.status_code)
        except UserError as error:
            status = 409 if isinstance(error, ConflictError) else 503 if isinstance(error, MachineError) else 400
            return _json({"error": str(error)}, status)
        return answer if isinstance(answer, Response) else _json(answer or {})

    method, path = address.split()
    return Route(path, endpoint, methods=[method])


async def _body(request: Request) -> dict[str, Any]:
    if request.method != "POST":
        return {}
    # No other site's form can send this type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(await request.body() or b"{}"), dict):
            return body
    raise UserError("The request is not a JSON object.")


def _json(content: Any, status: int = 200) -> Response:
    # In ASCII, since a file's name need not be Unicode.
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, "application/json")


def _about(video: EncodedVideo) -> dict[str, Any]:
    return {"id": id_of(video), "name": video.name, "duration": video.duration}


def _sentence(asked: Asked) -> str:
    if len(sentence := asked.get("query", "")) > limits.SENTENCE_CHARACTERS:
        raise UserError(f"The query is over the limit of {limits.SENTENCE_CHARACTERS:,} characters.")
    return sentence


def _count(asked: Asked) -> int:
    return int(_number(asked, "top_k", 1, _MOST_MOMENTS, 5))


def _number(asked: Asked, name: str, least: float, most: float, default: float | None = None) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if least <= (number := float(asked.get(name, default))) <= min(most, limits.SECONDS):
            return number
    raise UserError(f"{name}: expected a number from {least:g}" + (f" to {most:g}." if most < math.inf else " up."))


def _label(fields: Any) -> Label:
    try:
        return Label.of(**fields)
    except TypeError:
        raise UserError("A label is an object with a video, a start, an end and a sentence.") from None
    except ValueError as error:
        raise UserError(f"The label is not saved: {error}.") from None
