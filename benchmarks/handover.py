"""Turns vmrjax's weights and batches into the baseline's, as plain arrays, so that its process needs no JAX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from vmrjax.config.settings import Settings
from vmrjax.models.base.map_backbone import MapBackbone
from vmrjax.models.base.model import DRAWN_TARGETS, Model
from vmrjax.models.inputs.batches import Batch
from vmrjax.models.inputs.examples import Video
from vmrjax.ops.resampling import source_ranges, unit_rows


def settings_of(run: Settings, model: Model) -> dict[str, Any]:
    settings = run.as_stored()
    settings["model"]["gain"] = getattr(model.backbone, "stack_gain", 1)
    settings["model"]["alphabet_rows"] = getattr(model.backbone, "alphabet_rows", 0)
    return settings


def weights_of(params: dict[str, Any]) -> dict[str, np.ndarray]:
    return {".".join(path[1:]): np.array(array) for path, array in flatten_dict(params).items()}


def inputs_of(model: Model, batch: Batch, videos: Sequence[Video]) -> dict[str, np.ndarray]:
    """Padded only to the batch's longest video, sentence and word, as a PyTorch loader would."""
    backbone, tokens = model.backbone, batch.tokens
    lengths = (tokens.ids != 0).sum(axis=1)
    inputs = {"words": tokens.vectors[:, : lengths.max()], "examples": batch.examples}
    if not isinstance(backbone, MapBackbone):
        clips = batch.videos["mask"].sum(axis=1).max()
        inputs |= {name: batch.videos[name][:, :clips] for name in ("rows", "mask")}
        if drawn := batch.drawn.get(DRAWN_TARGETS):
            return (
                inputs
                | drawn
                | {"grades": drawn["grades"][:, :clips], "word_mask": tokens.ids[:, : lengths.max()] != 0}
            )
        inputs |= batch.targets | {"highlight": batch.targets["highlight"][:, :clips]}
        letters = max((tokens.characters != 0).sum(axis=2).max(), 4)
        return inputs | {
            "ids": tokens.ids[:, : lengths.max()],
            "characters": tokens.characters[:, : lengths.max(), :letters],
        }
    rows = [_with_repeats(unit_rows(video.read()), backbone.rows) for video in videos]
    labels = backbone.grid(backbone.clips).unpack(batch.targets["labels"])
    inputs |= {f"{method}.{name}": array for method, drawn in batch.drawn.items() for name, array in drawn.items()}
    return inputs | {"rows": np.stack(rows), "lengths": lengths, "labels": labels, "video_index": batch.video_index}


def _with_repeats(features: np.ndarray, count: int) -> np.ndarray:
    return np.stack([features[first:stop].mean(axis=0) for first, stop in source_ranges(len(features), count)])
