"""Turns one video file into rows: samples its pictures, encodes the key frames and fills in the rest."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vmrjax.data.features.records import Origin
from vmrjax.ops.resampling import Features
from vmrjax.video.containers import Opened, open_video
from vmrjax.video.encoders import key_frames, mending
from vmrjax.video.encoders.batching import Encode
from vmrjax.video.encoders.key_frames import REMEMBERED, Rule, Sampled, Stretch, Vector
from vmrjax.video.frames import Decoder, sample

if TYPE_CHECKING:
    from vmrjax.video.encoders.encoder import Encoder

# Unless the features are to be exact, the decoder scales larger pictures down to this, which is quicker.
_SHORTEST_SIDE = 448
# Stretches that need no encoding wait for a full batch of those that do, but no more than this many batches of them.
_MOST_BATCHES_HELD = 4


def encode_file(
    path: Path,
    encoder: "Encoder",
    encode: Encode,
    origin: Origin,
    advance: Callable[[float], None],
    former: Features | None = None,
) -> tuple[Features, float]:
    """Returns a video's float16 rows and its duration. `advance` is told the seconds of each batch that is done.

    `former` are its rows by the former rule of key frames, whose frames are not encoded again.
    """
    with open_video(path) as opened:
        decoder = decoder_for(opened, origin.is_exact, origin.rate)
        pictures = distinct_pictures(decoder, encoder, origin.rate)
        shown = key_frames.described(pictures)
        if former is not None:
            shown = mending.with_stored_vectors(shown, former)
        rule = Rule().at(origin.rate)
        grouped = key_frames.each_alone(pictures) if origin.is_exact else key_frames.stretches(shown, rule)

        def next_batch() -> list[Stretch]:
            batch = []
            for stretch in itertools.islice(grouped, _MOST_BATCHES_HELD * encoder.batch_size):
                batch.append(stretch)
                if sum(one.needs_encoding for one in batch) == encoder.batch_size:
                    break
            return batch

        def encoded() -> Iterator[tuple[Stretch, Vector]]:
            coming, recent = thread.submit(next_batch), collections.deque[tuple[int, Vector]](maxlen=REMEMBERED)
            while batch := coming.result():
                coming = thread.submit(next_batch)
                new = [stretch.key_frame for stretch in batch if stretch.needs_encoding]
                vectors = iter(encode(new) if new else ())
                for stretch in batch:
                    if not stretch.is_repeat:
                        recent.append((stretch.key_row, next(vectors) if stretch.vector is None else stretch.vector))
                    yield stretch, dict(recent)[stretch.key_row]
                advance(sum(sum(stretch.rows) for stretch in batch) / origin.rate)

        # The next batch is decoded while this one is encoded.
        with contextlib.closing(pictures), ThreadPoolExecutor(1) as thread:
            parts = [rows.astype(np.float16) for rows in key_frames.filled(encoded())]
    return np.concatenate(parts), round(decoder.seconds, 6)


def decoder_for(opened: Opened, is_exact: bool, rate: float) -> Decoder:
    decoder = Decoder(opened, shortest_side=None if is_exact else _SHORTEST_SIDE)
    if not is_exact:
        decoder.pass_over_unreferenced(rate)
    return decoder


def distinct_pictures(decoder: Decoder, encoder: "Encoder", rate: float) -> Generator[Sampled]:
    """Yields the sampled pictures. One that stays exactly as it is for the encoder, as a slide does, comes once."""
    sampled = (Sampled(picture, encoder.resized(picture), rows) for picture, rows in sample(decoder, rate))
    for _, run in itertools.groupby(sampled, lambda one: one.resized.tobytes()):
        yield functools.reduce(lambda first, more: first._replace(rows=first.rows + more.rows), run)
