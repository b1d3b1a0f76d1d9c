"""Several hosts in one run. All compute the same steps, and the first alone touches the work directory."""

import concurrent.futures
import contextlib
import functools
import os
import pickle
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

from vmrjax.config.overrides import flatten
from vmrjax.errors import Stopped, UserError
from vmrjax.training.mesh import by_rows, replicated

Result = TypeVar("Result")

AUTO = "auto"
_LOST_PEER_STATUS = 1
# Messages are cut into pieces of these sizes, so that sending them compiles twice at most.
_SMALL_PIECE, _LARGE_PIECE = 2**12, 2**24


@contextlib.contextmanager
def joined(coordinator: str, hosts: int | None, host_index: int | None, peer_timeout: int) -> Iterator[None]:
    """Joins the other hosts. After a fault it ends the process at once, since JAX would wait for them to end too."""
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == AUTO:
        if hosts is not None or host_index is not None:
            raise UserError("--coordinator=auto finds the hosts itself. Leave out --hosts and --host_index.")
        options: dict[str, Any] = {}
    else:
        options = _stated_cluster(coordinator, hosts, host_index)
    try:
        jax.distributed.initialize(**options, heartbeat_timeout_seconds=peer_timeout)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--coordinator={coordinator}: cannot join the other hosts ({str(error).splitlines()[0].rstrip('.')}). "
            "Outside Slurm and Cloud TPU, pass --coordinator=HOST:PORT --hosts=N --host_index=I on each."
        ) from None
    try:
        with _output_as_messages():
            yield
    except _SharedError:
        raise
    except Stopped as stop:
        if stop.by_all_hosts:
            raise
        _leave(str(stop), stop.status)
    except UserError as error:
        _leave(f"Error: {error}", 2)
    except Exception as error:
        if not any(sign in str(error).lower() for sign in ("gloo", "nccl", "coordination", "connection")):
            _leave(traceback.format_exc(), _LOST_PEER_STATUS)
        _leave(
            f"Error: another host has gone ({str(error).splitlines()[0][:200]}). "
            "Start the same command on all hosts to go on from the latest checkpoint.",
            _LOST_PEER_STATUS,
        )


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(action: Callable[..., Result], *arguments: Any) -> Result:
    """Only the first host acts. All get its result, or its `UserError`."""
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
    """For what fills a cache: where the hosts share it, only the first does the work."""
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
    """Does not wait for the answer."""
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
    def send(content: bytes, size: int) -> bytes:
        return multihost_utils.broadcast_one_to_all(np.frombuffer(content.ljust(size), np.int32)).tobytes()

    head = send((len(message).to_bytes(8) + message)[:_SMALL_PIECE], _SMALL_PIECE)
    length = int.from_bytes(head[:8])
    starts = range(_SMALL_PIECE - 8, length, _LARGE_PIECE)
    return b"".join([head[8:], *(send(message[at : at + _LARGE_PIECE], _LARGE_PIECE) for at in starts)])[:length]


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
    """JAX would crash."""
    try:
        socket.create_server((name, port), family=socket.AF_INET6 if ":" in name else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"--coordinator: cannot listen on port {port}: {error.strerror}. Choose another.") from None


@contextlib.contextmanager
def _output_as_messages() -> Iterator[None]:
    """Gloo and NCCL report on standard output, which is for results."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)


def _leave(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)
