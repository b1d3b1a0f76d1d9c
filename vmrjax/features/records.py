"""What `vmrjax extract` writes beside a file of features: which encoder made them, at which rate, from which video."""

import contextlib
import dataclasses
import hashlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmrjax.features.arrays import Features
from vmrjax.support.errors import MachineError, NewerFormatError, UserError, check_format, damage_errors, file_errors
from vmrjax.support.files import file_digest, write_atomic
from vmrjax.support.memo import remembered

# Format 1 has no `video_stamp`, and its videos were decoded with no regard to a clock that jumps.
# Format 3 adds `is_exact`.
FORMAT = 3
SUFFIX = ".vmrjax.json"


class Origin(NamedTuple):
    """How features were made. Only features of one fingerprint mean the same."""

    encoder: str
    fingerprint: str
    rate: float
    # If not, only key frames were encoded, on a CPU with 8-bit products, and the rows between are filled in.
    is_exact: bool = True

    def __str__(self) -> str:
        way = "" if self.is_exact else ", from key frames"
        return f"{self.encoder} ({self.fingerprint[:8]}) at {self.rate:g} frames a second{way}"

    def agrees_with(self, other: "Origin") -> bool:
        return self._replace(encoder=other.encoder) == other


@dataclasses.dataclass(frozen=True)
class Record:
    origin: Origin
    duration: float
    # The folder that was extracted, and the video's name within it.
    folder: str
    video: str
    video_sha256: str
    features_sha256: str
    # The video's size and the time of its last change, which spare reading it while they stay the same.
    video_stamp: str = ""
    format: int = FORMAT

    @property
    def path(self) -> Path:
        return Path(self.folder, self.video)

    def at(self, video: Path, name: str) -> "Record":
        """Returns this record for the file `video`, whose path ends in `name`."""
        folder = video.absolute().parents[len(Path(name).parts) - 1]
        return dataclasses.replace(self, folder=str(folder), video=name, video_stamp=_stamp(video), format=FORMAT)

    def was_replaced(self) -> bool:
        """Returns whether another video now lies where this one did."""
        with contextlib.suppress(OSError, UserError):
            if self.path.is_file() and _stamp(self.path) != self.video_stamp:
                return content_digest(self.path) != self.video_sha256
        return False


def content_digest(video: Path) -> str:
    def read() -> dict[str, np.ndarray]:
        with file_errors(video, "read the video"):
            if video.exists() and not video.is_file():
                raise UserError(f"{video}: this is not a file.")
            return {"digest": np.array(file_digest(video))}

    return str(remembered("video", [video.absolute()], (), read)["digest"])


def _stamp(video: Path) -> str:
    with file_errors(video, "read the video"):
        status = video.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def record_path(features: Path) -> Path:
    return features.with_name(features.stem + SUFFIX)


def digest_of(rows: Features) -> str:
    return hashlib.sha256(np.ascontiguousarray(rows).data).hexdigest()


def read_record(features: Path) -> Record | None:
    path = record_path(features)
    with file_errors(path, "read the record of these features"):
        if features.suffix != ".npy" or not path.exists():
            return None
        content = path.read_bytes()
    try:
        stored = json.loads(content)
        check_format(path, stored["format"], FORMAT)
        origin = Origin(str(stored.pop("encoder")), str(stored.pop("fingerprint")), float(stored.pop("rate")))
        origin = origin._replace(is_exact=bool(stored.pop("is_exact", True)))
        record = Record(origin, float(stored.pop("duration")), **stored)
        if not 0 < record.duration * origin.rate < np.inf:
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path}: this record is damaged. Repeat `vmrjax extract` to write it again.") from None
    return record


def check_belongs(record: Record, rows: Features, place: str) -> None:
    if digest_of(rows) != record.features_sha256:
        raise UserError(
            f"{place}: these are not the features that the {SUFFIX} beside them describes. "
            "Repeat `vmrjax extract`, or delete that record if they are your own."
        )


def read_verified(features: Path) -> tuple[Features, Record] | None:
    """Returns the features and their record, or None if either is missing or damaged, or they do not match."""
    try:
        if not (record := read_record(features)):
            return None
        with damage_errors(features, str):
            rows = np.load(features)
    except (MachineError, NewerFormatError):
        raise
    except UserError:
        return None
    return (rows, record) if digest_of(rows) == record.features_sha256 else None


def write_recorded(features: Path, rows: Features, record: Record) -> None:
    """Writes the record and then the features, so that features without a record are never ours to overwrite."""
    fields = dataclasses.asdict(record)
    if record.format == 1:
        del fields["video_stamp"]
    stored = {"format": fields.pop("format"), **fields.pop("origin")._asdict(), **fields}
    if record.format < 3:
        del stored["is_exact"]
    write_atomic(record_path(features), json.dumps(stored, indent=2) + "\n")
    content = io.BytesIO()
    np.save(content, rows)
    write_atomic(features, content.getvalue())
