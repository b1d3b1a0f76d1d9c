import functools

import jax
import numpy as np
import optax
import pytest
from tiny import TinyModel, example

from vmrjax import losses
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax.layers.mixup import mix, mixed_labels, sentence_mixup, word_mixup
from vmrjax.layers.text import Text
from vmrjax.methods.base.method import ESTIMATOR, take_rows
from vmrjax.models.base.model import Model
from vmrjax.training.step import State, Step, make_optimiser

DISENTANGLING = {"reconstruction", "club", "club_estimator", "decoder"}


def with_shares(batch, share):
    drawn = batch.drawn["dfm"]
    return batch._replace(drawn={"dfm": drawn | {"shares": np.full_like(drawn["shares"], share)}})


@pytest.mark.parametrize("backbone", ["tcn", "cmi", "tan", "vslnet"])
def test_mixup_and_disentangling_switch_separately(backbone):
    def terms(**switches):
        outcome, _ = TinyModel(f"{backbone}+dfm", {f"dfm.{name}": value for name, value in switches.items()}).shapes()
        return set(outcome.terms)

    task = {"boundary", "highlight"} if backbone == "vslnet" else {"bce"}
    mixed = {f"{name}_mixed" for name in task}
    assert terms(mixup="word") == task | mixed | DISENTANGLING
    assert terms(disentangle=False) == task | mixed
    assert terms(mixup="none", dependence="dcor") == task | {"reconstruction", "dcor", "decoder"}


def test_dcm_stacks_with_mixup():
    outcome, _ = TinyModel("tcn+dcm+dfm", {"dfm.disentangle": False}).shapes()
    assert {"bce", "bce_negative", "bce_mixed", "dcor"} <= set(outcome.terms)


@pytest.mark.parametrize("backbone", ["cmi", "vslnet"])
@pytest.mark.parametrize("mixup", ["word", "sentence"])
def test_a_share_of_one_gives_the_unmixed_loss(backbone, mixup):
    tiny = TinyModel(f"{backbone}+dfm", {"dfm.mixup": mixup, "dfm.disentangle": False})
    apply = jax.jit(functools.partial(tiny.model.apply, method="objective"))
    unmixed, halved = (apply({"params": tiny.params}, with_shares(tiny.batch, share)) for share in (1, 0.5))
    terms = unmixed.terms
    expected = terms["bce"] if backbone == "cmi" else terms["boundary"] + 5 * terms["highlight"]
    np.testing.assert_allclose(unmixed.loss, expected, rtol=1e-6)
    assert not np.allclose(jax.tree.leaves(halved.outputs["mixed"])[0], jax.tree.leaves(unmixed.outputs["mixed"])[0])


def test_labels_are_mixed_after_scaling_and_the_passes_are_averaged():
    """Mixing these disjoint moments' IoUs before scaling would leave no positive at all."""
    tiny = TinyModel("cmi+dfm", examples=[example("a door", (0.0, 3.0)), example("the window", (9.0, 12.0))])
    outcome = tiny.outcome(with_shares(tiny.batch, 0.5))
    labels = tiny.batch.targets["labels"][:2].mean(axis=0)
    assert labels.max() == 0.5
    terms = outcome.terms
    assert terms["bce_mixed"] == pytest.approx(
        optax.sigmoid_binary_cross_entropy(outcome.outputs["mixed"], labels).mean()
    )
    weights = tiny.config.dfm
    assert outcome.loss == pytest.approx(
        (terms["bce"] + 3 * terms["bce_mixed"]) / 4
        + weights.reconstruction_weight * terms["reconstruction"]
        + weights.dependence_weight * (terms["club"] + terms["decoder"])
    )


@pytest.mark.parametrize(("name", "plain"), [("word", word_mixup), ("sentence", sentence_mixup)])
def test_the_mixup_that_runs_is_the_papers_equation(name, plain):
    tiny = TinyModel("cmi+dfm", {"dfm.mixup": name, "dfm.disentangle": False})
    batch, drawn = tiny.batch, tiny.batch.drawn["dfm"]
    rows, shares = (drawn["examples"], drawn["partners"]), drawn["shares"]

    def as_written(model):
        words = [model.backbone.embed_words(take_rows(batch.tokens, index)) for index in rows]
        queries = plain(model.backbone.encode_queries, *words, shares)
        return model.match(model.encode_videos(batch.videos), batch.video_index[rows[0]], queries)

    logits, outcome = tiny.call(as_written), tiny.outcome()
    np.testing.assert_allclose(outcome.outputs["mixed"], logits, atol=1e-6)
    labels = mixed_labels(*(batch.targets["labels"][index] for index in rows), shares)
    expected = losses.mixup_loss(logits, *(batch.targets["labels"][index] for index in rows), shares)
    np.testing.assert_allclose(outcome.terms["bce_mixed"], expected, 1e-5)
    np.testing.assert_allclose(
        outcome.terms["bce_mixed"], optax.sigmoid_binary_cross_entropy(logits, labels).mean(), 1e-5
    )


def test_shares_that_would_broadcast_are_refused():
    text = Text(np.ones((3, 3, 1)), np.ones((3, 3), bool))
    with pytest.raises(AssertionError, match="shape"):
        mix(text, text, np.array([0.5]))


