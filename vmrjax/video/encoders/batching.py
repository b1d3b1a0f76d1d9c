"""Fills an accelerator's batches with the pictures of several videos, each of which is decoded by its own thread."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

import numpy as np
from jaxtyping import Float, UInt8

Picture = UInt8[np.ndarray, "side side 3"]
Encode = Callable[[Sequence[Picture]], Float[np.ndarray, "count width"]]

# A picture waits this long for others to fill its batch.
_PATIENCE_SECONDS = 0.5


class SharedBatches:
    def __init__(self, encode: Encode, size: int) -> None:
        self._encode, self._size = encode, size
        self._waiting: list[tuple[Picture, Future[np.ndarray]]] = []
        self._lock = threading.Lock()

    def __call__(self, pictures: Sequence[Picture]) -> Float[np.ndarray, "count width"]:
        """Returns the pictures' vectors. Whichever thread fills a batch, or tires of waiting, runs it for all."""
        vectors: list[Future[np.ndarray]] = [Future() for _ in pictures]
        with self._lock:
            self._waiting += zip(pictures, vectors, strict=True)
        self._run(least=self._size)
        while wait(vectors, _PATIENCE_SECONDS).not_done:
            self._run(least=1)
        return np.stack([vector.result() for vector in vectors])

    def _run(self, least: int) -> None:
        with self._lock:
            if len(self._waiting) < least:
                return
            batch, self._waiting = self._waiting[: self._size], self._waiting[self._size :]
        try:
            for (_, future), vector in zip(batch, self._encode([picture for picture, _ in batch]), strict=True):
                future.set_result(vector)
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
