"""The one way from research to the package `video`, which the plain install cannot run."""

from types import ModuleType
from typing import TYPE_CHECKING

from vmrjax._support.extras import require

if TYPE_CHECKING:
    from vmrjax.video import Encoder as Encoder


def video_extra() -> ModuleType:
    """Returns `vmrjax.video`, or raises with what to install."""
    require("video")
    import vmrjax.video

    return vmrjax.video
