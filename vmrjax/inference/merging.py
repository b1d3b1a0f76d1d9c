"""One ranking of the answers that pictures and speech gave, and what a query's quotation marks ask for."""

import collections
import dataclasses
import heapq
import itertools
import re
import statistics
from collections.abc import Sequence

from vmrjax.data.encoded import SPEECH, EncodedVideo
from vmrjax.inference.answers import Match, strength_word
from vmrjax.ops.spans import iou

# Unrelated queries score far lower in speech than in pictures, so of two equally strong answers the spoken one is
# more often right. Speech is given this many standard deviations. `benchmarks/speech.py` measures the effect.
SPEECH_LEAD = 0.75
_SAME_MOMENT_IOU = 0.5
_NORMAL = statistics.NormalDist()
# A mark directly after a letter or digit opens nothing, as in 5" by 7". Single ones must hold the whole query, since
# they are apostrophes too.
_QUOTED = re.compile(
    r"""(?<![A-Za-z0-9])["“”„«»＂]([^"“”„«»＂]+)["“”«»＂]|[「『]([^」』]+)[」』]|^\s*['‘](.+)['’]\s*$"""
)


def quoted_phrases(query: str) -> list[str]:
    phrases = ("".join(groups).strip() for groups in _QUOTED.findall(query))
    return [phrase for phrase in phrases if any(map(str.isalnum, phrase))]


def unsaid(query: str, spoken: Sequence[Match]) -> str:
    """Returns a sentence if the query quotes what is not said, and otherwise an empty string."""
    if spoken or not (phrases := quoted_phrases(query)):
        return ""
    named = " and ".join(f'"{phrase}"' for phrase in phrases)
    fault = "is not said" if len(phrases) == 1 else "are not said together"
    return f"{named} {fault} in what was searched. Without the quotation marks, similar words are found too."


def merge(pictures: Sequence[Match], spoken: Sequence[Match], count: int, per_video: int | None = None) -> list[Match]:
    """Returns the best answers of both streams. Each stream keeps its own order.

    A moment that both found is one answer, which has the words and the greater strength.
    """
    if all(match.strength is not None for match in pictures):
        shown = {match.video for match in pictures}
        ranked = list(heapq.merge(spoken, pictures, key=lambda match: _standing(match, shown), reverse=True))
    else:
        # Nothing tells how good a trained model's answers are, so they take turns with speech that is not weak.
        good = [match for match in spoken if strength_word(match.strength) != "weak"]
        ranked = [*filter(None, itertools.chain(*itertools.zip_longest(good, pictures))), *spoken[len(good) :]]
    kept: list[Match] = []
    places: dict[EncodedVideo, list[int]] = collections.defaultdict(list)
    for match in ranked:
        own = places[match.video]
        if (at := next((at for at in own if _are_one(kept[at], match)), None)) is not None:
            strength = kept[at].strength and max(kept[at].strength or 0, match.strength or 0)
            kept[at] = dataclasses.replace(kept[at], words=kept[at].words or match.words, strength=strength)
        elif len(kept) < count and len(own) < (per_video or count):
            own.append(len(kept))
            kept.append(match)
    return kept


def _standing(match: Match, shown: set[EncodedVideo]) -> float:
    """Returns the strength in standard deviations of right answers' scores, with speech's lead."""
    deviations = _NORMAL.inv_cdf(min(max(match.strength or 0, 1e-12), 1 - 1e-12))
    # A narrator's words weakly match any description of what is on the screen.
    is_narration = match.video in shown and strength_word(match.strength) == "weak"
    return deviations + SPEECH_LEAD * (match.stream == SPEECH and not is_narration and not match.is_faint)


def _are_one(first: Match, second: Match) -> bool:
    return first.stream != second.stream and bool(iou(first[1:3], second[1:3]) > _SAME_MOMENT_IOU)
