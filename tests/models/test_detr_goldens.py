"""Outputs recorded from Lighthouse's Moment-DETR and QD-DETR, against the code that trains and answers."""

import functools
import json

import jax
import numpy as np
import pytest

import vmrjax
from vmrjax.config.loading import build_model
from vmrjax.config.settings import Settings
from vmrjax.data.batches import make_batch
from vmrjax.data.text.vocabulary import PRECOMPUTED, WHOLE_SENTENCES, Vocabulary
from vmrjax.models.base import detr
from vmrjax.models.base.model import DRAWN_TARGETS
from vmrjax.models.inputs.batches import PadShapes, Pool
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.storage.official.weights import convert_state_dict
from vmrjax.training.step import loss_and_gradients

pytestmark = pytest.mark.golden

# As the goldens' README states them.
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-4}


class Golden:
    def __init__(self, reference, name, dtype, **overrides):
        self.arrays, self.dtype = dict(np.load(reference / "goldens" / "detr" / f"{name}.npz")), dtype
        self.settings, self.official = json.loads(str(self.arrays["config"])), convert_state_dict(self.group("weights"))
        self.expected, self.inputs = self.group("expected"), self.group("inputs")
        self.params = jax.tree.map(lambda array: array.astype(dtype), self.official.params)
        assert self.official.model == name
        as_lighthouse = {"model.heads": self.settings["heads"], "model.cut_videos": True}
        overrides = self.official.overrides | as_lighthouse | overrides
        self.config, inputs, self.examples = vmrjax.load_config(f"qvhighlights:{name}", overrides), self.inputs, []
        for row, count in enumerate(inputs["span_counts"]):
            rows = inputs[f"features/{row}"].astype(dtype)
            video = Video(str(row), inputs["durations"][row], len(rows), lambda rows=rows: rows)
            self.examples.append(Example(video, str(row), tuple(map(tuple, inputs["spans"][row, :count]))))
        tokens = {one.sentence: inputs[f"raw_words/{one.sentence}"].astype(dtype) for one in self.examples}
        means = np.stack([own.mean(axis=0) for own in tokens.values()])
        vocabulary = Vocabulary(WHOLE_SENTENCES, 32, tuple(tokens), means, "", PRECOMPUTED, tokens)
        self.model, pad_shapes = (
            build_model(Settings.of(self.config), vocabulary),
            PadShapes.of(self.examples, vocabulary),
        )
        random = np.random.default_rng(0)
        self.batch = make_batch(self.model, self.examples, random, Pool(self.examples), vocabulary, pad_shapes)
        drawn = {"grades": "saliency_labels", "positives": "positive_clips", "negatives": "negative_clips"}
        self.targets = self.batch.drawn[DRAWN_TARGETS]
        self.targets |= {ours: inputs[theirs].astype(np.int32) for ours, theirs in drawn.items()}

    def group(self, prefix):
        return {name.partition("/")[2]: array for name, array in self.arrays.items() if name.startswith(f"{prefix}/")}

    def read_as_recorded(self, monkeypatch):
        """The original prepares its inputs in float32, so float64 starts from those. Float32 starts from the files."""
        monkeypatch.setattr(detr.Detr, "read_clips", lambda _, videos: videos["rows"])
        monkeypatch.setattr(detr, "_nearly_unit", lambda rows: rows)
        self.batch.videos["rows"] = self.inputs["resampled"].astype(self.dtype)
        self.batch = self.batch._replace(
            tokens=self.batch.tokens._replace(vectors=self.inputs["words"].astype(self.dtype))
        )

    def arrays_of_inputs(self):
        rows = [one.video.read() for one in self.examples]
        mask = np.arange(max(map(len, rows))) < np.array([*map(len, rows)])[:, None]
        video = np.zeros((*mask.shape, rows[0].shape[1]), self.dtype)
        video[mask] = np.concatenate(rows)
        return video, mask, self.batch.tokens.vectors, self.batch.tokens.ids != 0

    def recorded_gradients(self):
        recorded = {name.removeprefix("grads/"): grad for name, grad in self.expected.items() if "grads/" in name}
        unused = {name: weight for name, weight in self.group("weights").items() if name not in recorded}
        assert all(name.startswith("txt_position_embed.") for name in unused)
        return convert_state_dict(recorded | unused).params

    def check(self, found, expected):
        assert found.dtype == self.dtype
        np.testing.assert_allclose(found, expected, rtol=TOLERANCE[self.dtype], atol=TOLERANCE[self.dtype])


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["moment_detr", "qd_detr"])
def test_outputs_matching_losses_gradients_and_spans(reference, monkeypatch, name, dtype):
    golden = Golden(reference, name, dtype, **({"model.batch_padding": True} if name == "qd_detr" else {}))
    backbone, expected, targets = golden.model.backbone, golden.expected, golden.targets
    if dtype is np.float64:
        golden.read_as_recorded(monkeypatch)

    def compute(params, batch):
        outcome, gradients = loss_and_gradients(golden.model, params, batch, None)
        output = outcome.outputs[""]
        by_layer = jax.vmap(backbone.matching, (0, 0, None, None))
        slots = jax.vmap(by_layer)(output.logits, output.windows, targets["windows"], targets["is_window"])
        # Only gradients in float64 are compared with the recorded ones.
        return outcome, gradients if dtype is np.float64 else None, slots, backbone.decode(output, None, 10)

    with jax.enable_x64(dtype is np.float64):
        outcome, gradients, slots, decoded = jax.device_get(jax.jit(compute)(golden.params, golden.batch))
    output = outcome.outputs[""]
    np.testing.assert_array_equal(output.mask, expected["mask"])
    np.testing.assert_allclose(targets["windows"], expected["target_spans"], rtol=1e-12)
    for found, theirs in ((output.logits, "logits"), (output.windows, "spans")):
        golden.check(found.swapaxes(0, 1), [*expected[f"aux_{theirs}"], expected[theirs]])
    golden.check(output.saliency * output.mask, expected["saliency"])
    matching = np.where(targets["is_window"], slots.swapaxes(0, 1), -1)
    np.testing.assert_array_equal(matching, [*expected["aux_matching"], expected["matching"]])
    for term in ("span", "giou", "label"):
        golden.check(outcome.terms[term], expected[f"loss_{term}"] + expected[f"loss_aux_{term}"].sum())
    if name == "qd_detr":
        golden.check(output.rival_saliency * output.mask, expected["negative_saliency"])
        for term in ("hinge", "negative", "rank"):
            golden.check(outcome.terms[f"saliency_{term}"], expected[f"loss_saliency_{term}"])
    golden.check(outcome.loss, expected["loss"])
    golden.check(decoded.edges * golden.inputs["durations"][:, None, None].astype(dtype), expected["raw_top_spans"])
    spans = [backbone.in_seconds(own, one.video) for own, one in zip(decoded.edges, golden.examples, strict=True)]
    np.testing.assert_array_equal(spans, expected["top_spans"])
    if dtype is np.float64:
        np.testing.assert_allclose(decoded.scores.round(4), expected["top_scores"], rtol=1e-12)

        def compare(path, found, recorded):
            allowed = golden.settings["grad_rounding"] * np.abs(recorded).max() + 1e-12
            assert np.abs(found - recorded).max() <= allowed, jax.tree_util.keystr(path)

        jax.tree.map_with_path(compare, gradients, golden.recorded_gradients())


