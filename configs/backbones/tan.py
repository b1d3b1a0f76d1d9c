"""2D-TAN (Zhang et al., AAAI 2020): eight count-normalised 5×5 convolutions over sparse candidates."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from vmrjax.config import add_map_settings


def apply(config: ConfigDict) -> None:
    add_map_settings(config)
    config.model.update(kernel=5, layers=8, sparse=True, proposals="pool", gain=placeholder(float))
    config.train.epochs = 100
