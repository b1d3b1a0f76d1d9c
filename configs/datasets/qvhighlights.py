"""QVHighlights: videos of 150 seconds, with several true windows for a query, scored by mAP."""

from vmrjax.config.settings import PROTOCOLS

SETTINGS = PROTOCOLS["qvhighlights"] | {"train.select_by": ("MR-full-mAP",)}
