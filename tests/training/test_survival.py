"""Runs that are killed, stopped, or let down by their disk, in real processes."""

import os
import shutil
import signal

import pytest
from processes import COMMAND, after, ended, peak_megabytes, run, signalled_in, started, wait_for
from tiny import TinyFiles, assert_same_run, contents, read_lines

from vmrjax.storage.workdir import Workdir

pytestmark = pytest.mark.slow

STEPS = 40


class Unbroken:
    """A model with dropout in it and CLUB's estimator beside it."""

    def __init__(self, root):
        self.files, self.workdir = TinyFiles(root / "data"), root / "run"
        self.finished = run(*COMMAND, *self.command(self.workdir))

    def command(self, workdir, *flags):
        own = [f"--config.train.steps={STEPS}", "--config.train.checkpoint_every=7", "--config.dcm.dependence=club"]
        return self.files.command(workdir, *own, *flags, model="cmi+dcm")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return Unbroken(tmp_path_factory.mktemp("unbroken"))


def test_a_run_that_is_killed_in_every_phase_ends_as_an_unbroken_one(unbroken, tmp_path):
    command, cache = unbroken.command(tmp_path / "run"), {"TFDS_DATA_DIR": str(tmp_path / "tfds")}
    for function, call in [
        ("vmrjax.data.builder.track", 3),
        ("vmrjax.storage.logs.RunLogs.add", 20),
        ("vmrjax.storage.checkpoints._checksum", 3),
        ("vmrjax.inference.network.Network.predict", 2),
        ("vmrjax.storage.checkpoints.Checkpoints._sweep", 4),
    ]:
        run(*signalled_in(function, call), *command, status=-signal.SIGKILL, **cache)
    with started(*COMMAND, *command, **cache) as process:
        wait_for(tmp_path / "run" / "checkpoints" / "35", process)
    assert process.returncode == -signal.SIGKILL
    scoring = signalled_in("vmrjax.storage.workdir.Workdir.write_predictions", 2)
    run(*scoring, *command, status=-signal.SIGKILL, **cache)
    assert run(*COMMAND, *command, **cache).stdout == unbroken.finished.stdout
    assert_same_run(tmp_path / "run", unbroken.workdir)
    assert Workdir(tmp_path / "run").checkpoints.scores() == Workdir(unbroken.workdir).checkpoints.scores()
    assert not [path for path in (tmp_path / "run").rglob("*") if "partial" in path.name or "-tmp" in path.name]


def test_sigterm_and_ctrl_c_save_the_step_in_hand(unbroken, tmp_path):
    for name in ("SIGTERM", "SIGINT"):
        stopped = signalled_in("vmrjax.training.step.Step.__call__", 3, name)
        message = run(*stopped, *unbroken.command(tmp_path), status=128 + getattr(signal, name)).stderr
        step = read_lines(tmp_path / "train.jsonl")[-1]["step"]
        # The second comes in step 6, while step 5 is still to be validated.
        assert step == {"SIGTERM": 3, "SIGINT": 5}[name]
        assert message.endswith(f"The same command goes on from step {step}, which is saved.\n")
    scoring = signalled_in("vmrjax.storage.checkpoints.Checkpoints.set_score", 1)
    run(*scoring, *unbroken.command(tmp_path), status=-signal.SIGKILL)
    run(*COMMAND, *unbroken.command(tmp_path))
    assert_same_run(tmp_path, unbroken.workdir)


def test_a_disk_that_takes_no_more_leaves_earlier_results_whole(unbroken, tmp_path):
    run(*COMMAND, *unbroken.command(tmp_path, "--config.train.steps=10"))
    kept = contents(tmp_path / "checkpoints")
    full = after("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (7500, 7500))")
    message = run(*full, *unbroken.command(tmp_path), status=2).stderr
    assert "cannot save the checkpoint of step 14: File too large" in message
    assert "goes on from step 10, which is whole" in message
    assert "Traceback" not in message
    assert contents(tmp_path / "checkpoints") == kept
    run(*COMMAND, *unbroken.command(tmp_path))
    assert_same_run(tmp_path, unbroken.workdir)


def test_a_read_only_folder_can_be_read_but_not_trained_in(unbroken, tmp_path):
    workdir = shutil.copytree(unbroken.workdir, tmp_path / "run")
    before = contents(workdir)
    for path in (workdir, *workdir.rglob("*")):
        path.chmod(0o555)
    # Root ignores permissions unless it gives that right up.
    command = [*(["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []), *COMMAND]
    assert run(*command, *unbroken.command(workdir)).stdout == unbroken.finished.stdout
    message = run(*command, *unbroken.command(workdir, "--config.train.steps=50"), status=2).stderr
    assert f"{workdir}: cannot write in the work directory: Permission denied" in message
    assert contents(workdir) == before


def test_a_second_run_reuses_the_compiled_step_and_a_damaged_cache_costs_only_time(unbroken, tmp_path):
    def train(name):
        command = unbroken.command(tmp_path / name, "--config.train.steps=2", f"--config.seed={len(name)}")
        return run(*COMMAND, *command, VMRJAX_HOME=str(tmp_path / "home"), JAX_LOG_COMPILES="1").stderr

    hit = "cache hit for 'jit_whole_step'"
    assert hit not in train("first")
    for entry in (tmp_path / "home" / "compiled").glob("jit_whole_step*-cache"):
        entry.write_bytes(entry.read_bytes()[:1000])
    assert "Only time is lost" in train("second")
    assert hit in train("the third")


def test_memory_stays_flat_over_a_run_ten_times_as_long(unbroken, tmp_path):
    def peak(steps):
        flags = [f"--config.train.steps={steps}", "--config.train.checkpoint_every=500"]
        return peak_megabytes(*unbroken.command(tmp_path / str(steps), *flags))

    assert peak(10 * STEPS) < 1.08 * peak(STEPS)


def test_a_run_cannot_take_over_a_live_one(unbroken, tmp_path):
    with started(*signalled_in("vmrjax.storage.logs.RunLogs.add", 30, "SIGSTOP"), *unbroken.command(tmp_path)) as first:
        os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert "another run is using" in run(*COMMAND, *unbroken.command(tmp_path), status=2).stderr
        first.send_signal(signal.SIGCONT)
        assert ended(first)[0] == 0
    assert_same_run(tmp_path, unbroken.workdir)
