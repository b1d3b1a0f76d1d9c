"""A trained model that leaves to zero-shot search the jobs at which validation did not find it better."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.answers import Match
from vmrjax.inference.predictor import Answers, Predictor, ScoreMap, Timeline, Wanted
from vmrjax.models.inputs.examples import Example


@dataclasses.dataclass(frozen=True, eq=False)
class Routed(Predictor):
    trained: Predictor
    untrained: Predictor
    # The trained model answers only the sentences for which this holds.
    is_like_the_labels: Callable[[str], bool]
    # Whether it chooses the videos of a library too. If not, it places the moments in those that `untrained` chose.
    chooses_videos: bool
    # It answers the other sentences: `untrained`, with its presence for such sentences.
    for_the_unlike: Predictor

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        return self._each(examples, lambda who, rows: who.predict([examples[row] for row in rows], description))

    def presence(self, examples: Sequence[Example], answers: Answers) -> Float[np.ndarray, " queries"] | None:
        def ask(who: Predictor, rows: list[int]) -> list[float | None]:
            found = who.presence([examples[row] for row in rows], [answers[row] for row in rows])
            return [None] * len(rows) if found is None else found.tolist()

        chances = self._each(examples, ask)
        return None if None in chances else np.array(chances)

    def find(self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted) -> list[Match]:
        ranker = self._ranker(videos, sentence)
        matches = ranker.find(videos, sentence, wanted)
        if ranker is self._answerer(sentence):
            return matches
        counts = collections.Counter(match.video for match in matches)
        placed = {video: iter(self.trained.find([video], sentence, Wanted(own))) for video, own in counts.items()}
        # The scores and strengths stay those that ranked the videos.
        return [
            dataclasses.replace(match, start=own.start, end=own.end)
            for match in matches
            if (own := next(placed[match.video], None))
        ]

    def presence_in(
        self, videos: Sequence[EncodedVideo], sentence: str, matches: Sequence[Match]
    ) -> Float[np.ndarray, " matches"] | None:
        return self._ranker(videos, sentence).presence_in(videos, sentence, matches)

    def timeline(self, video: EncodedVideo, sentence: str) -> Timeline:
        return self._answerer(sentence).timeline(video, sentence)

    def score_map(self, example: Example) -> ScoreMap | None:
        return self._answerer(example.sentence).score_map(example)

    def _answerer(self, sentence: str) -> Predictor:
        return self.trained if self.is_like_the_labels(sentence) else self.for_the_unlike

    def _ranker(self, videos: Sequence[EncodedVideo], sentence: str) -> Predictor:
        answerer = self._answerer(sentence)
        return self.untrained if answerer is self.trained and len(videos) > 1 and not self.chooses_videos else answerer

    def _each(self, examples: Sequence[Example], ask: Callable[[Predictor, list[int]], Sequence[Any]]) -> list[Any]:
        """Asks each predictor about its own rows of the examples, and returns the results in the examples' order."""
        rows_of = collections.defaultdict(list)
        for row, example in enumerate(examples):
            rows_of[self._answerer(example.sentence)].append(row)
        found = {row: one for who, rows in rows_of.items() for row, one in zip(rows, ask(who, rows), strict=True)}
        return [found[row] for row in range(len(examples))]
