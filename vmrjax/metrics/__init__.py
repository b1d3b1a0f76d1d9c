"""IoU, recall, discounted recall and mIoU on NumPy or JAX arrays. `vmrjax train` and `vmrjax score` use the same."""

from vmrjax.metrics.ranking import discounted_hits, discounted_recall, hits, mean_iou, recall, top_iou
from vmrjax.ops.spans import iou

__all__ = ["discounted_hits", "discounted_recall", "hits", "iou", "mean_iou", "recall", "top_iou"]
