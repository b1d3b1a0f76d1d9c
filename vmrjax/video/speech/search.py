"""Finds the moments at which something is said: a quotation exactly, and anything else by its words and meaning."""

import collections
import heapq
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from vmrjax.data.encoded import SPEECH, EncodedVideo
from vmrjax.data.transcripts import Cue, Speech
from vmrjax.inference.answers import Match
from vmrjax.inference.merging import quoted_phrases
from vmrjax.inference.predictor import Timeline, timeline_of
from vmrjax.ops.spans import Moment
from vmrjax.video.speech import sentences
from vmrjax.video.speech.index import Passages, read_index
from vmrjax.video.speech.sentences import text_of
from vmrjax.video.speech.spans import SHORTEST_SECONDS, Answer, Asked, answers_in
from vmrjax.video.speech.terms import is_mostly_latin, length_in_words, terms_of, tokens_of

# Spans are scored around so many passages for each answer that is wanted, and around the second number at least.
_SPARE, _FEWEST_PASSAGES = 4, 32
# So many passages before and after each are read with it.
_REACH = 3
# In choosing those passages, having all the terms counts as much as this cosine.
_TERMS_AS_COSINE = 0.5
# A term's frequency is smoothed, so that its weight is of one size in two minutes and in a thousand hours.
_UNSEEN_PASSAGES, _RAREST = 10, 0.001
# Without quotation marks, a query is a quotation if it is said and has so many words, or if it is a whole cue.
_QUOTATION_WORDS, _WHOLE_CUE_WORDS = 4, 2
_FEWEST_TOKENS_IN_A_PASSAGE = 10
# A phrase goes on in the next cue only if that begins within so many seconds.
_LONGEST_PAUSE = 15
# Under one in a hundred of the tutorials' questions get no stronger answer. They mostly use the speaker's words, and a
# right answer in other words is often not far above this.
_FAINT = 0.003
_TIMELINE_ANSWERS = 100

# An answer, after the hash of its transcript.
Placed = tuple[str, Answer]
# Passages, from the likeliest to the least likely.
Order = Int[np.ndarray, " passages"]


def search_speech(videos: Sequence[EncodedVideo], query: str, count: int, per_video: int | None = None) -> list[Match]:
    """Returns the best moments, best first. A quotation gives the cues that say it, with a strength of 1."""
    speakers: dict[str, list[EncodedVideo]] = collections.defaultdict(list)
    streams = []
    for video in videos:
        if isinstance(speech := video.streams.get(SPEECH), Speech):
            speakers[speech.digest].append(video)
            streams.append(speech)

    def best(passages: Passages) -> list[Match]:
        found: list[Match] = []
        kept: dict[EncodedVideo, list[Match]] = collections.defaultdict(list)
        most = per_video or count
        for digest, (start, end, words, strength) in _answers(passages, query, count, most):
            for video in speakers[digest]:
                own, last = kept[video], min(max(end, start + SHORTEST_SECONDS), video.duration)
                is_new = not any(_overlap_much(start, last, one) for one in own)
                if start < video.duration and len(own) < most and is_new:
                    own.append(Match(video, start, last, strength, SPEECH, words, strength, strength < _FAINT))
                    found.append(own[-1])
            if len(found) >= count:
                break
        return found[:count]

    return read_index(streams, best) if streams else []


def speech_timeline(video: EncodedVideo, query: str) -> Timeline:
    """Returns the strength of the answer at even steps through the video."""
    matches = search_speech([video], query, _TIMELINE_ANSWERS)
    return timeline_of((Moment(*match[1:]) for match in matches), video.duration)


def ask(passages: Passages, query: str) -> tuple[Asked, Order]:
    """Returns the query as spans are scored against it, and the passages in order."""
    terms = terms_of(query)
    having = [passages.with_term(term) for term in terms.single]
    rarities = -np.log(np.maximum([(len(own) + 0.5) / (len(passages) + _UNSEEN_PASSAGES) for own in having], _RAREST))
    shares, covered = rarities / rarities.sum(), np.zeros(len(passages))
    for own, share in zip(having, shares, strict=True):
        covered[own] += share
    # To the encoder, any two texts in another script look alike.
    encode = sentences.sentence_encoder() if passages.have_vectors and is_mostly_latin(tokens_of(query)) else None
    vector = encode(query) if encode else None
    cosines = np.zeros(len(passages)) if vector is None else passages.cosines(vector)
    by_both, by_terms = np.argsort(-cosines - _TERMS_AS_COSINE * covered), np.lexsort((-cosines, -covered))
    # The two orders take turns, or a name that is said once would be lost among passages that mean something like it.
    turns = np.stack([by_both, by_terms], axis=1).ravel()
    return Asked(terms, shares, vector), turns[np.sort(np.unique(turns, return_index=True)[1])]


