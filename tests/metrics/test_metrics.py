import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import compute_metrics, drops


def test_a_small_case_by_hand():
    answers = [[(0, 8, 0.9)], [(10, 20, 0.9), (0, 4, 0.5)], []]
    found = compute_metrics(answers, [[(0, 10)], [(1, 4)], [(0, 1)]], [20, 20, 20], Conventions(thresholds=(0.5, 0.77)))
    assert found == pytest.approx(
        {
            "n": 3,
            "mIoU": 80 / 3,
            "R@1,IoU=0.5": 100 / 3,
            "R@1,IoU=0.77": 100 / 3,
            "R@5,IoU=0.5": 200 / 3,
            "R@5,IoU=0.77": 100 / 3,
            "dR@1,IoU=0.5": 90 / 3,
            "dR@1,IoU=0.77": 90 / 3,
            "dR@5,IoU=0.5": (90 + 95) / 3,
            "dR@5,IoU=0.77": 90 / 3,
        }
    )


@pytest.mark.parametrize(("ties", "expected"), [("miss", 0), ("hit", 100), ("rounded", 50)])
def test_ties_follow_the_convention_and_not_the_rounding(ties, expected):
    assert (0.4 - 0.1) / (0.7 - 0.1) > 0.5 > (0.3 - 0.1) / (0.5 - 0.1)
    found = compute_metrics([[(0.1, 0.4)], [(0.1, 0.3)]], [[(0.1, 0.7)], [(0.1, 0.5)]], None, Conventions(ties=ties))
    assert found["R@1,IoU=0.5"] == expected


def test_any_true_span_may_be_hit():
    found = compute_metrics([[(5, 6)], [(0, 1)]], [[(0, 1), (5, 6)], [(5, 6)]], [10, 10])
    assert (found["mIoU"], found["R@1,IoU=0.7"], found["dR@1,IoU=0.7"]) == (50, 50, 50)


def test_a_query_without_its_answers_is_an_error():
    with pytest.raises(ValueError, match="Every query"):
        compute_metrics([[(0, 1)]], [[(0, 1)], [(0, 1)]], [1, 1])


def test_didemo_averages_the_best_three_annotators():
    annotators = [(0, 5), (0, 5), (5, 10), (25, 30)]
    ranked = [(0, 5), *[(10, 15)] * 11, (5, 10)]
    conventions = Conventions("didemo", "hit", ranks=(1, 4, 5), thresholds=(0.7,))
    found = compute_metrics([ranked], [annotators], [30], conventions)
    # The ranks are 1, 1 and 13. In DCM's variant, the adjacent segment scores a third.
    assert (found["Rank@1"], found["Rank@4"], found["Rank@5"]) == (0, 0, 100)
    assert (found["mIoU"], found["DCM mIoU"]) == pytest.approx((200 / 3, 700 / 9))
    assert (found["R@1,IoU=0.7"], found["DCM R@1,IoU=0.7"]) == (0, 100)


def test_average_precision_uses_each_window_once_and_sorts_by_score():
    answers = [(50, 60, 0.7), (0, 8, 0.9), (0, 8, 0.8), (20, 40, 0.6)]
    found = compute_metrics([answers], [[(0, 8), (20, 40)]], [150], Conventions("qvhighlights", "hit"))
    assert (found["MR-full-mAP"], found["MR-short-mAP"], found["MR-middle-mAP"]) == (75, 100, 25)
    assert found["MR-full-R1@0.5"] == 0
    assert "MR-long-mAP" not in found


def test_the_drop_is_a_share_of_the_iid_figure():
    assert drops({"R@1,IoU=0.5": 60, "mIoU": 0}, {"R@1,IoU=0.5": 45, "mIoU": 1, "n": 3}) == {"drop R@1,IoU=0.5": 25}


SPAN = st.tuples(st.integers(0, 59), st.integers(1, 40)).map(lambda pair: (pair[0], sum(pair)))
QUERIES = st.lists(
    st.tuples(st.lists(SPAN, max_size=7), st.lists(SPAN, min_size=1, max_size=4)), min_size=1, max_size=6
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(QUERIES, st.sampled_from([0.1, 0.37, 60]))
def test_metrics_are_ordered_and_ignore_the_unit_of_time_and_the_order_of_queries(queries, scale):
    def metrics(queries, scale=1):
        answers, truths = ([[(a * scale, b * scale) for a, b in query[side]] for query in queries] for side in (0, 1))
        return compute_metrics(answers, truths, [100 * scale] * len(queries))

    found = metrics(queries)
    assert metrics(queries[::-1], scale) == pytest.approx(found)
    assert 0 <= found["dR@1,IoU=0.7"] <= found["R@1,IoU=0.7"] <= found["R@1,IoU=0.5"] <= found["R@5,IoU=0.5"] <= 100
    assert set(metrics([(truths, truths) for _, truths in queries]).values()) <= {len(queries), 100}
