"""`load`: searches videos with a sentence, by similarity alone or with a trained model."""

import collections
import itertools
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import filled_lines, parse_rows, read_text
from vmrjax.config.loading import build_model
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.records import Origin, check_belongs, read_record
from vmrjax.data.features.stores import FOR_ONE_VIDEO
from vmrjax.inference.predictor import Match, Predictor, Timeline
from vmrjax.inference.record import SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.streams import read_streams
from vmrjax.models.zero_shot import DECODED
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.spans import Moment
from vmrjax.ops.stretches import GROWN
from vmrjax.video.encoders.encoding import DEFAULT_RATE, Extractor
from vmrjax.video.encoders.files import ENCODERS, short_name
from vmrjax.video.library import Library, read_library

Place = str | os.PathLike[str]
# A sentence, or a picture's vector.
Query = str | Float[np.ndarray, " width"]
Item = TypeVar("Item")

_FIRST_OCCURRENCES = 16
# Moments this close are taken to touch.
_GAP_SECONDS = 1e-3

_log = logging.getLogger(__name__)


class Found(list[Item]):
    """Moments or matches, best first."""

    # The probability that the moment is anywhere in what was searched. None for a model that is not calibrated.
    presence: float | None
    # A library's files of features that are damaged, and so gave no answer.
    unsearched: list[str]

    def __init__(
        self, items: Iterable[Item] = (), presence: float | None = None, unsearched: Iterable[str] = ()
    ) -> None:
        super().__init__(items)
        self.presence, self.unsearched = presence, sorted(unsearched)


def load(
    model: Place | None = None, *, encoder: str | None = None, rate: float | None = None, exact: bool = False
) -> "Retriever":
    """Opens an export or a work directory, or with no `model`, the search without training.

    The encoder and the frames a second default to the model's. With `exact`, a library is searched without its index,
    and every frame of a video is encoded, as it is anyway for a model that was trained on such features.
    """
    if model is None:
        return Retriever(None, encoder, rate, exact)
    from vmrjax.storage.exports import read_model

    return Retriever(read_model(model), encoder, rate, exact)


