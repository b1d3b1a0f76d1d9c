"""ActivityNet Captions: open-domain videos of about two minutes. val is val_1, and test is val_2."""

from ml_collections import ConfigDict

from vmrjax.config import add_activitynet_settings


def apply(config: ConfigDict) -> None:
    add_activitynet_settings(config)
