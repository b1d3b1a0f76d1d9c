"""`--config.data.videos`: video files as a source of features. Only those that are annotated get encoded."""

import logging
from collections.abc import Iterable
from pathlib import Path

from vmrjax._support.errors import MachineError, UserError, first_few, several
from vmrjax.config.settings import DataSettings
from vmrjax.data.encoders import Encoders
from vmrjax.data.features.listing import list_videos
from vmrjax.data.features.records import Record
from vmrjax.data.video_ids import NameIndex
from vmrjax.ops.resampling import Features
from vmrjax.video.containers import open_video
from vmrjax.video.encoders.encoding import Extractor
from vmrjax.video.encoders.files import check_takes_pictures

_log = logging.getLogger(__name__)


class VideoFiles:
    def __init__(self, data: DataSettings, annotated: Iterable[str]) -> None:
        found = list_videos(Path(data.videos).expanduser())
        self._data = data
        self._files = NameIndex(found.items())
        self.names = list(found)
        self.paths = list(dict.fromkeys(self._file(video) for video in annotated if self._files.find(video)))
        self._records: dict[Path, Record] = {}
        self._damaged: set[Path] = set()

    def encode(self) -> None:
        """Encodes the videos. It is a step of its own, so that a mistake in the annotations shows before it."""
        check_takes_pictures(self._data.encoder)
        encoder = Encoders(self._data.encoder).of(None, may_download=True)
        self._extractor = Extractor(
            encoder, self._data.frames_per_second, self._data.exact, "--config.data.frames_per_second", self._data.mend
        )
        problems = []
        for path, outcome in self._extractor.each(self.paths):
            if isinstance(outcome, MachineError):
                raise outcome
            if isinstance(outcome, UserError):
                self._damaged.add(path)
                problems.append(str(outcome))
            else:
                self._records[path] = outcome[1]
        if problems and self._data.missing == "error":
            raise several(problems, "The others are done. Pass --config.data.missing=skip to leave these out.")
        for problem in problems:
            _log.warning("%s", problem)
        # What is remembered of these files holds only for this encoder and rate.
        self.paths = [self._extractor.cache_path(record.video_sha256) for record in self._records.values()]

    def __contains__(self, video: str) -> bool:
        return bool(self._files.find(video)) and self._file(video) not in self._damaged

    def place(self, video: str) -> str:
        return str(self._file(video))

    def read(self, video: str) -> Features:
        return self._extractor.one(self._file(video))[0]

    def seconds(self, video: str) -> float:
        """Returns the duration in the file's header, or 0, without encoding the video."""
        with open_video(self._file(video)) as opened:
            return opened.likely_seconds

    def record(self, video: str) -> Record | None:
        return self._records[self._file(video)]

    def _file(self, video: str) -> Path:
        first, *others = self._files.find(video)
        if others:
            raise UserError(
                f"The video '{video}' could be any of {first_few([str(path) for path in (first, *others)])}. "
                "Write its subfolder and extension in the annotations."
            )
        return first
