"""Several hosts in one run. All compute the same steps, and the first alone touches the work directory."""

import collections
import concurrent.futures
import contextlib
import functools
import logging
import os
import pickle
import re
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from vmrjax._support.compilation import keep_hosts_in_step
from vmrjax._support.errors import Stopped, UserError
from vmrjax._support.sharding import by_rows, replicated
from vmrjax.config.overrides import flatten

Result = TypeVar("Result")

AUTO = "auto"
_FAULT_STATUS, _USER_ERROR_STATUS = 1, 2
_STDOUT, _STDERR = 1, 2
# What Gloo, NCCL and JAX's coordination service say of a host that is silent.
_LOST_HOST = re.compile(
    "connection (closed|reset|refused)|broken pipe|socket closed|timed out waiting|remote process exited|heartbeat",
    re.IGNORECASE,
)
# Messages are cut into pieces of these sizes, so that sending them compiles twice at most.
_SMALL_PIECE, _LARGE_PIECE = 2**12, 2**24
_LENGTH_BYTES = 8

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def joined(coordinator: str, hosts: int | None, host_index: int | None, peer_timeout: int) -> Iterator[None]:
    """Joins the other hosts. After a fault it ends the process at once, since JAX would wait for them to end too."""
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == AUTO:
        if hosts is not None or host_index is not None:
            raise UserError("--coordinator=auto finds the hosts itself. Leave out --hosts and --host_index.")
        options: dict[str, Any] = {"local_device_ids": _own_gpus()}
    else:
        options = _stated_cluster(coordinator, hosts, host_index)
    try:
        jax.distributed.initialize(**options, heartbeat_timeout_seconds=peer_timeout)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--coordinator={coordinator}: cannot join the other hosts ({str(error).splitlines()[0].rstrip('.')}). "
            "Under Slurm, start it with srun. Where JAX finds no cluster, pass --coordinator=HOST:PORT --hosts=N "
            "--host_index=I on each host."
        ) from None
    try:
        with _output_as_messages():
            _check_devices(options.get("local_device_ids"))
            yield
    except _SharedError:
        raise
    except Stopped as stop:
        if stop.by_all_hosts:
            raise
        _leave(str(stop), stop.status)
    except UserError as error:
        _leave(f"Error: {error}", _USER_ERROR_STATUS)
    except Exception as error:
        _leave(_explain(error), _FAULT_STATUS)


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(action: Callable[..., Result], *arguments: Any) -> Result:
    """Runs the action on the first host alone. Every host returns its result, or raises its `UserError`."""
    if jax.process_count() == 1:
        return action(*arguments)
    outcome: Any = None
    if is_first():
        try:
            outcome = action(*arguments)
        except UserError as error:
            outcome = _SharedError(str(error))
    outcome = pickle.loads(_from_first(pickle.dumps(outcome)))
    if isinstance(outcome, _SharedError):
        raise outcome
    return outcome


def first_then_others(action: Callable[[], Result]) -> Result:
    """Runs the action on the first host and then on the others, so that only the first fills a shared cache."""
    if jax.process_count() == 1:
        return action()
    outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()

    def act() -> None:
        try:
            outcome.set_result(action())
        except Exception as error:
            outcome.set_exception(error)

    def is_done() -> bool:
        if concurrent.futures.wait([outcome], timeout=1).done:
            outcome.result()
            return True
        return False

    if is_first():
        threading.Thread(target=act, daemon=True).start()
    # It can take hours, and a single wait that long would time out.
    while not on_first(is_done):
        pass
    return outcome.result() if is_first() else action()


def highest_of_hosts(number: int, mesh: Mesh) -> jax.Array | int:
    """Returns the highest of the hosts' numbers, without waiting for it to be computed."""
    if jax.process_count() == 1:
        return number
    own = np.full(jax.local_device_count(), number, np.int32)
    return _highest(mesh)(jax.make_array_from_process_local_data(by_rows(mesh), own))


@functools.cache
def _highest(mesh: Mesh) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(jnp.max, out_shardings=replicated(mesh))


def check_same(what: str, own: dict[str, Any]) -> None:
    own = flatten(own)
    first = on_first(lambda: own)
    if different := [name for name in first | own if first.get(name) != own.get(name)]:
        raise UserError(f"This host and the first differ in their {what}: {', '.join(different)}. Give all the same.")


class _SharedError(UserError):
    """Every host raises it, so they can end together."""


