"""DCM and DFM where the truth is known: what mixup does to the labels, and what disentangling hides."""

import functools

import jax
import numpy as np
import optax
import pytest
from tiny import TinyModel, example

from vmrjax import losses
from vmrjax._support.compilation import QUICKLY, Compiled
from vmrjax._support.sharding import make_mesh
from vmrjax.analysis.audits.content import probe_content
from vmrjax.data.batches import make_batch
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.layers.mixup import mixed_labels
from vmrjax.models.base.model import Model
from vmrjax.models.base.reader import prepare_videos
from vmrjax.models.inputs.batches import Pool
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.training.step import State, make_optimiser, train_step

ACTIONS = ("opens", "closes", "door", "window")
STEPS, BATCH = 600, 16


def test_mixup_spreads_each_querys_label_and_leaves_the_datasets_places_as_they_were():
    """Every query is a partner as often as an example, so only what a word says of the place is flattened."""
    early, late = ("opens", (0.0, 3.0)), ("closes", (9.0, 12.0))
    examples = [example(*query, name=f"video{index}") for index in range(8) for query in (early, late, early)]
    tiny = TinyModel("cmi+dfm", {"dfm.rounds": 50}, examples)
    labels, drawn = tiny.batch.targets["labels"], tiny.batch.drawn["dfm"]
    mixed = mixed_labels(labels[drawn["examples"]], labels[drawn["partners"]], drawn["shares"])
    at_start, at_end = labels[0].argmax(), labels[1].argmax()
    np.testing.assert_allclose(mixed[:, at_start] + mixed[:, at_end], 1, atol=1e-6)
    np.testing.assert_allclose(mixed.mean(axis=0), labels[: len(examples)].mean(axis=0), atol=0.02)
    closes = drawn["examples"] % 3 == 1
    assert mixed[closes, at_end].mean() == pytest.approx(0.5, abs=0.02)


def videos_with_a_clock(count, seed):
    """Two channels of each row tell the time, and the others show the action while it lasts."""
    random, found = np.random.default_rng(seed), []
    for index in range(count):
        rows, action, start = random.normal(0, 0.1, (16, 6)), random.integers(4), 2 * random.integers(7)
        rows[:, 4:] += np.c_[np.cos(np.arange(16) / 10), np.sin(np.arange(16) / 10)]
        rows[start : start + 4, action] += 1
        video = Video(f"{seed}-{index}", 16.0, 16, functools.partial(rows.astype, np.float32))
        found.append(Example(video, ACTIONS[action], ((float(start), start + 4.0),)))
    return found


def trained(name, overrides):
    examples, random = videos_with_a_clock(400, 0), np.random.default_rng(0)
    tiny = TinyModel(name, {"model.width": 16, "train.learning_rate": 5e-3} | overrides, examples[:BATCH])
    drawn_examples = ([examples[row] for row in random.integers(len(examples), size=BATCH)] for _ in range(STEPS))
    pool = Pool(examples)
    batches = [make_batch(tiny.model, own, random, pool, tiny.vocabulary, tiny.pad_shapes) for own in drawn_examples]
    optimiser = make_optimiser(tiny.config.train, STEPS)
    step = functools.partial(train_step, tiny.model, optimiser, seed=0)

    def train(params, stacked):
        return jax.lax.scan(step, State(np.int32(0), params, optimiser.init(params)), stacked)[0].params

    # Without any optimisation, the steps would take several times as long as compiling them.
    tiny.params = Compiled(train, on_cpu=QUICKLY)(tiny.params, jax.tree.map(lambda *each: np.stack(each), *batches))
    return tiny


@functools.cache
def probed(tiny):
    compiled = CompiledNetwork(tiny.model, make_mesh(), 1)
    return probe_content(
        Network(compiled, tiny.params, lambda _: tiny.vocabulary, tiny.pad_shapes, 4), videos_with_a_clock(200, 1)
    )


@functools.cache
def trained_once(name, **overrides):
    small = {"dfm.mixup": "none", "dfm.estimator_width": 32} if "dfm" in name else {}
    return trained(name, small | overrides)


