import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import coverage, rejections
from vmrjax.metrics.uncertainty import compare, estimate


def test_intervals_cover_where_resampling_queries_does_not():
    found = coverage(videos=40, trials=300)
    assert 92 <= found["ours"] <= 98
    assert found["by query"] < 88


def test_the_test_holds_its_level_where_leaving_out_the_seeds_does_not_and_finds_a_real_lead():
    found = rejections(videos=400, seeds=3, trials=600)
    assert 0.5 < found["ours"] <= 6
    assert found["without seeds"] > 12
    assert rejections(videos=400, seeds=5, trials=100, lead=0.6)["ours"] > 80


def test_with_one_seed_and_one_query_a_video_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 30))
    found, expected = compare(first, second, list(map(str, range(30)))), stats.ttest_rel(first[0], second[0])
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert not found.covers_seeds


def test_the_mean_is_over_queries_and_the_spread_over_seeds():
    found = estimate(np.array([[100.0, 100, 100, 0], [100, 0, 0, 0]]), ["a", "a", "a", "b"])
    assert (found.mean, found.spread) == pytest.approx((50, np.std([75, 25], ddof=1)))


def test_one_video_gives_no_interval_and_two_that_agree_no_significance():
    hits, misses = np.full((2, 4), 100.0), np.zeros((2, 4))
    assert math.isnan(estimate(hits, "aaaa").low)
    assert math.isnan(compare(hits, misses, "aaaa").p)
    assert (compare(hits, misses, "aabb").p, compare(hits, hits, "aabb").p) == (0.5, 1)


def test_a_perfect_score_on_a_few_videos_is_not_certain():
    exact = stats.binomtest(3, 3).proportion_ci()
    assert estimate(np.full((1, 6), 100.0), "aabbcc")[2:] == pytest.approx((100 * exact.low, 100))
    assert estimate(np.zeros((1, 6)), "aabbcc")[2:] == pytest.approx((0, 100 - 100 * exact.low))


@pytest.mark.parametrize("videos", [2, 3, 5])
@pytest.mark.parametrize("log_odds", [0, -3.5])
def test_intervals_cover_with_a_handful_of_videos(videos, log_odds):
    assert coverage(videos, trials=100, log_odds=log_odds)["ours"] >= 95


@pytest.mark.parametrize("videos", [2, 200])
def test_videos_that_all_agree_leave_room_for_one_that_would_not(videos):
    half, owners = np.tile([100.0, 0], (1, videos)), np.repeat(np.arange(videos), 2).tolist()
    exact = stats.binomtest(videos // 2, videos).proportion_ci()
    assert estimate(half, owners)[2:] == pytest.approx((100 * exact.low, 100 * exact.high))
    unseen = 100 * stats.binomtest(0, videos).proportion_ci().high
    assert compare(half, half, owners)[1:3] == pytest.approx((-unseen, unseen))
