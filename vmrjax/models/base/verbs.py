"""Finds the verbs of an English sentence with a dictionary and two rules, which needs no downloaded tagger."""

import functools
import re

_DETERMINERS = {"a", "an", "the", "another", "other", "some", "several", "this", "these", "those"}
_DETERMINERS |= {"her", "his", "its", "their", "one", "two", "three"}

# The dictionary has these as verbs too.
_PARTICLES = {"up", "down", "off", "out", "back", "while"}


@functools.cache
def _lemmas(word: str) -> dict[str, tuple[str, ...]]:
    import lemminflect

    return lemminflect.getAllLemmas(word)


def verbs_of(sentence: str) -> list[str]:
    """Returns the base forms of the sentence's verbs, in order, without auxiliaries.

    Many nouns are verbs too. Such a word is taken as a noun at the start, and after a determiner or an adjective.
    """
    words = re.findall(r"[a-z]+", sentence.lower())
    found = []
    for before, word in zip([None, *words], words, strict=False):
        readings = {} if word in _PARTICLES else _lemmas(word)
        after_modifier = before is None or before in _DETERMINERS or "ADJ" in _lemmas(before)
        if "VERB" in readings and "AUX" not in readings and not ("NOUN" in readings and after_modifier):
            found.append(readings["VERB"][0])
    return found
