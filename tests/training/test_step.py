"""The parts that make a step fast, against plain versions of themselves."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import TinyModel

from vmrjax._support import memo
from vmrjax._support.sharding import make_mesh, replicate
from vmrjax.config.settings import TrainSettings
from vmrjax.layers.basic import Lstm
from vmrjax.layers.dropout import as_shard, kept_mask
from vmrjax.models.vslnet import _convolve_depthwise
from vmrjax.training.step import State, Step, make_optimiser


def applying(module):
    return lambda params, inputs: module.apply({"params": params}, inputs)


def assert_same_values_and_gradients(ours, plain, *arguments):
    found, expected = (
        jax.jit(jax.value_and_grad(lambda *both, layer=layer: jnp.sin(3 * layer(*both)).sum(), (0, 1)))(*arguments)
        for layer in (ours, plain)
    )
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-5)


def test_dropout_keeps_its_share_with_no_pattern_in_or_between_masks():
    first, second = (np.asarray(kept_mask(key, (500, 400), 0.2)) for key in jax.random.split(jax.random.key(0)))
    five_sigma = 5 / np.sqrt(first.size)
    assert abs(first.mean() - 0.8) < 0.4 * five_sigma
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1), np.roll(first, 256)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < five_sigma


@pytest.mark.parametrize("axis", [0, 1])
def test_the_shards_masks_make_up_the_whole_batchs(axis):
    def shard(index):
        with as_shard(index, 3):
            return kept_mask(jax.random.key(0), (2, 2, 50), 0.5, axis)

    found = np.concatenate([shard(index) for index in range(3)], axis)
    np.testing.assert_array_equal(found, kept_mask(jax.random.key(0), found.shape, 0.5, axis))


def test_the_lstms_own_backward_pass_is_autodiffs():
    def plain(params, inputs):
        memory = hidden = jnp.zeros((len(inputs), 4))
        states = []
        for step in inputs.swapaxes(0, 1):
            sums = step @ params["input_kernel"] + hidden @ params["hidden_kernel"]
            write, forget, candidate, read = jnp.split(sums + params["input_bias"] + params["hidden_bias"], 4, -1)
            memory = jax.nn.sigmoid(forget) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            states.append(hidden := jax.nn.sigmoid(read) * jnp.tanh(memory))
        return jnp.stack(states, 1)

    inputs = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    params = Lstm(4).init(jax.random.key(0), inputs)["params"]
    assert_same_values_and_gradients(applying(Lstm(4)), plain, params, inputs)


@pytest.mark.parametrize("length", [1, 5, 12, 16])
def test_the_depthwise_convolutions_own_backward_pass_is_autodiffs(length):
    def plain(values, kernel):
        layout = ("NWC", "WIO", "NWC")
        return jax.lax.conv_general_dilated(values, kernel, [1], "SAME", None, None, layout, feature_group_count=3)

    values, kernel = (np.random.default_rng(0).normal(0, 0.5, shape) for shape in ((2, length, 3), (7, 1, 3)))
    assert_same_values_and_gradients(_convolve_depthwise, plain, np.float32(values), np.float32(kernel))


def test_accumulating_gives_the_whole_batchs_gradient_where_no_term_is_batch_wide():
    tiny = TinyModel("cmi")
    optimiser = make_optimiser(tiny.config.train, 1)
    step, first = Step(tiny.model, optimiser, 0, make_mesh()), State(0, tiny.params, optimiser.init(tiny.params))
    first = jax.tree.map(np.array, first._replace(step=np.int32(0)))
    thirds = [tiny.make_batch(tiny.examples[at : at + 1]) for at in range(3)]
    whole, losses = step(replicate(first, make_mesh()), tiny.make_batch(tiny.examples[:3]))
    parts, averaged = step(replicate(first, make_mesh()), *thirds)
    chex.assert_trees_all_close((parts.step, parts.optimiser, averaged), (1, whole.optimiser, losses), atol=1e-7)


def test_a_memo_is_used_until_its_file_changes_or_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "_SETTLED_SECONDS", -1)
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    path, reads = tmp_path / "numbers", []

    def read():
        reads.append(path.read_text())
        return {"number": np.array(int(reads[-1]))}

    path.write_text("1")
    assert [memo.remembered("test", [path], (), read)["number"] for _ in range(2)] == [1, 1]
    path.write_text("22")
    assert memo.remembered("test", [path], (), read)["number"] == 22
    for stored in (tmp_path / "home" / "memos").iterdir():
        stored.write_bytes(stored.read_bytes()[:50])
    assert memo.remembered("test", [path], (), read)["number"] == 22
    assert reads == ["1", "22", "22"]


def test_the_rate_rises_over_the_warm_up():
    optimiser, params = make_optimiser(TrainSettings(learning_rate=1.0, warmup=0.5), steps=8), {"weight": jnp.zeros(())}
    state, rates = optimiser.init(params), []
    for _ in range(6):
        updates, state = optimiser.update({"weight": -jnp.ones(())}, state, params)
        rates.append(updates["weight"])
    np.testing.assert_allclose(rates, [0.25, 0.5, 0.75, 1, 1, 1], rtol=1e-4)
