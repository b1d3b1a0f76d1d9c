"""The baseline as a contender. Its batches are ready on the device, so it pays nothing for loading."""

import contextlib
import itertools
import json
import pickle
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baseline.detr import MomentDetr, QdDetr
from benchmarks.baseline.maps import Cmi, Tan, Tcn
from benchmarks.baseline.vslnet import VslNet
from benchmarks.baseline.weights import load
from benchmarks.cases import Case

_MODELS = {"tcn": Tcn, "cmi": Cmi, "tan": Tan, "vslnet": VslNet, "moment_detr": MomentDetr, "qd_detr": QdDetr}


def build(settings: dict[str, Any], weights: dict[str, np.ndarray], inputs: dict[str, np.ndarray]) -> torch.nn.Module:
    config = json.loads(json.dumps(settings), object_hook=lambda section: SimpleNamespace(**section))
    model = _MODELS[config.model.backbone](config, inputs["rows"].shape[2], inputs["words"].shape[2])
    model.to(torch.from_numpy(inputs["rows"]).dtype)
    load(model, weights)
    return model


def as_tensors(inputs: dict[str, np.ndarray], device: str = "cpu") -> dict[str, torch.Tensor]:
    types = {"f": torch.from_numpy(inputs["rows"]).dtype, "i": torch.int64, "b": torch.bool}
    return {name: torch.tensor(array, dtype=types[array.dtype.kind], device=device) for name, array in inputs.items()}


class WithPytorch:
    def __init__(self, case: Case, handover: Path, compiled: bool) -> None:
        settings, weights, batches = pickle.loads(handover.read_bytes())
        self._case, self._train = case, settings["train"]
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._precision = precision = settings["model"]["precision"]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        self._autocast = torch.autocast(self._device, torch.bfloat16, enabled=precision == "bfloat16")
        self._model = model = build(settings, weights, batches[0]).to(self._device).eval()
        self._batches = [as_tensors(batch, self._device) for batch in batches]
        self._stream = itertools.cycle(self._batches)
        self._work = model.answer if case.scored else model
        self._run = torch.compile(self._work) if compiled else self._work
        self._counter = None if compiled else FlopCounterMode(display=False)
        groups: dict[tuple[bool, bool], list[torch.nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            groups.setdefault(("estimator" in name, parameter.ndim > 1), []).append(parameter)
        options = [
            {
                "params": parameters,
                "lr": self._train["learning_rate"] * (self._train["estimator_speed"] if is_estimator else 1),
                "weight_decay": self._train["weight_decay"] * (decays or self._train["decayed"] == "all"),
            }
            for (is_estimator, decays), parameters in groups.items()
        ]
        self._optimiser = torch.optim.AdamW(options, fused=True)

    def describe(self) -> dict[str, Any]:
        on_gpu = self._device == "cuda"
        return {
            "software": f"torch {torch.__version__}",
            "platform": "gpu" if on_gpu else "cpu",
            "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads",
            "precision": self._precision,
        }

    def warm_up(self) -> float:
        """Returns its seconds, most of which `torch.compile` spends compiling."""
        started = time.perf_counter()
        with self._counter or contextlib.nullcontext():
            self.run()
        return time.perf_counter() - started

    def operations(self) -> int:
        """Of one `run`. PyTorch's counter misses its fused LSTM."""
        return self._counter.get_total_flops()

    def check(self) -> np.ndarray:
        """The first batch's loss or best spans, without dropout."""
        with torch.no_grad(), self._autocast:
            found = self._work(self._batches[0])
        return (found[:, 0] if self._case.scored else found[0].float()).cpu().numpy()

    def run(self) -> None:
        self._model.train(not self._case.scored)
        if self._case.scored:
            with torch.inference_mode(), self._autocast:
                torch.cat([self._run(batch) for batch in self._batches]).tolist()
            return
        for batch in itertools.islice(self._stream, self._case.steps):
            with self._autocast:
                loss, _ = self._run(batch)
            loss.backward()
            if self._train["clip_norm"]:
                torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._train["clip_norm"])
            self._optimiser.step()
            self._optimiser.zero_grad()
        loss.item()

    def device_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self._device == "cuda" else None

    def close(self) -> None:
        self._batches.clear()
