"""Training data that stays on the device. The host sends a few numbers for each query, and the step makes the batch.

`batches.make_batch` is the plain form of all this, and its test oracle.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vmrjax._support.progress import track
from vmrjax._support.sharding import Shard
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.base.reader import Reader
from vmrjax.models.inputs.batches import Arrays, Batch, Draft, PadShapes, Pool, spans_and_rows, stack
from vmrjax.models.inputs.splices import Splice
from vmrjax.ops.resampling import pad_to, resample
from vmrjax.ops.tokens import Tokens

# More rows than this are added up in a loop, so that the program does not grow with the longest video.
_TAPS_AT_ONCE = 16


class Tables(NamedTuple):
    """What is put on the device once."""

    # All videos' rows, end to end, and where each video's begin and end.
    rows: Float[Any, "rows width"]
    bounds: Int[Any, " videos+1"]
    # `row_edges` of each video, or of any of its windows. Float32 alone would blur a long video's.
    whole_edges: Int[Any, "videos edges"]
    edge_fractions: Float[Any, "videos edges"]
    # The arrays of `describe_video`, with a row for each video.
    described: Arrays
    # Each distinct word as a sentence of its own, and the words of each sentence.
    words: Tokens
    sentences: Int[Any, "sentences words"]


class Pointers(NamedTuple):
    """What the host sends for a step. The last three are as in a `Batch`."""

    # `origins` are the stored videos, and `pieces` the source, first row and count of what is shown in their place.
    videos: Arrays
    sentences: Int[Any, " queries"]
    # As shares of the video that each query is put to, and that video's rows.
    spans: Float[Any, "queries spans 2"]
    rows: Int[Any, " queries"]
    video_index: Int[Any, " queries"]
    examples: Int[Any, " examples"]
    drawn: dict[str, Arrays]


class Layout(NamedTuple):
    """The sizes that a step is compiled for."""

    rows: int
    # The most stored rows that go into one of those.
    taps: int
    described: tuple[tuple[str, tuple[int, ...]], ...]
    label_size: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ResidentBatch:
    tables: Tables
    pointers: Pointers
    layout: Layout = dataclasses.field(metadata={"static": True})

    def whole(self, label: Callable[[Array, Array, int], Arrays]) -> Batch:
        """Gathers, joins, resamples and labels, on the device."""
        tables, pointers = jax.tree.map(jnp.asarray, (self.tables, self.pointers))
        origins, layout = pointers.videos["origins"], self.layout
        videos = {name: tables.described[name][origins][:, *map(slice, shape)] for name, shape in layout.described}
        if layout.rows:
            videos["rows"] = _resampled(tables, origins, pointers.videos["pieces"], layout.rows, layout.taps)
        words = tables.sentences[pointers.sentences]
        tokens = jax.tree.map(lambda table: table[words, 0], tables.words)
        targets = label(pointers.spans, pointers.rows, layout.label_size)
        return Batch(videos, tokens, targets, pointers.video_index, pointers.examples, pointers.drawn)


def _resampled(
    tables: Tables, origins: Int[Array, " videos"], pieces: Int[Array, "videos pieces 3"], length: int, taps: int
) -> Float[Array, "videos length width"]:
    """Returns the mean of the spliced rows between each edge and the next, and zeros after the last."""
    whole, fraction = tables.whole_edges[origins, : length + 1], tables.edge_fractions[origins, : length + 1]
    # From here on, places count from the first row that a mean touches.
    first, low = whole[:, :-1, None], fraction[:, :-1, None]
    high = whole[:, 1:, None] - first + fraction[:, 1:, None]
    sources, starts, counts = jnp.moveaxis(pieces, -1, 0)
    stops = jnp.cumsum(counts, axis=1)

    def add(total: Array, tap: Int[Array, " taps"]) -> tuple[Array, None]:
        shares = jnp.maximum(jnp.minimum(high, tap + 1) - jnp.maximum(low, tap), 0) / jnp.maximum(high - low, 1)
        # A tap without a share reads the first row again, which costs no memory traffic.
        place = first + jnp.where(shares > 0, tap, 0)
        piece = jnp.sum(place[..., None] >= stops[:, None, None, :-1], axis=-1)
        source, skipped = (
            of[jnp.arange(len(piece))[:, None, None], piece] for of in (sources, starts - stops + counts)
        )
        index = tables.bounds[source] + (place + skipped) % jnp.diff(tables.bounds)[source]
        for at in range(len(tap)):
            total += shares[..., at, None] * tables.rows.at[index[..., at]].get(mode="promise_in_bounds")
        return total, None

    rounds = math.ceil(taps / _TAPS_AT_ONCE)
    by_round = jnp.arange(rounds * math.ceil(taps / rounds)).reshape(rounds, -1)
    zeros = jnp.zeros((len(origins), length, tables.rows.shape[1]))
    return (add(zeros, by_round[0]) if rounds == 1 else jax.lax.scan(add, zeros, by_round))[0]


class Resident:
    """Lays a pool out in `Tables`, and turns its drafts into `Pointers`.

    `cuts` is how many methods move moments. With neither those nor windows, only the resampled rows are kept.
    """

    def __init__(
        self, pool: Pool, reader: Reader, vocabulary: Vocabulary, pad_shapes: PadShapes, cuts: int, dtype: Any
    ) -> None:
        self._reader, self._vocabulary, self._pad_shapes, self._dtype = reader, vocabulary, pad_shapes, np.dtype(dtype)
        queries = [*pool.examples, *pool.absent]
        self._videos = _numbered([query.video for query in queries])
        self._sentences = _numbered([query.sentence for query in queries])
        self._is_spliced, self._pieces = bool(cuts or pool.windows), 1 + cuts
        self._spans = max(len(query.spans) for query in queries)
        # All windows of a video have the same rows and duration.
        self._seen = [pool.windows.first(video) if pool.windows else video for video in self._videos]
        self._length = reader.padded_rows(self._seen[0], pad_shapes)
        self._width = queries[0].video.read().shape[1] if self._length else 0
        self._edges = [reader.row_edges(video) if self._length else np.zeros(1) for video in self._seen]
        self._counts = [len(edges) - 1 for edges in self._edges]
        self._taps = 1
        if self._is_spliced and self._length:
            self._counts = [video.rows for video in self._videos]
            self._taps = int(max((np.ceil(edges[1:]) - np.floor(edges[:-1])).max() for edges in self._edges))
        self._layouts: dict[PadShapes, Layout] = {}

    @property
    def size(self) -> int:
        """Returns the bytes that the videos and any text features' tokens take on each device. No video is read."""
        described = sum(array.nbytes for array in self._reader.describe_video(self._seen[0], self._pad_shapes).values())
        tokens = sum(own.nbytes for own in (self._vocabulary.tokens or {}).values())
        return sum(self._counts) * self._width * self._dtype.itemsize + len(self._videos) * described + tokens

    def tables(self) -> Tables:
        bounds = np.cumsum([0, *self._counts], dtype=np.int32)
        rows, left = np.empty((bounds[-1], self._width), self._dtype), list(self._edges)
        for video in track(list(self._videos) if self._length else [], "Loading", "videos"):
            # The resampling is done either now or in the step.
            at = self._videos[video]
            as_stored = np.arange(self._counts[at] + 1)
            now, left[at] = (as_stored, left[at]) if self._is_spliced else (left[at], as_stored)
            rows[bounds[at] : bounds[at + 1]] = resample(video.read(), now, self._reader.reads_unit_rows)
        edges = np.stack([np.append(own, [own[-1]] * (self._length + 1 - len(own))) for own in left])
        described = [self._reader.describe_video(video, self._pad_shapes) for video in self._seen]
        spoken = [self._vocabulary.split(sentence) for sentence in self._sentences]
        # Padding is a sentence of no words.
        words = _numbered([(), *((word,) for sentence in spoken for word in sentence)])
        sentences = [
            pad_to(np.array([words[word,] for word in own], np.int32), self._pad_shapes.words) for own in spoken
        ]
        return Tables(
            *(rows, bounds, edges.astype(np.int32), (edges % 1).astype(np.float32), stack(described)),
            *(self._vocabulary.encode_words(list(words), 1, self._pad_shapes.characters), np.stack(sentences)),
        )

    def point(self, draft: Draft, pad_shapes: PadShapes, shard: Shard) -> tuple[Pointers, Layout]:
        origins, pieces = [], []
        for video in shard.of(draft.videos):
            splice = Splice.of(video)
            origins.append(origin := self._videos[splice.origin])
            if self._is_spliced:
                own = [(self._videos[source], first, rows) for source, first, rows in splice.pieces]
            else:
                own = [(origin, 0, self._counts[origin])]
            pieces.append(own + [(origin, 0, 0)] * (self._pieces - len(own)))
        spans, rows = spans_and_rows(draft.queries, self._spans)
        pointers = Pointers(
            videos={"origins": np.array(origins, np.int32), "pieces": np.array(pieces, np.int32)},
            sentences=np.array([self._sentences[query.sentence] for query in draft.queries], np.int32),
            spans=spans.astype(np.float32),
            rows=rows,
            video_index=np.array(draft.video_index, np.int32),
            examples=np.arange(len(draft.examples), dtype=np.int32),
            drawn=draft.drawn,
        )
        return pointers, self._layout(pad_shapes.fitted_to(draft.videos))

    def _layout(self, pad_shapes: PadShapes) -> Layout:
        if pad_shapes not in self._layouts:
            reader, video = self._reader, self._seen[0]
            shapes = tuple((name, own.shape) for name, own in reader.describe_video(video, pad_shapes).items())
            self._layouts[pad_shapes] = Layout(
                reader.padded_rows(video, pad_shapes), self._taps, shapes, reader.label_size(video, pad_shapes)
            )
        return self._layouts[pad_shapes]


def _numbered(items: Sequence[Any]) -> dict[Any, int]:
    return {item: index for index, item in enumerate(dict.fromkeys(items))}
