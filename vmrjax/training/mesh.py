"""The devices of a run, as one data-parallel axis."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from vmrjax.errors import UserError

_AXIS = "batch"


def make_mesh() -> Mesh:
    # Explicit axes, the default, refuse the batch-wide terms.
    return Mesh(np.array(jax.devices()), (_AXIS,), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def shard_rows(arrays: Any, mesh: Mesh) -> Any:
    """Splits each array's first axis over the devices. A method's extra rows may not divide; those are copied."""
    by_rows = NamedSharding(mesh, PartitionSpec(_AXIS))
    return jax.device_put(
        arrays, jax.tree.map(lambda rows: replicated(mesh) if len(rows) % mesh.size else by_rows, arrays)
    )


def check_batch_size(size: int, mesh: Mesh) -> None:
    if size % mesh.size:
        lower = size - size % mesh.size
        nearest = " or ".join(str(near) for near in (lower, lower + mesh.size) if near)
        raise UserError(f"--config.train.batch_size={size} cannot be split over {mesh.size} devices. Use {nearest}.")
