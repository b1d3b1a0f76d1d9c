import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial import distance

from vmrjax import losses
from vmrjax.losses.club import pairwise_club, predict_location
from vmrjax.ops.grid import Grid


def related(rows, strength, width=8, seed=0, dtype=np.float32):
    """Unit Gaussians whose channels are correlated in pairs."""
    first, noise = np.random.default_rng(seed).normal(size=(2, rows, width))
    return first.astype(dtype), (strength * first + np.sqrt(1 - strength**2) * noise).astype(dtype)


def expected_correlation(first, second):
    """Székely's definition, on whole double-centred matrices."""
    distances = (distance.cdist(rows, rows) for rows in (first, second))
    a, b = (each - each.mean(0) - each.mean(1)[:, None] + each.mean() for each in distances)
    return np.sqrt(np.mean(a * b) / np.sqrt(np.mean(a * a) * np.mean(b * b)))


def test_that_definition_gives_what_the_package_dcor_gives():
    assert expected_correlation(*related(300, 0.6, dtype=float)) == pytest.approx(0.6443938779912721, rel=1e-12)


def estimator(width=8):
    return losses.init_club_estimator(jax.random.key(0), width, width, hidden=32)


@pytest.mark.parametrize("strength", [0, 0.6, 1])
@pytest.mark.parametrize("block_rows", [37, 544])
def test_distance_correlation_agrees_with_its_definition(strength, block_rows):
    first, second = related(300, strength)
    found = losses.distance_correlation(first, np.tanh(second[:, :5]), block_rows=block_rows)
    assert found == pytest.approx(
        expected_correlation(first.astype(float), np.tanh(second[:, :5].astype(float))), abs=1e-5
    )


@pytest.mark.slow
def test_float32_keeps_its_digits_for_independent_rows_far_from_the_origin():
    """A Charades batch's number of rows, where the one-pass formula would cancel."""
    first, second = (side + 30 for side in related(4352, 0, width=64))
    assert losses.distance_correlation(first, second) == pytest.approx(
        expected_correlation(first.astype(float), second.astype(float)), rel=3e-6
    )


def test_distance_correlation_has_the_gradient_of_its_definition():
    def centred(rows):
        distances = jnp.sqrt(jnp.sum((rows[:, None] - rows) ** 2, axis=-1) + 1e-9)
        return distances - distances.mean(0) - distances.mean(1)[:, None] + distances.mean()

    def definition(first, second):
        a, b = centred(first), centred(second)
        return jnp.sqrt(jnp.mean(a * b)) / jnp.sqrt(jnp.sqrt(jnp.mean(a * a) * jnp.mean(b * b)) + 1e-9)

    first, second = related(50, 0.5, dtype=np.float64)
    first[7] = first[3]
    with jax.enable_x64():
        found = jax.grad(functools.partial(losses.distance_correlation, block_rows=16), (0, 1))(first, second)
        np.testing.assert_allclose(found, jax.grad(definition, (0, 1))(first, second), atol=1e-10)


def in_bfloat16_passes(passes):
    """A product as tensor cores take it: of the factors' leading 8 bits, and in three passes of their next 8 too."""

    def rounded(values):
        return jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7)

    def product(first, second):
        (a, rest_of_a), (b, rest_of_b) = ((rounded(side), rounded(side - rounded(side))) for side in (first, second))
        return a @ b if passes == 1 else rest_of_a @ b + a @ rest_of_b + a @ b

    return product