HEAVY_DCOR = {
    "cmi+dcm": {"dcm.dependence_weight": 10},
    "cmi+dfm": {
        **{"dfm.dependence": "dcor", "dfm.dependence_weight": 10},
        **{"dfm.reconstruction_weight": 1, "dfm.decoder_share": 0},
    },
}
HEAVY_CLUB = {"dfm.dependence_weight": 1, "dfm.reconstruction_weight": 30}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEAVY_DCOR)
def test_at_a_large_weight_a_method_hides_much_of_the_place_and_none_of_the_action(name):
    plain = probed(trained_once("cmi"))
    hidden = probed(trained_once(name, **HEAVY_DCOR[name], **{"train.schedule": "linear"}))
    assert plain.middle > 90 > 1.5 * hidden.middle
    assert min(plain.action, hidden.action) > 95


@pytest.mark.slow
def test_at_a_weight_of_one_dcm_hides_some_of_the_place():
    plain, with_dcm = probed(trained_once("cmi")), probed(trained_once("cmi+dcm", **{"dcm.dependence_weight": 1}))
    assert plain.middle > 90 > with_dcm.middle + 5
    assert min(plain.action, with_dcm.action) > 95


@pytest.mark.slow
@pytest.mark.parametrize("name", HEAVY_DCOR)
def test_at_its_own_weights_a_method_leaves_the_place_readable(name):
    assert probed(trained_once(name)).middle > 90


@pytest.mark.slow
def test_a_heavy_club_hides_nothing_from_the_probe_and_on_raw_rows_sees_little_of_it():
    raw, standardised = (trained_once("cmi+dfm", **HEAVY_CLUB, **{"dfm.standardise": own}) for own in (False, True))
    for found in map(probed, (raw, standardised)):
        assert min(found.middle, found.action) > 90
    assert standardised.outcome().terms["club"] > max(1, 10 * raw.outcome().terms["club"])


@pytest.mark.slow
def test_with_no_limit_on_its_estimator_a_heavy_club_on_raw_rows_falls_to_zero_and_hides_nothing():
    tiny = trained_once("cmi+dfm", **HEAVY_CLUB, **{"train.estimator_limit": 0})
    found = probed(tiny)
    assert min(found.middle, found.action) > 90
    assert tiny.outcome().terms["club"] < 0.1


OUTRUN = pytest.mark.xfail(strict=True, raises=AssertionError, reason="CLUB estimates 16 nats, and a refitted one 41.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "keeps_up"),
    [
        ({}, True),
        ({"train.estimator_limit": 0}, False),
        pytest.param(HEAVY_CLUB | {"dfm.standardise": True}, True, marks=OUTRUN),
    ],
)
def test_clubs_estimator_keeps_up_in_training_unless_its_rate_is_too_high(overrides, keeps_up):
    tiny = trained_once("cmi+dfm", **overrides)

    def rows_of(videos):
        cells = tiny.call(Model.encode_videos, videos)
        both = cells.values, cells.extras["location"]
        return list(map(losses.standardised, both)) if tiny.config.dfm.standardise else both

    # On the batch itself, a fresh estimator would learn its few videos by heart.
    others = [one.video for one in videos_with_a_clock(200, 2)]
    rows, optimiser = rows_of(prepare_videos(tiny.model.backbone, others, tiny.pad_shapes)), optax.adam(3e-3)

    def step(_, state):
        updates, moments = optimiser.update(jax.grad(losses.club_estimator_loss)(state[0], *rows), state[1])
        return optax.apply_updates(state[0], updates), moments

    fresh = losses.init_club_estimator(jax.random.key(1), 16, 16, 32)
    fit = Compiled(lambda first: jax.lax.fori_loop(0, 500, step, (first, optimiser.init(first)))[0], on_cpu=QUICKLY)
    half = losses.club_bound(fit(fresh), *rows_of(tiny.batch.videos)) / 2
    assert half > 1
    assert (tiny.outcome().terms["club"] > half) == keeps_up
