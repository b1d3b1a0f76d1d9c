"""CMI (DCM, equation 6): one linear 3×3 convolution, then the product and the sum with the query."""

from ml_collections import ConfigDict

from vmrjax.config import add_map_settings


def apply(config: ConfigDict) -> None:
    add_map_settings(config)
    config.model.kernel = 3