def _from_first(message: bytes) -> bytes:
    # This is the first thing that hosts compile, also when a user's own program joined them.
    keep_hosts_in_step()

    def send(content: bytes, size: int) -> bytes:
        return multihost_utils.broadcast_one_to_all(np.frombuffer(content.ljust(size), np.int32)).tobytes()

    head = send((len(message).to_bytes(_LENGTH_BYTES) + message)[:_SMALL_PIECE], _SMALL_PIECE)
    length = int.from_bytes(head[:_LENGTH_BYTES])
    starts = range(_SMALL_PIECE - _LENGTH_BYTES, length, _LARGE_PIECE)
    rest = [send(message[at : at + _LARGE_PIECE], _LARGE_PIECE) for at in starts]
    return b"".join([head[_LENGTH_BYTES:], *rest])[:length]


def _explain(error: Exception) -> str:
    """Returns the message for a fault. This host's own gets its traceback, since no other host's log will show it."""
    text = str(error).strip()
    # XLA adds NCCL's last warning, which it says may be unrelated. It is the only place that names a lack of memory.
    cause = text.partition("Last NCCL warning")[0]
    is_from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    if is_from_xla and "NCCL" in text and "out of memory" in text.lower():
        return (
            f"Error: NCCL ran out of memory on this host: {text}\n"
            "It needs GPU memory beside JAX's. Set XLA_PYTHON_CLIENT_MEM_FRACTION lower (its default is 0.75), and see "
            "that no other process uses these GPUs."
        )
    if is_from_xla and _LOST_HOST.search(cause):
        return (
            f"Error: another host has gone, or cannot be reached: {text}\n"
            "Its own log may say why. Start the same command on all hosts to go on from the latest checkpoint."
        )
    if is_from_xla and "NCCL" in text:
        return f"Error: NCCL failed on this host: {text}\nSet NCCL_DEBUG=WARN to see more."
    return "".join(traceback.format_exception(error))


def _own_gpus() -> list[int] | None:
    """Returns which of the visible GPUs this task takes. An empty list means all, and None leaves it to JAX.

    Under Slurm and Open MPI, JAX would give each task one GPU, however many there are.
    """
    environment = os.environ
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if "OMPI_MCA_orte_hnp_uri" in environment:
        counts, place = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE"), environment.get("OMPI_COMM_WORLD_LOCAL_RANK")
    else:
        counts, place = environment.get("SLURM_STEP_TASKS_PER_NODE"), environment.get("SLURM_LOCALID")
    if not counts or not place:
        return None
    # Slurm writes 2(x3),1. All tasks need as many GPUs as each other, so the fullest node decides.
    tasks = max(int(count.partition("(")[0]) for count in counts.split(","))
    if tasks == 1:
        return []
    if not (visible := environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")):
        return [int(place)]
    gpus = len(visible.split(","))
    # With --gpus-per-task=[TYPE:]N, or with its GPUs bound otherwise, a task sees only its own.
    if gpus < tasks or environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(gpus):
        return []
    each = gpus // tasks
    return list(range(int(place) * each, (int(place) + 1) * each))


def _check_devices(own_gpus: list[int] | None) -> None:
    if own_gpus and jax.default_backend() == "gpu":
        _log.info(
            "Tasks share this node, so this one takes only GPU %s of those that it sees. JAX_LOCAL_DEVICE_IDS "
            "chooses others",
            ", ".join(map(str, own_gpus)),
        )
    counts = collections.Counter(device.process_index for device in jax.devices())
    if len(set(counts.values())) > 1:
        raise _SharedError(
            f"The hosts have different numbers of devices ({', '.join(str(counts[at]) for at in sorted(counts))}). "
            "Give each as many as the others, for example with JAX_LOCAL_DEVICE_IDS=0,1."
        )


def _stated_cluster(coordinator: str, hosts: int | None, host_index: int | None) -> dict[str, Any]:
    name, _, port = coordinator.rpartition(":")
    if not name or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UserError(f"--coordinator={coordinator}: expected the first host's HOST:PORT, or auto.")
    if hosts is None or host_index is None or not 0 <= host_index < hosts:
        raise UserError("--coordinator needs --hosts=N, and this host's --host_index, from 0 to N − 1.")
    # JAX would listen on every interface, even for a run that stays on this machine.
    is_local = name == "localhost" or name.startswith("127.") or name == "[::1]"
    if host_index == 0:
        _check_port_is_free(name.strip("[]") if is_local else "", int(port))
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if is_local else None,
        "num_processes": hosts,
        "process_id": host_index,
        "cluster_detection_method": "deactivate",
    }


def _check_port_is_free(name: str, port: int) -> None:
    """Raises a `UserError` for a port that is taken, on which JAX would crash."""
    try:
        socket.create_server((name, port), family=socket.AF_INET6 if ":" in name else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"--coordinator: cannot listen on port {port}: {error.strerror}. Choose another.") from None


@contextlib.contextmanager
def _output_as_messages() -> Iterator[None]:
    """Sends standard output to standard error, since Gloo and NCCL would print among the results."""
    output = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(output, _STDOUT)
        os.close(output)


def _leave(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)
