"""A model as one `jax.export` artefact, which runs without vmrjax."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from vmrjax._support.errors import UserError
from vmrjax._support.extras import require
from vmrjax._support.tables import Table
from vmrjax.config.loading import build_model
from vmrjax.inference.record import SavedModel
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import Arrays, PadShapes
from vmrjax.models.inputs.examples import Video
from vmrjax.ops.tokens import Tokens

_PLATFORMS = ("cpu", "cuda", "tpu")
_PORTABLE = {"model.precision": "float32", "model.convolution": "direct"}
_ANSWERS, _WORDS, _CHARACTERS = 5, 32, 32
_MEANINGS = {
    "rows": "the features; see vmrjax's docs/how-to/export-a-model.md",
    "mask": "true for the rows that are there",
    "row_seconds": "the seconds that one of those rows covers",
    "ids": "2 + the word's place in vocabulary.npz; 1 if unknown; 0 as padding",
    "vectors": "each word's vector, or zeros",
    "characters": "2 + the character's place in the alphabet; 1 if unknown; 0 as padding",
}


def to_stablehlo(saved: SavedModel) -> tuple[bytes, str]:
    """Returns the artefact, and a table of its inputs."""
    require("stablehlo")
    settings, vocabulary = saved.run.settings, saved.vocabulary
    settings = settings.overridden({name: value for name, value in _PORTABLE.items() if name in settings.flat()})
    model = build_model(settings, vocabulary)
    if not isinstance(model, Model) or vocabulary is None:
        raise UserError(f"--stablehlo: {settings.model.backbone} is a list of spans, and has no network to lower.")
    if saved.run.keeps_zero_shot:
        raise UserError("--stablehlo: this run answers by zero-shot similarity, since its network did no better.")
    if not (rows := model.backbone.input_rows):
        raise UserError("--stablehlo needs a backbone with a field `rows` or `max_positions`, which sizes its input.")
    features = np.zeros((rows, saved.run.feature_width), np.float32)
    blank = Video("", model.backbone.sample_seconds(), rows, lambda: features)
    video = model.backbone.prepare_video(blank, PadShapes(rows, _WORDS, _CHARACTERS))
    # With the rows at their full number, these no longer depend on the video.
    fixed = {name: video.pop(name) for name in ("clip_rows", "clips", "room") if name in video}
    tokens = vocabulary.encode_words([["?"]], min(_WORDS, vocabulary.max_words), _CHARACTERS)
    sample = video | {name: array[0] for name, array in tokens._asdict().items()}

    params = jax.device_put(saved.params)

    def answer(one: Arrays) -> dict[str, Any]:
        batch = jax.tree.map(lambda array: array[None], one | fixed)
        words = Tokens(*(batch.pop(name) for name in Tokens._fields))
        encoded = model.run(params, Model.encode_videos, batch)
        decoded, _ = model.run(params, Model.answer, encoded, np.zeros(1, np.int32), words, _ANSWERS)
        return {"spans": decoded.edges[0] / decoded.clips[0], "scores": decoded.scores[0]}

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = {name: jax.ShapeDtypeStruct((batch, *array.shape), array.dtype) for name, array in sample.items()}
    # Under `vmap` the model never sees the symbolic size. Source locations would name this machine's files.
    with _no_source_locations():
        exported = jax.export.export(jax.jit(jax.vmap(answer)), platforms=_PLATFORMS)(shapes)
    table = [[name, str(shape.dtype), str(shape.shape), _MEANINGS.get(name, "")] for name, shape in shapes.items()]
    return bytes(exported.serialize()), Table.of(table, text_columns=range(4)).as_text()


@contextlib.contextmanager
def _no_source_locations() -> Iterator[None]:
    before = jax.config.jax_traceback_in_locations_limit  # type: ignore[attr-defined]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", before)
