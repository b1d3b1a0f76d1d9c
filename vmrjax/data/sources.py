"""Reads and checks everything that a config names, and settles which queries belong to which split."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import statistics
from collections.abc import Iterable, Sequence

from vmrjax._support.errors import UserError, first_few
from vmrjax.config.presets import dataset_settings
from vmrjax.config.settings import DataSettings, Settings
from vmrjax.data.annotations.benchmarks import read_benchmark
from vmrjax.data.annotations.folders import by_split, read_tables
from vmrjax.data.annotations.odd_times import check_label_times
from vmrjax.data.annotations.queries import AnnotationFile, clip_queries
from vmrjax.data.dataset import Provenance
from vmrjax.data.features.source import FeatureSource, open_features
from vmrjax.data.features.survey import FeatureSurvey, present_videos, survey
from vmrjax.data.footage import following_footage
from vmrjax.data.splitting import (
    Files,
    beside_their_videos,
    hold_out,
    in_distribution,
    shared_videos,
    with_copies_as_one,
    with_one_id_a_video,
)
from vmrjax.data.toy import ToyData
from vmrjax.data.video_extra import video_extra
from vmrjax.data.video_ids import first_spellings
from vmrjax.models.inputs.examples import Example, Video, gist_of
from vmrjax.ops.queries import Query
from vmrjax.ops.spans import TIE

_SAME_SECONDS = 0.5

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sources:
    """What a dataset is prepared from. Every query here has a duration."""

    queries: dict[str, list[Query]]
    # The queries whose moment is not in their video, for the splits that have any.
    absent: dict[str, list[Query]]
    provenance: dict[str, Provenance]
    # The splits that were taken out of `train`.
    held_out: list[str]
    # The queries of the inserted splits, and the dataset's own two lengths of noise.
    insertable: list[Query]
    insert_seconds: tuple[float, ...]
    features: FeatureSource | None
    survey: FeatureSurvey | None
    fingerprints: dict[str, str]
    insert_at: str = "start"

    def example(self, query: Query) -> Example:
        """Returns the query with a video that reads from the source of features."""
        if self.features is None or not self.survey:
            return Example.without_features(query)
        read = functools.partial(self.features.read, query.video)
        video = Video(query.video, query.duration or 0, self.survey.rows[query.video], read)
        return Example(video, query.sentence, query.spans)


def read_sources(settings: Settings, tests_only: bool = False) -> Sources:
    data = settings.data
    files, features = _open(data, tests_only)
    surveyed = None
    if data.videos and isinstance(features, video_extra().VideoFiles):
        # A missing video is refused before the slow part.
        _videos_with_features(files, features, data)
        features.encode()
    if features is not None:
        surveyed = survey(features, _videos_with_features(files, features, data))
    files = {split: with_durations(file, surveyed, data.seconds_per_row) for split, file in files.items()}
    fingerprints = _fingerprints(files.values()) | ({"features": surveyed.digest} if surveyed else {})
    firsts = same_videos(files.values(), features)
    for name in dict.fromkeys(file.name for file in files.values()):
        own = [query for file in files.values() if file.name == name for query in file.queries]
        check_label_times(name, own, is_trusted=bool(data.time_unit))
    originals = with_copies_as_one(firsts, surveyed.contents) if surveyed and data.hold_out == "by_content" else firsts
    files, held_out = hold_out(files, features, data.validation_share, data.hold_out, originals)

    queries, absent, provenance = {}, {}, {}
    for split, file in files.items():
        usable = [query for query in file.queries if features is None or query.video in features]
        _require_durations([query for query in usable if not query.is_absent], file)
        usable = with_one_id_a_video(usable, firsts)
        present, absent[split] = ([one for one in usable if one.is_absent == kind] for kind in (False, True))
        as_written = split.startswith("test") and settings.evaluation.labels == "as_written"
        queries[split], clipped, dropped = (present, 0, 0) if as_written else clip_queries(present)
        provenance[split] = Provenance(file.name, clipped, dropped, skipped=len(file.queries) - len(usable))
        if not queries[split]:
            raise UserError(
                f"{file.name}: no query is left for {split}: {provenance[split].skipped:,} have no features in "
                f"{data.features or data.videos or 'any folder'}, {len(absent[split]):,} are absent, and {dropped:,} "
                "have an empty span. Every split needs at least one with a moment."
            )
    absent = {
        split: found for split, found in _uncontested(beside_their_videos(absent, queries), queries).items() if found
    }
    for split, found in absent.items():
        _require_durations(found, files[split])
    _warn({split: found + absent.get(split, []) for split, found in queries.items()}, surveyed, data.seconds_per_row)
    tests = queries[in_distribution(queries)]
    median = statistics.median(durations_of(tests).values())
    seconds = dataset_settings(data.dataset).data.insert_seconds or (median / 3, median / 2)
    insertable = _short_moments(tests, data.insert_below_share)
    return Sources(queries, absent, provenance, held_out, insertable, seconds, features, surveyed, fingerprints)


def same_videos(files: Iterable[AnnotationFile], features: FeatureSource | None) -> dict[str, str]:
    """Maps each id in the files to the first one that means the same video."""

    def place(video: str) -> str:
        return features.place(video) if features is not None and video in features else ""

    return first_spellings((query.video for file in files for query in file.queries), place)


def with_features(
    files: Sequence[AnnotationFile], data: DataSettings, only_shows: bool = False
) -> tuple[list[AnnotationFile], FeatureSurvey | None]:
    """Returns the files with one id for each video and the durations that `data.features` gives, and their survey."""
    source = open_features(data.features, data.unit_streams) if data.features else None
    surveyed = None
    if source is not None:
        videos = (query.video for file in files for query in file.queries)
        surveyed = survey(source, present_videos(source, videos, "features", data.features))
    firsts = same_videos(files, source)
    found = []
    for file in files:
        file = with_durations(file, surveyed, data.seconds_per_row)
        check_label_times(file.name, file.queries, is_trusted=only_shows or bool(data.time_unit))
        found.append(dataclasses.replace(file, queries=with_one_id_a_video(file.queries, firsts)))
    return found, surveyed


def contested(absent: Sequence[Query], present: Iterable[Query]) -> list[Query]:
    """Returns the absent queries whose sentence also has a moment in the same video."""
    videos = {query.video for query in absent}
    said = {(query.video, gist_of(query.sentence)) for query in present if query.video in videos}
    return [query for query in absent if (query.video, gist_of(query.sentence)) in said]


def durations_of(queries: Iterable[Query]) -> dict[str, float]:
    return {query.video: query.duration for query in queries if query.duration}


def with_durations(
    file: AnnotationFile, surveyed: FeatureSurvey | None, seconds_per_row: float | None
) -> AnnotationFile:
    """Returns the file with each video's measured duration, or else the annotations', or else a stated rate's."""
    if not surveyed:
        return file
    corrected = {}

    def duration(query: Query) -> float | None:
        measured = surveyed.durations.get(query.video)
        if measured and not (query.duration and abs(query.duration - measured) <= _SAME_SECONDS):
            if query.duration:
                corrected[query.video] = f"{query.video} ({measured:g} s, not {query.duration:g})"
            return measured
        if query.duration or not seconds_per_row or query.video not in surveyed.rows:
            return query.duration
        return surveyed.rows[query.video] * seconds_per_row

    queries = [dataclasses.replace(query, duration=duration(query)) for query in file.queries]
    if corrected:
        _log.warning("%s: these videos' own durations are used: %s", file.name, first_few(list(corrected.values()), 3))
    return dataclasses.replace(file, queries=queries)


