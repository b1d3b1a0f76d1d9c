"""The TFDS builders. The split `videos` holds each video's features once, and queries point into it."""

import functools
import logging
import os
import shutil
import tempfile
import types
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import filelock
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core import file_adapters, shuffle

from vmrjax._support.errors import file_errors
from vmrjax._support.progress import track
from vmrjax.data.annotations.benchmarks import LAYOUTS
from vmrjax.data.insertion import INSERTED_SPLITS, insert_noise
from vmrjax.data.sources import Sources
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.queries import Query

VIDEOS = "videos"
# The absent queries of `train`, if it has any, are the split `train_absent`.
ABSENT_SUFFIX = "_absent"
Record = dict[str, Any]

_log = logging.getLogger(__name__)


class MomentBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Sentences and the moments of video that they describe. Labels are clipped to the video."""

    VERSION = tfds.core.Version("1.1.0")
    # Its inserted splits held the plain videos and labels, and the seconds of noise to add. It is only read.
    SUPPORTED_VERSIONS: ClassVar = [tfds.core.Version("1.0.0")]

    def __init__(self, sources: Sources, fingerprint: str, data_dir: str | None, version: str | None = None) -> None:
        self._sources = sources
        config = tfds.core.BuilderConfig(name=fingerprint)
        # The default format needs TensorFlow.
        super().__init__(config=config, data_dir=data_dir, file_format="array_record", version=version)

    def write(self) -> None:
        """Prepares the data under a lock, so that two runs do not both do so. TFDS renames its folder once whole."""
        folder = Path(self.data_dir).parent
        _log.info("Preparing the data in %s", folder)
        with file_errors(folder, "store the prepared data", "Set TFDS_DATA_DIR to a folder with room to write in."):
            folder.mkdir(parents=True, exist_ok=True)
            with (
                filelock.FileLock(folder.with_suffix(".lock")),
                mock.patch.object(shuffle, "Shuffler", _Spool),
                mock.patch.object(file_adapters.ArrayRecordFileAdapter, "write_examples", _write_uncompressed),
            ):
                # With the lock held, a temporary folder can only be what a killed run left.
                for leftover in folder.glob("incomplete*"):
                    shutil.rmtree(leftover)
                self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    def _info(self) -> tfds.core.DatasetInfo:
        survey = self._sources.survey
        width, dtype = (survey.width, survey.dtype) if survey else (1, np.float32)
        features = {
            "video": tfds.features.Text(),
            "video_index": tfds.features.Scalar(np.int64, doc="The video's position in the split `videos`."),
            "rows": tfds.features.Scalar(np.int64, doc="How many rows of features the video has."),
            "features": tfds.features.Tensor(
                shape=(None, width), dtype=dtype, encoding="bytes", doc="Raw rows. Empty outside `videos`."
            ),
            "sentence": tfds.features.Text(),
            # As bytes, because TFDS would round a plain float64 to float32.
            "duration": tfds.features.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
            "spans": tfds.features.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes", doc="In seconds."),
            "insert_seconds": tfds.features.Scalar(np.float32, doc="Noise that is still to be put in front: none."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=MomentBuilder.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[tuple[int, Record]]]:
        sources = self._sources
        queries = sources.queries | {split + ABSENT_SUFFIX: found for split, found in sources.absent.items()}
        durations = {query.video: query.duration for split in queries.values() for query in split}
        empty = self.info.features["features"]
        videos: dict[str, Record] = {
            video: {
                "video": video,
                "video_index": index,
                "rows": sources.survey.rows[video] if sources.survey else 0,
                "features": np.empty((0, empty.shape[1]), empty.np_dtype),
                "sentence": "",
                "duration": np.array(duration),
                "spans": np.empty((0, 2)),
                "insert_seconds": 0.0,
            }
            for index, (video, duration) in enumerate(durations.items())
        }

        def record(query: Query) -> Record:
            spans = np.empty((0, 2)) if query.is_absent else np.array(query.spans, np.float64)
            times = {"spans": spans, "duration": np.array(query.duration, np.float64)}
            return videos[query.video] | times | {"sentence": query.sentence}

        def stored(name: str, duration: float) -> Video:
            source = sources.features
            read = functools.partial(source.read, name) if source is not None else lambda: videos[name]["features"]
            return Video(name, duration, videos[name]["rows"], read)

        splits = {split: list(map(record, found)) for split, found in queries.items()}
        # Each record of `videos`, with what to read its features from.
        kept = {name: (own, stored(name, float(own["duration"]))) for name, own in videos.items()}
        longer: dict[tuple[str, Video], tuple[Record, Video]] = {}
        for split, seconds in zip(INSERTED_SPLITS, sources.insert_seconds, strict=True):
            splits[split] = []
            for query in sources.insertable:
                plain = Example(stored(query.video, query.duration or 0), query.sentence, query.spans)
                moved = insert_noise(plain, seconds, sources.insert_at)
                own = videos[query.video] | {"video_index": len(kept) + len(longer), "rows": moved.video.rows}
                own |= {"video": f"{query.video}@{split}", "duration": np.array(moved.video.duration)}
                own, _ = longer.setdefault((split, plain.video), (own, moved.video))
                labels = {"video": query.video, "sentence": query.sentence, "spans": np.array(moved.spans, np.float64)}
                splits[split].append(own | labels)
        readers = [(own, video if sources.survey else None) for own, video in (*kept.values(), *longer.values())]
        found = {split: self._generate_examples(split, [(own, None) for own in splits[split]]) for split in splits}
        return {VIDEOS: self._generate_examples(VIDEOS, readers), **found}

    def _generate_examples(
        self, split: str, records: Sequence[tuple[Record, Video | None]]
    ) -> Iterator[tuple[int, Record]]:
        for index, (record, video) in enumerate(track(records, f"Preparing {split}", "records")):
            yield index, record | {"features": video.read().astype(record["features"].dtype)} if video else record


def _write_uncompressed(path: os.PathLike[str], records: Iterable[tuple[int, bytes]]) -> None:
    """Stands in for TFDS's writer. Its compression saves little on features, and slows every read."""
    writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
    for _, record in records:
        writer.write(record)
    writer.close()


class _Spool:
    """Stands in for TFDS's `Shuffler`, which holds a gigabyte in memory and then needs TensorFlow to spill to disk.

    Our records come in their final order, so one temporary file serves.
    """

    def __init__(self, dirpath: os.PathLike[str], **_shuffling: Any) -> None:
        self._file = tempfile.TemporaryFile(dir=dirpath)  # noqa: SIM115
        self._sizes: list[int] = []

    @property
    def num_examples(self) -> int:
        return len(self._sizes)

    @property
    def bucket_lengths(self) -> list[int]:
        return [self.num_examples]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    def add(self, key: int, data: bytes) -> None:
        self._sizes.append(self._file.write(data))

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with self._file as file:
            file.seek(0)
            for index, size in enumerate(self._sizes):
                yield index, file.read(size)


def _builder_for(dataset: str) -> type[MomentBuilder]:
    """Returns a subclass, since TFDS names a dataset after its class: `CharadesCd` is `charades_cd`."""
    name = dataset.title().replace("_", "")
    return types.new_class(name, (MomentBuilder,), exec_body=lambda body: body.update(__module__=__name__))


BUILDERS = {dataset: _builder_for(dataset) for dataset in (*LAYOUTS, "toy", "custom")}
