"""Several devices and several hosts, on this machine's CPU."""

import contextlib
import json
import multiprocessing
import signal
import socket
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import on_four_devices
import pytest
from processes import COMMAND, after, ended, run, signalled_in, started
from tiny import NETWORKS, TinyFiles, assert_same_run, code_block, read_lines

pytestmark = pytest.mark.slow

WITH_PMAP = ("tcn+dcm", "cmi+dfm", "vslnet", "robust", "qd_detr")
FOUR = {"JAX_NUM_CPU_DEVICES": "4"}


@pytest.fixture(scope="module")
def with_four_devices():
    """One process for all the models, since JAX takes the number of devices only once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), on_four_devices.start) as process:
        yield process


@pytest.mark.parametrize("model", NETWORKS)
def test_four_devices_give_one_devices_losses_and_pmap_the_same_update(with_four_devices, model):
    assert with_four_devices.submit(on_four_devices.compare, model, model in WITH_PMAP).result() == (10, 4)


def test_the_documented_pmap_loop_learns():
    code = code_block("docs/how-to/train-on-many-devices.md", "jax.pmap").replace(
        '"toy:tcn+dcm", {', '"toy:cmi+dcm", {"model.clips": 4, '
    )
    losses = [float(line) for line in run(sys.executable, "-c", code, **FOUR).stdout.split()]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


class Alone:
    def __init__(self, root):
        self.files, self.workdir = TinyFiles(root / "data"), root / "run"
        run(*COMMAND, *self.command(self.workdir))

    def command(self, workdir, *flags):
        return self.files.command(workdir, "--config.train.learning_rate=1e-3", *flags, model="cmi+dcm")

    def check(self, workdir):
        found, expected = (read_lines(folder / "train.jsonl") for folder in (workdir, self.workdir))
        np.testing.assert_allclose([line["loss"] for line in found], [line["loss"] for line in expected], rtol=1e-3)
        found, expected = (read_lines(folder / "predictions/test_iid.jsonl") for folder in (workdir, self.workdir))
        assert [line | {"moments": 0} for line in found] == [line | {"moments": 0} for line in expected]
        scores = [[line["moments"][0][2] for line in lines] for lines in (found, expected)]
        np.testing.assert_allclose(*scores, rtol=1e-3)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return Alone(tmp_path_factory.mktemp("alone"))


@contextlib.contextmanager
def two_hosts(command, first=COMMAND, second=COMMAND):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2", "--peer_timeout=20"]
    with (
        started(*first, *command, *cluster, "--host_index=0", JAX_NUM_CPU_DEVICES="2") as one,
        started(*second, *command, *cluster, "--host_index=1", JAX_NUM_CPU_DEVICES="2") as other,
    ):
        yield one, other


def test_a_run_moves_between_four_devices_and_one(alone, tmp_path):
    assert "on 4 cpu device" in run(*COMMAND, *alone.command(tmp_path, "--config.train.steps=3"), **FOUR).stderr
    assert "1 cpu device(s), from step 3" in run(*COMMAND, *alone.command(tmp_path, "--config.train.steps=6")).stderr
    assert "4 cpu device(s), from step 6" in run(*COMMAND, *alone.command(tmp_path), **FOUR).stderr
    alone.check(tmp_path)
    refused = run(*COMMAND, *alone.command(tmp_path / "other", "--config.train.batch_size=6"), status=2, **FOUR)
    assert "Use 4 or 8" in refused.stderr


def test_two_hosts_train_as_one_does_and_survive_each_others_death(alone, tmp_path):
    counting = after(
        "import atexit\n"
        "from vmrjax.training import feed\n"
        "make, sizes = feed.make_batch, []\n"
        "def counted(*arguments, **options):\n"
        "    batch = make(*arguments, **options)\n"
        "    sizes.append(len(batch.videos['rows']))\n"
        "    return batch\n"
        "feed.make_batch = counted\n"
        "atexit.register(lambda: print(sizes[1:]))"
    )
    streaming = alone.command(tmp_path / "streamed", "--json", "--config.train.loader=stream")
    with two_hosts(streaming, second=counting) as hosts:
        first, second = map(ended, hosts)
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert json.loads(first[1])["test_iid"]["n"] == 11
    assert json.loads(second[1]) == [2] * 10
    alone.check(tmp_path / "streamed")

    command = alone.command(tmp_path / "broken")
    with two_hosts(command, second=signalled_in("vmrjax.training.step.Step.__call__", 2, "SIGTERM")) as hosts:
        assert [ended(host)[0] for host in hosts] == [128 + signal.SIGTERM] * 2
    for victim in ("second", "first"):
        with two_hosts(command, **{victim: signalled_in("vmrjax.training.step.Step.__call__", 2)}) as hosts:
            statuses = [ended(host)[0] for host in hosts]
        assert statuses[victim == "second"] == -signal.SIGKILL
        assert statuses[victim == "first"] != 0
    with two_hosts(command) as hosts:
        assert [ended(host)[0] for host in hosts] == [0, 0]
    with two_hosts(alone.command(tmp_path / "whole")) as hosts:
        assert [ended(host)[0] for host in hosts] == [0, 0]
    alone.check(tmp_path / "whole")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_hosts_with_different_settings_are_refused(alone, tmp_path):
    other_seed = after("sys.argv.append('--config.seed=1')")
    with two_hosts(alone.command(tmp_path), second=other_seed) as hosts:
        first, second = map(ended, hosts)
    assert first[0] != 0
    assert second[0] == 2
    assert "differ in their settings: seed" in second[2]
