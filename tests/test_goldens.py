"""Outputs recorded from the official models, against the models' public calls and the batches that `train` makes."""

import functools
import json

import jax
import numpy as np
import pytest

import vmrjax
from vmrjax import losses
from vmrjax.config.loading import build_model
from vmrjax.config.settings import Settings
from vmrjax.models.base.model import Model, Outcome
from vmrjax.models.inputs.batches import Batch, PadShapes, stack
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.kernels.forms import forms_for
from vmrjax.ops.spans import iou
from vmrjax.ops.tokens import Tokens
from vmrjax.storage.official.weights import convert_state_dict
from vmrjax.training.step import loss_and_gradients

pytestmark = pytest.mark.golden

MAP_FILES = [
    "tcn",
    "tcn_dcm",
    "blind_tan",
    "tan_pool_n16",
    "tan_conv_n16",
    "tan_pool_n64",
    "tan_conv_n64",
    "tan_conv_n128",
]
VSLNET_FILES = ["vslnet_rnn", "vslnet_transformer", "vslnet_rnn_unpadded", "vslnet_transformer_unpadded"]
SETTINGS = {
    "N": "model.clips",
    "t_min": "model.iou_low",
    "t_max": "model.iou_high",
    "nms": "model.nms",
    "eta": "dcm.location_weight",
    "lambda_1": "dcm.reconstruction_weight",
    "lambda_2": "dcm.dependence_weight",
    "negative_weight": "dcm.negative_weight",
    "highlight_weight": "model.highlight_weight",
}
TERMS = {"bce_positive": "bce"}
# As the goldens' README states them.
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-4}


