"""How a backbone's videos and labels become arrays, and how its answers become seconds."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int, Real

from vmrjax.models.inputs.batches import Arrays, Draft, PadShapes, spans_and_rows, stack
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.resampling import even_edges, resample, to_float32


class Reader:
    """The part of a `Backbone` that has no weights. All but `label` and `sample_targets` run on the host, in NumPy.

    A video is described by `row_edges` and `describe_video`, from its length alone. Its features can then be resampled
    on the host or on the device. A backbone that overrides `prepare_video` and `prepare_target` instead is free to
    read videos in any way, but its data streams from the host, and it cannot be called on arrays.
    """

    # Whether steps are scaled to length 1 before `row_edges` applies.
    reads_unit_rows: ClassVar[bool] = False
    # Whether it saves work when it is told `PadShapes.mean_rows`.
    packs_rows: ClassVar[bool] = False
    # Whether text features are read token by token, where their files have tokens.
    reads_tokens: ClassVar[bool] = False

    def label(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        """Returns the targets for `loss`, in NumPy or JAX. Spans are fractions of videos with so many steps."""
        raise NotImplementedError(f"{type(self).__name__} needs `label`, or `prepare_target`.")

    # Videos.

    @property
    def input_rows(self) -> int:
        """Returns the most steps that it reads of a video, or 0 if it has no limit."""
        return getattr(self, "rows", 0) or getattr(self, "max_positions", 0)

    @property
    def max_bucket_length(self) -> int:
        """If not 0, a step's time follows the padded length up to this, so it is compiled for a few lengths."""
        return 0

    def row_edges(self, video: Video) -> Real[np.ndarray, " edges"]:
        """Returns places among the video's steps, at least one apart. Its array `rows` is the means between them."""
        return even_edges(video.rows, self.input_rows or video.rows)

    def padded_rows(self, video: Video, pad_shapes: PadShapes) -> int:
        """Returns the length of that array, which zeros fill. At 0 there is none, and no features are read."""
        return min(pad_shapes.rows, self.input_rows or pad_shapes.rows)

    def describe_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        """Returns the video's other arrays, from its number of steps and its duration alone."""
        return {"mask": np.arange(self.padded_rows(video, pad_shapes)) < video.rows}

    def prepare_video(self, video: Video, pad_shapes: PadShapes) -> Arrays:
        """Returns one video's arrays, in shapes that depend on `pad_shapes` alone."""
        return {name: values[0] for name, values in prepare_videos(self, [video], pad_shapes).items()}

    def batch_key(self, video: Video) -> Hashable:
        """Videos can share a batch only if this is the same for them."""
        return None

    def check_videos(self, videos: Sequence[Video]) -> None:
        """Raises a `UserError` if these videos cannot share a batch."""

    def sample_seconds(self) -> float:
        """Returns the duration of a video that gives the usual shapes."""
        return 1.0

    # Targets.

    def label_size(self, video: Video, pad_shapes: PadShapes) -> int:
        """Returns the `size` for `label`, which is the same for all videos of a batch."""
        return self.padded_rows(video, pad_shapes)

    def prepare_target(self, example: Example, pad_shapes: PadShapes) -> Arrays:
        """Returns the arrays that `loss` needs of one query."""
        return {name: values[0] for name, values in prepare_targets(self, [example], pad_shapes).items()}

    def draw_targets(self, draft: Draft, pad_shapes: PadShapes) -> Arrays:
        """Returns further targets, with a row for each query, that need chance. All methods have drawn by then."""
        return {}

    def sample_targets(self, spans: Float[Any, "queries spans 2"], rows: Int[Any, " queries"], size: int) -> Arrays:
        """Takes the place of `draw_targets` when the model is given arrays. It draws by the key `sample`."""
        return {}

    # Answers.

    def in_seconds(self, shares: Float[np.ndarray, "count 2"], video: Video) -> Float[np.ndarray, "count 2"]:
        """Returns one query's answers, which were decoded as fractions of the video."""
        return shares * video.duration

    def saliency_at(self, output: Any, video: Video, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, " times"]:
        """Returns how much of a highlight each of these seconds is for one query, if the model has a head for that."""
        raise NotImplementedError

    def score_map(self, output: Any, video: Video) -> Float[np.ndarray, "clips clips"] | None:
        """Returns one query's scores by first and last clip, with NaN where there is no proposal."""
        return None

    def places(self, encoded: Any) -> Float[np.ndarray, "#videos proposals 2"]:
        """Returns where each proposal starts and ends, as fractions of its video, for the audit's probe."""
        clips = np.arange(encoded.mask.shape[1])[:, None] + np.arange(2)
        return clips / encoded.mask.sum(axis=1)[:, None, None]

    def best_iou(self, example: Example) -> float:
        """Returns the IoU of the best answer that the model could give, for its oracle recall."""
        return 1.0


def prepare_videos(reader: Reader, videos: Sequence[Video], pad_shapes: PadShapes) -> Arrays:
    """Returns a batch's videos by `row_edges`. Each one's steps are written straight into their place."""
    arrays = stack([reader.describe_video(video, pad_shapes) for video in videos])
    length = reader.padded_rows(videos[0], pad_shapes)
    for index, video in enumerate(videos if length else ()):
        features, edges = to_float32(video.read()), reader.row_edges(video)
        if not index:
            arrays["rows"] = np.zeros((len(videos), length, features.shape[1]), features.dtype)
        resample(features, edges, reader.reads_unit_rows, arrays["rows"][index, : len(edges) - 1])
    return arrays


def prepare_targets(reader: Reader, queries: Sequence[Example], pad_shapes: PadShapes) -> Arrays:
    return reader.label(*spans_and_rows(queries), reader.label_size(queries[0].video, pad_shapes))
