"""How fast videos are indexed, exactly and by key frames, and what the quicker way costs in recall.

    python -m benchmarks.indexing --data=DIR --workdir=DIR [--parts=speed,recall,rules,sizes]

`rules` counts the frames that a rule encodes, and what it misses. `recall` asks MSR-VTT's `test` clips, as a library
and joined. Features are cached as they are for users, but never where a time is taken.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import av
import numpy as np
from absl import app, flags, logging

import vmrjax
from benchmarks import msrvtt, screens
from benchmarks.workers import peak_bytes
from vmrjax._support.tables import Table
from vmrjax.ops.resampling import to_float32, unit_rows
from vmrjax.ops.spans import iou
from vmrjax.video.containers import open_video
from vmrjax.video.encoders.encoder import Encoder
from vmrjax.video.encoders.encoding import Extractor
from vmrjax.video.encoders.key_frames import Rule, Shown, described, filled, stretches
from vmrjax.video.encoders.rows import decoder_for, distinct_pictures

WAYS = {"exact": True, "key frames": False}
RULES = {
    "the rule": Rule(),
    "near=0.1": Rule(near=0.1),
    "far=0.35": Rule(far=0.35),
    "ratio=16": Rule(ratio=16),
    "rows=4": Rule(rows=4),
}
_TIMED_CLIPS = 12
# A width, a height, and the seconds of video that are timed. Memory is also taken at four times that length.
_SIZES = {"1080p": (1920, 1080, 20), "4K": (3840, 2160, 10)}
_FRAME_RATE = 30


def seconds_to_encode(video: Path, encoder: Encoder, is_exact: bool) -> tuple[float, float, float]:
    """Returns the seconds that it took and those of the CPU, with decoding and without a cache, and the video's."""
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, VMRJAX_HOME=home):
        extractor, started, used = Extractor(encoder, 1, is_exact), time.perf_counter(), time.process_time()
        length = extractor.one(video)[1].duration
        return time.perf_counter() - started, time.process_time() - used, length


def warmed_up(ways: Sequence[bool]) -> Encoder:
    encoder = Encoder("siglip", may_download=True)
    for is_exact in ways:
        for count in (1, encoder.batch_size):
            encoder.encode_pictures([encoder.resized(np.zeros((9, 9, 3), np.uint8))] * count, is_exact)
    return encoder


def speed(data: Path, workdir: Path) -> str:
    """The two ways take turns, clip by clip."""
    encoder, names = warmed_up(list(WAYS.values())), list(msrvtt.captions(data / "msrvtt", "test"))[:_TIMED_CLIPS]
    turns = [
        [seconds_to_encode(data / "msrvtt" / "videos" / name, encoder, way) for way in WAYS.values()] for name in names
    ]
    spent, used, length = np.sum(turns, axis=0).T
    figures = zip(WAYS, length / spent, spent[0] / spent, used / length, used[0] / used, strict=True)
    header = [f"{len(names)} MSR-VTT clips", "hours of video an hour", "times", "CPU seconds a second", "times"]
    rows = [[name, *(f"{value:.2f}" for value in values)] for name, *values in figures]
    return Table.of([header, *rows]).as_text()


def library_figures(data: Path, retriever: vmrjax.Retriever) -> list[str]:
    said = msrvtt.captions(data / "msrvtt", "test")
    clips = {retriever.encode_video(data / "msrvtt" / "videos" / name): caption for name, caption in said.items()}
    library = vmrjax.Library(tuple(clips))
    ranked = {
        clip: [match.video for match in retriever.search_library(library, caption, 5, per_video=1)]
        for clip, caption in clips.items()
    }
    return [f"{100 * np.mean([clip in found[:top] for clip, found in ranked.items()]):.0f}" for top in (1, 5)]


def recall(data: Path, workdir: Path) -> str:
    labels = msrvtt.join_clips(data / "msrvtt", "test", workdir / "joined")
    rows = [["", "library, first", "among five", "joined, R@1 at 0.5", "at 0.7", "mIoU"]]
    for name, is_exact in WAYS.items():
        retriever = vmrjax.load(exact=is_exact)
        videos = {video: retriever.encode_video(workdir / "joined" / video) for video in {one.video for one in labels}}
        spans = [retriever.search(videos[one.video], one.sentence)[0][:2] for one in labels]
        overlaps = iou(np.array(spans), np.array([one[1:3] for one in labels]))
        joined = (f"{100 * np.mean(values):.1f}" for values in (overlaps > 0.5, overlaps > 0.7, overlaps))
        rows.append([name, *library_figures(data, retriever), *joined])
    return Table.of(rows).as_text()


def _shown(video: Path, encoder: Encoder) -> list[Shown]:
    with open_video(video) as opened:
        return list(described(distinct_pictures(decoder_for(opened, is_exact=False, rate=1), encoder, 1)))


def _share(videos: Sequence[Sequence[Shown]], rule: Rule) -> str:
    keys = sum(stretch.needs_encoding for video in videos for stretch in stretches(video, rule))
    return f"{100 * keys / sum(one.rows for video in videos for one in video):.0f}%"


