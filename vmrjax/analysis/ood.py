"""Writes the inserted test splits as ordinary files, so that any other code base can take the same test."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax._support.files import new_folder
from vmrjax._support.progress import track
from vmrjax.config.presets import dataset_settings
from vmrjax.data.annotations.writing import as_activitynet, as_lighthouse
from vmrjax.data.features.stores import ADVICE
from vmrjax.data.insertion import INSERTED_SPLITS, Footage, insert_noise
from vmrjax.data.sources import read_sources
from vmrjax.models.inputs.examples import Example

_LIGHTHOUSE_STEMS = {"charades_sta": "charades", "charades_cd": "charades", "qvhighlights": "highlight"}


def write_ood(
    dataset: str, out: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None, *, insert: str = "noise"
) -> dict[str, Path]:
    """Writes `test_ood1` and `test_ood2` into a new folder, and returns where each is.

    `overrides` names the data, as for training. `insert` is `noise`, as in DCM, or `footage` from other test videos.
    """
    if insert not in ("noise", "footage"):
        raise UserError(f"--insert={insert}: expected noise or footage.")
    settings = dataset_settings(dataset).overridden(overrides or {})
    out = Path(out).expanduser()
    with new_folder(out, "the splits") as folder:
        sources = read_sources(settings, tests_only=True)
        if sources.features is None or not sources.survey:
            raise UserError(f"There are no features to insert into. {ADVICE}")
        examples = list(map(sources.example, sources.insertable))
        footage = Footage(example.video for example in examples)
        if insert == "footage" and len(footage) < 2:
            raise UserError("--insert=footage needs at least two test videos.")
        change = insert_noise if insert == "noise" else footage.insert
        for split, seconds in zip(INSERTED_SPLITS, settings.data.insert_seconds or sources.insert_seconds, strict=True):
            moved = [change(example, seconds, settings.data.insert_at) for example in examples]
            _write_split(folder / split, dataset, moved, [query.qid for query in sources.insertable])
    return {split: out / split for split in INSERTED_SPLITS}


def _write_split(folder: Path, dataset: str, examples: Sequence[Example], qids: Sequence[str | None]) -> None:
    videos = {example.video.name: example.video for example in examples}
    names = _file_names(list(videos))
    ordinary, lighthouse = folder / "features", folder / "lighthouse"
    for made in (ordinary, lighthouse / "features"):
        made.mkdir(parents=True)
    for video in track(list(videos.values()), f"Writing {folder.name}", "videos"):
        features = video.read()
        np.save(ordinary / f"{names[video.name]}.npy", features)
        np.savez(lighthouse / "features" / f"{names[video.name]}.npz", features=features)
    queries = [
        dataclasses.replace(example.as_query(), video=names[example.video.name], qid=qid)
        for example, qid in zip(examples, qids, strict=True)
    ]
    stem = _LIGHTHOUSE_STEMS.get(dataset, dataset)
    for path in (folder / "annotations.jsonl", lighthouse / f"{stem}_test_release.jsonl"):
        path.write_text(as_lighthouse(queries))
    if all(len(query.spans) == 1 for query in queries):
        (folder / "annotations.json").write_text(as_activitynet(queries))


def _file_names(videos: Sequence[str]) -> dict[str, str]:
    """Returns a file name for each video. An id may be a path, which must not lead out of the folder."""
    names = {video: re.sub(r'[/\\:*?"<>|\0-\x1f]|^\.', "_", video) for video in videos}
    for name, count in collections.Counter(names.values()).items():
        if count > 1:
            same = " and ".join(video for video in videos if names[video] == name)
            raise UserError(f"The videos {same} would share the file {name}.npy. Rename one.")
    return names
