"""Compiles training steps for NVIDIA cards, on a machine that needs none. Nothing is run, and nothing is autotuned.

pip install 'jax-cuda12-plugin[with-cuda]==0.10.2'    # 5 GB; the same version as jax
python -m benchmarks.gpu_compile [--presets=charades_sta:tan] [--cards=H100,A100,T4] [--devices=1,8]
    [--config.NAME=VALUE ...]
"""

import dataclasses
import importlib.util
import math
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies
from jax.sharding import Mesh

from benchmarks.arithmetic import count_operations
from benchmarks.hlo import count_launches, is_one_graph
from vmrjax._support.compilation import WITH_CUBLAS
from vmrjax._support.sharding import by_rows, make_mesh, replicated
from vmrjax.analysis.checks.trials import generated_job
from vmrjax.cli.arguments import Flags
from vmrjax.config.loading import model_values, preset
from vmrjax.ops.kernels.forms import forms_for
from vmrjax.ops.precision import choose_arithmetic
from vmrjax.training.job import Job
from vmrjax.training.step import Step, initial_state


class Card(NamedTuple):
    """NVIDIA's figures, as XLA asks for them."""

    compute_capability: str
    core_count: int
    fpus_per_core: int
    threads_per_core_limit: int
    shared_memory_per_core: int
    shared_memory_per_block_optin: int
    clock_rate_ghz: float
    memory_bandwidth: int
    l2_cache_size: int
    device_memory_size: int
    platform: str = "gpu"


CARDS = {
    "H100": Card("9.0", 132, 128, 2048, 233_472, 232_448, 1.98, 3352 * 10**9, 50 * 2**20, 84_942_979_072),
    "A100": Card("8.0", 108, 64, 2048, 167_936, 166_912, 1.41, 1555 * 10**9, 40 * 2**20, 42_298_834_944),
    "T4": Card("7.5", 40, 64, 1024, 65_536, 65_536, 1.59, 320 * 10**9, 4 * 2**20, 15 * 2**30),
}
_ON_EVERY_CARD = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "shared_memory_per_block": 49_152,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65_535,
    "block_dim_limit_z": 65_535,
    "registers_per_core_limit": 65_536,
    "registers_per_block_limit": 65_536,
    # Without a recent CUDA, XLA keeps loops and library calls out of its graphs.
    **dict.fromkeys(("driver_version", "runtime_version", "compile_time_toolkit_version"), '"12.9.0"'),
}
_MODELS = ("tcn+dcm", "cmi+dcm", "tan+dfm", "vslnet", "robust")
# The width of each dataset's usual features, and the rows of a typical video for each of Charades' seconds.
_FEATURES = {"activitynet": (500, 15), "tacos": (4096, 24), "didemo": (4096, 1), "qvhighlights": (2816, 2.5)}
_I3D = (1024, 4)
_VIDEOS = 64
# JAX takes this share of a card by default.
_TAKEN = 0.75


def mesh_of(card: Card, devices: int) -> Mesh:
    figures = {name: value for name, value in card._asdict().items() if not isinstance(value, str)} | _ON_EVERY_CARD
    major, minor = card.compute_capability.split(".")
    fields = " ".join(f"{name}: {value}" for name, value in figures.items())
    target = (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: {major} minor: {minor} }} }} "
        'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }'
    )
    found = topologies.get_topology_desc(platform="cuda", target_config=target, topology=f"1x1x{devices}")
    return make_mesh(found.devices)


