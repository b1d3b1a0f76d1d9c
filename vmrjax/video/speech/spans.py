"""Scores every span of sentences in a stretch of speech, and decodes the answers by expected IoU.

A span's logit is a weighted sum of its `SIGNS`. An answer's evidence is another, of the signs that speak of the query,
and its strength is the share of right answers that have less. `benchmarks/speech.py --fit` gives all the weights.
"""

import contextlib
import re
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr

from vmrjax.ops.expected_iou import VOTERS, best_by_expected_iou
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.spans import iou
from vmrjax.video.speech.index import STEMMED, Stretch
from vmrjax.video.speech.sentences import is_finished, text_of
from vmrjax.video.speech.terms import Terms, length_in_words, tokens_of

SIGNS = (
    # Of the query: its cosine with the span and with the span's nearest sentence; BM25 as a share of its upper bound;
    # the share of its pairs of terms that are said; and that of its terms in the span's first sentence.
    *("cosine", "nearest", "bm25", "pairs", "opening"),
    # Of the span: the logarithm of its length over half a minute, and the square of that.
    *("length", "length_squared"),
    # Of its two ends: pauses, full stops, words such as "next", and how alike the speech before and after is.
    *("pause", "full_stop", "signpost", "same_topic"),
)
OF_THE_QUERY = 4
Signs = Float[np.ndarray, " signs"]


class Weights(NamedTuple):
    logit: tuple[float, ...]
    evidence: tuple[float, ...]
    # Of right answers' evidence.
    mean: float
    deviation: float


WITH_MEANING = Weights(
    (4.25, 4.03, 5.29, 0.88, 0.85, -0.86, -1.29, 0.31, 0.33, 0.48, -1.4), (5.49, 8.98, 6.74, 1.81), 12.18, 3.05
)
WORDS_ALONE = Weights((0, 0, 10.27, 1.21, 0.92, -0.66, -1.23, 0.31, 0.21, 0.51, 0), (0, 0, 14.45, 2.73), 7.15, 3.14)

_USUAL_SECONDS, _LONGEST_SECONDS, _MOST_SENTENCES = 30, 90, 40
# BM25's usual constants, and the words in half a minute.
_K1, _B, _USUAL_WORDS = 1.2, 0.75, 90
SHORTEST_SECONDS, _SHORT_PAUSE, _LONG_PAUSE = 0.1, 0.3, 3.0
_TOPIC_SENTENCES = 3
_SIGNPOST = re.compile(r"^(now|next|another|okay|finally|first)\b|\blet (s|me)\b")
# Where a query is one word, such as a name, the places that say it come before any that only mean the like.
_ONLY_TERM = 10
# Only a quotation is stronger.
_STRONGEST = 0.99


class Asked(NamedTuple):
    terms: Terms
    # Each single term's inverse document frequency, as a share of their sum.
    shares: Float[np.ndarray, " terms"]
    vector: Float[np.ndarray, " width"] | None


class Spans(NamedTuple):
    # The first sentence and the last.
    sentences: Int[np.ndarray, "spans 2"]
    seconds: Float[np.ndarray, "spans 2"]
    signs: Float[np.ndarray, "spans signs"]
    # Whether it has any of the query's terms, and whether it has all.
    has_any: Bool[np.ndarray, " spans"]
    has_all: Bool[np.ndarray, " spans"]
    has_meaning: bool


class Answer(NamedTuple):
    start: float
    end: float
    words: str
    strength: float


def answers_in(stretch: Stretch, asked: Asked, taken: Sequence[Answer] = ()) -> Iterator[Answer]:
    """Yields answers that share no sentence, and overlap none that is taken. None is stronger than the one before."""
    spans, strongest = spans_of(stretch, asked), 1.0
    is_free = ~np.any(iou(spans.seconds[:, None], np.reshape([one[:2] for one in taken], (-1, 2))), axis=1)
    spans = Spans._make([*(column[is_free] for column in spans[:-1]), spans.has_meaning])
    weights = WITH_MEANING if spans.has_meaning else WORDS_ALONE
    for span, signs in decoded(spans, weights, is_one_term=len(asked.shares) == 1):
        strength = _STRONGEST * float(ndtr((np.vecdot(signs, weights.evidence) - weights.mean) / weights.deviation))
        # The encoder makes little of a name or a number, but an answer that has all that was asked for is not weak.
        if spans.has_all[span]:
            strength = max(strength, 0.5 + strength / 4)
        strongest, (first, last) = min(strongest, strength), spans.sentences[span]
        words = " ".join(map(text_of, stretch.sentences[first : last + 1]))
        start, end = spans.seconds[span].tolist()
        yield Answer(start, end, words, strongest)


def decoded(spans: Spans, weights: Weights, is_one_term: bool = False) -> Iterator[tuple[int, Signs]]:
    """Yields each answer's span, and the signs of the query as the spans that voted for it have them on average."""
    logits = np.vecdot(spans.signs, weights.logit) + _ONLY_TERM * is_one_term * spans.has_all
    left = np.argsort(-logits, kind="stable")
    left = left if spans.has_meaning else left[spans.has_any[left]]
    while len(left):
        voters = left[:VOTERS]
        seconds = spans.seconds[voters]
        best = best_by_expected_iou(seconds[None], logits[None, voters])[0]
        span = voters[(seconds == best).all(axis=1).argmax()]
        votes = iou(seconds, best) * np.exp(logits[voters] - logits[voters[0]])
        yield span, np.average(spans.signs[voters, :OF_THE_QUERY], axis=0, weights=votes)
        first, last = spans.sentences[span]
        left = left[(spans.sentences[left, 1] < first) | (spans.sentences[left, 0] > last)]


