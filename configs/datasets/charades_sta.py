"""Charades-STA: indoor activities, 16,128 queries. It has no val split, so videos are held out of train."""

from ml_collections import ConfigDict

from vmrjax.config import add_charades_settings


def apply(config: ConfigDict) -> None:
    add_charades_settings(config)
