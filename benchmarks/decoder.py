"""What each part of zero-shot search's decoder adds, and the constants of its presence, on validation data alone.

    python -m benchmarks.decoder --data=DIR

Charades-CD's `train` and `val` serve, and MSR-VTT's `val` clips. The features of the clips, and of Charades' moments,
are also joined five at a time.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags, logging
from jaxtyping import Float
from scipy import optimize, special

import vmrjax
from benchmarks import msrvtt
from vmrjax._support.tables import Table
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.insertion import Footage, insert_noise
from vmrjax.inference.presence import calibrate
from vmrjax.inference.similarity import CLIP_SECONDS, untrained_calibration
from vmrjax.models.inputs.examples import Example, Video, gist_of
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.decoder import Decoder
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.spans import Span, iou
from vmrjax.video.encoders.encoder import Encoder

_WINDOW_SECONDS, _NOISE_SECONDS, _FOOTAGE_SECONDS = 10, 10, 15
_PLACES = 8
_JOININGS = 5
_CLIP_LOGIT_SCALE = 100
VARIANTS = {
    "zero_shot": Decoder(),
    "the likeliest span": Decoder(by_expected_iou=False),
    "no prior on length": Decoder(typical_seconds=0),
    "one pass, by odd and fast rows": Decoder(by_shots=False),
    **{
        f"actions without {name}": Decoder(action=Decoder().action._replace(**{name: 0}))
        for name in ("scan", "gain", "variety", "hump", "lead", "gap")
    },
    **{
        f"scenes without {name}": Decoder(scene=Decoder().scene._replace(**{name: 0}))
        for name in ("scan", "gain", "cut", "gap")
    },
}


class Asked(NamedTuple):
    video: EncodedVideo
    vector: Float[np.ndarray, " width"]
    span: Span


def best_window(cosines: Float[np.ndarray, " rows"], duration: float) -> Span:
    """The trivial baseline: the ten seconds with the highest mean similarity."""
    step = duration / len(cosines)
    rows = min(round(_WINDOW_SECONDS / step), len(cosines))
    first = int(np.convolve(cosines, np.ones(rows), "valid").argmax())
    return first * step, (first + rows) * step


def charades(data: Path) -> list[list[Asked]]:
    """Returns the queries as they are, and with other footage in front of each video."""
    places = {"data.annotations": data / "charades_cd", "data.features": data / "charades_clip", "data.missing": "skip"}
    splits = vmrjax.prepare(vmrjax.load_config("charades_cd:robust", places)).splits
    with np.load(data / "charades_clip_text.npz") as stored:
        vectors = dict(zip(map(gist_of, stored["sentences"].tolist()), unit_rows(stored["vectors"]), strict=True))
    examples = (*splits["train"].examples, *splits["val"].examples)
    footage = Footage(one.video for one in examples)
    longer = [footage.insert(one, _FOOTAGE_SECONDS, "start") for one in examples]
    encoded = functools.cache(lambda video: EncodedVideo(video.name, video.duration, video.read()))
    return [
        [Asked(encoded(one.video), vectors[one.gist], one.spans[0]) for one in shown] for shown in (examples, longer)
    ]


def clips(data: Path, encoder: Encoder) -> list[Asked]:
    retriever, found = vmrjax.load(exact=True), []
    for name, caption in msrvtt.captions(data / "msrvtt", "val").items():
        video = retriever.encode_video(data / "msrvtt" / "videos" / name)
        found.append(Asked(video, encoder.encode_sentence(caption), (0, video.duration)))
    return found


def cut_out(queries: Sequence[Asked]) -> list[Asked]:
    """Returns one moment of each video, as a clip."""
    found = []
    for video, vector, span in {one.video.name: one for one in queries}.values():
        start, end = np.array(span) * len(video.features) / video.duration
        rows = video.features[int(start) : int(np.ceil(end))]
        found.append(Asked(EncodedVideo(video.name, float(len(rows)), rows), vector, (0, len(rows))))
    return found


def joined(parts: Sequence[Asked]) -> list[Asked]:
    random, found = np.random.default_rng(0), []
    orders = np.concatenate([random.permutation(len(parts)) for _ in range(_JOININGS)])
    for group in orders.reshape(-1, msrvtt.CLIPS_IN_A_VIDEO):
        rows = [parts[index].video.features for index in group]
        edges = np.cumsum([0, *map(len, rows)])
        video = EncodedVideo("", float(edges[-1]), np.concatenate(rows))
        found += [Asked(video, parts[index].vector, tuple(edges[at : at + 2])) for at, index in enumerate(group)]
    return found


def behind_noise(queries: Sequence[Asked]) -> list[Asked]:
    found = []
    for video, vector, span in queries:
        one = insert_noise(
            Example(Video("", video.duration, len(video.features), video.features.copy), "", (span,)), _NOISE_SECONDS
        )
        found.append(Asked(EncodedVideo("", one.video.duration, one.video.read()), vector, one.spans[0]))
    return found


def even_weights(spans: Float[np.ndarray, "queries 2"], durations: Float[np.ndarray, " queries"]) -> np.ndarray:
    """Returns weights under which moments lie anywhere alike, from the very start to the very end."""
    room = np.maximum(durations - (spans[:, 1] - spans[:, 0]), 1e-3)
    places = np.minimum(_PLACES * spans[:, 0] / room, _PLACES - 1).astype(int)
    return 1 / np.bincount(places)[places]


def recall(queries: Sequence[Asked], weights: np.ndarray | None, decoder: Decoder | ZeroShot | None) -> str:
    hits = []
    for video, vector, truth in queries:
        step = video.duration / len(video.features)
        if decoder is None:
            span = best_window(video.similarity(vector), video.duration)
        elif isinstance(decoder, ZeroShot):
            span = step * np.array(decoder.find([video], vector, 1)[0][1:3])
        else:
            span = step * np.array(next(decoder.spans(video.similarity(vector), video.directions, video.cues, step)))
        hits.append(iou(span, truth) > 0.5)
    return f"{100 * np.average(hits, weights=weights):.1f}"


def presence_line(queries: Sequence[Asked], scale: float, bias: float) -> str:
    """Fits the log odds of presence to the encoder's own logit, from each query's video and from three others."""
    scores = [
        [
            ZeroShot().find([queries[(row + shift) % len(queries)].video], one.vector, 1)[0].score
            for row, one in enumerate(queries)
        ]
        for shift in (0, *(len(queries) * np.arange(1, 4) // 4))
    ]
    slope, intercept = calibrate(special.expit(scores[0]), special.expit(np.ravel(scores[1:])))
    return f"{slope / scale:.2f} × logit {intercept - slope * bias / scale:+.1f}"


def footage_power(queries: Sequence[Asked], encoder: Encoder) -> float:
    """Fits the power of a library's length that the odds are divided by, with and without each query's own clip."""
    library = [one.video for one in queries]
    present, absent = (
        [
            ZeroShot(ranking="means")
            .find([video for video in library if holds or video is not one.video], one.vector, 1)[0]
            .score
            for one in queries
        ]
        for holds in (True, False)
    )
    line, ratio = untrained_calibration(encoder), sum(video.duration for video in library) / CLIP_SECONDS

    def loss(power: float) -> float:
        there, not_there = (line(special.expit(scores), ratio**power) for scores in (present, absent))
        return -np.log(there).sum() - np.log1p(-not_there).sum()

    return optimize.minimize_scalar(loss, bounds=(0, 2)).x


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    data, encoder = Path(flags.FLAGS.data), Encoder("siglip", may_download=True)
    (actions, longer), scenes = charades(data), clips(data, encoder)
    even = even_weights(np.array([one.span for one in actions]), np.array([one.video.duration for one in actions]))
    sets = {
        "Charades": (actions, None),
        "its places evened": (actions, even),
        "behind noise": (behind_noise(actions), None),
    }
    sets |= {"behind footage": (longer, None), "its moments joined": (joined(cut_out(actions)), None)}
    sets |= {"joined clips": (joined(scenes), None), "those behind noise": (behind_noise(joined(scenes)), None)}
    decoders = VARIANTS | {"thresholds": ZeroShot(rule="thresholds"), "the best 10 s window": None}
    rows = [[name, *(recall(*queries, decoder) for queries in sets.values())] for name, decoder in decoders.items()]
    print(Table.of([["R@1 at IoU 0.5", *sets], *rows]).as_text())
    print("Presence for SigLIP:", presence_line(scenes, encoder.logit_scale, encoder.logit_bias))
    print("Presence for CLIP:", presence_line(actions, _CLIP_LOGIT_SCALE, 0))
    print(f"The power of a library's length: {footage_power(scenes, encoder):.2f}")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    app.run(main)