class Golden:
    def __init__(self, reference, name, dtype, **overrides):
        self.arrays = dict(np.load(reference / "goldens" / f"{name}.npz"))
        self.settings, self.dtype = json.loads(str(self.arrays["config"])), dtype
        self.official = convert_state_dict(self.group("weights"))
        self.expected, self.inputs = self.group("expected"), self.group("inputs")
        self.params = jax.tree.map(lambda array: array.astype(dtype), self.official.params)
        is_vslnet = self.official.model == "vslnet"
        names = SETTINGS | {"heads": "model.heads" if is_vslnet else "dcm.heads"}
        settings = {names[key]: value for key, value in self.settings.items() if key in names}
        self.config = config = vmrjax.load_config(
            f"charades_sta:{self.official.model}", self.official.overrides | settings | overrides
        )
        assert config.model.width == self.settings["d"]
        self.model = build_model(Settings.of(config))
        if is_vslnet:
            self.model = self.model.clone(
                backbone=self.model.backbone.clone(alphabet_rows=self.official.sizes["alphabet_rows"])
            )
        self.batch = self.make_batch()

    def group(self, prefix):
        return {name.partition("/")[2]: array for name, array in self.arrays.items() if name.startswith(f"{prefix}/")}

    def videos(self, kind):
        found = [self.inputs[name].astype(self.dtype) for name in sorted(self.inputs) if name.startswith(f"{kind}/")]
        return [
            Video(kind, d, len(rows), lambda rows=rows: rows)
            for rows, d in zip(found, self.inputs["durations"], strict=False)
        ]

    def make_batch(self):
        backbone, size = self.model.backbone, self.settings["batch"]
        videos = self.videos("features") + self.videos("negative_features")
        pad_shapes = PadShapes(max(video.rows for video in videos), 0, 0)
        examples = [
            Example(video, "", (tuple(span),)) for video, span in zip(videos, self.inputs["spans"], strict=False)
        ]
        prepared = stack([backbone.prepare_video(video, pad_shapes) for video in videos])
        targets = stack([backbone.prepare_target(example, pad_shapes) for example in examples])
        if "word_ids" in self.inputs:
            ids, table = self.inputs["word_ids"], np.pad(self.official.word_vectors, ((2, 0), (0, 0)))
            tokens = Tokens(ids, table[ids].astype(self.dtype), self.inputs["char_ids"])
        else:
            words = self.inputs["words"].astype(self.dtype)
            ids = 2 * (np.arange(words.shape[1]) < self.inputs["word_lengths"][:, None])
            tokens = Tokens(ids, words, ids[..., None])
        drawn = {"dcm": {"video_index": size + np.arange(size), "found": np.ones(size)}}
        return Batch(prepared, tokens, targets, np.arange(size), np.arange(size), drawn)

    def run(self):
        def compute(params, batch):
            outcome, gradients = loss_and_gradients(self.model, params, batch, key=None)
            cells = self.model.apply({"params": params}, batch.videos, method=Model.encode_videos)
            decoded, _ = self.model.apply(
                {"params": params}, cells, batch.video_index, batch.tokens, 5, method=Model.answer
            )
            return outcome, gradients, decoded.edges / decoded.clips[:, None, None]

        with jax.enable_x64(self.dtype is np.float64):
            self.outcome, self.gradients, self.found = jax.device_get(jax.jit(compute)(self.params, self.batch))

    def arrays_of(self, kind):
        rows = [video.read() for video in self.videos(kind)]
        mask = np.arange(max(map(len, rows))) < np.array([*map(len, rows)])[:, None]
        video = np.full((*mask.shape, rows[0].shape[1]), np.nan, self.dtype)
        video[mask] = np.concatenate(rows)
        tokens = self.batch.tokens
        return video, mask, tokens if "word_ids" in self.inputs else tokens.vectors, tokens.ids != 0

    def run_on_arrays(self):
        """The recorded negatives are videos from outside the batch, so their term is added by its public loss."""
        spans, model = self.inputs["spans"] / self.inputs["durations"][:, None], self.model
        negatives = self.videos("negative_features") and self.arrays_of("negative_features")
        if negatives:
            model = model.clone(methods={"dcm": model.methods["dcm"].clone(negative_weight=0)})

        def objective(params, inputs):
            apply = functools.partial(model.apply, {"params": params})
            (loss, terms), outputs = apply(*inputs, spans, method="loss"), {}
            if negatives:
                outputs["negative"] = apply(*negatives)
                terms["bce_negative"] = losses.counterfactual_loss(
                    outputs["negative"], self.expected["mask"].astype(bool)
                )
                loss += self.settings["negative_weight"] * terms["bce_negative"]
            return loss, Outcome(loss, 0, terms, outputs)

        def compute(params, inputs):
            gradients, outcome = jax.grad(objective, has_aux=True)(params, inputs)
            apply = functools.partial(model.apply, {"params": params}, *inputs)
            outcome.outputs[""] = apply()
            # Only gradients in float64 are compared with the recorded ones.
            return outcome, gradients if self.dtype is np.float64 else None, apply(method="predict")[0]

        with jax.enable_x64(self.dtype is np.float64):
            found = jax.jit(compute)(self.params, self.arrays_of("features"))
        self.outcome, self.gradients, self.found = jax.device_get(found)

    def check_losses(self):
        terms = {name.removeprefix("loss_"): value for name, value in self.expected.items() if name.startswith("loss_")}
        for name, value in terms.items():
            self.check(self.outcome.terms[TERMS.get(name, name)], value)
        assert len(self.outcome.terms) == max(1, len(terms))
        self.check(self.outcome.loss, self.expected["loss"])

    def check_spans(self):
        expected = self.expected["top_spans"] / self.inputs["durations"][:, None, None]
        # They are the same clips, and differ by the rounding of one division.
        np.testing.assert_allclose(self.found[:, : expected.shape[1]], expected, rtol=4 * np.finfo(self.dtype).eps)

    def recorded_gradients(self):
        recorded = {name.removeprefix("grads/"): grad for name, grad in self.expected.items() if "grads/" in name}
        frozen = {name: weight for name, weight in self.group("weights").items() if name not in recorded}
        assert all(name.endswith(("pad_vec", "glove_vec")) for name in frozen)
        return recorded | frozen

    def check_gradients(self):
        def compare(path, found, expected):
            # Softmax makes a few gradients exactly zero, and both sides hold only rounding noise there.
            allowed = self.settings["grad_rounding"] * np.abs(expected).max() + 1e-14
            assert np.abs(found - expected).max() <= allowed, jax.tree_util.keystr(path)

        jax.tree.map_with_path(compare, self.gradients, convert_state_dict(self.recorded_gradients()).params)

    def check(self, found, expected):
        assert found.dtype == self.dtype
        np.testing.assert_allclose(found, expected, rtol=TOLERANCE[self.dtype], atol=TOLERANCE[self.dtype])


