"""Lets a predictor answer about videos that are longer than it can take, by asking it about windows."""

import collections
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.features.records import Origin
from vmrjax.inference.answers import Match
from vmrjax.inference.predictor import Answers, Content, Predictor, Timeline, Wanted, timeline_of
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.inputs.windows import Windows, seen_in
from vmrjax.ops.nms import nms
from vmrjax.ops.spans import Moment, iou

# Answers are merged in whole milliseconds, since NMS takes integers.
_TICKS_PER_SECOND = 1000
# How many of the best places by similarity the model looks at, unless more answers are asked for.
SHORTLISTED = 16

_log = logging.getLogger(__name__)


class Shortlist(NamedTuple):
    """Lets similarity choose the places in a library, where asking about every window would take too long.

    It does so in one long video too, for a model that has never seen a video without its moment.
    """

    similarity: Predictor
    # Whether the model's scores compare between places. If not, they are weighted by the places' similarity.
    knows_absence: bool
    # Gives what the encoder of such features multiplies a cosine by, to get the logit of a match.
    logit_scale: Callable[[Origin | None], float]


@dataclasses.dataclass(frozen=True, eq=False)
class Windowed(Predictor):
    """Asks `inner` about every window of a video, and merges the answers by NMS."""

    inner: Predictor
    windows: Windows
    threshold: float
    count: int
    # A video up to this long is taken whole.
    whole_seconds: float = 0.0
    shortlist: Shortlist | None = None

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        views = {video: self._views(video) for video in dict.fromkeys(example.video for example in examples)}
        asked = [seen_in(example, view) for example in examples for view in views[example.video]]
        answers = iter(self._ask(asked, description))
        found = ((one, [moment for _ in views[one.video] for moment in next(answers)]) for one in examples)
        return [
            self._merged(self._weighed(moments, one.video, one.sentence), one.video.duration, self.count)
            for one, moments in found
        ]

    def find(self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted) -> list[Match]:
        found = self._candidates(videos, sentence, wanted).items()
        merged = ((video, self._merged(moments, video.duration, wanted.count)) for video, moments in found)
        return self.best_matches(merged, wanted)

    def timeline(self, video: EncodedVideo, sentence: str) -> Timeline:
        return timeline_of(self._candidates([video], sentence, Wanted(1))[video], video.duration)

    def content(self, example: Example) -> tuple[Example, Content] | None:
        views = [seen_in(example, view) for view in self._views(example.video)]
        shared = iou(
            np.array([(0, seen.video.duration) for seen in views]), np.array([seen.spans[0] for seen in views])
        )
        return self.inner.content(views[shared.argmax()])

    def with_params(self, params: Any) -> Self:
        return dataclasses.replace(self, inner=self.inner.with_params(params))

    def _views(self, video: Video) -> list[Video]:
        return [video] if video.duration <= self.whole_seconds else self.windows.covering(video)

    def _places(
        self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted
    ) -> dict[tuple[EncodedVideo, Video], float]:
        """Returns the views to ask about, each with its video and the weight of its answers."""
        shortlist, is_long, origin = self.shortlist, videos[0].duration > self.whole_seconds, videos[0].origin
        if not shortlist or (len(videos) == 1 and (not is_long or shortlist.knows_absence or origin is None)):
            if is_long and shortlist and not shortlist.knows_absence:
                _log.warning(
                    "The model was trained on short videos that all held their moment. It may find one anywhere"
                )
            return {(video, view): 1.0 for video in videos for view in self._views(video.as_video())}
        each = wanted.per_video if len(videos) > 1 else None
        best = shortlist.similarity.find(videos, sentence, Wanted(max(SHORTLISTED, wanted.count), each))
        scale = 0 if shortlist.knows_absence else shortlist.logit_scale(origin)
        places: dict[tuple[EncodedVideo, Video], float] = {}
        for video, start, end, score in best:
            view = video.as_video()
            if view.duration > self.whole_seconds:
                view = self.windows.around(view, (start + end) / 2)
            places.setdefault((video, view), math.exp(scale * (score - best[0].score)))
        return places

    def _candidates(
        self, videos: Sequence[EncodedVideo], sentence: str, wanted: Wanted
    ) -> dict[EncodedVideo, list[Moment]]:
        places = self._places(videos, sentence, wanted)
        found: dict[EncodedVideo, list[Moment]] = collections.defaultdict(list)
        answers = self._ask([Example(view, sentence, ()) for _, view in places], "Searching")
        for ((video, view), weight), moments in zip(places.items(), answers, strict=True):
            found[video] += [Moment(start, end, weight * score) for start, end, score in _within(view, moments)]
        return {video: self._weighed(moments, video.as_video(), sentence) for video, moments in found.items()}

    def _ask(self, examples: Sequence[Example], description: str) -> Answers:
        """Returns the inner predictor's answers in the seconds of the whole videos."""
        return [
            [Moment(start + example.video.offset, end + example.video.offset, score) for start, end, score in moments]
            for example, moments in zip(examples, self.inner.predict(examples, description), strict=True)
        ]

    def _weighed(self, moments: list[Moment], video: Video, sentence: str) -> list[Moment]:
        """Lets a subclass score the answers of all windows again, in view of the whole video."""
        return moments

    def _merged(self, moments: list[Moment], duration: float, count: int) -> list[Moment]:
        if duration <= self.whole_seconds or not moments:
            return moments[:count]
        return self._kept_apart(moments, duration, count)

    def _kept_apart(self, moments: list[Moment], duration: float, count: int) -> list[Moment]:
        found = np.array(moments)
        edges = np.round(found[:, :2] * _TICKS_PER_SECOND).astype(np.int64)
        kept, scores = nms(found[None, :, 2], edges, self.threshold, min(count, len(moments)))
        spans = np.minimum(kept[0] / _TICKS_PER_SECOND, duration).tolist()
        return [
            Moment(start, end, score)
            for (start, end), score in zip(spans, scores[0].tolist(), strict=True)
            if score >= 0
        ]


def _within(view: Video, moments: list[Moment]) -> list[Moment]:
    """A DETR's answers may reach past an end, or be rounded to nothing, as all are in a video shorter than a clip."""
    first, last = view.offset, view.offset + view.duration
    clamped = (Moment(max(start, first), min(end, last), score) for start, end, score in moments)
    return [one for one in clamped if one.start < one.end] or [Moment(first, last, one.score) for one in moments[:1]]
