"""`import`: an export from an official PyTorch checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vmrjax._support.downloads import vector_file
from vmrjax._support.errors import UserError, file_errors
from vmrjax._support.pickles import read_pickled_arrays
from vmrjax._support.text_files import read_json
from vmrjax.config.loading import build_model, preset
from vmrjax.config.settings import DataSettings
from vmrjax.data.features.source import stream_paths
from vmrjax.data.text.glove import first_vectors
from vmrjax.data.text.sentences import without_sentences
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.storage.exports import write_export
from vmrjax.storage.official import detr
from vmrjax.storage.official.weights import OfficialWeights, read_official_weights

# The commonest words are kept exactly, so that a file of vectors can later be recognised as the same.
_EXACT_WORDS = 5000
_RESERVED = 2
_MAY_CHANGE = (
    "model.batch_padding",
    "model.gain",
    "data.max_words",
    "model.streams",
    "model.unit_clips",
    "model.unit_tokens",
    "model.max_clips",
    "model.clip_seconds",
)
_GLOVE_WIDTH = 300


def import_checkpoint(
    checkpoint: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    dataset: str,
    overrides: Mapping[str, Any] | None = None,
    vocabulary: str | os.PathLike[str] | None = None,
    stablehlo: bool = False,
) -> Path:
    """Writes an official PyTorch checkpoint as an export, and returns its folder.

    `dataset` names the preset that gives what the tensors cannot tell, such as N. `vocabulary` is VSLNet's word list.
    """
    weights = read_official_weights(checkpoint)
    overrides = dict(overrides or {})
    settings = preset(f"{dataset}:{weights.model}").overridden(weights.overrides | overrides)
    for name, value in weights.overrides.items():
        if name not in _MAY_CHANGE and settings.flat()[name] != value:
            raise UserError(f"--config.{name}={overrides[name]}: the checkpoint's is {value}. Leave the flag out.")
    width, streams = weights.sizes.get("feature_width", 0), None
    if weights.model in detr.MODELS:
        folders = weights.feature_folders or list(map(str, stream_paths(settings.data.features)))
        streams = detr.streams_of(folders, width, checkpoint)
        joining = {"data.unit_streams": settings.flat()["model.unit_clips"], "model.streams": len(streams) or 1}
        settings = settings.overridden(joining | overrides)
    more = None
    if weights.word_vectors is not None:
        own = _vslnet_vocabulary(weights, settings.data, vocabulary)
    elif weights.model in detr.MODELS and "data.words" not in overrides and weights.sizes["word_width"] != _GLOVE_WIDTH:
        own = without_sentences(weights.sizes["word_width"], settings.data.max_words)
        settings = settings.overridden({"data.words": ""})
    else:
        own = _first_words(weights, settings.data)
        more = own.more_words(settings.data.words)
        if (file := Path(settings.data.words).expanduser()).exists():
            settings = settings.overridden({"data.words": file.resolve()})
    build_model(settings, own)
    run = RunRecord(settings, {}, width, streams=streams or ())
    params = jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), weights.params)
    return write_export(SavedModel(run, params, own, more_words=more), {}, Path(out), stablehlo)


def _first_words(weights: OfficialWeights, data: DataSettings) -> Vocabulary:
    path = vector_file(data.words)
    vectors = first_vectors(path, _EXACT_WORDS)
    table = np.stack(list(vectors.values()))
    if table.shape[1] != weights.sizes["word_width"]:
        raise UserError(
            f"{path}: its vectors have width {table.shape[1]}, but the checkpoint reads {weights.sizes['word_width']}. "
            "Name the file that it was trained with in --config.data.words."
        )
    return Vocabulary(data.tokenizer, data.max_words, tuple(vectors), table, "")


def _vslnet_vocabulary(weights: OfficialWeights, data: DataSettings, file: str | os.PathLike[str] | None) -> Vocabulary:
    advice = "a JSON file or a pickle whose word_dict and char_dict give the id of each word and character"
    if file is None:
        raise UserError(f"A VSLNet checkpoint has word vectors, but not their words. Pass --vocabulary=FILE: {advice}.")
    assert weights.word_vectors is not None
    path = Path(file).expanduser()
    with file_errors(path, "read the vocabulary"):
        stored = read_json(path) if path.suffix.lower() == ".json" else read_pickled_arrays(path)
    lists = []
    for name, size in (
        ("word_dict", len(weights.word_vectors) + _RESERVED),
        ("char_dict", weights.sizes["alphabet_rows"]),
    ):
        ids = stored.get(name) if isinstance(stored, dict) else None
        if not isinstance(ids, dict) or not all(isinstance(number, int) for number in ids.values()):
            raise UserError(f"{path}: it has no {name}. Expected {advice}.")
        by_id = {number: str(entry) for entry, number in ids.items() if number >= _RESERVED}
        if sorted(by_id) != list(range(_RESERVED, size)):
            raise UserError(f"{path}: {name} must have the ids {_RESERVED} to {size - 1}, as this checkpoint does.")
        lists.append([by_id[number] for number in sorted(by_id)])
    words, characters = lists
    if odd := [entry for entry in characters if len(entry) != 1]:
        raise UserError(f"{path}: {odd[0]!r} in char_dict is not one character.")
    vectors = weights.word_vectors.astype(np.float32)
    return Vocabulary(data.tokenizer, data.max_words, tuple(words), vectors, "".join(characters))
