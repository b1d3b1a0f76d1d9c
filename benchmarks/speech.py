"""Measures the search of speech on transcripts of tutorials: alone, beside pictures, and at an archive's size.

    python -m benchmarks.speech --data=DIR --workdir=DIR [--split=val] [--sample=N] [--clips=LIBRARY] [--fit]
    python -m benchmarks.speech --data=DIR --workdir=DIR --hours=1000

`--data` holds `tutorials` and `msrvtt`. A split's tutorials form libraries of at most eleven, which is all of `val`.
`--clips` is MSR-VTT as `extract` wrote it: `train` is mixed with its `val`, and `val` with its `test`. `--fit` prints
the weights of vmrjax/video/speech/spans.py. `--hours` times an archive of generated text and vectors, 0.7 MB an hour.
"""

import csv
import functools
import hashlib
import itertools
import os
import resource
import sqlite3
import statistics
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from absl import app, flags, logging
from scipy.optimize import minimize
from scipy.special import log_softmax

import vmrjax
from benchmarks.msrvtt import Label, captions
from vmrjax._support.tables import Table
from vmrjax.data.encoded import PICTURES, SPEECH, EncodedVideo
from vmrjax.data.library import Library
from vmrjax.data.transcripts import Source, Transcript, Transcripts, cues_of
from vmrjax.inference.answers import Match, strength_word
from vmrjax.ops.resampling import unit_rows
from vmrjax.ops.spans import iou
from vmrjax.video.speech import sentences, spans
from vmrjax.video.speech.index import Passages, index_speech, read_index
from vmrjax.video.speech.search import ask
from vmrjax.video.speech.subtitles import parse_subtitles
from vmrjax.video.speech.terms import terms_of

_VIDEOS_IN_A_LIBRARY, _WINDOW_SECONDS = 11, 30
# In fitting, a span is right in proportion to this power of its IoU.
_IOU_POWER, _RIDGE = 8, 0.03
_TIMED = [
    "how do I change the size of the brush?", "what is the shortcut for free transform", "save the image for the web",
    "layer", "B214", '"the layers panel"', '"nobody has ever said this"', "click and drag to make a selection",
    "why would you use an adjustment layer instead of changing the colors of the photo itself",
]  # fmt: skip


class Tutorials(NamedTuple):
    library: Library
    questions: list[Label]

    def video(self, name: str) -> EncodedVideo:
        return next(video for video in self.library.videos if video.name == name)


def _library(folder: Path, transcripts: dict[str, Transcript | None]) -> Library:
    """Stores the transcripts that are given, and opens all that are named."""
    stored, videos = Transcripts(folder), []
    for name, transcript in transcripts.items():
        content = hashlib.sha256(name.encode()).hexdigest()
        if transcript:
            stored.put(content, transcript)
        duration = transcript.cues[-1].end if transcript else 3600
        videos.append(EncodedVideo(name, duration, {SPEECH: stored.speech(content)}))
    return Library(tuple(videos))


