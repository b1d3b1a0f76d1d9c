"""The backbones, named as in `--config=DATASET:MODEL`. `create` gives any of them as a Flax module."""

from vmrjax.models.base.registry import create

__all__ = ["create"]
