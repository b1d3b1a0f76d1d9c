"""The TFDS builders. The split `videos` holds each video's features once, and queries point into it."""

import dataclasses
import logging
import shutil
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.dataset_builder import FileReaderBuilder
from tensorflow_datasets.proto import tf_example_pb2

from vmrjax._support.errors import file_errors, first_line, system_refusal
from vmrjax._support.progress import track
from vmrjax.data.annotations.benchmarks import LAYOUTS
from vmrjax.data.insertion import INSERTED_SPLITS, insert_noise
from vmrjax.data.sources import Sources
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.queries import ABSENT

VIDEOS = "videos"
# The absent queries of `train`, if it has any, are the split `train_absent`.
ABSENT_SUFFIX = "_absent"

_log = logging.getLogger(__name__)


class MomentBuilder(FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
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
            with filelock.FileLock(folder.with_suffix(".lock")):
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

    def _download_and_prepare(self, dl_manager: Any, download_config: Any) -> None:
        """Writes the files itself. TFDS's writer holds a gigabyte in memory, and needs TensorFlow for more."""
        splits, dtype = _examples_by_split(self._sources), self.info.features["features"].np_dtype
        videos = {_key(split, one.video): one.video for split, examples in splits.items() for one in examples}
        indices = {key: index for index, key in enumerate(videos)}

        def video_record(key: tuple[str, int]) -> bytes:
            video = dataclasses.replace(videos[key], name=key[0])
            features = video.read().astype(dtype).tobytes() if video.rows else b""
            return _encode_record(Example(video, "", ()), indices[key], features)

        written = [self._write_split(VIDEOS, map(video_record, track(list(videos), "Preparing videos", "records")))]
        for split, examples in splits.items():
            shown = track(examples, f"Preparing {split}", "records")
            records = (_encode_record(example, indices[_key(split, example.video)]) for example in shown)
            written.append(self._write_split(split, records))
        self.info.set_splits(tfds.core.SplitDict(written))

    def _write_split(self, split: str, records: Iterable[bytes]) -> tfds.core.SplitInfo:
        (path,) = self._get_filename_template(split).sharded_filepaths(num_shards=1)
        # Compression saves little on features, and slows every read.
        writer, sizes = ArrayRecordWriter(str(path), "group_size:1,uncompressed"), []
        try:
            for record in records:
                writer.write(record)
                sizes.append(len(record))
            writer.close()
        except RuntimeError as error:
            # That is how the writer reports a full disk.
            raise OSError(system_refusal(error) or first_line(error)) from error
        return tfds.core.SplitInfo(name=split, shard_lengths=[len(sizes)], num_bytes=sum(sizes))


def _examples_by_split(sources: Sources) -> dict[str, list[Example]]:
    queries = sources.queries | {split + ABSENT_SUFFIX: found for split, found in sources.absent.items()}
    splits = {split: list(map(sources.example, found)) for split, found in queries.items()}
    for split, seconds in zip(INSERTED_SPLITS, sources.insert_seconds, strict=True):
        splits[split] = [insert_noise(sources.example(one), seconds, sources.insert_at) for one in sources.insertable]
    return splits


def _key(split: str, video: Video) -> tuple[str, int]:
    """Returns a video's name in `videos`, and its rows: labels that differ on its duration give it different noise."""
    return f"{video.name}@{split}" if split in INSERTED_SPLITS else video.name, video.rows


def _encode_record(example: Example, video_index: int, features: bytes = b"") -> bytes:
    """Returns the record that `_info` describes. TFDS's own encoding and decoding take several times as long."""
    record = tf_example_pb2.Example()
    fields, video = record.features.feature, example.video
    fields["video"].bytes_list.value.append(video.name.encode())
    fields["video_index"].int64_list.value.append(video_index)
    fields["rows"].int64_list.value.append(video.rows)
    fields["features"].bytes_list.value.append(features)
    fields["sentence"].bytes_list.value.append(example.sentence.encode())
    fields["duration"].bytes_list.value.append(np.float64(video.duration).tobytes())
    fields["spans"].bytes_list.value.append(np.array(() if example.spans == ABSENT else example.spans, float).tobytes())
    fields["insert_seconds"].float_list.value.append(0)
    return record.SerializeToString()


def decode_record(record: bytes) -> dict[str, Any]:
    """Returns each field's value. Texts, arrays and the duration are left as bytes."""
    fields = tf_example_pb2.Example.FromString(record).features.feature
    return {name: getattr(field, field.WhichOneof("kind")).value[0] for name, field in fields.items()}


def _builder_for(dataset: str) -> type[MomentBuilder]:
    """Returns a subclass, since TFDS names a dataset after its class: `CharadesCd` is `charades_cd`."""
    name = dataset.title().replace("_", "")
    return types.new_class(name, (MomentBuilder,), exec_body=lambda body: body.update(__module__=__name__))


BUILDERS = {dataset: _builder_for(dataset) for dataset in (*LAYOUTS, "toy", "custom")}
