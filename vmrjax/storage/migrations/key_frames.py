"""The rule of key frames before format 5 of the records. Stored features do not say which of their rows it encoded."""

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from jaxtyping import Float

_CUT, _STILL, _ROWS, _MOST_PICTURES = 0.6, 0.03, 3, 30


class _Sketched(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def sketch(self) -> Float[np.ndarray, " numbers"]: ...


Shown = TypeVar("Shown", bound=_Sketched)


def former_stretches(pictures: Iterable[Shown]) -> Iterator[list[Shown]]:
    """Groups pictures as that rule did. It encoded the most typical of each group."""
    held: list[Shown] = []
    for shown in pictures:
        if held:
            distance = np.linalg.norm(shown.sketch - np.mean([one.sketch for one in held], axis=0))
            is_long = sum(one.rows for one in held) + shown.rows > _ROWS
            if len(held) == _MOST_PICTURES or distance > (_STILL if is_long else _CUT):
                yield held
                held = []
        held.append(shown)
    if held:
        yield held
