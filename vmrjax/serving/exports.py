"""Packs the moments that the page exports into one file to download."""

import json
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from vmrjax._support.errors import UserError
from vmrjax.video.editing import FORMATS, Chosen, at_hand, moment_files, write_clips


def exported(chosen: Sequence[Chosen], kind: str, told: Callable[[int, int], object], handles: float = 0) -> Response:
    """Returns the moments in that format, in an archive if there are several files. `told` hears how many are done.

    The header `Vmrjax-Export` has the number of moments, and what its user should know.
    """
    if kind not in ("clips", *FORMATS):
        raise UserError(f"The format must be one of clips, {', '.join(FORMATS)}.")
    # Clips can be large, so they stay on disk until they are sent.
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name, "clips" if kind == "clips" else "moments")
    chosen, notes = (chosen, []) if kind == "csv" else at_hand(chosen)
    if kind == "clips":
        write_clips(folder, [one.match for one in chosen], told=told, handles=handles)
    else:
        files, more = moment_files(f"moments.{kind}", chosen, handles)
        notes += more
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
    out, *others = paths = sorted(folder.glob("[!.]*"))
    if others or kind == "clips":
        with zipfile.ZipFile(out := folder.with_suffix(".zip"), "w") as archive:
            for path in paths:
                archive.write(path, path.name)
    headers = {"Vmrjax-Export": json.dumps({"moments": len(chosen), "notes": notes})}
    return FileResponse(out, 200, headers, "application/octet-stream", BackgroundTask(scratch.cleanup), out.name)
