"""All that a training loop needs, be it ours or a user's own: the first state, each step's batch, and the step."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from vmrjax._support.compilation import QUICKLY, Compiled
from vmrjax._support.errors import UserError
from vmrjax.config.settings import Settings
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import Batch, PadShapes, Pool
from vmrjax.models.inputs.examples import Example
from vmrjax.models.inputs.windows import Windows, seen_in
from vmrjax.training.feed import Feed, Loader
from vmrjax.training.lengths import plan_stages, shapes_after
from vmrjax.training.schedule import Schedule
from vmrjax.training.step import AnyBatch, Losses, State, initial_state, make_optimiser, train_step

_log = logging.getLogger(__name__)


class Job:
    """What `make_job` returns. `steps` is the length of the run."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        examples: Sequence[Example],
        vocabulary: Vocabulary,
        pad_shapes: PadShapes,
        windows: Windows | None = None,
        absent: Sequence[Example] = (),
    ) -> None:
        self.settings, self.model = settings, model
        if absent and not any(method.teaches_absence for method in model.methods.values()):
            advice = " Add +negatives to train on them" if model.uses_video and model.backbone.scores_compare else ""
            _log.info("%s leaves the %s absent queries unused.%s", settings.model.name, f"{len(absent):,}", advice)
            absent = ()
        # The absent queries that training draws from.
        self.absent = absent
        if absent:
            seen = [seen_in(one, windows.first(one.video)) if windows else one for one in (examples[0], *absent)]
            model.backbone.check_videos([one.video for one in seen])
            needed = PadShapes.of(seen, vocabulary)
            pad_shapes = pad_shapes._replace(
                rows=max(pad_shapes.rows, needed.rows), words=max(pad_shapes.words, needed.words)
            )
        # One window shows only a sliver of its video, whereas validation looks at all of it.
        epoch = [*examples] * (settings.data.windows_per_query if windows else 1)
        self.schedule = Schedule.of(settings.train, len(epoch))
        per_epoch = math.ceil(len(epoch) / settings.train.batch_size)
        self.optimiser = make_optimiser(settings.train, self.schedule.steps, per_epoch)
        stages = {0: pad_shapes} if windows else plan_stages(model.backbone, settings.train, examples, pad_shapes)
        # The shapes that the run ends with.
        self.pad_shapes = shapes_after(self.steps - 1, stages)
        self.feed = Feed(settings, model, epoch, Pool(examples, windows, absent), vocabulary, stages)

    @property
    def config(self) -> ConfigDict:
        return self.settings.as_config()

    @property
    def steps(self) -> int:
        return self.schedule.steps

    def initial_state(self) -> State:
        def initialise(seed: np.uint32, batch: Batch) -> State:
            return initial_state(self.model, self.optimiser, seed, batch)

        return Compiled(initialise, on_cpu=QUICKLY)(np.uint32(self.settings.seed), self.feed.sample(1))

    def step(self, state: State, batch: AnyBatch, axis: str | None = None) -> tuple[State, Losses]:
        """Returns the next state and the losses. It is pure; under `jax.pmap`, pass the `axis_name` as `axis`."""
        return train_step(self.model, self.optimiser, state, batch, self.settings.seed, axis)

    def batches(self, first: int = 0, devices: int | None = None, *, resident: bool = False) -> Iterator[Any]:
        """Yields the batches after `first` steps. With `devices`, each array gains a leading axis for `jax.pmap`.

        With `resident`, the data is put on the devices once, and each batch is a few kilobytes that point into it.
        """
        if self.settings.train.accumulate > 1:
            raise UserError("train.accumulate is done by `vmrjax.train`. Leave it at 1 in a loop of your own.")
        return self.feed.for_own_loop(range(first, self.steps), devices, resident)

    def loading(self, first: int, mesh: Mesh) -> Loader:
        return self.feed.for_mesh(range(first, self.steps), mesh)
