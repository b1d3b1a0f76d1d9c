"""Joining a cluster of GPUs, and its faults, with stand-ins for the cluster and the GPUs."""

import contextlib
import logging
import os
import socket
import sys
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
import requests
from jax._src import clusters, distributed
from jax.experimental.compilation_cache import compilation_cache
from processes import ended, started

from vmrjax._support.compilation import Compiled
from vmrjax._support.errors import UserError
from vmrjax.training import hosts

EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
NCCL = (
    "INTERNAL: external/xla/xla/backends/gpu/collectives/nccl_communicator.cc:1: NCCL operation ncclAllReduce("
    "send_buffer.opaque(), recv_buffer.opaque(), ToNcclCount(dtype, count), nccl_dtype, ToNcclReduction(kind), comm_, "
    "stream) failed: {}. Last NCCL warning(error) log entry (may be unrelated) '{}'."
)


@pytest.fixture(autouse=True)
def settings():
    names = "cuda_visible_devices rocm_visible_devices enable_preemption_service enable_compilation_cache "
    names += "compilation_cache_dir compilation_cache_max_size persistent_cache_min_compile_time_secs"
    before = {name: jax.config.values[name] for name in (f"jax_{name}" for name in names.split())}
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture
def cluster(monkeypatch):
    """JAX's own detection, held to the two kinds that read only the environment, and with no connection."""
    monkeypatch.setattr(clusters.ClusterEnv, "_cluster_types", [clusters.OmpiCluster, clusters.SlurmCluster])
    monkeypatch.setattr(distributed, "_jax", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", distributed.State().initialize)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(hosts, "_leave", lambda message, status: sys.exit((status, message)))

    def join(environment, coordinator=("auto", None, None)):
        monkeypatch.setattr(os, "environ", environment)
        return hosts.joined(*coordinator, 60)

    return join


def slurm(tasks, place):
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "16", "SLURM_PROCID": str(place)}
    return job | {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(place)}


def open_mpi(tasks, place):
    sizes = {"SIZE": 16, "RANK": place, "LOCAL_SIZE": tasks, "LOCAL_RANK": place}
    world = {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in sizes.items()}
    return world | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (slurm("1", 0) | EIGHT, "all"),
        (slurm("1(x2)", 0), "all"),
        (slurm("8(x2)", 5) | EIGHT, "5"),
        (slurm("2(x2)", 1) | EIGHT, "4,5,6,7"),
        (slurm("3", 2) | EIGHT, "4,5"),
        (slurm("2(x3),1", 0) | EIGHT, "0,1,2,3"),
        (slurm("2", 1) | {"ROCR_VISIBLE_DEVICES": "4,5,6,7"}, "2,3"),
        (slurm("8", 5) | {"CUDA_VISIBLE_DEVICES": "0"}, "all"),
        (slurm("2", 1) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "h100:4"}, "all"),
        (slurm("2", 1) | EIGHT | {"SLURM_GPUS_PER_TASK": "4"}, "4,5,6,7"),
        (slurm("1", 0) | EIGHT | {"JAX_LOCAL_DEVICE_IDS": "2,3"}, "2,3"),
        (open_mpi(1, 0), "all"),
        (open_mpi(4, 3), "3"),
        (open_mpi(4, 3) | slurm("1", 0) | EIGHT, "6,7"),
    ],
)
def test_the_tasks_of_a_node_share_out_all_its_gpus(cluster, caplog, environment, gpus):
    with caplog.at_level(logging.INFO, "vmrjax"), cluster(environment):
        assert jax.config.values["jax_cuda_visible_devices"] == gpus
    is_our_choice = gpus != "all" and "JAX_LOCAL_DEVICE_IDS" not in environment
    assert (f"takes only GPU {gpus.replace(',', ', ')} of" in caplog.text) == is_our_choice


def test_a_stated_coordinator_takes_every_gpu_that_it_sees(cluster):
    with cluster(slurm("2", 1) | EIGHT, ("127.0.0.1:1", 2, 1)):
        assert jax.config.values["jax_cuda_visible_devices"] == "all"


def test_a_slurm_job_without_a_step_is_told_to_use_srun(cluster):
    with pytest.raises(UserError, match="start it with srun"), cluster({"SLURM_JOB_ID": "7"}):
        pass


