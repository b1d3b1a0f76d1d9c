"""Blind: draws from a density of the training moments, or from one for each verb. Needs no features or words."""

from ml_collections import ConfigDict


def apply(config: ConfigDict) -> None:
    config.model.update(draws=100, per_verb=False, verbs=50, nms=0.45)
