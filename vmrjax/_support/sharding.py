"""One data-parallel axis over all devices: which part of a batch a host reads, and how arrays are placed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

Item = TypeVar("Item")

_AXIS = "batch"


class Shard(NamedTuple):
    """The part of a batch's videos that one host reads."""

    host: int
    hosts: int
    devices: int

    def of(self, videos: Sequence[Item]) -> Sequence[Item]:
        """Returns this host's videos. Copies of the first, which no query uses, pad them to fit the devices."""
        videos = [*videos, *[videos[0]] * (-len(videos) % self.devices)]
        each = len(videos) // self.hosts
        return videos[self.host * each : (self.host + 1) * each]


WHOLE = Shard(host=0, hosts=1, devices=1)


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    # In order of host, so that each host's rows lie together. Explicit axes, the default, refuse batch-wide terms.
    devices = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))


def shard_of(mesh: Mesh) -> Shard:
    return Shard(jax.process_index(), jax.process_count(), mesh.size)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, _AXIS))


def replicate(arrays: Any, mesh: Mesh) -> Any:
    """Puts a copy of the arrays on each device. Every host must pass the same arrays."""

    def place(array: Any) -> jax.Array:
        if isinstance(array, jax.Array) and (jax.process_count() == 1 or array.sharding == replicated(mesh)):
            # A detour through NumPy would share the memory, and a step could then not reuse it.
            return jax.device_put(array, replicated(mesh))
        return _place(np.asarray(array), replicated(mesh))

    return jax.tree.map(place, arrays)


def shard_rows(arrays: Any, mesh: Mesh, axis: int = 0) -> Any:
    """Splits an axis of arrays that every host has whole. A method's rows may not divide; those are copied."""
    split = by_rows(mesh, axis)
    return jax.tree.map(lambda rows: _place(rows, replicated(mesh) if rows.shape[axis] % mesh.size else split), arrays)


def shard_videos(videos: dict[str, Any], mesh: Mesh, axis: int = 0) -> dict[str, Any]:
    """Joins the hosts' shards into global arrays."""
    return {name: jax.make_array_from_process_local_data(by_rows(mesh, axis), rows) for name, rows in videos.items()}


def copy_for_pmap(arrays: Any, devices: int) -> Any:
    """Returns the arrays with a leading axis of copies, each of which lies on the device that `jax.pmap` gives it."""
    sharding = by_rows(make_mesh(jax.local_devices()[:devices]))
    return jax.tree.map(
        lambda array: jax.make_array_from_callback((devices, *array.shape), sharding, lambda _: array[None]), arrays
    )


def _place(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    # Between hosts, `device_put` would first compare the array with everyone's.
    if sharding.is_fully_addressable:
        return jax.device_put(array, sharding)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
