"""Brings a job's batches to the devices: by pointing into data that stays there, or by streaming whole batches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vmrjax._support.errors import UserError
from vmrjax._support.memory import memory_errors, room_for_data
from vmrjax._support.sharding import WHOLE, Shard, copy_for_pmap, replicate, shard_of
from vmrjax.config.settings import Settings
from vmrjax.data.batches import draft_batch, make_batch
from vmrjax.data.loading import training_batches, workers_for
from vmrjax.data.resident import Resident, ResidentBatch, Tables
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import Batch, PadShapes, Pool
from vmrjax.models.inputs.examples import Example
from vmrjax.training.hosts import on_first
from vmrjax.training.lengths import Stages, shapes_after
from vmrjax.training.mesh import Sent, shard_batch
from vmrjax.training.step import AnyBatch

# It yields each step's microbatches.
Loader = AbstractContextManager[Iterator[list[Any]]]

_SMALL_STEPS_PER_CALL = 8
# Enough to meet a length that one batch in twenty has. A rarer one is compiled when it comes up.
_PREVIEWED_STEPS = 64


class Feed:
    """`examples` are the queries of an epoch, and `pool` is what methods draw from."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        examples: Sequence[Example],
        pool: Pool,
        vocabulary: Vocabulary,
        stages: Stages,
    ) -> None:
        self._train, self._seed, self._model, self._examples = settings.train, settings.seed, model, examples
        self._pool, self._vocabulary, self.stages = pool, vocabulary, stages
        self._make = functools.partial(make_batch, model, pool=pool, vocabulary=vocabulary)
        if self._train.loader == "resident":
            self._check_resident("--config.train.loader=resident", "Use --config.train.loader=stream.")

    def sample(self, size: int) -> Batch:
        return self._make(self._examples[:size], np.random.default_rng(0), pad_shapes=self.stages[0])

    @functools.cached_property
    def is_resident(self) -> bool:
        if self._train.loader != "auto":
            return self._train.loader == "resident"
        # Hosts may differ in their memory, and must run the same step.
        return not self._model.hooks_on_the_host() and on_first(lambda: self.resident.size <= room_for_data())

    @property
    def steps_per_call(self) -> int:
        if not self.is_resident or self._train.accumulate > 1:
            return 1
        return self._train.steps_per_call or (1 if self._model.backbone.has_large_arrays else _SMALL_STEPS_PER_CALL)

    @functools.cached_property
    def resident(self) -> Resident:
        cuts = sum(method.moves_moments for method in self._model.methods.values())
        dtype = jnp.bfloat16 if self._model.precision == "bfloat16" else np.float32
        return Resident(self._pool, self._model.backbone, self._vocabulary, self.stages[0], cuts, dtype)

    def describe(self) -> str:
        if self.is_resident:
            return f"The training data stays on the device ({self.resident.size / 1e6:,.0f} MB)"
        streams = f"The training data streams through {f'{self._workers} worker(s)' if self._workers else 'threads'}"
        if hooks := self._model.hooks_on_the_host():
            return f"{streams}, since {' and '.join(hooks)} must run on the host"
        return f"{streams} (on the device it would take {self.resident.size / 1e6:,.0f} MB)"

    def for_mesh(self, steps: range, mesh: Mesh) -> Loader:
        """All that it yields is on the devices already, but for a resident batch's pointers."""
        if self.is_resident:
            return self._pointing(steps, shard_of(mesh), self._tables(functools.partial(replicate, mesh=mesh)))
        return self._streaming(steps, shard_of(mesh), functools.partial(shard_batch, mesh=mesh))

    def preview(self, first: int, mesh: Mesh, like: AnyBatch) -> Loader:
        """Yields batches with the shapes of the stage that begins at `first`. `like` is one from `for_mesh`."""
        steps, stages = range(first, first + _PREVIEWED_STEPS), {0: self.stages[first]}
        if isinstance(like, ResidentBatch):
            return self._pointing(steps, WHOLE, like.tables, stages)
        return self._loader(steps, self._make, stages, then=lambda batches: [shard_batch(one, mesh) for one in batches])

    def for_own_loop(self, steps: range, devices: int | None, resident: bool) -> Iterator[AnyBatch]:
        shard = Shard(0, 1, devices) if devices else WHOLE
        if not resident:
            with self._streaming(steps, shard, lambda batch: _for_pmap(batch, devices)) as loaded:
                yield from (batch for (batch,) in loaded)
            return
        self._check_resident("batches(resident=True)", "Use batches().")
        place = functools.partial(copy_for_pmap, devices=devices) if devices else jax.device_put
        with self._pointing(steps, shard, self._tables(place)) as loaded:
            yield from (dataclasses.replace(one, pointers=_for_pmap(one.pointers, devices)) for (one,) in loaded)

    @functools.cached_property
    def _workers(self) -> int:
        """On a CPU, the step needs the cores."""
        if self._train.workers is not None or jax.default_backend() == "cpu":
            return self._train.workers or 0
        return workers_for(sum(array.nbytes for array in jax.tree.leaves(self.sample(self._train.batch_size))))

    def _check_resident(self, asked: str, advice: str) -> None:
        if hooks := self._model.hooks_on_the_host():
            raise UserError(f"{asked}: {' and '.join(hooks)} must run on the host. {advice}")

    def _tables(self, place: Callable[[Tables], Tables]) -> Tables:
        doing = f"putting {self.resident.size / 1e9:.1f} GB of training data on the device"
        with memory_errors(doing, "Stream it instead: --config.train.loader=stream, or plain batches()."):
            return jax.block_until_ready(place(self.resident.tables()))

    def _pointing(self, steps: range, shard: Shard, tables: Tables, stages: Stages | None = None) -> Loader:
        def point(examples: Sequence[Example], random: np.random.Generator, pad_shapes: PadShapes) -> ResidentBatch:
            draft = draft_batch(self._model, examples, random, self._pool, pad_shapes)
            return ResidentBatch(tables, *self.resident.point(draft, pad_shapes, shard))

        return self._loader(steps, point, stages or self.stages)

    def _streaming(self, steps: range, shard: Shard, then: Callable[[Batch], Any]) -> Loader:
        make = functools.partial(self._make, shard=shard)
        return self._loader(
            steps, make, self.stages, workers=self._workers, then=lambda batches: list(map(then, batches))
        )

    def _loader(self, steps: range, make: Callable[..., AnyBatch], stages: Stages, **options: Any) -> Loader:
        whole = self._train.batch_size
        size = whole // self._train.accumulate

        def make_step(examples: Sequence[Example], random: np.random.Generator, step: int) -> list[AnyBatch]:
            pad_shapes = shapes_after(step, stages)
            return [make(examples[at : at + size], random, pad_shapes=pad_shapes) for at in range(0, whole, size)]

        return training_batches(self._examples, make_step, batch_size=whole, seed=self._seed, steps=steps, **options)


def _for_pmap(batch: Sent, devices: int | None) -> Sent:
    """Gives each device its shard of the videos, and all of the queries, which are small."""
    if not devices:
        return batch
    copies: Any = jax.tree.map(lambda array: np.broadcast_to(array, (devices, *array.shape)), batch)
    return copies._replace(
        videos={name: rows.reshape(devices, -1, *rows.shape[1:]) for name, rows in batch.videos.items()}
    )
