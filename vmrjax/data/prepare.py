"""Turns a config into a `Dataset` that reads from TFDS, and prepares it first unless the cache already holds it."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from ml_collections import ConfigDict

from vmrjax._support.errors import UserError, damage_errors
from vmrjax.config.settings import Settings
from vmrjax.data.builder import ABSENT_SUFFIX, BUILDERS, VIDEOS, MomentBuilder, decode_record
from vmrjax.data.dataset import WRONG_ANSWERS, Dataset, Split
from vmrjax.data.features.survey import FeatureSurvey
from vmrjax.data.insertion import INSERTED_SPLITS, insert_noise
from vmrjax.data.sources import Sources, read_sources
from vmrjax.data.splitting import in_distribution
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.queries import Query
from vmrjax.ops.resampling import Features

_KEPT_BYTES, _LATEST_VIDEOS = 2**27, 64
# Preparing swaps standard output for a while, which threads would not put back in order.
_ONE_AT_A_TIME = threading.Lock()

_log = logging.getLogger(__name__)


def prepare(config: ConfigDict, *, tests_only: bool = False) -> Dataset:
    """Checks the config's annotations and features, and stores them in `$TFDS_DATA_DIR`, keyed by content."""
    return prepare_dataset(Settings.of(config), tests_only, is_for_tfds=True)


def prepare_dataset(settings: Settings, tests_only: bool = False, is_for_tfds: bool = False) -> Dataset:
    """A run inserts its noise on reading, so only with `is_for_tfds` does another insertion need another copy."""
    # TFDS reads this only when it is imported, which in a notebook may be long ago.
    data_dir = os.environ.get("TFDS_DATA_DIR") or None
    if data_dir and "://" in data_dir:
        raise UserError(f"TFDS_DATA_DIR={data_dir}: prepared data must be kept in a local folder.")
    sources = read_sources(settings, tests_only)
    dataset, survey = settings.data.dataset, sources.survey
    content = (sources.fingerprints, sources.queries, sources.insertable, *sources.absent.items())
    at, lengths = settings.data.insert_at, settings.data.insert_seconds or sources.insert_seconds
    if is_for_tfds and (at, lengths) != (sources.insert_at, sources.insert_seconds):
        sources, content = dataclasses.replace(sources, insert_at=at, insert_seconds=lengths), (*content, at, lengths)
    fingerprint = hashlib.sha256(repr(content).encode()).hexdigest()[:20]
    # Otherwise TFDS would look for the dataset on the network.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])

    folder = Path(data_dir or tfds.core.constants.DATA_DIR, dataset, fingerprint).expanduser()
    versions = (MomentBuilder.VERSION, *MomentBuilder.SUPPORTED_VERSIONS)
    version = next((known for known in versions if (folder / str(known)).exists()), versions[0])
    if is_for_tfds and version != MomentBuilder.VERSION:
        _log.warning(
            "%s: its inserted splits lack their noise. To read those with TFDS, delete it and prepare again", folder
        )

    def make_builder() -> MomentBuilder:
        with _reading(folder):
            return BUILDERS[dataset](sources, fingerprint, data_dir, str(version))

    with _ONE_AT_A_TIME, _quiet_tfds():
        if not (folder / str(version)).exists():
            make_builder().write()
        # A builder looks at its folder only as it is made, and another run may have done the writing since.
        builder = make_builder()
    features = _Stored(builder, survey).read
    absent = {name: _read(builder, name + ABSENT_SUFFIX, found, features) for name, found in sources.absent.items()}
    splits = {
        name: Split(_read(builder, name, queries, features), sources.provenance[name], absent=absent.get(name, ()))
        for name, queries in sources.queries.items()
    }
    base = splits[in_distribution(splits)]
    is_kept = set(sources.insertable).__contains__
    insertable = list(itertools.compress(base.examples, map(is_kept, sources.queries[in_distribution(splits)])))
    for name, seconds in zip(INSERTED_SPLITS, lengths, strict=True):
        examples = tuple(insert_noise(example, seconds, at) for example in insertable)
        insertion = {"insert_seconds": seconds, "insert_at": at, "left_out": len(base.examples) - len(insertable)}
        splits[name] = Split(examples, base.provenance, insertion)
    _report(sources)
    return Dataset(
        splits,
        feature_width=survey.width if survey else 0,
        held_out="val" in sources.held_out,
        fingerprints=sources.fingerprints,
        tfds_name=f"{builder.name}/{builder.builder_config.name}:{builder.version}",
        origin=survey.origin if survey else None,
        contents=survey.contents if survey else {},
    )