def test_every_file_has_a_case(reference):
    assert {path.stem for path in (reference / "goldens").glob("*.npz")} == {*MAP_FILES, *VSLNET_FILES}


@pytest.mark.parametrize(
    ("name", "path", "dtype"),
    [
        *((name, "winograd", np.float64) for name in MAP_FILES),
        *((name, "plain", np.float64) for name in ("tcn", "tcn_dcm", "blind_tan", "tan_pool_n16")),
        *((name, "winograd", np.float32) for name in ("tcn", "tcn_dcm", "tan_pool_n64")),
        *((name, "direct", np.float64) for name in ("tcn_dcm", "tan_pool_n16")),
        ("tcn_dcm", "plain", np.float32),
    ],
)
def test_map_model(reference, name, path, dtype):
    golden = Golden(reference, name, dtype, **{"model.convolution": path})
    golden.run_on_arrays()
    grid, expected = golden.model.backbone.grid(golden.settings["N"]), golden.expected
    np.testing.assert_array_equal(grid.mask, expected["mask"])
    golden.check(np.where(grid.mask, golden.outcome.outputs[""], 0), expected["logits"])
    if "negative_logits" in expected:
        golden.check(np.where(grid.mask, golden.outcome.outputs["negative"], 0), expected["negative_logits"])
    if "iou" in expected:
        spans = np.stack([grid.spans(duration) for duration in golden.inputs["durations"]])
        np.testing.assert_allclose(grid.unpack(iou(spans, golden.inputs["spans"][:, None])), expected["iou"], atol=1e-7)
    golden.check_losses()
    golden.check_spans()
    if dtype is np.float64:
        golden.check_gradients()


@pytest.mark.parametrize("name", ["tcn_dcm", pytest.param("vslnet_rnn", marks=pytest.mark.slow)])
def test_the_batches_of_train_in_the_forms_for_accelerators(reference, name):
    settings = {"model.batch_padding": True} if name in VSLNET_FILES else {"model.convolution": "direct"}
    golden = Golden(reference, name, np.float64, **settings)
    with forms_for("gpu"):
        golden.run()
    golden.check_losses()
    golden.check_spans()
    golden.check_gradients()


@pytest.mark.parametrize(
    ("name", "batch_padding", "dtype"),
    [
        ("vslnet_rnn", True, np.float64),
        ("vslnet_transformer", True, np.float64),
        ("vslnet_rnn", True, np.float32),
        # With nothing to pad, the default model is the original.
        ("vslnet_rnn_unpadded", False, np.float64),
        ("vslnet_transformer_unpadded", False, np.float64),
    ],
)
def test_vslnet(reference, name, batch_padding, dtype):
    golden = Golden(reference, name, dtype, **{"model.batch_padding": batch_padding})
    golden.run_on_arrays()
    output, targets, expected = golden.outcome.outputs[""], golden.batch.targets, golden.expected
    np.testing.assert_array_equal(output.mask, expected["mask"])
    np.testing.assert_array_equal(np.stack([targets["start"], targets["end"]], 1), expected["label_indices"])
    np.testing.assert_array_equal(targets["highlight"], expected["highlight_labels"])
    golden.check(output.start, expected["start_logits"])
    golden.check(output.end, expected["end_logits"])
    golden.check(output.mask / (1 + np.exp(-output.highlight)), expected["highlight"])
    golden.check_losses()
    golden.check_spans()
    if dtype is np.float64:
        golden.check_gradients()
