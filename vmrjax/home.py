"""The folder for downloads and caches."""

import os
from pathlib import Path


def home_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vmrjax"
    return Path(os.environ.get("VMRJAX_HOME") or cache).expanduser()