@pytest.mark.parametrize("strength", [0, 0.9])
def test_three_passes_in_bfloat16_keep_distance_correlation_and_its_gradient(strength):
    """On rows like a model's: max-pooled, so far from the origin, and many are close to each other or the same."""
    grid = Grid(16)
    sides = [grid.max_pool(side.reshape(4, 16, -1)).reshape(-1, 128) for side in related(64, strength, width=128)]
    sides = [np.array(side.astype(jnp.bfloat16), np.float32) for side in (sides[0], jnp.tanh(sides[1] / 4))]
    sides[0][7], sides[1][7] = sides[0][3], sides[1][3]

    def value_and_gradient(*sides, **options):
        measure = jax.jit(jax.value_and_grad(functools.partial(losses.distance_correlation, **options), (0, 1)))
        return jax.device_get(measure(*sides))

    with jax.enable_x64():
        expected, slopes = value_and_gradient(*(side.astype(float) for side in sides))

    def errors(passes):
        value, found = value_and_gradient(*sides, product=in_bfloat16_passes(passes))
        of_slopes = (np.linalg.norm(one - true) / np.linalg.norm(true) for one, true in zip(found, slopes, strict=True))
        return abs(value / expected - 1), max(of_slopes)

    # The gradient goes on in bfloat16, whose own rounding is 2⁻⁹.
    value_error, slope_error = errors(3)
    assert value_error < 1e-6
    assert slope_error < 1e-4
    assert errors(1)[1] > 2**-9


MASKED = {
    "dcor": losses.distance_correlation,
    "reconstruction": losses.reconstruction_loss,
    "decoder": losses.decoder_loss,
    "frobenius": lambda first, second, mask=None: losses.frobenius_norm(first + second, mask),
    "proposals": lambda first, second, mask=None: losses.proposal_loss(
        first.reshape(1, -1, 8), second.reshape(1, -1, 8), None if mask is None else mask.reshape(1, -1, 1)
    ),
    "club": lambda *arguments: losses.club_bound(estimator(), *arguments),
    "standardised": lambda first, second, mask=None: (
        jnp.sum(losses.standardised(first, mask) * losses.standardised(second, mask)) / 100
    ),
    "club_estimator": lambda *arguments: losses.club_estimator_loss(estimator(), *arguments),
}


@pytest.mark.parametrize("name", MASKED)
def test_masking_equals_deleting(name):
    first, second = (side.reshape(4, 10, 8) for side in related(40, 0.5))
    mask = np.arange(10) < np.array([10, 3, 0, 7])[:, None]
    first[~mask], second[~mask] = np.nan, np.inf
    compute = jax.jit(jax.value_and_grad(MASKED[name], (0, 1)))
    (value, gradients), (expected, kept_gradients) = compute(first, second, mask), compute(first[mask], second[mask])
    np.testing.assert_allclose(value, expected, rtol=1e-5, atol=1e-6)
    for gradient, kept in zip(gradients, kept_gradients, strict=True):
        np.testing.assert_allclose(gradient[mask], kept, atol=1e-6)
        assert not gradient[~mask].any()


@pytest.mark.parametrize("name", MASKED)
def test_constant_rows_and_an_empty_mask_stay_finite(name):
    rows, compute = np.zeros((6, 8), np.float32), jax.jit(jax.value_and_grad(MASKED[name], (0, 1)))
    for mask in (np.ones(6, bool), np.zeros(6, bool)):
        assert all(np.isfinite(part).all() for part in jax.tree.leaves(compute(rows, rows, mask)))


def test_reconstruction_is_unsquared_and_the_decoder_term_is_half_a_square():
    rows, zeros = np.array([[3.0, 4.0], [6.0, 8.0]]), np.zeros((2, 2))
    assert losses.reconstruction_loss(rows, zeros) == pytest.approx(7.5)
    assert losses.decoder_loss(zeros, rows) == pytest.approx(31.25)
    assert not jax.grad(losses.decoder_loss, 1)(zeros, rows).any()


def test_linear_time_club_is_the_pairwise_formula():
    content, location = related(60, 0.7)
    mean, log_variance = map(np.asarray, predict_location(estimator(), content))
    unpaired = ((location[None] - mean[:, None]) ** 2).mean(axis=1)
    pairwise = np.mean(np.sum((unpaired - (location - mean) ** 2) / (2 * np.exp(log_variance)), axis=1))
    assert abs(pairwise) > 0.01
    assert losses.club_bound(estimator(), content, location) == pytest.approx(pairwise, abs=1e-5)
    assert pairwise_club(estimator(), content, location) == pytest.approx(pairwise, abs=1e-5)


