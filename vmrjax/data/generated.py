"""Random features and sentences of Charades' sizes, for trying a step where its answers do not matter."""

import functools
import string

import numpy as np

from vmrjax.config.settings import DataSettings
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.inputs.examples import Example, Video

# Percentiles of the seconds of Charades' training videos, and how often its sentences have 3 to 10 words.
_DURATIONS = {0: 6, 1: 15, 5: 19, 10: 22, 25: 29, 50: 31, 75: 33, 90: 37, 95: 42, 99: 55, 99.9: 87, 100: 123}
_WORDS = np.array([5, 16, 20, 18, 14, 12, 9, 6]) / 100
_WORD_WIDTH = 300
_LOOP_ROWS = 323
_QUERIES_PER_VIDEO = 2.8


def like_charades(
    data: DataSettings, videos: int, feature_width: int, rows_per_second: float
) -> tuple[list[Example], Vocabulary]:
    random = np.random.default_rng(0)
    letters = list(string.ascii_lowercase)
    words = sorted({"".join(random.choice(letters, random.integers(2, 11))) for _ in range(1000)})
    vectors = random.normal(0, 0.4, (len(words), _WORD_WIDTH)).astype(np.float32)
    vocabulary = Vocabulary(data.tokenizer, data.max_words, tuple(words), vectors, "".join(letters))
    durations = np.interp(random.permutation(np.linspace(0, 100, videos)), list(_DURATIONS), list(_DURATIONS.values()))
    # Videos are cut from one short loop, so that the data takes next to none of the measured memory.
    footage = random.standard_normal((_LOOP_ROWS, feature_width), np.float32)

    def cut(first: int, rows: int) -> np.ndarray:
        return footage[(first + np.arange(rows)) % _LOOP_ROWS]

    examples = []
    for index, duration in enumerate(durations.tolist()):
        rows = round(duration * rows_per_second)
        video = Video(str(index), duration, rows, functools.partial(cut, index, rows))
        for _ in range(random.geometric(1 / _QUERIES_PER_VIDEO)):
            sentence = " ".join(random.choice(words, 3 + random.choice(len(_WORDS), p=_WORDS)))
            start = random.uniform(0, 0.7) * duration
            examples.append(Example(video, sentence, ((start, start + 0.27 * duration),)))
    return examples, vocabulary
