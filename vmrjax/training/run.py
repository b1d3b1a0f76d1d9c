"""`train` and `evaluate`: the whole job, from a config to a table."""

import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vmrjax.config import check_config, load_config, override
from vmrjax.data.batches import Limits, Pool
from vmrjax.data.builder import in_distribution
from vmrjax.data.examples import Dataset
from vmrjax.data.prepare import prepare
from vmrjax.data.vocabulary import LEARNED, Vocabulary, build_vocabulary
from vmrjax.debias.model import Model
from vmrjax.debias.registry import build_model
from vmrjax.errors import UserError, suggestion
from vmrjax.evaluation.metrics import metric_names
from vmrjax.evaluation.table import Results
from vmrjax.training.checkpoints import Checkpoints
from vmrjax.training.loop import run_loop
from vmrjax.training.mesh import check_batch_size, make_mesh
from vmrjax.training.results import measure, score_tests
from vmrjax.training.scoring import Scorer
from vmrjax.training.step import Params
from vmrjax.training.workdir import Workdir, vocabulary_fingerprint

_ANSWERS = 5
# Everything else was fixed by training.
_FREE_IN_EVALUATION = (
    *(f"data.{name}" for name in ("dataset", "annotations", "features", "words", "missing", "insert_seconds")),
    *("evaluation.", "model.nms", "model.convolution"),
)

_log = logging.getLogger(__name__)


def train(config: ConfigDict | str, workdir: str | os.PathLike[str]) -> Results:
    """Prepares the data, trains or resumes, and scores every test split. Returns what `metrics.json` holds."""
    config = load_config(config) if isinstance(config, str) else config
    folder, mesh = Workdir(workdir), make_mesh()
    _check(config)
    check_batch_size(config.train.batch_size, mesh)
    folder.refuse_other(config)

    dataset = prepare(config)
    on_val = config.train.select_on == "val"
    examples = dataset.splits["train"].examples if on_val else dataset.whole_train()
    vocabulary = build_vocabulary(config.data, examples, dataset.all_examples())
    vocabulary.report(dataset.splits)
    fingerprints = dataset.fingerprints | {"words": vocabulary_fingerprint(vocabulary)}
    model = build_model(config, vocabulary.learned_rows)
    limits = Limits.of(dataset.all_examples(), vocabulary)
    scorer = _make_scorer(model, vocabulary, limits, config)
    chosen_on = "val" if on_val else in_distribution(list(dataset.splits))

    def validate(params: Params) -> dict[str, float]:
        held_back = dataset.splits[chosen_on].examples
        return measure(held_back, scorer.predict(params, held_back, "Validating"), config.evaluation)

    with folder.locked():
        folder.refuse_other(config, fingerprints)
        prepared = {"tfds_name": dataset.tfds_name, "feature_width": dataset.feature_width, "chosen_on": chosen_on}
        folder.write_run(config, fingerprints, prepared, vocabulary)
        if folder.is_finished:
            _log.info("%s is finished; nothing to train", folder.path)
            return folder.read_metrics()
        make_batch = functools.partial(model.make_batch, pool=Pool(examples), vocabulary=vocabulary, limits=limits)
        with contextlib.closing(Checkpoints(folder.checkpoints, mesh)) as checkpoints:
            run_loop(
                model, examples, make_batch, validate, config=config, mesh=mesh, workdir=folder, checkpoints=checkpoints
            )
        params, step = best_params(folder)
        about = {"step": step, "chosen_on": chosen_on}
        return score_tests(functools.partial(scorer.predict, params), dataset, config, about, folder)


def evaluate(
    workdir: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Scores a run's best checkpoint again, or on other data, with overrides such as `{"data.features": PATH}`.

    The run's own files are left alone. Predictions and metrics are written to `out`, if given.
    """
    folder, overrides = Workdir(workdir), overrides or {}
    trained, about = folder.read_run()
    config = override(trained, overrides)
    if fixed := [name for name in overrides if not name.startswith(_FREE_IN_EVALUATION)]:
        raise UserError(f"--config.{fixed[0]} was fixed by training. Only the data and the metrics can change here.")
    check_config(config)
    _check_features(build_model(config), config)
    target = Workdir(out) if out is not None else None
    if target and target.has_run:
        raise UserError(f"{target.path} holds a run, whose results are never overwritten. Choose another --out.")
    params, step = best_params(folder)

    other_data = any(config.data[name] != trained.data[name] for name in ("dataset", "annotations", "features"))
    dataset = prepare(config, tests_only=other_data)
    changed = [name for name, digest in dataset.fingerprints.items() if about["fingerprints"].get(name) != digest]
    if changed and not other_data:
        _log.warning("The data has changed since training: %s", ", ".join(changed))
    if dataset.feature_width != about["prepared"]["feature_width"]:
        raise UserError(
            f"{config.data.features}: the features have width {dataset.feature_width}, but the model was trained on "
            f"{about['prepared']['feature_width']}. Use features from the same encoder."
        )
    vocabulary = _vocabulary_for(
        dataset, folder.read_vocabulary(config.data), config, "data.words" in overrides, bool(changed)
    )
    vocabulary.report(dataset.tests)
    limits = Limits.of(dataset.all_examples(), vocabulary)
    scorer = _make_scorer(build_model(config, vocabulary.learned_rows), vocabulary, limits, config)
    chosen = {"step": step, "chosen_on": about["prepared"]["chosen_on"]}
    return score_tests(functools.partial(scorer.predict, params), dataset, config, chosen, target)


def best_params(folder: Workdir) -> tuple[Params, int]:
    if folder.checkpoints.is_dir():
        with contextlib.closing(Checkpoints(folder.checkpoints, make_mesh(), read_only=True)) as checkpoints:
            if (step := checkpoints.best_step) is not None:
                return checkpoints.restore_params(step), step
    raise UserError(f"{folder.checkpoints}: no validated checkpoint there. Repeat the train command to finish the run.")


def _check(config: ConfigDict) -> None:
    check_config(config)
    _check_features(build_model(config), config)
    known = metric_names(config.evaluation.ranks, config.evaluation.thresholds)
    for name in config.train.select_by:
        if name not in known:
            raise UserError(f"--config.train.select_by: '{name}' is not among the metrics. {suggestion(name, known)}")


def _check_features(model: Model, config: ConfigDict) -> None:
    if model.backbone.watches and not config.data.features and config.data.dataset != "toy":
        raise UserError(
            f"{config.model.backbone} needs video features. "
            "Set --config.data.features to a folder with one VIDEO.npy for each video."
        )


def _make_scorer(model: Model, vocabulary: Vocabulary, limits: Limits, config: ConfigDict) -> Scorer:
    count = max(_ANSWERS, *config.evaluation.ranks)
    return Scorer(model, vocabulary, limits, make_mesh(), batch_size=config.evaluation.batch_size, count=count)


def _vocabulary_for(dataset: Dataset, kept: Vocabulary, config: ConfigDict, named: bool, changed: bool) -> Vocabulary:
    """The run's own words need no file. New ones are looked up in the vector file, if it is still at hand."""
    if named and kept.is_learned != (config.data.words == LEARNED):
        raise UserError("--config.data.words: a model keeps to learned or to frozen words, as it was trained.")
    path = Path(config.data.words).expanduser()
    if not kept.is_learned and (named or (changed and path.is_file())):
        return kept.extended(path, dataset.all_examples())
    return kept
