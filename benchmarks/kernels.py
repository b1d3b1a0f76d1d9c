"""Which kernels take a step's time, by XLA's own trace."""

import collections
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import jax

_SHOWN = 5
_NAME_PARTS = 3


def slowest_kernels(run: Callable[[], None], programs: Iterable[str]) -> dict[str, float]:
    """Returns their shares of the time. Each is named by XLA, and by the JAX operation that it came from."""
    instructions = {}
    for program in programs:
        module = program.partition(",")[0].removeprefix("HloModule ")
        instructions |= {(module, name): rest for name, rest in re.findall(r"%(\S+) = (.*)", program)}
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            run()
        planes = list(jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes)
    # With an accelerator, the host's events are only the launches.
    planes = [plane for plane in planes if plane.name.startswith("/device:")] or planes
    nanoseconds: collections.Counter[str] = collections.Counter()
    for event in (event for plane in planes for line in plane.lines for event in line.events):
        facts = dict(event.stats)
        if (module := facts.get("hlo_module")) is None:
            continue
        instruction = instructions.get((module, event.name)) or instructions.get((module, facts.get("hlo_op")), "")
        # A loop or a call lasts as long as the instructions in it, which are counted themselves.
        if not re.search(r" (while|call|conditional)\(", instruction):
            source = "".join(re.findall(r'op_name="([^"]*)"', instruction)[:1]).split("/")[-_NAME_PARTS:]
            nanoseconds[f"{event.name[:60]}  {'/'.join(source)}"] += event.duration_ns
    return {name: time / nanoseconds.total() for name, time in nanoseconds.most_common(_SHOWN)}
