"""Nested dictionaries of NumPy arrays on disk, in Orbax's format. A host handles them alone."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vmrjax._support.errors import first_line, system_refusal

Tree = dict[str, Any]
# The pattern of what Orbax adds to a folder's name until it is whole.
BEING_WRITTEN = ".orbax-checkpoint-tmp*"
# Orbax would give up on a slow disk after minutes.
_PATIENCE_SECONDS = 24 * 3600


def write_tree(folder: Path, tree: Tree) -> None:
    """Writes the tree, and raises an `OSError` if the disk refuses."""
    with _refusals_as_os_errors():
        _checkpointer().save(folder.resolve(), tree)
    # Orbax needs only that this mark is there, and writes this machine's path into it.
    for mark in folder.glob("commit_success.txt"):
        mark.write_text("Checkpoint commit was successful\n")


def start_writing_trees(folder: Path, trees: Mapping[str, Tree], seal: Callable[[Path], None]) -> Callable[[], None]:
    """Writes each tree below the folder, in the background. Returns a function that waits, and raises as `write_tree`.

    `seal` may add files once the trees are written, and only then does the folder get its name.
    """
    import orbax.checkpoint as ocp

    folder, alone = folder.resolve(), _alone()
    writer = ocp.AsyncCheckpointer(
        ocp.CompositeCheckpointHandler(
            composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
            **{name: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone) for name in trees},
        ),
        multiprocessing_options=alone,
        async_options=ocp.options.AsyncOptions(
            timeout_secs=_PATIENCE_SECONDS,
            create_directories_asynchronously=False,
            post_finalization_callback=lambda: seal(next(folder.parent.glob(folder.name + BEING_WRITTEN))),
        ),
    )
    with _refusals_as_os_errors():
        writer.save(folder, args=ocp.args.Composite(**{name: ocp.args.PyTreeSave(one) for name, one in trees.items()}))
    return _refusals_as_os_errors()(writer.wait_until_finished)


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
