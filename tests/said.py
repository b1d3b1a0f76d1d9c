"""Invented transcripts, and an encoder of sentences that needs no download."""

import re
import zlib

import numpy as np

from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.transcripts import SPEECH, Source, Speech, Transcript, cues_of

SYNONYMS = {"oven": "kiln", "hot": "temperature"}
FILLER = "And then we go on with the work that is in front of us, as we did on day {}."


def bag_of_words(text):
    """Gives each long word a random direction, which its synonyms share."""
    words = [SYNONYMS.get(word, word) for word in re.findall(r"[a-z]{4,}|hot", text.lower())] or [""]
    vector = sum(np.random.default_rng(zlib.crc32(word.encode())).standard_normal(384, np.float32) for word in words)
    return vector / np.linalg.norm(vector)


def transcript(lines, count=40, filler=FILLER, language=""):
    """Has a cue every five seconds. `lines` are by their cue's number, and the others are filler."""
    cues = cues_of((5 * at, 5 * at + 4.5, lines.get(at, filler.format(at))) for at in range(count))
    return Transcript(cues, language, Source("file", "talk.srt"))


def talk(name, lines, count=40, **more):
    return EncodedVideo(name, 5 * count, {SPEECH: Speech(transcript(lines, count, **more))})
