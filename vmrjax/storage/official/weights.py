"""Converts the official PyTorch checkpoints into vmrjax's parameters."""

import collections
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Float

from vmrjax._support.errors import UserError, several
from vmrjax._support.torch_files import read_torch_file
from vmrjax.config.settings import DataSettings
from vmrjax.storage.official import detr
from vmrjax.storage.official.layouts import layout_of
from vmrjax.storage.official.tensors import Size, Tensor

_SETTINGS = ("width", "kernel", "max_positions", "character_width", "feed_forward", "slots")


class OfficialWeights(NamedTuple):
    # The MODEL of `DATASET:MODEL`, and the overrides that the tensors imply.
    model: str
    overrides: dict[str, Any]
    params: dict[str, Any]
    # Every size that was read from the shapes, `feature_width` and `word_width` among them.
    sizes: dict[str, int]
    # VSLNet alone stores its frozen vectors, in the order of its own word list.
    word_vectors: Float[np.ndarray, "words word_width"] | None
    # A DETR's folders of video features, in the order in which they were joined, if its options tell.
    feature_folders: Sequence[str] = ()


def read_official_weights(path: str | os.PathLike[str]) -> OfficialWeights:
    """Reads a state dictionary that `torch.save` wrote. It needs no PyTorch, and runs no code from the file."""
    saved = read_torch_file(Path(path))
    options = saved["opt"] if isinstance(saved, dict) and isinstance(saved.get("opt"), dict) else {}
    detr.check_options(options, str(path))
    for wrapper in ("model", "state_dict", "model_state_dict"):
        if isinstance(saved, dict) and isinstance(saved.get(wrapper), dict):
            saved = saved[wrapper]
    if not isinstance(saved, dict):
        raise UserError(f"{path}: this is no state dictionary. Save one with torch.save(model.state_dict(), FILE).")
    return convert_state_dict(saved, str(path), options)


def convert_state_dict(
    state: Mapping[str, Any], place: str = "The state dictionary", options: Mapping[str, Any] | None = None
) -> OfficialWeights:
    # DataParallel puts `module.` before every name.
    arrays = {str(name).removeprefix("module."): np.asarray(value) for name, value in state.items()}
    layout = layout_of(arrays)
    if layout is None:
        raise UserError(
            f"{place}: none of its {len(arrays)} entries belongs to the official "
            "2D-TAN, DCM, VSLNet, Moment-DETR or QD-DETR."
        )
    sizes = _infer_sizes(layout.tensors, arrays)
    problems = [problem for tensor in layout.tensors if (problem := _problem(tensor, arrays.get(tensor.theirs), sizes))]
    known = {tensor.theirs for tensor in layout.tensors}
    problems += [f"{name} is extra" for name in arrays if name not in known]
    if problems := list(dict.fromkeys(problems)):
        advice = f"It looks like the official {layout.model}, but was cut short or saved by changed code."
        raise several([f"{place}: {problem}." for problem in problems], advice, shown=len(problems))
    params = {tensor.ours: tensor.arrange(arrays[tensor.theirs]) for tensor in layout.tensors if tensor.ours}
    settings = layout.settings | {name: sizes[name] for name in _SETTINGS if name in sizes}
    overrides = {f"model.{name}": value for name, value in settings.items()}
    if "max_positions" in sizes:
        # VSLNet's words share the clips' table of positions.
        overrides["data.max_words"] = min(sizes["max_positions"], DataSettings.max_words)
    folders = []
    if layout.model in detr.MODELS:
        overrides |= detr.settings_in(options or {}, sizes["feature_width"])
        folders = detr.folders_in(options or {}, sizes["feature_width"])
    vectors = arrays.get("embedding_net.word_emb.glove_vec")
    return OfficialWeights(layout.model, overrides, unflatten_dict(params, sep="/"), sizes, vectors, folders)


def _infer_sizes(tensors: Sequence[Tensor], arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Returns each size by majority, so that one misshapen tensor is blamed and not all the others."""
    votes: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for tensor in tensors:
        shape = arrays[tensor.theirs].shape if tensor.theirs in arrays else ()
        for axis, length in zip(tensor.shape, shape, strict=False):
            if isinstance(axis, Size):
                votes[axis.name][(length - axis.plus) // axis.times] += 1
    return {name: counts.most_common(1)[0][0] for name, counts in votes.items()}


def _problem(tensor: Tensor, array: np.ndarray | None, sizes: Mapping[str, int]) -> str | None:
    if array is None:
        return f"{tensor.theirs} is missing"
    expected = tuple(axis if isinstance(axis, int) else axis.length(sizes) for axis in tensor.shape)
    if array.shape != expected:
        return f"{tensor.theirs} has shape {array.shape}, not {expected}"
    if array.dtype.kind != "f" or not np.isfinite(array).all():
        return f"{tensor.theirs} does not hold finite real numbers"
    return None
