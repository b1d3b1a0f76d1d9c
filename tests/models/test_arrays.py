"""The models as Flax modules: `create`, and the three calls on padded arrays."""

import contextlib
import functools
import io

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import NETWORKS, TinyModel, code_block, initialised

from vmrjax import UserError, models
from vmrjax.methods.dcm import Dcm
from vmrjax.methods.dfm import Dfm
from vmrjax.methods.negatives import Negatives
from vmrjax.methods.shift import Shift
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.arrays import ArrayDraft, read_words

KEY = jax.random.key(0)
SMALL = {"width": 8, "clips": 4, "rows": 8, "text_layers": 1}
# Those that no draw reaches.
CERTAIN = {
    "bce",
    "reconstruction",
    "dcor",
    "frobenius",
    "club",
    "decoder",
    "boundary",
    "highlight",
    "span",
    "giou",
    "label",
}


def scattered(rows, length, seed):
    """Each one's rows in their order, at random places among rubbish."""
    random = np.random.default_rng(seed)
    rubbish = np.nan if rows[0].dtype.kind == "f" else 3
    padded, mask = (
        np.full((len(rows), length, *rows[0].shape[1:]), rubbish, rows[0].dtype),
        np.zeros((len(rows), length), bool),
    )
    for at, own in enumerate(rows):
        mask[at, random.permutation(length)[: len(own)]] = True
        padded[at, mask[at]] = own
    return padded, mask


def inputs_of(tiny):
    video, video_mask = scattered([example.video.read() for example in tiny.examples], 37, seed=0)
    tokens = jax.tree.map(lambda array: array[: len(video)], tiny.batch.tokens)
    counts = (tokens.ids != 0).sum(axis=1)
    parts = [scattered([own[:count] for own, count in zip(part, counts, strict=True)], 7, seed=1) for part in tokens]
    return video, video_mask, type(tokens)(*(part for part, _ in parts)), parts[0][1]


def random_inputs(count=4):
    random = np.random.default_rng(0)
    video, words = (random.normal(size=(count, length, 5)).astype(np.float32) for length in (11, 3))
    return (
        video,
        np.arange(11) < random.integers(3, 12, (count, 1)),
        words,
        np.arange(3) < random.integers(1, 4, (count, 1)),
    )


@pytest.mark.parametrize(
    "name",
    [
        "cmi+dcm",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("tan+dfm", "vslnet+dfm", "robust", "moment_detr")),
    ],
)
def test_arrays_with_gaps_give_what_training_gives_on_the_examples(name):
    tiny = TinyModel(name, {"shift.share": 0} if name == "robust" else {"model.layers": 2} if "tan" in name else {})
    spans = np.array([np.divide(example.spans[0], example.video.duration) for example in tiny.examples])

    def both(params, inputs, batch):
        apply = functools.partial(tiny.model.apply, {"params": params})
        on_arrays = apply(*inputs, spans, method="loss", rngs={"sample": KEY})[1], apply(*inputs, method="predict")
        cells, own = apply(batch.videos, method=Model.encode_videos), jax.tree.map(lambda rows: rows[:4], batch.tokens)
        (edges, scores, clips), _ = apply(cells, np.arange(4), own, 5, method=Model.answer)
        return on_arrays, (
            apply(batch, method=Model.objective).terms,
            ((edges / clips[:, None, None]).clip(0, 1), scores),
        )

    # A fresh estimator's CLUB bound is a thousandth of the values that it sums, so float32 leaves it under four digits.
    arguments = jax.tree.map(
        lambda array: np.asarray(array, np.float64 if array.dtype == np.float32 else None),
        (tiny.params, inputs_of(tiny), tiny.batch),
    )
    with jax.enable_x64():
        (terms, answers), (expected, expected_answers) = jax.device_get(jax.jit(both)(*arguments))
    assert terms.keys() == expected.keys()
    assert np.isfinite(list(terms.values())).all()
    certain = sorted(CERTAIN & terms.keys())
    np.testing.assert_allclose([terms[name] for name in certain], [expected[name] for name in certain], rtol=1e-4)
    chex.assert_trees_all_close(answers, expected_answers, atol=1e-5)