def _rows_from(exact: np.ndarray, video: Sequence[Shown], rule: Rule) -> np.ndarray:
    return np.concatenate(list(filled((stretch, exact[stretch.key_row]) for stretch in stretches(video, rule))))


def rules(data: Path, workdir: Path) -> str:
    """Encodes only the talks, whose rows by each rule are compared with their exact ones."""
    encoder, talks = Encoder("siglip", may_download=True), sorted((data / "talks" / "videos").iterdir())
    real = {
        split: [_shown(data / "msrvtt" / "videos" / name, encoder) for name in msrvtt.captions(data / "msrvtt", split)]
        for split in ("val", "test")
    } | {"talks": [_shown(talk, encoder) for talk in talks]}
    exact = [unit_rows(to_float32(Extractor(encoder, 1, True).one(talk)[0])) for talk in talks]
    written = [screens.write(scene, workdir) for scene in screens.SCENES]
    generated = [(_shown(path, encoder), np.eye(max(shown) + 1)[shown]) for path, shown in written]
    rows = [["", *real, "talks: least cosine", "generated: wrong rows"]]
    for name, rule in RULES.items():
        made = [unit_rows(_rows_from(own, video, rule)) for own, video in zip(exact, real["talks"], strict=True)]
        cosines = (np.concatenate(made) * np.concatenate(exact)).sum(axis=1)
        wrong = sum((_rows_from(shown, video, rule) != shown).any(axis=1).sum() for video, shown in generated)
        shares = (_share(videos, rule) for videos in real.values())
        rows.append([name, *shares, f"{cosines.min():.2f}", str(wrong)])
    return Table.of(rows).as_text()


def _enlarged(source: Path, out: Path, width: int, height: int, seconds: int) -> Path:
    """Writes a clip at that size and at a camera's frame rate, panning over it so that every frame differs."""
    with av.open(source) as clip, av.open(out, "w") as container:
        stream = container.add_stream("libx264", _FRAME_RATE, options={"preset": "superfast"})
        stream.width, stream.height = width, height
        for second, frame in zip(range(seconds), list(clip.decode(video=0))[::3], strict=False):
            planes = frame.reformat(width, height, "yuv420p").to_ndarray()
            for step in range(_FRAME_RATE):
                shown = av.VideoFrame.from_ndarray(np.roll(planes, 2 * step, axis=1), "yuv420p")
                shown.pts, shown.time_base = second * _FRAME_RATE + step, Fraction(1, _FRAME_RATE)
                container.mux(stream.encode(shown))
        container.mux(stream.encode())
    return out


def _repeated(source: Path, out: Path, times: int) -> Path:
    with av.open(out, "w") as container:
        for turn in range(times):
            with av.open(source) as clip:
                own = clip.streams.video[0]
                stream = container.streams[0] if turn else container.add_stream_from_template(own)
                for packet in (packet for packet in clip.demux(own) if packet.dts is not None):
                    packet.pts, packet.dts = (time + turn * own.duration for time in (packet.pts, packet.dts))
                    packet.stream = stream
                    container.mux(packet)
    return out


def _alone(videos: Sequence[Path], is_exact: bool) -> list[tuple[float, float]]:
    """Returns each video's hours an hour, and the process's peak gigabytes while it is encoded."""
    encoder, found = warmed_up([is_exact]), []
    peak_bytes()
    for video in videos:
        spent, _, length = seconds_to_encode(video, encoder, is_exact)
        found.append((length / spent, peak_bytes() / 2**30))
    return found


def sizes(data: Path, workdir: Path) -> str:
    source, videos = workdir / "joined" / msrvtt.join_clips(data / "msrvtt", "test", workdir / "joined")[0].video, []
    (folder := workdir / "sizes").mkdir(exist_ok=True)
    for name, (width, height, seconds) in _SIZES.items():
        short = _enlarged(source, folder / f"{name}, {seconds} s.mp4", width, height, seconds)
        videos += [short, _repeated(short, folder / f"{name}, {4 * seconds} s.mp4", 4)]
    rows = [["", "", "hours of video an hour", "peak GB"]]
    for name, is_exact in WAYS.items():
        own = videos[::2] if is_exact else videos
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            found = process.submit(_alone, own, is_exact).result()
        rows += [
            [name, video.stem, f"{rate:.1f}", f"{peak:.2f}"] for video, (rate, peak) in zip(own, found, strict=True)
        ]
    shutil.rmtree(folder)
    return Table.of(rows, (0, 1)).as_text()


PARTS = {part.__name__: part for part in (speed, recall, rules, sizes)}


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    (workdir := Path(flags.FLAGS.workdir).resolve()).mkdir(parents=True, exist_ok=True)
    for name in flags.FLAGS.parts:
        print(PARTS[name](Path(flags.FLAGS.data).resolve(), workdir), end="\n\n", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    flags.DEFINE_string("workdir", None, "A folder for the videos that it makes.", required=True)
    flags.DEFINE_list("parts", list(PARTS), "Which to measure.")
    flags.register_validator("parts", lambda names: set(names) <= PARTS.keys(), f"Choose among {', '.join(PARTS)}.")
    app.run(main)
