"""Scores a run's test splits, and says of each figure where it came from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from vmrjax.data.examples import Dataset, Example
from vmrjax.data.insertion import INSERTED_SPLITS
from vmrjax.evaluation.metrics import compute_metrics
from vmrjax.evaluation.table import Results
from vmrjax.moments.spans import Moment
from vmrjax.training.workdir import Workdir

Predict = Callable[[Sequence[Example]], list[list[Moment]]]


def measure(
    examples: Sequence[Example], answers: Sequence[Sequence[Moment]], evaluation: ConfigDict
) -> dict[str, float]:
    truths, durations = [example.spans for example in examples], [example.video.duration for example in examples]
    return compute_metrics(answers, truths, durations, ranks=evaluation.ranks, thresholds=evaluation.thresholds)


def score_tests(
    predict: Predict, dataset: Dataset, config: ConfigDict, about: dict[str, Any], out: Workdir | None
) -> Results:
    """`metrics.json` is written last, since it marks a run as finished."""
    inserted = dict(zip(INSERTED_SPLITS, config.data.insert_seconds, strict=True))
    results = {}
    for name, split in dataset.tests.items():
        answers = predict(split.examples)
        results[name] = (
            measure(split.examples, answers, config.evaluation) | dataclasses.asdict(split.provenance) | about
        )
        if name in inserted:
            results[name]["insert_seconds"] = inserted[name]
        if out:
            out.write_predictions(name, split.examples, answers)
    if out:
        out.write_metrics(results)
    return results
