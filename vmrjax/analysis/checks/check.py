"""Runs the trials and the timing, and gives the verdict with all that a bug report needs."""

import concurrent.futures
import functools
import importlib.metadata
import logging
import math
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from vmrjax._support.errors import UserError, first_line
from vmrjax._support.machine import usable_cores
from vmrjax._support.progress import track
from vmrjax._support.sharding import make_mesh
from vmrjax._support.tables import Table
from vmrjax.analysis.checks.speeds import Speed, measure_speed
from vmrjax.analysis.checks.trials import DATASET, LIMITS, Errors, Trial
from vmrjax.config.loading import build_model, preset
from vmrjax.models.base.model import Model
from vmrjax.ops.precision import choose_arithmetic
from vmrjax.training.mesh import describe

# Every backbone that has a network, and between them every method and kernel.
MODELS = ("tcn+dcm", "vslnet", "tan+dfm", "cmi", "blind_tan", "robust", "moment_detr", "qd_detr")
_MOST_THREADS = 8
_PACKAGES = ("vmrjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "libtpu")
_VARIABLES = ("JAX_PLATFORMS", "XLA_FLAGS", "XLA_PYTHON_CLIENT_MEM_FRACTION", "CUDA_VISIBLE_DEVICES")

_log = logging.getLogger(__name__)


class Finding(NamedTuple):
    """What one trial found: its errors, or else the fault that stopped it."""

    model: str
    way: str
    precision: str
    limits: Errors
    errors: Errors | None = None
    fault: str = ""

    @property
    def ok(self) -> bool:
        errors, limits = self.errors, self.limits
        return errors is not None and errors.loss <= limits.loss and errors.gradient <= limits.gradient

    def as_json(self) -> dict[str, Any]:
        found = self.errors._asdict() if self.errors else {}
        errors = {name: None if value == math.inf else value for name, value in found.items()}
        limits = {"loss": self.limits.loss, "gradient": self.limits.gradient}
        return self._asdict() | {"ok": self.ok, "errors": errors or None, "limits": limits}

    def as_row(self) -> list[str]:
        if not self.errors:
            return [self.model, self.way, self.precision, "", "", f"FAILED: {self.fault}"]
        errors = [f"{error:.0e} / {limit:g}" for error, limit in zip(self.errors[:2], self.limits[:2], strict=True)]
        return [
            self.model,
            self.way,
            self.precision,
            *errors,
            "ok" if self.ok else f"MISMATCH in {self.errors.weights}",
        ]


class Check(NamedTuple):
    machine: dict[str, str]
    findings: list[Finding]
    speed: Speed | None

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)

    @property
    def verdict(self) -> str:
        if failed := sum(not finding.ok for finding in self.findings):
            return f"FAILED: {failed} of {len(self.findings)} trials. Do not trust figures from these devices."
        if self.machine["platform"] == "cpu":
            return "OK: the fast forms match the plain ones. JAX sees no GPU or TPU, so only the CPU was tried."
        return f"OK: in all {len(self.findings)} trials, {self.machine['devices']} matched the CPU."

    def as_json(self) -> dict[str, Any]:
        found = {"machine": self.machine, "trials": [finding.as_json() for finding in self.findings]}
        return {"ok": self.ok, "verdict": self.verdict, **found, "speed": self.speed and self.speed._asdict()}

    def as_text(self) -> str:
        header = ["model", "under", "precision", "loss error / limit", "gradient error / limit", ""]
        lines = [*(f"{name}: {value}" for name, value in self.machine.items()), ""]
        lines.append(
            Table.of([header, *(finding.as_row() for finding in self.findings)], text_columns=(0, 1, 2, 5)).as_text()
        )
        if speed := self.speed:
            resident = f"{speed.resident_loader:,.0f} with the data on the device, or " if speed.resident_loader else ""
            lines += [
                f"\nQueries a second for {speed.model} at its full size, in {speed.precision} and batches of "
                f"{speed.batch_size}:",
                f"  the step takes {speed.step:,.0f}",
                f"  the loader gives {resident}{speed.streaming_loader:,.0f} streaming from memory in one thread",
            ]
        return "\n".join(["For a bug report, paste this block:", "", "```", *lines, "```", "", self.verdict])


def check(models: Sequence[str] = MODELS, timed: bool = True) -> Check:
    """The first of the models also goes through `pmap` and a checkpoint, and is the one that is timed."""
    _check_has_cpu()
    for model in models:
        if not isinstance(build_model(preset(f"{DATASET}:{model}")), Model):
            raise UserError(f"--models: {model} has no network, so it has no step to try.")
    _log.info("Trying %d small model(s) on %s. Compiling takes a minute or two", len(models), describe(make_mesh()))
    # Only one thread can trace at a time, so a spare one keeps the cores compiling.
    threads = concurrent.futures.ThreadPoolExecutor(min(usable_cores() + 1, _MOST_THREADS))
    try:
        trials = zip(models, threads.map(Trial, models), strict=True)
        started = [threads.submit(_run, *way) for model, trial in trials for way in _ways(model, trial, models[0])]
        findings = [future.result() for future in track(started, "Trying", "trials")]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    speed = None
    if timed:
        _log.info("Timing %s", models[0])
        try:
            speed = measure_speed(models[0])
        except Exception as error:
            findings.append(Finding(models[0], "full size", "", Errors(0, 0), fault=_fault(error)))
    return Check(_describe_machine(), findings, speed)


def _ways(model: str, trial: Trial, first: str) -> Iterator[tuple[Finding, Callable[[], Errors]]]:
    for precision in _precisions():
        under_jit = functools.partial(trial.under_jit, precision, optimised=(model, precision) == (first, "float32"))
        yield Finding(model, "jit", precision, LIMITS[precision]), under_jit
    if model == first:
        yield Finding(model, "pmap", "float32", LIMITS["float32"]), functools.partial(trial.under_pmap, "float32")
        yield Finding(model, "a restore", "float32", Errors(0, 0)), trial.after_a_restore


def _precisions() -> list[str]:
    """On a CPU, tf32 is float32. A GPU that has no bfloat16 has neither."""
    if jax.default_backend() == "cpu":
        return ["float32", "bfloat16"]
    has_all = choose_arithmetic({"precision": "auto"}, jax.devices()[0])["precision"] == "bfloat16"
    return [*LIMITS] if has_all else ["float32"]


def _run(finding: Finding, trial: Callable[[], Errors]) -> Finding:
    try:
        return finding._replace(errors=trial())
    except Exception as error:
        # A device that cannot run a step is what the report is for.
        return finding._replace(fault=_fault(error))


def _fault(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def _check_has_cpu() -> None:
    try:
        jax.devices("cpu")
    except RuntimeError as error:
        raise UserError(
            f"JAX cannot start ({first_line(error)}). The check needs the CPU beside the devices: if JAX_PLATFORMS is "
            "set, give it both, as in cuda,cpu."
        ) from None


def _describe_machine() -> dict[str, str]:
    installed = {found.name.replace("_", "-"): found.version for found in importlib.metadata.distributions()}
    names = [*_PACKAGES, *sorted(name for name in installed if name.startswith(("jax-", "nvidia-cudnn")))]
    return {
        "platform": jax.default_backend(),
        "devices": describe(make_mesh()),
        "runtime": " ".join(jax.devices()[0].client.platform_version.split()),
        "system": f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores",
        "packages": ", ".join(f"{name} {installed[name]}" for name in names if name in installed),
    } | {name: os.environ[name] for name in _VARIABLES if name in os.environ}