@pytest.mark.parametrize("name", [pytest.param("moment_detr", marks=pytest.mark.slow), "qd_detr"])
def test_the_public_calls(reference, name):
    """The saliency's terms are left out, since their pairs of clips are drawn."""
    golden = Golden(reference, name, np.float32, **({"model.batch_padding": True} if name == "qd_detr" else {}))
    expected, (centres, widths) = golden.expected, np.moveaxis(golden.expected["target_spans"], -1, 0)
    spans = np.stack([centres - widths / 2, centres + widths / 2], axis=-1)

    def compute(params, inputs):
        apply = functools.partial(golden.model.apply, {"params": params}, *inputs)
        return (
            apply(),
            apply(spans, method="loss", rngs={"sample": jax.random.key(0)})[1],
            apply(method="predict", k=10),
        )

    output, terms, (found, _) = jax.device_get(jax.jit(compute)(golden.params, golden.arrays_of_inputs()))
    golden.check(output.logits[:, -1], expected["logits"])
    for term in ("span", "giou", "label"):
        golden.check(terms[term], expected[f"loss_{term}"] + expected[f"loss_aux_{term}"].sum())
    golden.check(found, (expected["raw_top_spans"] / golden.inputs["durations"][:, None, None]).clip(0, 1))


def test_by_default_qd_detr_answers_as_the_original_does_in_batches_of_one(reference):
    golden = Golden(reference, "qd_detr", np.float32)
    output = jax.device_get(jax.jit(golden.model.apply)({"params": golden.params}, *golden.arrays_of_inputs()))
    golden.check(output.logits[:, -1], golden.expected["alone_logits"])
    golden.check(output.windows[:, -1], golden.expected["alone_spans"])
    golden.check(output.saliency * output.mask, golden.expected["alone_saliency"])
    assert np.abs(golden.expected["alone_logits"] - golden.expected["logits"]).max() > 1e-3
