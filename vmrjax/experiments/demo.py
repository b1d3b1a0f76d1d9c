"""The whole job on the generated `toy` dataset: train, score, answer a query, and draw its score map."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from vmrjax.config import load_config
from vmrjax.data.examples import Example
from vmrjax.evaluation.table import Results
from vmrjax.experiments.score_maps import save_score_maps
from vmrjax.moments.grid import Grid
from vmrjax.moments.spans import Moment
from vmrjax.training.learners import NetworkLearner
from vmrjax.training.reopening import open_run
from vmrjax.training.run import train

_MODELS = ("tcn", "tcn+dcm")

_log = logging.getLogger(__name__)


class Demo(NamedTuple):
    results: dict[str, Results]
    example: Example
    answers: dict[str, Moment]
    picture: Path


def run_demo(folder: Path, overrides: Mapping[str, Any]) -> Demo:
    """The example is the first query of `test_ood`, whatever the models make of it."""
    results, answers, maps = {}, {}, {}
    for model in _MODELS:
        _log.info("\n== %s on the toy dataset ==", model)
        results[model] = train(load_config(f"toy:{model}", overrides), folder / model)
        run = open_run(folder / model, {})
        assert isinstance(run.learner, NetworkLearner)
        example = run.dataset.splits["test_ood"].examples[0]
        answers[model] = run.learner.predict(run.params, [example])[0][0]
        scores = np.asarray(jax.nn.sigmoid(run.learner.scorer.output(run.params, example)))
        maps[model] = Grid(run.config.model.clips).unpack(scores, fill=np.nan)
    picture = folder / "score_map.png"
    save_score_maps(picture, example, maps)
    return Demo(results, example, answers, picture)
