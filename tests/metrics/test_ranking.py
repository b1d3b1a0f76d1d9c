import jax
import numpy as np
import pytest

from vmrjax import metrics

# The first answers have IoUs of 0.8, exactly 0.5, and 0. The last query's second answer is exact.
FOUND = [[(0.1, 0.5), (0, 0)], [(0.3, 0.6), (0, 0)], [(0.0, 0.2), (0.5, 0.9)]]
TRUTHS = [(0.0, 0.5), (0.3, 0.9), (0.5, 0.9)]


def figures(found, truths):
    return [
        metrics.recall(found, truths),
        metrics.recall(found, truths, ties="hit"),
        metrics.recall(found, truths, rank=2),
        metrics.recall(found, truths, threshold=0.9),
        metrics.discounted_recall(found, truths),
        metrics.discounted_recall(10 * np.asarray(FOUND), 10 * np.asarray(TRUTHS), durations=[10] * 3),
        metrics.mean_iou(found, truths),
    ]


@pytest.mark.parametrize(
    "measure", [figures, lambda *both: jax.jit(figures)(*map(np.array, both))], ids=["lists", "jit"]
)
def test_known_values(measure):
    np.testing.assert_allclose(measure(FOUND, TRUTHS), np.array([1, 2, 2, 0, 0.9, 0.9, 1.3]) * 100 / 3, rtol=1e-6)


def test_an_answer_may_hit_any_true_span_and_an_empty_one_is_padding():
    assert metrics.top_iou([(0, 0), (4, 6)], [[(1, 2), (0, 0)], [(1, 2), (4, 6)]]).tolist() == [0, 1]


def test_iou_has_a_finite_gradient_for_empty_spans():
    assert np.isfinite(jax.grad(metrics.iou)(np.zeros(2), np.zeros(2))).all()


def test_unequal_numbers_of_queries_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 2, 2\) and \(1, 2\)"):
        metrics.recall(FOUND, TRUTHS[:1])
