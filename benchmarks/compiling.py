"""Times what a first run waits for the compiler, and `vmrjax check`. Each has a new process and no cache.

python -m benchmarks.compiling [--cases=vslnet,moment_detr,qd_detr] [--steps=N] [--nocheck]

A run takes its steps as `vmrjax train` does, on generated data of Charades' sizes. Unless `--steps` says otherwise, it
goes on until the second length has been in use for a while.
"""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import time

from benchmarks.cases import CASES, generate
from vmrjax._support.compilation import seconds_compiling
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax._support.stopping import StopRequest
from vmrjax.cli.arguments import Flags
from vmrjax.config.loading import build_model
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.training.job import Job
from vmrjax.training.trainer import Trainer

_STEPS_AT_THE_SECOND_LENGTH = 16


def row_of(name: str, steps: int | None) -> list[str]:
    settings = CASES[name].settings_with({})
    examples, vocabulary = generate(CASES[name], settings)

    def job_of(steps: int | None) -> Job:
        own = settings.overridden({"train.steps": steps} if steps else {})
        return Job(own, build_model(own, vocabulary), examples, vocabulary, PadShapes.of(examples, vocabulary))

    further = list(job_of(None).feed.stages)[1:]
    job, mesh = job_of(steps or min(further, default=0) + _STEPS_AT_THE_SECOND_LENGTH), make_mesh()
    state = replicate(job.initial_state(), mesh)
    for_weights = seconds_compiling()
    with job.loading(0, mesh) as batches:
        trainer = Trainer(job, mesh, state, 0, batches)
        list(trainer.run(1, StopRequest(), job.schedule))
        until_first = seconds_compiling()
        list(trainer.run(job.steps, StopRequest(), job.schedule))
    waits = (for_weights, until_first - for_weights, seconds_compiling() - until_first)
    return [f"`{name}`", *(f"{seconds:.1f}" for seconds in waits), str(job.steps), ", ".join(map(str, further))]


def main() -> None:
    given = Flags(__doc__)
    given.comma_list("cases", "vslnet,moment_detr,qd_detr", "Whose runs.")
    given.integer("steps", None, "How long each run is.", lower_bound=1)
    given.switch("check", True, "Time `vmrjax check` too.")
    given.parse(sys.argv[1:])
    if unknown := set(given.cases) - set(CASES):
        sys.exit(f"--cases: there is no {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    header = ["Model", "First weights, s", "First step, s", "Later steps, s", "Steps", "Further lengths from step"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for name in given.cases:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"| {' | '.join(process.submit(row_of, name, given.steps).result())} |", flush=True)
    if given.check:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "vmrjax", "check"], stdout=subprocess.PIPE, text=True, check=False)
        print(f"\n`vmrjax check` took {time.perf_counter() - started:.0f} s. {done.stdout.strip().splitlines()[-1]}")


if __name__ == "__main__":
    main()