def with_wrong_answers(dataset: Dataset, settings: Settings) -> Dataset:
    """Adds those of `data.wrong_answers`, but for any in a video that is held out, under whatever name."""
    if not (table := settings.data.wrong_answers):
        return dataset
    other = prepare_dataset(settings.overridden({"data.dataset": "custom", "data.annotations": table}), tests_only=True)
    held_out = {dataset.contents[example.video.name] for example in dataset.all_examples()}
    held_out -= {dataset.contents[example.video.name] for example in dataset.whole_train()}
    given = (one for name, split in other.splits.items() if name not in INSERTED_SPLITS for one in split.examples)
    wrong = tuple(example for example in given if other.contents[example.video.name] not in held_out)
    _log.info("%s wrong answers from %s, outside the videos that are held out", f"{len(wrong):,}", table)
    digest = hashlib.sha256(repr([(other.contents[one.video.name], one.sentence, one.spans) for one in wrong]).encode())
    fingerprints = dataset.fingerprints | {WRONG_ANSWERS: digest.hexdigest()}
    return dataclasses.replace(dataset, wrong=wrong, fingerprints=fingerprints)


@contextlib.contextmanager
def _quiet_tfds() -> Iterator[None]:
    """Silences TFDS, which announces a download that it does not make, and warns of every config but its own."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


class _Stored:
    """Reads features. A small dataset is cached, and of a large one the videos of the latest batch or two."""

    def __init__(self, builder: MomentBuilder, survey: FeatureSurvey | None) -> None:
        self._folder, feature = builder.data_dir, builder.info.features["features"]
        with _reading(self._folder):
            # The records as bytes. Unlike TFDS's wrapper, this can be sent to a worker.
            self._records = builder.as_data_source(VIDEOS).data_source
        self._width, self._dtype = feature.shape[1], feature.np_dtype
        sizes = np.array(list(survey.rows.values()) if survey else [0]) * self._width * np.dtype(self._dtype).itemsize
        self._room = None if sizes.sum() <= _KEPT_BYTES else min(_LATEST_VIDEOS, int(_KEPT_BYTES // sizes.max()))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cached"}

    def read(self, index: int) -> Features:
        return self._cached(index)

    @functools.cached_property
    def _cached(self) -> Callable[[int], Features]:
        return functools.lru_cache(self._room)(self._decode)

    def _decode(self, index: int) -> Features:
        with _reading(self._folder):
            return np.frombuffer(decode_record(self._records[index])["features"], self._dtype).reshape(-1, self._width)


def _read(
    builder: MomentBuilder, split: str, queries: Sequence[Query], features: Callable[[int], Features]
) -> tuple[Example, ...]:
    """Reads a split. Its `queries` add QVHighlights' grades, which the records do not hold."""

    def example(record: dict[str, Any], query: Query) -> Example:
        read = functools.partial(features, record["video_index"])
        video = Video(record["video"].decode(), np.frombuffer(record["duration"]).item(), record["rows"], read)
        spans = tuple((start, end) for start, end in np.frombuffer(record["spans"]).reshape(-1, 2).tolist())
        return Example(video, record["sentence"].decode(), spans, query.highlights)

    with _reading(builder.data_dir):
        records = builder.as_data_source(split).data_source.__getitems__(range(len(queries)))
        return tuple(map(example, map(decode_record, records), queries))


def _reading(folder: Path | str) -> contextlib.AbstractContextManager[None]:
    advice = "Delete that folder, and the same command prepares it again."
    return damage_errors(folder, lambda cause: f"{folder}: the prepared data is damaged ({cause}). {advice}")


def _report(sources: Sources) -> None:
    for split, found in sources.provenance.items():
        _log.info(
            "%s: %s queries%s %s %s (%s skipped for lack of features, %s clipped to the video, %s dropped as empty)",
            split,
            f"{len(sources.queries[split]):,}",
            f" and {len(sources.absent[split]):,} absent ones" if split in sources.absent else "",
            "held out of" if split in sources.held_out else "from",
            found.annotations,
            *(f"{count:,}" for count in (found.skipped, found.clipped, found.dropped)),
        )
