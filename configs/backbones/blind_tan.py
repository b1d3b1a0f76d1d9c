"""Blind: TCN with 3×3 kernels on the query and the positions alone. Needs no features."""

from ml_collections import ConfigDict

from vmrjax.config import add_map_settings


def apply(config: ConfigDict) -> None:
    add_map_settings(config)
    config.model.update(kernel=3, layers=3, equations="released")
