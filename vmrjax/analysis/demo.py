"""The whole job on the generated `toy` dataset: train, score, answer a query, and draw its score map."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vmrjax._support.files import write_atomic
from vmrjax._support.outputs import OutputFolder
from vmrjax._support.tables import Table
from vmrjax.analysis.documents.pictures import Picture
from vmrjax.analysis.figures.answers import draw_answers
from vmrjax.analysis.figures.charts import colours_for
from vmrjax.config.loading import load_config
from vmrjax.storage.workdir import Workdir
from vmrjax.training.evaluation.evaluate import open_evaluation
from vmrjax.training.train import train

_MODELS = ("tcn", "tcn+dcm")
_PICTURE = "score_map.png"
_MEANINGS = {
    "test_iid": "moments lie where they did in training",
    "test_ood": "moments lie elsewhere",
    "test_ood1": "test_iid with {insert_seconds:g} s of noise prepended",
    "test_ood2": "test_iid with {insert_seconds:g} s of noise prepended",
}

_log = logging.getLogger(__name__)


def run_demo(folder: Path, overrides: Mapping[str, Any]) -> str:
    """Trains both models, and returns their figures and their answers to the first query of `test_ood`, good or bad."""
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
    spans = {model: moment[:2] for model, moment in answers.items()}
    drawn = Picture.of("", "", draw_answers, example.as_query(), spans, maps, colours_for(_MODELS))
    with out.writing() as staging:
        write_atomic(staging / _PICTURE, drawn.png)

    rows = [["split", *_MODELS, ""]]
    for split, meaning in _MEANINGS.items():
        found = [results[model][split] for model in _MODELS]
        rows.append([split, *(f"{metrics['R@1,IoU=0.5']:.1f}" for metrics in found), meaning.format(**found[0])])
    lines = [
        f"\nR@1 at IoU 0.5, in percent, on generated data (one seed, {found[0]['n']} queries a split):",
        Table.of(rows, text_columns=(0, len(rows[0]) - 1)).as_text(),
        f'\nA query of test_ood: "{example.sentence}" in a video of {example.video.duration:g} s',
        f"  {'truth':<9}{example.spans[0][0]:5.1f} to {example.spans[0][1]:4.1f} s",
        *(f"  {model:<9}{one.start:5.1f} to {one.end:4.1f} s, score {one.score:.2f}" for model, one in answers.items()),
        f"Its score map is in {folder / _PICTURE}",
    ]
    return "\n".join(lines)