def test_hosts_with_unequal_devices_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(process_index=host) for host in (0, 0, 1)])
    with pytest.raises(UserError, match=r"different numbers of devices \(2, 1\)"), cluster(slurm("1(x2)", 0)):
        pass


@pytest.mark.parametrize(
    ("kind", "text", "start"),
    [
        (None, NCCL.format("unhandled cuda error", "Cuda failure 2 'out of memory'"), "Error: NCCL ran out of memory"),
        (None, NCCL.format("invalid usage", "Duplicate GPU detected"), "Error: NCCL failed on this host"),
        (None, NCCL.format("internal error", "Connection closed"), "Error: NCCL failed on this host"),
        (None, NCCL.format("remote process exited or there was a network error", ""), "Error: another host has gone"),
        (ValueError, "UNKNOWN: Gloo all-reduce failed: Connection closed by peer", "Error: another host has gone"),
        (None, "UNAVAILABLE: The following tasks stopped sending heartbeats", "Error: another host has gone"),
        (None, "UNKNOWN: Gloo all-reduce failed: Unsupported type", "Traceback"),
        (requests.ConnectionError, "Connection reset by peer", "Traceback"),
        (KeyError, "skip_connection", "Traceback"),
    ],
)
def test_a_fault_is_reported_whole_and_as_what_it_is(cluster, kind, text, start):
    with pytest.raises(SystemExit) as left, cluster(slurm("1(x2)", 0)):
        raise (kind or jax.errors.JaxRuntimeError)(text)
    status, message = left.value.code
    assert status == 1
    assert message.startswith(start)
    assert text in message


def use_own_cache(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", -1)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


def double():
    jax.clear_caches()
    assert Compiled(lambda number: 2 * number)(np.float32(4)).item() == 8


@pytest.mark.parametrize(
    ("backend", "count", "is_kept"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True), ("cpu", 2, True)]
)
def test_only_several_gpu_hosts_go_without_the_cache(tmp_path, monkeypatch, backend, count, is_kept):
    use_own_cache(tmp_path)
    jax.jit(lambda number: number + 1)(np.float32(1))
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "process_count", lambda: count)
    double()
    assert len(list(tmp_path.glob("*-cache"))) == (2 if is_kept else 1)


def test_mending_a_users_own_cache_spares_their_other_programs(tmp_path):
    use_own_cache(tmp_path)
    double()
    (ours,) = tmp_path.glob("*-cache")
    ours.write_bytes(b"damaged")
    (theirs := tmp_path / "jit_theirs-0-cache").write_bytes(b"hours of compiling")
    double()
    assert set(tmp_path.glob("*-cache")) == {ours, theirs}
    assert ours.read_bytes() != b"damaged"


@pytest.mark.parametrize("tuning", [{"xla_cpu_of_another_release": True}, {"xla_cpu_opt_preset": "OF_ANOTHER_RELEASE"}])
def test_an_option_that_xla_lacks_is_left_out(tuning, caplog):
    assert Compiled(lambda number: 2 * number, on_cpu=tuning)(np.float32(4)).item() == 8
    assert "Only time is lost" not in caplog.text


@pytest.mark.slow
def test_hosts_that_compile_together_restart_when_only_the_first_has_the_entry(tmp_path):
    """Sharing binaries makes CPU hosts wait for each other's compiler, as GPU hosts always do."""
    code = (
        "import sys, jax\n"
        "from vmrjax.training import hosts\n"
        "with hosts.joined(sys.argv[1], 2, int(sys.argv[2]), 20):\n"
        "    answer = hosts.on_first(lambda: 42)\n"
        "print(answer)"
    )
    together = {
        "JAX_SHARE_BINARY_BETWEEN_HOSTS_TIMEOUT_MS": "30000",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for shares in ("false", "true"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        with contextlib.ExitStack() as stack:
            pair = [
                stack.enter_context(
                    started(
                        *(sys.executable, "-c", code, address, host),
                        JAX_COMPILATION_CACHE_DIR=str(tmp_path / str(host)),
                        JAX_SHARE_BINARY_BETWEEN_HOSTS=shares,
                        **together,
                    )
                )
                for host in (0, 1)
            ]
            results = list(map(ended, pair))
        assert [result[:2] for result in results] == [(0, "42\n")] * 2, results
        assert [bool(list(tmp_path.glob(f"{host}/*-cache"))) for host in (0, 1)] == [True, False]