class Retriever:
    """Turns a user's files into features, and puts their queries to a `Predictor`. Threads can share it."""

    def __init__(
        self, trained: SavedModel | None, encoder: str | None, rate: float | None, exact: bool = False
    ) -> None:
        self._run = run = trained.run if trained else None
        self._origin = run.origin if run else None
        own_rate = self._origin.rate if self._origin else DEFAULT_RATE
        self._rate = own_rate if rate is None else rate
        self._is_rate_given = rate is not None
        self._is_exact = exact
        self._encoders = Encoders(run.settings.data.encoder if run else DataSettings.encoder, encoder)
        self._watches = build_model(run.settings).uses_video if run else True
        self._predictor = _predictor_of(trained, self._encoders)

    def encode_video(self, path: Place, *, seconds_per_row: float | None = None) -> EncodedVideo:
        """Encodes a video file, whose features are then cached, or reads a file of features."""
        path = Path(path).expanduser()
        if path.suffix.lower() in FOR_ONE_VIDEO:
            video = self._read_features(path, seconds_per_row)
            self._check(path, video.features.shape[1], video.origin)
            return video
        from vmrjax.video.containers import open_video

        # A bad file, or a model that could not use the result, is refused before anything is downloaded.
        with open_video(path):
            known = short_name(self._encoders.name_for(self._origin))
        if known and not self._origin:
            self._check(path, ENCODERS[known].width, None, warns=False)
        encoder = self._encoders.of(self._origin, may_download=True)
        is_exact = self._is_exact or (self._origin.is_exact if self._origin else self._run is not None)
        extractor = Extractor(encoder, self._rate, is_exact)
        self._check(path, encoder.width, extractor.origin)
        return EncodedVideo.of(*extractor.one(path))

    def encode_picture(self, path: Place, where: Library | EncodedVideo) -> Float[np.ndarray, " width"]:
        """Returns a picture's vector, which can take a sentence's place in a search of those videos."""
        from vmrjax.video.pictures import read_picture

        picture = read_picture(Path(path).expanduser())
        encoder = self._encoders.of_features((where.videos[0] if isinstance(where, Library) else where).origin)
        return unit_rows(encoder.encode_pictures([encoder.resized(picture)]))[0]

    def open_library(self, folder: Place, *, videos: Place | None = None) -> Library:
        """Opens a folder that `extract` wrote. `videos` is the folder where its videos are now, if they have moved."""
        moved_to = Path(videos).expanduser() if videos else None
        library = read_library(Path(folder).expanduser(), moved_to, self._is_exact)
        if self._run:
            self._check(folder, (library.in_memory or library.videos)[0].features.shape[1], library.videos[0].origin)
        for video in library.in_memory:
            video.directions  # noqa: B018  (made now, so that the first query is as quick as the next)
        return library

    def search(self, video: EncodedVideo | Place, query: Query, top_k: int = 5) -> Found[Moment]:
        """Returns the best moments of one video, best first, in seconds."""
        if isinstance(video, Library):
            raise UserError("search takes one video. Give a library to search_library.")
        check_query(query, top_k)
        matches = self._search(self._as_library(video), query, top_k)
        return Found((Moment(*match[1:]) for match in matches), matches.presence)

    def search_library(self, library: Library, query: Query, top_k: int = 5) -> Found[Match]:
        """Returns the best moments among all of a library's videos, best first."""
        check_query(query, top_k)
        return self._search(library, query, top_k)

    def find_all(self, where: Library | EncodedVideo | Place, query: str, threshold: float = 0.5) -> Found[Match]:
        """Returns every occurrence whose own presence reaches the threshold, best first. There may be none.

        Occurrences do not overlap, and those that touch are joined.
        """
        check_query(query, 1)
        check_threshold(threshold)
        if not isinstance(query, str):
            raise UserError("A picture gives no presence, so no threshold applies. Ask for --top_k moments.")
        library, count = self._as_library(where), _FIRST_OCCURRENCES
        while True:
            matches = self._search(library, query, count)
            chances = self._predictor.presence_in(library.videos, query, matches)
            if chances is None:
                raise UserError(
                    "This model gives no presence, so no threshold applies. Ask for --top_k moments, or train it with "
                    "--config.train.calibrate=true."
                )
            if chances[-1] < threshold or len(matches) < count:
                occurrences = _occurrences(itertools.compress(matches, chances >= threshold))
                return Found(occurrences, matches.presence, matches.unsearched)
            count *= 4

    def timeline(self, video: EncodedVideo, query: Query) -> Timeline:
        """Returns scores at even steps through the video: the similarity, or the best of the model's answers there."""
        predictor, sentence = self._asking(query)
        return predictor.timeline(video, sentence)

    def _as_library(self, where: Library | EncodedVideo | Place) -> Library:
        if isinstance(where, Library):
            return where
        return Library((where if isinstance(where, EncodedVideo) else self.encode_video(where),))

    def _asking(self, query: Query) -> tuple[Predictor, str]:
        """Returns who answers the query, and its sentence. No model has learned to read a picture."""
        return (self._predictor, query) if isinstance(query, str) else (Similarity(lambda *_: query), "")

    def _search(self, library: Library, query: Query, top_k: int) -> Found[Match]:
        def vector() -> Float[np.ndarray, " width"]:
            return self._encoders.sentence_vector(query, library.videos[0].origin) if isinstance(query, str) else query

        # A stored model may have the rule of version 0.1, which looks at more videos.
        videos = library.candidates(vector, max(top_k, GROWN if self._run else DECODED))
        self._check(videos[0].name, videos[0].features.shape[1], videos[0].origin, warns=False)
        predictor, sentence = self._asking(query)
        matches = predictor.search(videos, sentence, top_k)
        for video in dict.fromkeys(match.video for match in matches):
            if video.was_replaced():
                _log.warning(
                    "%s is no longer the video that was encoded, so these times are not its own. "
                    "Repeat `vmrjax extract`",
                    video.path,
                )
        presence = predictor.presence_in(library.videos, sentence, matches[:1])
        return Found(matches, None if presence is None else float(presence[0]), map(str, library.damaged.copy()))

    def _read_features(self, path: Path, seconds_per_row: float | None) -> EncodedVideo:
        streams, are_scaled = (self._run.streams, self._run.settings.data.unit_streams) if self._run else ((), True)
        features = read_streams(streams, are_scaled, str(path))
        if record := read_record(path):
            check_belongs(record, features, str(path))
            return EncodedVideo.of(features, record)
        if seconds_per_row is None:
            if not self._run and not self._is_rate_given:
                raise UserError(f"{path}: the file does not say how long a row is. Pass --seconds_per_row.")
            seconds_per_row = (self._run and self._run.seconds_per_row) or 1 / self._rate
            if self._run:
                _log.warning(
                    "%s: a row is taken to cover %.3g s. If not, pass --seconds_per_row", path, seconds_per_row
                )
        if not 0 < seconds_per_row < math.inf:
            raise UserError(f"--seconds_per_row={seconds_per_row}: expected a number above 0.")
        return EncodedVideo(path.name, len(features) * seconds_per_row, features)

    def _check(self, place: object, width: int, origin: Origin | None, warns: bool = True) -> None:
        if not self._run and not origin and not self._encoders.asked and warns:
            raise UserError(
                f"{place}: no encoder is recorded, and only the one that made these features can search them. "
                "Name it in --encoder."
            )
        if self._run and self._watches and (doubt := self._run.check_features(place, width, origin)) and warns:
            _log.warning("%s", doubt)