def _open(data: DataSettings, tests_only: bool) -> tuple[Files, FeatureSource | None]:
    if data.dataset == "toy":
        if data.annotations or data.features or data.videos:
            raise UserError("The toy dataset is generated and reads no files. For your own, use --config=custom:MODEL.")
        toy = ToyData()
        return toy.files, toy
    if data.dataset == "custom":
        files = by_split(following_footage(read_tables(data.annotations, data), data), tests_only)
    else:
        files = read_benchmark(data.dataset, data.annotations, tests_only, data.swap_val_and_test)
    if data.videos and data.features:
        raise UserError("Give --config.data.videos or --config.data.features, not both.")
    if data.videos:
        return files, video_extra().VideoFiles(data, (query.video for file in files.values() for query in file.queries))
    return files, open_features(data.features, data.unit_streams) if data.features else None


def _fingerprints(files: Iterable[AnnotationFile]) -> dict[str, str]:
    """Returns a hash of each file and its queries, whose durations may come from elsewhere. Splits may share a file."""
    digests: dict[str, str] = {}
    for file in files:
        content = digests.get(file.name, "") + file.digest + repr(file.queries)
        digests[file.name] = hashlib.sha256(content.encode()).hexdigest()
    return digests


def _videos_with_features(files: Files, features: FeatureSource, data: DataSettings) -> list[str]:
    named_in = {query.video: file.name for file in files.values() for query in file.queries}
    missing = [video for video in named_in if video not in features]
    examples = first_few([f"{video} ({named_in[video]})" for video in missing])
    setting, lack = ("videos", "usable files") if data.videos else ("features", "features")
    place = data.videos or data.features
    present = present_videos(features, named_in, setting, place)
    if missing and data.missing == "error":
        raise UserError(
            f"{place}: no {lack} for {len(missing):,} of the {len(named_in):,} annotated videos: {examples}. "
            "Add them, or pass --config.data.missing=skip to leave their queries out."
        )
    return sorted(present)


