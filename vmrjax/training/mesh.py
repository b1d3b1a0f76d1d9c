"""The devices of a run, on all its hosts, as one data-parallel axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from vmrjax.data.batches import Arrays, Batch, Share
from vmrjax.errors import UserError

_AXIS = "batch"


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    # In order of host, so that each host's rows lie together. Explicit axes, the default, refuse batch-wide terms.
    devices = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))


def share_of(mesh: Mesh) -> Share:
    return Share(jax.process_index(), jax.process_count(), mesh.size)


def describe(mesh: Mesh) -> str:
    hosts = f" of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{mesh.size} {mesh.devices.flat[0].device_kind} device(s){hosts}"


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(_AXIS))


def replicate(arrays: Any, mesh: Mesh) -> Any:
    """Every host must have the same arrays."""

    def place(array: Any) -> jax.Array:
        if isinstance(array, jax.Array) and (jax.process_count() == 1 or array.sharding == replicated(mesh)):
            # A detour through NumPy would share the memory, and a step could then not reuse it.
            return jax.device_put(array, replicated(mesh))
        return _place(np.asarray(array), replicated(mesh))

    return jax.tree.map(place, arrays)


def shard_rows(arrays: Any, mesh: Mesh) -> Any:
    """Splits the first axis of arrays that every host has whole. A method's rows may not divide; those are copied."""
    return jax.tree.map(lambda rows: _place(rows, replicated(mesh) if len(rows) % mesh.size else by_rows(mesh)), arrays)


def shard_videos(videos: Arrays, mesh: Mesh) -> Arrays:
    """Joins the hosts' shares."""
    return {name: jax.make_array_from_process_local_data(by_rows(mesh), rows) for name, rows in videos.items()}


def shard_batch(batch: Batch, mesh: Mesh) -> Batch:
    return shard_rows(batch._replace(videos={}), mesh)._replace(videos=shard_videos(batch.videos, mesh))


def check_batch_size(train: ConfigDict, mesh: Mesh) -> None:
    size, parts = train.batch_size, mesh.size * train.accumulate
    if size % parts:
        lower = size - size % parts
        nearest = " or ".join(str(near) for near in (lower, lower + parts) if near)
        turns = f" and --config.train.accumulate={train.accumulate} turns" if train.accumulate > 1 else ""
        raise UserError(
            f"--config.train.batch_size={size} cannot be split over {mesh.size} device(s){turns}. Use {nearest}."
        )


def _place(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    # Between hosts, `device_put` would first compare the array with everyone's.
    if sharding.is_fully_addressable:
        return jax.device_put(array, sharding)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