def test_mixing_pads_with_zeros_to_the_longer_text():
    first = Text(np.array([[[4.0], [9.0], [9.0]]]), np.array([[True, False, False]]))
    second = Text(np.array([[[8.0], [8.0], [9.0]]]), np.array([[True, True, False]]))
    mixed = mix(first, second, np.array([0.25]))
    assert (mixed.values.ravel().tolist(), mixed.mask.ravel().tolist()) == ([7, 6, 0], [True, True, False])


def test_partners_come_from_the_same_video_anywhere_in_train_and_shares_from_a_beta():
    tiny = TinyModel("cmi+dfm", {"dfm.rounds": 400, "dfm.size": 2})
    batch = tiny.make_batch([tiny.examples[index] for index in (0, 2, 3)])
    drawn = batch.drawn["dfm"]
    assert drawn["examples"].tolist() == [0, 1] * 400
    np.testing.assert_array_equal(batch.video_index[drawn["partners"]], drawn["examples"])
    # The first video has a second query, which is not in the batch. The other has none, and pairs with itself.
    expected = tiny.make_batch(tiny.examples[1:3]).tokens.ids[:2]
    np.testing.assert_array_equal(batch.tokens.ids[drawn["partners"]], np.tile(expected, (400, 1)))
    assert (drawn["shares"].mean(), drawn["shares"].var()) == pytest.approx((0.5, 1 / 68), rel=0.15)


def test_gradients_do_not_leak_between_the_estimator_and_the_model():
    tiny = TinyModel("cmi+dfm")

    def reached(name):
        gradients = jax.jit(
            jax.grad(lambda params: getattr(tiny.model.apply({"params": params}, tiny.batch, method="objective"), name))
        )
        paths = [
            jax.tree_util.keystr(path) for path, leaf in jax.tree.leaves_with_path(gradients(tiny.params)) if leaf.any()
        ]
        return {ESTIMATOR in path for path in paths}

    assert (reached("loss"), reached("estimator_loss")) == ({False}, {True})


def test_the_estimators_gradient_takes_no_part_in_the_models_clipping():
    train = TinyModel("vslnet+dfm").config.train
    optimiser, params = make_optimiser(train, 10), {"weight": np.ones(2), "club": {ESTIMATOR: np.ones(2)}}

    def update(size):
        gradients = {"weight": np.full(2, 1e-7), "club": {ESTIMATOR: np.full(2, size)}}
        return optimiser.update(gradients, optimiser.init(params), params)[0]["weight"]

    np.testing.assert_array_equal(update(1e6), update(0.0))


def freshly_fitted_club(content, location):
    """Measured by an estimator that had no part in the training, so that the model cannot have fooled it."""
    optimiser = optax.adam(1e-2)

    def step(_, state):
        updates, moments = optimiser.update(jax.grad(losses.club_estimator_loss)(state[0], content, location), state[1])
        return optax.apply_updates(state[0], updates), moments

    estimator = losses.init_club_estimator(jax.random.key(1), 8, 8, hidden=32)
    return losses.club_bound(
        jax.lax.fori_loop(0, 500, step, (estimator, optimiser.init(estimator)))[0], content, location
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dependence", "measure"), [("club", freshly_fitted_club), ("dcor", losses.distance_correlation)]
)
def test_training_lowers_the_measured_dependence(dependence, measure):
    """Against the same training with nothing but the dependence term left out."""
    examples = [example(name=f"video{seed}", seed=seed) for seed in range(16)]
    overrides = {
        "dfm.mixup": "none",
        "dfm.dependence_weight": 1,
        "dfm.estimator_width": 32,
        "train.learning_rate": 3e-3,
    }

    def trained(dependence):
        tiny = TinyModel("cmi+dfm", overrides | {"dfm.dependence": dependence}, examples)
        optimiser = make_optimiser(tiny.config.train, 300)
        step = Step(tiny.model, optimiser, 0, make_mesh())
        state = replicate(State(np.int32(0), tiny.params, optimiser.init(tiny.params)), make_mesh())
        for _ in range(300):
            state, _ = step(state, tiny.batch)
        tiny.params = state.params
        cells = tiny.call(Model.encode_videos, tiny.batch.videos)
        return measure(cells.values, cells.extras["location"])

    assert trained(dependence) < 0.5 * trained("none")


def test_the_decoders_share_scales_its_term_alone():
    whole, none = (
        TinyModel("cmi+dfm", {"dfm.dependence_weight": 0.5, "dfm.decoder_share": share}).outcome() for share in (1, 0)
    )
    assert whole.loss - none.loss == pytest.approx(0.5 * whole.terms["decoder"], rel=1e-4)


def test_the_dependence_is_measured_on_as_many_cells_as_asked_and_on_no_padding():
    tiny = TinyModel("vslnet+dfm", {"dfm.dependence": "dcor", "dfm.dependence_cells": 50})
    cells = tiny.call(Model.encode_videos, tiny.batch.videos)
    chosen = np.random.default_rng(0).permutation(cells.mask.size)[:50]
    real = chosen[np.ravel(cells.mask)[chosen]]
    assert 2 < len(real) < 50
    content, location = (np.reshape(rows, (-1, 8))[real] for rows in (cells.values, cells.extras["location"]))
    expected = float(losses.distance_correlation(content, location))
    assert tiny.outcome().terms["dcor"] == pytest.approx(expected, rel=1e-4)
