"""Seconds as people read them."""


def clock_time(seconds: float) -> str:
    """`1:23.5`, or `1:02:03.0` from an hour on."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{tenths / 10:04.1f}" if hours else f"{minutes}:{tenths / 10:04.1f}"
