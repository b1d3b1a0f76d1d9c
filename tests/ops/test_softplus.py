import jax
import numpy as np

from vmrjax.ops.kernels.softplus import softplus


def test_it_has_the_values_and_the_slopes_of_its_definition_far_out_too():
    logits = np.array([-1e9, -80, -20, -1, 0, 0.5, 20, 1e9], np.float32)
    np.testing.assert_allclose(softplus(logits), np.logaddexp(0, logits), rtol=1e-6, atol=1e-7)
    slopes = jax.grad(lambda values: softplus(values).sum())(logits)
    np.testing.assert_allclose(slopes, np.exp(-np.logaddexp(0, -logits.astype(float))), rtol=1e-5)
