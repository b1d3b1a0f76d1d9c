"""DiDeMo: six segments of five seconds, several annotators for each query, and a protocol of its own."""

from vmrjax.config.settings import PROTOCOLS

USUAL = {"train.epochs": 20, "train.batch_size": 64}
SETTINGS = PROTOCOLS["didemo"] | {
    "data.insert_seconds": (15.0, 30.0),
    "data.one_annotator": True,
    "train.select_by": ("R@1,IoU=0.7", "R@1,IoU=1.0"),
}
