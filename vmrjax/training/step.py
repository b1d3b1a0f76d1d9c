"""The training state, the optimiser, and the step that advances them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.tree_util import DictKey
from jaxtyping import Array, Float, Int

from vmrjax._support.compilation import Compiled
from vmrjax._support.sharding import replicated
from vmrjax.config.settings import TrainSettings
from vmrjax.data.resident import ResidentBatch
from vmrjax.methods.base.method import ESTIMATOR
from vmrjax.models.base.model import Model, Outcome, Params
from vmrjax.models.inputs.batches import Batch

Seed = int | np.uint32 | Int[Array, ""]
AnyBatch = Batch | ResidentBatch
Losses = dict[str, Float[Array, ""]]

# On a CPU, Philox is six times as fast as JAX's default generator. JAX 0.10 runs it on one device only.
_FOR_WEIGHTS = "philox4x32"
_FOR_DROPOUT = "threefry2x32"
# In an ensemble these have an axis of members, so their shape does not tell them.
_UNDECAYED = (DictKey("bias"), DictKey("scale"))
_DROP = 0.1


class State(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState


def make_optimiser(train: TrainSettings, steps: int, per_epoch: int = 1) -> optax.GradientTransformation:
    """Returns AdamW for the model, and a separate Adam for any estimator, whose gradients stay out of the clipping."""

    def decays(params: Params) -> Params:
        # Biases and the scales of norms do not decay.
        return jax.tree.map_with_path(lambda path, array: array.ndim > 1 and path[-1] not in _UNDECAYED, params)

    def owners(params: Params) -> Params:
        return jax.tree.map_with_path(lambda path, _: ESTIMATOR if DictKey(ESTIMATOR) in path else "model", params)

    def rate_at(step: Any) -> Any:
        rate = optax.linear_schedule(train.learning_rate, 0, steps)(step) if is_linear else train.learning_rate
        if train.warmup:
            rate *= jnp.minimum((step + 1) / (train.warmup * steps), 1)
        return rate * _DROP ** (step // (train.drop_every * per_epoch)) if train.drop_every else rate

    is_linear = train.schedule == "linear"
    rate = rate_at if is_linear or train.drop_every or train.warmup else train.learning_rate
    for_model = optax.adamw(rate, weight_decay=train.weight_decay, mask=None if train.decayed == "all" else decays)
    if train.clip_norm:
        for_model = optax.chain(optax.clip_by_global_norm(train.clip_norm), for_model)
    for_estimator = optax.adam(min(train.estimator_speed * train.learning_rate, train.estimator_limit or math.inf))
    return optax.partition({"model": for_model, ESTIMATOR: for_estimator}, owners)


def initial_state(model: Model, optimiser: optax.GradientTransformation, seed: Seed, batch: Batch) -> State:
    with model.in_its_precision():
        params = model.init(_key(seed, _FOR_WEIGHTS), batch, method=Model.objective)["params"]
    return State(jnp.zeros((), jnp.int32), params, optimiser.init(params))


def loss_and_gradients(
    model: Model, params: Params, batch: Batch, key: Array | None, axis: str | None = None
) -> tuple[Outcome, Params]:
    """Returns the losses and their gradients. Dropout is off without a key. Under `pmap`, `axis` is its axis name."""

    def objective(params: Params) -> tuple[Array, Outcome]:
        outcome = model.run(params, Model.objective, batch, axis, key=key)
        # Each of the two losses stops its gradient short of the other's parameters.
        return outcome.loss + outcome.estimator_loss, outcome

    with model.in_its_precision():
        gradients, outcome = jax.grad(objective, has_aux=True)(params)
    # Every device has the whole loss, so the gradient of each one's shard arrives once from each of them.
    return outcome, jax.lax.pmean(gradients, axis) if axis else gradients


def train_step(
    model: Model,
    optimiser: optax.GradientTransformation,
    state: State,
    batch: AnyBatch,
    seed: Seed,
    axis: str | None = None,
) -> tuple[State, Losses]:
    gradients, losses = gradients_of(model, state, batch, seed, 0, axis)
    return _update(optimiser, state, gradients), losses


class Step:
    """The compiled step. It consumes the state that it is given, and averages over any microbatches."""

    def __init__(
        self, model: Model, optimiser: optax.GradientTransformation, seed: int, mesh: Mesh, deterministic: bool = False
    ) -> None:
        def whole_step(state: State, batch: AnyBatch, seed: Seed) -> tuple[State, Losses]:
            return train_step(model, optimiser, state, batch, seed)

        def several_steps(state: State, batches: ResidentBatch, count: Seed, seed: Seed) -> tuple[State, Losses]:
            """The count is no constant, so a step runs the same code however the steps are grouped."""

            # Under `jit`, it is traced once for its shapes and for the loop.
            @jax.jit
            def step_at(index: Array, state: State, batches: ResidentBatch, seed: Seed) -> tuple[State, Losses]:
                pointers = jax.tree.map(lambda stacked: stacked[index], batches.pointers)
                return whole_step(state, dataclasses.replace(batches, pointers=pointers), seed)

            def advance(index: Array, carried: tuple[State, Losses]) -> tuple[State, Losses]:
                state, losses = step_at(index, carried[0], batches, seed)
                return state, {name: carried[1][name].at[index].set(value) for name, value in losses.items()}

            names = jax.eval_shape(step_at, jnp.uint32(0), state, batches, seed)[1]
            unset = {name: jnp.zeros(len(batches.pointers.examples)) for name in names}
            return jax.lax.fori_loop(jnp.uint32(0), count, advance, (state, unset))

        def first_microbatch(state: State, batch: AnyBatch, seed: Seed) -> tuple[Params, Losses]:
            return gradients_of(model, state, batch, seed, 0)

        def next_microbatch(
            state: State, totals: Any, batch: AnyBatch, seed: Seed, microbatch: Seed
        ) -> tuple[Params, Losses]:
            return jax.tree.map(jnp.add, totals, gradients_of(model, state, batch, seed, microbatch))

        def finish(state: State, totals: tuple[Params, Losses], microbatches: Seed) -> tuple[State, Losses]:
            gradients, losses = jax.tree.map(lambda total: total / microbatches, totals)
            return _update(optimiser, state, gradients), losses

        def compiled(function: Callable[..., Any], **more: Any) -> Compiled:
            return Compiled(function, out_shardings=replicated(mesh), **model.compile_options(deterministic), **more)

        self.whole = compiled(whole_step, donate_argnums=0)
        self.several = compiled(several_steps, donate_argnums=0)
        self._first = compiled(first_microbatch)
        self._next = compiled(next_microbatch, donate_argnums=1)
        self._finish = compiled(finish, donate_argnums=0)
        # The seed is an argument and not a constant, so that runs with other seeds share the compiled code.
        self._seed = np.uint32(seed)

    def __call__(self, state: State, *batches: AnyBatch, steps: int = 0) -> tuple[State, Losses]:
        """With `steps`, it takes that many from a batch of stacked pointers, and each loss has a row for each."""
        if steps:
            return self.several(state, batches[0], np.uint32(steps), self._seed)
        if len(batches) == 1:
            return self.whole(state, batches[0], self._seed)
        totals = self._first(state, batches[0], self._seed)
        for microbatch, batch in enumerate(batches[1:], 1):
            totals = self._next(state, totals, batch, self._seed, np.uint32(microbatch))
        return self._finish(state, totals, np.uint32(len(batches)))

    def prepare(self, state: State, *batches: AnyBatch, steps: int = 0) -> None:
        """Compiles what a call would for these batches' shapes. The state may be `ShapeDtypeStruct`s."""
        if steps:
            self.several.prepare(state, batches[0], np.uint32(steps), self._seed)
        elif len(batches) == 1:
            self.whole.prepare(state, batches[0], self._seed)
        else:
            totals = self._first.prepare(state, batches[0], self._seed).out_info
            for batch in batches[1:]:
                self._next.prepare(state, totals, batch, self._seed, np.uint32(1))


def gradients_of(
    model: Model, state: State, batch: AnyBatch, seed: Seed, microbatch: Seed = 0, axis: str | None = None
) -> tuple[Params, Losses]:
    """Returns the gradients and the losses of one step, or of one of its microbatches, with dropout on."""
    if isinstance(batch, ResidentBatch):
        batch = batch.whole(model.backbone.label)
    key = jax.random.fold_in(jax.random.fold_in(_key(seed, _FOR_DROPOUT), state.step), microbatch)
    outcome, gradients = loss_and_gradients(model, state.params, batch, key, axis)
    return gradients, {"loss": outcome.loss, **outcome.terms}


def _update(optimiser: optax.GradientTransformation, state: State, gradients: Params) -> State:
    updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.params)
    return State(state.step + 1, optax.apply_updates(state.params, updates), optimiser_state)


def _key(seed: Seed, generator: str) -> Array:
    return jax.random.split(jax.random.key(jnp.uint32(seed), impl=generator))[0]
