"""Makes the splits that a dataset lacks, by video."""

import collections
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence, Set

from vmrjax._support.errors import UserError, first_few
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.features.source import FeatureSource
from vmrjax.data.video_ids import bare_id
from vmrjax.ops.queries import Query

Files = dict[str, AnnotationFile]

_log = logging.getLogger(__name__)


def in_distribution(splits: Iterable[str]) -> str:
    """Returns the test split that the inserted splits are made from, and that the others are compared with."""
    return "test_iid" if "test_iid" in splits else "test"


def hold_out(
    files: Files, features: FeatureSource | None, share: float, rule: str, firsts: Mapping[str, str]
) -> tuple[Files, list[str]]:
    """Takes `val` and `test` out of `train` where they are missing, and names those that it took.

    Videos are chosen by a hash of their id, so that seeds and the order of the rows make no difference. `rule` is
    `data.hold_out`, and `firsts` gives each id the first one of the same video.
    """
    wanted = [split for split in ("val", in_distribution(files)) if split not in files and "train" in files]
    if not wanted:
        return files, []
    train = files["train"]
    videos = {query.video for query in train.queries if features is None or query.video in features}
    distinct = videos if rule == "by_rank" else {firsts[video] for video in videos}
    with_moments = distinct
    if rule != "by_rank":
        with_moments = {firsts[query.video] for query in train.queries if query.video in videos and not query.is_absent}
    if len(with_moments) <= len(wanted):
        raise UserError(
            f"{train.name}: {len(with_moments)} usable video(s) are too few to hold {' and '.join(wanted)} out of "
            "train. Add videos with moments, or give the splits in a split column."
        )
    if rule == "by_rank":
        homes = _homes_by_rank(distinct, wanted, share)
    else:
        homes = _homes_by_hash(distinct, with_moments, wanted, share, train.name)
        homes = {video: homes[firsts[video]] for video in videos}
    files = dict(files)
    for split in ("train", *wanted):
        queries = [query for query in train.queries if homes.get(query.video, "train") == split]
        files[split] = dataclasses.replace(train, queries=queries)
    return dict(sorted(files.items(), key=lambda item: (item[0] != "train", item[0] != "val"))), wanted


def with_copies_as_one(firsts: Mapping[str, str], contents: Mapping[str, str]) -> dict[str, str]:
    """Maps the ids of videos with equal `contents` to one, so that no copy of a test video is trained on."""
    least = {contents[video]: video for video in sorted(set(firsts.values()), reverse=True) if video in contents}
    return {video: least[contents[first]] if first in contents else first for video, first in firsts.items()}


def _homes_by_rank(videos: Set[str], wanted: Sequence[str], share: float) -> dict[str, str]:
    """Gives each split exactly that share. Adding videos moves others, so this suits a benchmark's fixed files."""
    ranked = sorted(videos, key=lambda video: hashlib.sha256(video.encode()).digest())
    count = min(max(1, round(share * len(ranked))), (len(ranked) - 1) // len(wanted))
    return {video: split for index, split in enumerate(wanted) for video in ranked[index * count : (index + 1) * count]}


def _homes_by_hash(
    videos: Set[str], with_moments: Set[str], wanted: Sequence[str], share: float, name: str
) -> dict[str, str]:
    """Gives each video a split by its own id alone: `val` has the lowest hashes, and `test` the highest.

    No such rule can promise every split a video with a moment, so one without borrows the nearest until it has its own.
    """
    draws = {video: int.from_bytes(hashlib.sha256(bare_id(video).encode()).digest()[:8]) / 2**64 for video in videos}
    ends = {"train": 0.5} | {split: 0.0 if split == "val" else 1.0 for split in wanted}
    homes = {
        video: next((split for split in wanted if abs(draws[video] - ends[split]) < share), "train")
        for video in sorted(videos)
    }
    for split in [split for split in ends if split not in map(homes.get, with_moments)]:
        sizes = collections.Counter(map(homes.get, with_moments))
        spare = [video for video in sorted(with_moments) if sizes[homes[video]] > 1]
        borrowed = min(spare, key=lambda video: abs(draws[video] - ends[split]))
        _log.warning(
            "%s: none of these few videos falls to %s, so it borrows %s from %s. That video may go back as labels are "
            "added, and the figures before and after would not compare. A split column prevents that",
            *(name, split, borrowed, homes[borrowed]),
        )
        homes[borrowed] = split
    sizes = collections.Counter(map(homes.get, with_moments))
    for split in wanted:
        if sizes[split] <= share * len(with_moments) / 2:
            _log.warning(
                "%s: by chance only %d of %d videos fall to %s, which makes its figures rough. "
                "--config.data.hold_out=by_rank gives it its full share, and a split column lets you choose",
                *(name, sizes[split], len(with_moments), split),
            )
    return homes


def beside_their_videos(
    absent: Mapping[str, Sequence[Query]], present: Mapping[str, Sequence[Query]]
) -> dict[str, list[Query]]:
    """Returns each split's absent queries. They take the split and the duration of their video's present ones."""
    homes: dict[str, dict[str, float | None]] = collections.defaultdict(dict)
    for split, queries in present.items():
        for query in queries:
            homes[query.video][split] = query.duration
    placed: dict[str, list[Query]] = {split: [] for split in present}
    moved = []
    for stated, queries in absent.items():
        for query in queries:
            own = homes.get(query.video) or {stated: query.duration}
            split = stated if stated in own else next(iter(own))
            placed[split].append(dataclasses.replace(query, duration=own[split]))
            if split != stated:
                moved.append(f"{query.video} ({split}, not {stated})")
    if moved:
        examples = first_few(list(dict.fromkeys(moved)), 3)
        _log.warning("%s absent queries follow their video into another split: %s", f"{len(moved):,}", examples)
    return placed


def with_one_id_a_video(queries: Iterable[Query], firsts: Mapping[str, str]) -> list[Query]:
    return [
        query if firsts[query.video] == query.video else dataclasses.replace(query, video=firsts[query.video])
        for query in queries
    ]


def shared_videos(videos: Mapping[str, Set[str]], contents: Mapping[str, str] | None = None) -> list[str]:
    """Returns a sentence for each pair of splits that shares videos. Videos with equal `contents` count as one."""
    sentences, contents = [], contents or {}
    for first, second in itertools.combinations(videos, 2):
        named = {contents.get(video, video): video for video in sorted(videos[first])}
        twins = ((video, named.get(contents.get(video, video))) for video in sorted(videos[second]))
        if shared := [video if video in videos[first] else f"{video} (as {twin})" for video, twin in twins if twin]:
            sentences.append(f"{len(shared):,} video(s) are in both {first} and {second}: {first_few(shared, 3)}")
    return sentences
