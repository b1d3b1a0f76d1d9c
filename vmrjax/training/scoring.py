"""Answers queries with a model. Each video is encoded once, and every query is answered exactly once."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from vmrjax.data.batches import Limits, stack
from vmrjax.data.examples import Example, Video
from vmrjax.data.vocabulary import Vocabulary
from vmrjax.debias.model import Model
from vmrjax.models.backbone import Decoded
from vmrjax.moments.spans import Moment
from vmrjax.progress import progress_bar
from vmrjax.training.mesh import shard_rows
from vmrjax.training.step import Params

Item = TypeVar("Item")


class Scorer:
    def __init__(
        self, model: Model, vocabulary: Vocabulary, limits: Limits, mesh: Mesh, *, batch_size: int, count: int
    ) -> None:
        self._backbone, self._vocabulary, self._limits, self._mesh = model.backbone, vocabulary, limits, mesh
        self._batch_size = -(-batch_size // mesh.size) * mesh.size

        def encode_videos(params: Params, *arguments: Any) -> Any:
            return model.apply({"params": params}, *arguments, method=Model.encode_videos)

        def answer(params: Params, *arguments: Any) -> Any:
            return model.apply({"params": params}, *arguments, count, method=Model.answer)

        self._encode_videos, self._answer = jax.jit(encode_videos), jax.jit(answer)

    def predict(self, params: Params, examples: Sequence[Example], description: str = "Scoring") -> list[list[Moment]]:
        """The best moments for each example, in the examples' order."""
        answers: dict[int, list[Moment]] = {}
        with progress_bar(len(examples), description, "queries") as bar:
            for indices, decoded, _ in _one_behind(self._batches(params, examples)):
                edges, scores, clips = jax.device_get(decoded)
                for row, index in enumerate(indices):
                    spans = edges[row].astype(np.float64) / clips[row] * examples[index].video.duration
                    found = zip(spans.tolist(), scores[row].tolist(), strict=True)
                    answers[index] = [Moment(start, end, score) for (start, end), score in found if not score < 0]
                bar.update(len(indices))
        return [answers[index] for index in range(len(examples))]

    def output(self, params: Params, example: Example) -> Any:
        """What the backbone computed for one example: for a map model, the logit of each cell."""
        _, _, output = next(self._batches(params, [example]))
        return jax.tree.map(lambda array: np.asarray(array)[0], output)

    def _batches(self, params: Params, examples: Sequence[Example]) -> Iterator[tuple[list[int], Decoded, Any]]:
        by_video: dict[Video, list[int]] = collections.defaultdict(list)
        for index, example in enumerate(examples):
            by_video[example.video].append(index)
        shard = functools.partial(shard_rows, mesh=self._mesh)
        for videos in self._chunks(list(by_video)):
            prepared = [self._backbone.prepare_video(video, self._limits) for video in videos]
            cells = self._encode_videos(params, shard(stack(self._padded(prepared))))
            for pairs in self._chunks([(row, index) for row, video in enumerate(videos) for index in by_video[video]]):
                rows, indices = zip(*self._padded(pairs), strict=True)
                sentences = [examples[index].sentence for index in indices]
                tokens = self._vocabulary.encode(sentences, self._limits.words, self._limits.characters)
                decoded, output = self._answer(params, cells, *shard((np.array(rows, np.int32), tokens)))
                yield list(indices[: len(pairs)]), decoded, output

    def _chunks(self, items: list[Item]) -> list[list[Item]]:
        return [items[first : first + self._batch_size] for first in range(0, len(items), self._batch_size)]

    def _padded(self, items: list[Item]) -> list[Item]:
        return items + items[:1] * (self._batch_size - len(items))


def _one_behind(items: Iterator[Item]) -> Iterator[Item]:
    """Starts the next item before yielding this one, so that the device works while the host reads."""
    waiting: list[Item] = []
    for item in items:
        yield from waiting
        waiting = [item]
    yield from waiting
