"""Splits a training batch over the devices of all hosts."""

import dataclasses
from typing import TypeVar

import jax
from jax.sharding import Mesh

from vmrjax._support.errors import UserError
from vmrjax._support.sharding import shard_rows, shard_videos
from vmrjax.config.settings import TrainSettings
from vmrjax.data.resident import Pointers, ResidentBatch
from vmrjax.models.inputs.batches import Batch

Sent = TypeVar("Sent", Batch, Pointers)


def describe(mesh: Mesh) -> str:
    hosts = f" of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{mesh.size} {mesh.devices.flat[0].device_kind} device(s){hosts}"


def shard_batch(batch: Sent, mesh: Mesh, axis: int = 0) -> Sent:
    return shard_rows(batch._replace(videos={}), mesh, axis)._replace(videos=shard_videos(batch.videos, mesh, axis))


def placed(batch: Batch | ResidentBatch, mesh: Mesh, axis: int = 0) -> Batch | ResidentBatch:
    """Splits a resident batch's pointers. On one device, the call itself copies them over, in less time."""
    if isinstance(batch, ResidentBatch) and mesh.size > 1:
        return dataclasses.replace(batch, pointers=shard_batch(batch.pointers, mesh, axis))
    return batch


def check_batch_size(train: TrainSettings, mesh: Mesh) -> None:
    size = train.batch_size
    parts = mesh.size * train.accumulate
    if size % parts:
        lower = size - size % parts
        nearest = " or ".join(str(near) for near in (lower, lower + parts) if near)
        microbatches = f" and --config.train.accumulate={train.accumulate} microbatches" if train.accumulate > 1 else ""
        raise UserError(
            f"--config.train.batch_size={size} cannot be split over {mesh.size} device(s){microbatches}. Use {nearest}."
        )
