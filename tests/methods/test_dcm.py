import collections
import functools

import jax
import numpy as np
import pytest
from tiny import TinyModel, example

from vmrjax.layers.basic import join_heads, position_code
from vmrjax.losses.matching import counterfactual_loss
from vmrjax.methods.dcm import backdoor_adjustment, intervention, logits_by_location, normalised_geometric_mean
from vmrjax.models.base.model import Model

PAPER = {"model.equations": "paper"}
ALL_TERMS = {"bce", "bce_negative", "reconstruction", "dcor", "frobenius"}


def encoded(tiny):
    return tiny.call(Model.encode_videos, tiny.batch.videos), tiny.call(Model.encode_queries, tiny.batch.tokens)


def intervened(tiny):
    return tiny.call(lambda model, *both: model.methods["dcm"].intervene(*both).values, *encoded(tiny))


@pytest.mark.parametrize("backbone", ["tcn", "cmi", "tan"])
@pytest.mark.parametrize(
    ("overrides", "terms"),
    [
        ({}, ALL_TERMS),
        (PAPER, ALL_TERMS - {"frobenius"}),
        ({"dcm.dependence": "club"}, ALL_TERMS - {"dcor"} | {"club", "club_estimator"}),
        ({"dcm.dependence": "none"}, ALL_TERMS - {"dcor"}),
    ],
)
def test_dcm_fits_every_map_backbone(backbone, overrides, terms):
    outcome, params = TinyModel(f"{backbone}+dcm", overrides).shapes()
    assert set(outcome.terms) == terms
    assert "cell_projection" not in params["backbone"]


@pytest.mark.parametrize(
    ("switch", "value", "weights"),
    [
        ("disentangle", False, {"bce": 1, "bce_negative": 1, "frobenius": 1e-5}),
        ("dependence_weight", 0, {"bce": 1, "bce_negative": 1, "reconstruction": 1, "dcor": 0, "frobenius": 1e-5}),
        (
            "reconstruction_weight",
            0,
            {"bce": 1, "bce_negative": 1, "reconstruction": 0, "dcor": 1e-3, "frobenius": 1e-5},
        ),
        ("location_weight", 0, {"bce": 1, "bce_negative": 1, "reconstruction": 1, "dcor": 1e-3, "frobenius": 1e-5}),
        ("negative_weight", 0, {"bce": 1, "reconstruction": 1, "dcor": 1e-3, "frobenius": 1e-5}),
        ("intervention", False, {"bce": 1, "reconstruction": 1, "dcor": 1e-3, "frobenius": 1e-5}),
    ],
)
def test_the_ablations_of_table_3(switch, value, weights):
    tiny = TinyModel("cmi+dcm", {f"dcm.{switch}": value})
    outcome = tiny.outcome()
    assert set(outcome.terms) == set(weights)
    np.testing.assert_allclose(outcome.loss, sum(weights[name] * term for name, term in outcome.terms.items()), 1e-6)
    if switch == "disentangle":
        cells, _ = encoded(tiny)
        np.testing.assert_allclose(cells.extras["location"][1], position_code(cells.grid.indices, 8, 8), atol=1e-6)
    elif switch == "intervention":
        cells, _ = encoded(tiny)
        np.testing.assert_allclose(intervened(tiny), cells.values + cells.extras["location"], atol=1e-6)
    elif switch == "location_weight":
        # The values are not negative, so the ReLU passes both summands.
        own_location = intervened(TinyModel("cmi+dcm")) - intervened(tiny)
        np.testing.assert_allclose(own_location, join_heads(encoded(tiny)[0].extras["effects"]), atol=1e-6)


def test_the_papers_intervention_is_equation_9():
    tiny = TinyModel("cmi+dcm", PAPER)
    cells, queries = encoded(tiny)
    weights = {name: layer["kernel"] for name, layer in tiny.params["methods_dcm"].items()}
    content, location = cells.values, cells.extras["location"]
    probe = queries.values @ weights["from_query"] + content @ weights["from_content"]
    attention = jax.nn.softmax(probe @ (location @ weights["attention_key"]).mT / np.sqrt(8))
    effects = location @ weights["attention_value"]
    np.testing.assert_allclose(intervened(tiny), content + effects + attention @ effects / len(cells.grid), atol=1e-6)
    names = {"w2": "attention_value", "w5": "from_query", "w6": "from_content", "w7": "attention_key"}
    plain = functools.partial(intervention, **{symbol: weights[name] for symbol, name in names.items()})
    np.testing.assert_allclose(intervened(tiny), jax.vmap(plain)(queries.values[:, 0], content, location), atol=1e-6)


def test_the_term_that_runs_is_the_counterfactual_loss():
    outcome = TinyModel("cmi+dcm", PAPER).outcome()
    assert outcome.terms["bce_negative"] == pytest.approx(
        float(counterfactual_loss(outcome.outputs["negative"])), rel=1e-6
    )


def test_the_normalised_geometric_mean_of_sigmoids_is_the_sigmoid_of_the_mean_logit():
    logits = 2 * np.random.default_rng(0).normal(size=(136, 7)).astype(np.float32)
    found = normalised_geometric_mean(jax.nn.sigmoid(logits))
    np.testing.assert_allclose(found, jax.nn.sigmoid(logits.mean(axis=0)), atol=1e-5)
    assert not np.allclose(found, backdoor_adjustment(logits), atol=1e-3)
    np.testing.assert_allclose(backdoor_adjustment(logits), (1 / (1 + np.exp(-logits))).mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("name", "is_exact"), [("cmi+dcm", True), ("tcn+dcm", False)])
def test_the_expectation_moves_inside_exactly_for_literal_cmi_alone(name, is_exact):
    tiny = TinyModel(name, PAPER)
    # Larger weights make the locations matter.
    tiny.params = jax.tree.map(lambda array: 3 * array, tiny.params)
    cells, queries = encoded(tiny)
    match = jax.jit(lambda at: tiny.model.run(tiny.params, Model.match, at, tiny.batch.video_index, queries))
    each = np.asarray(logits_by_location(match, cells))
    gap = np.abs(each.mean(axis=0) - tiny.outcome().outputs[""]).max()
    assert (gap < 1e-4 * each.std(axis=0).max()) == is_exact


@pytest.mark.parametrize("source", ["batch", "dataset"])
def test_a_negative_is_the_video_of_a_uniform_annotation_of_another_video(source):
    examples = [
        example(name=name, rows=rows) for name, rows in (("a", 5), ("a", 5), ("b", 6), ("c", 7), ("c", 7), ("c", 7))
    ]
    tiny = TinyModel("cmi+dcm", {"dcm.negatives": source}, examples)
    drawn = collections.Counter()
    for seed in range(200):
        batch = tiny.make_batch(examples, seed)
        rows = batch.videos["rows"].any(axis=-1).sum(axis=-1)
        assert (rows[batch.drawn["dcm"]["video_index"]] != rows[:6]).all()
        drawn[rows[batch.drawn["dcm"]["video_index"][0]]] += 1
    assert drawn[7] / 200 == pytest.approx(0.75, abs=0.08)


@pytest.mark.parametrize("source", ["batch", "dataset"])
def test_with_no_other_video_there_is_no_negative_loss(source):
    assert TinyModel("cmi+dcm", {"dcm.negatives": source}, [example()] * 2).outcome().terms["bce_negative"] == 0