def check_query(query: Query, top_k: int) -> None:
    is_vector = isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind == "f"
    if not is_vector and (not isinstance(query, str) or not any(map(str.isalnum, query))):
        raise UserError("The query is empty: it has no letter or digit. Describe what can be seen, in a sentence.")
    if top_k < 1:
        raise UserError(f"--top_k={top_k}: expected 1 or more.")


def read_queries(path: Path) -> list[str]:
    """Returns a text file's queries, one for each line that is not blank."""

    def checked(line: str) -> str:
        if not any(map(str.isalnum, line)):
            raise ValueError("the query has no letter or digit")
        if len(line) > limits.SENTENCE_CHARACTERS:
            raise ValueError(f"the query is over the limit of {limits.SENTENCE_CHARACTERS:,} characters")
        return line.strip()

    if not (queries := parse_rows(path, filled_lines(read_text(path)), checked)):
        raise UserError(f"{path}: the file holds no queries. Write one on each line.")
    return queries


def as_json(query: str, matches: Found[Match]) -> dict[str, Any]:
    """Returns what `predict --json` prints."""
    return {
        "query": query,
        "moments": [match[1:] for match in matches],
        "videos": [match.video.name for match in matches],
        "status": [match.video.status() for match in matches],
        "presence": matches.presence,
        "unsearched": matches.unsearched,
    }


def check_threshold(threshold: float) -> None:
    if not 0 < threshold < 1:
        raise UserError(f"--threshold={threshold:g}: expected a probability between 0 and 1, such as 0.5.")


def _occurrences(matches: Iterable[Match]) -> list[Match]:
    """Drops each match that overlaps a better one, and joins those that touch. `matches` come best first."""
    by_video: dict[EncodedVideo, list[Match]] = collections.defaultdict(list)
    for match in matches:
        kept = by_video[match.video]
        if all(min(match.end, one.end) - max(match.start, one.start) < _GAP_SECONDS for one in kept):
            kept.append(match)
    joined: list[Match] = []
    for kept in by_video.values():
        for match in sorted(kept, key=lambda match: match.start):
            if joined and joined[-1].video is match.video and match.start - joined[-1].end < _GAP_SECONDS:
                joined[-1] = joined[-1]._replace(end=match.end, score=max(joined[-1].score, match.score))
            else:
                joined.append(match)
    return sorted(joined, key=lambda match: -match.score)


def _predictor_of(saved: SavedModel | None, encoders: Encoders) -> Predictor:
    if saved is None:
        return Similarity(encoders.sentence_vector, encoders=encoders)
    from vmrjax.inference.assembly import for_any_video

    return for_any_video(saved, encoders)
