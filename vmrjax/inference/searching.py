"""Puts a query to each stream of a video or a library, and gives one list of answers."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UnreadableQueryError, UserError
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo
from vmrjax.data.library import Day, Folder, Library
from vmrjax.data.video_extra import video_extra
from vmrjax.inference.answers import LEAST_STRENGTH, Found, Match
from vmrjax.inference.footage import Footage, Opener
from vmrjax.inference.predictor import Predictor, Timeline
from vmrjax.inference.queries import Query, Streams, check_query, check_threshold, read_per_video, read_stream_names
from vmrjax.inference.record import SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.windowed import SHORTLISTED
from vmrjax.ops.spans import Moment

_FIRST_OCCURRENCES = 16
# Without a threshold, an occurrence needs this share of the best one's strength.
_SHARE_OF_THE_BEST = 0.5
# Moments this close are taken to touch.
_GAP_SECONDS = 1e-3
_LACKING = {
    PICTURES: "There is only sound here. Leave out --streams, and ask with a sentence.",
    SPEECH: "There are no words here to search. Put subtitles beside the videos or use --transcribe, and for a library "
    "repeat `vmrjax extract`.",
}

_log = logging.getLogger(__name__)


class Searcher(Opener):
    """The part of a `Retriever` that searches."""

    def __init__(
        self, trained: SavedModel | None, encoder: str | None, rate: float | None, exact: bool = False
    ) -> None:
        super().__init__(trained.run if trained else None, encoder, rate, exact)
        self._saved = trained
        self._predictor: Predictor
        if trained:
            from vmrjax.inference.assembly import for_any_video, zero_shot_of

            self._predictor, self._zero_shot = for_any_video(trained, self._encoders), zero_shot_of(trained.run)
        else:
            search = Similarity(self._encoders.sentence_vector, encoders=self._encoders, has_own_presence=True)
            self._predictor, self._zero_shot = search, search.model

    @overload
    def search(self, video: Footage, query: list[str], top_k: int = 5, **more: Any) -> list[Found[Moment]]: ...

    @overload
    def search(self, video: Footage, query: Query, top_k: int = 5, **more: Any) -> Found[Moment]: ...

    def search(
        self, video: Footage, query: Query | list[str], top_k: int = 5, streams: Streams = None, **more: Any
    ) -> Found[Moment] | list[Found[Moment]]:
        """Returns the best moments of one video, best first, in seconds. For a list of sentences, it does so for each.

        `more` is for `encode_video`. `search_library` takes one video too, and gives each moment's strength.
        """
        if isinstance(video, Library):
            raise UserError("search takes one video. Give a library to search_library.")
        is_list = isinstance(query, list | tuple)
        queries: Sequence[Any] = query if is_list else [query]  # type: ignore[assignment]
        for one in queries:
            check_query(one, top_k)
        encoded = self.encode_video(video, **more)
        answers = (self.search_library(encoded, one, top_k, streams=streams) for one in queries)
        found = [matches.holding(Moment(*match[1:]) for match in matches) for matches in answers]
        return found if is_list else found[0]

    def search_library(
        self,
        library: Library | Footage,
        query: Query,
        top_k: int = 5,
        *,
        per_video: int | str | None = None,
        folder: Folder = None,
        after: Day = None,
        before: Day = None,
        streams: Streams = None,
    ) -> Found[Match]:
        """Returns the best moments among a library's videos, best first, and of each video at most `per_video`.

        `folder`, `after` and `before` are as for `Library.narrowed`. By default, all the streams are searched.
        """
        check_query(query, top_k)
        most, whole = read_per_video(per_video), self._as_library(library)
        return self._search(whole.narrowed(folder, after, before), query, _streams(whole, query, streams), top_k, most)

    def find_all(
        self,
        where: Library | Footage,
        query: str,
        threshold: float | None = None,
        *,
        per_video: int | str | None = None,
        folder: Folder = None,
        after: Day = None,
        before: Day = None,
        streams: Streams = None,
    ) -> Found[Match]:
        """Returns every occurrence whose strength reaches the threshold, best first. Those that touch are joined.

        Without a threshold, that is half of the best one's strength, and there are none only if nothing matches.
        """
        check_query(query, 1)
        check_threshold(threshold)
        if not isinstance(query, str):
            raise UserError("A picture's answers have no strength, so no threshold applies. Ask for --top_k moments.")
        most, whole = read_per_video(per_video), self._as_library(where)
        library, searched = whole.narrowed(folder, after, before), _streams(whole, query, streams)
        count = _FIRST_OCCURRENCES
        while True:
            found = self._search(library, query, searched, count, in_pieces=True)
            strengths = [match.strength for match in found if match.strength is not None]
            if len(strengths) < len(found):
                raise UserError(
                    "This model's answers have no strength, so no threshold applies. Ask for --top_k moments, or train "
                    "it with --config.train.calibrate=true."
                )
            least = threshold or max(_SHARE_OF_THE_BEST * max(strengths, default=0), LEAST_STRENGTH)
            passing = [match for match, strength in zip(found, strengths, strict=True) if strength >= least]
            if len(passing) < count:
                return found.holding(_at_most(_occurrences(passing), most))
            count *= 4

    def timeline(self, video: EncodedVideo, query: Query, stream: str = PICTURES) -> Timeline:
        """Returns scores at even steps through the video: the similarity, or the best of the model's answers there."""
        if isinstance(query, str) and SPEECH in video.streams and (stream == SPEECH or PICTURES not in video.streams):
            return video_extra().speech_timeline(video, query)
        if PICTURES not in video.streams:
            return np.zeros(0)
        predictor, sentence = self._asking(query)
        return predictor.timeline(video, sentence)

    def _as_library(self, where: Library | Footage) -> Library:
        return where if isinstance(where, Library) else Library((self.encode_video(where),))

    def _asking(self, query: Query) -> tuple[Predictor, str]:
        """Returns who answers the query, and its sentence. No model has learned to read a picture."""
        return (
            (self._predictor, query)
            if isinstance(query, str)
            else (Similarity(lambda *_: query, model=self._zero_shot), "")
        )

    def _search(
        self,
        library: Library,
        query: Query,
        streams: Sequence[str],
        count: int,
        per_video: int | None = None,
        in_pieces: bool = False,
    ) -> Found[Match]:
        seen, heard = (library.having(stream) if stream in streams else [] for stream in (PICTURES, SPEECH))
        matches, presence, notes = [], None, []
        try:
            if seen:
                matches, presence = self._in_pictures(library, query, count, per_video, in_pieces)
        except UnreadableQueryError as error:
            if not heard:
                raise
            notes.append(f"Only speech was searched. {error}")
        if heard:
            from vmrjax.inference.merging import merge, unsaid

            assert isinstance(query, str)
            spoken = video_extra().search_speech(heard, query, count, per_video)
            matches = merge(matches, spoken, count, per_video)
            notes += filter(None, [unsaid(query, spoken)])
        for video in dict.fromkeys(match.video for match in matches):
            if video.was_replaced():
                _log.warning(
                    "%s is no longer the video that was encoded, so these times are not its own. "
                    "Repeat `vmrjax extract`",
                    video.path,
                )
        if not seen and not heard:
            notes.append("No video is left to search.")
        are_faint = (match.strength is not None and match.strength < LEAST_STRENGTH for match in matches)
        nothing_matches = bool(matches) and all(are_faint)
        return Found(matches, presence, map(str, library.damaged.copy()), nothing_matches, library.undated, notes)

    def _in_pictures(
        self, library: Library, query: Query, count: int, per_video: int | None, in_pieces: bool
    ) -> tuple[list[Match], float | None]:
        """Returns the matches, and the presence."""
        seen, (predictor, sentence) = library.having(PICTURES), self._asking(query)

        def vector() -> Float[np.ndarray, " width"]:
            return self._encoders.sentence_vector(query, seen[0].origin) if isinstance(query, str) else query

        # With a second video, the moments are found as in any library.
        wanted = self._zero_shot.videos_needed(max(count, SHORTLISTED if self._run else 2))
        videos = library.candidates(vector, wanted, by_bank=bool(sentence) and self._zero_shot.is_by_peaks)
        self._check(videos[0].name, videos[0].features.shape[1], videos[0].origin, warns=False)
        matches = predictor.search(videos, sentence, count, per_video, in_pieces)
        presence = predictor.presence_in(seen, sentence, matches[:1])
        return matches, None if presence is None else float(presence[0])


