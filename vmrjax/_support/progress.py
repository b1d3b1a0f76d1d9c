"""Shows progress on standard error: a bar on a terminal or in a notebook, and a line now and then in a log."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 20
_SECONDS_BEFORE_A_BAR = 1


class _Lines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        """Does nothing, since a printed line stays."""

    def refresh(self, nolock: bool = False, lock_args: Any = None) -> None:
        # `nolock` marks the redrawing after a message, which a log does not need.
        if not nolock:
            self.display()

    def close(self) -> None:
        self.disable = True


def progress_bar(total: int | None, description: str, unit: str, **options: Any) -> tqdm:
    options |= {"total": total, "desc": description, "unit": f" {unit}", "leave": False}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(delay=_SECONDS_BEFORE_A_BAR, dynamic_ncols=True, **options)
    wait = _SECONDS_BETWEEN_LINES
    return _Lines(delay=wait, mininterval=wait, maxinterval=10 * wait, miniters=1, ascii=True, **options)


def track(items: Sequence[Item], description: str, unit: str) -> Iterator[Item]:
    yield from progress_bar(len(items), description, unit, iterable=items)
