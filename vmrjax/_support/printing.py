"""Formats text and times for a terminal."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def clock_time(seconds: float) -> str:
    """Returns a time such as `1:23.5`, or `1:02:03.0` from an hour on."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{tenths / 10:04.1f}" if hours else f"{minutes}:{tenths / 10:04.1f}"


def printable(text: str) -> str:
    """Escapes control characters, so that a file's text cannot move the cursor or set colours."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def as_cell(text: str) -> str:
    """Returns text for a CSV file. If a spreadsheet would run it as a formula, it gets an apostrophe in front."""
    return f"'{printable(text)}" if FORMULA.match(text) else printable(text)
