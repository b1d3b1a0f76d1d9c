"""The baseline as a contender. Its batches are ready on the device, so it pays nothing for loading."""

import functools
import itertools
import json
import pickle
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.baseline.detr import MomentDetr, QdDetr
from benchmarks.baseline.maps import Cmi, Tan, Tcn
from benchmarks.baseline.vslnet import VslNet
from benchmarks.baseline.weights import load
from benchmarks.cases import Case

_COMPILERS = {"compile": "default", "compile+graphs": "reduce-overhead"}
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
    """`mode` is `eager`, `compile`, `graphs` or `compile+graphs`."""

    def __init__(self, case: Case, handover: Path, mode: str) -> None:
        settings, weights, batches = pickle.loads(handover.read_bytes())
        self._case, self._train, self._mode = case, settings["train"], mode
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._steps = case.steps_of_a_turn(self._device)
        self._precision = precision = settings["model"]["precision"]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        # A graph cannot keep the casts of weights in a cache.
        self._autocast = torch.autocast(self._device, torch.bfloat16, precision == "bfloat16", mode != "graphs")
        self._model = model = build(settings, weights, batches[0]).to(self._device).eval()
        self._batches = [as_tensors(batch, self._device) for batch in batches]
        self._calls = itertools.cycle([functools.partial(self._take, batch) for batch in self._batches])
        self._work = model.answer if case.scored else model
        self._run = torch.compile(self._work, mode=_COMPILERS[mode]) if mode in _COMPILERS else self._work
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
        self._optimiser = torch.optim.AdamW(options, fused=True, capturable=mode == "graphs")

    def describe(self) -> dict[str, Any]:
        on_gpu = self._device == "cuda"
        return {
            "software": f"torch {torch.__version__}",
            "platform": "gpu" if on_gpu else "cpu",
            "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads",
            "precision": self._precision,
            "steps": self._steps,
        }

    def warm_up(self) -> float:
        """Returns its seconds, which only a compiler makes long."""
        started = time.perf_counter()
        self._model.train(not self._case.scored)
        if self._mode == "graphs":
            self._capture()
        # Inductor records its graphs at the second call, and replays them from the third.
        for _ in range(3 if self._mode == "compile+graphs" else 1):
            self.run()
        return 0 if self._mode == "eager" else time.perf_counter() - started

    def check(self) -> np.ndarray:
        """The first batch's loss or best spans, without dropout."""
        with torch.no_grad(), self._autocast:
            found = self._work(self._batches[0])
        return (found[:, 0] if self._case.scored else found[0].float()).cpu().numpy()

    def run(self) -> None:
        for call in itertools.islice(self._calls, len(self._batches) if self._case.scored else self._steps):
            call()
        if self._device == "cuda":
            torch.cuda.synchronize()

    def _take(self, batch: dict[str, torch.Tensor]) -> None:
        """Scores a batch, or takes a step on it."""
        torch.compiler.cudagraph_mark_step_begin()
        if self._case.scored:
            with torch.inference_mode(), self._autocast:
                self._run(batch)
            return
        self._optimiser.zero_grad()
        with self._autocast:
            loss, _ = self._run(batch)
        loss.backward()
        if self._train["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._train["clip_norm"])
        self._optimiser.step()

    def _capture(self) -> None:
        """Records each batch's whole step as one graph, optimiser and all, after warming up on another stream."""
        aside = torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            self.run()
        torch.cuda.current_stream().wait_stream(aside)
        graphs, pool = [torch.cuda.CUDAGraph() for _ in self._batches], torch.cuda.graph_pool_handle()
        for graph, batch in zip(graphs, self._batches, strict=True):
            with torch.cuda.graph(graph, pool):
                self._take(batch)
        self._calls = itertools.cycle([graph.replay for graph in graphs])

    def device_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self._device == "cuda" else None

    def close(self) -> None:
        self._batches.clear()