def _streams(library: Library, query: Query, asked: Streams) -> list[str]:
    """Returns the streams to search. It raises if the library has none of them."""
    names = read_stream_names(asked) or [PICTURES, SPEECH]
    if not isinstance(query, str):
        if PICTURES not in names:
            raise UserError("A picture can be looked for only among pictures. Leave out --streams.")
        names = [PICTURES]
    if library.videos and not any(name in video.streams for video in library.videos for name in names):
        raise UserError(_LACKING[names[0]])
    return names


def _at_most(matches: Iterable[Match], per_video: int | None) -> list[Match]:
    kept, counts = [], collections.Counter[EncodedVideo]()
    for match in matches:
        counts[match.video] += 1
        if per_video is None or counts[match.video] <= per_video:
            kept.append(match)
    return kept


def _occurrences(matches: Sequence[Match]) -> list[Match]:
    """Drops each match that overlaps a better one of its stream, and joins those that touch. The best come first."""
    by_stream: dict[tuple[EncodedVideo, str], list[int]] = collections.defaultdict(list)
    for rank, match in enumerate(matches):
        ranks = by_stream[match.video, match.stream]
        if all(min(match.end, matches[at].end) - max(match.start, matches[at].start) < _GAP_SECONDS for at in ranks):
            ranks.append(rank)
    runs: list[list[int]] = []
    for ranks in by_stream.values():
        end = -np.inf
        for rank in sorted(ranks, key=lambda at: matches[at].start):
            if matches[rank].start - end >= _GAP_SECONDS:
                runs.append([])
            runs[-1].append(rank)
            end = matches[rank].end
    return [
        dataclasses.replace(
            matches[min(run)],
            start=matches[run[0]].start,
            end=matches[run[-1]].end,
            words=" ".join(matches[rank].words for rank in run).strip(),
        )
        for run in sorted(runs, key=min)
    ]
