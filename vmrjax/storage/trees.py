"""Nested dictionaries of NumPy arrays on disk, in Orbax's format. A host handles them alone."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vmrjax._support.errors import first_line, system_refusal

Tree = dict[str, Any]
# The pattern of what Orbax adds to a folder's name until it is whole.
BEING_WRITTEN = ".orbax-checkpoint-tmp*"
_DISCARDED = ".old.partial"
_LATEST_KEPT = 2
# Orbax would give up on a slow disk after minutes.
_PATIENCE_SECONDS = 24 * 3600


def write_tree(folder: Path, tree: Tree) -> None:
    """Writes the tree, and raises an `OSError` if the disk refuses."""
    with _refusals_as_os_errors():
        _checkpointer().save(folder.resolve(), tree)
    # Orbax needs only that this mark is there, and writes this machine's path into it.
    for mark in folder.glob("commit_success.txt"):
        mark.write_text("Checkpoint commit was successful\n")


def start_writing_step(
    folder: Path, step: int, trees: Mapping[str, Tree], seal: Callable[[Path], None], also_kept: Sequence[int]
) -> Callable[[], None]:
    """Writes a checkpoint in the background. Returns a function that waits for it, and raises as `write_tree` does.

    `seal` may add files once the trees are written, and only then does the step's folder get its name. After that, all
    steps but the latest two and `also_kept` move into a hidden folder, so that a kill leaves none half deleted.
    """
    import orbax.checkpoint as ocp

    folder, alone, keep = folder.resolve(), _alone(), ocp.checkpoint_managers
    options = ocp.CheckpointManagerOptions(
        preservation_policy=keep.AnyPreservationPolicy([keep.LatestN(_LATEST_KEPT), keep.CustomSteps(also_kept)]),
        todelete_subdir=_DISCARDED,
        create=False,
        multiprocessing_options=alone,
        async_options=ocp.options.AsyncOptions(
            timeout_secs=_PATIENCE_SECONDS,
            create_directories_asynchronously=False,
            post_finalization_callback=lambda: seal(next(folder.glob(f"{step}{BEING_WRITTEN}"))),
        ),
    )
    handlers = {name: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone) for name in trees}
    with _refusals_as_os_errors():
        manager = ocp.CheckpointManager(folder, options=options, item_handlers=handlers)
        items = ocp.args.Composite(**{name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()})
        manager.save(step, args=items, force=True)
    return _refusals_as_os_errors()(manager.close)


def read_tree(folder: Path) -> Tree:
    return jax.tree.map(np.asarray, _checkpointer().restore(folder.resolve()))


def files_below(folder: Path, prefix: str = "") -> dict[str, Path]:
    """Returns each file by its relative name. Unlike `rglob`, it raises if a folder cannot be listed."""
    files: dict[str, Any] = {}
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        files |= files_below(path, f"{name}/") if path.is_dir() and not path.is_symlink() else {name: path}
    return files


@contextlib.contextmanager
def _refusals_as_os_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        # TensorStore reports the system's errors as text.
        raise OSError(errno.EIO, system_refusal(error) or first_line(error)) from error


def _alone() -> Any:
    import orbax.checkpoint as ocp

    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    alone = _alone()
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
