"""A network as a `Predictor`. Each video is encoded once, and every query is answered exactly once."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vmrjax._support.compilation import Compiled
from vmrjax._support.memory import memory_errors
from vmrjax._support.progress import progress_bar
from vmrjax._support.sharding import by_rows, replicate, replicated, shard_of, shard_rows, shard_videos
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.inference.predictor import Answers, Content, Predictor, Saliency, ScoreMap
from vmrjax.metrics.highlights import clip_centres
from vmrjax.models.base.backbone import Backbone, Cells, Decoded
from vmrjax.models.base.model import Model, Params
from vmrjax.models.inputs.batches import Arrays, PadShapes, stack
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.spans import Moment
from vmrjax.ops.tokens import Tokens

Item = TypeVar("Item")
# The positions of a batch's queries among the examples, their answers, and the backbone's output.
_Answered = tuple[list[int], Decoded, Any]

# Videos are encoded a few at a time. A video has several queries, so a whole batch of them would mostly wait in memory.
_CHUNKS_IN_A_BATCH = 4


class CompiledNetwork:
    """The two halves of a model's answer, each compiled once for every shape that it meets."""

    def __init__(
        self, model: Model, mesh: Mesh, count: int, deterministic: bool = False, as_candidates: bool = False
    ) -> None:
        def encode_videos(params: Params, videos: Arrays) -> Cells:
            return model.run(params, Model.encode_videos, videos)

        def answer(params: Params, chunks: list[Cells], rows: jax.Array, tokens: Tokens) -> Any:
            encoded = jax.tree.map(lambda *parts: jnp.concatenate(parts), *chunks)
            return model.run(params, Model.candidates if as_candidates else Model.answer, encoded, rows, tokens, count)

        self.backbone, self.mesh, options = model.backbone, mesh, model.compile_options(deterministic)
        self.encode_videos = Compiled(encode_videos, **options, out_shardings=by_rows(mesh))
        # Every host gets every answer.
        self.answer = Compiled(answer, **options, out_shardings=replicated(mesh))


