"""How often the right video comes first, and what an answer's strength tells, on MSR-VTT's clips.

    python -m benchmarks.library --data=DIR --workdir=DIR [--split=test]

`--workdir` is the clips' library, which is extracted unless it exists. With `val`, it also compares other uses of the
bank, and fits the scales of the strength, for CLIP on Charades. `--write_bank` makes the shipped vectors again.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags, logging
from scipy import special

import vmrjax
from benchmarks import msrvtt
from vmrjax._support.tables import Table
from vmrjax.data import bank
from vmrjax.data.encoded import PICTURES, EncodedVideo
from vmrjax.data.encoders import Encoders
from vmrjax.inference.answers import strength_word
from vmrjax.inference.strength import Scale, logits_of
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.stretches import peaks

NOUNS = Path(__file__).with_name("nouns.txt").read_text("utf-8").split()
_UNDER_THE_FLOOR = 0.01
_OTHER_VIDEOS, _CHARADES_VIDEOS = 3, 100


class Asked(NamedTuple):
    """A query, and the videos whose captions have it. In the others it counts as absent, though it may be seen."""

    query: str
    videos: list[EncodedVideo]


def queries_of(captions: dict[EncodedVideo, str]) -> dict[str, list[Asked]]:
    def having(noun: str) -> list[EncodedVideo]:
        return [video for video, caption in captions.items() if re.search(rf"\b{noun}(e?s)?\b", caption.lower())]

    return {
        "words": [Asked(noun, having(noun)) for noun in NOUNS],
        "sentences": [Asked(caption, [video]) for video, caption in captions.items()],
    }


def rankings(videos: Sequence[EncodedVideo], asked: Sequence[Asked], encoders: Encoders, is_tuning: bool) -> str:
    own, vectors = (
        encoders.bank(videos[0].origin),
        [encoders.sentence_vector(one.query, videos[0].origin) for one in asked],
    )
    ways = {"mean cosines": (ZeroShot(ranking="means"), None), "peaks": (ZeroShot(), None)}
    ways["peaks, less the bias"] = ZeroShot(), own
    for share in (0.3, 0.5, 0.7, 1.0) if is_tuning else ():
        for sharpness in (20, 50, 100):
            ways[f"  share {share}, sharpness {sharpness}"] = ZeroShot(), bank.Bank(own.vectors, share, sharpness)
    rows = [["Ranked by", "right clip first", "in the first 5", "clips in the first 5"]]
    for name, (model, used) in ways.items():
        biases = used and [used.bias(video.directions) for video in videos]
        found = [[videos[place.video] for place in model.find(videos, vector, 5, biases)] for vector in vectors]
        hits = [[one.videos[0] in five[:top] for one, five in zip(asked, found, strict=True)] for top in (1, 5)]
        rows.append([name, *map(_percent, hits), f"{np.mean([len(set(five)) for five in found]):.1f}"])
    return Table.of(rows).as_text()


def verdicts(videos: Sequence[EncodedVideo], kinds: dict[str, list[Asked]]) -> str:
    retriever, random = vmrjax.load(), np.random.default_rng(0)
    rows = [["", "", "", "n", "nothing matches", "--all is empty", "weak", "fair", "strong", "answers of --all"]]
    for kind, asked in kinds.items():
        cases: dict[tuple[str, str], list[tuple[float, bool, int]]] = {
            (where, truth): [] for where in ("one clip", "the library") for truth in ("true", "absent")
        }
        for query, own in asked:
            others = [video for video in videos if video not in own]
            drawn = [others[at] for at in random.choice(len(others), _OTHER_VIDEOS, replace=False)]
            places = [(("one clip", "true"), [video]) for video in own]
            places += [(("one clip", "absent"), [video]) for video in drawn]
            places += [(("the library", "true"), videos)] if own else []
            places += [(("the library", "absent"), others)] if kind == "sentences" or not own else []
            for case, searched in places:
                library = vmrjax.Library(tuple(searched))
                best = retriever.search_library(library, query, 1, streams=PICTURES)
                every = retriever.find_all(library, query, streams=PICTURES)
                cases[case].append((best[0].strength, best.nothing_matches, len(every)))
        for case, found in cases.items():
            strengths, denials, counts = np.transpose(found)
            words = np.array(list(map(strength_word, strengths)))
            shares = [denials, counts == 0, *(words == word for word in rows[0][6:9])]
            rows.append([kind, *case, str(len(found)), *map(_percent, shares), f"{np.median(counts):.0f}"])
    return Table.of(rows, (0, 1, 2)).as_text()


def scale(videos: Sequence[EncodedVideo], asked: Sequence[Asked], encoders: Encoders) -> Scale:
    """The floor is read off a normal curve, since a hundred queries have no first percentile to speak of."""
    origin, in_library, in_own = videos[0].origin, [], []
    biases = {video: encoders.bank(origin).bias(video.directions) for video in videos}
    for query, own in (one for one in asked if one.videos):
        vector = encoders.sentence_vector(query, origin)
        heights = {video: peaks(video.similarity(vector) - bias).max() for video, bias in biases.items()}
        in_library.append(max(heights.values()))
        in_own += [heights[video] for video in own]
    best, right = (logits_of(np.array(values), encoders.of(origin)) for values in (in_library, in_own))
    floor = right.mean() + special.ndtri(_UNDER_THE_FLOOR) * right.std()
    return Scale(*(round(float(value), 1) for value in (best.mean(), best.std(), floor)))


def charades_captions(data: Path) -> dict[EncodedVideo, str]:
    """Returns some videos of Charades-CD's `train`, each with one of its sentences."""
    places = {"data.annotations": data / "charades_cd", "data.features": data / "charades_clip", "data.missing": "skip"}
    examples = vmrjax.prepare(vmrjax.load_config("charades_cd:word_prior", places)).splits["train"].examples
    sentences = list({one.video: one.sentence for one in examples}.items())[:_CHARADES_VIDEOS]
    return {EncodedVideo(video.name, video.duration, video.read()): sentence for video, sentence in sentences}


def _percent(hits: Sequence[bool] | np.ndarray) -> str:
    return f"{100 * np.mean(hits):.0f}"


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given, encoders = flags.FLAGS, Encoders("siglip")
    data, folder, encoder = Path(given.data), Path(given.workdir), encoders.of(None, may_download=True)
    if given.write_bank:
        np.savez(Path(bank.__file__).with_name(bank.file_name(encoder)), vectors=bank.encode(encoder))
    if not folder.exists():
        vmrjax.extract(data / "msrvtt" / "videos", folder)
    said = msrvtt.captions(data / "msrvtt", given.split)
    captions = {video: said[video.name] for video in vmrjax.load().open_library(folder).videos if video.name in said}
    assert len(captions) == len(said), f"{folder} lacks some of the clips."
    videos, kinds = list(captions), queries_of(captions)
    print(rankings(videos, kinds["sentences"], encoders, given.split == "val"), verdicts(videos, kinds), sep="\n\n")
    if given.split == "val":
        (clip := Encoders("xclip-text")).of(None, may_download=True)
        for name, labelled, own in (("SigLIP", captions, encoders), ("CLIP", charades_captions(data), clip)):
            for kind, asked in queries_of(labelled).items():
                print(f"{name}, {kind}: {scale(list(labelled), asked, own)}")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    flags.DEFINE_string("workdir", None, "The library of all the clips.", required=True)
    flags.DEFINE_enum("split", "test", ["val", "test"], "Which half is searched.")
    flags.DEFINE_bool("write_bank", False, "Write the default encoder's vectors of the bank into the package.")
    app.run(main)
