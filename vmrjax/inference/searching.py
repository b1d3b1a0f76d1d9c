"""Puts a query to each stream of a video or a library, and gives one list of answers."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from jaxtyping import Float

from vmrjax._support.errors import UnreadableQueryError, UserError
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo
from vmrjax.data.library import Day, Folder, Library
from vmrjax.data.video_extra import video_extra
from vmrjax.inference.answers import Found, Match
from vmrjax.inference.footage import Footage, Opener
from vmrjax.inference.merging import merge, unsaid
from vmrjax.inference.predictor import Predictor, Timeline, Wanted
from vmrjax.inference.queries import Query, Streams, check_query, check_threshold, read_per_video, read_stream_names
from vmrjax.inference.record import SavedModel
from vmrjax.inference.similarity import Similarity
from vmrjax.inference.windowed import SHORTLISTED
from vmrjax.ops.spans import Moment

_FIRST_OCCURRENCES = 16
# Without a threshold, an occurrence needs this share of the best one's strength.
_SHARE_OF_THE_BEST = 1 / 3
# A neighbour with less than this share of an occurrence's strength is other footage, and does not lengthen it.
_SHARE_TO_JOIN = 1 / 2
# Moments this close are taken to touch.
_GAP_SECONDS = 1e-3
_NONE_LEFT = "No video is left to search."
_LACKING = {
    PICTURES: "There is only sound here. Search the speech, with a sentence.",
    SPEECH: "There are no words here to search. Put subtitles beside the videos or use --transcribe, and for a library "
    "repeat `vmrjax extract`.",
}

_log = logging.getLogger(__name__)


class _Replies(NamedTuple):
    """What each stream answered, best first."""

    seen: list[Match]
    heard: list[Match]
    presence: float | None
    notes: list[str]

    @property
    def are_faint(self) -> bool:
        return all(one.is_faint for one in (*self.seen, *self.heard)) and _NONE_LEFT not in self.notes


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
        encoded = self.encode_video(video, streams=streams, **more)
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
        wanted, whole = Wanted(top_k, read_per_video(per_video)), self._as_library(library, streams)
        narrowed = whole.narrowed(folder, after, before)
        return _outcome(narrowed, self._ask(narrowed, query, _streams(whole, query, streams), wanted), wanted)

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
        """Returns every occurrence whose strength reaches the threshold, best first. Like ones that touch are joined.

        Without a threshold, that is a third of the best one's strength, and there are none only if nothing matches.
        """
        check_query(query, 1)
        check_threshold(threshold)
        if not isinstance(query, str):
            raise UserError("A picture's answers have no strength, so no threshold applies. Ask for --top_k moments.")
        most, whole = read_per_video(per_video), self._as_library(where, streams)
        library, searched = whole.narrowed(folder, after, before), _streams(whole, query, streams)
        count = _FIRST_OCCURRENCES
        while True:
            replies = self._ask(library, query, searched, Wanted(count, in_pieces=True))
            if any(match.strength is None for match in replies.seen):
                raise UserError(
                    "This model's answers have no strength, so no threshold applies. Ask for --top_k moments, or train "
                    "it with --config.train.calibrate=true."
                )
            best = max((match.strength or 0 for match in (*replies.seen, *replies.heard)), default=0)
            least = threshold or (np.inf if replies.are_faint else _SHARE_OF_THE_BEST * best)
            seen, heard = ([one for one in own if (one.strength or 0) >= least] for own in replies[:2])
            # In one video, a strong answer may still follow a weak one.
            if max(len(seen), len(heard)) <= count // 2:
                occurrences = replies._replace(seen=_occurrences(seen), heard=_occurrences(heard))
                found = _outcome(library, occurrences, Wanted(2 * count, most))
                found.nothing_matches = replies.are_faint
                return found
            count *= 4

    def timeline(self, video: EncodedVideo, query: Query, stream: str = PICTURES) -> Timeline:
        """Returns scores at even steps through the video: the similarity, or the best of the model's answers there."""
        if isinstance(query, str) and SPEECH in video.streams and (stream == SPEECH or PICTURES not in video.streams):
            return video_extra().speech_timeline(video, query)
        if PICTURES not in video.streams:
            return np.zeros(0)
        predictor, sentence = self._asking(query)
        return predictor.timeline(video, sentence)

    def _as_library(self, where: Library | Footage, streams: Streams) -> Library:
        return where if isinstance(where, Library) else Library((self.encode_video(where, streams=streams),))

    def _asking(self, query: Query) -> tuple[Predictor, str]:
        """Returns who answers the query, and its sentence. No model has learned to read a picture."""
        if isinstance(query, str):
            return self._predictor, query
        return Similarity(lambda *_: query, model=self._zero_shot), ""

    def _ask(self, library: Library, query: Query, streams: Sequence[str], wanted: Wanted) -> _Replies:
        showing, speaking = (library.having(stream) if stream in streams else [] for stream in (PICTURES, SPEECH))
        replies = _Replies([], [], None, [] if showing or speaking else [_NONE_LEFT])
        try:
            if showing:
                replies = self._in_pictures(library, query, wanted)
        except UnreadableQueryError as error:
            if not speaking:
                raise
            replies.notes.append(f"Only speech was searched. {error}")
        if speaking and isinstance(query, str):
            replies.heard.extend(video_extra().search_speech(speaking, query, wanted.count, wanted.per_video))
            replies.notes.extend(filter(None, [unsaid(query, replies.heard)]))
        return replies

    def _in_pictures(self, library: Library, query: Query, wanted: Wanted) -> _Replies:
        seen, (predictor, sentence) = library.having(PICTURES), self._asking(query)

        def vector() -> Float[np.ndarray, " width"]:
            return self._encoders.sentence_vector(query, seen[0].origin) if isinstance(query, str) else query

        # With a second video, the moments are found as in any library.
        needed = self._zero_shot.videos_needed(max(wanted.count, SHORTLISTED if self._run else 2))
        videos = library.candidates(vector, needed, by_bank=bool(sentence) and self._zero_shot.is_by_peaks)
        self._check(videos[0].name, videos[0].features.shape[1], videos[0].origin, warns=False)
        matches = predictor.find(videos, sentence, wanted)
        presence = predictor.presence_in(seen, sentence, matches[:1])
        return _Replies(matches, [], None if presence is None else float(presence[0]), [])


