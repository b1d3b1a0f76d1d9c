"""The launch scripts, with stand-ins for the vendors' commands that record what they are given."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from processes import ended, program, run, started, wait_for
from tiny import ROOT

FLAGS = ["--config=toy:tcn", "--workdir=my run/$(touch x); 'a'"]


@pytest.fixture
def vendor(tmp_path):
    """Their environment, and a function that gives one's arguments."""
    for name in ("vmrjax", "sbatch", "srun", "scancel", "scontrol"):
        (tmp_path / name).write_text(
            f"#!{sys.executable}\n"
            "import json, os, pathlib, sys, time\n"
            "pathlib.Path(sys.argv[0] + '.part').write_text(json.dumps(sys.argv[1:]))\n"
            "os.rename(sys.argv[0] + '.part', sys.argv[0] + '.json')\n"
            f"while {name == 'srun'} and not os.path.exists({str(tmp_path / 'scancel.json')!r}): time.sleep(0.01)\n"
        )
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return environment, lambda name: json.loads((tmp_path / f"{name}.json").read_text())


@pytest.mark.parametrize("script", ["gpu", "slurm", "sweep"])
def test_a_dry_run_starts_nothing_and_prints_what_a_real_one_starts(vendor, tmp_path, script):
    environment, arguments = vendor
    printed = run(ROOT / "launch" / f"{script}.sh", "--dry-run", *FLAGS, **environment).stdout
    assert not list(tmp_path.glob("*.json"))
    run(ROOT / "launch" / f"{script}.sh", *FLAGS, **environment)
    name = "vmrjax" if script == "gpu" else "sbatch"
    words = shlex.split(printed.splitlines()[0])
    assert words[words.index(name) + 1 :] == arguments(name)
    assert arguments(name)[-2:] == FLAGS


def test_a_slurm_job_stops_its_step_and_requeues_itself_before_its_time_is_up(vendor, tmp_path):
    environment, arguments = vendor
    with started(ROOT / "launch" / "slurm.sh", "--in-job", *FLAGS, SLURM_JOB_ID="7", **environment) as job:
        wait_for(tmp_path / "srun.json", job)
        job.send_signal(signal.SIGUSR1)
        ended(job)
    assert arguments("srun")[-3:] == ["--coordinator=auto", *FLAGS]
    assert (arguments("scancel"), arguments("scontrol")) == (["--signal=TERM", "7"], ["requeue", "7"])


def test_a_task_of_an_array_takes_its_own_share_of_a_sweep(vendor):
    environment, arguments = vendor
    run(ROOT / "launch" / "sweep.sh", "--in-job", *FLAGS, SLURM_ARRAY_TASK_ID="2", TASKS="5", **environment)
    assert arguments("vmrjax") == ["sweep", "--index=2", "--count=5", *FLAGS]


def test_a_task_that_was_not_told_the_arrays_size_takes_no_guess(vendor):
    failed = run(ROOT / "launch" / "sweep.sh", "--in-job", *FLAGS, status=1, SLURM_ARRAY_TASK_ID="2", **vendor[0])
    assert "SBATCH_EXPORT=ALL" in failed.stderr


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{text}\n")
    path.chmod(0o755)


IN_JOB = {"gpu": [], "slurm": ["--in-job"], "sweep": ["--in-job"]}


def run_as_a_job(script, folder, status):
    write_program(folder / "srun", 'shift; exec "$@"')
    slurm = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0", "TASKS": "1"}
    path = f"{folder}:{os.environ['PATH']}"
    return run(ROOT / "launch" / f"{script}.sh", *IN_JOB[script], *FLAGS, status=status, PATH=path, **slurm)


@pytest.mark.parametrize("script", IN_JOB)
def test_a_job_ends_with_the_commands_status(tmp_path, script):
    write_program(tmp_path / "vmrjax", "exit 3")
    run_as_a_job(script, tmp_path, status=3)


@pytest.mark.slow
@pytest.mark.skipif(Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists(), reason="this machine has a GPU")
@pytest.mark.parametrize("script", IN_JOB)
def test_without_a_gpu_jax_does_not_fall_back_to_the_cpu(tmp_path, script):
    write_program(tmp_path / "vmrjax", f"exec {shlex.quote(sys.executable)} -c 'import jax; jax.devices()'")
    assert "cuda" in run_as_a_job(script, tmp_path, status=1).stderr.splitlines()[-1]


class Pod:
    """Two workers, each a folder. As gcloud does, its stand-in runs the command on all, and fails if one fails."""

    def __init__(self, root):
        program("flock")
        self.root, self.workers = root, [root / "first", root / "second"]
        self.environment = {"PATH": f"{root}:{os.environ['PATH']}", "TPU": "pod", "ZONE": "zone"}
        write_program(
            root / "gcloud",
            f'cd {shlex.quote(str(root))}; printf "%q " gcloud "$@" >>calls; echo >>calls; last=${{*: -1}}; status=0\n'
            'for home in first second; do (cd $home && bash -c "${last#--command=}") || status=$?; done\n'
            "exit $status",
        )
        for worker in self.workers:
            worker.mkdir()

    def install(self, *programs):
        for worker, text in zip(self.workers, programs, strict=True):
            write_program(worker / ".local" / "bin" / "vmrjax", text)

    def launch(self, *flags, status=0):
        return run(ROOT / "launch" / "tpu.sh", *flags, status=status, **self.environment)


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def test_every_tpu_worker_trains_with_the_flags_that_a_dry_run_prints(pod):
    pod.install(*['printf "%s\\n" "$JAX_PLATFORMS" "$@"'] * 2)
    printed = pod.launch("--dry-run", *FLAGS).stdout
    assert not (pod.root / "calls").exists()
    pod.launch(*FLAGS)
    assert printed == (pod.root / "calls").read_text()
    for worker in pod.workers:
        assert (worker / "vmrjax.log").read_text().splitlines() == ["tpu,cpu", "train", "--coordinator=auto", *FLAGS]


@pytest.mark.parametrize(
    ("fault", "status", "shown"),
    [("sleep 0.2; echo No features. >&2; exit 2", 2, "No features."), ("kill -KILL $PPID", 1, "cut off")],
)
def test_a_tpu_worker_that_fails_fails_the_launch(pod, fault, status, shown):
    pod.install("true", "true")
    pod.launch(*FLAGS)
    pod.install("true", fault)
    failed = pod.launch(*FLAGS, status=status)
    assert shown in failed.stdout + failed.stderr


def test_a_tpu_run_outlives_its_launch_and_is_not_started_twice(pod):
    pod.install(*["for _ in {1..6000}; do [[ -e ../go ]] && exit 3; sleep 0.01; done"] * 2)
    start = pod.launch("--dry-run", *FLAGS).stdout.splitlines()[0]
    run("bash", "-c", start, **pod.environment)
    assert "--wait" in pod.launch(*FLAGS, status=2).stderr
    (pod.root / "go").touch()
    pod.launch("--wait", status=3)


def test_a_tpu_worker_without_vmrjax_gets_it_with_a_later_python(pod):
    assert "--install" in pod.launch(*FLAGS, status=2).stderr
    write_program(pod.root / "python3", "true")
    for worker in pod.workers:
        write_program(worker / ".cache" / "vmrjax-uv" / "bin" / "uv", 'printf "%s\\n" "$@"')
    asked = pod.launch("--install", "my checkout").stdout.splitlines()
    assert asked[-2:] == ["--python=3.11", "vmrjax[tpu,video] @ my checkout"]
    write_program(pod.root / "python3", "exit 4")
    pod.launch("--install", "my checkout", status=4)
