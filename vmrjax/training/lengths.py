"""Which lengths a run pads its batches to, and from which step on.

Each length is one more compilation. A run starts with the longest, which holds any batch. On a CPU it takes up another
once the padding has cost as much time as compiling it does. The run's own length has no say, so that a lengthened run
ends as an unbroken one.
"""

import math
from collections.abc import Sequence

import jax

from vmrjax.config.settings import TrainSettings
from vmrjax.models.base.backbone import Backbone
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.kernels.forms import is_for_cpu

# The shapes of the batches after each of these numbers of steps. The first is 0.
Stages = dict[int, PadShapes]

# A CPU compiles a step in the time of steps whose batch size × rows × width² add up to about this.
_WORK_OF_A_COMPILATION = 3e9
_MOST_FEWER_ROWS = 3
_LEAST_SAVING = 0.01


def plan_stages(backbone: Backbone, train: TrainSettings, examples: Sequence[Example], pad_shapes: PadShapes) -> Stages:
    """Each stage adds the one shape that saves most."""
    if not backbone.max_bucket_length:
        return {0: pad_shapes}
    shapes = pad_shapes._replace(rows=min(pad_shapes.rows, backbone.max_bucket_length))
    # An accelerator waits for the host unless it takes several steps in a call, and those must have one length.
    if not is_for_cpu():
        return {0: shapes}
    size = train.batch_size // train.accumulate
    steps_a_compilation = _WORK_OF_A_COMPILATION / (train.batch_size * shapes.rows * backbone.width**2)
    # Packing would move rows between devices.
    may_pack = backbone.packs_rows and jax.device_count() == 1

    stages, step = {0: shapes}, 0
    while True:
        choices = [shapes.with_mean_rows(examples, size) if may_pack else shapes]
        if len(shapes.fewer_rows) < _MOST_FEWER_ROWS:
            choices.append(shapes.with_fewer_rows(examples, size))
        best = min(choices, key=lambda choice: choice.cost(examples, size))
        if (saving := shapes.cost(examples, size) - best.cost(examples, size)) < _LEAST_SAVING:
            return stages
        step = math.ceil(max(steps_a_compilation / saving, step + steps_a_compilation))
        stages[step] = shapes = best


def shapes_after(steps: int, stages: Stages) -> PadShapes:
    return stages[max(first for first in stages if first <= steps)]