@pytest.mark.parametrize("name", [*NETWORKS, "vslnet+shift", "qd_detr+shift", "tcn+negatives"])
def test_init_gives_every_parameter_that_the_calls_need(name):
    model = models.create(name, width=8, **{"layers": 1} if "tan" in name else {})
    inputs, spans = random_inputs(), np.tile([0.2, 0.7], (4, 1))

    def everything():
        apply = functools.partial(model.apply, model.init(KEY, *inputs), *inputs)
        return apply(), apply(spans, method="loss", rngs={"sample": KEY, "dropout": KEY}), apply(method="predict", k=3)

    logits, (loss, _), (found, scores) = jax.eval_shape(everything)
    assert (loss.shape, found.shape, scores.shape) == ((), (4, 3, 2), (4, 3))
    if name.startswith(("tcn", "cmi", "tan", "blind_tan")):
        assert logits.shape == (4, 16, 16)


def test_vmap_and_pmap_give_each_batchs_own_gradient():
    model, inputs = (
        models.create("tcn+dcm", layers=1, kernel=3, **SMALL),
        (*random_inputs(), np.tile([0.2, 0.7], (4, 1))),
    )
    variables = initialised(model, KEY, *inputs[:4])

    def gradient(*batch):
        return jax.grad(lambda own: model.apply(own, *batch, method="loss", rngs={"sample": KEY})[0])(variables)

    halves = jax.tree.map(lambda array: array.reshape(2, 1, 2, *array.shape[1:]), inputs)
    by_pmap = jax.pmap(gradient)
    expected = jax.tree.map(
        lambda *both: np.concatenate(both), *(by_pmap(*(part[at] for part in halves)) for at in (0, 1))
    )
    chex.assert_trees_all_close(jax.jit(jax.vmap(gradient))(*(part[:, 0] for part in halves)), expected, atol=1e-5)
    assert all(np.any(array) for array in jax.tree.leaves(expected))


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["tcn+dcm", "tan+dfm", "vslnet"])
def test_the_documented_loop_learns(name):
    loop = code_block("docs/how-to/use-the-flax-modules.md", "optax.adam").replace('"tcn+dcm"', repr(name))
    assert len([line for line in loop.splitlines() if line]) <= 20
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code_block("docs/how-to/use-the-flax-modules.md", "def generate") + loop, {})
    # The best answer that ignores the video finds 3 of the 11 places.
    assert float(printed.getvalue()) > 80


def test_the_estimator_is_fitted_by_the_loss_but_is_no_part_of_its_value():
    model, inputs = models.create("cmi+dfm", mixup="none", estimator_width=4, **SMALL), random_inputs()
    measure = jax.value_and_grad(
        lambda own: model.apply(own, *inputs, np.tile([0.2, 0.7], (4, 1)), method="loss"), has_aux=True
    )
    (loss, terms), gradients = jax.jit(measure)(initialised(model, KEY, *inputs))
    assert loss == pytest.approx(
        terms["bce"] + 0.1 * terms["reconstruction"] + 1e-3 * (terms["club"] + terms["decoder"])
    )
    assert all(np.any(array) for array in jax.tree.leaves(gradients["params"]["methods_dfm"]["club"]))


def sampled(method, ids, spans=(0.25, 0.5), sentences=None, steps=8, draws=200):
    """Step t of video v holds 100 v + t + 1."""
    count, ids = len(ids), np.array(ids)
    video = (np.arange(10) < steps) * (100.0 * np.arange(count)[:, None] + np.arange(1, 11))
    words = np.array(sentences or range(count), float).reshape(count, 1, 1)
    parts = video[..., None], np.full(count, steps), ids[:, None] == ids, read_words(words, np.ones((count, 1), bool))
    draft = jax.tree.map(jnp.asarray, ArrayDraft(*parts, np.broadcast_to(spans, (count, 1, 2)), np.arange(count)))
    once = jax.vmap(lambda key: method.apply({}, draft, method="sample", rngs={"sample": key}))
    return jax.device_get(jax.jit(once)(jax.random.split(KEY, draws)))


