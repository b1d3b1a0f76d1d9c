"""Copies vmrjax's parameters into the baseline's modules."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import nn

_LSTM_PARTS = {"weight_ih": "input_kernel", "weight_hh": "hidden_kernel", "bias_ih": "input_bias"}
_LSTM_PARTS |= {"bias_hh": "hidden_bias"}


def load(model: nn.Module, params: Mapping[str, np.ndarray]) -> None:
    """`params` is flat, and its names leave out the backbone or the method that owns each."""
    with torch.no_grad():
        for parameter, array in paired(model, params):
            parameter.copy_(torch.tensor(np.ascontiguousarray(array)))


def paired(model: nn.Module, params: Mapping[str, np.ndarray]) -> Iterator[tuple[nn.Parameter, np.ndarray]]:
    """Each of the model's parameters, with its counterpart in PyTorch's layout."""
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            array = params[_our_name(path.removeprefix("method.").removeprefix("method"), module, name)]
            if isinstance(module, nn.Conv2d) and array.ndim == 4:
                array = array.transpose(3, 2, 0, 1)
            elif isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.LSTM):
                array = array.T
            yield parameter, array.reshape(parameter.shape)


def _our_name(path: str, module: nn.Module, name: str) -> str:
    """A module's `names` say where its parameters are, if not under its own path."""
    if name in getattr(module, "names", {}):
        return ".".join([*path.split(".")[:-1], module.names[name]])
    if isinstance(module, nn.LSTM):
        part, _, layer = name.rpartition("_l")
        return f"{path}.lstm_{layer}.{_LSTM_PARTS[part]}" if path == "sentence" else f"{path}.{_LSTM_PARTS[part]}"
    name = {"weight": "scale" if isinstance(module, nn.LayerNorm) else "kernel"}.get(name, name)
    return f"{path}.{name}" if path else name


def named(module: nn.Module, **names: str) -> nn.Module:
    module.names = names
    return module
