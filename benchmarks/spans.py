"""Tests the search without a model, on generated videos of several scenes.

    python -m benchmarks.spans --pictures=/usr/share/tuxpaint/stamps --cache=scenes.npz

A scene is one captioned picture that drifts over a blurred background. Frames are encoded one by one, so each scene
is encoded once, and a video is a sequence of their rows. The first half of the pictures were used in tuning, so
only the second half is asked about.
"""

from pathlib import Path

import numpy as np
from absl import app, flags, logging
from PIL import Image

from vmrjax._support.printing import align
from vmrjax._support.progress import track
from vmrjax.data.encoded import EncodedVideo
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.spans import iou
from vmrjax.video.encoders.encoder import Encoder

PICTURES = flags.DEFINE_string("pictures", None, "A tree of NAME.png, each captioned by a NAME.txt.", required=True)
CACHE = flags.DEFINE_string("cache", "scenes.npz", "A file that keeps the encoded scenes.")

_SCENES, _FRAMES, _SIDE, _LEAST_SIDE, _VIDEOS = 80, 8, 224, 100, 300
_SUBJECTS = ("animals", "food", "household", "vehicles", "plants", "clothes", "hobbies", "sports", "town")
# The seconds of a video's scenes, given a generator. The first is the one that is asked for.
_KINDS = {
    "Four scenes of 3 s": lambda random: [3] * 4,
    "Four scenes of 8 s": lambda random: [8] * 4,
    "Four scenes of 50 s": lambda random: [50] * 4,
    "2 to 12 scenes of 3 to 60 s": lambda random: random.integers(3, 61, random.integers(2, 13)),
    "5 s in an hour": lambda random: [5, *random.integers(10, 51, 120)],
}


def encode_scenes(folder: Path) -> dict[str, np.ndarray]:
    random, encoder, captioned = np.random.default_rng(0), Encoder("siglip", may_download=True), {}
    for text in sorted(folder.rglob("*.txt")):
        picture = text.with_suffix(".png")
        if picture.exists() and set(text.parts) & set(_SUBJECTS) and min(Image.open(picture).size) >= _LEAST_SIDE:
            captioned.setdefault(text.read_text().splitlines()[0], picture)
    captions, frames = random.permutation(list(captioned))[:_SCENES].tolist(), []
    for caption in track(captions, "Encoding", "scenes"):
        filmed = _film(Image.open(captioned[caption]).convert("RGBA"), random)
        size = encoder.batch_size
        frames.append(
            np.concatenate([encoder.encode_pictures(filmed[at : at + size]) for at in range(0, _FRAMES, size)])
        )
    directions = np.array(frames) / np.linalg.norm(frames, axis=2, keepdims=True)
    sentences = np.array([encoder.encode_sentence(caption) for caption in captions])
    return {"directions": directions, "sentences": sentences, "captions": np.array(captions)}


def _film(subject: Image.Image, random: np.random.Generator) -> list[np.ndarray]:
    blots = Image.fromarray(random.integers(60, 200, (3, 3, 3), np.uint8))
    background, frames = blots.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), []
    for size, angle, x, y in np.linspace(*random.uniform([0.45, -20, 0, 0], [0.95, 20, 1, 1], (2, 4)), _FRAMES):
        shown = subject.rotate(angle, Image.Resampling.BICUBIC, expand=True)
        shown = shown.resize([round(side * size * _SIDE / max(shown.size)) for side in shown.size])
        frame = background.copy()
        frame.paste(shown, (round(x * (_SIDE - shown.width)), round(y * (_SIDE - shown.height))), shown)
        frames.append(np.clip(np.asarray(frame) + random.normal(0, 3, (_SIDE, _SIDE, 3)), 0, 255).astype(np.uint8))
    return frames


def overlaps(directions: np.ndarray, sentences: np.ndarray, kind: str) -> np.ndarray:
    """Returns the IoU of the best answer in each video of that kind. A long scene drifts to and fro."""
    random, found = np.random.default_rng(0), []
    cycle = np.concatenate([np.arange(_FRAMES), np.arange(_FRAMES - 2, 0, -1)])
    for _ in range(_VIDEOS):
        lengths, (asked, *others) = np.array(_KINDS[kind](random)), random.permutation(len(sentences))
        scenes, order = np.resize(others, len(lengths)), random.permutation(len(lengths))
        scenes[0] = asked
        frames = [np.resize(np.roll(cycle, random.integers(len(cycle))), lengths[index]) for index in order]
        first = lengths[order[: order.argmin()]].sum()
        rows = np.concatenate([directions[scenes[index], at] for index, at in zip(order, frames, strict=True)])
        ((_, best),) = ZeroShot().find([EncodedVideo("", len(rows), rows)], sentences[asked], 1)
        found.append(iou(best[:2], (first, first + lengths[0])))
    return np.array(found)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    if not Path(CACHE.value).exists():
        np.savez(CACHE.value, **encode_scenes(Path(PICTURES.value)))
    with np.load(CACHE.value) as stored:
        directions, sentences = (stored[name][_SCENES // 2 :] for name in ("directions", "sentences"))
    rows = [["Generated videos", "IoU ≥ 0.7", "Mean IoU"]]
    for kind in _KINDS:
        found = overlaps(directions, sentences, kind)
        rows.append([kind, f"{np.mean(found >= 0.7):.1%}", f"{found.mean():.3f}"])
    print(align(rows))


if __name__ == "__main__":
    app.run(main)