def _streams(library: Library, query: Query, asked: Streams) -> list[str]:
    """Returns the streams to search. It raises if the library has none of them."""
    names = read_stream_names(asked) or [PICTURES, SPEECH]
    if not isinstance(query, str):
        if PICTURES not in names:
            raise UserError("A picture can be looked for only among pictures, so include that stream.")
        names = [PICTURES]
    if library.videos and not any(name in video.streams for video in library.videos for name in names):
        raise UserError(_LACKING[names[0]])
    return names


def _outcome(library: Library, replies: _Replies, wanted: Wanted) -> Found[Match]:
    matches = merge(replies.seen, replies.heard, wanted.count, wanted.per_video)
    for video in dict.fromkeys(match.video for match in matches):
        if video.was_replaced():
            _log.warning(
                "%s is no longer the video that was encoded, so these times are not its own. Repeat `vmrjax extract`",
                video.path,
            )
    unsearched = map(str, library.damaged.copy())
    return Found(matches, replies.presence, unsearched, replies.are_faint, library.undated, replies.notes)


def _occurrences(matches: Sequence[Match]) -> list[Match]:
    """Drops each match that overlaps a better one, and joins like ones that touch. `matches` come best first."""
    by_video: dict[EncodedVideo, list[Match]] = collections.defaultdict(list)
    for match in matches:
        kept = by_video[match.video]
        if all(min(match.end, one.end) - max(match.start, one.start) < _GAP_SECONDS for one in kept):
            kept.append(match)
    joined: list[Match] = []
    for kept in by_video.values():
        for match in sorted(kept, key=lambda match: match.start):
            if joined and _goes_on(last := joined[-1], match):
                words = f"{last.words} {match.words}".strip()
                joined[-1] = dataclasses.replace(
                    max(last, match, key=_merit), start=last.start, end=match.end, words=words
                )
            else:
                joined.append(match)
    return sorted(joined, key=_merit, reverse=True)


def _goes_on(last: Match, match: Match) -> bool:
    weaker, stronger = sorted(one.strength or 0 for one in (last, match))
    return last.video is match.video and match.start - last.end < _GAP_SECONDS and weaker >= _SHARE_TO_JOIN * stronger


def _merit(match: Match) -> tuple[float, float]:
    return match.strength or 0, match.score
