"""ActivityNet-CD: ActivityNet Captions split again, so that test_ood's moments lie where train's rarely do."""

from ml_collections import ConfigDict

from vmrjax.config import add_activitynet_settings


def apply(config: ConfigDict) -> None:
    add_activitynet_settings(config)
