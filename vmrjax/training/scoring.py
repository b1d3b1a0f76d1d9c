"""Answers queries with a model. Each video is encoded once, and every query is answered exactly once."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vmrjax.data.batches import Arrays, Limits, stack
from vmrjax.data.examples import Example, Video
from vmrjax.data.vocabulary import Tokens, Vocabulary
from vmrjax.debias.model import Model
from vmrjax.models.backbone import Cells, Decoded
from vmrjax.moments.spans import Moment
from vmrjax.progress import progress_bar
from vmrjax.runtime.compilation import FRUGAL, Compiled
from vmrjax.runtime.memory import memory_errors
from vmrjax.training.mesh import by_rows, replicate, replicated, shard_rows, shard_videos, share_of
from vmrjax.training.step import Params

Item = TypeVar("Item")


class Scorer:
    def __init__(
        self,
        model: Model,
        vocabulary: Vocabulary,
        limits: Limits,
        mesh: Mesh,
        *,
        batch_size: int,
        count: int,
        deterministic: bool = False,
    ) -> None:
        self._backbone, self.vocabulary, self._limits, self._mesh = model.backbone, vocabulary, limits, mesh
        self._batch_size = -(-batch_size // mesh.size) * mesh.size

        def encode_videos(params: Params, videos: Arrays) -> Cells:
            return model.run(params, Model.encode_videos, videos)

        def answer(params: Params, earlier: Cells, later: Cells, rows: jax.Array, tokens: Tokens) -> Any:
            cells = jax.tree.map(lambda *both: jnp.concatenate(both), earlier, later)
            return model.run(params, Model.answer, cells, rows, tokens, count)

        options: dict[str, Any] = {
            "deterministic": deterministic,
            "on_cpu": FRUGAL if model.backbone.has_large_arrays else None,
        }
        self._encode_videos = Compiled(encode_videos, **options, out_shardings=by_rows(mesh))
        # Every host gets every answer.
        self._answer = Compiled(answer, **options, out_shardings=replicated(mesh))

    @property
    def seconds_compiling(self) -> float:
        return self._encode_videos.seconds + self._answer.seconds

    def predict(self, params: Params, examples: Sequence[Example], description: str = "Scoring") -> list[list[Moment]]:
        """The best moments for each example, in the examples' order."""
        answers: dict[int, list[Moment]] = {}
        with (
            memory_errors(f"scoring a batch of {self._batch_size}", "Lower --config.evaluation.batch_size."),
            progress_bar(len(examples), description, "queries") as bar,
        ):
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
        size, videos = self._batch_size, list(by_video)
        params = replicate(params, self._mesh)
        later: Cells | None = None
        waiting: list[tuple[int, int]] = []
        for first in range(0, len(videos), size):
            chunk = videos[first : first + size]
            own = share_of(self._mesh).of(self._padded(chunk))
            prepared = {video: self._backbone.prepare_video(video, self._limits) for video in dict.fromkeys(own)}
            encoded = self._encode_videos(params, shard_videos(stack([prepared[video] for video in own]), self._mesh))
            # Queries that did not fill a batch have waited for this chunk's, so only the very last batch is padded.
            earlier, later = later or encoded, encoded
            waiting = [(row - size, index) for row, index in waiting]
            waiting += [(size + row, index) for row, video in enumerate(chunk) for index in by_video[video]]
            while len(waiting) >= (size if first + size < len(videos) else 1):
                pairs, waiting = waiting[:size], waiting[size:]
                rows, indices = zip(*self._padded(pairs), strict=True)
                sentences = [examples[index].sentence for index in indices]
                tokens = self.vocabulary.encode(sentences, self._limits.words, self._limits.characters)
                queries = shard_rows((np.array(rows, np.int32), tokens), self._mesh)
                decoded, output = self._answer(params, earlier, later, *queries)
                yield list(indices[: len(pairs)]), decoded, output

    def _padded(self, items: list[Item]) -> list[Item]:
        return items + items[:1] * (self._batch_size - len(items))


def _one_behind(items: Iterator[Item]) -> Iterator[Item]:
    """Starts the next item before yielding this one, so that the device works while the host reads."""
    waiting: list[Item] = []
    for item in items:
        yield from waiting
        waiting = [item]
    yield from waiting
