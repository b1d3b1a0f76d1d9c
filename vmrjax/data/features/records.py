"""What `vmrjax extract` writes beside a file of features: which encoder made them, at which rate, from which video."""

import dataclasses
import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmrjax.atomic import write_whole
from vmrjax.data.examples import Features
from vmrjax.errors import NewerFormatError, UserError, check_format, file_errors

FORMAT = 1
SUFFIX = ".vmrjax.json"


class Origin(NamedTuple):
    """How features were made. Only features of one fingerprint mean the same."""

    encoder: str
    fingerprint: str
    rate: float

    def __str__(self) -> str:
        return f"{self.encoder} ({self.fingerprint[:8]}) at {self.rate:g} frames a second"

    def agrees_with(self, other: "Origin") -> bool:
        return (self.fingerprint, self.rate) == (other.fingerprint, other.rate)


@dataclasses.dataclass(frozen=True)
class Record:
    origin: Origin
    duration: float
    # The folder that was extracted, and the video's name within it.
    folder: str
    video: str
    video_sha256: str
    features_sha256: str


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
        check_format(path, stored.pop("format"), FORMAT)
        origin = Origin(str(stored.pop("encoder")), str(stored.pop("fingerprint")), float(stored.pop("rate")))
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


def read_whole(features: Path) -> tuple[Features, Record] | None:
    """None if either file is missing or damaged, or they do not belong together."""
    try:
        record = read_record(features)
        rows = np.load(features) if record else None
    except NewerFormatError:
        raise
    except (UserError, OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
    return (rows, record) if record and rows is not None and digest_of(rows) == record.features_sha256 else None


def write_recorded(features: Path, rows: Features, record: Record) -> None:
    """The record comes first, so that features without one are never ours to overwrite."""
    fields = dataclasses.asdict(record)
    stored = {"format": FORMAT, **fields.pop("origin")._asdict(), **fields}
    write_whole(record_path(features), json.dumps(stored, indent=2) + "\n")
    content = io.BytesIO()
    np.save(content, rows)
    write_whole(features, content.getvalue())
