"""Tells which code page a text is in that is not Unicode."""

import contextlib
import itertools
import re
from typing import NamedTuple

import chardet

# What Excel saves in on Windows, in any language.
CODE_PAGES = (*(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5hkscs")
_COMMONEST = "cp1252"
# Code pages, and the languages that are written in them. Subtitles still come in those of Unix and DOS.
_LANGUAGES = {
    "cp1252": "af br ca da de en es eu fi fo fr ga gl id is it lb ms nl nn no oc pt sq sv sw tl",
    "cp1250 iso8859-2": "bs cs hr hu pl ro sk sl sr",
    "cp1251": "be bg mk ru sr uk",
    "koi8-r cp866": "ru",
    "koi8-u": "uk",
    "cp1253": "el",
    "cp1254": "tr",
    "cp1255": "he yi",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp874": "th",
    "cp932 euc_jis_2004": "ja",
    "cp949": "ko",
    "gb18030 big5hkscs": "yue zh",
}
# ASCII and Windows' usual signs, which say nothing of a language.
_NO_LETTERS = bytes(range(0x80)) + "‘’“”–—…•\xa0°€£½×".encode("cp1252")
# Excel on a Mac has its accents here. Were its encoding always on offer, Windows' café would be read as cafÈ.
_MAC_ACCENT = re.compile(rb"[\x80-\x9f]")
# A code page shows in the neighbours of its letters. That takes a word of four letters, or several bytes of a script.
_ACCENTED_WORD = re.compile(b"|".join(rb"[A-Za-z]{%d}[\x80-\xff][A-Za-z]{%d}" % (n, 3 - n) for n in range(4)))
_FEWEST_TELLING_BYTES = 8
# Times and plain lines would drown those neighbours, so nothing else is judged.
_NEAR_LETTERS = re.compile(rb"[ -~]{0,16}(?:[\x80-\xff][ -~]{0,16})+")
_MOST_JUDGED = 2000
# A reading with this share of the best one's confidence wins if it is the stated language's. With the second share it
# leaves a doubt, where there are only a few letters.
_SHARE_FOR_LANGUAGE, _SHARE_FOR_DOUBT = 0.5, 0.8


class Guess(NamedTuple):
    page: str
    is_doubtful: bool


def guess_code_page(content: bytes, language: str = "") -> Guess:
    """`language`, as in `fr`, settles what the text leaves open."""
    letters = content.translate(None, _NO_LETTERS)
    if not letters:
        return Guess(_COMMONEST, False)
    offered = [*" ".join(_LANGUAGES).split(), *(["mac-roman"] if _MAC_ACCENT.search(letters) else [])]
    sample = b"\n".join(found[0] for found in itertools.islice(_NEAR_LETTERS.finditer(content), _MOST_JUDGED))
    confidences = _confidences(sample, offered)
    if next(iter(confidences), "").startswith("koi8"):
        # KOI8 has its small letters where Windows has its capitals, in which captions are often written.
        confidences |= _confidences(sample.decode("cp1251", "ignore").lower().encode("cp1251"), ["cp1251"])
    readings = {}
    for page in sorted(offered, key=lambda page: -confidences.get(page, 0)):
        with contextlib.suppress(UnicodeError):
            readings[page] = sample.decode(page)
    best = next(iter(readings))

    def comes_near(page: str, share: float) -> bool:
        return confidences.get(page, 0) >= share * confidences.get(best, 0)

    own = " ".join(pages for pages, languages in _LANGUAGES.items() if language in languages.split()).split()
    are_few = len(letters) < _FEWEST_TELLING_BYTES
    if page := next((one for one in readings if one in own and (are_few or comes_near(one, _SHARE_FOR_LANGUAGE))), ""):
        return Guess(page, False)
    rivals = (page for page, text in readings.items() if text != readings[best])
    has_rival = best != _COMMONEST and any(comes_near(page, _SHARE_FOR_DOUBT) for page in rivals)
    return Guess(best, not confidences.get(best) or (are_few and (has_rival or not _ACCENTED_WORD.search(content))))


def _confidences(sample: bytes, pages: list[str]) -> dict[str, float]:
    """The likeliest comes first."""
    found = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=pages, max_bytes=len(sample) + 1, compat_names=False
    )
    return {one["encoding"]: one["confidence"] for one in found if one["encoding"]}
