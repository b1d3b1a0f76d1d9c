"""What `extract` reports, and which failures let it go on."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from typing import NamedTuple

from vmrjax._support.errors import UserError
from vmrjax.data.features.folder import OtherOriginError

_DISK_TAKES_NOTHING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)

_log = logging.getLogger(__name__)


class ModelError(UserError):
    """Whisper cannot be had, so no video can be transcribed."""


class Extraction(NamedTuple):
    """What `extract` did with each video, by its name within the folder."""

    written: list[str]
    # Those that were done before.
    skipped: list[str]
    # Those that could not be encoded, and folders and subtitles that could not be read, each with the reason.
    failed: dict[str, str]
    # Those that have left the folder, or are now passed over. Their features are moved to `.removed`.
    removed: list[str]
    # Those whose words were added, changed or taken out.
    new_words: list[str]
    # Files of sound alone that are left out, since there is nothing to search in them.
    without_words: list[str]


@contextlib.contextmanager
def noting_failure(done: Extraction, name: str) -> Iterator[None]:
    """Records one video's failure and lets the others go on, unless the library can take none of them."""
    try:
        yield
    except UserError as error:
        if isinstance(error, OtherOriginError | ModelError):
            raise
        if getattr(error.__cause__, "errno", None) in _DISK_TAKES_NOTHING:
            raise
        done.failed[name] = str(error)
        _log.warning("%s", error)