def _require_durations(queries: list[Query], file: AnnotationFile) -> None:
    if lacking := list(dict.fromkeys(query.video for query in queries if query.duration is None)):
        remedy = "Add a duration column"
        if file.format == "Charades-STA":
            remedy = "Put Charades_v1_train.csv and Charades_v1_test.csv beside it"
        raise UserError(
            f"{file.name}: no duration for {len(lacking):,} video(s): {first_few(lacking)}. {remedy}, or state "
            "how many seconds a row of the features covers with --config.data.seconds_per_row=SECONDS."
        )


def _uncontested(absent: dict[str, list[Query]], present: dict[str, list[Query]]) -> dict[str, list[Query]]:
    """Leaves out the absent queries that another label contradicts: whoever gave times has seen the moment."""
    doubted = contested([*itertools.chain(*absent.values())], itertools.chain(*present.values()))
    if doubted:
        examples = first_few([f"{query.video}: {query.sentence!r:.60}" for query in doubted], 3)
        _log.warning("%s absent queries also have a moment there, and are left out: %s", f"{len(doubted):,}", examples)
    left_out = set(doubted)
    return {split: [query for query in found if query not in left_out] for split, found in absent.items()}


def _short_moments(queries: list[Query], share: float | None) -> list[Query]:
    """Returns the queries below that share of their video. DCM omits longer ones, which the whole video would hit."""
    if share is None:
        return queries
    longest = [max(end - start for start, end in query.spans) / (query.duration or 1) for query in queries]
    short = [query for query, length in zip(queries, longest, strict=True) if length < share - TIE]
    if not short:
        raise UserError(f"--config.data.insert_below_share={share}: no test moment is that short. Raise it.")
    return short


def _warn(queries: dict[str, list[Query]], surveyed: FeatureSurvey | None, seconds_per_row: float | None) -> None:
    videos = {split: {query.video for query in found} for split, found in queries.items()}
    for sentence in shared_videos(videos, surveyed.contents if surveyed else None):
        _log.warning("%s", sentence)
    durations = durations_of(query for found in queries.values() for query in found)
    if surveyed and (odd := surveyed.disagreements(durations, seconds_per_row)):
        _log.warning("The features of %s video(s) do not fit their duration: %s", f"{len(odd):,}", first_few(odd, 3))
