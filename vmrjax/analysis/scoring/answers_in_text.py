"""Finds the times in a language model's answer."""

import re

from vmrjax.data.annotations.times import IN_PARTS, Times

_UNIT = r"(?:milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|hours?)\b"
_TIME = rf"(?<![\w.:])(\d{{1,7}}(?::\d\d){{0,2}}(?:\.\d{{1,9}})?) ?({_UNIT})?"
# What stands between a start and its end. Without one of these, two numbers may be anything.
_JOINING = r"[\"'*]*\s{0,9}(?:-{1,3}>?|[–—~,]|to|and|until|till|through)[\s\"'*]{0,9}"
_ENDING = r"\D{0,40}?\b(?:end|finish|stop)\D{0,25}?"
_SPAN = re.compile(rf"{_TIME}(?:{_JOINING}|{_ENDING}){_TIME}(?!\d|[.:]\d)", re.IGNORECASE)
# A bare number in brackets may be a token or a footnote.
_BRACKETED = re.compile(rf"[<(\[] ?(\d[\d:.]{{0,20}} ?{_UNIT}|\d{{1,7}}[:.][\d:.]{{1,20}}) ?[>)\]]", re.IGNORECASE)
_THOUGHT = "(?:think|thinking|thought|reasoning)"
_THINKING = re.compile(rf"<{_THOUGHT}>.*?(?:</{_THOUGHT}>|(?=<answer>)(?!.*</{_THOUGHT}>)|$)", re.DOTALL)
# A chat template may hold the opening tag, so that the answer has only the closing one.
_BEFORE_THE_ANSWER = re.compile(rf"\A.*(?:</{_THOUGHT}>|final answer(?=\D*\d))", re.DOTALL | re.IGNORECASE)
_ANSWER = re.compile(r"<answer>(.*?)(?:</answer>|$)", re.DOTALL)


def spans_in(text: str) -> list[list[float]]:
    """Returns each start and end that the text states, in its order. The model's reasoning does not count."""
    text = _BEFORE_THE_ANSWER.sub("", _THINKING.sub("", text))
    text = " ".join(_ANSWER.findall(text)) or text
    text = _BRACKETED.sub(r"\1", IN_PARTS.sub(_in_seconds, text))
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


def _in_seconds(time: re.Match[str]) -> str:
    try:
        return f"{Times().seconds(time[0], 'time')} s"
    except ValueError:
        return time[0]
