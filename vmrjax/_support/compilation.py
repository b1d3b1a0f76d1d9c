"""Compiles a function once for each shape of its arguments, and keeps the result on disk for later runs."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax._src.config import raise_persistent_cache_errors
from jax.experimental.compilation_cache import compilation_cache

from vmrjax._support.errors import first_line
from vmrjax._support.files import home_folder
from vmrjax._support.memory import check_fits, return_freed_memory

_CACHE_BYTES = 2**31
_WORTH_KEEPING_SECONDS = 0.3
# The second takes the same kernels in every process, instead of the ones that happen to be timed fastest.
_DETERMINISTIC: dict[str, Any] = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}
# Eigen is the quicker at a transformer's products.
WITH_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""}
# For programs that run once. The second compiles faster still, and runs several times as long.
QUICKLY: dict[str, Any] = {
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}
UNOPTIMISED = QUICKLY | {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# By default XLA compiles and times dozens of kernels for every product, which takes minutes on a shared card.
# cuBLAS chooses well without.
WITH_CUBLAS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}
_UNTIMED: dict[str, Any] = {"xla_gpu_autotune_level": 0}

_SETTING_UP = threading.Lock()
_THIS_THREAD = threading.local()

_log = logging.getLogger(__name__)


class Compiled:
    """Works like `jax.jit`, but compiles each shape apart from running it, to refuse one that would not fit in memory.

    The first argument holds the weights, whose shapes are taken never to change.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        deterministic: bool = False,
        on_cpu: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.jitted = jax.jit(function, **options)
        self._options = _DETERMINISTIC if deterministic else {}
        self._tuning = on_cpu if jax.default_backend() == "cpu" else None
        self._executables: dict[Any, jax.stages.Compiled] = {}
        self._being_compiled: dict[Any, threading.Lock] = {}

    def __call__(self, *arguments: Any) -> Any:
        if (executable := self._executables.get(_shapes(arguments))) is None:
            started = time.perf_counter()
            executable = self.prepare(*arguments)
            _THIS_THREAD.seconds = seconds_compiling() + time.perf_counter() - started
        return executable(*arguments)

    def prepare(self, *arguments: Any) -> jax.stages.Compiled:
        """Compiles for these arrays or `ShapeDtypeStruct`s, or waits for the thread that is doing so."""
        shapes = _shapes(arguments)
        with self._being_compiled.setdefault(shapes, threading.Lock()):
            if shapes not in self._executables:
                _use_disk_cache()
                executable = self._compile(self.jitted.lower(*arguments))
                check_fits(executable)
                return_freed_memory()
                self._executables[shapes] = executable
        return self._executables[shapes]

    def programs(self) -> list[str]:
        """Returns the optimised HLO of each shape that has been compiled."""
        return [executable.as_text() or "" for executable in self._executables.values()]

    def _compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        try:
            # JAX would only warn of a damaged entry, in every run, and never replace it.
            with raise_persistent_cache_errors(True):
                return compile_tuned(lowered, self._tuning, **self._options)
        except Exception as error:
            # A fault that does not lie with the cache comes up again.
            _delete_entries(lowered.compiler_ir().operation.attributes["sym_name"].value)  # type: ignore[union-attr]
            executable = compile_tuned(lowered, self._tuning, **self._options)
            _log.warning("The cache of compiled code failed (%s). Only time is lost", first_line(error))
            return executable


def cuda_options(lowered: jax.stages.Lowered) -> dict[str, Any]:
    """Only NVIDIA's GPUs get them, and a user's own flags come first."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "cuda" not in jax.devices()[0].client.platform_version or "triton_gemm" in flags:
        return {}
    # Untimed, a convolution can take thousands of times as long. No built-in model has one by default.
    is_timed = "autotune_level" in flags or "stablehlo.convolution" in lowered.as_text()
    return WITH_CUBLAS | ({} if is_timed else _UNTIMED)


def compile_tuned(lowered: jax.stages.Lowered, tuning: dict[str, Any] | None, **options: Any) -> jax.stages.Compiled:
    try:
        return lowered.compile(cuda_options(lowered) | options | (tuning or {}))
    except jax.errors.JaxRuntimeError as error:
        # Another release of XLA may lack an option.
        if "option" not in str(error):
            raise
        return lowered.compile(options)


def seconds_compiling() -> float:
    """Returns how long this thread's calls have waited for their code, be it traced, compiled or read from disk."""
    return getattr(_THIS_THREAD, "seconds", 0.0)


def _shapes(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    arrays, structure = jax.tree.flatten(arguments[1:])
    return (structure, *((array.shape, array.dtype) for array in arrays))


def keep_hosts_in_step() -> None:
    """Turns the cache off, even a user's own, where hosts compile together. On GPUs they share out the autotuning.

    Only the first host writes entries. A host that finds one skips compiling, and the others would wait for its part.
    """
    settings: Any = jax.config
    compile_together = jax.default_backend() == "gpu" or settings.jax_share_binary_between_hosts
    if jax.process_count() > 1 and compile_together and settings.jax_enable_compilation_cache:
        _log.info("These hosts compile together, so the cache of compiled code is not used")
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()


def _use_disk_cache() -> None:
    """Takes the user's cache folder, or else ours."""
    with _SETTING_UP:
        keep_hosts_in_step()
        if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
            folder = home_folder() / "compiled"
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING_SECONDS)
                compilation_cache.reset_cache()


def _delete_entries(program: str) -> None:
    """Deletes that program's entries from the disk cache, and any entry that blocks the cache."""
    settings: Any = jax.config
    # Without a limit on its size, as in most users' own folders, JAX records no times of use.
    has_times = settings.jax_compilation_cache_max_size > 0
    folder = settings.jax_compilation_cache_dir
    for entry in Path(folder).glob("*-cache") if folder else ():
        # A process that is killed between an entry and its time of use blocks every later write.
        is_blocking = has_times and not entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").exists()
        if entry.name.startswith(f"{program}-") or is_blocking:
            with contextlib.suppress(OSError):
                entry.unlink()
