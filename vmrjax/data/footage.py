"""Finds the videos of the page's labels by their content, so that none is trained on against other footage."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from vmrjax._support.errors import UserError, first_few
from vmrjax.config.settings import DataSettings
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.features.listing import list_videos
from vmrjax.data.features.records import content_of
from vmrjax.data.features.source import open_features
from vmrjax.data.video_ids import NameIndex

# The SHA-256 of the video of that name. It is '' if there is no such video, and None if its features do not say.
_DigestOf = Callable[[str], str | None]

_log = logging.getLogger(__name__)


def following_footage(files: list[AnnotationFile], data: DataSettings) -> list[AnnotationFile]:
    """Gives each query its video's present name, and leaves out those whose video was replaced or is gone."""
    if not (data.videos or data.features) or not any(query.footage for file in files for query in file.queries):
        return files
    names, digest_of = _of_videos(data.videos) if data.videos else _of_features(data.features)
    by_digest = functools.cache(lambda: {digest_of(name): name for name in reversed(names)})

    @functools.cache
    def name_now(video: str, digest: str) -> str | None:
        return video if not digest or digest_of(video) in (digest, None) else by_digest().get(digest)

    followed = []
    for file in files:
        named = [(query, name_now(query.video, query.footage)) for query in file.queries]
        lost = [query.video for query, name in named if not name]
        about = (
            f"{data.videos or data.features} lacks the footage that was labelled: {first_few([*dict.fromkeys(lost)])}"
        )
        if len(lost) == len(named):
            raise UserError(f"{file.name}: no label is left, since {about}.")
        if lost:
            _log.warning("%s: %s label(s) are left out, since %s", file.name, f"{len(lost):,}", about)
        queries = [dataclasses.replace(query, video=name) for query, name in named if name]
        followed.append(dataclasses.replace(file, queries=queries))
    return followed


def _of_videos(place: str) -> tuple[Sequence[str], _DigestOf]:
    videos = list_videos(Path(place).expanduser())
    files = NameIndex(videos.items())
    return list(videos), lambda name: content_of(found[0]).digest if len(found := files.find(name)) == 1 else ""


def _of_features(place: str) -> tuple[Sequence[str], _DigestOf]:
    features = open_features(place)

    def digest_of(name: str) -> str | None:
        if name not in features:
            return ""
        return record.video_sha256 if (record := features.record(name)) else None

    return features.names, digest_of