@functools.partial(jax.jit, static_argnums=2)
def fitted_club(training, unseen, prepare):
    """The bound on rows that the estimator never saw."""
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, len(training[0])))

    def step(state, rows):
        gradients = jax.grad(losses.club_estimator_loss)(state[0], *map(prepare, rows))
        updates, moments = optimiser.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    (fitted, _), _ = jax.lax.scan(step, (estimator(4), optimiser.init(estimator(4))), training)
    return losses.club_bound(fitted, *map(prepare, unseen))


def club_of_gaussians(strength, scale=1.0, prepare=jnp.asarray):
    training = [scale * side.reshape(800, 512, 4) for side in related(800 * 512, strength, 4)]
    return fitted_club(training, [scale * side for side in related(100_000, strength, 4, seed=1)], prepare)


@pytest.mark.parametrize("strength", [0, 0.3, 0.6])
def test_club_approaches_its_limit_on_gaussians(strength):
    """For k channels the limit is kρ²/(1 − ρ²)."""
    assert club_of_gaussians(strength) == pytest.approx(4 * strength**2 / (1 - strength**2), rel=0.05, abs=0.005)


@pytest.mark.parametrize("strength", [0.3, 0.9, 0.99])
def test_club_bounds_the_mutual_information_at_any_scale_only_on_standardised_rows(strength):
    information = -2 * np.log(1 - strength**2)
    found = [float(club_of_gaussians(strength, scale, losses.standardised)) for scale in (0.1, 1, 10)]
    assert found == pytest.approx([found[1]] * 3, rel=1e-2)
    assert club_of_gaussians(strength, 0.1) < information / 10 < information < found[1]


def test_the_bound_trains_only_the_model_and_the_fit_only_the_estimator():
    def reached(loss):
        gradients = jax.grad(loss, (0, 1, 2))(estimator(), *related(30, 0.5))
        return [any(leaf.any() for leaf in jax.tree.leaves(part)) for part in gradients]

    assert reached(losses.club_bound) == [False, True, True]
    assert reached(losses.club_estimator_loss) == [True, False, False]


def test_the_ranking_loss_is_the_cross_entropy_among_the_proposals_that_are_there():
    logits, labels = np.array([[1.0, 2, np.nan], [0, 1, 2]]), np.array([[0.2, 0.6, 1], [0, 0, 0]])
    mask = ~np.isnan(logits)
    loss, gradient = jax.value_and_grad(losses.ranking_loss)(logits, labels, mask)
    assert loss == pytest.approx(optax.softmax_cross_entropy(logits[0, :2], np.array([0.25, 0.75])) / 2)
    assert (gradient != 0).tolist() == [[True, True, False], [False] * 3]
    assert losses.ranking_loss(logits - 9, labels, mask) == pytest.approx(float(loss), rel=1e-5)


def test_the_contrastive_loss_tells_each_query_from_the_steps_of_its_moment_alone():
    random = np.random.default_rng(0)
    steps, queries = random.normal(size=(3, 4, 5)), random.normal(size=(3, 5))
    inside = np.array([[0, 1, 0.5, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    steps[inside == 0] = np.nan

    def entropy(row, step):
        cosines = queries @ steps[row, step] / np.linalg.norm(queries, axis=1) / np.linalg.norm(steps[row, step])
        return float(optax.softmax_cross_entropy(cosines / 0.1, np.eye(3)[row]))

    loss, gradient = jax.value_and_grad(losses.contrastive_loss)(steps, queries, inside, np.array([1.0, 2, 1]))
    assert loss == pytest.approx(((entropy(0, 1) + entropy(0, 2) / 2) / 1.5 + 2 * entropy(1, 0)) / 3, rel=1e-4)
    assert (gradient != 0).any(axis=2).tolist() == (inside > 0).tolist()
