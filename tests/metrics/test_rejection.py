import numpy as np
import pytest

from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import compute_metrics
from vmrjax.metrics.rejection import Replies, rejection_metrics
from vmrjax.storage.results import results_table

HIT, MISS, TRUTH = [(0, 5, 1)], [(6, 9, 1)], [(0, 5)]
RECALL, AT_95 = "R@1 with rejection,IoU=0.5", "absent rejected at 95% kept"


def figures(present, absent):
    return rejection_metrics(present, [TRUTH] * len(present.answers), absent, Conventions())


def test_a_query_is_right_if_it_is_kept_and_hit_or_absent_and_rejected():
    present = Replies([HIT, HIT, MISS, [], None], [0.5, 0.49, 0.9, 0.9, None])
    found = figures(present, Replies([[], HIT, HIT, None], [0.9, 0.1, 0.5, None]))
    assert (found["n_absent"], found["absent rejected"], found["present kept"]) == (4, 50, 40)
    assert found[RECALL] == found["mIoU with rejection"] == pytest.approx(100 * 3 / 9)
    assert AT_95 not in found


def test_a_system_that_never_rejects_does_not_score_100():
    found = figures(Replies([HIT] * 3), Replies([HIT]))
    assert (found[RECALL], found["absent rejected"], found["present kept"]) == (75, 0, 100)
    assert AT_95 not in found
    assert figures(Replies([HIT]), Replies([])) == {}
    assert figures(Replies([]), Replies([[], HIT])) == {"n_absent": 2, "absent rejected": 50}


@pytest.mark.parametrize(("count", "rejected"), [(19, 25), (20, 50), (39, 50), (40, 75)])
def test_the_threshold_is_the_highest_that_keeps_95_percent(count, rejected):
    present = Replies([HIT] * count, np.arange(count, 0, -1) / 100)
    assert figures(present, Replies([[], HIT, HIT, HIT], [None, 0.01, 0.02, 0.03]))[AT_95] == rejected


def test_a_presence_that_is_constant_or_partly_given_earns_nothing():
    assert figures(Replies([HIT] * 20, [0.2] * 20), Replies([HIT], [0.2]))[AT_95] == 0
    assert AT_95 not in figures(Replies([HIT] * 20, [0.9] * 20), Replies([HIT, HIT], [0.1, None]))


@pytest.mark.parametrize(("guess", "is_noted"), [([MISS, MISS], False), ([MISS, HIT], True)])
def test_a_runs_table_shows_rejection_the_blind_guess_and_further_notes(guess, is_noted):
    own, blind = (compute_metrics(answers, [TRUTH] * 2, [10, 10]) for answers in ([HIT, MISS], guess))
    own |= figures(Replies([HIT, MISS], [0.9, 0.3]), Replies([HIT, HIT], [0.4, 0.1])) | Conventions().named()
    own |= {"skipped": 0, "annotations": "a.csv", "chosen_on": None, "notes": ["One more thing."]}
    table = results_table({"test": own | {"blind": blind | {"name": "word_prior"}}})
    assert f"best blind guess (word_prior) {blind['R@1,IoU=0.5']:.2f}" in " ".join(table.split())
    assert ("never sees the video: 50.00 against 50.00" in table) == is_noted
    assert table.splitlines()[-2:] == [
        "On test, 100.0% of 2 absent queries are rejected and 50.0% of the present ones kept; R@1 0.5 with rejection "
        "is 75.00. The threshold that keeps 95% rejects 50.0%.",
        "One more thing.",
    ]
