"""Blind: the cells that overlap the most training moments. Needs no features or words."""

from ml_collections import ConfigDict


def apply(config: ConfigDict) -> None:
    config.model.update(clips=16, clip_seconds=0.0, sparse=False, min_iou=0.7, nms=0.45)
