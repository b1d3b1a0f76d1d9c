"""The config of a run: its defaults, presets, overrides and checks."""

from vmrjax.config.checks import check_config
from vmrjax.config.defaults import add_charades_settings, add_map_settings, disentangling_settings
from vmrjax.config.overrides import override
from vmrjax.config.presets import load_config, preset

__all__ = [
    "add_charades_settings",
    "add_map_settings",
    "check_config",
    "disentangling_settings",
    "load_config",
    "override",
    "preset",
]
