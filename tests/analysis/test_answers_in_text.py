import pytest

from vmrjax.analysis.scoring.answers_in_text import spans_in


@pytest.mark.parametrize(
    "text",
    [
        "The event happens in 62.5 - 70 seconds.",
        "62.5-70",
        "From 62.5s to 70s",
        "between 1:02.5 and 1:10.",
        "[62.5, 70.0]",
        "It starts at 62.5 seconds and ends at 70 seconds.",
        "**Start time:** 00:01:02.5\n**End time:** 00:01:10",
        '{"start": 62.5, "end": 70}',
        "2 to 3 people enter at 62.5 – 70 s",
        "<think>Perhaps 1.0 to 2.0.</think><answer>62.5 to 70</answer>",
        "from 62500 ms to 70000 ms",
        "Perhaps 1.0 - 2.0?</think>It runs 62.5 - 70 seconds.",
        "<think>I must write <answer>1 to 2</answer>.</think> 62.5 to 70",
        "<thinking>Perhaps 1.0 to 2.0. <answer>62.5 to 70</answer>",
        "Perhaps 1.0 - 2.0 s. Final answer: 62.5 - 70 s",
        "62.5 - 70 s is my final answer.",
        "From <62.5 seconds> to <70 seconds>.",
        "from 1 minute 2.5 seconds to 1 minute 10 seconds",
        "between 1 minute and 2.5 seconds and 1 minute and 10 seconds",
        "1m2.5s-1m10s",
        "from 0 hours, 1 min, 2.5 sec to 1 min 10.",
    ],
)
def test_the_span_is_found_as_models_write_it(text):
    assert spans_in(text) == [[62.5, 70]]


@pytest.mark.parametrize(
    "text", ["I cannot see that.", "", "At 12.5 seconds.", "2 dogs chase 3 cats", "<think>1 - 2", "1:99-2:99"]
)
def test_an_answer_without_two_times_has_no_span(text):
    assert spans_in(text) == []


@pytest.mark.parametrize("text", ["between 1 minute and 2 minutes", "1 min, 2 min", "between 1 minute and 120 seconds"])
def test_two_times_are_not_added_up(text):
    assert spans_in(text) == [[60, 120]]


def test_several_spans_keep_their_order():
    assert spans_in("At 9 - 12 s, and again from 1 to 2 minutes.") == [[9, 12], [60, 120]]
