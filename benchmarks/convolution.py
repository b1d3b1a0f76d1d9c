"""Times TCN's stack of three 5×5 convolutions, forward and backward, in vmrjax and in PyTorch.

    make bench [ARGS='--width=256 --plain']

The contenders take turns in one process, on the same weights and inputs, and must agree before they are timed.
"""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import torch
from absl import app, flags

from vmrjax.evaluation.table import align
from vmrjax.models.convolution import convolve
from vmrjax.models.map_backbone import same_cells
from vmrjax.moments.grid import Grid

MAPS = flags.DEFINE_integer("maps", 64, "Maps in a batch: DCM's 32 queries and their negatives.")
CLIPS = flags.DEFINE_integer("clips", 16, "N, the side of a map.")
WIDTH = flags.DEFINE_integer("width", 512, "Channels.")
ROUNDS = flags.DEFINE_integer("rounds", 7, "Timed rounds, after one that compiles and warms up.")
PLAIN = flags.DEFINE_bool("plain", False, "Also time XLA's own convolution, which is slow on a CPU.")

LAYERS, KERNEL = 3, 5
# Rounding flips the odd ReLU, so gradients agree less closely than outputs do.
TOLERANCE = 1e-2

Layers = list[tuple[np.ndarray, np.ndarray]]
# Returns the gradients of the cells and of every kernel and bias, in vmrjax's layout.
Contender = Callable[[], list[np.ndarray]]


def with_vmrjax(path: str, grid: Grid, cells: np.ndarray, layers: Layers) -> Contender:
    def loss(hidden: jax.Array, layers: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
        for kernel, bias in layers:
            hidden = jax.nn.relu(convolve(hidden, kernel, same_cells(grid, KERNEL), path) + bias)
        return (hidden**2).sum()

    gradients = jax.jit(jax.grad(loss, argnums=(0, 1)))
    arguments = jax.device_put((cells, layers), jax.devices("cpu")[0])
    return lambda: [np.asarray(gradient) for gradient in jax.tree.leaves(gradients(*arguments))]


def with_pytorch(grid: Grid, cells: np.ndarray, layers: Layers) -> Contender:
    """The authors' layout: a dense square map, masked after every layer."""
    square = torch.tensor(grid.unpack(cells.transpose(1, 2, 0)), requires_grad=True)
    mask = torch.tensor(grid.unpack(np.ones(len(grid), np.float32)))
    kernels = [torch.tensor(kernel.transpose(3, 2, 0, 1).copy(), requires_grad=True) for kernel, _ in layers]
    biases = [torch.tensor(bias, requires_grad=True) for _, bias in layers]

    def run() -> list[np.ndarray]:
        hidden = square
        for kernel, bias in zip(kernels, biases, strict=True):
            hidden = torch.relu(torch.nn.functional.conv2d(hidden, kernel, bias, padding=KERNEL // 2)) * mask
        found = [part.numpy() for part in torch.autograd.grad(hidden.square().sum(), [square, *kernels, *biases])]
        pairs = zip(found[1 : 1 + LAYERS], found[1 + LAYERS :], strict=True)
        return [found[0], *(part for kernel, bias in pairs for part in (kernel.transpose(2, 3, 1, 0), bias))]

    return run


def check_agreement(contenders: dict[str, Contender], grid: Grid) -> float:
    square, *weights = contenders["PyTorch"]()
    expected = [square[:, :, *grid.cells.T].transpose(2, 0, 1), *weights]
    worst = max(
        float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
        for name, run in contenders.items()
        if name != "PyTorch"
        for found, wanted in zip(run(), expected, strict=True)
    )
    if not worst < TOLERANCE:
        raise SystemExit(f"The gradients differ by {worst:.1e}, so the timings would mean nothing.")
    return worst


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor()


def main(_: list[str]) -> None:
    grid, width, random = Grid(CLIPS.value), WIDTH.value, np.random.default_rng(0)
    bound = (KERNEL * KERNEL * width) ** -0.5
    shapes = [(KERNEL, KERNEL, width, width), (width,)]
    layers = [tuple(random.uniform(-bound, bound, shape).astype(np.float32) for shape in shapes) for _ in range(LAYERS)]
    cells = random.standard_normal((len(grid), MAPS.value, width), np.float32)
    contenders = {"PyTorch": with_pytorch(grid, cells, layers)}
    for path in ["winograd", "plain"] if PLAIN.value else ["winograd"]:
        contenders[f"vmrjax, {path}"] = with_vmrjax(path, grid, cells, layers)
    difference = check_agreement(contenders, grid)

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _round in range(ROUNDS.value):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)

    baseline = statistics.median(seconds["PyTorch"])
    rows = [["", "median s", "fastest", "slowest", "speed-up"]]
    for name, times in seconds.items():
        median = statistics.median(times)
        rows.append([name, f"{median:.2f}", f"{min(times):.2f}", f"{max(times):.2f}", f"{baseline / median:.1f}×"])
    print(f"{LAYERS} layers of {KERNEL}×{KERNEL}, {MAPS.value} maps, N = {grid.clips}, width {width}, float32")
    print(f"{processor()}, {torch.get_num_threads()} threads; jax {jax.__version__}, torch {torch.__version__}")
    print(f"{align(rows)}\nGradients agree within {difference:.0e} of their norm.")


if __name__ == "__main__":
    app.run(main)
