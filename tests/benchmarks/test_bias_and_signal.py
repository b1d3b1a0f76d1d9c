"""The data behind the plane of bias and signal."""

import numpy as np
import pytest

from benchmarks.bias_and_signal import cut_videos
from benchmarks.simulate_charades import action_vectors, simulate_video


def videos_with(*spans):
    video = {"video_duration": 30.0, "timestamps": spans, "sentences": [f"at {start}" for start, _ in spans]}
    return {f"video{index}": video for index in range(400)}


def spans_at(bias, *spans):
    labels, _ = cut_videos(videos_with(*spans), bias, [0])
    return np.array([video["timestamps"] for video in labels.values()])


@pytest.mark.parametrize("bias", [0, 0.5, 1])
def test_the_bias_is_the_share_of_videos_that_a_moment_opens_and_the_others_lie_anywhere(bias):
    starts = spans_at(bias, [12, 18])[:, 0, 0]
    assert np.mean(starts == 0) == pytest.approx(bias, abs=0.02)
    if bias < 1:
        assert np.quantile(starts[starts > 0], [0.25, 0.5, 0.75]) == pytest.approx([6, 12, 18], abs=2)


def test_a_cut_leaves_every_moment_whole_and_inside_and_drops_those_past_the_end():
    spans = spans_at(0.5, [0, 6], [4, 9], [20, 33], [31, 35])
    np.testing.assert_allclose(np.diff(spans)[..., 0], [[6, 5, 10]] * 400, atol=2e-3)
    assert (spans.min(), spans.max()) == (0, 30)


def test_the_action_moves_with_its_label():
    labels, cuts = cut_videos(videos_with([12, 18]), 0, [0])
    random = np.random.default_rng(0)
    vectors = {"c000": 100 * action_vectors("c000 o000 v000", random)["c000"]}
    inside, outside = [], []
    for name, video in labels.items():
        is_shown = (
            np.linalg.norm(simulate_video(30, "c000 12 18", vectors, random, cuts[name]).astype(float), axis=1) > 300
        )
        start, end = video["timestamps"][0]
        is_inside = (start < np.arange(30) + 0.5) & (np.arange(30) + 0.5 < end)
        inside += [*is_shown[is_inside]]
        outside += [*is_shown[~is_inside]]
    assert np.mean(inside) > 0.45 > 5 * np.mean(outside)
