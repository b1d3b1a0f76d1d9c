"""A tower's blocks with products of 8-bit integers, in ONNX Runtime, which is the quicker on a CPU.

`layers.Block` is the definition. Weights have a scale for each output, and states one for each token.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from onnx import TensorProto, helper, numpy_helper

from vmrjax._support.machine import usable_cores
from vmrjax.video.encoders.layers import Tower
from vmrjax.video.encoders.runtime import onnx_runtime
from vmrjax.video.encoders.weights import Tree

States = Float[Any, "batch tokens width"]

# With the whole range of a byte, sums would overflow on processors that lack VNNI.
_LARGEST_WEIGHT = 63
_OWN_OPERATORS = ("DynamicQuantizeMatMul", "MultiHeadAttention", "FastGelu", "Gelu", "QuickGelu")
_ACTIVATIONS = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu", "quick_gelu": "QuickGelu"}
_OPSET, _IR_VERSION = 18, 8


class _Graph:
    """Collects operators. A value is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = map(str, itertools.count())

    def __call__(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else next(self._names) for one in inputs]
        self.constants += [
            numpy_helper.from_array(one, name) for one, name in zip(inputs, names, strict=True) if one is not name
        ]
        domain = "com.microsoft" if operator in _OWN_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, names, [out := next(self._names)], domain=domain, **attributes))
        return out

    def dense(self, states: str, params: Tree) -> str:
        kernel = params["kernel"]
        scales = np.abs(kernel).max(axis=0) / _LARGEST_WEIGHT + np.float32(1e-12)
        # A few tokens have huge states, which would leave the others no bits under one scale for all.
        sizes = self("Add", self("ReduceMax", self("Abs", states), np.array([-1])), np.array(1e-12, np.float32))
        product = self(
            "DynamicQuantizeMatMul", self("Div", states, sizes), np.rint(kernel / scales).astype(np.int8), scales
        )
        return self("Add", self("Mul", product, sizes), params["bias"])


def _block(graph: _Graph, states: str, tower: Tower, params: Tree) -> str:
    def normed(states: str, name: str) -> str:
        own = params[name]
        return graph("LayerNormalization", states, own["scale"], own["bias"], epsilon=tower.layer_norm_eps)

    attention, mlp, first = params["self_attn"], params["mlp"], normed(states, "layer_norm1")
    projected = (graph.dense(first, attention[name]) for name in ("q_proj", "k_proj", "v_proj"))
    read = graph("MultiHeadAttention", *projected, num_heads=tower.num_attention_heads)
    states = graph("Add", states, graph.dense(read, attention["out_proj"]))
    hidden = graph(_ACTIVATIONS[tower.hidden_act], graph.dense(normed(states, "layer_norm2"), mlp["fc1"]))
    return graph("Add", states, graph.dense(hidden, mlp["fc2"]))


def _model(tower: Tower, layers: Iterable[Tree]) -> bytes:
    graph, states = _Graph(), "states"
    for params in layers:
        states = _block(graph, states, tower, params)
    shape = [1, "tokens", tower.hidden_size]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("states", states))
    whole = helper.make_graph(graph.nodes, "blocks", *ends, graph.constants)
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()


def quantised_blocks(tower: Tower, layers: Iterable[Tree]) -> Callable[[States], States]:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    # Threads that spin while they wait would slow the decoder.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(_model(tower, layers), options, ["CPUExecutionProvider"])
    # Each picture goes alone, so that its vector does not depend on its batch.
    return lambda states: np.concatenate([session.run(None, {"states": one[None]})[0] for one in np.asarray(states)])
