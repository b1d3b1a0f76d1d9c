"""The cell that ties a row of the page's table to its video's content, whatever that file is called later."""

import zlib

from vmrjax.data.annotations.values import tidy

COLUMN = "footage"


def footage_cell(digest: str, video: str) -> str:
    """Returns the video's SHA-256 and a checksum of its name, which tells later whether someone typed another."""
    name = tidy(video.encode(errors="backslashreplace").decode()).removeprefix("./")
    return f"{digest}-{zlib.crc32(name.encode()):08x}" if digest else ""


def digest_in(cell: object, video: str) -> str:
    """Returns the cell's SHA-256, or '' if it has none or was written for another name, which then counts instead."""
    digest = str(cell).strip().partition("-")[0]
    return digest if footage_cell(digest, video) == str(cell).strip() else ""
