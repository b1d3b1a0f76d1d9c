import jax
import numpy as np
import pytest
from tiny import TinyModel, example

import vmrjax
from vmrjax._support.sharding import make_mesh
from vmrjax.config.loading import build_model
from vmrjax.config.settings import Settings
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.layers.proposals import same_cells
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import PadShapes
from vmrjax.ops.kernels.convolution import convolve

TRANSFORMER = {"model.predictor": "transformer"}


def answers(tiny, examples, padding=0):
    pad_shapes = PadShapes(*(size + padding for size in PadShapes.of(examples, tiny.vocabulary)[:3]))
    compiled = CompiledNetwork(tiny.model, make_mesh(), count=5)
    return np.array(
        Network(compiled, tiny.params, lambda _: tiny.vocabulary, pad_shapes, len(examples)).predict(examples)
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, {}) for name in ("tcn+dcm", "cmi+dfm", "blind_tan", "vslnet+dfm")),
        ("tan", {"model.layers": 2, "model.proposals": "conv"}),
        ("vslnet", TRANSFORMER),
    ],
)
def test_five_distinct_answers_that_depend_on_neither_neighbours_nor_padding(name, overrides):
    tiny = TinyModel(name, overrides)
    short = example("a door", rows=7, name="short")
    (alone,), among_others = answers(tiny, [short]), answers(tiny, [*tiny.examples, short], padding=3)[-1]
    np.testing.assert_allclose(among_others, alone, atol=1e-6)
    assert len({(start, end) for start, end, _ in alone}) == 5
    assert all(0 <= start < end <= 7 and 0 < score < 1 for start, end, score in alone)


def test_the_compatible_vslnet_depends_on_its_batch_but_not_on_static_padding():
    tiny = TinyModel("vslnet", {"model.batch_padding": True})
    short = example("a door", rows=7, name="short")
    (alone,) = answers(tiny, [short])
    np.testing.assert_allclose(answers(tiny, [short], padding=3)[0], alone, atol=1e-6)
    assert not np.allclose(answers(tiny, [*tiny.examples, short])[-1], alone, atol=1e-4)


def test_a_video_of_one_row_gets_the_one_answer_that_vslnet_has():
    np.testing.assert_allclose(
        answers(TinyModel("vslnet"), [example(span=(0.0, 1.0), rows=1)], padding=2), [[[0, 1, 1]]]
    )


def test_cmi_is_equation_6():
    tiny = TinyModel("cmi")
    cells, queries = (
        tiny.call(Model.encode_videos, tiny.batch.videos),
        tiny.call(Model.encode_queries, tiny.batch.tokens),
    )
    weights = tiny.params["backbone"]
    context = convolve(cells.values.swapaxes(0, 1), weights["context_kernel"], same_cells(cells.grid, 3), "plain")
    context = context.swapaxes(0, 1) + weights["context_bias"]
    query = queries.values @ weights["query_projection"]["kernel"]
    expected = (
        np.concatenate([query * context, query + context], -1) @ weights["mixing_kernel"] @ weights["logit_kernel"]
    )
    np.testing.assert_allclose(tiny.outcome().outputs[""], expected[..., 0], atol=1e-6)


def test_the_papers_tcn_is_equation_7():
    tiny = TinyModel("tcn", {"model.equations": "paper"})
    cells, queries = (
        tiny.call(Model.encode_videos, tiny.batch.videos),
        tiny.call(Model.encode_queries, tiny.batch.tokens),
    )
    weights = tiny.params["backbone"]
    assert not {"residual", "cell_projection"} & set(weights)
    hidden = (queries.values @ weights["query_projection"]["kernel"] * cells.values).swapaxes(0, 1)
    for layer in (weights[f"convolution_{index}"] for index in range(3)):
        hidden = np.maximum(convolve(hidden, layer["kernel"], same_cells(cells.grid, 5), "plain") + layer["bias"], 0)
    np.testing.assert_allclose(tiny.outcome().outputs[""], (hidden @ weights["logit"]["kernel"])[..., 0].T, atol=1e-6)


def test_map_models_start_as_in_pytorch():
    weights = TinyModel("tcn", {"model.width": 64}).params["backbone"]
    layers = [
        (weights["clip_projection"], 5),
        (weights["convolution_1"], 25 * 64),
        (weights["sentence"], 64),
        (weights["logit"], 64),
    ]
    for layer, fan_in in layers:
        for array in jax.tree.leaves(layer):
            assert 0.9 < np.abs(array).max() * np.sqrt(fan_in) <= 1


def test_the_number_of_clips_is_no_part_of_the_parameters():
    tiny, larger = TinyModel("cmi+dcm"), TinyModel("cmi+dcm", {"model.clips": 16})
    assert tiny.outcome(larger.batch).outputs[""].shape == (4, 136)


def test_tan_is_the_authors_at_their_width_and_has_a_gain_below_it():
    def gain(**model):
        config = vmrjax.load_config("charades_cd:tan", {f"model.{name}": value for name, value in model.items()})
        return build_model(Settings.of(config)).backbone.stack_gain

    assert [gain(), gain(width=64), gain(width=64, gain="1")] == [1, 25, 1]