def spans_of(stretch: Stretch, asked: Asked) -> Spans:
    said, count = stretch.sentences, len(stretch.sentences)
    tokens = [tokens_of(text_of(sentence)) for sentence in said]
    texts = list(map(" ".join, tokens))
    starts = np.array([sentence[0].start for sentence in said])
    ends = np.maximum([max(cue.end for cue in sentence) for sentence in said], starts + SHORTEST_SECONDS)
    following = np.arange(count)[:, None] + np.arange(_MOST_SENTENCES)
    reached = np.minimum(following, count - 1)
    finishes = np.maximum.accumulate(ends[reached], axis=1)
    is_span = (following < count) & (finishes - starts[:, None] <= _LONGEST_SECONDS)
    is_span[:, 0] = True
    first, last = is_span.nonzero()[0], following[is_span]
    seconds = np.stack([starts[first], finishes[is_span]], axis=1)

    def inside(values: np.ndarray) -> np.ndarray:
        sums = _running_sums(values)
        return sums[last + 1] - sums[first]

    def at_ends(values: np.ndarray) -> np.ndarray:
        """`values` has one for each place before a sentence, and one for the end."""
        return values[first] + values[last + 1]

    words = np.array(list(map(length_in_words, tokens)))
    has_term, has_pair = np.split(_occurrences(texts, asked.terms), [len(asked.shares)], axis=1)
    counts, pause = inside(has_term), np.clip(starts[1:] - ends[:-1], 0, _LONG_PAUSE)
    saturated = counts / (counts + _K1 * (1 - _B + _B * inside(words)[:, None] / _USUAL_WORDS))
    length = np.log((seconds[:, 1] - seconds[:, 0]) / _USUAL_SECONDS)
    signs = dict.fromkeys(SIGNS, np.zeros(len(first))) | {
        "bm25": np.vecdot(saturated, asked.shares),
        "pairs": (inside(has_pair) > 0).sum(axis=1) / max(has_pair.shape[1], 1),
        "opening": np.vecdot(has_term, asked.shares)[first],
        "length": length,
        "length_squared": length**2,
        "pause": at_ends(np.log(np.r_[1, pause, 1] + _SHORT_PAUSE)),
        "full_stop": at_ends(np.array([True, *map(is_finished, said)], float)),
        "signpost": at_ends(np.array([*(bool(_SIGNPOST.search(text)) for text in texts), False], float)),
    }
    has_meaning = False
    if stretch.vectors is not None and asked.vector is not None:
        has_meaning = True
        # A span's vector is the sum of its sentences', of which the long ones count for more.
        weighed = stretch.vectors * np.sqrt(np.maximum(words, 1, dtype=np.float32))[:, None]
        sums = _running_sums(weighed)
        # One length at a time, which keeps the memory small.
        wholes = (sums[reached[:, more] + 1] - sums[:-1] for more in range((last - first).max() + 1))
        cosines = np.stack([np.vecdot(unit_rows(whole), asked.vector) for whole in wholes], axis=1)
        signs["cosine"] = cosines[first, last - first]
        signs["nearest"] = np.maximum.accumulate(np.vecdot(stretch.vectors, asked.vector)[reached], axis=1)[is_span]
        signs["same_topic"] = at_ends(_likeness_across(weighed))
    table, terms_said = np.stack(list(signs.values()), axis=1), np.count_nonzero(counts, axis=1)
    has_any, has_all = terms_said > 0, terms_said == len(asked.shares)
    return Spans(np.stack([first, last], axis=1), seconds, table, has_any, has_all, has_meaning)


def _occurrences(texts: list[str], terms: Terms) -> Bool[np.ndarray, "sentences terms+pairs"]:
    """Asks SQLite, so that words are stemmed as they are in the index."""
    found = np.zeros((len(texts), len(terms.single) + len(terms.pairs)), bool)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE VIRTUAL TABLE said USING fts5(tokens, content='', {STEMMED})")
        database.executemany("INSERT INTO said(rowid, tokens) VALUES (?, ?)", enumerate(texts))
        for column, term in enumerate(terms.single + terms.pairs):
            found[[row for (row,) in database.execute("SELECT rowid FROM said(?)", (f'"{term}"',))], column] = True
    return found


def _likeness_across(vectors: Float[np.ndarray, "sentences width"]) -> Float[np.ndarray, " sentences+1"]:
    """Returns the cosine of the speech before and after each place, less its mean. The two ends get 0."""
    sums, places = _running_sums(vectors), np.arange(1, len(vectors))
    before = sums[places] - sums[np.maximum(places - _TOPIC_SENTENCES, 0)]
    after = sums[np.minimum(places + _TOPIC_SENTENCES, len(vectors))] - sums[places]
    cosines = np.vecdot(unit_rows(before), unit_rows(after))
    return np.pad(cosines - cosines.sum() / max(len(cosines), 1), 1)


def _running_sums(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, axis=0, dtype=np.float32, include_initial=True)
