import pytest

from vmrjax.evaluation.metrics import compute_metrics


def test_a_small_case_by_hand():
    answers = [[(0, 8, 0.9)], [(10, 20, 0.9), (0, 4, 0.5)], []]
    found = compute_metrics(answers, [[(0, 10)], [(1, 4)], [(0, 1)]], [20, 20, 20], thresholds=(0.5, 0.77))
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


def test_a_tie_is_no_hit_however_it_rounds():
    assert (0.4 - 0.1) / (0.7 - 0.1) > 0.5
    assert compute_metrics([[(0.1, 0.4)]], [[(0.1, 0.7)]], [1])["R@1,IoU=0.5"] == 0


def test_any_true_span_may_be_hit():
    found = compute_metrics([[(5, 6)], [(0, 1)]], [[(0, 1), (5, 6)], [(5, 6)]], [10, 10])
    assert (found["mIoU"], found["R@1,IoU=0.7"], found["dR@1,IoU=0.7"]) == (50, 50, 50)


def test_a_query_without_its_answers_is_an_error():
    with pytest.raises(ValueError, match="Every query"):
        compute_metrics([[(0, 1)]], [[(0, 1)], [(0, 1)]], [1, 1])
