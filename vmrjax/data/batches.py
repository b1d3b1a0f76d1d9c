"""Makes a model's training batches on the host."""

from collections.abc import Sequence

import numpy as np

from vmrjax._support.sharding import WHOLE, Shard
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.base.model import DRAWN_TARGETS, Model
from vmrjax.models.base.reader import prepare_targets, prepare_videos
from vmrjax.models.inputs.batches import Batch, Draft, PadShapes, Pool, stack
from vmrjax.models.inputs.examples import Example


def draft_batch(
    model: Model, examples: Sequence[Example], random: np.random.Generator, pool: Pool, pad_shapes: PadShapes
) -> Draft:
    """Lets each method draw, and then the backbone. No features are read."""
    draft = Draft(pool, examples, random)
    for name, method in model.in_order_of_drawing():
        draft.drawn[name] = method.draw(draft, random)
    if targets := model.backbone.draw_targets(draft, pad_shapes.fitted_to(draft.videos)):
        draft.drawn[DRAWN_TARGETS] = targets
    return draft


def make_batch(
    model: Model,
    examples: Sequence[Example],
    random: np.random.Generator,
    pool: Pool,
    vocabulary: Vocabulary,
    pad_shapes: PadShapes,
    shard: Shard = WHOLE,
) -> Batch:
    """Makes the arrays of a draft. Only `shard` of the videos is read."""
    draft = draft_batch(model, examples, random, pool, pad_shapes)
    backbone, pad_shapes, videos = model.backbone, pad_shapes.fitted_to(draft.videos), shard.of(draft.videos)
    if model.hooks_on_the_host():
        arrays = stack([backbone.prepare_video(video, pad_shapes) for video in videos])
        targets = stack([backbone.prepare_target(example, pad_shapes) for example in draft.queries])
    else:
        arrays, targets = (
            prepare_videos(backbone, videos, pad_shapes),
            prepare_targets(backbone, draft.queries, pad_shapes),
        )
    return Batch(
        videos=arrays,
        tokens=vocabulary.encode(
            [example.sentence for example in draft.queries], pad_shapes.words, pad_shapes.characters
        ),
        targets=targets,
        video_index=np.array(draft.video_index, np.int32),
        examples=np.arange(len(examples), dtype=np.int32),
        drawn=draft.drawn,
    )
