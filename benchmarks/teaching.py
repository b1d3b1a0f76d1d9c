"""What a few labels gain over zero-shot search, on Charades-CD's real CLIP features.

    python -m benchmarks.teaching --data=DIR --workdir=DIR [--labels=25,50,100,200,500] [--seeds=3]

Each seed draws other videos of `train` to label. Where zero-shot search misses a labelled moment, its answer is a wrong
one. Validation is `val` with the videos of `train` that no draw takes.
"""

import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags, logging
from jaxtyping import Float

import vmrjax
from vmrjax._support.tables import Table, figure, interval
from vmrjax.analysis.audits.baselines import hits_of
from vmrjax.data.annotations.writing import as_table
from vmrjax.inference.assembly import similarity_for
from vmrjax.inference.predictor import Predictor
from vmrjax.inference.similarity import Similarity
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.uncertainty import compare
from vmrjax.models.few_shot import FewShot
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.spans import iou
from vmrjax.training.evaluation.evaluate import open_evaluation

_MISSED_BELOW = 0.2
# As on the page, `robust` chooses its checkpoint on one label in four.
_VALIDATING = 4
_ROWS = ("few_shot", "few_shot, with wrong answers", "robust")


def drawn(pool: Sequence[Example], count: int, seed: int) -> list[Example]:
    videos = sorted({example.video.name for example in pool})
    random.Random(seed).shuffle(videos)
    return sorted(pool, key=lambda example: videos.index(example.video.name))[:count]


def write(path: Path, splits: dict[str, Sequence[Example]]) -> Path:
    rows = [
        {"video": one.video.name, "start": start, "end": end, "sentence": one.sentence}
        | {"duration": one.video.duration, "split": split}
        for split, examples in splits.items()
        for one in examples
        for start, end in one.spans
    ]
    path.write_bytes(as_table(rows))
    return path


def hits(predictor: Predictor, examples: Sequence[Example]) -> Float[np.ndarray, " queries"]:
    return hits_of([one.as_query() for one in examples], predictor.predict(examples), Conventions())


def few_shot(zero_shot: Similarity, right: Sequence[Example], wrong: Sequence[Example]) -> Predictor:
    fitted = FewShot().fit_on(right, wrong, lambda sentence: zero_shot.vector_of(sentence, None))
    return dataclasses.replace(zero_shot, model=FewShot().given(fitted))


def robust(labels: Sequence[Example], tested: Sequence[Example], settings: dict, folder: Path) -> Predictor:
    """Returns what its validation settled on, which may be zero-shot search."""
    held_out = list(dict.fromkeys(one.video for one in labels))[::_VALIDATING]
    splits = {"train": [one for one in labels if one.video not in held_out], "test": tested}
    splits |= {"val": [one for one in labels if one.video in held_out]}
    folder.mkdir(parents=True, exist_ok=True)
    overrides = settings | {"data.annotations": write(folder / "labels.csv", splits), "data.insert_seconds": ()}
    vmrjax.train(vmrjax.load_config("custom", overrides), folder / "run")
    return open_evaluation(folder / "run", {}).predictor()


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    data, workdir, counts = Path(given.data).resolve(), Path(given.workdir).resolve(), list(map(int, given.labels))
    base = {"data.features": data / "charades_clip", "data.text_features": data / "charades_clip_text.npz"}
    base |= {"data.shared_space": "yes", "data.missing": "skip"}
    config = vmrjax.load_config("charades_cd:zero_shot", base | {"data.annotations": data / "charades_cd"})
    vmrjax.train(config, workdir / "zero_shot")
    evaluation = open_evaluation(workdir / "zero_shot", {})
    zero_shot = dataclasses.replace(similarity_for(evaluation.saved, evaluation.dataset), count=1)
    splits = evaluation.dataset.splits
    pool = splits["train"].examples
    draws = [drawn(pool, max(counts), seed) for seed in range(given.seeds)]
    labelled = {one.video for draw in draws for one in draw}
    validation = [*splits["val"].examples, *(one for one in pool if one.video not in labelled)]
    tested = [*validation, *splits["test_iid"].examples, *splits["test_ood"].examples]
    parts = {"validation": slice(len(validation)), "test": slice(len(validation), None)}
    untaught, videos = hits(zero_shot, tested), [one.video.name for one in tested]

    def wrong_among(labels: Sequence[Example]) -> list[Example]:
        answers = [moments[0][:2] for moments in zero_shot.predict(labels)]
        missed = (
            (one, span) for one, span in zip(labels, answers, strict=True) if iou(span, one.spans[0]) < _MISSED_BELOW
        )
        return [Example(one.video, one.sentence, (span,)) for one, span in missed]

    def taught(row: str, count: int, seed: int) -> Predictor:
        labels = draws[seed][:count]
        if row == "robust":
            return robust(labels, tested, base | {"seed": seed}, workdir / row / f"{count}-{seed}")
        return few_shot(zero_shot, labels, wrong_among(labels) if "wrong" in row else [])

    lines = [["R@1 at IoU 0.5", "labels", *(title for name in parts for title in (name, "95% interval"))]]
    lines.append(["zero_shot", "0", *(cell for part in parts.values() for cell in (figure(untaught[part].mean()), ""))])
    for row in given.rows:
        for count in counts:
            found = np.array([hits(taught(row, count, seed), tested) for seed in range(given.seeds)])
            lines.append([row, str(count)])
            for part in parts.values():
                gain = compare(found[:, part], untaught[None, part], videos[part])
                lines[-1] += [figure(gain.value, signed=True), interval(gain.low, gain.high, signed=True)]
    print(Table.of(lines).as_text())


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    flags.DEFINE_string("workdir", None, "A folder for the runs. Finished ones are used again.", required=True)
    flags.DEFINE_list("labels", ["25", "50", "100", "200", "500"], "The numbers of labelled moments.")
    flags.DEFINE_multi_enum("rows", _ROWS, _ROWS, "A row to measure. Can be repeated.")
    flags.DEFINE_integer("seeds", 3, "How many draws of labels.", lower_bound=1)
    app.run(main)
