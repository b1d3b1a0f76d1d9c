"""Blind: always the whole video. Needs no features or words."""

from ml_collections import ConfigDict


def apply(config: ConfigDict) -> None:
    """It has no settings."""