@dataclasses.dataclass(frozen=True, eq=False)
class Network(Predictor):
    compiled: CompiledNetwork
    params: Params
    # Gives a vocabulary that holds what is known of these sentences' words.
    vocabulary_for: Callable[[Sequence[str]], Vocabulary]
    # Examples that fit in these sizes share one compilation.
    shapes: PadShapes
    batch_size: int

    def predict(self, examples: Sequence[Example], description: str = "Scoring") -> Answers:
        answers: dict[int, list[Moment]] = {}
        with (
            memory_errors(f"scoring a batch of {self.batch_size}", "Lower --config.evaluation.batch_size."),
            progress_bar(len(examples), description, "queries") as bar,
        ):
            for indices, decoded, _ in _one_behind(self._batches(examples)):
                edges, scores, clips = jax.device_get(decoded)
                for row, index in enumerate(indices):
                    shares = edges[row].astype(np.float64) / clips[row]
                    spans = self.compiled.backbone.in_seconds(shares, examples[index].video)
                    found = zip(spans.tolist(), scores[row].tolist(), strict=True)
                    answers[index] = [Moment(start, end, score) for (start, end), score in found if not score < 0]
                bar.update(len(indices))
        return [answers[index] for index in range(len(examples))]

    def saliency(self, examples: Sequence[Example], answers: Answers) -> list[Saliency]:
        backbone, found = self.compiled.backbone, {}
        if type(backbone).saliency_at is Backbone.saliency_at:
            return super().saliency(examples, answers)
        for indices, _, output in _one_behind(self._batches(examples)):
            output = jax.device_get(output)
            for row, index in enumerate(indices):
                own, video = jax.tree.map(operator.itemgetter(row), output), examples[index].video
                found[index] = backbone.saliency_at(own, video, clip_centres(video.duration)).tolist()
        return [found[index] for index in range(len(examples))]

    def score_map(self, example: Example) -> ScoreMap | None:
        _, _, output = next(self._batches([example]))
        own = jax.tree.map(lambda array: np.asarray(array)[0], output)
        return self.compiled.backbone.score_map(own, example.video)

    def content(self, example: Example) -> tuple[Example, Content] | None:
        backbone, mesh = self.compiled.backbone, self.compiled.mesh
        if not backbone.uses_video:
            return None
        shapes = self.shapes.with_room_for([example], self.vocabulary_for([example.sentence]))
        videos = shard_videos(stack(shard_of(mesh).of([backbone.prepare_video(example.video, shapes)])), mesh)
        encoded = jax.device_get(self.compiled.encode_videos(self._placed_params, videos))
        vectors, places = np.asarray(encoded.values[0], np.float32), np.asarray(backbone.places(encoded))[0]
        return example, Content(vectors[encoded.mask[0]], places[encoded.mask[0]])

    @functools.cached_property
    def _placed_params(self) -> Params:
        return replicate(self.params, self.compiled.mesh)

    def _batches(self, examples: Sequence[Example]) -> Iterator[_Answered]:
        vocabulary = self.vocabulary_for([example.sentence for example in examples])
        shapes, alike = self.shapes.with_room_for(examples, vocabulary), collections.defaultdict(list)
        for index, example in enumerate(examples):
            alike[self.compiled.backbone.batch_key(example.video)].append(index)
        for indices in alike.values():
            yield from self._batches_of({index: examples[index] for index in indices}, vocabulary, shapes)

    def _batches_of(
        self, examples: dict[int, Example], vocabulary: Vocabulary, shapes: PadShapes
    ) -> Iterator[_Answered]:
        backbone, mesh = self.compiled.backbone, self.compiled.mesh
        by_video: dict[Video, list[int]] = collections.defaultdict(list)
        for index, example in examples.items():
            by_video[example.video].append(index)
        size = -(-self.batch_size // mesh.size) * mesh.size
        each = -(-self.batch_size // (_CHUNKS_IN_A_BATCH * mesh.size)) * mesh.size
        params, videos = self._placed_params, list(by_video)
        chunks: dict[int, Cells] = {}
        # Queries wait, with their video's position, until they fill a batch, so only the very last batch is padded.
        waiting: list[tuple[int, int]] = []
        for first in range(0, len(videos), each):
            chunk = videos[first : first + each]
            own = shard_of(mesh).of(_padded(chunk, each))
            prepared = {video: backbone.prepare_video(video, shapes) for video in dict.fromkeys(own)}
            stacked = shard_videos(stack([prepared[video] for video in own]), mesh)
            chunks[first // each] = self.compiled.encode_videos(params, stacked)
            waiting += [(first + row, index) for row, video in enumerate(chunk) for index in by_video[video]]
            while len(waiting) >= (size if first + each < len(videos) else 1):
                pairs, waiting = waiting[:size], waiting[size:]
                positions, indices = zip(*_padded(pairs, size), strict=True)
                oldest = positions[0] // each
                chunks = {number: encoded for number, encoded in chunks.items() if number >= oldest}
                # As many as a batch can reach into.
                reached = _padded(list(chunks.values()), -(-(size - 1) // each) + 1)
                sentences = [examples[index].sentence for index in indices]
                tokens = vocabulary.encode(sentences, shapes.words, shapes.characters)
                queries = shard_rows((np.array(positions, np.int32) - oldest * each, tokens), mesh)
                decoded, output = self.compiled.answer(params, reached, *queries)
                yield list(indices[: len(pairs)]), decoded, output


def _padded(items: list[Item], length: int) -> list[Item]:
    return (items + items[:1] * length)[:length]


def _one_behind(items: Iterator[Item]) -> Iterator[Item]:
    """Starts the next item before yielding this one, so that the device works while the host reads."""
    waiting: list[Item] = []
    for item in items:
        yield from waiting
        waiting = [item]
    yield from waiting