def tutorials(data: Path, workdir: Path, split: str, sample: int | None) -> list[Tutorials]:
    with (data / "tutorials" / "labels.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split and terms_of(row["sentence"]).single]
    labels = [Label(row["video"], float(row["start"]), float(row["end"]), row["sentence"]) for row in rows]
    names = sorted({label.video for label in labels})
    labels = [labels[at] for at in np.random.default_rng(0).permutation(len(labels))[:sample]]
    files = {name: data / "tutorials" / "subtitles" / f"{name}.srt" for name in names}
    said = {
        name: Transcript(parse_subtitles(path.read_bytes(), path), "", Source("file", path.name))
        for name, path in files.items()
    }
    videos, count = _library(workdir / split, said).videos, -(-len(names) // _VIDEOS_IN_A_LIBRARY)
    return [
        Tutorials(Library(videos[at::count]), [label for label in labels if label.video in names[at::count]])
        for at in range(count)
    ]


def _overlap(label: Label, found: Sequence[Match]) -> float:
    """Returns the first answer's IoU, or -1 if it is in another video."""
    return float(iou(found[0][1:3], label[1:3])) if found and found[0].video.name == label.video else -1


def _percent(hits: Sequence[bool] | np.ndarray) -> str:
    return f"{100 * np.mean(hits):.1f}"


@functools.cache
def _windows(library: Library) -> tuple[sqlite3.Connection, list[Match]]:
    database, windows = sqlite3.connect(":memory:"), []
    database.execute("CREATE VIRTUAL TABLE windows USING fts5(text, tokenize=porter)")
    for video in library.videos:
        cues = video.streams[SPEECH].transcript.cues
        for at, cue in enumerate(cues):
            last = min(range(at, len(cues)), key=lambda last: abs(cues[last].end - cue.start - _WINDOW_SECONDS))
            text = sentences.text_of(cues[at : last + 1])
            database.execute("INSERT INTO windows(rowid, text) VALUES (?, ?)", (len(windows), text))
            windows.append(Match(video, cue.start, cues[last].end, 0))
    return database, windows


def bm25(library: Library, query: str) -> list[Match]:
    """The baseline: windows of half a minute that start at every cue, ranked by FTS5 on stems, without stop words."""
    database, windows = _windows(library)
    any_term = " OR ".join(f'"{term}"' for term in terms_of(query).single)
    return [windows[row] for (row,) in database.execute("SELECT rowid FROM windows(?) ORDER BY rank", (any_term,))]


def accuracy(groups: list[Tutorials]) -> str:
    search, overlaps, verdicts = vmrjax.load().search_library, {"BM25": [], "vmrjax": []}, []
    for group in groups:
        for label in group.questions:
            ranked = bm25(group.library, label.sentence)
            own = [match for match in ranked if match.video.name == label.video]
            overlaps["BM25"].append([_overlap(label, own), _overlap(label, ranked)])
            both = [search(where, label.sentence) for where in (group.video(label.video), group.library)]
            overlaps["vmrjax"].append([_overlap(label, found) for found in both])
            verdicts.append([found.nothing_matches or not found for found in both])
    rows = [["", "in its video: R@1 at 0.3", "at 0.5", "in the library: right video", "and IoU above 0.3"]]
    for name, found in overlaps.items():
        alone, among = np.transpose(found)
        rows.append([name, *map(_percent, (alone > 0.3, alone > 0.5, among >= 0, among > 0.3))])
    wrong = " and ".join(map(_percent, np.transpose(verdicts)))
    return f"{Table.of(rows).as_text()}\nOf {len(verdicts)} questions, nothing matches in video and library: {wrong}%"


def mixed(groups: list[Tutorials], clips: Path, captioned: dict[str, str]) -> str:
    """Asks both kinds of query in each library of tutorials, with the clips added to it."""
    retriever = vmrjax.load()
    search = retriever.search_library
    pictures = tuple(video for video in retriever.open_library(clips).videos if video.name in captioned)
    heard, seen, unrelated = [], [], []
    for at, group in enumerate(groups):
        library = Library(group.library.videos + pictures)
        for label in group.questions:
            heard.append([_overlap(label, search(library, label.sentence, streams=one)) for one in (SPEECH, None)])
        for name, caption in list(captioned.items())[at :: len(groups)]:
            seen.append([search(library, caption, streams=one)[0].video.name == name for one in (PICTURES, None)])
            found = search(library, caption, streams=SPEECH)
            unrelated.append([found.nothing_matches, strength_word(found[0].strength) == "weak"])
    rows = [
        ["", "that stream alone", "both streams"],
        [f"{len(heard)} questions: right video", *map(_percent, np.transpose(heard) >= 0)],
        ["and IoU above 0.3", *map(_percent, np.transpose(heard) > 0.3)],
        [f"{len(seen)} captions: right clip", *map(_percent, np.transpose(seen))],
    ]
    nothing, weak = map(_percent, np.transpose(unrelated))
    return f"{Table.of(rows).as_text()}\nCaptions put to speech alone: {weak}% are weak, nothing matches {nothing}%"


def _softmax_weights(signs: list[np.ndarray], targets: list[np.ndarray]) -> tuple[float, ...]:
    """Fits the weights under which the softmax of each table's rows is nearest to its target."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _RIDGE * weights @ weights / 2, _RIDGE * weights
        for table, target in zip(signs, targets, strict=True):
            logs = log_softmax(table @ weights)
            value, gradient = value - target @ logs, gradient + (np.exp(logs) - target) @ table
        return value, gradient

    start = np.zeros(signs[0].shape[1])
    return tuple(minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x.round(2).tolist())


def fit(groups: list[Tutorials], has_meaning: bool) -> spans.Weights:
    """Fits the logits to find the moment in its video, and then the evidence to find the video in its library."""

    def scored(passages: Passages, group: Tutorials) -> list[tuple[Label, int, list[spans.Spans]]]:
        whole = {
            passages.digest_at(first): passages.stretch(first, end - 1)
            for first, end in itertools.pairwise(passages.edges)
        }
        found = []
        for label in group.questions:
            asked = ask(passages, label.sentence)[0]
            asked = asked if has_meaning else asked._replace(vector=None)
            each = [spans.spans_of(whole[video.streams[SPEECH].digest], asked) for video in group.library.videos]
            found.append((label, group.library.videos.index(group.video(label.video)), each))
        return found

    cases = []
    for group in groups:
        streams = [video.streams[SPEECH] for video in group.library.videos]
        cases += read_index(streams, functools.partial(scored, group=group))
    overlaps = [iou(each[own].seconds, label[1:3]) for label, own, each in cases]
    targets = [(one**_IOU_POWER + 1e-12) / (one**_IOU_POWER + 1e-12).sum() for one in overlaps]
    weights = spans.Weights(_softmax_weights([each[own].signs for _, own, each in cases], targets), (), 0, 0)
    firsts, targets, right = [], [], []
    for (_, own, each), overlap in zip(cases, overlaps, strict=True):
        chosen, signs = zip(
            *(next(spans.decoded(one, weights), (0, [0] * spans.OF_THE_QUERY)) for one in each), strict=True
        )
        firsts.append(np.array(signs))
        targets.append(np.eye(len(each))[own])
        right += [signs[own]] * bool(overlap[chosen[own]] > 0.3)
    evidence = _softmax_weights(firsts, targets)
    scores = np.array(right) @ evidence
    return spans.Weights(weights.logit, evidence, round(float(scores.mean()), 2), round(float(scores.std()), 2))


def generate(folder: Path, hours: int, lines: list[str]) -> None:
    """Indexes hours of the tutorials' lines in random order, with random vectors. One hour has "B214"."""
    made: dict[str, Transcript | None] = {}
    for hour in range(hours):
        texts = [lines[at] for at in np.random.default_rng(hour).integers(len(lines), size=720)]
        texts[360] += " We meet in room B214." * (hour == hours // 2)
        cues = cues_of((5 * at, 5 * at + 4.5, text) for at, text in enumerate(texts))
        made[str(hour)] = Transcript(cues, "en", Source("file", "generated"))
    _library(folder, made)
    vectors = unit_rows(np.random.default_rng(0).standard_normal((4096, sentences.WIDTH), np.float32))

    def encode(text: str) -> np.ndarray:
        return vectors[zlib.crc32(text.encode()) % len(vectors)]

    with mock.patch.object(sentences, "sentence_encoder", return_value=encode):
        index_speech(folder)


def _timed(folder: Path, hours: int) -> str:
    """Runs in a new process. The first query also opens the transcripts and loads the sentence encoder."""
    search, seconds, cpu = vmrjax.load().search_library, [], []
    vmrjax.video.search_speech  # noqa: B018  (imported now, as any search of video files does)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    library = None
    for query in _TIMED:
        started, spent = time.perf_counter(), time.process_time()
        library = library or _library(folder, dict.fromkeys(map(str, range(hours))))
        found = search(library, query)
        seconds.append(time.perf_counter() - started)
        cpu.append(time.process_time() - spent)
        assert query != "B214" or "B214" in found[0].words
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    rows = [["", "first query", "median of the others", "slowest of them"]]
    for name, (first, *others) in (("seconds", seconds), ("CPU-seconds", cpu)):
        rows.append([name, *(f"{one:.2f}" for one in (first, statistics.median(others), max(others)))])
    return f"{Table.of(rows).as_text()}\nThe memory grew by at most {(peak - before) / 2**30:.2f} GB"


def archive(groups: list[Tutorials], folder: Path, hours: int) -> str:
    transcripts = [video.streams[SPEECH].transcript for group in groups for video in group.library.videos]
    encode, spent = sentences.sentence_encoder(), time.process_time()
    for transcript in transcripts:
        list(map(encode, map(sentences.text_of, sentences.sentences_of(transcript.cues))))
    cost = 3600 * (time.process_time() - spent) / sum(transcript.cues[-1].end for transcript in transcripts)
    if not (done := folder / "generated").exists():
        generate(folder, hours, [cue.text for transcript in transcripts for cue in transcript.cues])
        done.touch()
        os.sync()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return f"{process.submit(_timed, folder, hours).result()}\nEncoding takes {cost:.1f} CPU-seconds an hour"


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    data, workdir = Path(given.data), Path(given.workdir)
    groups = tutorials(data, workdir, given.split, given.sample)
    if given.hours:
        print(archive(groups, workdir / f"generated_{given.hours}", given.hours))
    elif given.fit:
        print(f"WITH_MEANING = {fit(groups, has_meaning=True)}\nWORDS_ALONE = {fit(groups, has_meaning=False)}")
    elif given.clips:
        print(mixed(groups, Path(given.clips), captions(data / "msrvtt", "test" if given.split == "val" else "val")))
    else:
        print(accuracy(groups))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    flags.DEFINE_string("workdir", None, "A folder for the libraries.", required=True)
    flags.DEFINE_enum("split", "val", ["train", "val"], "The tutorials' split.")
    flags.DEFINE_integer("sample", None, "Ask only so many of its questions.", lower_bound=1)
    flags.DEFINE_string("clips", None, "The library of MSR-VTT's clips.")
    flags.DEFINE_bool("fit", False, "Fit the weights.")
    flags.DEFINE_integer("hours", None, "Time an archive of this size.", lower_bound=1)
    app.run(main)
