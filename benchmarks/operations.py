"""Where a step's time goes on a CPU: the shares of its matrix products, and of all else, from XLA's own trace.

    python -m benchmarks.operations [--cases=tcn+dcm,scoring,tan]

The products are the library's, so they are the least that the step can take without doing less arithmetic.
"""

import collections
import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path

import jax
from absl import app, flags, logging

from benchmarks.cases import CASES, Case
from benchmarks.with_vmrjax import WithVmrjax
from vmrjax.cli.huge_pages import ask_for_huge_pages
from vmrjax.support.printing import align

_KINDS = ("Convolutions' products", "Distances' products", "Other products", "All else")


def kind_of(instruction: str) -> str:
    """Tells an instruction's kind by the JAX operation that it came from. Winograd's transforms are products too."""
    if 'dot_general"' not in instruction or not re.search(r"ynn_fusion| dot\(", instruction):
        return _KINDS[3]
    return _KINDS[0 if "/convolution_" in instruction else 1 if "methods_dcm.terms" in instruction else 2]


def seconds_by_kind(case: Case) -> dict[str, float]:
    seconds: dict[str, float] = collections.defaultdict(float)
    with contextlib.closing(WithVmrjax(case, {})) as contender, tempfile.TemporaryDirectory() as folder:
        contender.warm_up()
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(folder, profiler_options=options):
            contender.run()
        instructions = {}
        for program in contender.programs():
            module = program.partition(",")[0].removeprefix("HloModule ")
            instructions |= {(module, name): rest for name, rest in re.findall(r"%(\S+) = (.*)", program)}
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        for event in (event for plane in trace.planes for line in plane.lines for event in line.events):
            instruction = instructions.get((dict(event.stats).get("hlo_module", ""), event.name), "")
            # A loop or a call lasts as long as the instructions in it, which are counted themselves.
            if instruction and not re.search(r" (while|call|conditional)\(", instruction):
                seconds[kind_of(instruction)] += event.duration_ns / 1e9
    return seconds


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    rows = [["Share of the time", *_KINDS]]
    for name in flags.FLAGS.cases:
        seconds = seconds_by_kind(CASES[name])
        rows.append([CASES[name].title, *(f"{seconds[kind] / sum(seconds.values()):.0%}" for kind in _KINDS)])
    print(align(rows))


if __name__ == "__main__":
    flags.DEFINE_list("cases", "tcn+dcm,scoring,tan", "Cases of the speed benchmark.")
    if ask_for_huge_pages():
        os.execv(sys.executable, sys.orig_argv)
    app.run(main)
