import numpy as np

from vmrjax.ops.profiles import Profiles


def test_every_spans_profile_is_its_projection_on_the_polynomials_even_late_in_a_long_video():
    values = np.random.default_rng(0).normal(3, 1, (10_000, 2)).astype(np.float32)
    edges = np.array([[0, 1], [3, 5], [2, 11], [0, 10_000], [9_990, 9_998]])
    for (first, stop), *found in zip(edges, *Profiles(values).of(edges), strict=True):
        across = (np.arange(stop - first) + 0.5) / (stop - first) - 0.5
        polynomials = np.array([np.ones_like(across), 12**0.5 * across, 180**0.5 * (across**2 - np.mean(across**2))])
        np.testing.assert_allclose(found, polynomials @ values[first:stop] / (stop - first), atol=1e-4)
