import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from vmrjax.ops.kernels.assignment import cheapest_assignment


@pytest.mark.parametrize(("slots", "targets"), [(10, 1), (10, 5), (5, 5)])
def test_it_costs_as_little_as_scipys_even_with_ties(slots, targets):
    random = np.random.default_rng(0)
    costs = np.concatenate([random.normal(size=(50, slots, targets)), random.integers(3, size=(50, slots, targets))])
    for own, found in zip(costs, np.asarray(jax.jit(jax.vmap(cheapest_assignment))(costs)), strict=True):
        assert len(set(found)) == targets
        assert own[found, range(targets)].sum() == pytest.approx(own[linear_sum_assignment(own)].sum(), abs=1e-5)
