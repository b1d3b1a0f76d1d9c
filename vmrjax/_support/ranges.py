"""The values that a setting may take. A field states them in its type, as in `layers: Count = 3`."""

import contextlib
import inspect
import math
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from vmrjax._support.errors import UserError


class Range(NamedTuple):
    """For use in `Annotated`. `expected` completes the message "expected ..."."""

    holds: Callable[[Any], bool]
    expected: str


def each(one: Range) -> Range:
    return Range(lambda values: len(values) > 0 and all(map(one.holds, values)), f"a list, each {one.expected}")


NOT_NEGATIVE = Range(lambda value: 0 <= value < math.inf, "a finite number, 0 or more")
Count = Annotated[int, Range(lambda value: value >= 1, "1 or more")]
Odd = Annotated[int, Range(lambda value: value >= 1 and value % 2 == 1, "an odd number")]
Positive = Annotated[float, Range(lambda value: 0 < value < math.inf, "a finite number above 0")]
NotNegative = Annotated[float, NOT_NEGATIVE]
Proportion = Annotated[float, Range(lambda value: 0 <= value <= 1, "a number from 0 to 1")]
BelowOne = Annotated[float, Range(lambda value: 0 <= value < 1, "0 or more, and below 1")]


def check_range(owner: type, field: str, setting: str, value: Any) -> None:
    """Raises if the value is outside what the class states for that field. `setting` is its name in a flag."""
    stated = next((part for part in type_parts(owner, field) if isinstance(part, Range)), None)
    if stated and value is not None and not stated.holds(value):
        raise UserError(f"--config.{setting}={value}: expected {stated.expected}.")


def type_parts(owner: type, field: str) -> Iterator[Any]:
    """Yields all that the field's type is made of, in that class and then in its bases. A `Literal` gives a `Range`."""
    for base in owner.__mro__:
        annotations = inspect.get_annotations(base)
        if isinstance(annotations.get(field), str):
            with contextlib.suppress(NameError):
                annotations = inspect.get_annotations(base, eval_str=True)
        if field in annotations:
            yield from _parts(annotations[field])


def _parts(annotation: Any) -> Iterator[Any]:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        yield Range(arguments.__contains__, " or ".join(str(choice) for choice in arguments if choice != ""))
        return
    yield annotation
    for argument in arguments:
        yield from _parts(argument)
