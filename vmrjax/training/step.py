"""The training state, the optimiser, and the step that advances them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.tree_util import DictKey
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from vmrjax.data.batches import Batch
from vmrjax.debias.method import ESTIMATOR
from vmrjax.debias.model import Model, Outcome
from vmrjax.training.mesh import replicated

Params = dict[str, Any]
Losses = dict[str, Float[Array, ""]]

# On a CPU, both are six times as fast as JAX's default generator. Philox is for one device only, since JAX 0.10 cannot
# partition it.
_FOR_WEIGHTS, _FOR_DROPOUT = "philox4x32", "threefry4x32"


class State(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState


def make_optimiser(train: ConfigDict, steps: int) -> optax.GradientTransformation:
    """An estimator has an Adam of its own, so that its gradients take no part in the model's clipping."""

    def decays(params: Params) -> Params:
        # Biases and the scales of norms do not.
        return jax.tree.map(lambda array: array.ndim > 1, params)

    def owners(params: Params) -> Params:
        return jax.tree.map_with_path(lambda path, _: ESTIMATOR if DictKey(ESTIMATOR) in path else "model", params)

    rate = optax.linear_schedule(train.learning_rate, 0, steps) if train.schedule == "linear" else train.learning_rate
    for_model = optax.adamw(rate, weight_decay=train.weight_decay, mask=decays)
    if train.clip_norm:
        for_model = optax.chain(optax.clip_by_global_norm(train.clip_norm), for_model)
    for_estimator = optax.adam(train.estimator_speed * train.learning_rate)
    return optax.partition({"model": for_model, ESTIMATOR: for_estimator}, owners)


def initial_state(model: Model, optimiser: optax.GradientTransformation, seed: int, batch: Batch) -> State:
    params = model.init(_key(seed, _FOR_WEIGHTS), batch)["params"]
    return State(jnp.zeros((), jnp.int32), params, optimiser.init(params))


def loss_and_gradients(model: Model, params: Params, batch: Batch, key: Array | None) -> tuple[Outcome, Params]:
    """Without a key, dropout is off."""

    def objective(params: Params) -> tuple[Array, Outcome]:
        outcome: Any = model.apply({"params": params}, batch, rngs=None if key is None else {"dropout": key})
        # Each of the two losses stops its gradient short of the other's parameters.
        return outcome.loss + outcome.estimator_loss, outcome

    gradients, outcome = jax.grad(objective, has_aux=True)(params)
    return outcome, gradients


def make_step(
    model: Model, optimiser: optax.GradientTransformation, seed: int, mesh: Mesh
) -> Callable[[State, Batch], tuple[State, Losses]]:
    """The jitted step. It consumes the state that it is given."""

    def train_step(state: State, batch: Batch) -> tuple[State, Losses]:
        key = jax.random.fold_in(_key(seed, _FOR_DROPOUT), state.step)
        outcome, gradients = loss_and_gradients(model, state.params, batch, key)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.params)
        advanced = State(state.step + 1, optax.apply_updates(state.params, updates), optimiser_state)
        return advanced, {"loss": outcome.loss, **outcome.terms}

    return jax.jit(train_step, donate_argnums=0, out_shardings=replicated(mesh))


def _key(seed: int, generator: str) -> Array:
    return jax.random.split(jax.random.key(jnp.uint32(seed), impl=generator))[0]
