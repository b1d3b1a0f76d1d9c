"""Measures what DCM's approximation costs, on a trained run's `val` split.

    python -m benchmarks.nwgm_gap --workdir=RUN

Compares σ(f(E[h])), which the model computes in one pass, with equation 4's average of σ(f) over every location.
"""

import functools

import jax
import numpy as np
from absl import app, flags

from vmrjax._support.tables import Table
from vmrjax.config.loading import build_model
from vmrjax.methods.dcm import backdoor_adjustment, logits_by_location, normalised_geometric_mean
from vmrjax.metrics.protocols import compute_metrics
from vmrjax.models.base.model import Model
from vmrjax.models.inputs.batches import PadShapes, stack
from vmrjax.training.evaluation.evaluate import open_evaluation

WORKDIR = flags.DEFINE_string("workdir", None, "A finished run with +dcm.", required=True)
QUERIES = flags.DEFINE_integer("queries", 256, "How many queries to try. Each takes one pass for every location.")


def main(_: list[str]) -> None:
    evaluation = open_evaluation(WORKDIR.value, {})
    saved = evaluation.saved
    model, every = build_model(saved.run.settings, saved.vocabulary), evaluation.dataset.splits["val"].examples
    examples = every[:: max(1, len(every) // QUERIES.value)][: QUERIES.value]
    shapes = PadShapes.of(examples, saved.vocabulary)
    videos = stack([model.backbone.prepare_video(example.video, shapes) for example in examples])
    tokens = saved.vocabulary.encode([example.sentence for example in examples], shapes.words, shapes.characters)

    apply, index = functools.partial(model.apply, {"params": saved.params}), np.arange(len(examples))
    cells, queries = apply(videos, method=Model.encode_videos), apply(tokens, method=Model.encode_queries)
    logits = logits_by_location(lambda at: apply(at, index, queries, method=Model.match), cells)
    each, explicit = jax.nn.sigmoid(logits), np.asarray(backdoor_adjustment(logits))
    versions = {
        "explicit average (equation 4)": explicit,
        "NWGM (equation 5)": np.asarray(normalised_geometric_mean(each)),
        "one pass (equation 8)": np.asarray(jax.nn.sigmoid(apply(cells, index, queries, method=Model.match))),
    }

    durations, truths = [example.video.duration for example in examples], [example.spans for example in examples]
    rows = [["", "mean gap", "largest gap", "same answer %", "R@1,IoU=0.5"]]
    for name, scores in versions.items():
        best, gap = scores.argmax(axis=1), np.abs(scores - explicit)
        answers = [[cells.grid.spans(duration)[cell].tolist()] for cell, duration in zip(best, durations, strict=True)]
        recall = compute_metrics(answers, truths, durations)["R@1,IoU=0.5"]
        same = 100 * np.mean(best == explicit.argmax(axis=1))
        rows.append([name, f"{gap.mean():.4f}", f"{gap.max():.4f}", f"{same:.1f}", f"{recall:.1f}"])
    print(f"{len(examples)} queries of val; the mean score is {explicit.mean():.4f}\n{Table.of(rows).as_text()}")


if __name__ == "__main__":
    app.run(main)
