"""The pictures that the page searches by: a video's frame, or a file that it was sent."""

import hashlib
import io
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cachetools
from starlette.exceptions import HTTPException

from vmrjax._support.errors import UserError
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.queries import Query
from vmrjax.inference.retriever import Retriever
from vmrjax.serving.archive import Archive, id_of
from vmrjax.serving.media import THUMBNAIL
from vmrjax.video.frames import Picture, pictures_at
from vmrjax.video.library import file_of
from vmrjax.video.pictures import as_jpeg, decode_picture

_KEPT = 200


class Encoded(NamedTuple):
    vector: Query
    thumbnail: bytes


class Pictures:
    """Keeps the latest ones in memory, so that an address with one can be opened again. None is written to disk."""

    def __init__(self, archive: Archive, retriever: Callable[[], Retriever]) -> None:
        self._archive, self._retriever = archive, retriever
        self._kept, self._lock = cachetools.LRUCache[object, Encoded](_KEPT), threading.Lock()

    def add(self, content: bytes, name: str) -> str:
        """Returns the id of a picture's file."""
        id = hashlib.sha256(content).hexdigest()[:16]
        self._encoded(id, lambda: decode_picture(io.BytesIO(content), Path(name)))
        return id

    def sent(self, id: str) -> Encoded:
        def forgotten() -> Picture:
            raise HTTPException(404, "The server no longer has that picture. Choose it again.")

        return self._encoded(id, forgotten)

    def frame(self, video: EncodedVideo, second: float) -> Encoded:
        """The library's rows are a second or more apart, so the nearest may be of another shot."""
        return self._encoded((id_of(video), second), lambda: pictures_at(file_of(video), [second])[0])

    def _encoded(self, id: object, read: Callable[[], Picture]) -> Encoded:
        video = next((video for video in self._archive.shelf.library.videos if video.origin), None)
        if not video or not video.origin:
            raise UserError("No video's pictures are indexed, so a picture cannot be looked for.")
        # `extract` may give the library another encoder while it is served.
        key = id, video.origin.fingerprint
        with self._lock:
            found = self._kept.get(key)
        if not found:
            picture = read()
            found = Encoded(self._retriever().encode_picture(picture, video), as_jpeg(picture, THUMBNAIL))
            with self._lock:
                self._kept[key] = found
        return found
