"""Which videos belong in a library: never a NAS's own copies, and otherwise as `--exclude` and `--keep` last said.

The library's settings for speech are kept with those.
"""

import glob
import json
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from vmrjax._support.errors import UserError, check_format, file_errors
from vmrjax._support.files import write_atomic

_FILE, _FORMAT = ".settings.json", 1
# Where Synology, QNAP, NetApp, Windows and macOS keep previews, snapshots and what was thrown away.
_SYSTEM_FOLDERS = {
    *("@eadir", "@tmp", "@sharesnap", "#snapshot", "#recycle", "@recycle", "@recently-snapshot", "@transcode"),
    *("~snapshot", "$recycle.bin", "recycler", "system volume information", "network trash folder", "__macosx"),
    "lost+found",
}


def is_in_system_folder(name: str) -> bool:
    return not _SYSTEM_FOLDERS.isdisjoint(name.lower().split("/"))


def matches(path: PurePath, pattern: str) -> bool:
    """Returns whether the path ends as the pattern says. A name such as `[raw]` also stands for itself."""
    folded, pattern = PurePath(_folded(str(path))), _folded(pattern)
    return folded.match(pattern) or folded.match(glob.escape(pattern))


class Selection(NamedTuple):
    exclude: tuple[str, ...] = ()
    keep: bool = False
    transcribe: bool = False
    # Empty for whichever is spoken, and for the default model.
    language: str = ""
    whisper: str = ""

    @classmethod
    def of(cls, library: Path) -> "Selection":
        path = library / _FILE
        with file_errors(path, "read the library's settings"):
            if not path.exists():
                return cls()
            content = path.read_bytes()
        try:
            stored = json.loads(content)
            check_format(path, stored["format"], _FORMAT)
            speech = bool(stored.get("transcribe")), str(stored.get("language", "")), str(stored.get("whisper", ""))
            return cls(tuple(map(str, stored["exclude"])), bool(stored["keep"]), *speech)
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{path} is damaged. Delete it, and give --exclude, --keep and --transcribe again."
            ) from None

    def changed(self, exclude: str | Sequence[str] | None, **others: Any) -> "Selection":
        """Returns this selection with each setting that is not None."""
        if exclude is not None:
            patterns = [exclude] if isinstance(exclude, str) else exclude
            exclude = tuple(_anchored(pattern) for pattern in patterns if PurePath(pattern).parts)
        given = {"exclude": exclude, **others}
        return self._replace(**{name: value for name, value in given.items() if value is not None})

    def save(self, library: Path) -> None:
        if self != self.of(library):
            write_atomic(library / _FILE, json.dumps({"format": _FORMAT, **self._asdict()}, indent=2) + "\n")

    def passes_over(self, path: Path) -> bool:
        return is_in_system_folder(path.name) or any(matches(path, pattern) for pattern in self.exclude)


def _anchored(pattern: str) -> str:
    """Resolves a whole path, as the folder of videos is."""
    return str(Path(pattern).expanduser().resolve()) if pattern.startswith(("/", "~/", "../")) else pattern


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
