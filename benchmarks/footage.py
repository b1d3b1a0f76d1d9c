"""Makes the figures and the picture on real footage again, for `docs/results`.

    python -m benchmarks.footage --data=DIR --workdir=DIR [--parts=charades,joined] [--seeds=5]

`docs/results/README.md` says what `--data` must hold. Finished runs and features in `--workdir` are used again.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import vmrjax
from benchmarks import absent, insertion, msrvtt
from benchmarks.decoder import best_window
from vmrjax._support.tables import Table
from vmrjax.inference.assembly import for_dataset, similarity_for
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.rejection import KEPT, REJECTED, REJECTED_AT_KEPT
from vmrjax.ops.spans import iou
from vmrjax.training.evaluation.evaluate import open_evaluation
from vmrjax.training.evaluation.results import measure

RECALL = "R@1,IoU=0.5"
SPLITS = ("test_iid", "test_ood")
_TRAINING_LABELS = 50
# A user would label far fewer absent queries than present ones.
_EVERY_ABSENT = 8


def runs_of(config: str, overrides: dict, folder: Path, seeds: int) -> list[dict]:
    return [
        vmrjax.train(vmrjax.load_config(config, overrides | {"seed": seed}), folder / f"seed-{seed}")
        for seed in range(seeds)
    ]


def mean(values: Iterable[float]) -> str:
    found = np.array(list(values))
    return f"{found.mean():.1f}" + (f" ± {found.std(ddof=1):.1f}" if len(found) > 1 else "")


def charades(data: Path, workdir: Path, seeds: int) -> str:
    places = {"annotations": "charades_cd", "features": "charades_clip", "text_features": "charades_clip_text.npz"}
    overrides = {f"data.{name}": data / place for name, place in places.items()}
    overrides |= {"data.missing": "skip", "data.shared_space": "yes"}
    rows = [["Charades-CD, real CLIP features", *SPLITS, "both", "test_ood1", "test_ood2"]]
    for model, count in {"word_prior": 1, "zero_shot": 1, "robust": seeds}.items():
        runs = runs_of(f"charades_cd:{model}", overrides, workdir / model, count)
        sizes = [runs[0][split]["n"] for split in SPLITS]
        both = mean(np.average([run[split][RECALL] for split in SPLITS], weights=sizes) for run in runs)
        each = [mean(run[split][RECALL] for run in runs) for split in (*SPLITS, "test_ood1", "test_ood2")]
        rows.append([model, *each[:2], both, *each[2:]])
    evaluation = open_evaluation(workdir / "zero_shot" / "seed-0", {})
    similarity, hits = similarity_for(evaluation.saved, evaluation.dataset), []
    for split in (*SPLITS, "test_ood1", "test_ood2"):
        hits.append([])
        for one in evaluation.dataset.splits[split].examples:
            rows_read = one.video.read().astype(np.float32)
            cosines = rows_read @ similarity.vector_of(one.sentence, None) / np.linalg.norm(rows_read, axis=1)
            hits[-1].append(100 * (iou(best_window(cosines, one.video.duration), one.spans[0]) > 0.5))
    columns = (*hits[:2], hits[0] + hits[1], *hits[2:])
    rows.append(["the best 10 s window", *(f"{np.mean(column):.1f}" for column in columns)])
    return Table.of(rows).as_text()


def sides(data: Path, workdir: Path, seeds: int) -> str:
    systems = {
        name: insertion.measure(workdir / name, (0, 5, 15, 30)) for name in ("robust", "zero_shot", "word_prior")
    }
    (workdir / "shift.png").write_bytes(insertion.picture(systems).png)
    return insertion.table(systems)


def not_there(data: Path, workdir: Path, seeds: int) -> str:
    rows = [["Absent queries", "", "n", REJECTED_AT_KEPT, REJECTED, KEPT, RECALL]]
    splits = open_evaluation(workdir / "zero_shot" / "seed-0", {}).dataset.splits
    queries = {name: [example.as_query() for example in split.examples] for name, split in splits.items()}
    present = [query for split in SPLITS for query in queries[split]]
    # A run needs a test split. These runs' figures come from `rejection`, as the others' do.
    taught = {"train": queries["train"], "val": queries["val"], "test": queries["test_iid"]}
    overrides = absent.labelled(data, taught, "about other things", workdir / "taught.jsonl", _EVERY_ABSENT)
    overrides |= {"data.features": data / "charades_clip", "data.shared_space": "yes", "data.words": ""}
    runs_of("charades_cd:robust", overrides, workdir / "absent_labels", seeds)
    for model in ("zero_shot", "robust", "absent_labels"):
        for half in absent.HALVES:
            runs = [absent.rejection(run, data, present, half, workdir) for run in sorted((workdir / model).iterdir())]
            figures = [mean(run[name] for run in runs) for name in rows[0][3:]]
            rows.append([model, half, str(runs[0]["n_absent"]), *figures])
    return Table.of(rows, text_columns=(0, 1)).as_text()


def cooking(data: Path, workdir: Path, seeds: int) -> str:
    folder = data / "captaincook4d"
    overrides = {"data.annotations": folder / "labels.csv", "data.features": folder / "features"}
    runs = [run["test"] for run in runs_of("custom", overrides, workdir / "captaincook4d", seeds)]
    alone = []
    for seed in range(seeds):
        run = open_evaluation(workdir / "captaincook4d" / f"seed-{seed}", {})
        examples, network = run.dataset.splits["test"].examples, run.saved._replace(prototypes=None)
        alone.append(measure(examples, for_dataset(network, run.dataset).predict(examples), Conventions()))
    rows = {"custom": runs, "without its prototypes": alone, runs[0]["blind"]["name"]: [runs[0]["blind"]]}
    names = (RECALL, "R@1,IoU=0.7", "mIoU")
    lines = [[row, *(mean(run[name] for run in found) for name in names)] for row, found in rows.items()]
    return Table.of([["CaptainCook4D", *names], *lines]).as_text()


def joined_clips(data: Path, workdir: Path) -> list[msrvtt.Label]:
    labels = msrvtt.join_clips(data / "msrvtt", "test", workdir / "joined")
    vmrjax.extract(workdir / "joined", workdir / "joined_features", exact=True)
    return labels


def joined(data: Path, workdir: Path, seeds: int) -> str:
    labels, retriever = joined_clips(data, workdir), vmrjax.load()
    videos = {video.name: video for video in retriever.open_library(workdir / "joined_features").videos}
    found: dict[str, list[Sequence[float]]] = {"zero_shot": [], "the best 10 s window": []}
    for label in labels:
        video = videos[label.video]
        found["zero_shot"].append(retriever.search(video, label.sentence)[0][:2])
        found["the best 10 s window"].append(best_window(retriever.timeline(video, label.sentence), video.duration))
    rows = [[f"{len(labels)} joined MSR-VTT clips", RECALL, "R@1,IoU=0.7", "mIoU"]]
    for name, spans in found.items():
        overlaps = iou(np.array(spans), np.array([label[1:3] for label in labels]))
        rows.append([name, *(f"{100 * np.mean(values):.1f}" for values in (overlaps > 0.5, overlaps > 0.7, overlaps))])
    return Table.of(rows).as_text()


def library(data: Path, workdir: Path, seeds: int) -> str:
    """Trains on joined clips of one half, and searches the clips of the other."""
    msrvtt.write_labels(workdir / "labels.csv", joined_clips(data, workdir)[:_TRAINING_LABELS])
    overrides = {"data.annotations": workdir / "labels.csv", "data.features": workdir / "joined_features"}
    runs_of("custom", overrides, workdir / "few_labels", seeds)
    said, untrained = msrvtt.captions(data / "msrvtt", "val"), vmrjax.load(exact=True)
    videos = {name: untrained.encode_video(data / "msrvtt" / "videos" / name) for name in said}
    clips = vmrjax.Library(tuple(videos.values()))

    def recall(retriever: vmrjax.Retriever) -> float:
        right = [retriever.search_library(clips, said[name], 1)[0].video is video for name, video in videos.items()]
        return 100 * float(np.mean(right))

    trained = (recall(vmrjax.load(run)) for run in sorted((workdir / "few_labels").iterdir()))
    rows = [[f"A library of {len(said)} MSR-VTT clips", "right clip first"], ["no training", mean([recall(untrained)])]]
    return Table.of([*rows, [f"after {_TRAINING_LABELS} labels", mean(trained)]]).as_text()


PARTS = {part.__name__: part for part in (charades, sides, not_there, cooking, joined, library)}


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    given = flags.FLAGS
    workdir = Path(given.workdir).resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    for name in given.parts:
        print(PARTS[name](Path(given.data).resolve(), workdir, given.seeds), end="\n\n", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder of the benchmarks' files.", required=True)
    flags.DEFINE_string("workdir", None, "A folder for the runs and the features.", required=True)
    flags.DEFINE_list("parts", list(PARTS), "Which to make. `sides` and `not_there` use the runs of `charades`.")
    flags.register_validator("parts", lambda names: set(names) <= PARTS.keys(), f"Choose among {', '.join(PARTS)}.")
    flags.DEFINE_integer("seeds", 5, "How many runs of a trained model.", lower_bound=1)
    app.run(main)
