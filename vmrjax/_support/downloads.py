"""What `vmrjax fetch` can download, and where it is kept. Nothing here touches the network."""

from pathlib import Path
from typing import NamedTuple

from vmrjax._support.errors import UserError
from vmrjax._support.files import home_folder

_GITHUB = "https://raw.githubusercontent.com"
_STANFORD = "https://nlp.stanford.edu/data"
_TAN = f"{_GITHUB}/microsoft/VideoX/1744b2159c3d11694f94dab4fcde8660c685e79a/2D-TAN/data"
_CD = f"{_GITHUB}/yytzsy/grounding_changing_distribution/83b07d484104e2b5a33da9e17352aeabcc10fe5a"
_DIDEMO = f"{_GITHUB}/LisaAnne/LocalizingMoments/b6a555c8134581305d0ed4716fbc192860e0b88c/data"
_QVHIGHLIGHTS = f"{_GITHUB}/jayleicn/moment_detr/b7e553ac3b0c898ee6b85e03ee507c064eab89ca/data"


class VectorSet(NamedTuple):
    site: str
    archive: str
    file: str
    note: str


class AnnotationSet(NamedTuple):
    site: str
    # The number of queries in each split, where we know it, which is what a download is checked against.
    queries: dict[str, int]
    other_files: tuple[str, ...] = ()
    note: str = ""


VECTOR_SETS = {
    "glove.6B": VectorSet(_STANFORD, "glove.6B.zip", "glove.6B.300d.txt", "It is a download of 822 MB."),
    "glove.840B": VectorSet(
        _STANFORD, "glove.840B.300d.zip", "glove.840B.300d.txt", "It is a download of 2 GB, and over 5 GB unpacked."
    ),
}
_CHARADES_TERMS = "Charades is under the Allen Institute's non-commercial licence."
ANNOTATION_SETS = {
    "charades_sta": AnnotationSet(
        f"{_TAN}/Charades-STA",
        {"train": 12_408, "test": 3_720},
        ("Charades_v1_train.csv", "Charades_v1_test.csv"),
        _CHARADES_TERMS,
    ),
    "charades_cd": AnnotationSet(
        f"{_CD}/Charades-CD", {"train": 11_071, "val": 859, "test_iid": 823, "test_ood": 3_375}, (), _CHARADES_TERMS
    ),
    "activitynet": AnnotationSet(f"{_TAN}/ActivityNet", {"train": 37_421, "val": 17_505, "test": 17_031}),
    "activitynet_cd": AnnotationSet(f"{_CD}/ActivityNet-CD", {"val": 3_521, "test_iid": 3_443, "test_ood": 13_578}),
    "tacos": AnnotationSet(f"{_TAN}/TACoS", {"train": 9_790, "val": 4_436, "test": 4_001}),
    "didemo": AnnotationSet(_DIDEMO, {"val": 4_180, "test": 4_021}),
    "qvhighlights": AnnotationSet(
        _QVHIGHLIGHTS, {"train": 7_218, "val": 1_550, "test": 1_542}, note="QVHighlights is under CC BY-NC-SA 4.0."
    ),
}


def fetched_folder(name: str) -> Path:
    """Returns a download's folder, which exists only once the download is whole and checked."""
    return home_folder() / name


def vector_file(words: str) -> Path:
    """Returns the file that `words` means: a path, or the name of a set that `vmrjax fetch` downloads."""
    if words not in VECTOR_SETS:
        return Path(words).expanduser()
    path = fetched_folder(words) / VECTOR_SETS[words].file
    if not path.exists():
        raise UserError(
            f"This preset uses the word vectors {words}, which are not in {path.parent}. Run `vmrjax fetch {words}`, "
            "or pass --config.data.words=FILE, or --config.data.words=learned."
        )
    return path
