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
    model: Model, anchors: Sequence[Example], random: np.random.Generator, pool: Pool, limits: PadShapes
) -> Draft:
    """Lets each method draw, and then the backbone. No features are read."""
    draft = Draft(pool, anchors, random)
    for name, method in model.in_order_of_drawing():
        draft.drawn[name] = method.draw(draft, random)
    if targets := model.backbone.draw_targets(draft, limits.fitted_to(draft.videos)):
        draft.drawn[DRAWN_TARGETS] = targets
    return draft


def make_batch(
    model: Model,
    anchors: Sequence[Example],
    random: np.random.Generator,
    pool: Pool,
    vocabulary: Vocabulary,
    limits: PadShapes,
    shard: Shard = WHOLE,
) -> Batch:
    """Makes the arrays of a draft. Only `shard` of the videos is read."""
    draft = draft_batch(model, anchors, random, pool, limits)
    backbone, limits, videos = model.backbone, limits.fitted_to(draft.videos), shard.of(draft.videos)
    if model.hooks_on_the_host():
        arrays = stack([backbone.prepare_video(video, limits) for video in videos])
        targets = stack([backbone.prepare_target(example, limits) for example in draft.queries])
    else:
        arrays, targets = prepare_videos(backbone, videos, limits), prepare_targets(backbone, draft.queries, limits)
    return Batch(
        videos=arrays,
        tokens=vocabulary.encode([example.sentence for example in draft.queries], limits.words, limits.characters),
        targets=targets,
        video_index=np.array(draft.video_index, np.int32),
        anchors=np.arange(len(anchors), dtype=np.int32),
        drawn=draft.drawn,
    )
