"""Finds each benchmark's files, under the names that its authors and the known code bases use."""

from pathlib import Path

from vmrjax._support.downloads import fetched_folder
from vmrjax._support.errors import UserError, check_known, file_errors
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.reader import read_annotations

Layout = dict[str, str]

_SPLITS = ("train", "val", "test")
_CD_SPLITS = ("train", "val", "test_iid", "test_ood")


def _named(pattern: str, splits: tuple[str, ...]) -> Layout:
    return {split: pattern.format(split) for split in splits}


# The first layout is the one that `vmrjax fetch` downloads. Lighthouse's end in `_release.jsonl`.
LAYOUTS: dict[str, list[Layout]] = {
    "charades_sta": [
        _named("charades_sta_{}.txt", ("train", "test")),
        _named("charades_{}_release.jsonl", ("train", "test")),
    ],
    "charades_cd": [_named("charades_{}.json", _CD_SPLITS)],
    "activitynet": [
        _named("{}.json", _SPLITS),
        {"train": "train.json", "val": "val_1.json", "test": "val_2.json"},
        _named("activitynet_{}_release.jsonl", _SPLITS),
        {"train": "activitynet_train_release.jsonl", "test": "activitynet_val_release.jsonl"},
    ],
    "activitynet_cd": [_named("anet_{}.json", _CD_SPLITS)],
    "didemo": [_named("{}_data.json", _SPLITS)],
    "tacos": [_named("{}.json", _SPLITS), _named("tacos_{}_release.jsonl", _SPLITS)],
    "qvhighlights": [
        _named("highlight_{}_release.jsonl", ("train", "val")) | {"test": "highlight_test_with_gt.jsonl"},
        # The test file of the release has no labels.
        {"train": "highlight_train_release.jsonl", "test": "highlight_val_release.jsonl"},
    ],
}


def read_benchmark(
    dataset: str, folder: str, tests_only: bool = False, swap: bool = False
) -> dict[str, AnnotationFile]:
    """Returns each split's queries, as written. `swap` exchanges the files of `val` and `test`."""
    check_known(dataset, [*LAYOUTS, "custom", "toy"], f"Unknown dataset '{dataset}'")
    advice = f"Set --config.data.annotations to the folder that holds {', '.join(LAYOUTS[dataset][0].values())}."
    root = Path(folder).expanduser() if folder else fetched_folder(dataset)
    if not folder and not root.exists():
        raise UserError(f"No annotations were given for {dataset}. {advice} Or run `vmrjax fetch {dataset}`.")
    with file_errors(root, "open the annotation folder", advice):
        present = {path.name for path in root.iterdir()}
    layouts = LAYOUTS[dataset]
    if swap:
        layouts = [
            names | {"val": names["test"], "test": names["val"]} for names in layouts if {"val", "test"} <= set(names)
        ]
        if not layouts:
            raise UserError(f"--config.data.swap_val_and_test: {dataset} has no such pair of files.")
    if tests_only:
        layouts = [{split: name for split, name in names.items() if split.startswith("test")} for names in layouts]
    complete = [names for names in layouts if present.issuperset(names.values())]
    names = max(complete or layouts, key=lambda names: len(present.intersection(names.values())))
    if absent := [name for name in names.values() if name not in present]:
        raise UserError(f"{root}: no {', '.join(absent)} there. {advice}")
    return {split: read_annotations(root / name) for split, name in names.items()}
