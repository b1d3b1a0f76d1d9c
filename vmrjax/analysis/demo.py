"""The whole job on the generated `toy` dataset: train, score, answer a query, and draw its score map."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import OutputFolder
from vmrjax.analysis.documents.pictures import Picture
from vmrjax.analysis.figures.answers import draw_answers
from vmrjax.analysis.figures.charts import colours_for
from vmrjax.config.loading import load_config
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.spans import Moment
from vmrjax.storage.results import Results
from vmrjax.storage.workdir import Workdir
from vmrjax.training.evaluation.evaluate import open_evaluation
from vmrjax.training.train import train

_MODELS = ("tcn", "tcn+dcm")
_PICTURE = "score_map.png"

_log = logging.getLogger(__name__)


class Demo(NamedTuple):
    results: dict[str, Results]
    example: Example
    answers: dict[str, Moment]
    picture: Path


def run_demo(folder: Path, overrides: Mapping[str, Any]) -> Demo:
    """Trains both models. The example that it returns is the first query of `test_ood`, whatever they make of it."""
    results, answers, maps = {}, {}, {}
    has_run = all(Workdir(folder / model).is_finished for model in _MODELS)
    out = OutputFolder(folder, "demo", recognise=lambda _: [_PICTURE] if has_run else [])
    out.check([_PICTURE])
    for model in _MODELS:
        _log.info("Training %s on a generated dataset", model)
        results[model] = train(load_config(f"toy:{model}", overrides), folder / model)
        evaluation = open_evaluation(folder / model, {})
        predictor, example = evaluation.predictor(), evaluation.dataset.splits["test_ood"].examples[0]
        answers[model], maps[model] = predictor.predict([example])[0][0], predictor.score_map(example)
    picture, spans = folder / _PICTURE, {model: moment[:2] for model, moment in answers.items()}
    drawn = Picture.of("", "", draw_answers, example.as_query(), spans, maps, colours_for(_MODELS))
    with out.writing() as staging:
        write_atomic(staging / _PICTURE, drawn.png)
    return Demo(results, example, answers, picture)
