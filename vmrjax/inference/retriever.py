"""The `Retriever`: searches videos with a sentence, zero-shot or with a trained model, whose module it gives."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.typing import ArrayLike

from vmrjax._support import limits
from vmrjax._support.errors import UserError
from vmrjax._support.text_files import filled_lines, parse_rows, read_text
from vmrjax.config.loading import build_model, for_search
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.arrays import as_features
from vmrjax.data.features.records import Origin, check_belongs, read_record
from vmrjax.data.features.stores import FOR_ONE_VIDEO
from vmrjax.data.library import Library
from vmrjax.data.published_encoders import ENCODERS, short_name
from vmrjax.data.video_extra import video_extra
from vmrjax.inference.answers import Found, Match
from vmrjax.inference.predictor import Predictor, ScoreMap, Timeline
from vmrjax.inference.record import SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.streams import check_joined, read_streams
from vmrjax.models.inputs.examples import Example
from vmrjax.models.zero_shot import DECODED
from vmrjax.ops.resampling import Features, unit_rows
from vmrjax.ops.spans import Moment
from vmrjax.ops.stretches import GROWN
from vmrjax.ops.tokens import LONGEST_WORD, PADDING, Tokens

if TYPE_CHECKING:
    from vmrjax.inference.network import Network
    from vmrjax.models.base.model import Model, Params

Place = str | os.PathLike[str]
# A video, a file of one or of its features, or an array of features, of shape (rows, width).
Footage = EncodedVideo | Place | ArrayLike
# A sentence, or a picture's vector.
Query = str | Float[np.ndarray, " width"]

_FIRST_OCCURRENCES = 16
# Moments this close are taken to touch.
_GAP_SECONDS = 1e-3

_log = logging.getLogger(__name__)


class Retriever:
    """Turns a user's files into features, and puts their queries to a `Predictor`. Threads can share it."""

    def __init__(
        self, trained: SavedModel | None, encoder: str | None, rate: float | None, exact: bool = False
    ) -> None:
        self._saved = trained
        self._run = run = trained.run if trained else None
        self._origin = run.origin if run else None
        own_rate = self._origin.rate if self._origin else DataSettings.frames_per_second
        self._rate = own_rate if rate is None else rate
        self._is_rate_given = rate is not None
        self._is_exact = exact
        self._encoders = Encoders(run.settings.data.encoder if run else DataSettings.encoder, encoder)
        self._watches = build_model(run.settings).uses_video if run else True
        self._predictor = _predictor_of(trained, self._encoders)

    @functools.cached_property
    def module(self) -> "Model":
        """The Flax module, as `models.create` gives it. A step is as long as a row of the run's features."""
        return self._network_model.clone(seconds_per_step=self._seconds_per_row)

    @property
    def variables(self) -> "dict[str, Params]":
        """The trained weights, for `module.apply`."""
        return {"params": self._network.params}

    def encode_words(self, sentences: str | Sequence[str]) -> tuple[Tokens, Bool[np.ndarray, "sentences words"]]:
        """Returns `words` and `word_mask` for `module.apply`, as the run reads these sentences."""
        if not (sentences := [sentences] if isinstance(sentences, str) else list(sentences)):
            raise UserError("There is no sentence to encode.")
        for sentence in sentences:
            _check_sentence(sentence)
        vocabulary = self._network.vocabulary_for(sentences)
        longest = max(len(vocabulary.split(sentence)) for sentence in sentences)
        words = vocabulary.encode(sentences, longest, LONGEST_WORD)
        return words, words.ids != PADDING

    def score_map(
        self, video: Footage, sentence: str, *, seconds_per_row: float | None = None, duration: float | None = None
    ) -> ScoreMap:
        """Returns the network's score of each proposal in the whole video, by first and last clip. The rest is NaN."""
        _check_sentence(sentence)
        network, encoded = self._network, self.encode_video(video, seconds_per_row=seconds_per_row, duration=duration)
        self._check(encoded.name, encoded.features.shape[1], encoded.origin, warns=False)
        if (scores := network.score_map(Example(encoded.as_video(), sentence, ()))) is None:
            raise UserError("This model scores no map of proposals. Its `module` gives the logits that it has.")
        return scores

    def encode_video(
        self, path: Footage, *, seconds_per_row: float | None = None, duration: float | None = None
    ) -> EncodedVideo:
        """Encodes a video file, whose features are then cached, or takes features from a file or an array.

        Features that record no times last `duration` seconds, or each row `seconds_per_row`, or as long as the run's.
        """
        if isinstance(path, EncodedVideo):
            return path
        if not isinstance(path, str | os.PathLike):
            return self._of_array(path, seconds_per_row, duration)
        path = Path(path).expanduser()
        if path.suffix.lower() in FOR_ONE_VIDEO:
            video = self._read_features(path, seconds_per_row, duration)
            self._check(path, video.features.shape[1], video.origin)
            return video
        # A bad file, or a model that could not use the result, is refused before anything is downloaded.
        with video_extra().open_video(path):
            known = short_name(self._encoders.name_for(self._origin))
        if known and not self._origin:
            self._check(path, ENCODERS[known].width, None, warns=False)
        encoder = self._encoders.of(self._origin, may_download=True)
        is_exact = self._is_exact or (self._origin.is_exact if self._origin else self._run is not None)
        extractor = video_extra().Extractor(encoder, self._rate, is_exact)
        self._check(path, encoder.width, extractor.origin)
        return EncodedVideo.of(*extractor.one(path))

    def encode_picture(
        self, path: Place | UInt8[np.ndarray, "height width 3"], where: Library | EncodedVideo
    ) -> Float[np.ndarray, " width"]:
        """Returns a picture's vector, which can take a sentence's place in a search of those videos."""
        picture = path if isinstance(path, np.ndarray) else video_extra().read_picture(Path(path).expanduser())
        encoder = self._encoders.of_features((where.videos[0] if isinstance(where, Library) else where).origin)
        return unit_rows(encoder.encode_pictures([encoder.resized(picture)]))[0]

    def open_library(self, folder: Place, *, videos: Place | None = None) -> Library:
        """Opens a folder that `extract` wrote. `videos` is the folder where its videos are now, if they have moved."""
        moved_to = Path(videos).expanduser() if videos else None
        library: Library = video_extra().read_library(Path(folder).expanduser(), moved_to, self._is_exact)
        if self._run:
            self._check(folder, (library.in_memory or library.videos)[0].features.shape[1], library.videos[0].origin)
        for video in library.in_memory:
            video.directions  # noqa: B018  (made now, so that the first query is as quick as the next)
        return library

    @overload
    def search(self, video: Footage, query: list[str], top_k: int = 5, **times: Any) -> list[Found[Moment]]: ...

    @overload
    def search(self, video: Footage, query: Query, top_k: int = 5, **times: Any) -> Found[Moment]: ...

    def search(
        self, video: Footage, query: Query | list[str], top_k: int = 5, **times: Any
    ) -> Found[Moment] | list[Found[Moment]]:
        """Returns the best moments of one video, best first, in seconds. For a list of sentences, it does so for each.

        `times` is `seconds_per_row` or `duration`, as for `encode_video`.
        """
        if isinstance(video, Library):
            raise UserError("search takes one video. Give a library to search_library.")
        is_list = isinstance(query, list | tuple)
        queries: Sequence[Any] = query if is_list else [query]  # type: ignore[assignment]
        for one in queries:
            check_query(one, top_k)
        library = Library((self.encode_video(video, **times),))
        answers = (self._search(library, one, top_k) for one in queries)
        found = [Found((Moment(*match[1:]) for match in matches), matches.presence) for matches in answers]
        return found if is_list else found[0]

    def search_library(self, library: Library, query: Query, top_k: int = 5) -> Found[Match]:
        """Returns the best moments among all of a library's videos, best first."""
        check_query(query, top_k)
        return self._search(library, query, top_k)

    def find_all(self, where: Library | Footage, query: str, threshold: float = 0.5) -> Found[Match]:
        """Returns every occurrence whose own presence reaches the threshold, best first. There may be none.

        Occurrences do not overlap, and those that touch are joined.
        """
        check_query(query, 1)
        check_threshold(threshold)
        if not isinstance(query, str):
            raise UserError("A picture gives no presence, so no threshold applies. Ask for --top_k moments.")
        library = where if isinstance(where, Library) else Library((self.encode_video(where),))
        count = _FIRST_OCCURRENCES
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

    @property
    def _seconds_per_row(self) -> float:
        return (self._run and self._run.seconds_per_row) or 1 / self._rate

    @functools.cached_property
    def _network_model(self) -> "Model":
        from vmrjax.models.base.model import Model

        saved = self._saved
        model = saved and build_model(for_search(saved.run.settings), saved.vocabulary)
        if not isinstance(model, Model):
            name = saved.run.settings.model.name if saved else "Zero-shot search"
            raise UserError(f"{name} has no network, and so no module, variables or score map. Use `search`.")
        return model

    @functools.cached_property
    def _network(self) -> "Network":
        from vmrjax.inference.assembly import network_for_search

        model = self._network_model
        assert self._saved is not None
        return network_for_search(model, self._saved, self._encoders)

    def _asking(self, query: Query) -> tuple[Predictor, str]:
        """Returns who answers the query, and its sentence. No model has learned to read a picture."""
        return (self._predictor, query) if isinstance(query, str) else (Similarity(lambda *_: query), "")

    def _search(self, library: Library, query: Query, top_k: int) -> Found[Match]:
        def vector() -> Float[np.ndarray, " width"]:
            return self._encoders.sentence_vector(query, library.videos[0].origin) if isinstance(query, str) else query

        # A model may have the rule `thresholds`, which looks at more videos.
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

    def _of_array(self, array: Any, seconds_per_row: float | None, duration: float | None) -> EncodedVideo:
        place = "The array of features"
        try:
            features = as_features(np.asarray(array), place)
        except ValueError:
            raise UserError(f"{place}: its rows differ in width.") from None
        self._check(place, features.shape[1], None, warns=not self._run)
        if self._run:
            check_joined(self._run.streams, self._run.settings.data.unit_streams, features, place)
        is_doubtful = not (self._run and self._run.seconds_per_row)
        return EncodedVideo(place, self._duration(place, features, seconds_per_row, duration, is_doubtful), features)

    def _read_features(self, path: Path, seconds_per_row: float | None, duration: float | None) -> EncodedVideo:
        streams, are_scaled = (self._run.streams, self._run.settings.data.unit_streams) if self._run else ((), True)
        features = read_streams(streams, are_scaled, str(path))
        if record := read_record(path):
            check_belongs(record, features, str(path))
            return EncodedVideo.of(features, record)
        return EncodedVideo(path.name, self._duration(path, features, seconds_per_row, duration, True), features)

    def _duration(
        self, place: object, features: Features, seconds_per_row: float | None, duration: float | None, warns: bool
    ) -> float:
        flag = "--seconds_per_row" if isinstance(place, Path) else "seconds_per_row"
        if duration is not None and seconds_per_row is not None:
            raise UserError("Give `duration` or `seconds_per_row`, not both.")
        if duration is not None:
            return _above_zero("duration", duration)
        if seconds_per_row is not None:
            return len(features) * _above_zero(flag, seconds_per_row)
        if not self._run and not self._is_rate_given:
            raise UserError(f"{place}: it does not say how long a row is. Pass {flag}.")
        if self._run and warns:
            _log.warning("%s: a row is taken to cover %.3g s. If not, pass %s", place, self._seconds_per_row, flag)
        return len(features) * self._seconds_per_row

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
    if not is_vector:
        _check_sentence(query)
    if top_k < 1:
        raise UserError(f"--top_k={top_k}: expected 1 or more.")


def _check_sentence(sentence: object) -> None:
    if not isinstance(sentence, str):
        raise UserError(f"The query is {sentence!r:.40}, and not a sentence.")
    if not any(map(str.isalnum, sentence)):
        raise UserError("The query is empty: it has no letter or digit. Describe what can be seen, in a sentence.")


def _above_zero(name: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise UserError(f"{name}={seconds}: expected a number above 0.")
    return float(seconds)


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
                joined[-1] = dataclasses.replace(joined[-1], end=match.end, score=max(joined[-1].score, match.score))
            else:
                joined.append(match)
    return sorted(joined, key=lambda match: -match.score)


def _predictor_of(saved: SavedModel | None, encoders: Encoders) -> Predictor:
    if saved is None:
        return Similarity(encoders.sentence_vector, encoders=encoders)
    from vmrjax.inference.assembly import for_any_video

    return for_any_video(saved, encoders)