def _answers(passages: Passages, query: str, count: int, per_video: int) -> Iterator[Placed]:
    """Yields the best first, and scores no more than is taken."""
    if not len(passages) or not (tokens := tokens_of(query)):
        return
    asked, order = ask(passages, query)
    quoted: dict[str, list[Answer]] = collections.defaultdict(list)
    if (words := length_in_words(tokens)) >= _WHOLE_CUE_WORDS:
        for digest, answer in _quotations(passages, order, [tokens], per_video, words < _QUOTATION_WORDS):
            quoted[digest].append(answer)
            yield digest, answer
    if phrases := list(filter(None, map(tokens_of, quoted_phrases(query)))):
        yield from _quotations(passages, order, phrases, per_video)
        return

    def answers(first: int, last: int) -> Iterator[Placed]:
        digest = passages.digest_at(first)
        return ((digest, answer) for answer in answers_in(passages.stretch(first, last), asked, quoted[digest]))

    stretches = _likely_stretches(passages, order, count, per_video)
    yield from heapq.merge(*itertools.starmap(answers, stretches), key=lambda placed: -placed[1].strength)


def _likely_stretches(passages: Passages, order: Order, count: int, per_video: int) -> list[tuple[int, int]]:
    """Returns the first and last passage of each stretch around the likeliest passages."""
    if per_video < count:
        by_transcript = np.argsort(passages.transcripts[order], kind="stable")
        ranks = np.arange(len(order)) - passages.edges[passages.transcripts]
        order = order[np.sort(by_transcript[ranks < _SPARE * per_video])]
    stretches: list[tuple[int, int]] = []
    for passage in sorted(order[: max(_SPARE * count, _FEWEST_PASSAGES)].tolist()):
        first, last = passages.around(passage, _REACH, _REACH)
        if (
            stretches
            and first <= stretches[-1][1] + 1
            and passages.digest_at(stretches[-1][1]) == passages.digest_at(first)
        ):
            first = stretches.pop()[0]
        stretches.append((first, last))
    return stretches


def _quotations(
    passages: Passages, order: Order, phrases: list[list[str]], per_video: int, as_whole_cues: bool = False
) -> Iterator[Placed]:
    """Yields the cues that say the first phrase, if the others are said in that passage or a neighbouring one."""
    phrase, *others = phrases
    candidates = order[np.isin(order, passages.with_start_of(phrase))]
    for other in others:
        candidates = candidates[np.isin(candidates, passages.with_start_of(other)[:, None] + (-1, 0, 1))]
    given: dict[str, set[Answer]] = collections.defaultdict(set)
    for passage in candidates[: _FEWEST_PASSAGES if as_whole_cues else None].tolist():
        if len(own := given[digest := passages.digest_at(passage)]) >= per_video:
            continue
        stretch = passages.stretch(*passages.around(passage, 1, 1 + len(phrase) // _FEWEST_TOKENS_IN_A_PASSAGE))
        cues = list(itertools.chain(*stretch.sentences))
        if all(any(_saying(cues, other)) for other in others):
            for said in _saying(cues, phrase):
                answer = Answer(said[0].start, max(cue.end for cue in said), text_of(said), 1.0)
                if answer not in own and (not as_whole_cues or tokens_of(answer.words) == phrase):
                    own.add(answer)
                    yield digest, answer


def _saying(cues: Sequence[Cue], phrase: list[str]) -> Iterator[Sequence[Cue]]:
    tokens = [tokens_of(cue.text) for cue in cues]
    every, homes = list(itertools.chain(*tokens)), [at for at, own in enumerate(tokens) for _ in own]
    for at, token in enumerate(every):
        if token == phrase[0] and every[at : at + len(phrase)] == phrase:
            said = cues[homes[at] : homes[at + len(phrase) - 1] + 1]
            if all(after.start - before.end <= _LONGEST_PAUSE for before, after in itertools.pairwise(said)):
                yield said


def _overlap_much(start: float, end: float, other: Match) -> bool:
    return 2 * (min(end, other.end) - max(start, other.start)) > min(end - start, other.end - other.start)