def compile_step(
    name: str, overrides: Mapping[str, Any], card: Card, devices: int, dump: str
) -> tuple[Any, Job, float]:
    """Returns the resident step as compiled for the cards, its job, and the operations of its products.

    It is the first step, which has the longest length. XLA writes what it would launch into the folder `dump`.
    """
    settings, mesh = preset(name).overridden(overrides), mesh_of(card, devices)
    arithmetic = choose_arithmetic(model_values(settings), card)
    settings = settings.overridden(
        {f"model.{key}": value for key, value in arithmetic.items() if f"model.{key}" in settings.flat()}
    )
    features = _FEATURES.get(settings.data.dataset.removesuffix("_cd"), _I3D)
    job = generated_job(settings, _VIDEOS, *features)
    state = jax.eval_shape(lambda batch: initial_state(job.model, job.optimiser, 0, batch), job.feed.sample(1))
    batch = next(job.batches(resident=True))

    def placed(arrays: Any, split: bool = False) -> Any:
        def place(array: Any) -> jax.ShapeDtypeStruct:
            sharding = by_rows(mesh) if split and len(array) % devices == 0 else replicated(mesh)
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        return jax.tree.map(place, arrays)

    shapes = dataclasses.replace(batch, tables=placed(batch.tables), pointers=placed(batch.pointers, split=True))
    step = Step(job.model, job.optimiser, 0, mesh).whole.jitted
    options = WITH_CUBLAS | {"xla_dump_to": dump}
    compiled = step.lower(placed(state), shapes, placed(jax.ShapeDtypeStruct((), "uint32"))).compile(options)
    return compiled, job, count_operations(job.step, state, batch)


def bytes_needed(compiled: Any, job: Job) -> int:
    sizes = compiled.memory_analysis()
    return sizes.temp_size_in_bytes + sizes.argument_size_in_bytes - job.feed.resident.size


def row_of(name: str, overrides: Mapping[str, Any], card: Card, devices: int) -> list[str]:
    with forms_for(card.platform), tempfile.TemporaryDirectory() as dump:
        compiled, job, operations = compile_step(name, overrides, card, devices, dump)
        thunks = "".join(path.read_text() for path in Path(dump).glob("*thunk_sequence_after_thunk_passes.txt"))
        needed, room = bytes_needed(compiled, job), _TAKEN * card.device_memory_size
        microbatches = 2 ** max(math.ceil(math.log2(needed / room)), 0)
        # Not all of the memory shrinks with the batch.
        while 1 < microbatches < job.settings.train.batch_size // devices:
            smaller = {**overrides, "train.batch_size": job.settings.train.batch_size // microbatches}
            if bytes_needed(*compile_step(name, smaller, card, devices, dump)[:2]) <= room:
                break
            microbatches *= 2
    counts = count_launches(compiled.as_text())
    fits = "yes" if microbatches == 1 else f"with train.accumulate={microbatches}"
    launches = [f"{counts[kind]:,}" for kind in ("kernels", "cudnn", "loops", "collectives")]
    work = [f"{operations / devices / 1e9:,.1f}", f"{counts['bytes'] / 1e9:.2f}"]
    return [
        job.model.precision,
        f"{needed / 1e9:.2f}",
        fits,
        *launches,
        "yes" if is_one_graph(thunks) else "no",
        *work,
        f"{operations / devices / counts['bytes']:,.0f}",
    ]


def use_cuda_compiler() -> None:
    """Must come before JAX first looks for devices."""
    if not (compiler := importlib.util.find_spec("jax_cuda12_plugin") and importlib.util.find_spec("nvidia.cuda_nvcc")):
        sys.exit(f"This needs XLA's GPU compiler: pip install 'jax-cuda12-plugin[with-cuda]=={jax.__version__}'")
    (folder,) = compiler.submodule_search_locations or ()
    options = f"--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false --xla_gpu_cuda_data_dir={folder}"
    os.environ["XLA_FLAGS"] = f"{options} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()


def main() -> None:
    given = Flags(__doc__, takes=["overrides"])
    given.comma_list("presets", [f"charades_sta:{model}" for model in _MODELS], "Whose steps.")
    given.comma_list("cards", list(CARDS), "Which cards.")
    given.comma_list("devices", "1,8", "How many of them.")
    given.parse(sys.argv[1:])
    overrides = given.overrides
    use_cuda_compiler()
    header = ["Step", "Cards", "Precision", "GB", "Fits", "Kernels", "Of cuDNN", "Loops", "Collectives"]
    header += ["One graph", "GFLOP", "GB written", "FLOP a byte"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in given.presets:
        for card in given.cards:
            for devices in map(int, given.devices):
                row = [f"`{name}`", f"{devices} {card}", *row_of(name, overrides, CARDS[card], devices)]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
