from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vmrjax.ops.grid import Grid
from vmrjax.ops.nms import nms
from vmrjax.ops.spans import iou


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0, 4), (2, 6), 1 / 3),
        ((0, 4), (1, 3), 0.5),
        ((0, 2), (2, 4), 0),
        ((0, 1), (5, 6), 0),
        ((3, 3), (3, 3), 0),
        ((5, 1), (0, 6), 0),
    ],
)
def test_iou(first, second, expected):
    assert iou(first, second) == iou(second, first) == pytest.approx(expected)


@pytest.mark.parametrize(("clips", "count"), [(1, 1), (6, 21), (16, 136), (32, 428), (64, 1104), (128, 2548)])
def test_sparse_grid_follows_the_papers_rule(clips, count):
    def is_valid(first, last):
        stride = next(stride for stride in (1, 2, 4, 8) if last - first + 1 <= 16 * stride)
        return first % stride == 0 and (last + 1) % stride == 0

    expected = [(first, last) for first in range(clips) for last in range(first, clips) if is_valid(first, last)]
    assert sorted(map(tuple, Grid(clips, sparse=True).indices.tolist())) == expected
    assert len(expected) == count


@pytest.mark.parametrize("grid", [Grid(1), Grid(9), Grid(20), Grid(37, sparse=True), Grid(128, sparse=True)])
def test_a_pooled_cell_is_the_maximum_of_its_clips(grid):
    clips = np.random.default_rng(0).normal(size=(2, grid.clips, 3))
    expected = np.stack([clips[:, first : last + 1].max(axis=1) for first, last in grid.indices], axis=1)
    np.testing.assert_array_equal(grid.max_pool(clips), expected)


def test_an_overlap_of_exactly_the_threshold_is_kept():
    edges, scores = nms(np.array([[3.0, 2.0, 1.0]]), np.array([[0, 4], [0, 3], [0, 2]]), 0.5, 3)
    assert edges[0, :2].tolist() == [[0, 4], [0, 2]]
    assert scores.tolist() == [[3, 1, -np.inf]]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 12), st.sampled_from(["0", "0.4", "0.45", "0.5", "1"]), st.integers(0, 1000))
def test_nms_is_the_greedy_rule_in_exact_arithmetic(clips, threshold, seed):
    grid = Grid(clips)
    scores = np.random.default_rng(seed).normal(size=len(grid))
    kept = []
    for start, end in grid.edges[np.argsort(-scores)].tolist():
        if all(
            Fraction(min(end, e) - max(start, s), max(end, e) - min(start, s)) <= Fraction(threshold) for s, e in kept
        ):
            kept.append([start, end])
    edges, kept_scores = nms(scores[None], grid.edges, float(threshold), 5)
    assert edges[0][kept_scores[0] > -np.inf].tolist() == kept[:5]


def test_nms_is_the_same_under_jit():
    grid = Grid(16)
    scores = np.random.default_rng(0).normal(size=(4, len(grid))).astype(np.float32)
    on_device = jax.jit(lambda scores: nms(scores, grid.edges, 0.5, 5))(scores)
    np.testing.assert_array_equal(on_device[0], nms(scores, grid.edges, 0.5, 5)[0])
