"""TCN (DCM, equation 7): three 5×5 convolutions over the map of candidates."""

from ml_collections import ConfigDict

from vmrjax.config import add_map_settings


def apply(config: ConfigDict) -> None:
    add_map_settings(config)
    config.model.update(kernel=5, layers=3, equations="released")
