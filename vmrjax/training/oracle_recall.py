"""Oracle recall, the most that a model's proposals could score, and the windows that make up for a grid too coarse."""

import logging
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from vmrjax._support.errors import UserError
from vmrjax.config.settings import Settings
from vmrjax.models.base.model import Model
from vmrjax.models.base.prior import Prior
from vmrjax.models.inputs.examples import Example
from vmrjax.models.inputs.windows import Windows, seen_in
from vmrjax.ops.spans import TIE

_IOU = 0.5
_ENOUGH = 90.0
# A longer window is preferred until it costs this many points, since it gives more context and needs fewer passes.
_SLACK = 2.0
_TRIED = 400
# Window lengths to try, as multiples of the median moment.
_LENGTHS = 2 ** np.arange(1, 6.1, 0.25)

_log = logging.getLogger(__name__)


def choose_window(model: Model | Prior, examples: Sequence[Example], settings: Settings) -> float | None:
    """Logs the oracle recall on `examples`, and returns the seconds of the windows to use, if any."""
    best_iou = model.best_iou if isinstance(model, Prior) else model.backbone.best_iou
    # To a blind model every window looks alike, so it could not even answer from where moments lie in the whole
    # video. Zero-shot search takes any length.
    can_merge, seconds = False, None
    if isinstance(model, Model) and model.uses_video:
        can_merge, seconds = model.backbone.scores_compare, settings.data.window_seconds
    if seconds and not can_merge:
        raise UserError(
            f"--config.data.window_seconds: {settings.model.backbone}'s scores do not compare between windows. "
            "Use robust, tcn, cmi or tan."
        )
    recall = oracle_recall(best_iou, examples, None)
    _log.info("At best, this model's grid reaches R@1 %.1f%% at IoU %g on train", recall, _IOU)
    if seconds is None and can_merge and recall < _ENOUGH:
        sample = examples[:: -(-len(examples) // _TRIED)]
        median = statistics.median(end - start for example in examples for start, end in example.spans)
        lengths = {float(f"{length:.2g}") for length in median * _LENGTHS}
        recalls = {length: oracle_recall(best_iou, sample, Windows(length)) for length in lengths}
        seconds = max(length for length, found in recalls.items() if found >= max(recalls.values()) - _SLACK)
        seconds = seconds if recalls[seconds] > recall + _SLACK else None
    if seconds:
        recall = oracle_recall(best_iou, examples, Windows(seconds))
        _log.info("Training and scoring use windows of %g s, with which it reaches %.1f%%", seconds, recall)
    if recall < _ENOUGH and (isinstance(model, Model) or model.aims_at_moments):
        remedy = "robust can do better"
        if isinstance(model, Model) and can_merge:
            remedy = f"Raise --config.model.{model.backbone.resolution_setting}, or set --config.data.window_seconds"
        _log.warning(
            "%.1f%% of the training moments match no proposal, and can never be found. %s", 100 - recall, remedy
        )
    return seconds or None


def oracle_recall(best_iou: Callable[[Example], float], examples: Sequence[Example], windows: Windows | None) -> float:
    def best(example: Example) -> float:
        if windows is None:
            return best_iou(example)
        views = (seen_in(example, window) for window in windows.covering(example.video))
        near = [view for view in views if any(start < view.video.duration and end > 0 for start, end in view.spans)]
        return max(map(best_iou, near), default=0)

    return 100 * statistics.fmean(best(example) > _IOU + TIE for example in examples)
