"""A batch that is made on the device, from padded arrays. `data.batches` makes the same on the host, from examples."""

from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vmrjax.layers.basic import normalise
from vmrjax.layers.clips import means_between, valid_first
from vmrjax.models.base.reader import Reader
from vmrjax.models.inputs.batches import Arrays, PadShapes, stack
from vmrjax.models.inputs.examples import Video
from vmrjax.ops.tokens import RESERVED_IDS, SHORTEST_WORD, Tokens

Words = Float[Array, "batch words word_features"] | Tokens


class ArrayDraft(NamedTuple):
    """The batch that `Method.sample` gets. Query i is about video i, and methods may add queries after those."""

    # The valid steps come first, and zeros follow.
    video: Float[Array, "videos steps features"]
    steps: Int[Array, " videos"]
    # Whether two of them are the same video.
    shares_video: Bool[Array, "videos videos"]
    tokens: Tokens
    # As fractions of the video. An empty one is padding.
    spans: Float[Array, "queries spans 2"]
    video_index: Int[Array, " queries"]

    def with_queries(
        self, copied: Int[Array, " added"], video_index: Int[np.ndarray, " added"]
    ) -> tuple[Self, Int[np.ndarray, " added"]]:
        """Returns the draft with copies of these queries put to those videos, and the copies' places."""
        tokens, spans = jax.tree.map(lambda rows: jnp.concatenate([rows, rows[copied]]), (self.tokens, self.spans))
        longer = self._replace(tokens=tokens, spans=spans, video_index=jnp.append(self.video_index, video_index))
        return longer, np.arange(len(self.spans), len(spans))


def choose(key: Array, allowed: Bool[Array, "rows choices"]) -> tuple[Int[Array, " rows"], Bool[Array, " rows"]]:
    """Returns one of each row's allowed choices at random, and whether it has any."""
    return jnp.where(allowed, jax.random.uniform(key, allowed.shape), -1).argmax(axis=1), allowed.any(axis=1)


def read_words(words: Words, mask: Bool[Array, "batch words"]) -> Tokens:
    """Vectors are taken as known words that have no characters."""
    if not isinstance(words, Tokens):
        chex.assert_rank(words, 3)
        characters = np.zeros((*words.shape[:2], SHORTEST_WORD), np.int32)
        words = Tokens(np.full(words.shape[:2], RESERVED_IDS, np.int32), words, characters)  # type: ignore[arg-type]
    return jax.tree.map(lambda array: valid_first(array, mask)[0], words)


def read_videos(
    reader: Reader, video: Float[Array, "videos steps features"], steps: Int[Array, " videos"], step_seconds: float
) -> tuple[Arrays, int]:
    """Returns what `prepare_videos` would, and the `size` for `label`.

    The reader describes every length that the padding allows, and each video looks its own up. A length that cannot
    share a batch with the padded one, as where the map grows with the video, gives NaN.
    """
    chex.assert_rank(video, 3)
    lengths = [Video("", count * step_seconds, count, lambda: np.empty(0)) for count in range(1, video.shape[1] + 1)]
    longest, pad_shapes = lengths[-1], PadShapes(video.shape[1], 0, 0)
    fits = np.array([reader.batch_key(one) == reader.batch_key(longest) for one in lengths])
    lengths = [one if is_fit else longest for one, is_fit in zip(lengths, fits, strict=True)]
    described = stack([reader.describe_video(one, pad_shapes) for one in lengths])
    videos = {name: jnp.asarray(table)[steps - 1] for name, table in described.items()}
    if padded := reader.padded_rows(longest, pad_shapes):
        edges = np.stack([np.pad(own, (0, padded + 1 - len(own)), "edge") for own in map(reader.row_edges, lengths)])
        video = jnp.asarray(video, jnp.promote_types(video.dtype, jnp.float32))
        own_edges = jnp.asarray(np.where(fits[:, None], edges, np.nan))[steps - 1]
        videos["rows"] = means_between(normalise(video) if reader.reads_unit_rows else video, own_edges)
    return videos, reader.label_size(longest, pad_shapes)
