"""Finds the times in a language model's answer."""

import re

from vmrjax.annotations.times import Times

_UNIT = r"(?:milliseconds?|ms|seconds?|secs?|s|minutes?|mins?)\b"
_TIME = rf"(?<![\w.:])(\d{{1,7}}(?::\d\d){{0,2}}(?:\.\d{{1,9}})?) ?({_UNIT})?"
# What stands between a start and its end. Without one of these, two numbers may be anything.
_JOINING = r"[\"'*]*\s{0,9}(?:-{1,3}>?|[–—~,]|to|and|until|till|through)[\s\"'*]{0,9}"
_ENDING = r"\D{0,40}?\b(?:end|finish|stop)\D{0,25}?"
_SPAN = re.compile(rf"{_TIME}(?:{_JOINING}|{_ENDING}){_TIME}(?!\d|[.:]\d)", re.IGNORECASE)
_THINKING = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
_ANSWER = re.compile(r"<answer>(.*?)(?:</answer>|$)", re.DOTALL)


def spans_in(text: str) -> list[list[float]]:
    """Returns each start and end that the text states, in its order. Reasoning in `<think>` does not count."""
    text = " ".join(_ANSWER.findall(text)) or _THINKING.sub("", text)
    found = list(_SPAN.finditer(text))
    # In "2 to 3 people enter at 4.5 - 9 s", only the second pair can be times.
    clear = [one for one in found if one[2] or one[4] or re.search(r"\d[.:]\d", one[0])]
    spans = []
    for start, start_unit, end, unit in (one.groups("") for one in clear or found):
        written = [time if ":" in time else time + own for time, own in ((start, start_unit or unit), (end, unit))]
        try:
            spans.append(list(Times(decimal=".").span(written)))
        except ValueError:
            continue
    return spans
