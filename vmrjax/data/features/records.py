"""What `vmrjax extract` writes beside a file of features: which encoder made them, at which rate, from which video."""

import dataclasses
import datetime
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from vmrjax._support.errors import MachineError, NewerFormatError, UserError, check_format, damage_errors, file_errors
from vmrjax._support.files import file_digest, write_atomic
from vmrjax._support.memo import remembered
from vmrjax.ops.resampling import Features

# Format 1 has no `video_stamp`, and its videos were decoded with no regard to a clock that jumps.
# Format 3 adds `is_exact`.
# Format 4 adds `mount`. Before it, a video that was overwritten while it waited could be stored under its former hash.
# Format 5 adds `recorded`. Before it, key frames could miss a lasting change, and some videos were decoded wrongly.
# A record keeps its format until `extract` has mended all that.
FORMAT = 5
_ADDED_IN = {"video_stamp": 2, "is_exact": 3, "mount": 4, "recorded": 5}
SUFFIX = ".vmrjax.json"

# What lies at a video's path now: the video, another one, or nothing that can be read.
Status = Literal["there", "replaced", "gone"]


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


# The origin of a file of sound alone. Its file of features has no rows.
SOUND = Origin("", "", 1.0)


class Content(NamedTuple):
    """What a video's file held at one time."""

    digest: str
    stamp: str
    # This differs after any write, even one that puts the former bytes and time back.
    version: tuple[int, ...]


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
    # Where the card, disk or share that held the video was mounted.
    mount: str = ""
    # When the video says that it was recorded, in ISO 8601.
    recorded: str = ""

    @property
    def path(self) -> Path:
        return Path(self.folder, self.video)

    @property
    def has_pictures(self) -> bool:
        return bool(self.origin.fingerprint)

    def of(self, content: Content) -> "Record":
        """Returns this record for a file that its features are known to be true to."""
        return dataclasses.replace(self, video_stamp=content.stamp, format=FORMAT)

    def at(self, video: Path, name: str) -> "Record":
        """Returns this record for the file `video`, whose path ends in `name`."""
        folders = video.absolute().parents
        mount = next(filter(os.path.ismount, video.resolve().parents), "") if self.format >= 4 else ""
        return dataclasses.replace(self, folder=str(folders[len(Path(name).parts) - 1]), video=name, mount=str(mount))

    def status(self) -> Status:
        try:
            if not self.path.is_file():
                return "gone"
            if _stamp(self.path.stat()) == self.video_stamp:
                return "there"
            is_same = self.fits_size(self.path) and content_of(self.path).digest == self.video_sha256
        except ChangingError:
            return "replaced"
        except (OSError, UserError):
            return "gone"
        return "there" if is_same else "replaced"

    def was_replaced(self) -> bool:
        return self.status() == "replaced"

    def fits_size(self, video: Path) -> bool:
        """Returns whether the file has as many bytes as the one that was encoded, if that is recorded."""
        return not self.video_stamp or self.video_stamp.split()[0] == str(video.stat().st_size)

    def is_missing(self) -> bool:
        """Returns whether the video's file does not exist. One that cannot be reached just now is not missing."""
        try:
            self.path.lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def may_be_unmounted(self) -> bool:
        """Returns whether a missing video may be on a card that is away. That leaves an empty folder, or none."""
        nearest = next(filter(os.path.lexists, self.path.parents))
        if not _holds_anything(nearest):
            return True
        if nearest == self.path.parent:
            return False
        return not (self.mount and _holds_anything(Path(self.mount)) and Path(self.folder).is_dir())


class ChangingError(UserError):
    def __init__(self, video: Path) -> None:
        super().__init__(f"{video}: the file changed while it was read. Try again once it is written.")


def content_of(video: Path) -> Content:
    with file_errors(video, "read the video"):
        before = video.stat()
        if not video.is_file():
            raise UserError(f"{video}: this is not a file.")
        found = remembered("video", [video.absolute()], (), lambda: {"digest": np.array(file_digest(video))})
        if _version(video.stat()) != _version(before):
            raise ChangingError(video)
    return Content(str(found["digest"]), _stamp(before), _version(before))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _holds_anything(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False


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
        if record.recorded:
            datetime.datetime.fromisoformat(record.recorded)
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
    stored = {"format": fields.pop("format"), **fields.pop("origin")._asdict(), **fields}
    stored = {name: value for name, value in stored.items() if _ADDED_IN.get(name, 1) <= record.format}
    write_atomic(record_path(features), json.dumps(stored, indent=2) + "\n")
    content = io.BytesIO()
    np.save(content, rows)
    write_atomic(features, content.getvalue())