def test_dcms_negatives_are_the_other_videos_and_dfms_partners_the_same_videos_other_queries():
    _, drawn = sampled(Dcm(), [7, 7, 7, 9])
    assert [set(column) for column in drawn["video_index"].T] == [{3}, {3}, {3}, {0, 1, 2}]
    assert not sampled(Dcm(), [7, 7])[1]["found"].any()
    draft, drawn = sampled(Dfm(rounds=1), [7, 7, 7, 9])
    partners = draft.tokens.vectors[:, drawn["partners"][0], 0, 0]
    assert [set(column) for column in partners.T] == [{1, 2}, {0, 2}, {0, 1}, {3}]
    assert draft.video_index[0].tolist() == [0, 1, 2, 3] * 2


def test_a_video_that_is_labelled_with_the_same_sentence_is_no_negative():
    _, drawn = sampled(Negatives(), [1, 2, 2, 3], sentences=[5, 5, 6, 7])
    assert set(drawn["video_index"][:, 0]) == {3}


@pytest.mark.parametrize("footage", [0, 1])
def test_shift_moves_the_moment_with_its_steps_to_every_place_where_it_fits(footage):
    draft, _ = sampled(Shift(footage=footage), [1, 2])
    video, (starts, ends) = draft.video[:, 0, :, 0], np.round(8 * draft.spans[:, 0, 0]).astype(int).T
    assert set(starts) == set(range(7))
    assert all(own[start:end].tolist() == [3, 4] for own, start, end in zip(video, starts, ends, strict=True))
    assert ((video > 0) == (np.arange(10) < 8)).all()
    assert (video > 100).any() == footage


def test_settings_are_found_by_their_names():
    model = models.create("vslnet+dfm", heads=2, alpha=2.0, precision="bfloat16", dfm={"rounds": 1})
    assert (model.backbone.heads, model.methods["dfm"].alpha, model.methods["dfm"].rounds) == (2, 2, 1)
    assert (model.precision, model.methods["dfm"].width) == ("bfloat16", 128)
    assert models.create("robust").decoding == "expected_iou"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tcn+dmc", {}, "Did you mean 'dcm'"),
        ("tcn", {"widht": 8}, "no setting 'widht'. Did you mean 'width'"),
        ("tcn+dcm", {"dcm": {"haeds": 2}}, "Did you mean 'dcm.heads'"),
        ("tcn", {"clips": 7}, "^clips=7 must divide rows=256"),
        ("tcn", {"precision": "half"}, "^precision=half: expected"),
        ("tcn+dcm+dfm", {"disentangle": False}, "may be dcm.disentangle or dfm.disentangle"),
        ("vslnet+dcm", {}, "does not fit"),
        ("kde_prior", {}, "has no weights"),
    ],
)
def test_what_cannot_be_created(name, settings, message):
    with pytest.raises(UserError, match=message):
        models.create(name, **settings)


def test_vectors_are_refused_by_a_model_that_has_learned_its_words():
    with pytest.raises(UserError, match="Tokens"):
        models.create("tcn", learned_rows=9).init(KEY, *random_inputs())


def test_a_centred_map_model_reads_only_what_changes_in_a_video():
    (video, *rest), spans = random_inputs(), np.array([[0.2, 0.6]] * 4)
    # Every step gets the same length, so that scaling it to 1 does the same to all.
    video = video / np.linalg.norm(video, axis=-1, keepdims=True)
    bright, dim = (np.pad(video, ((0, 0), (0, 0), (0, 1)), constant_values=level) for level in (0, 9))
    for centre in (False, True):
        model = models.create("cmi", **SMALL, centre=centre, feature_dropout=0.5, ranking_weight=1.0)
        variables = initialised(model, KEY, dim, *rest)
        logits = [jax.jit(model.apply)(variables, one, *rest) for one in (bright, dim)]
        assert np.allclose(*logits, atol=1e-4) == centre
    loss = jax.jit(lambda key: model.apply(variables, dim, *rest, spans, method="loss", rngs={"dropout": key}))
    (total, terms), (other, _) = loss(KEY), loss(jax.random.key(1))
    assert other != total == pytest.approx(terms["bce"] + terms["ranking"])
