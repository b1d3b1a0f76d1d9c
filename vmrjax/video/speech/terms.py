"""Turns what is said, and what is asked, into the tokens that the full-text index compares.

Case, accents and punctuation are dropped. Letters are parted from digits, so that B214 is B-214. In scripts without
spaces each character is a token. A token has no quotation mark, so it stays text in a full-text query.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

# Korean has spaces, but joins its particles to the words.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "[\\p{L}&&[" + "".join(f"\\p{{scx={script}}}" for script in _SCRIPTS) + "]]"
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_TOKEN = regex.compile(rf"{_CHARACTER.pattern}|\p{{N}}+|(?:[\p{{L}}--{_UNSPACED}]\p{{M}}*)+", regex.V1)
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_ASCII_TOKEN, _THOUSANDS = re.compile("[a-z]+|[0-9]+"), re.compile(r",(?<=\d,)(?=\d{3}\b)")
# Accents, the vowel points of Hebrew and Arabic, and soft hyphens and the like.
_DROPPED = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\p{Cf}]")
_STOP_WORDS = frozenset(
    """a about an and any are as at be been being but by can could d did do does for from had has have he her here him
    his how i if in into is it its ll m may me might my of on or our re s shall she should so some t than that the their
    them then there these they this those to us ve was we were what when where which who whom whose why will with would
    you your""".split()  # noqa: SIM905
)
# About half of spoken English is stop words, and at most a tenth of its neighbours looks like them.
_ENGLISH_SHARE, _ENGLISH_KINDS = 0.25, 3
_MOST_TERMS = 32


class Terms(NamedTuple):
    """What a query is about. Each term is one or more tokens in a row."""

    single: list[str]
    # Terms that follow each other in the query.
    pairs: list[str]


def tokens_of(text: str) -> list[str]:
    # The first is five times as quick.
    return _ASCII_TOKEN.findall(_THOUSANDS.sub("", text.lower())) if text.isascii() else _TOKEN.findall(_folded(text))


def terms_of(query: str) -> Terms:
    """Returns the words that are no stop words. A script without spaces gives each two characters in a row."""
    words: list[str] = []
    for word in _WORD.findall(_folded(query)):
        for is_unspaced, group in itertools.groupby(_TOKEN.findall(word), _is_unspaced):
            tokens = list(group)
            words += map(" ".join, itertools.pairwise(tokens) if is_unspaced and len(tokens) > 1 else [tokens])
    single = [word for word in words if word not in _STOP_WORDS] or words
    pairs = [
        f"{first} {second.split()[-1] if _is_unspaced(first) and _is_unspaced(second) else second}"
        for first, second in itertools.pairwise(words)
        if not {first, second} & _STOP_WORDS
    ]
    return Terms(list(dict.fromkeys(single))[:_MOST_TERMS], list(dict.fromkeys(pairs))[:_MOST_TERMS])


def length_in_words(tokens: Sequence[str]) -> float:
    return len(tokens) - sum(map(_is_unspaced, itertools.filterfalse(str.isascii, tokens))) / 2


def is_mostly_latin(tokens: Sequence[str]) -> bool:
    return 2 * sum(map(str.isascii, tokens)) > len(tokens)


def is_english(tokens: Sequence[str], language: str) -> bool:
    """Judges by the words first, since subtitles often state no language, or a wrong one."""
    stops = [token for token in tokens if token in _STOP_WORDS]
    looks_so = len(stops) >= _ENGLISH_SHARE * len(tokens) and len(set(stops)) >= _ENGLISH_KINDS
    return looks_so or (language == "en" and len(tokens) < 100 and is_mostly_latin(tokens))


def _folded(text: str) -> str:
    # Thai, and some other scripts, may part their words by spaces of no width.
    decomposed = unicodedata.normalize("NFKD", text.replace("\u200b", " ")).casefold()
    return unicodedata.normalize("NFC", _THOUSANDS.sub("", _DROPPED.sub("", decomposed)))


def _is_unspaced(token: str) -> bool:
    return bool(_CHARACTER.match(token))
