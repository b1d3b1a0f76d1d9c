import pytest

from vmrjax.evaluation.answers_in_text import spans_in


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
    ],
)
def test_the_span_is_found_as_models_write_it(text):
    assert spans_in(text) == [[62.5, 70]]


@pytest.mark.parametrize(
    "text", ["I cannot see that.", "", "At 12.5 seconds.", "2 dogs chase 3 cats", "<think>1 - 2", "1:99-2:99"]
)
def test_an_answer_without_two_times_has_no_span(text):
    assert spans_in(text) == []


def test_several_spans_keep_their_order():
    assert spans_in("At 9 - 12 s, and again from 1 to 2 minutes.") == [[9, 12], [60, 120]]
